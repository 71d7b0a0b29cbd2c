//! Raw requests to a single broker, for what no client library can send or read unchanged.

use std::collections::BTreeMap;

use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::{FindCoordinatorRequest, OffsetCommitRequest, OffsetFetchRequest};

use crate::support::{Kafka, to_str_bytes, wait_until};

/// Partition to offset and metadata.
pub type StoredOffsets = BTreeMap<i32, (i64, String)>;

/// On a new broker, this also creates `__consumer_offsets`.
pub fn wait_for_coordinator(kafka: &Kafka, group: &str) {
    wait_until("the group has a coordinator", || {
        kafka.send_request(3, &FindCoordinatorRequest::default().with_key(to_str_bytes(group))).error_code == 0
            && kafka.send_request(7, &build_fetch_request(group)).error_code == 0
    });
}

pub fn commit_offsets(kafka: &Kafka, group: &str, topic: &str, offsets: &StoredOffsets) {
    wait_for_coordinator(kafka, group);
    let partitions = offsets.iter().map(|(&partition, (offset, metadata))| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(*offset)
            .with_committed_metadata(Some(to_str_bytes(metadata)))
    });
    let topic =
        OffsetCommitRequestTopic::default().with_name(to_str_bytes(topic)).with_partitions(partitions.collect());
    let request = OffsetCommitRequest::default().with_group_id(to_str_bytes(group)).with_topics(vec![topic]);
    let response = kafka.send_request(8, &request);
    assert!(response.topics[0].partitions.iter().all(|partition| partition.error_code == 0), "{response:?}");
}

pub fn fetch_offsets(kafka: &Kafka, group: &str, topic: &str) -> StoredOffsets {
    let response = kafka.send_request(7, &build_fetch_request(group));
    assert_eq!(response.error_code, 0);
    let partitions =
        response.topics.into_iter().filter(|entry| **entry.name == *topic).flat_map(|entry| entry.partitions);
    partitions
        .map(|entry| (entry.partition_index, (entry.committed_offset, entry.metadata.unwrap().to_string())))
        .collect()
}

fn build_fetch_request(group: &str) -> OffsetFetchRequest {
    OffsetFetchRequest::default().with_group_id(to_str_bytes(group)).with_topics(None)
}
