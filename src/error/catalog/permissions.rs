//! The codes about permissions, fences and topic owners.

use super::Kind::{Blocker, Error, Overridable, Warning};
use super::{Entry, Section};
use crate::error::ErrorCode;

pub(super) const SECTION: Section = Section { title: "Permissions, fences and owners", entries: ENTRIES, notes: "" };

const ENTRIES: &[Entry] = &[
    Entry {
        code: ErrorCode::MissingAcls,
        kinds: &[Blocker, Overridable],
        cause: "This principal lacks some [permissions](permissions.md). It is overridable if it was only derived \
                from the ACLs",
        remedy: "Run the commands that it prints",
    },
    Entry {
        code: ErrorCode::AclsUnchecked,
        kinds: &[Warning],
        cause: "The ACLs do not explain this principal's authorized operations, so those on new names are unknown",
        remedy: "Check them, or set `cutover.principal`",
    },
    Entry {
        code: ErrorCode::AclsCarried,
        kinds: &[Warning],
        cause: "Some of the source's ACLs do not cover the new name, and `apply` will add them",
        remedy: "Add them first, if they are managed elsewhere",
    },
    Entry {
        code: ErrorCode::AclFence,
        kinds: &[Blocker, Error],
        cause: "The ACL fence would deny no producer, or would deny the tool too",
        remedy: "List `producers`, or use another fence",
    },
    Entry {
        code: ErrorCode::AclFenceOpens,
        kinds: &[Overridable],
        cause: "The topic has no ACL, so the fence [allows everyone else](permissions.md#the-acl-fence), and a super \
                user cannot check if they are allowed already",
        remedy: "Check `allow.everyone.if.no.acl.found`, or use another fence",
    },
    Entry {
        code: ErrorCode::AclFenceReverted,
        kinds: &[Overridable],
        cause: "With `managed_by = \"strimzi\"`, the User Operator would remove the ACL fence",
        remedy: "Use `fence = \"config\"`",
    },
    Entry {
        code: ErrorCode::AclFenceAdds,
        kinds: &[Warning],
        cause: "The ACLs that the fence will add",
        remedy: "Check that every producer's principal is listed",
    },
    Entry {
        code: ErrorCode::NoFence,
        kinds: &[Warning],
        cause: "With `fence = \"none\"`, a producer that is still running can write until the delete",
        remedy: "Stop every producer",
    },
    Entry {
        code: ErrorCode::HookBroken,
        kinds: &[Warning],
        cause: "A hook is not valid for `sh`, or its first word is not an executable on this host",
        remedy: "Fix it",
    },
    Entry {
        code: ErrorCode::Managed,
        kinds: &[Warning],
        cause: "The topic has an [owner](hooks.md#a-topic-that-strimzi-or-terraform-owns)",
        remedy: "Commit the change that it prints",
    },
];
