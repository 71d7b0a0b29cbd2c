//! Creates and lists ACLs with raw requests, because each run of `kafka-acls.sh` starts a JVM.

use std::process::Command;

use kafka_protocol::messages::DescribeAclsRequest;

use super::{SecureCluster, get_tool_class};
use crate::support::{build_kafka_script, capture_stdout, get_kafka_version, to_str_bytes, wait_until};

/// Each in the order of its code in the protocol, from 2 on.
const RESOURCE_TYPES: &[&str] = &["Topic", "Group", "Cluster", "TransactionalId"];
const OPERATIONS: &[&str] = &[
    "All",
    "Read",
    "Write",
    "Create",
    "Delete",
    "Alter",
    "Describe",
    "ClusterAction",
    "DescribeConfigs",
    "AlterConfigs",
];
const CREATE_ACLS: u8 = 30;
const DESCRIBE_ACLS: u8 = 29;

#[derive(Clone, Debug, PartialEq)]
pub struct AclBinding {
    pub resource_type: String,
    /// With `*` after other text, a prefix.
    pub name: String,
    pub operation: String,
}

pub fn build_acl(resource_type: &str, name: &str, operation: &str) -> AclBinding {
    AclBinding { resource_type: resource_type.into(), name: name.into(), operation: operation.into() }
}

impl AclBinding {
    /// A binding, which is also the filter that finds it.
    fn encode(&self, user: &str) -> Vec<u8> {
        let code =
            |names: &[&str], name: &str| names.iter().position(|candidate| *candidate == name).expect(name) as u8 + 2;
        let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
        let (literal, prefixed, allow_permission) = (3, 4, 3);
        let (name, pattern) = match self.name.strip_suffix('*') {
            Some(prefix) if !prefix.is_empty() => (prefix, prefixed),
            _ => (self.name.as_str(), literal),
        };
        let (resource_type, operation) = (code(RESOURCE_TYPES, &self.resource_type), code(OPERATIONS, &self.operation));
        [
            vec![resource_type],
            text(name),
            vec![pattern],
            text(&format!("User:{user}")),
            text("*"),
            vec![operation, allow_permission],
        ]
        .concat()
    }
}

impl SecureCluster {
    /// Returns once the broker enforces them.
    pub fn create_acls(&self, user: &str, acls: &[AclBinding]) {
        let mut body = (acls.len() as u32).to_be_bytes().to_vec();
        body.extend(acls.iter().flat_map(|acl| acl.encode(user)));
        self.send_request(CREATE_ACLS, &body);
        for acl in acls {
            wait_until(&format!("{user} has {acl:?}"), || {
                self.send_request(DESCRIBE_ACLS, &acl.encode(user)).windows(5).any(|bytes| bytes == b"User:")
            });
        }
    }

    pub fn allow_all_operations(&self, user: &str) {
        let wildcard_acls =
            ["Topic", "Group", "TransactionalId"].map(|resource_type| build_acl(resource_type, "*", "All"));
        self.create_acls(user, &[&wildcard_acls[..], &[build_acl("Cluster", "kafka-cluster", "All")]].concat());
    }

    /// The literal ACLs on `topic`, one line each, sorted.
    pub fn list_acls(&self, topic: &str) -> Vec<String> {
        let (any, topic_resource, literal) = (1, 2, 3);
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(topic_resource)
            .with_resource_name_filter(Some(to_str_bytes(topic)))
            .with_pattern_type_filter(literal)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(any)
            .with_permission_type(any);
        let response = self.admin().send_request(1, &request);
        assert_eq!(response.error_code, 0, "{response:?}");
        let mut acls: Vec<_> =
            response.resources.iter().flat_map(|resource| &resource.acls).map(|acl| format!("{acl:?}")).collect();
        acls.sort();
        acls
    }

    /// Runs `kafka-acls.sh` commands that `cutover` printed, with an administrator's connection for its own.
    pub fn run_as_admin(&self, commands: &str) {
        let tool = r#"kafka-acls.sh() { shift 4; "$0" tool "$VERSION" "$CLASS" --bootstrap-server "$ADMIN" "$@"; }"#;
        let mut bash = Command::new("bash");
        bash.args(["-c", &format!("{tool}\n{commands}")]).arg(build_kafka_script().get_program());
        bash.env("VERSION", get_kafka_version()).env("CLASS", get_tool_class("AclCommand"));
        capture_stdout(bash.env("ADMIN", self.admin().bootstrap()));
        self.admin().wait_for_metadata_propagation();
    }

    fn send_request(&self, api: u8, body: &[u8]) -> Vec<u8> {
        // Version 1, correlation ID 0, and an empty client ID.
        self.admin().send_frame(&[&[0, api, 0, 1, 0, 0, 0, 0, 0, 0], body].concat())
    }
}
