//! What a reader holds of one partition: fetched batches, then decoded ones, then the one being returned.

use std::collections::VecDeque;
use std::ops::Range;

use super::super::batch::DecodedBatch;
use super::super::fetch::{FetchedBatch, PartitionResponse};
use super::super::record::RecordView;

#[derive(Default)]
pub struct PartitionBuffer {
    /// The offsets that remain to be fetched.
    pub unfetched: Range<i64>,
    /// Incremented when buffered data is discarded, which invalidates the fetch and the decode job in progress.
    pub generation: u32,
    pub is_fetching: bool,
    pub is_decoding: bool,
    pub fetched: VecDeque<FetchedBatch>,
    pub fetched_bytes: usize,
    decoded: VecDeque<DecodedBatch>,
    /// Excludes `current`.
    pub decoded_bytes: usize,
    current: DecodedBatch,
    /// The index in `current` of the next record.
    cursor: usize,
    /// The next record's timestamp, if that record was evicted.
    pub evicted_timestamp: Option<i64>,
    /// The expected stored size of the next batch, or 0 if unknown.
    pub batch_size: usize,
    pub fetch_count: u32,
    /// Offsets that were deleted before they were fetched.
    expired: Vec<Range<i64>>,
}

impl PartitionBuffer {
    #[inline]
    pub fn get_current_timestamp(&self) -> Option<i64> {
        self.current.get_timestamp(self.cursor)
    }

    /// Requires `get_current_timestamp` to be `Some`.
    #[inline]
    pub fn take_record(&mut self) -> RecordView<'_> {
        self.cursor += 1;
        self.current.get_record(self.cursor - 1)
    }

    /// Replaces the exhausted current batch with the next decoded one. Returns its memory size, if there is one.
    pub fn load_next_batch(&mut self) -> Option<usize> {
        (self.current, self.cursor) = (DecodedBatch::default(), 0);
        self.current = self.decoded.pop_front()?;
        self.decoded_bytes -= self.current.memory_size();
        self.evicted_timestamp = None;
        Some(self.current.memory_size())
    }

    /// The first record that has been decoded and not returned.
    pub fn get_head(&self) -> Option<RecordView<'_>> {
        match self.get_current_timestamp() {
            Some(_) => Some(self.current.get_record(self.cursor)),
            None => self.decoded.front().map(|batch| batch.get_record(0)),
        }
    }

    /// The next record's timestamp, if known.
    pub fn get_head_timestamp(&self) -> Option<i64> {
        self.get_head().map(|record| record.timestamp).or(self.evicted_timestamp)
    }

    /// No record below this offset remains to be returned.
    pub fn get_position(&self) -> i64 {
        let fetched = self.fetched.front().map(|batch| batch.offsets.start);
        self.get_head().map(|record| record.offset).or(fetched).unwrap_or(self.unfetched.start)
    }

    pub fn is_empty(&self) -> bool {
        self.get_current_timestamp().is_none() && self.decoded.is_empty() && self.fetched.is_empty()
    }

    pub fn is_exhausted(&self) -> bool {
        self.is_empty() && self.unfetched.is_empty()
    }

    pub fn memory_size(&self) -> usize {
        self.fetched_bytes + self.decoded_bytes + self.current.memory_size()
    }

    /// How many offsets below the position were deleted before they were fetched.
    pub fn count_expired(&self) -> u64 {
        let position = self.get_position();
        self.expired.iter().map(|range| (range.end.min(position) - range.start).max(0) as u64).sum()
    }

    pub fn push_fetched(&mut self, response: PartitionResponse) {
        if response.is_expired {
            self.expired.push(self.unfetched.start..response.next_offset);
        }
        self.unfetched.start = response.next_offset;
        self.fetched_bytes += response.batches.iter().map(measure_fetched).sum::<usize>();
        self.fetched.extend(response.batches);
    }

    pub fn pop_fetched(&mut self) -> Option<FetchedBatch> {
        self.fetched.pop_front().inspect(|batch| self.fetched_bytes -= measure_fetched(batch))
    }

    /// Replaces the first fetched batch with its records.
    pub fn push_decoded(&mut self, batch: DecodedBatch) {
        self.pop_fetched();
        if batch.record_count() > 0 {
            self.decoded_bytes += batch.memory_size();
            self.decoded.push_back(batch);
        }
    }

    /// Discards everything, and reads `offsets` next.
    pub fn reset(&mut self, offsets: Range<i64>) {
        let (generation, batch_size, fetch_count) = (self.generation + 1, self.batch_size, self.fetch_count);
        *self = Self { unfetched: offsets, generation, batch_size, fetch_count, ..Self::default() };
    }

    /// Keeps at most `max_bytes` of the next records. The rest will be fetched again.
    pub fn evict(&mut self, max_bytes: usize) {
        if self.get_current_timestamp().is_none() && self.load_next_batch().is_none() {
            return;
        }
        let kept = self.current.copy_records(self.cursor, max_bytes);
        let head = self.current.get_record(self.cursor);
        let evicted_timestamp = (kept.record_count() == 0).then_some(head.timestamp);
        let start = kept.records().last().map_or(head.offset, |last| last.offset + 1);
        let mut expired = std::mem::take(&mut self.expired);
        expired.retain(|range| range.start < start);
        self.reset(start..self.unfetched.end);
        (self.current, self.evicted_timestamp, self.expired) = (kept, evicted_timestamp, expired);
    }
}

fn measure_fetched(fetched: &FetchedBatch) -> usize {
    size_of::<FetchedBatch>() + fetched.batch.stored_size()
}
