//! The transaction coordinator. Markers are written at once, and the model has no transaction timeout.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::{Cluster, KafkaResult};

pub(super) struct Transaction {
    producer_id: i64,
    epoch: i16,
    /// Each a topic's `log_index` and a partition.
    partitions: Vec<(usize, usize)>,
}

impl Cluster {
    /// Aborts the open transaction of `transactional_id`, and returns the producer ID and its new epoch.
    /// Contract: `new_epoch_fences_the_previous_producer`.
    pub fn init_transactional_producer(&mut self, transactional_id: &StrBytes) -> (i64, i16) {
        let producer_id = self.allocate_producer_id();
        let new = Transaction { producer_id, epoch: -1, partitions: Vec::new() };
        self.transactions.entry(transactional_id.clone()).or_insert(new).epoch += 1;
        self.end_transaction(transactional_id, false);
        (self.transactions[transactional_id].producer_id, self.transactions[transactional_id].epoch)
    }

    pub fn check_producer_epoch(&self, transactional_id: &StrBytes, epoch: i16) -> KafkaResult<()> {
        let transaction = self.transactions.get(transactional_id).ok_or(ResponseError::InvalidProducerIdMapping)?;
        if transaction.epoch == epoch { Ok(()) } else { Err(ResponseError::ProducerFenced) }
    }

    pub fn add_partition_to_transaction(&mut self, transactional_id: &StrBytes, log_index: usize, partition: usize) {
        let partitions = &mut self.transactions.get_mut(transactional_id).expect("it is initialized").partitions;
        if !partitions.contains(&(log_index, partition)) {
            partitions.push((log_index, partition));
        }
    }

    pub fn end_transaction(&mut self, transactional_id: &StrBytes, is_commit: bool) {
        let now_ms = self.get_time_ms();
        let transaction = self.transactions.get_mut(transactional_id).expect("it is initialized");
        for (log_index, partition) in transaction.partitions.drain(..) {
            self.logs[log_index][partition].append_marker(
                transaction.producer_id,
                transaction.epoch,
                is_commit,
                now_ms,
            );
            self.has_log_changes = true;
        }
        for group in self.groups.values_mut() {
            let pending = group.pending_commits.remove(&transaction.producer_id);
            group.commits.extend(pending.filter(|_| is_commit).unwrap_or_default());
        }
    }
}
