//! Groups of every type: who is in them, and what they have committed.

mod coordinators;
mod describe;
mod offsets;
mod share_offsets;

use std::collections::{BTreeMap, BTreeSet};

use futures::future::{try_join, try_join_all};
use futures::{StreamExt, TryStreamExt, stream};
use kafka_protocol::messages::ListGroupsRequest;
use serde::Serialize;

use super::topics::ignore_missing;
use super::wire::check_error_code;
use super::{AclOperation, Cluster, Code, CommittedOffsets, Error, Partition, ignore_denied};

const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// Keeps a response to a few megabytes where each group has thousands of offsets.
const GROUPS_PER_REQUEST: usize = 50;
/// A broker serves a connection's requests in turn, and time in that queue counts against their timeout.
const CONCURRENT_BATCHES: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub name: String,
    pub membership: Membership,
    pub members: Vec<Member>,
    /// What this principal may do to it.
    pub allowed: BTreeSet<AclOperation>,
    /// A classic group with no protocol type: it has only had commits without members, as from `assign()`.
    pub is_standalone: bool,
    /// A share group takes offsets only while it has no members at all.
    pub is_share_group: bool,
}

/// How far the list of members, and their assignments, can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Membership {
    /// The group is Stable or Empty, or does not exist.
    #[default]
    Stable,
    /// Members show no partitions, or old ones, until it ends.
    Rebalancing,
    /// It may have members, and the broker does not list them: they are assigned a topic that this principal
    /// may not describe, or the group is of a type that is newer than this program.
    Unknown,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Member {
    pub client_id: String,
    pub host: String,
    /// Its assignment, by topic.
    pub partitions: BTreeMap<String, BTreeSet<i32>>,
    /// Empty while a classic group rebalances. A classic member resolves its pattern itself, and lists the matches.
    pub subscribed_topics: BTreeSet<String>,
    /// Only the consumer protocol (KIP-848) sends the pattern to the broker.
    pub subscribed_regex: Option<String>,
    /// The assignment is not in the consumer protocol's format, so `partitions` is empty whatever it reads.
    pub has_opaque_assignment: bool,
}

/// The strings that a group has committed along with its offsets, by partition. Empty ones are left out.
pub type CommitMetadata = BTreeMap<i32, String>;

/// What a group has stored for one topic. Both maps are empty if it has stored only sentinels for "no offset".
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredOffsets {
    pub commits: CommittedOffsets,
    pub metadata: CommitMetadata,
}

/// By topic.
pub type GroupOffsets = BTreeMap<String, StoredOffsets>;

impl Cluster {
    /// Every group, of any type. Without Describe on the cluster, Kafka silently leaves out those that
    /// this principal may not describe: see [`super::ClusterInfo::allowed`].
    pub async fn list_groups(&self) -> Result<BTreeSet<String>, Error> {
        let list_on_broker = |broker| async move {
            let response = self.send(Some(broker), ListGroupsRequest::default()).await?;
            check_error_code(response.error_code, None).map(|()| response.groups)
        };
        self.retry_request("list groups", || async move {
            let (info, coordinators) = try_join(self.request_cluster_info(), self.request_all_coordinators()).await?;
            let listed = try_join_all((&info.brokers | &coordinators).into_iter().map(list_on_broker)).await?;
            Ok(listed.into_iter().flatten().map(|group| group.group_id.to_string()).collect())
        })
        .await
    }

    /// No broker lists the groups of a partition that has no leader, and none says that they are missing.
    async fn request_all_coordinators(&self) -> Result<BTreeSet<i32>, Error> {
        let topic = ignore_denied(ignore_missing(self.request_topic(OFFSETS_TOPIC, None).await))?.flatten();
        let leaders = topic.into_iter().flat_map(|topic| topic.partitions).map(|Partition { id, leader, .. }| {
            leader.ok_or_else(|| {
                Error::new(Code::CoordinatorNotAvailable, format!("partition {id} of `{OFFSETS_TOPIC}` has no leader"))
            })
        });
        leaders.collect()
    }

    pub async fn describe_group(&self, name: &str) -> Result<Group, Error> {
        let describe = |coordinator| async move {
            Ok(self
                .request_descriptions(coordinator, &[name])
                .await?
                .remove(name)
                .unwrap_or_else(|| Group::empty(name)))
        };
        self.retry_request(format!("describe group `{name}`"), || self.call_coordinator(name, describe)).await
    }

    /// Each group with its offsets on every topic, in the order of `names`.
    pub async fn fetch_groups(&self, names: &BTreeSet<String>) -> Result<Vec<(Group, GroupOffsets)>, Error> {
        let names = Vec::from_iter(names.iter().map(String::as_str));
        let batches = Vec::from_iter(names.chunks(GROUPS_PER_REQUEST).map(|batch| self.fetch_group_batch(batch)));
        stream::iter(batches).buffered(CONCURRENT_BATCHES).try_concat().await
    }

    async fn fetch_group_batch(&self, names: &[&str]) -> Result<Vec<(Group, GroupOffsets)>, Error> {
        let request = |coordinator, names| self.request_groups(coordinator, names);
        let by_coordinator = self.retry_request("describe groups", || self.call_coordinators(names, request)).await?;
        let mut groups = Vec::from_iter(by_coordinator.into_iter().flatten());
        groups.sort_by(|(one, _), (other, _)| one.name.cmp(&other.name));
        Ok(groups)
    }

    async fn request_groups(&self, coordinator: i32, names: Vec<&str>) -> Result<Vec<(Group, GroupOffsets)>, Error> {
        let (mut described, mut offsets) =
            try_join(self.request_descriptions(coordinator, &names), self.request_commits(coordinator, &names)).await?;
        // A group that is created or deleted between the two requests has offsets and no description.
        let is_undescribed = |name: &&str| {
            !described.contains_key(*name) && offsets.get(*name).is_some_and(|offsets| !offsets.is_empty())
        };
        let undescribed = Vec::from_iter(names.iter().copied().filter(is_undescribed));
        if !undescribed.is_empty() {
            described.extend(self.request_descriptions(coordinator, &undescribed).await?);
            offsets.retain(|name, _| !undescribed.contains(&name.as_str()));
            offsets.extend(self.request_commits(coordinator, &undescribed).await?);
        }
        let share_groups = described.values().filter(|group| group.is_share_group);
        let share_groups = Vec::from_iter(share_groups.map(|group| group.name.as_str()));
        offsets.extend(self.request_share_offsets(coordinator, &share_groups).await?);
        let groups = names.iter().map(|&name| {
            let offsets = offsets.remove(name).unwrap_or_default();
            let group = described.remove(name).unwrap_or_else(|| match offsets.is_empty() {
                true => Group::empty(name),
                false => Group { membership: Membership::Unknown, ..Group::empty(name) },
            });
            (group, offsets)
        });
        Ok(groups.collect())
    }
}

impl Group {
    fn empty(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

/// [`check_error_code`] for one group of a batch.
fn check_group_error(group: &str, error_code: i16, message: Option<&str>) -> Result<(), Error> {
    check_error_code(error_code, message).map_err(|error| add_group_name(group, error))
}

fn add_group_name(group: &str, error: Error) -> Error {
    Error { reason: format!("group `{group}`: {}", error.reason), ..error }
}
