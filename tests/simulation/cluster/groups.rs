//! Classic consumer groups: their coordinators, members and committed offsets.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::{Cluster, KafkaResult, MetadataImage, OFFSETS_TOPIC};

/// By topic name and partition.
pub type Commits = BTreeMap<(StrBytes, i32), Commit>;

#[derive(Clone)]
pub struct Commit {
    pub offset: i64,
    pub metadata: StrBytes,
}

/// Both fields are in the consumer protocol's format.
#[derive(Clone, Default)]
pub struct Member {
    pub subscription: Bytes,
    pub assignment: Bytes,
}

#[derive(Default)]
pub struct Group {
    /// The model has at most one member in a group, and no rebalances.
    pub member: Option<Member>,
    /// False for a group that has only had commits without members.
    pub has_protocol_type: bool,
    pub commits: Commits,
    /// The commits of open transactions, by producer ID.
    pub(super) pending_commits: BTreeMap<i64, Commits>,
    /// The last index of the metadata log that a coordinator has applied to this group.
    applied_index: usize,
}

impl Group {
    pub fn add_member(&mut self, member: Member) {
        (self.member, self.has_protocol_type) = (Some(member), true);
    }
}

/// The coordinator of a group or of a transactional ID, according to `image`.
pub fn find_coordinator(image: &MetadataImage, key: &str) -> Option<usize> {
    let partitions = &image.find_topic(OFFSETS_TOPIC)?.partitions;
    partitions[key.bytes().map(usize::from).sum::<usize>() % partitions.len()].leader
}

impl Cluster {
    pub fn check_coordinator(&self, broker: usize, key: &str) -> KafkaResult<()> {
        let images = [self.get_broker_image(broker), self.get_controller_image()];
        let is_coordinator = images.iter().all(|image| find_coordinator(image, key) == Some(broker));
        if is_coordinator { Ok(()) } else { Err(ResponseError::NotCoordinator) }
    }

    pub fn get_or_create_group(&mut self, name: &StrBytes) -> &mut Group {
        let coordinator = find_coordinator(self.get_controller_image(), name).unwrap_or(0);
        let applied_index = self.brokers[coordinator].applied_index;
        self.groups.entry(name.clone()).or_insert_with(|| Group { applied_index, ..Group::default() })
    }

    /// Commits are erased by topic name, so a coordinator that lags erases those made for a recreated topic.
    /// Contract: `commits_are_erased_with_their_topic`. With lag: `every_strategy_waits_for_metadata_propagation`.
    pub(super) fn erase_commits_of_deleted_topics(&mut self, broker: usize) {
        let index = self.brokers[broker].applied_index;
        for (name, group) in &mut self.groups {
            if group.applied_index < index && find_coordinator(&self.metadata_log[index], name) == Some(broker) {
                let images = &self.metadata_log[group.applied_index + 1..=index];
                for deleted in images.iter().filter_map(|image| image.deleted_topic.as_ref()) {
                    for commits in group.pending_commits.values_mut().chain([&mut group.commits]) {
                        commits.retain(|(topic, _), _| topic != deleted);
                    }
                }
                group.applied_index = index;
            }
        }
    }

    /// A commit from outside the group. With `producer_id`, it is part of that producer's transaction.
    /// Contracts: `only_a_transaction_commits_for_a_group_with_members`, `commit_needs_an_existing_partition`.
    pub fn commit_offset(
        &mut self,
        broker: usize,
        group_name: &StrBytes,
        producer_id: Option<i64>,
        (topic, partition): (StrBytes, i32),
        commit: Commit,
    ) -> KafkaResult<()> {
        if self
            .get_broker_image(broker)
            .find_topic(&topic)
            .is_none_or(|topic| topic.partitions.len() as i32 <= partition)
        {
            return Err(ResponseError::UnknownTopicOrPartition);
        }
        self.check_coordinator(broker, group_name)?;
        let group = self.get_or_create_group(group_name);
        let commits = match producer_id {
            Some(producer_id) => group.pending_commits.entry(producer_id).or_default(),
            None if group.member.is_some() => return Err(ResponseError::UnknownMemberId),
            None => &mut group.commits,
        };
        commits.insert((topic, partition), commit);
        Ok(())
    }
}
