//! Reads offset ranges of a topic's partitions, in bounded memory whatever their number.
//!
//! The caller's task owns all state. Fetches run as background tasks and decompression on the thread pool, and both
//! report back through one channel.

mod buffer;
mod scheduler;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::coop::consume_budget;
use tokio::time::Instant;

use self::buffer::PartitionBuffer;
use self::scheduler::{Event, Scheduler};
use super::fetch::{FetchedBatch, Isolation};
use super::record::RecordView;
use super::router::Router;
use crate::kafka::{ClientConfig, Code, Error, Positions, TopicId};
use crate::runtime;

/// Long enough for a leader election.
const STALL_TIMEOUT: Duration = Duration::from_secs(45);
/// One wait counts at most this much towards `STALL_TIMEOUT`, so that a suspension of the process does not exceed it.
const MAX_WAIT: Duration = Duration::from_secs(3);
/// How much is consumed between runs of the scheduler, each of which visits every partition.
const SCHEDULE_INTERVAL_BYTES: usize = 256 << 10;

/// The offsets to read in each partition.
pub type Ranges = BTreeMap<i32, Range<i64>>;

/// Joins no group and commits nothing. Dropping it cancels its fetches. A long read of records is CPU-bound, and belongs
/// in `runtime::spawn_on_thread`.
///
/// One reader returns either records or batches.
pub struct Reader {
    router: Arc<Router>,
    isolation: Isolation,
    /// By partition.
    buffers: Vec<PartitionBuffer>,
    scheduler: Scheduler,
    events: (UnboundedSender<Event>, UnboundedReceiver<Event>),
    bytes_since_schedule: usize,
    /// The partition that is tried first by a read from any partition.
    cursor: usize,
    /// Counted in ranges that have since been replaced.
    past_expired_count: u64,
    has_seen_gaps: bool,
}

impl Reader {
    /// Returns at once: the first read waits for the connection.
    pub fn open(client_config: &ClientConfig, topic: &str, ranges: &Ranges, isolation: Isolation) -> Self {
        Self::open_with_id(client_config, topic, None, ranges, isolation)
    }

    /// Like `open`, and retries while a broker's metadata has an ID other than `topic_id`.
    pub fn open_with_id(
        client_config: &ClientConfig,
        topic: &str,
        topic_id: Option<&TopicId>,
        ranges: &Ranges,
        isolation: Isolation,
    ) -> Self {
        let mut reader = Self {
            router: Arc::new(Router::new(client_config.wire_client(), topic).with_topic_id(topic_id)),
            isolation,
            buffers: Vec::new(),
            scheduler: Scheduler::default(),
            events: unbounded_channel(),
            bytes_since_schedule: 0,
            cursor: 0,
            past_expired_count: 0,
            has_seen_gaps: false,
        };
        reader.refresh_leaders();
        reader.set_ranges(ranges);
        reader
    }

    /// Reads `ranges` next, over the same connections. Other partitions are unaffected.
    pub fn set_ranges(&mut self, ranges: &Ranges) {
        for (&partition, range) in ranges.range(0..) {
            let index = partition as usize;
            if self.buffers.len() <= index {
                self.buffers.resize_with(index + 1, PartitionBuffer::default);
            }
            let buffer = &mut self.buffers[index];
            if buffer.get_position() == range.start && buffer.unfetched.end <= range.end {
                buffer.unfetched.end = range.end;
            } else {
                self.past_expired_count += buffer.count_expired();
                buffer.reset(range.start..range.end.max(range.start));
            }
        }
    }

    /// Skips the rest of a partition's range.
    pub fn close_partition(&mut self, partition: i32) {
        if let Some(position) = self.buffers.get(partition as usize).map(PartitionBuffer::get_position) {
            self.set_ranges(&[(partition, position..position)].into());
        }
    }

    /// The next record of any partition, or `None` once every range is exhausted.
    #[inline]
    pub async fn next_record(&mut self) -> Result<Option<RecordView<'_>>, Error> {
        loop {
            if let Some(partition) = self.get_loaded_partition() {
                return Ok(Some(self.take_record(partition)));
            } else if !self.load_any_partition().await? {
                return Ok(None);
            }
        }
    }

    /// The next data batch of any partition, still compressed, or `None` once every range is exhausted.
    pub async fn next_batch(&mut self) -> Result<Option<FetchedBatch>, Error> {
        let index = self.wait_for_any(|reader, index| Ok(!reader.buffers[index].fetched.is_empty())).await?;
        let fetched = index.and_then(|index| self.buffers[index].pop_fetched());
        self.bytes_since_schedule += fetched.as_ref().map_or(0, |fetched| fetched.batch.stored_size());
        // Round-robin, so that a writer has batches in flight to every partition.
        self.cursor += 1;
        Ok(fetched)
    }

    /// The timestamp of the partition's next record, if that record is loaded: `take_record` can return it.
    #[inline]
    pub fn get_loaded_timestamp(&self, partition: i32) -> Option<i64> {
        self.buffers.get(partition as usize)?.get_current_timestamp()
    }

    /// The partition that `load_any_partition` selected, while its next record is loaded.
    #[inline]
    pub fn get_loaded_partition(&self) -> Option<i32> {
        self.get_loaded_timestamp(self.cursor as i32).map(|_| self.cursor as i32)
    }

    /// Returns the partition's next record, which must be loaded, and moves past it.
    #[inline]
    pub fn take_record(&mut self, partition: i32) -> RecordView<'_> {
        self.buffers[partition as usize].take_record()
    }

    /// The timestamp of the partition's next record, or `None` if its range is exhausted.
    pub async fn peek_timestamp(&mut self, partition: i32) -> Result<Option<i64>, Error> {
        self.wait_for_head(partition as usize, false).await
    }

    /// Like `peek_timestamp`, but fetches an evicted record again. If it has expired, its successor is loaded.
    pub async fn load_timestamp(&mut self, partition: i32) -> Result<Option<i64>, Error> {
        self.wait_for_head(partition as usize, true).await
    }

    /// Loads the next record of some partition. Returns `false` once every range is exhausted.
    pub async fn load_any_partition(&mut self) -> Result<bool, Error> {
        self.scheduler.decodes_ahead = true;
        // Round-robin, so that a read with a time limit samples every partition.
        self.cursor += usize::from(self.bytes_since_schedule >= SCHEDULE_INTERVAL_BYTES);
        Ok(self.wait_for_any(Self::load_record).await?.is_some())
    }

    /// Where another reader would continue.
    pub fn get_positions(&self) -> Positions {
        (0..).zip(self.buffers.iter().map(PartitionBuffer::get_position)).collect()
    }

    /// How many offsets were skipped because they were below the log start offset.
    pub fn count_expired(&self) -> u64 {
        self.past_expired_count + self.buffers.iter().map(PartitionBuffer::count_expired).sum::<u64>()
    }

    /// Whether a fetch since the last call found offsets that compaction or retention had removed.
    pub fn take_has_seen_gaps(&mut self) -> bool {
        std::mem::take(&mut self.has_seen_gaps)
    }

    /// Makes the partition's next record current, if that needs no waiting.
    fn load_record(&mut self, index: usize) -> Result<bool, Error> {
        let buffer = &mut self.buffers[index];
        while buffer.get_current_timestamp().is_none() {
            if let Some(size) = buffer.load_next_batch() {
                self.bytes_since_schedule += size;
            } else if let Some(fetched) = buffer.fetched.front().filter(|_| !buffer.is_decoding) {
                let decoded = fetched.decode().map_err(|error| add_context(&self.router, error))?;
                buffer.push_decoded(decoded);
            } else {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns the timestamp of the partition's next record. If `needs_record`, that record is then current.
    async fn wait_for_head(&mut self, index: usize, needs_record: bool) -> Result<Option<i64>, Error> {
        if index >= self.buffers.len() {
            return Ok(None);
        }
        self.scheduler.decodes_ahead = true;
        let (mut stall_time, mut has_waited) = (Duration::ZERO, false);
        loop {
            if self.bytes_since_schedule >= SCHEDULE_INTERVAL_BYTES {
                consume_budget().await;
                self.run_scheduler(Some(index))?;
            }
            let has_record = self.load_record(index)?;
            let buffer = &self.buffers[index];
            if buffer.is_exhausted() {
                return Ok(None);
            } else if has_record || (!needs_record && buffer.evicted_timestamp.is_some()) {
                return Ok(buffer.get_head_timestamp());
            } else if buffer.is_empty() && !std::mem::replace(&mut has_waited, true) {
                self.scheduler.record_stall(index);
            }
            let unfetched = buffer.unfetched.start;
            self.wait_for_event(Some(index), &mut stall_time).await?;
            if self.buffers[index].unfetched.start != unfetched {
                stall_time = Duration::ZERO;
            }
        }
    }

    /// Moves the cursor to a partition that `is_ready`, and returns it, or `None` once every range is exhausted.
    async fn wait_for_any(
        &mut self,
        is_ready: impl Fn(&mut Self, usize) -> Result<bool, Error>,
    ) -> Result<Option<usize>, Error> {
        let mut stall_time = Duration::ZERO;
        loop {
            if self.bytes_since_schedule >= SCHEDULE_INTERVAL_BYTES {
                // Lets a task that never has to wait observe its cancellation.
                consume_budget().await;
                self.run_scheduler(None)?;
            }
            let count = self.buffers.len();
            let first = if self.cursor < count { self.cursor } else { 0 };
            for index in (first..count).chain(0..first) {
                if is_ready(self, index)? {
                    self.cursor = index;
                    return Ok(Some(index));
                }
            }
            if self.buffers.iter().all(PartitionBuffer::is_exhausted) {
                return Ok(None);
            }
            let progress_count = self.scheduler.progress_count;
            self.wait_for_event(None, &mut stall_time).await?;
            if self.scheduler.progress_count != progress_count {
                stall_time = Duration::ZERO;
            }
        }
    }

    /// Handles the pending events, or waits up to `MAX_WAIT` for one. Adds the wait to `stall_time`.
    async fn wait_for_event(&mut self, required: Option<usize>, stall_time: &mut Duration) -> Result<(), Error> {
        if *stall_time >= STALL_TIMEOUT {
            let cause = self.scheduler.last_error.take().map(|error| error.reason);
            let cause = cause.as_deref().unwrap_or("a partition may be offline, or have an open transaction");
            let reason = format!("nothing was received for {} s: {cause}", STALL_TIMEOUT.as_secs());
            return Err(add_context(&self.router, Error::new(Code::OperationTimedOut, reason)));
        }
        if self.run_scheduler(required)? {
            return Ok(());
        }
        let start = Instant::now();
        let event = runtime::timeout_at(start + MAX_WAIT, self.events.1.recv()).await;
        *stall_time += start.elapsed().min(MAX_WAIT);
        if let Ok(Some(event)) = event {
            self.handle_event(event).map_err(|error| add_context(&self.router, error))?;
            self.run_scheduler(required)?;
        }
        Ok(())
    }
}

fn add_context(router: &Router, error: Error) -> Error {
    error.with_action(format!("read `{}`", router.topic))
}
