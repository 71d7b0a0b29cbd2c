//! Decides what a reader fetches, decodes and evicts next, within its memory budgets.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::super::batch::DecodedBatch;
use super::super::fetch::{FetchedBatch, PartitionRequest, PartitionResponse, fetch_partitions};
use super::super::router::{Leaders, is_retriable};
use super::buffer::PartitionBuffer;
use super::{Reader, add_context};
use crate::kafka::Error;
use crate::runtime;

/// For batches that are in flight or not yet decoded.
const FETCH_BUDGET_BYTES: usize = 24 << 20;
/// Added to `FETCH_BUDGET_BYTES` for partitions whose next timestamp is unknown, since a merge waits for those.
const URGENT_BUDGET_BYTES: usize = 8 << 20;
/// For batches that are decoded before they are needed.
const DECODE_BUDGET_BYTES: usize = 12 << 20;
/// Prefetching stops at this total, and eviction returns to it.
const SOFT_LIMIT_BYTES: usize = 80 << 20;
/// Eviction starts at this total. Only a merge of many partitions with large batches reaches it.
const HARD_LIMIT_BYTES: usize = 92 << 20;

const MIN_FETCH_BYTES: usize = 16 << 10;
/// A partition's first fetch is small, for callers that need few records. Each further one is four times larger.
const FIRST_FETCH_BYTES: usize = 256 << 10;
const MAX_FETCH_BYTES: usize = 4 << 20;
/// Partitions share a request up to this size. A response for one partition is not copied.
const REQUEST_BYTES: usize = 1 << 20;
const DECODE_JOB_BYTES: usize = 512 << 10;
const MAX_DECODE_JOB_COUNT: usize = 4;

/// Only existing offsets are fetched, so a broker rarely waits. Kafka 3.6 and 3.7 cancel a read from tiered storage
/// when the wait ends, so it doubles after each empty response.
const MIN_FETCH_WAIT: Duration = Duration::from_millis(500);
const MAX_FETCH_WAIT: Duration = Duration::from_secs(8);

/// A partition's index and its buffer's generation.
type BufferId = (usize, u32);

pub enum Event {
    Leaders(Result<Leaders, Error>),
    Fetched { ids: Vec<BufferId>, reserved_bytes: usize, results: Result<Vec<Result<PartitionResponse, Error>>, Error> },
    Decoded(Vec<(BufferId, Result<Vec<DecodedBatch>, Error>)>),
}

#[derive(Default)]
pub struct Scheduler {
    leaders: Leaders,
    is_refreshing_leaders: bool,
    /// Consecutive retriable failures.
    failure_count: u32,
    /// Partitions that have not advanced since a failure. `failure_count` is reset only when there are none.
    failing: BTreeSet<usize>,
    /// Partitions whose fetch failed. They wait for the refreshed leaders.
    backing_off: Vec<BufferId>,
    pub last_error: Option<Error>,
    /// How many fetches have advanced a partition.
    pub progress_count: u64,
    in_flight_bytes: usize,
    fetch_wait: Duration,
    /// The largest batch of the last response, for partitions that have returned none.
    batch_size: usize,
    /// The partition that the caller last waited for, and how many times in a row.
    stall: (usize, u32),
    pub decodes_ahead: bool,
    decode_job_count: usize,
}

impl Scheduler {
    pub fn record_stall(&mut self, index: usize) {
        self.stall = (index, if self.stall.0 == index { self.stall.1 + 1 } else { 0 });
    }

    /// How much to request for a partition that has `share` of the budget: a whole number of batches.
    fn compute_fetch_size(&self, index: usize, buffer: &PartitionBuffer, share: usize) -> usize {
        let mut size = (share / 2).min(FIRST_FETCH_BYTES << (2 * buffer.fetch_count.min(2)));
        if self.stall.0 == index {
            size <<= self.stall.1.min(8);
        }
        let size = size.clamp(MIN_FETCH_BYTES, MAX_FETCH_BYTES);
        match if buffer.batch_size > 0 { buffer.batch_size } else { self.batch_size } {
            0 => size,
            batch_size => (size / batch_size).max(1) * batch_size + (batch_size / 4).min(MIN_FETCH_BYTES),
        }
    }
}

/// Totals over all partitions.
#[derive(Default)]
struct Usage {
    active_count: usize,
    unfetched_count: u64,
    fetched_bytes: usize,
    decoded_bytes: usize,
    total_bytes: usize,
}

impl Usage {
    fn measure(buffers: &[PartitionBuffer]) -> Self {
        let mut usage = Self::default();
        for buffer in buffers.iter().filter(|buffer| !buffer.is_exhausted()) {
            usage.active_count += 1;
            usage.unfetched_count += buffer.unfetched.end.abs_diff(buffer.unfetched.start);
            usage.fetched_bytes += buffer.fetched_bytes;
            usage.decoded_bytes += buffer.decoded_bytes;
            usage.total_bytes += buffer.memory_size();
        }
        usage
    }

    /// Half of `budget` is split evenly, and half in proportion to the offsets left, which favors a hot partition.
    fn compute_share(&self, buffer: &PartitionBuffer, budget: usize) -> usize {
        let weight = (buffer.unfetched.end - buffer.unfetched.start) as f32 / self.unfetched_count.max(1) as f32;
        ((1.0 / self.active_count.max(1) as f32 + weight) * (budget / 2) as f32) as usize
    }
}

impl Reader {
    /// Handles pending events, and starts new work. The caller is waiting for partition `required`, which is exempt
    /// from the budgets. Returns whether there was an event.
    pub(super) fn run_scheduler(&mut self, required: Option<usize>) -> Result<bool, Error> {
        let mut has_event = false;
        while let Ok(event) = self.events.1.try_recv() {
            self.handle_event(event).map_err(|error| add_context(&self.router, error))?;
            has_event = true;
        }
        self.bytes_since_schedule = 0;
        let mut usage = Usage::measure(&self.buffers);
        if usage.total_bytes > HARD_LIMIT_BYTES {
            self.evict_buffers(&usage, required);
            usage = Usage::measure(&self.buffers);
        }
        self.start_fetches(&usage, required);
        if self.scheduler.decodes_ahead && usage.total_bytes < SOFT_LIMIT_BYTES {
            self.start_decode_jobs(&usage, required);
        }
        Ok(has_event)
    }

    pub(super) fn handle_event(&mut self, event: Event) -> Result<(), Error> {
        match event {
            Event::Leaders(result) => {
                self.scheduler.is_refreshing_leaders = false;
                match result {
                    Ok(leaders) => self.scheduler.leaders = leaders,
                    Err(error) => return self.retry_after(error),
                }
                for id in std::mem::take(&mut self.scheduler.backing_off) {
                    self.find_buffer(id).into_iter().for_each(|buffer| buffer.is_fetching = false);
                }
            }
            Event::Fetched { ids, reserved_bytes, results } => {
                self.scheduler.in_flight_bytes -= reserved_bytes;
                let results = results.unwrap_or_else(|error| ids.iter().map(|_| Err(error.clone())).collect());
                self.handle_fetch_results(ids.into_iter().zip(results).collect())?;
            }
            Event::Decoded(results) => {
                self.scheduler.decode_job_count -= 1;
                for (id, batches) in results {
                    if let Some(buffer) = self.find_buffer(id) {
                        buffer.is_decoding = false;
                        batches?.into_iter().for_each(|batch| buffer.push_decoded(batch));
                    }
                }
            }
        }
        Ok(())
    }

    fn handle_fetch_results(
        &mut self,
        results: Vec<(BufferId, Result<PartitionResponse, Error>)>,
    ) -> Result<(), Error> {
        let sizes = results.iter().filter_map(|(_, result)| Some(result.as_ref().ok()?.largest_batch_size));
        let scheduler = &mut self.scheduler;
        let largest_batch_size = sizes.max();
        match largest_batch_size {
            Some(0) => scheduler.fetch_wait = (scheduler.fetch_wait.max(MIN_FETCH_WAIT) * 2).min(MAX_FETCH_WAIT),
            Some(size) => scheduler.batch_size = size.min(MAX_FETCH_BYTES),
            None => {}
        }
        let default_batch_size = scheduler.batch_size;
        let mut is_empty_response = largest_batch_size == Some(0);
        for (id, result) in results {
            let Some(buffer) = self.find_buffer(id) else { continue };
            match result {
                Ok(response) => {
                    let has_advanced = response.next_offset > buffer.unfetched.start;
                    let has_gaps = response.is_compacted || response.is_expired;
                    buffer.batch_size = match response.largest_batch_size {
                        // The next batch may be larger than the request allowed.
                        0 => (buffer.batch_size * 2).max(default_batch_size).min(REQUEST_BYTES),
                        size => size.max(buffer.batch_size / 8 * 7).min(MAX_FETCH_BYTES),
                    };
                    buffer.is_fetching = false;
                    buffer.fetch_count = buffer.fetch_count.saturating_add(1);
                    buffer.push_fetched(response);
                    self.has_seen_gaps |= has_gaps;
                    if has_advanced {
                        self.scheduler.progress_count += 1;
                        self.scheduler.failing.remove(&id.0);
                        self.scheduler.failing.retain(|&index| !self.buffers[index].unfetched.is_empty());
                        if self.scheduler.failing.is_empty() {
                            self.scheduler.failure_count = 0;
                        }
                        is_empty_response = false;
                    } else if is_empty_response {
                        self.scheduler.failing.insert(id.0);
                    }
                }
                Err(error) => {
                    self.scheduler.backing_off.push(id);
                    self.scheduler.failing.insert(id.0);
                    self.retry_after(error)?;
                }
            }
        }
        // A former leader that is isolated from the controller returns no records and no error.
        if is_empty_response && !self.scheduler.is_refreshing_leaders {
            self.scheduler.failure_count += 1;
            self.refresh_leaders();
        }
        Ok(())
    }

    fn find_buffer(&mut self, (index, generation): BufferId) -> Option<&mut PartitionBuffer> {
        Some(&mut self.buffers[index]).filter(|buffer| buffer.generation == generation)
    }

    /// Returns `error` unless it is retriable.
    fn retry_after(&mut self, error: Error) -> Result<(), Error> {
        if !is_retriable(&error) {
            return Err(error);
        }
        if !self.scheduler.is_refreshing_leaders {
            tracing::debug!(topic = self.router.topic, reason = error.reason, "retrying a fetch");
            self.scheduler.failure_count += 1;
            self.refresh_leaders();
        }
        self.scheduler.last_error = Some(error);
        Ok(())
    }

    pub(super) fn refresh_leaders(&mut self) {
        self.scheduler.is_refreshing_leaders = true;
        let (router, failure_count) = (self.router.clone(), self.scheduler.failure_count);
        self.spawn_task(async move {
            let leaders = router.fetch_leaders(failure_count).await;
            // A reader is often opened some round trips before its first read.
            leaders.iter().flat_map(Leaders::get_broker_ids).for_each(|id| router.start_connecting(id, 0));
            Event::Leaders(leaders)
        });
    }

    fn spawn_task(&self, task: impl Future<Output = Event> + Send + 'static) {
        let events = self.events.0.clone();
        runtime::spawn(async move {
            tokio::select! {
                biased;
                // The reader has been dropped.
                () = events.closed() => {}
                event = task => drop(events.send(event)),
            }
        });
    }

    /// Evicts first the partitions that a merge by timestamp needs last.
    fn evict_buffers(&mut self, usage: &Usage, required: Option<usize>) {
        let retained_bytes = SOFT_LIMIT_BYTES / 2 / usage.active_count;
        let mut indexes = Vec::from_iter((0..self.buffers.len()).filter(|&index| Some(index) != required));
        indexes.retain(|&index| self.buffers[index].memory_size() > retained_bytes);
        indexes.sort_by_cached_key(|&index| Reverse(self.buffers[index].get_head_timestamp()));
        let mut total_bytes = usage.total_bytes;
        for index in indexes {
            if total_bytes <= SOFT_LIMIT_BYTES {
                break;
            }
            let buffer = &mut self.buffers[index];
            total_bytes -= buffer.memory_size();
            buffer.evict(retained_bytes);
            total_bytes += buffer.memory_size();
        }
    }

    fn start_fetches(&mut self, usage: &Usage, required: Option<usize>) {
        let mut candidates = Vec::new();
        for (index, buffer) in self.buffers.iter().enumerate() {
            if !buffer.is_fetching && !buffer.unfetched.is_empty() {
                let share = usage.compute_share(buffer, FETCH_BUDGET_BYTES);
                if buffer.fetched_bytes <= share / 2 {
                    let is_required = Some(index) == required && buffer.is_empty();
                    let is_urgent = buffer.is_empty() && buffer.evicted_timestamp.is_none();
                    candidates.push((!is_required, !is_urgent, buffer.get_head_timestamp(), index, share));
                }
            }
        }
        candidates.sort_unstable();

        let mut requests: BTreeMap<i32, (Vec<PartitionRequest>, usize)> = BTreeMap::new();
        for (is_optional, is_prefetch, _, index, share) in candidates {
            let scheduler = &mut self.scheduler;
            let max_bytes = scheduler.compute_fetch_size(index, &self.buffers[index], share);
            let in_flight_bytes = scheduler.in_flight_bytes + max_bytes;
            let budget = FETCH_BUDGET_BYTES + if is_prefetch { 0 } else { URGENT_BUDGET_BYTES };
            let is_over_budget = usage.fetched_bytes + in_flight_bytes > budget
                || (is_prefetch && usage.total_bytes + in_flight_bytes > SOFT_LIMIT_BYTES);
            if is_optional && is_over_budget {
                break;
            }
            let broker_id = match scheduler.leaders.get_leader(index) {
                Ok(broker_id) => broker_id,
                Err(_) if scheduler.is_refreshing_leaders => continue,
                Err(error) => {
                    scheduler.failing.insert(index);
                    self.retry_after(error).expect("a missing leader is retriable");
                    continue;
                }
            };
            scheduler.in_flight_bytes = in_flight_bytes;
            let buffer = &mut self.buffers[index];
            buffer.is_fetching = true;
            let request = PartitionRequest { partition: index as i32, offsets: buffer.unfetched.clone(), max_bytes };
            let (partitions, size) = requests.entry(broker_id).or_default();
            if *size > 0 && *size + max_bytes > REQUEST_BYTES {
                self.send_fetch(broker_id, std::mem::take(partitions), std::mem::take(size));
            }
            partitions.push(request);
            *size += max_bytes;
        }
        for (broker_id, (partitions, size)) in requests {
            self.send_fetch(broker_id, partitions, size);
        }
    }

    fn send_fetch(&self, broker_id: i32, requests: Vec<PartitionRequest>, reserved_bytes: usize) {
        let indexes = requests.iter().map(|request| request.partition as usize);
        let ids = indexes.map(|index| (index, self.buffers[index].generation)).collect();
        let (router, isolation) = (self.router.clone(), self.isolation);
        let max_wait = self.scheduler.fetch_wait.max(MIN_FETCH_WAIT);
        self.spawn_task(async move {
            let results = fetch_partitions(&router, broker_id, &requests, isolation, max_wait, usize::MAX).await;
            Event::Fetched { ids, reserved_bytes, results }
        });
    }

    /// The caller decodes partition `required` itself, which is faster than waiting for the pool.
    fn start_decode_jobs(&mut self, usage: &Usage, required: Option<usize>) {
        if self.scheduler.decode_job_count >= MAX_DECODE_JOB_COUNT || usage.decoded_bytes >= DECODE_BUDGET_BYTES {
            return;
        }
        let mut candidates = Vec::new();
        for (index, buffer) in self.buffers.iter().enumerate() {
            if !buffer.is_decoding
                && !buffer.fetched.is_empty()
                && (Some(index) != required || buffer.decoded_bytes > 0)
            {
                let share = usage.compute_share(buffer, DECODE_BUDGET_BYTES / 2).min(DECODE_JOB_BYTES);
                if buffer.decoded_bytes < share {
                    candidates.push((buffer.decoded_bytes, index, share));
                }
            }
        }
        candidates.sort_unstable();
        let mut candidates = candidates.into_iter().peekable();
        while self.scheduler.decode_job_count < MAX_DECODE_JOB_COUNT && candidates.peek().is_some() {
            let (mut job, mut job_bytes) = (Vec::new(), 0);
            while job_bytes < DECODE_JOB_BYTES
                && let Some((_, index, share)) = candidates.next()
            {
                let buffer = &mut self.buffers[index];
                buffer.is_decoding = true;
                let mut stored_bytes = 0;
                let batches = buffer.fetched.iter().take_while(|fetched| {
                    let is_within_share = stored_bytes < share.max(1);
                    stored_bytes += fetched.batch.stored_size();
                    is_within_share
                });
                job.push(((index, buffer.generation), batches.cloned().collect(), share));
                job_bytes += share.max(buffer.batch_size);
            }
            self.scheduler.decode_job_count += 1;
            let events = self.events.0.clone();
            runtime::spawn_job(move || drop(events.send(run_decode_job(job))));
        }
    }
}

/// Decodes each partition's batches up to its share. Stops early if they expand far more than expected.
fn run_decode_job(job: Vec<(BufferId, Vec<FetchedBatch>, usize)>) -> Event {
    let mut job_bytes = 0;
    let decode_partition = |(id, batches, share): (BufferId, Vec<FetchedBatch>, usize)| {
        let max_bytes = (job_bytes + share.max(1)).min(4 * DECODE_JOB_BYTES);
        let decoded = batches.iter().map_while(|fetched| {
            (job_bytes < max_bytes).then(|| fetched.decode().inspect(|batch| job_bytes += batch.memory_size()))
        });
        (id, decoded.collect())
    };
    Event::Decoded(job.into_iter().map(decode_partition).collect())
}
