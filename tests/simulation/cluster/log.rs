//! One partition's log, with its producer state and its transaction index.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;

use kafka_protocol::ResponseError;

use super::KafkaResult;
use super::batch::{Batch, Record};

/// A broker recognizes a retry of one of this many last batches of a producer.
const DEDUPLICATION_WINDOW: usize = 5;

#[derive(Default)]
pub struct PartitionLog {
    batches: Vec<Batch>,
    pub start_offset: i64,
    pub high_watermark: i64,
    /// While true, the high watermark stays where it is.
    is_replication_stalled: bool,
    /// The first offset of each open transaction, by producer ID.
    open_transactions: BTreeMap<i64, i64>,
    /// Each with its producer ID. A range ends at the abort marker.
    pub aborted_transactions: Vec<(i64, Range<i64>)>,
    /// By the controller. A broker that lags still serves it.
    pub is_deleted: bool,
    /// The highest offset that ListOffsets returned before the delete. The product cannot know of records from there on.
    pub listed_end_offset: Cell<i64>,
    /// How many batches Fetch has returned.
    pub fetched_batch_count: Cell<u64>,
}

impl PartitionLog {
    pub fn get_end_offset(&self) -> i64 {
        self.batches.last().map_or(0, Batch::get_end_offset)
    }

    /// Contract: `open_transaction_holds_the_last_stable_offset`.
    pub fn get_last_stable_offset(&self) -> i64 {
        self.open_transactions.values().copied().fold(self.high_watermark, i64::min)
    }

    pub fn get_size(&self) -> usize {
        self.batches.iter().map(|batch| batch.bytes.len()).sum()
    }

    /// Measured by `records_above_the_high_watermark_of_a_frozen_follower_are_migrated` in `tests/kafka/replication.rs`.
    pub fn set_replication_stalled(&mut self, is_stalled: bool) {
        self.is_replication_stalled = is_stalled;
        if !is_stalled {
            self.high_watermark = self.get_end_offset();
        }
    }

    /// Returns the base offset, which for a retry is that of the first attempt.
    /// Contract: `idempotent_sequences_are_checked`.
    pub fn append_batch(&mut self, batch: &Batch, log_append_time_ms: Option<i64>) -> KafkaResult<i64> {
        let producer = batch.get_producer();
        if producer.id >= 0 {
            let is_from_producer = |stored: &&Batch| stored.get_producer().id == producer.id && !stored.is_control();
            let recent = self.batches.iter().rev().filter(is_from_producer).take(DEDUPLICATION_WINDOW);
            let is_retried = |stored: &&Batch| {
                let stamp = stored.get_producer();
                (stamp.epoch, stamp.base_sequence, stored.get_offset_count())
                    == (producer.epoch, producer.base_sequence, batch.get_offset_count())
            };
            if let Some(original) = recent.clone().find(is_retried) {
                return Ok(original.get_base_offset());
            }
            if let Some(last) = recent.into_iter().next() {
                let expected_sequence = match last.get_producer() {
                    stamp if stamp.epoch > producer.epoch => return Err(ResponseError::InvalidProducerEpoch),
                    stamp if stamp.epoch < producer.epoch => 0,
                    stamp => stamp.base_sequence + last.get_offset_count(),
                };
                if producer.base_sequence != expected_sequence {
                    return Err(ResponseError::OutOfOrderSequenceNumber);
                }
            }
        }
        let base_offset = self.get_end_offset();
        if producer.is_transactional {
            self.open_transactions.entry(producer.id).or_insert(base_offset);
        }
        self.push_batch(batch.assign_offsets(base_offset, log_append_time_ms));
        Ok(base_offset)
    }

    /// Contracts: `transaction_ends_under_the_fence`, `aborted_records_are_listed_for_read_committed`.
    pub fn append_marker(&mut self, producer_id: i64, epoch: i16, is_commit: bool, timestamp_ms: i64) {
        let offset = self.get_end_offset();
        if let Some(first_offset) = self.open_transactions.remove(&producer_id).filter(|_| !is_commit) {
            self.aborted_transactions.push((producer_id, first_offset..offset));
        }
        self.push_batch(Batch::encode_marker(producer_id, epoch, is_commit, timestamp_ms).assign_offsets(offset, None));
    }

    /// Stores a batch that has its offsets.
    pub fn push_batch(&mut self, batch: Batch) {
        self.batches.push(batch);
        self.set_replication_stalled(self.is_replication_stalled);
    }

    /// The batches that overlap `offsets`.
    pub fn get_batches(&self, offsets: Range<i64>) -> &[Batch] {
        let first = self.batches.partition_point(|batch| batch.get_end_offset() <= offsets.start);
        let count = self.batches[first..].partition_point(|batch| batch.get_base_offset() < offsets.end);
        &self.batches[first..first + count]
    }

    /// The records in `offsets` that are not deleted, not markers and not aborted.
    pub fn read_records(&self, offsets: Range<i64>) -> impl Iterator<Item = Record> {
        let offsets = offsets.start.max(self.start_offset)..offsets.end;
        let is_aborted = |batch: &Batch| {
            let mut aborted = self.aborted_transactions.iter();
            aborted.any(|(id, range)| *id == batch.get_producer().id && range.contains(&batch.get_base_offset()))
        };
        let batches =
            self.get_batches(offsets.clone()).iter().filter(move |batch| !batch.is_control() && !is_aborted(batch));
        batches.flat_map(Batch::decode_records).filter(move |record| offsets.contains(&record.offset))
    }

    pub fn read_all_records(&self) -> impl Iterator<Item = Record> {
        self.read_records(0..self.get_end_offset())
    }
}
