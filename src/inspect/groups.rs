//! The consumer groups of a topic, with their members and committed offsets.

use std::collections::BTreeSet;

use crate::kafka::{
    AclOperation, Cluster, Code, CommitMetadata, CommittedOffsets, Error, Group, GroupOffsets, Member, Membership,
};

/// Groups, each with its commits on every topic.
#[derive(Clone, Debug, Default)]
pub struct GroupSnapshot(Vec<(Group, GroupOffsets)>);

/// A group that has stored offsets for a topic, or has a member that is assigned part of it.
#[derive(Clone, Debug, Default)]
pub struct TopicGroup {
    pub group: Group,
    /// Empty if it has stored nothing, or only sentinels for "no offset".
    pub commits: CommittedOffsets,
    pub metadata: CommitMetadata,
    /// The members that hold the topic. In a rebalance, or with an opaque assignment, that may be any member.
    pub members_on_topic: Vec<Member>,
    /// The other topics that the group has commits on or holds.
    pub other_topics: BTreeSet<String>,
}

impl TopicGroup {
    pub fn name(&self) -> &str {
        &self.group.name
    }

    /// Whether it is known to have no member on the topic.
    pub fn is_idle(&self) -> bool {
        self.members_on_topic.is_empty() && self.group.membership != Membership::Unknown
    }

    /// Whether it must still stop before it can be moved. A share group takes offsets only with no member at all.
    pub fn is_running(&self) -> bool {
        !self.is_idle() || (self.group.is_share_group && !self.group.members.is_empty())
    }

    /// Whether it will be given offsets while it has members: it keeps running, or they read topics other than `topic`.
    pub fn needs_transaction(&self, topic: &str, keeps_running: bool) -> bool {
        let uses_other_topics =
            |member: &Member| !member.partitions.is_empty() && !member.partitions.contains_key(topic);
        !self.group.is_share_group && self.group.members.iter().any(|member| keeps_running || uses_other_topics(member))
    }
}

impl GroupSnapshot {
    /// Every group in the cluster, or an error if some could be hidden from this principal.
    pub async fn fetch_all(cluster: &Cluster) -> Result<Self, Error> {
        Self::fetch_all_with_expected_groups(cluster, &BTreeSet::new()).await
    }

    /// Like `fetch_all`, but describes the `expected` groups concurrently with ListGroups.
    pub async fn fetch_all_with_expected_groups(cluster: &Cluster, expected: &BTreeSet<String>) -> Result<Self, Error> {
        let (info, names, mut snapshot) =
            futures::try_join!(cluster.describe_cluster(), cluster.list_groups(), Self::fetch(cluster, expected))?;
        if !info.allowed.contains(&AclOperation::Describe) {
            let reason = "without Describe on the cluster, Kafka silently omits groups";
            return Err(Error::new(Code::ClusterAuthorizationFailed, reason).with_action("list every group"));
        }
        // One that is not listed and has no commits does not exist.
        snapshot
            .0
            .retain(|(group, commits)| names.contains(&group.name) || !commits.is_empty() || !group.members.is_empty());
        snapshot.0.extend(Self::fetch(cluster, &(&names - expected)).await?.0);
        snapshot.0.sort_by(|(one, _), (other, _)| one.name.cmp(&other.name));
        Ok(snapshot)
    }

    pub async fn fetch(cluster: &Cluster, names: &BTreeSet<String>) -> Result<Self, Error> {
        cluster.fetch_groups(names).await.map(Self)
    }

    pub fn list_topic_groups(&self, topic: &str) -> Vec<TopicGroup> {
        let topic_groups = self.0.iter().filter_map(|(group, offsets)| {
            let is_rebalancing = group.membership == Membership::Rebalancing;
            // If the assignment is unavailable, use the subscription.
            let is_assigned = |member: &Member| {
                member.partitions.contains_key(topic)
                    || ((is_rebalancing || member.has_opaque_assignment) && member.subscribed_topics.contains(topic))
            };
            if !offsets.contains_key(topic) && !group.members.iter().any(is_assigned) {
                return None;
            }
            let may_be_assigned = |member: &&Member| {
                is_rebalancing
                    || is_assigned(member)
                    || (member.has_opaque_assignment && member.subscribed_topics.is_empty())
            };
            let topics = offsets.keys().chain(group.members.iter().flat_map(|member| member.partitions.keys()));
            let stored = offsets.get(topic).cloned().unwrap_or_default();
            Some(TopicGroup {
                group: group.clone(),
                commits: stored.commits,
                metadata: stored.metadata,
                members_on_topic: group.members.iter().filter(may_be_assigned).cloned().collect(),
                other_topics: topics.filter(|other| *other != topic).cloned().collect(),
            })
        });
        topic_groups.collect()
    }

    /// Groups that have no offsets on `topic`, and whose members the broker does not return: they may be reading it.
    pub fn find_opaque_groups(&self, topic: &str) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(move |(group, offsets)| group.membership == Membership::Unknown && !offsets.contains_key(topic))
            .map(|(group, _)| group.name.as_str())
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.0.iter().map(|(group, _)| group)
    }
}

pub async fn fetch_topic_groups(cluster: &Cluster, topic: &str) -> Result<Vec<TopicGroup>, Error> {
    Ok(GroupSnapshot::fetch_all(cluster).await?.list_topic_groups(topic))
}
