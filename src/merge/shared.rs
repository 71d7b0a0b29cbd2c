//! State shared by the application, the poll loop and the offset monitor.

use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::barrier::OffsetMap;
use super::delivery_queue::DeliveryQueue;
use super::overlap_counter::OverlapCounter;
use super::{MergeError, Scope, Side};
use crate::kafka::TopicId;

/// The progress of a [`MergedConsumer`](super::MergedConsumer). Values for the whole group are a
/// second or two old.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Partitions of the old topic that this member holds.
    pub old_partitions: usize,
    /// Partitions of the new topic that this member holds.
    pub new_partitions: usize,
    /// Records of the old topic that this member has delivered.
    pub old_delivered: u64,
    /// Records of the new topic that this member has delivered.
    pub new_delivered: u64,
    /// Offsets of the old topic that the whole group has yet to commit.
    pub old_lag: u64,
    /// The same for the new topic.
    pub new_lag: u64,
    /// The partitions of the old topic for whose commits new records are being held back.
    pub waiting_for: Vec<i32>,
    /// The partitions of the old topic in which a transaction is open.
    pub open_transactions: Vec<i32>,
    /// The old topic does not exist, so nothing is held back.
    pub old_retired: bool,
    /// Why Kafka cannot be reached, while it cannot.
    pub connection_error: Option<String>,
}

#[derive(Default)]
pub(super) struct Status {
    pub progress: Progress,
    pub expired_count: u64,
    /// How often the old topic was deleted and created again, which invalidates the barrier's end offsets.
    pub old_recreation_count: u64,
    /// The old topic's ID, as the offset monitor last saw it.
    pub old_topic_id: Option<TopicId>,
    /// The furthest that the group is known to have committed on the old topic.
    pub old_commits: OffsetMap,
}

impl Status {
    pub(super) fn record_old_commits(&mut self, commits: &OffsetMap) {
        for (&partition, &offset) in commits {
            let known = self.old_commits.entry(partition).or_default();
            *known = offset.max(*known);
        }
    }
}

#[derive(Default)]
struct Wakeup(Notify);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

pub(super) struct SharedState {
    pub group: String,
    pub topics: [String; 2],
    /// Notified when the queue has records, or the consumer has failed.
    pub records_ready: Notify,
    poll_loop_wakeup: Arc<Wakeup>,
    pub closing: CancellationToken,
    queue: Mutex<DeliveryQueue>,
    overlap_counter: Mutex<OverlapCounter>,
    status: Mutex<Status>,
    failure: OnceLock<MergeError>,
}

impl SharedState {
    pub(super) fn new(group: &str, old: &str, new: &str) -> Self {
        Self {
            group: group.to_owned(),
            topics: [old.to_owned(), new.to_owned()],
            records_ready: Notify::new(),
            poll_loop_wakeup: Arc::default(),
            queue: Mutex::default(),
            overlap_counter: Mutex::new(OverlapCounter::new(Scope::Member)),
            status: Mutex::default(),
            failure: OnceLock::new(),
            closing: CancellationToken::new(),
        }
    }

    pub(super) fn topic_name(&self, side: Side) -> &str {
        &self.topics[side as usize]
    }

    pub(super) fn lock_queue(&self) -> MutexGuard<'_, DeliveryQueue> {
        self.queue.lock()
    }

    pub(super) fn lock_overlap_counter(&self) -> MutexGuard<'_, OverlapCounter> {
        self.overlap_counter.lock()
    }

    pub(super) fn lock_status(&self) -> MutexGuard<'_, Status> {
        self.status.lock()
    }

    pub(super) fn wake_poll_loop(&self) {
        self.poll_loop_wakeup.0.notify_one();
    }

    pub(super) fn create_poll_loop_waker(&self) -> Waker {
        Arc::clone(&self.poll_loop_wakeup).into()
    }

    pub(super) async fn wait_for_poll_loop_wakeup(&self) {
        self.poll_loop_wakeup.0.notified().await;
    }

    /// Stops the consumer. The application receives the first error that is set.
    pub(super) fn set_failure(&self, error: MergeError) {
        let _ = self.failure.set(error);
        self.records_ready.notify_waiters();
        self.close();
    }

    pub(super) fn check_failure(&self) -> Result<(), MergeError> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn close(&self) {
        self.closing.cancel();
        self.wake_poll_loop();
    }
}

/// Fails the consumer when one of its threads exits, even by a panic.
pub(super) struct ThreadExitGuard(pub Arc<SharedState>);

impl Drop for ThreadExitGuard {
    fn drop(&mut self) {
        self.0.set_failure(MergeError::Stopped);
    }
}
