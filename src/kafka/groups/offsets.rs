//! Reads and writes committed offsets.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetFetchRequest};

use super::{CommitMetadata, GroupOffsets, StoredOffsets, check_group_error};
use crate::kafka::cluster::{check_result_count, encode_string, take_single};
use crate::kafka::wire::{Versions, check_error_code};
use crate::kafka::{Cluster, Code, CommittedOffsets, Error};

/// Version 8 takes several groups, and version 10 names topics by ID.
const BATCHED_FETCH_VERSIONS: Versions = 8..=9;
const SINGLE_FETCH_VERSIONS: Versions = 2..=7;
const COMMIT_VERSIONS: Versions = 2..=9;
/// What KafkaJS commits for "earliest". Clients take any other negative offset for no offset at all.
const EARLIEST_SENTINEL: i64 = -2;

impl Cluster {
    /// The commits of a group that is no share group on one topic. Transactional ones count once committed.
    pub async fn fetch_committed_offsets(&self, group: &str, topic: &str) -> Result<CommittedOffsets, Error> {
        let request = |coordinator| async move { self.request_commits(coordinator, &[group]).await };
        let action = format!("read the offsets of group `{group}`");
        let mut offsets = self.retry_request(action, || self.call_coordinator(group, request)).await?;
        Ok(offsets.remove(group).and_then(|mut topics| topics.remove(topic)).unwrap_or_default().commits)
    }

    /// By group.
    pub(super) async fn request_commits(
        &self,
        coordinator: i32,
        names: &[&str],
    ) -> Result<BTreeMap<String, GroupOffsets>, Error> {
        let groups = names
            .iter()
            .map(|name| OffsetFetchRequestGroup::default().with_group_id(encode_string(name)).with_topics(None));
        let request = OffsetFetchRequest::default().with_groups(groups.collect());
        let results = match self.send_versioned(Some(coordinator), BATCHED_FETCH_VERSIONS, request).await {
            Err(error) if error.code == Code::UnsupportedFeature => {
                try_join_all(Vec::from_iter(names.iter().map(|name| self.request_unbatched_commits(coordinator, name))))
                    .await?
            }
            response => response?.groups,
        };
        check_result_count(results.len(), names.len())?;
        let mut by_group = BTreeMap::new();
        for result in results {
            match check_group_error(&result.group_id, result.error_code, None) {
                Err(error) if error.code == Code::GroupIdNotFound => continue,
                outcome => outcome?,
            }
            let mut offsets = GroupOffsets::new();
            for topic in result.topics.iter().filter(|topic| !topic.partitions.is_empty()) {
                offsets.insert(topic.name.to_string(), decode_offsets(&result.group_id, &topic.partitions)?);
            }
            by_group.insert(result.group_id.to_string(), offsets);
        }
        Ok(by_group)
    }

    /// For brokers older than 3.0.
    async fn request_unbatched_commits(
        &self,
        coordinator: i32,
        group: &str,
    ) -> Result<OffsetFetchResponseGroup, Error> {
        let request = OffsetFetchRequest::default().with_group_id(encode_string(group)).with_topics(None);
        let response = self.send_versioned(Some(coordinator), SINGLE_FETCH_VERSIONS, request).await?;
        let topics = response.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.into_iter().map(|partition| {
                OffsetFetchResponsePartitions::default()
                    .with_partition_index(partition.partition_index)
                    .with_committed_offset(partition.committed_offset)
                    .with_metadata(partition.metadata)
                    .with_error_code(partition.error_code)
            });
            OffsetFetchResponseTopics::default().with_name(topic.name).with_partitions(partitions.collect())
        });
        let result = OffsetFetchResponseGroup::default().with_group_id(encode_string(group));
        Ok(result.with_error_code(response.error_code).with_topics(topics.collect()))
    }

    /// Sets the offsets of a group of any type that has no members. One that has members gives
    /// `UnknownMemberId` or the like, or `NonEmptyGroup` if it is a share group.
    pub async fn commit_offsets(
        &self,
        group: &str,
        topic: &str,
        offsets: &CommittedOffsets,
        metadata: &CommitMetadata,
    ) -> Result<(), Error> {
        let commit = |coordinator| async move {
            match self.run_if_permitted(self.request_commit(coordinator, group, topic, offsets, metadata)).await {
                // A commit creates a group that does not exist, so this is a share group.
                Err(error) if error.code == Code::GroupIdNotFound => {
                    self.run_if_permitted(self.request_share_offset_change(coordinator, group, topic, offsets)).await
                }
                outcome => outcome,
            }
        };
        let action = format!("set the offsets of group `{group}` on `{topic}`");
        self.retry_topic_request(action, || self.call_coordinator(group, commit)).await
    }

    /// Leader epochs stay at -1: an old topic's epoch makes Java consumers ignore the new one's leaders.
    async fn request_commit(
        &self,
        coordinator: i32,
        group: &str,
        topic: &str,
        offsets: &CommittedOffsets,
        metadata: &CommitMetadata,
    ) -> Result<(), Error> {
        let partitions = offsets.iter().map(|(&partition, &offset)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition)
                .with_committed_offset(offset)
                .with_committed_metadata(Some(encode_string(metadata.get(&partition).map_or("", String::as_str))))
        });
        let topic =
            OffsetCommitRequestTopic::default().with_name(encode_string(topic)).with_partitions(partitions.collect());
        let request = OffsetCommitRequest::default().with_group_id(encode_string(group)).with_topics(vec![topic]);
        let results =
            take_single(self.send_versioned(Some(coordinator), COMMIT_VERSIONS, request).await?.topics)?.partitions;
        results.iter().try_for_each(|result| check_error_code(result.error_code, None))?;
        check_result_count(results.len(), offsets.len())
    }
}

/// A group's result can succeed while its partitions fail, so each is checked.
fn decode_offsets(group: &str, partitions: &[OffsetFetchResponsePartitions]) -> Result<StoredOffsets, Error> {
    let (mut commits, mut metadata) = (Vec::with_capacity(partitions.len()), CommitMetadata::new());
    for partition in partitions {
        check_group_error(group, partition.error_code, None)?;
        let offset = match partition.committed_offset {
            // An offset below the log start offset counts as the log start offset.
            EARLIEST_SENTINEL => 0,
            ..0 => continue,
            offset => offset,
        };
        commits.push((partition.partition_index, offset));
        if let Some(text) = partition.metadata.as_deref().filter(|text| !text.is_empty()) {
            metadata.insert(partition.partition_index, text.into());
        }
    }
    Ok(StoredOffsets { commits: commits.into_iter().collect(), metadata })
}
