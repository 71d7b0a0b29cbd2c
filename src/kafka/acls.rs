//! Access control lists, and how Kafka's authorizer evaluates them.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

/// Any name, or any host.
const WILDCARD: &str = "*";
pub const EVERYONE: &str = "User:*";

/// Something that a principal may do to a cluster, topic or group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum AclOperation {
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    DescribeConfigs,
    AlterConfigs,
    ClusterAction,
    IdempotentWrite,
    /// Only in an ACL.
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ResourceKind {
    Cluster,
    Topic,
    Group,
    TransactionalId,
}

/// One topic, group or ID, or with `prefixed` all whose names start so.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Resource {
    pub kind: ResourceKind,
    pub name: String,
    pub prefixed: bool,
}

impl Resource {
    pub fn new(kind: ResourceKind, name: &str) -> Self {
        Self { kind, name: name.to_owned(), prefixed: false }
    }

    pub fn cluster() -> Self {
        Self::new(ResourceKind::Cluster, "kafka-cluster")
    }

    pub fn topic(name: &str) -> Self {
        Self::new(ResourceKind::Topic, name)
    }

    /// Whether an ACL on this applies to all of `other`.
    pub fn covers(&self, other: &Self) -> bool {
        self.kind == other.kind
            && match self.prefixed {
                true => other.name.starts_with(&self.name),
                false => self.name == WILDCARD || self == other,
            }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            ResourceKind::Cluster => return out.write_str("the cluster"),
            ResourceKind::Topic => "topic",
            ResourceKind::Group => "group",
            ResourceKind::TransactionalId => "transactional ID",
        };
        write!(out, "{kind}{} `{}`", if self.prefixed { "s starting with" } else { "" }, self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Permission {
    Allow,
    Deny,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    pub resource: Resource,
    pub permission: Permission,
    pub principal: String,
    pub host: String,
    pub operation: AclOperation,
}

impl Acl {
    /// One that applies from every host.
    pub fn new(permission: Permission, principal: &str, operation: AclOperation, resource: Resource) -> Self {
        Self { resource, permission, principal: principal.to_owned(), host: WILDCARD.to_owned(), operation }
    }

    /// Whether it allows or denies `operation`. Being allowed to change a thing implies being
    /// allowed to describe it; being denied implies nothing.
    pub fn applies_to(&self, operation: AclOperation) -> bool {
        use AclOperation::*;
        let implied = matches!(
            (self.operation, operation),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        self.operation == All || self.operation == operation || (implied && self.permission == Permission::Allow)
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { permission, operation, principal, resource, host } = self;
        write!(out, "{permission:?} {operation:?} for {principal} on {resource}")?;
        if host == WILDCARD { Ok(()) } else { write!(out, " from {host}") }
    }
}

/// Some of a cluster's ACLs.
#[derive(Clone, Debug, Default)]
pub struct Acls(pub BTreeSet<Acl>);

impl Acls {
    pub fn filter_by_resource<'a>(&'a self, resource: &'a Resource) -> impl Iterator<Item = &'a Acl> + Clone {
        self.0.iter().filter(|acl| acl.resource.covers(resource))
    }

    /// Those that allow or deny it.
    pub fn list_matching<'a>(
        &'a self,
        principal: &str,
        operation: AclOperation,
        resource: &'a Resource,
    ) -> impl Iterator<Item = &'a Acl> + Clone {
        self.filter_by_resource(resource)
            .filter(move |acl| (acl.principal == principal || acl.principal == EVERYONE) && acl.applies_to(operation))
    }

    /// What Kafka's standard authorizer answers for anyone but a super user. `None` means that the
    /// resource has no ACL at all, so that `allow.everyone.if.no.acl.found` decides.
    ///
    /// The tool does not know its address as brokers see it, so rules for one host count in its favour.
    pub fn is_allowed(&self, principal: &str, operation: AclOperation, resource: &Resource) -> Option<bool> {
        self.filter_by_resource(resource).next()?;
        let mut rules = self.list_matching(principal, operation, resource);
        let denied = rules.clone().any(|acl| acl.permission == Permission::Deny && acl.host == WILDCARD);
        Some(!denied && rules.any(|acl| acl.permission == Permission::Allow))
    }
}
