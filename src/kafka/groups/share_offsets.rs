//! Reads and writes the start offsets of share groups, which stand in for committed offsets.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kafka_protocol::messages::describe_share_group_offsets_response::DescribeShareGroupOffsetsResponseGroup;
use kafka_protocol::messages::{AlterShareGroupOffsetsRequest, DescribeShareGroupOffsetsRequest};

use super::{GroupOffsets, check_group_error};
use crate::kafka::cluster::{check_result_count, encode_string, take_single};
use crate::kafka::wire::check_error_code;
use crate::kafka::{Cluster, CommittedOffsets, Error};

impl Cluster {
    /// For each group, the offsets below which every record has been acknowledged.
    ///
    /// The stored start offset can stay behind the last acknowledgements. A lag of 0 shows that the group has
    /// reached the high watermark, and so any high watermark that was read before the lag was.
    pub(super) async fn request_share_offsets(
        &self,
        coordinator: i32,
        names: &[&str],
    ) -> Result<BTreeMap<String, GroupOffsets>, Error> {
        if names.is_empty() {
            return Ok(BTreeMap::new());
        }
        let mut results = self.request_start_offsets(coordinator, names).await?;
        let topics = results.iter().flat_map(|group| &group.topics);
        let caught_up = topics.filter(|topic| topic.partitions.iter().any(|partition| partition.lag == 0));
        let caught_up = BTreeSet::from_iter(caught_up.map(|topic| topic.topic_name.to_string()));
        let fetch_high_watermarks = |topic: String| async move {
            // The topic may be unrelated and offline. Without its high watermarks the lower start offsets count.
            let offsets = self.request_high_watermarks(&topic).await.unwrap_or_default();
            (topic, offsets)
        };
        let high_watermarks = BTreeMap::from_iter(join_all(caught_up.into_iter().map(fetch_high_watermarks)).await);
        if !high_watermarks.is_empty() {
            results = self.request_start_offsets(coordinator, names).await?;
        }
        let mut by_group = BTreeMap::<String, GroupOffsets>::new();
        for result in results {
            let offsets = by_group.entry(result.group_id.to_string()).or_default();
            for topic in result.topics {
                let end_offsets = high_watermarks.get(topic.topic_name.as_str());
                let commits = &mut offsets.entry(topic.topic_name.to_string()).or_default().commits;
                // A start offset of -1 leaves the position to `share.auto.offset.reset`.
                for partition in topic.partitions.iter().filter(|partition| partition.start_offset >= 0) {
                    let reached = end_offsets
                        .filter(|_| partition.lag == 0)
                        .map_or(0, |end_offsets| end_offsets.get_offset(partition.partition_index));
                    commits.insert(partition.partition_index, partition.start_offset.max(reached));
                }
            }
        }
        Ok(by_group)
    }

    async fn request_start_offsets(
        &self,
        coordinator: i32,
        names: &[&str],
    ) -> Result<Vec<DescribeShareGroupOffsetsResponseGroup>, Error> {
        let groups = names.iter().map(|name| {
            DescribeShareGroupOffsetsRequestGroup::default().with_group_id(encode_string(name)).with_topics(None)
        });
        let request = DescribeShareGroupOffsetsRequest::default().with_groups(groups.collect());
        let results = self.send(Some(coordinator), request).await?.groups;
        check_result_count(results.len(), names.len())?;
        for result in &results {
            check_group_error(&result.group_id, result.error_code, result.error_message.as_deref())?;
            for partition in result.topics.iter().flat_map(|topic| &topic.partitions) {
                check_group_error(&result.group_id, partition.error_code, partition.error_message.as_deref())?;
            }
        }
        Ok(results)
    }

    pub(super) async fn request_share_offset_change(
        &self,
        coordinator: i32,
        group: &str,
        topic: &str,
        offsets: &CommittedOffsets,
    ) -> Result<(), Error> {
        let partitions = offsets.iter().map(|(&partition, &offset)| {
            AlterShareGroupOffsetsRequestPartition::default().with_partition_index(partition).with_start_offset(offset)
        });
        let topic = AlterShareGroupOffsetsRequestTopic::default()
            .with_topic_name(encode_string(topic))
            .with_partitions(partitions.collect());
        let request =
            AlterShareGroupOffsetsRequest::default().with_group_id(encode_string(group)).with_topics(vec![topic]);
        let response = self.send(Some(coordinator), request).await?;
        check_error_code(response.error_code, response.error_message.as_deref())?;
        let results = take_single(response.responses)?.partitions;
        results.iter().try_for_each(|result| check_error_code(result.error_code, result.error_message.as_deref()))?;
        check_result_count(results.len(), offsets.len())
    }
}
