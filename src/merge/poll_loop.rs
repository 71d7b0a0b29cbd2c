//! The thread that fetches, holds new records at the barrier, commits, and handles rebalances.
//!
//! It cannot deadlock, because old records never wait for new ones. Each topic has its own fetcher,
//! so a full barrier stops only the new topic. The delivery queue holds only deliverable records, so
//! the application can always empty it. And every member commits as far as it has read, whether or
//! not it is itself waiting.

use std::sync::{Arc, mpsc};
use std::task::Context;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedSender;
use tokio::task::yield_now;
use tokio::time::timeout;

use super::barrier::{Barrier, BarrierItem, OffsetMap};
use super::delivery_queue::sum_bytes;
use super::offset_monitor::{OffsetRequest, OffsetResponse};
use super::shared::SharedState;
use super::{MergeError, Place, Side};
use crate::kafka::{self, Assignment, CommittedOffsets, ConsumerBatch, GroupMember, Rebalance};

/// More would only be fetched again after a rebalance.
const MAX_BARRIER_BYTES: usize = 16 << 20;
pub(super) const MAX_QUEUE_BYTES: usize = 4 << 20;
/// Bytes decoded for one topic in one iteration, so that neither topic starves the other.
const ITERATION_BYTES: usize = 512 << 10;

/// How long the loop sleeps unless it is woken. Finishing a record does not wake it.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Other members wait for commits on the old topic; those on the new only limit redelivery.
const COMMIT_INTERVALS: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(250)];
/// librdkafka can report success for a commit that some partitions rejected.
const RECOMMIT_INTERVAL: Duration = Duration::from_secs(5);
/// The bounds of the interval between offset requests, while the barrier holds records.
const MIN_REQUEST_INTERVAL: Duration = Duration::from_millis(10);
const MAX_REQUEST_INTERVAL: Duration = Duration::from_millis(200);
const RETIRED_REQUEST_INTERVAL: Duration = Duration::from_secs(1);
/// After this long with records queued and no call of `recv` or `is_revoked`, the application counts as not polling.
const APPLICATION_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct PollLoop {
    member: GroupMember,
    shared: Arc<SharedState>,
    barrier: Barrier<ConsumerBatch>,
    barrier_bytes: usize,
    is_old_retired: bool,
    old_recreation_count: u64,
    monitor: MonitorChannel,
    commits: [CommitState; 2],
    /// The queue's activity count, and when the application was last active.
    last_activity: (u64, Instant),
}

struct MonitorChannel {
    requests: UnboundedSender<OffsetRequest>,
    responses: mpsc::Receiver<OffsetResponse>,
    is_in_flight: bool,
    requested_at: Instant,
    blocked_since: Instant,
}

struct CommitState {
    offsets: CommittedOffsets,
    committed_at: Instant,
    not_before: Instant,
}

impl PollLoop {
    pub(super) fn new(
        member: GroupMember,
        shared: Arc<SharedState>,
        requests: UnboundedSender<OffsetRequest>,
        responses: mpsc::Receiver<OffsetResponse>,
    ) -> Self {
        let now = Instant::now();
        Self {
            member,
            shared,
            barrier: Barrier::new(),
            barrier_bytes: 0,
            is_old_retired: false,
            old_recreation_count: 0,
            monitor: MonitorChannel { requests, responses, is_in_flight: false, requested_at: now, blocked_since: now },
            commits: Side::BOTH.map(|_| CommitState {
                offsets: CommittedOffsets::default(),
                committed_at: now,
                not_before: now,
            }),
            last_activity: (0, now),
        }
    }

    /// Runs until the consumer closes or fails, and returns the result of the final commit.
    /// Commits and rebalances block, so it needs a runtime of its own.
    pub(super) async fn run(&mut self) -> Result<(), MergeError> {
        let waker = self.shared.create_poll_loop_waker();
        while !self.shared.closing.is_cancelled() {
            match self.run_iteration(&mut Context::from_waker(&waker)) {
                Ok(true) => yield_now().await,
                Ok(false) => drop(timeout(POLL_INTERVAL, self.shared.wait_for_poll_loop_wakeup()).await),
                Err(error) => self.shared.set_failure(error.into()),
            }
        }
        Ok(self.commit_both_topics()?)
    }

    /// Returns whether any batch moved.
    fn run_iteration(&mut self, context: &mut Context) -> Result<bool, kafka::Error> {
        self.commit_if_due()?;
        // Unpolled, librdkafka removes a hung application from the group after `max.poll.interval.ms`.
        if !self.update_application_activity() {
            return Ok(false);
        }
        match self.member.poll_rebalance()? {
            Some(Rebalance::Assigned(assignment)) => {
                iter_partitions(&assignment)
                    .for_each(|(side, partition)| self.shared.lock_queue().assign_partition(side, partition));
            }
            Some(Rebalance::Revoked(assignment)) => self.revoke_partitions(&assignment, true)?,
            Some(Rebalance::Lost(assignment)) => self.revoke_partitions(&assignment, false)?,
            None => {}
        }

        let mut has_moved = false;
        if self.barrier_bytes < MAX_BARRIER_BYTES && !self.barrier.is_open() {
            let batches = self.member.poll_batches(Side::New as usize, ITERATION_BYTES, context)?;
            self.barrier_bytes += sum_bytes(&batches);
            has_moved = !batches.is_empty();
            self.barrier.add_items(batches);
        }
        self.update_barrier();
        if self.shared.lock_queue().queued_bytes() < MAX_QUEUE_BYTES {
            let batches = self.member.poll_batches(Side::Old as usize, ITERATION_BYTES, context)?;
            has_moved |= self.enqueue_batches(Side::Old, batches);
            if let Some(batches) = self.barrier.release_items() {
                self.barrier_bytes -= sum_bytes(&batches);
                self.monitor.blocked_since = Instant::now();
                has_moved |= self.enqueue_batches(Side::New, batches);
            }
        }

        let mut status = self.shared.lock_status();
        status.expired_count += self.member.take_expired_count();
        status.progress.waiting_for = self.barrier.iter_blocking_partitions().collect();
        Ok(has_moved)
    }

    /// Returns whether the application is receiving the records that are queued for it, or waiting to
    /// learn of a revocation, which only `poll_rebalance` can report.
    fn update_application_activity(&mut self) -> bool {
        let queue = self.shared.lock_queue();
        if queue.queued_bytes() == 0 || queue.get_activity_count() != self.last_activity.0 {
            self.last_activity = (queue.get_activity_count(), Instant::now());
        }
        self.last_activity.1.elapsed() < APPLICATION_IDLE_TIMEOUT
    }

    fn enqueue_batches(&self, side: Side, batches: Vec<ConsumerBatch>) -> bool {
        if batches.is_empty() {
            return false;
        }
        let mut counter = self.shared.lock_overlap_counter();
        for record in batches.iter().flat_map(ConsumerBatch::iter_records) {
            let position = Place { partition: record.partition, offset: record.offset, timestamp: record.timestamp };
            counter.add_record(side, record.key(), position);
        }
        drop(counter);
        self.shared.lock_queue().push_batches(side, batches);
        self.shared.records_ready.notify_waiters();
        true
    }

    /// Applies the monitor's response, and sends another request if the barrier still holds records.
    fn update_barrier(&mut self) {
        let monitor = &mut self.monitor;
        if let Ok(response) = monitor.responses.try_recv() {
            monitor.is_in_flight = false;
            self.is_old_retired = matches!(response, OffsetResponse::OldRetired);
            if let OffsetResponse::Snapshot(snapshot) = response {
                self.barrier.apply_snapshot(snapshot);
            }
        }
        let recreation_count = self.shared.lock_status().old_recreation_count;
        // A response in flight may still describe the deleted topic.
        if recreation_count != self.old_recreation_count && !monitor.is_in_flight {
            self.old_recreation_count = recreation_count;
            self.barrier.unblock_all();
        }
        let interval = if self.is_old_retired {
            self.barrier.unblock_all();
            // A remaining producer may create the old topic again.
            RETIRED_REQUEST_INTERVAL
        } else if self.barrier.iter_blocking_partitions().next().is_some() {
            (monitor.blocked_since.elapsed() / 20).clamp(MIN_REQUEST_INTERVAL, MAX_REQUEST_INTERVAL)
        } else if self.barrier.needs_snapshot() {
            monitor.blocked_since = Instant::now();
            MIN_REQUEST_INTERVAL
        } else {
            return;
        };
        if !monitor.is_in_flight && monitor.requested_at.elapsed() >= interval {
            self.barrier.begin_request();
            // If the monitor has stopped, so has the consumer.
            let _ = monitor.requests.send(OffsetRequest { has_backlog: self.barrier_bytes > ITERATION_BYTES });
            (monitor.is_in_flight, monitor.requested_at) = (true, Instant::now());
        }
    }

    /// If `is_still_owned`, first waits for the partitions' unfinished records and commits them. Otherwise their
    /// next owner could deliver a new record while this application was still processing an old one.
    fn revoke_partitions(&mut self, revoked: &Assignment, is_still_owned: bool) -> Result<(), kafka::Error> {
        self.barrier.retain_items(|batch| {
            let is_revoked = revoked[Side::New as usize].contains(&batch.partition);
            self.barrier_bytes -= if is_revoked { batch.memory_bytes() } else { 0 };
            !is_revoked
        });
        self.shared.lock_queue().discard_batches(|side, partition| revoked[side as usize].contains(&partition));
        if is_still_owned {
            let started = Instant::now();
            while iter_partitions(revoked)
                .any(|(side, partition)| self.shared.lock_queue().has_unfinished_records(side, partition))
                && started.elapsed() < self.member.max_poll_interval()
                && !self.shared.closing.is_cancelled()
            {
                std::thread::sleep(POLL_INTERVAL);
            }
            ignore_unless_denied(self.commit_both_topics())?;
        }
        iter_partitions(revoked)
            .for_each(|(side, partition)| self.shared.lock_queue().revoke_partition(side, partition));
        self.member.complete_revocation()
    }

    fn commit_if_due(&mut self) -> Result<(), kafka::Error> {
        for side in Side::BOTH {
            let started = Instant::now();
            if started >= self.commits[side as usize].not_before {
                let is_recommit_due = self.commits[side as usize].committed_at.elapsed() > RECOMMIT_INTERVAL;
                ignore_unless_denied(self.commit_topic(side, is_recommit_due))?;
                // Nothing is decoded during a commit, so a slow coordinator gets fewer.
                let interval = COMMIT_INTERVALS[side as usize].max(started.elapsed() * 3);
                self.commits[side as usize].not_before = Instant::now() + interval.min(RECOMMIT_INTERVAL);
            }
        }
        Ok(())
    }

    fn commit_both_topics(&mut self) -> Result<(), kafka::Error> {
        let old = self
            .commit_topic(Side::Old, false)
            .or_else(|error| if error.is_unknown_topic() { Ok(()) } else { Err(error) });
        old.and(self.commit_topic(Side::New, false))
    }

    fn commit_topic(&mut self, side: Side, even_if_unchanged: bool) -> Result<(), kafka::Error> {
        // A fetcher whose buffer is full requests no metadata, so the monitor may see a recreation first.
        let expected_id = if side == Side::Old { self.shared.lock_status().old_topic_id.clone() } else { None };
        let topic_id = self.member.get_confirmed_topic_id(side as usize, expected_id.as_ref());
        let offsets = topic_id.map(|id| self.shared.lock_queue().get_committable_offsets(side, id)).unwrap_or_default();
        let last = &mut self.commits[side as usize];
        if !offsets.is_empty() && (even_if_unchanged || offsets != last.offsets) {
            last.committed_at = Instant::now();
            self.member.commit_offsets(side as usize, &offsets)?;
            if side == Side::Old {
                self.shared.lock_status().record_old_commits(&offsets);
            }
        }
        last.offsets = offsets;
        Ok(())
    }
}

impl BarrierItem for ConsumerBatch {
    fn is_below(&self, end_offsets: &OffsetMap) -> bool {
        end_offsets.get(&self.partition).is_some_and(|&end| self.next_offset <= end)
    }
}

fn iter_partitions(assignment: &Assignment) -> impl Iterator<Item = (Side, i32)> {
    Side::BOTH.into_iter().flat_map(|side| assignment[side as usize].iter().map(move |&partition| (side, partition)))
}

/// A commit that fails in a rebalance or an outage is covered by the next commit, or by redelivery.
fn ignore_unless_denied(commit: Result<(), kafka::Error>) -> Result<(), kafka::Error> {
    commit.or_else(|error| if error.is_denied() { Err(error) } else { Ok(()) })
}
