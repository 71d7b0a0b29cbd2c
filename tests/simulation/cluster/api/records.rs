//! Produce, Fetch, ListOffsets and DeleteRecords.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::{AbortedTransaction, FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::*;

use super::{Reply, get_error_code, respond_or_delay};
use crate::cluster::batch::Batch;
use crate::cluster::log::PartitionLog;
use crate::cluster::{AppendedBatch, Cluster, KafkaResult, PartitionAddress};

const ACKS_ALL: i16 = -1;
const READ_COMMITTED: i8 = 1;
const DEBUGGING_REPLICA_ID: i32 = -2;
const LATEST_TIMESTAMP: i64 = -1;
const EARLIEST_TIMESTAMP: i64 = -2;

/// The client names one topic in each request.
pub fn handle_produce(cluster: &mut Cluster, broker: usize, request: ProduceRequest) -> Reply {
    let [topic] = request.topic_data.try_into().expect("a Produce request has one topic");
    let topic_id = if cluster.has_produce_by_topic_id { topic.topic_id } else { Default::default() };
    let results = topic.partition_data.into_iter().map(|data| {
        let address = PartitionAddress { topic_id, ..PartitionAddress::by_name(&topic.name, data.index) };
        let batch = Batch { bytes: data.records.unwrap_or_default() };
        assert!(batch.has_valid_checksum(), "a batch for partition {} has a wrong CRC", data.index);
        (data.index, cluster.append_batch(broker, address, &batch))
    });
    let results = Vec::from_iter(results);
    respond_or_delay(cluster, request.timeout_ms, move |cluster, is_expired| {
        let mut partitions = Vec::with_capacity(results.len());
        for &(index, mut result) in &results {
            let is_unreplicated = |batch: AppendedBatch| {
                cluster.logs[batch.log_index][index as usize].high_watermark <= batch.base_offset
            };
            if request.acks == ACKS_ALL && result.is_ok_and(is_unreplicated) {
                result = is_expired.then_some(Err(ResponseError::RequestTimedOut))?;
            }
            let response =
                PartitionProduceResponse::default().with_index(index).with_error_code(get_error_code(&result));
            let response =
                response.with_log_append_time_ms(result.ok().and_then(|batch| batch.log_append_time_ms).unwrap_or(-1));
            partitions.push(response.with_base_offset(result.map_or(-1, |batch| batch.base_offset)));
        }
        let response = TopicProduceResponse::default().with_name(topic.name.clone()).with_topic_id(topic_id);
        Some(Box::new(ProduceResponse::default().with_responses(vec![response.with_partition_responses(partitions)])))
    })
}

/// Contract: `fetch_waits_for_records`.
pub fn handle_fetch(cluster: &mut Cluster, broker: usize, request: FetchRequest) -> Reply {
    let [topic] = request.topics.try_into().expect("a Fetch request has one topic");
    let is_read_committed = request.isolation_level == READ_COMMITTED;
    respond_or_delay(cluster, request.max_wait_ms, move |cluster, is_expired| {
        let partitions = Vec::from_iter(topic.partitions.iter().map(|fetch| {
            let address = PartitionAddress::by_name(&topic.topic, fetch.partition);
            let address =
                PartitionAddress { topic_id: topic.topic_id, leader_epoch: fetch.current_leader_epoch, ..address };
            let data =
                cluster.get_leader_log(broker, address).and_then(|log| read_partition(log, fetch, is_read_committed));
            data.unwrap_or_else(|error| PartitionData::default().with_error_code(error.code()))
                .with_partition_index(fetch.partition)
        }));
        let is_ready =
            |data: &PartitionData| data.error_code != 0 || data.records.as_ref().is_some_and(|bytes| !bytes.is_empty());
        if !is_expired && request.min_bytes > 0 && !partitions.iter().any(is_ready) {
            return None;
        }
        let response = FetchableTopicResponse::default().with_topic(topic.topic.clone()).with_topic_id(topic.topic_id);
        Some(Box::new(FetchResponse::default().with_responses(vec![response.with_partitions(partitions)])))
    })
}

fn read_partition(log: &PartitionLog, fetch: &FetchPartition, is_read_committed: bool) -> KafkaResult<PartitionData> {
    if !(log.start_offset..=log.get_end_offset()).contains(&fetch.fetch_offset) {
        return Err(ResponseError::OffsetOutOfRange);
    }
    let end_offset = if is_read_committed { log.get_last_stable_offset() } else { log.high_watermark };
    let mut records = Vec::new();
    for batch in log.get_batches(fetch.fetch_offset..end_offset) {
        if !records.is_empty() && records.len() + batch.bytes.len() > fetch.partition_max_bytes as usize {
            break;
        }
        records.extend_from_slice(&batch.bytes);
        log.fetched_batch_count.update(|count| count + 1);
    }
    let aborted = log.aborted_transactions.iter().filter(|(_, offsets)| offsets.end >= fetch.fetch_offset);
    let aborted = aborted.map(|(producer_id, offsets)| {
        AbortedTransaction::default().with_producer_id((*producer_id).into()).with_first_offset(offsets.start)
    });
    Ok(PartitionData::default()
        .with_high_watermark(log.high_watermark)
        .with_last_stable_offset(log.get_last_stable_offset())
        .with_log_start_offset(log.start_offset)
        .with_aborted_transactions(is_read_committed.then(|| aborted.collect()))
        .with_records(Some(records.into())))
}

/// Contracts: `open_transaction_holds_the_last_stable_offset`, `offsets_are_found_by_timestamp`.
pub fn handle_list_offsets(cluster: &mut Cluster, broker: usize, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let find_offset = |log: &PartitionLog, timestamp_ms| {
        let end_offset = match request.replica_id.0 {
            DEBUGGING_REPLICA_ID => log.get_end_offset(),
            _ if request.isolation_level == READ_COMMITTED => log.get_last_stable_offset(),
            _ => log.high_watermark,
        };
        match timestamp_ms {
            EARLIEST_TIMESTAMP => log.start_offset,
            LATEST_TIMESTAMP => {
                log.listed_end_offset.update(|listed| if log.is_deleted { listed } else { listed.max(end_offset) });
                end_offset
            }
            _ => {
                // Markers and aborted records are found too.
                let mut records = log.get_batches(log.start_offset..end_offset).iter().flat_map(Batch::decode_records);
                records
                    .find(|record| record.offset >= log.start_offset && record.timestamp_ms >= timestamp_ms)
                    .map_or(-1, |record| record.offset)
            }
        }
    };
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            let address = PartitionAddress::by_name(&topic.name, partition.partition_index);
            let log = cluster
                .get_leader_log(broker, PartitionAddress { leader_epoch: partition.current_leader_epoch, ..address });
            ListOffsetsPartitionResponse::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(get_error_code(&log))
                .with_offset(log.map_or(-1, |log| find_offset(log, partition.timestamp)))
        });
        ListOffsetsTopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

pub fn handle_delete_records(
    cluster: &mut Cluster,
    broker: usize,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            let address = PartitionAddress::by_name(&topic.name, partition.partition_index);
            let result = cluster.delete_records(broker, address, partition.offset);
            DeleteRecordsPartitionResult::default().with_error_code(get_error_code(&result))
        });
        DeleteRecordsTopicResult::default().with_partitions(partitions.collect())
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}
