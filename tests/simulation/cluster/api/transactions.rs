//! The requests of an idempotent or transactional producer, in the versions before KIP-890.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::*;

use super::get_error_code;
use crate::cluster::groups::Commit;
use crate::cluster::{Cluster, KafkaResult};

fn check_producer(cluster: &Cluster, broker: usize, id: &TransactionalId, epoch: i16) -> KafkaResult<()> {
    cluster.check_coordinator(broker, id)?;
    cluster.check_producer_epoch(id, epoch)
}

pub fn handle_init_producer_id(
    cluster: &mut Cluster,
    broker: usize,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let result = match &request.transactional_id {
        Some(id) => cluster.check_coordinator(broker, id).map(|()| cluster.init_transactional_producer(id)),
        None => Ok((cluster.allocate_producer_id(), 0)),
    };
    let (producer_id, epoch) = result.unwrap_or((-1, -1));
    let response = InitProducerIdResponse::default().with_error_code(get_error_code(&result));
    response.with_producer_id(producer_id.into()).with_producer_epoch(epoch)
}

pub fn handle_add_partitions(
    cluster: &mut Cluster,
    broker: usize,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let id = &request.v3_and_below_transactional_id;
    let topics = request.v3_and_below_topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|&partition| {
            let result = check_producer(cluster, broker, id, request.v3_and_below_producer_epoch).and_then(|()| {
                let log_index =
                    cluster.find_topic(&topic.name).ok_or(ResponseError::UnknownTopicOrPartition)?.log_index;
                cluster.add_partition_to_transaction(id, log_index, partition as usize);
                Ok(())
            });
            AddPartitionsToTxnPartitionResult::default().with_partition_error_code(get_error_code(&result))
        });
        AddPartitionsToTxnTopicResult::default().with_results_by_partition(partitions.collect())
    });
    AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics.collect())
}

pub fn handle_add_offsets(
    cluster: &mut Cluster,
    broker: usize,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    let result = check_producer(cluster, broker, &request.transactional_id, request.producer_epoch);
    AddOffsetsToTxnResponse::default().with_error_code(get_error_code(&result))
}

pub fn handle_offset_commit(
    cluster: &mut Cluster,
    broker: usize,
    request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let authorized = cluster.check_producer_epoch(&request.transactional_id, request.producer_epoch);
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            let (index, metadata) = (partition.partition_index, partition.committed_metadata.unwrap_or_default());
            let (key, commit) =
                ((topic.name.0.clone(), index), Commit { offset: partition.committed_offset, metadata });
            let producer_id = Some(request.producer_id.0);
            let result =
                authorized.and_then(|()| cluster.commit_offset(broker, &request.group_id, producer_id, key, commit));
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(get_error_code(&result))
        });
        TxnOffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

pub fn handle_end_transaction(cluster: &mut Cluster, broker: usize, request: EndTxnRequest) -> EndTxnResponse {
    let result = check_producer(cluster, broker, &request.transactional_id, request.producer_epoch);
    let result = result.map(|()| cluster.end_transaction(&request.transactional_id, request.committed));
    EndTxnResponse::default().with_error_code(get_error_code(&result))
}
