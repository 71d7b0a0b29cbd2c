//! The ACL fence. Unlike the config fence, it rejects the producers' writes but not the tool's, and it survives the
//! topic's deletion.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{acl_command, principal};
use crate::error::{CommandError, ErrorCode};
use crate::kafka::{Acl, AclOperation, Acls, Cluster, EVERYONE, Permission, Resource};

const ALLOW_EVERYONE_KEY: &str = "allow.everyone.if.no.acl.found";

/// Holds only ACLs that did not already exist, so removing the fence restores the original ACLs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AclFence {
    topic: String,
    /// A topic's first ACL ends the effect of `allow.everyone.if.no.acl.found`. This ACL keeps consumers and the tool
    /// authorized.
    #[serde(rename = "opening")]
    allow_everyone: Vec<Acl>,
    #[serde(rename = "writes")]
    deny_write: Vec<Acl>,
    /// Only denying Describe keeps a producer from auto-creating a topic.
    #[serde(rename = "name")]
    deny_describe: Vec<Acl>,
}

impl AclFence {
    /// Changes nothing. If `producers` is empty, it fences every principal that an ACL allows to write, except the
    /// tool. `reserves_name` prepares [`Self::reserve_name`].
    pub async fn prepare(
        cluster: &Cluster,
        topic: &str,
        producers: &[String],
        reserves_name: bool,
    ) -> Result<Self, CommandError> {
        // Such a cluster lists and stores ACLs, but applies only IAM policies to these principals.
        if cluster.config().uses_aws_iam() || producers.iter().any(|principal| principal.contains("arn:aws")) {
            return Err(unusable_fence_error(
                "ACLs do not apply to AWS IAM principals, so they would stop no producer",
                "use `fence = \"config\"`",
            ));
        }
        let Some(existing) = cluster.describe_acls(&Resource::topic(topic)).await? else {
            return Err(unusable_fence_error(
                "the cluster has no authorizer, so ACLs would have no effect",
                "use `fence = \"config\"`",
            ));
        };
        if existing.0.is_empty() && !may_allow_everyone_by_default(cluster).await? {
            let reason = format!("`{topic}` has no ACL, so its producers are super users, whom no ACL stops");
            return Err(unusable_fence_error(&reason, "use `fence = \"config\"`"));
        }
        let tool_principal =
            principal::detect_principal(cluster, topic).await?.or_else(|| cluster.config().detect_principal_name());
        Self::from_existing_acls(&existing, topic, producers, tool_principal.as_deref(), reserves_name)
    }

    fn from_existing_acls(
        existing: &Acls,
        topic: &str,
        listed_producers: &[String],
        tool_principal: Option<&str>,
        reserves_name: bool,
    ) -> Result<Self, CommandError> {
        let resource = Resource::topic(topic);
        let mut producers: BTreeSet<&str> = listed_producers.iter().map(String::as_str).collect();
        if let Some(conflicting) = producers.iter().find(|&&name| name == EVERYONE || Some(name) == tool_principal) {
            let reason = format!("denying {conflicting} would deny cutover too");
            return Err(unusable_fence_error(
                &reason,
                "give cutover a principal of its own, and list only the producers'",
            ));
        }
        if producers.is_empty() {
            let writers = existing
                .0
                .iter()
                .filter(|acl| acl.permission == Permission::Allow && acl.applies_to(AclOperation::Write));
            producers =
                writers.map(|acl| acl.principal.as_str()).filter(|&name| Some(name) != tool_principal).collect();
        }
        if producers.is_empty() || producers.contains(EVERYONE) {
            let reason = format!("the ACLs of `{topic}` do not say which principals write to it");
            return Err(unusable_fence_error(&reason, "list them in the plan, as in `producers = [\"User:feed\"]`"));
        }
        let deny = |operation| {
            let each = producers.iter().map(|name| Acl::new(Permission::Deny, name, operation, resource.clone()));
            each.filter(|acl| !existing.0.contains(acl)).collect()
        };
        let allow_everyone = Acl::new(Permission::Allow, EVERYONE, AclOperation::All, resource.clone());
        Ok(Self {
            topic: topic.to_owned(),
            allow_everyone: Vec::from_iter(existing.0.is_empty().then_some(allow_everyone)),
            deny_write: deny(AclOperation::Write),
            deny_describe: if reserves_name { deny(AclOperation::Describe) } else { Vec::new() },
        })
    }

    pub fn allows_everyone(&self) -> bool {
        !self.allow_everyone.is_empty()
    }

    /// Returns once every live broker refuses the producers' writes.
    pub async fn create_acls(&self, cluster: &Cluster) -> Result<(), CommandError> {
        let may_write = async || {
            let topic = cluster.describe_topic(&self.topic).await;
            topic.map(|topic| topic.map(|topic| topic.allowed.contains(&AclOperation::Write)))
        };
        let before = may_write().await?;
        cluster.create_acls(&self.allow_everyone).await?;
        cluster.create_acls(&self.deny_write).await?;
        // Brokers may map the tool's credentials to a principal name that it cannot predict.
        if before == Some(true) && may_write().await? == Some(false) {
            self.delete_acls(cluster).await?;
            let reason = "it denied cutover along with the producers, and was removed again";
            return Err(unusable_fence_error(
                reason,
                "set `cutover.principal` in the client config to cutover's own principal",
            ));
        }
        Ok(())
    }

    /// Keeps producers from auto-creating the topic once it is deleted. It also hides the topic from
    /// consumers that share a producer's principal, so it must wait until they have stopped.
    pub async fn reserve_name(&self, cluster: &Cluster) -> Result<(), CommandError> {
        Ok(cluster.create_acls(&self.deny_describe).await?)
    }

    pub async fn delete_acls(&self, cluster: &Cluster) -> Result<(), CommandError> {
        cluster.delete_acls(&[self.deny_describe.as_slice(), &self.deny_write].concat()).await?;
        Ok(cluster.delete_acls(&self.allow_everyone).await?)
    }

    /// Whether every producer is still denied.
    pub async fn is_active(&self, cluster: &Cluster) -> Result<bool, CommandError> {
        let found = cluster.describe_acls(&Resource::topic(&self.topic)).await?;
        Ok(found.is_some_and(|found| self.deny_write.iter().all(|acl| found.0.contains(acl))))
    }

    /// Every ACL that it adds, in the order in which they are removed.
    pub fn list_acls(&self) -> Vec<Acl> {
        let mut denials = [self.deny_describe.as_slice(), &self.deny_write].concat();
        denials.sort();
        [denials.as_slice(), &self.allow_everyone].concat()
    }

    pub fn format_remove_command(&self, flags: &str) -> String {
        acl_command::format_remove(flags, &self.list_acls())
    }
}

/// For a topic that has no ACL. Brokers report whether `ALLOW_EVERYONE_KEY` is set, but hide its value.
async fn may_allow_everyone_by_default(cluster: &Cluster) -> Result<bool, CommandError> {
    match cluster.fetch_broker_config().await {
        Ok(config) => Ok(config.get(ALLOW_EVERYONE_KEY).unwrap_or(config.hidden.contains(ALLOW_EVERYONE_KEY))),
        // So the tool is no super user, and can use the topic only if everyone can.
        Err(error) if error.is_denied() => Ok(true),
        Err(error) => Err(error.into()),
    }
}

fn unusable_fence_error(reason: &str, next: &str) -> CommandError {
    CommandError::refused(ErrorCode::AclFence, format!("an ACL fence cannot be used: {reason}")).with_next(next)
}

#[cfg(test)]
mod tests {
    use AclOperation::{All, Describe, Read, Write};
    use Permission::{Allow, Deny};

    use super::*;

    fn build_acl(permission: Permission, name: &str, operation: AclOperation) -> Acl {
        Acl::new(permission, name, operation, Resource::topic("orders"))
    }

    fn list_fence_acls(existing: &[Acl], listed_producers: &[&str]) -> Result<Vec<Acl>, CommandError> {
        let listed_producers: Vec<_> = listed_producers.iter().map(ToString::to_string).collect();
        let existing = Acls(existing.iter().cloned().collect());
        AclFence::from_existing_acls(&existing, "orders", &listed_producers, Some("User:tool"), true)
            .map(|fence| fence.list_acls())
    }

    #[test]
    fn denies_every_writer_except_the_tool_and_omits_existing_acls() {
        let existing = [
            build_acl(Allow, "User:tool", All),
            build_acl(Allow, "User:reader", Read),
            build_acl(Allow, "User:feed", Write),
            build_acl(Allow, "User:old", All),
            build_acl(Deny, "User:old", Write),
        ];
        let added = [
            build_acl(Deny, "User:feed", Write),
            build_acl(Deny, "User:feed", Describe),
            build_acl(Deny, "User:old", Describe),
        ];
        assert_eq!(list_fence_acls(&existing, &[]).unwrap(), added);
    }

    #[test]
    fn allow_acl_is_removed_after_the_deny_acls() {
        assert_eq!(list_fence_acls(&[], &["User:feed"]).unwrap().last(), Some(&build_acl(Allow, EVERYONE, All)));
    }

    #[test]
    fn rejects_an_empty_producer_list_and_the_tool_principal() {
        assert!(list_fence_acls(&[], &[]).is_err());
        assert!(list_fence_acls(&[build_acl(Allow, "User:tool", All)], &[]).is_err());
        assert!(
            list_fence_acls(&[build_acl(Allow, EVERYONE, Write), build_acl(Allow, "User:feed", Write)], &[]).is_err()
        );
        assert!(list_fence_acls(&[], &["User:tool"]).is_err());
        assert!(list_fence_acls(&[], &[EVERYONE]).is_err());
    }
}
