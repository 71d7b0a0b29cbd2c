//! Gives offsets to a group that has members, which only a transaction can do.

use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, EndTxnRequest, InitProducerIdRequest, ProducerId, TxnOffsetCommitRequest,
};

use super::cluster::{check_result_count, encode_string, take_single};
use super::wire::{CoordinatorKind, Request, Versions, check_error_code};
use super::{Cluster, CommitMetadata, CommittedOffsets, Error};

const TRANSACTION_TIMEOUT_MS: i32 = 30_000;
/// Later versions of TxnOffsetCommit and EndTxn select the protocol of KIP-890, which a cluster may not have enabled.
const VERSIONS: Versions = 0..=3;

pub struct TransactionalCommitter {
    transactional_id: String,
    producer_id: ProducerId,
    producer_epoch: i16,
}

impl TransactionalCommitter {
    /// Aborts whatever transaction `transactional_id` had open, and fences any earlier holder of it.
    pub async fn open(cluster: &Cluster, transactional_id: &str) -> Result<Self, Error> {
        let initialize = || async move {
            let request = InitProducerIdRequest::default()
                .with_transactional_id(Some(encode_string(transactional_id)))
                .with_transaction_timeout_ms(TRANSACTION_TIMEOUT_MS);
            let response = send_to_coordinator(cluster, transactional_id, request).await?;
            check_error_code(response.error_code, None).map(|()| response)
        };
        let response =
            cluster.retry_request(format!("use the transactional ID `{transactional_id}`"), initialize).await?;
        let (producer_id, producer_epoch) = (response.producer_id, response.producer_epoch);
        Ok(Self { transactional_id: transactional_id.into(), producer_id, producer_epoch })
    }

    /// Sets offsets without a rebalance. They can be read back a moment after this returns.
    pub async fn commit(
        &mut self,
        cluster: &Cluster,
        group: &str,
        topic: &str,
        offsets: &CommittedOffsets,
        metadata: &CommitMetadata,
    ) -> Result<(), Error> {
        let action = format!("set the offsets of the running group `{group}` on `{topic}`");
        let this = &*self;
        cluster.retry_request(&action, || this.add_group(cluster, group)).await?;
        cluster
            .retry_topic_request(action.clone(), || this.send_offsets(cluster, group, topic, offsets, metadata))
            .await?;
        cluster.retry_request(action, || cluster.run_if_permitted(this.end_transaction(cluster))).await
    }

    async fn add_group(&self, cluster: &Cluster, group: &str) -> Result<(), Error> {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(encode_string(&self.transactional_id))
            .with_producer_id(self.producer_id)
            .with_producer_epoch(self.producer_epoch)
            .with_group_id(encode_string(group));
        check_error_code(send_to_coordinator(cluster, &self.transactional_id, request).await?.error_code, None)
    }

    /// With no member ID and generation -1, which a group accepts although it has members.
    async fn send_offsets(
        &self,
        cluster: &Cluster,
        group: &str,
        topic: &str,
        offsets: &CommittedOffsets,
        metadata: &CommitMetadata,
    ) -> Result<(), Error> {
        let partitions = offsets.iter().map(|(&partition, &offset)| {
            TxnOffsetCommitRequestPartition::default()
                .with_partition_index(partition)
                .with_committed_offset(offset)
                .with_committed_metadata(Some(encode_string(metadata.get(&partition).map_or("", String::as_str))))
        });
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(encode_string(topic))
            .with_partitions(partitions.collect());
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(encode_string(&self.transactional_id))
            .with_producer_id(self.producer_id)
            .with_producer_epoch(self.producer_epoch)
            .with_group_id(encode_string(group))
            .with_topics(vec![topic]);
        let send = |coordinator| async move {
            let results =
                take_single(cluster.send_versioned(Some(coordinator), VERSIONS, request).await?.topics)?.partitions;
            results.iter().try_for_each(|result| check_error_code(result.error_code, None))?;
            check_result_count(results.len(), offsets.len())
        };
        cluster.call_coordinator(group, send).await
    }

    async fn end_transaction(&self, cluster: &Cluster) -> Result<(), Error> {
        let request = EndTxnRequest::default()
            .with_transactional_id(encode_string(&self.transactional_id))
            .with_producer_id(self.producer_id)
            .with_producer_epoch(self.producer_epoch)
            .with_committed(true);
        check_error_code(send_to_coordinator(cluster, &self.transactional_id, request).await?.error_code, None)
    }
}

/// These requests are rare, so the coordinator is looked up for each and a retry never uses a stale one.
async fn send_to_coordinator<R: Request>(
    cluster: &Cluster,
    transactional_id: &str,
    request: R,
) -> Result<R::Response, Error> {
    cluster.client.invalidate_coordinator(CoordinatorKind::Transaction, transactional_id);
    let coordinator = cluster.client.find_coordinator(CoordinatorKind::Transaction, transactional_id).await?;
    cluster.send_versioned(Some(coordinator), VERSIONS, request).await
}
