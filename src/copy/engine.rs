//! The core of the copy: one chunk at a time, from the reader to the writer.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::audit::{Comparator, ExistingRecords};
use super::checkpoint::{create_ranges, to_offset_list};
use super::order::MergeOrder;
use super::read_back::ReadBack;
use super::schedule::MAX_CHUNK_RECORDS;
use super::{Checkpoint, CopyJob, PartitionMapping};
use crate::kafka::{self, Codec, FetchedBatch, Reader, RecordView, WriteError, Writer, chain_digest};

/// The work between reads of the clock, in bytes. Each record counts as `RECORD_WORK_BYTES` more than its size.
const TICK_WORK_BYTES: usize = 256 << 10;
const RECORD_WORK_BYTES: usize = 64;
/// A process that was suspended for this long may have lost its lease, which the next save detects.
const SUSPENSION_THRESHOLD: Duration = Duration::from_secs(3);
/// Under a rate limit, how long a record waits for its batch to fill.
const RATE_LIMITED_LINGER: Duration = Duration::from_millis(50);
/// A shorter sleep would cost more than it delays.
const MIN_RATE_LIMIT_DELAY: Duration = Duration::from_millis(2);
/// A partition has five batches in flight, so smaller batches than this are combined instead of forwarded.
const MIN_FORWARDED_BYTES: usize = 4 << 10;

/// The progress of the current chunk, for another thread to display.
#[derive(Default)]
pub struct ProgressCounters {
    pub records: AtomicU64,
    pub bytes: AtomicU64,
}

pub enum ChunkError {
    Kafka(kafka::Error),
    /// Something else has been appended to the target.
    UnexpectedOffset(String),
    /// This target partition does not return what was written to it.
    Altered(i32),
    /// The source changed between the audit and the chunk.
    SourceChanged,
    KeylessRecord {
        partition: i32,
        offset: i64,
    },
    /// The source was assumed to have no keys.
    UnexpectedKey {
        partition: i32,
        offset: i64,
    },
}

impl From<kafka::Error> for ChunkError {
    fn from(error: kafka::Error) -> Self {
        Self::Kafka(error)
    }
}

impl From<WriteError> for ChunkError {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Kafka(error) => Self::Kafka(error),
            WriteError::UnexpectedOffset { .. } => Self::UnexpectedOffset(error.to_string()),
        }
    }
}

pub struct Engine {
    pub job: CopyJob,
    pub reader: Reader,
    pub writer: Writer,
    pub read_back: ReadBack,
    /// Batches with another codec are not forwarded.
    pub required_codec: Option<Codec>,
    /// What the target held past the checkpoint. The first chunk skips those records.
    pub existing: ExistingRecords,
    pub counters: Arc<ProgressCounters>,
}

impl Engine {
    /// Copies from the checkpoint for about `duration`, or to the end of its round. Everything that the result covers
    /// has been acknowledged and read back.
    pub async fn copy_chunk(&mut self, from: &Checkpoint, duration: Duration) -> Result<Checkpoint, ChunkError> {
        let Self { job, reader, writer, read_back, required_codec, existing, counters } = self;
        reader.set_ranges(&create_ranges(&from.positions, &from.bounds));
        let expired_before = reader.count_expired();
        let existing = std::mem::take(existing);
        let started = Instant::now();
        let mut chunk = Chunk {
            job,
            writer,
            read_back,
            counters,
            next: from.clone(),
            copied_ends: (0..from.positions.len()).map(|partition| from.get_copied_end(partition)).collect(),
            comparator: Comparator::new(from),
            skip_count: from.target_ends().distance_to(&super::checkpoint::from_offset_list(&existing.ends)),
            skipped_digests: vec![0; existing.digests.len()],
            skipped_zero_timestamp_count: 0,
            existing,
            record_count: 0,
            byte_count: 0,
            sent_byte_count: 0,
            work_since_tick: 0,
            started,
            deadline: started + duration,
            last_tick: started,
            last_linger_end: started,
            is_due: false,
        };

        if job.mapping.requires_merge(from.positions.len(), from.target_ends.len()) {
            let mut order = MergeOrder::new(job.mapping, from, reader).await?;
            while !chunk.is_complete()
                && let Some(result) =
                    order.visit_records(reader, |target, record| chunk.copy_record(target, record)).await?
            {
                result?;
                chunk.handle_tick().await?;
            }
        } else {
            while !chunk.is_complete()
                && let Some(fetched) = reader.next_batch().await?
            {
                chunk.copy_batch(fetched, *required_codec).await?;
            }
        }
        let (mut next, copied_ends) = chunk.finish().await?;
        next.stats.expired += reader.count_expired() - expired_before;
        let mut positions = to_offset_list(&reader.get_positions());
        positions.truncate(from.bounds.len());
        next.apply_chunk(positions, &copied_ends);
        Ok(next)
    }
}

struct Chunk<'a> {
    job: &'a CopyJob,
    writer: &'a mut Writer,
    read_back: &'a mut ReadBack,
    counters: &'a ProgressCounters,
    next: Checkpoint,
    /// By source partition: the offset after the last copied record.
    copied_ends: Vec<i64>,
    comparator: Comparator,
    existing: ExistingRecords,
    /// How many of the existing records have yet to be skipped.
    skip_count: u64,
    /// By target partition: the chained digest of the skipped records.
    skipped_digests: Vec<u64>,
    skipped_zero_timestamp_count: u64,
    record_count: u64,
    byte_count: u64,
    sent_byte_count: u64,
    work_since_tick: usize,
    started: Instant,
    deadline: Instant,
    last_tick: Instant,
    last_linger_end: Instant,
    is_due: bool,
}

impl Chunk<'_> {
    #[inline]
    fn is_complete(&self) -> bool {
        (self.is_due || self.record_count >= MAX_CHUNK_RECORDS) && self.skip_count == 0
    }

    #[inline]
    fn is_in_target(&self, target: usize) -> bool {
        self.skip_count > 0 && self.next.target_ends[target] < self.existing.ends[target]
    }

    #[inline]
    fn check_key(&self, record: &RecordView) -> Result<(), ChunkError> {
        let RecordView { partition, offset, .. } = *record;
        if !self.job.mapping.can_map_record(record) {
            Err(ChunkError::UnexpectedKey { partition, offset })
        } else if self.job.requires_keys && record.key().is_none() {
            Err(ChunkError::KeylessRecord { partition, offset })
        } else {
            Ok(())
        }
    }

    /// Breaks with `Ok` when `handle_tick` is due.
    #[inline]
    fn copy_record(&mut self, target: usize, record: &RecordView) -> ControlFlow<Result<(), ChunkError>> {
        if let Err(error) = self.check_key(record) {
            return ControlFlow::Break(Err(error));
        }
        if self.is_in_target(target) {
            self.skip_count -= 1;
            self.skipped_digests[target] =
                chain_digest(self.skipped_digests[target], self.comparator.compute_digest(record));
            self.skipped_zero_timestamp_count += u64::from(record.timestamp == 0);
        } else {
            self.writer.append(target, record);
            self.sent_byte_count += record.size as u64;
        }
        self.copied_ends[record.partition as usize] = record.offset + 1;
        self.count_copied(target, 1, record.size);
        if self.is_tick_due() { ControlFlow::Break(Ok(())) } else { ControlFlow::Continue(()) }
    }

    /// Copies a batch to the target partition that has its source partition's index.
    async fn copy_batch(&mut self, fetched: FetchedBatch, required_codec: Option<Codec>) -> Result<(), ChunkError> {
        let (partition, batch) = (fetched.partition as usize, &fetched.batch);
        let can_forward = fetched.is_whole()
            && self.writer.can_forward(batch)
            && batch.stored_size() >= MIN_FORWARDED_BYTES
            && required_codec.is_none_or(|codec| codec == batch.codec())
            && self.next.only.is_none()
            && !self.is_in_target(partition);
        if !can_forward {
            let decoded = fetched.decode()?;
            for index in 0..decoded.record_count() {
                let record = decoded.get_record(index);
                if self.next.only.as_ref().is_none_or(|only| only.contains(record.partition, record.offset))
                    && let ControlFlow::Break(result) = self.copy_record(partition, &record)
                {
                    result?;
                    self.handle_tick().await?;
                }
            }
            return Ok(());
        }

        let record_count = batch.record_count();
        let checks_keys = self.job.requires_keys || self.job.mapping == PartitionMapping::Unkeyed;
        let size = match self.job.source_size.filter(|_| !checks_keys) {
            Some(source_size) => source_size.estimate_bytes(record_count as u64) as usize,
            None => {
                let decoded = fetched.decode()?;
                decoded.records().try_fold(0, |size, record| self.check_key(&record).map(|()| size + record.size))?
            }
        };
        self.copied_ends[partition] = fetched.offsets.end;
        self.sent_byte_count += size as u64;
        self.writer.forward_batch(partition, fetched.batch);
        self.count_copied(partition, record_count, size);
        if self.is_tick_due() { self.handle_tick().await } else { Ok(()) }
    }

    #[inline]
    fn count_copied(&mut self, target: usize, record_count: usize, size: usize) {
        self.next.target_ends[target] += record_count as i64;
        self.record_count += record_count as u64;
        self.byte_count += size as u64;
        self.work_since_tick += size + record_count * RECORD_WORK_BYTES;
    }

    #[inline]
    fn is_tick_due(&self) -> bool {
        self.work_since_tick >= TICK_WORK_BYTES
            || self.job.rate.is_some()
            || self.writer.is_full()
            || self.is_complete()
    }

    /// Publishes progress, applies backpressure and the rate limit, and decides whether the chunk is due to end.
    async fn handle_tick(&mut self) -> Result<(), ChunkError> {
        self.work_since_tick = 0;
        self.counters.records.store(self.record_count, Relaxed);
        self.counters.bytes.store(self.byte_count, Relaxed);
        self.writer.wait_for_capacity().await?;
        self.read_back.expect_batches(self.writer.take_reports());
        if let Some(rate) = self.job.rate {
            self.limit_rate(rate).await;
        }
        let now = Instant::now();
        self.is_due |= now >= self.deadline || now - self.last_tick >= SUSPENSION_THRESHOLD;
        self.last_tick = now;
        Ok(())
    }

    async fn limit_rate(&mut self, bytes_per_second: u64) {
        let due = self.started + Duration::from_secs_f64(self.sent_byte_count as f64 / bytes_per_second.max(1) as f64);
        if due <= Instant::now() + MIN_RATE_LIMIT_DELAY {
            return;
        }
        if due >= self.last_linger_end + RATE_LIMITED_LINGER {
            self.writer.close_batches();
            self.last_linger_end = due;
        }
        tokio::time::sleep_until(due).await;
    }

    /// Flushes and verifies. Returns the next checkpoint, without its positions, and `copied_ends`.
    async fn finish(mut self) -> Result<(Checkpoint, Vec<i64>), ChunkError> {
        self.writer.close_batches();
        while self.writer.wait_for_reports().await? {
            self.read_back.expect_batches(self.writer.take_reports());
        }
        self.read_back.wait_until_verified().await?;
        if self.skip_count > 0 || self.skipped_digests != self.existing.digests {
            return Err(ChunkError::SourceChanged);
        }
        let stats = &mut self.next.stats;
        // The difference is what release 0.2.0 wrote as 1.
        stats.zero_timestamps += self.skipped_zero_timestamp_count.saturating_sub(self.existing.zero_timestamp_count);
        stats.records += self.record_count;
        stats.verified += self.record_count;
        stats.bytes = match self.job.source_size {
            Some(source_size) => source_size.estimate_bytes(stats.records),
            None => stats.bytes + self.byte_count,
        };
        Ok((self.next, self.copied_ends))
    }
}
