//! The tool's authorized operations on a resource. Brokers report them only for existing resources; for others they are
//! derived from the ACLs.

use std::collections::BTreeSet;

use crate::kafka::{AclOperation, Acls, Cluster, Error, Resource, ResourceKind};

pub enum Authorization {
    /// The authorized operations in the broker's response.
    Reported(BTreeSet<AclOperation>),
    /// At least one ACL applies to the resource.
    DerivedFromAcls {
        acls: Acls,
        principal: String,
    },
    Unrestricted,
    Unknown,
}

impl Authorization {
    pub fn allows(&self, operation: AclOperation, resource: &Resource) -> Option<bool> {
        match self {
            Self::Reported(allowed) => Some(allowed.contains(&operation)),
            Self::DerivedFromAcls { acls, principal } => acls.is_allowed(principal, operation, resource),
            Self::Unrestricted => Some(true),
            Self::Unknown => None,
        }
    }

    pub fn deny_all() -> Self {
        Self::Reported(BTreeSet::new())
    }

    /// `principal` must be one whose ACLs are known to match the brokers' decisions.
    pub async fn fetch(cluster: &Cluster, resource: &Resource, principal: Option<&str>) -> Result<Self, Error> {
        let is_topic = resource.kind == ResourceKind::Topic;
        if is_topic {
            match cluster.describe_topic(&resource.name).await {
                Err(error) if error.is_denied() => return Ok(Self::deny_all()),
                Ok(Some(topic)) if !topic.allowed.is_empty() => return Ok(Self::Reported(topic.allowed)),
                other => other?,
            };
        }
        let Some(principal) = principal else { return Ok(Self::Unknown) };
        let acls = cluster.describe_acls(resource).await?.unwrap_or_default();
        Ok(match acls.is_allowed(principal, AclOperation::Describe, resource) {
            // The broker has just described the topic, so something other than an ACL authorizes the tool.
            None | Some(false) if is_topic => Self::Unrestricted,
            None => Self::fetch_default(cluster).await?,
            Some(_) => Self::DerivedFromAcls { acls, principal: principal.to_owned() },
        })
    }

    /// The authorization on any resource without ACLs, found by describing a topic with a random name.
    pub async fn fetch_default(cluster: &Cluster) -> Result<Self, Error> {
        let name = crate::runtime::generate_id().to_string();
        match cluster.describe_topic(&name).await {
            Err(error) if error.is_denied() => return Ok(Self::deny_all()),
            other => other?,
        };
        let has_acls = cluster.describe_acls(&Resource::topic(&name)).await?.is_some_and(|acls| !acls.0.is_empty());
        Ok(if has_acls { Self::Unknown } else { Self::Unrestricted })
    }
}
