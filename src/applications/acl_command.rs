//! ACL changes as commands for Kafka's own `kafka-acls.sh`.

use crate::format::quote_shell_word;
use crate::kafka::{Acl, Permission, ResourceKind};

/// `flags` are those of [`crate::kafka::ClientConfig::format_admin_tool_flags`].
pub fn format_add(flags: &str, acls: &[Acl]) -> String {
    format_commands(flags, "--add", acls)
}

pub fn format_remove(flags: &str, acls: &[Acl]) -> String {
    format_commands(flags, "--remove --force", acls)
}

/// Keeps the order of `acls`. Adjacent ACLs that differ only in their operation share a command.
fn format_commands(flags: &str, action_flags: &str, acls: &[Acl]) -> String {
    let differs_only_in_operation = |one: &Acl, other: &Acl| *one == Acl { operation: one.operation, ..other.clone() };
    let command = |acls: &[Acl]| {
        let Acl { resource, permission, principal, host, .. } = &acls[0];
        let permission_flag = if *permission == Permission::Allow { "allow" } else { "deny" };
        let mut arguments = vec![
            format!("kafka-acls.sh {flags} {action_flags}"),
            format!("--{permission_flag}-principal {}", quote_shell_word(principal)),
        ];
        arguments.extend((host != "*").then(|| format!("--{permission_flag}-host {}", quote_shell_word(host))));
        arguments.extend(acls.iter().map(|acl| format!("--operation {:?}", acl.operation)));
        let name = quote_shell_word(&resource.name);
        // With `=`, a name that starts with a dash is not taken for an option.
        arguments.push(match resource.kind {
            ResourceKind::Cluster => "--cluster".into(),
            ResourceKind::Topic => format!("--topic={name}"),
            ResourceKind::Group => format!("--group={name}"),
            ResourceKind::TransactionalId => format!("--transactional-id={name}"),
        });
        arguments.extend(resource.prefixed.then(|| "--resource-pattern-type prefixed".into()));
        arguments.join(" ")
    };
    acls.chunk_by(differs_only_in_operation).map(command).collect::<Vec<_>>().join(" &&\n ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::{AclOperation, Resource};

    #[test]
    fn names_are_quoted_as_single_arguments() {
        let (principal, group) = ("User:CN=a b,O=$(x)'", Resource::new(ResourceKind::Group, "-g; h"));
        let acls = [AclOperation::Read, AclOperation::Delete]
            .map(|op| Acl::new(Permission::Allow, principal, op, group.clone()));
        let arguments = shlex::split(&format_add("--bootstrap-server k:9092", &acls)).unwrap();
        let expected =
            ["--allow-principal", principal, "--operation", "Read", "--operation", "Delete", "--group=-g; h"];
        assert_eq!(arguments[4..], expected);
    }
}
