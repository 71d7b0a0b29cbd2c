//! Requests that librdkafka cannot send. The shared broker leads every partition and coordinates every group.

use bytes::BufMut;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{OffsetCommitRequest, ProduceRequest};

use crate::support::{Kafka, retry_until_ok, to_str_bytes};

/// Kafka 3 and 4 both support this version of Produce and OffsetCommit.
const API_VERSION: i16 = 7;

fn check_error_code(error_code: i16) -> Result<(), i16> {
    if error_code == 0 { Ok(()) } else { Err(error_code) }
}

/// Commits any `offset`, with metadata that is not UTF-8 on the wire.
pub fn commit_offset(kafka: &Kafka, group: &str, topic: &str, partition: i32, offset: i64) {
    // Makes the broker create its offsets topic.
    kafka.get_committed_offsets(group, topic);
    let partition = OffsetCommitRequestPartition::default()
        .with_partition_index(partition)
        .with_committed_offset(offset)
        .with_committed_metadata(Some("??".into()));
    let topic = OffsetCommitRequestTopic::default().with_name(to_str_bytes(topic)).with_partitions(vec![partition]);
    let request = OffsetCommitRequest::default().with_group_id(to_str_bytes(group)).with_topics(vec![topic]);
    let patch_metadata = |body: &mut [u8]| *body.last_mut().unwrap() = 0xff;
    retry_until_ok("commit", || {
        check_error_code(
            kafka.send_patched_request(API_VERSION, &request, patch_metadata).topics[0].partitions[0].error_code,
        )
    });
}

/// Appends to partition 0 a record with a null key and value, and one header named `header_name` with a null value.
pub fn produce_record(kafka: &Kafka, topic: &str, timestamp: i64, header_name: &[u8]) {
    // Varints are zigzag-encoded: 1 is -1, and a small length is doubled.
    let record = [&[0, 0, 0, 1, 1, 2, header_name.len() as u8 * 2], header_name, &[1]].concat();
    let mut checksummed = Vec::new();
    checksummed.put_bytes(0, 2 + 4); // attributes, last offset delta
    checksummed.put_i64(timestamp);
    checksummed.put_i64(timestamp);
    checksummed.put_bytes(0xff, 8 + 2 + 4); // no producer ID, epoch or sequence
    checksummed.put_i32(1);
    checksummed.put_u8(record.len() as u8 * 2);
    checksummed.extend(record);
    let mut batch = Vec::new();
    batch.put_i64(0);
    batch.put_i32(checksummed.len() as i32 + 9);
    batch.put_i32(-1); // leader epoch
    batch.put_u8(2); // magic
    batch.put_u32(crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, &checksummed) as u32);
    batch.extend(checksummed);

    let topic = TopicProduceData::default()
        .with_name(to_str_bytes(topic))
        .with_partition_data(vec![PartitionProduceData::default().with_records(Some(batch.into()))]);
    let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![topic]);
    retry_until_ok("produce", || {
        check_error_code(kafka.send_request(API_VERSION, &request).responses[0].partition_responses[0].error_code)
    });
}
