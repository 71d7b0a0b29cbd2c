//! Appends a runner's events to the journal. Each record costs a round trip of the pause, so events share records.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use tokio::sync::{Mutex, Notify};

use crate::error::{CommandError, ErrorCode};
use crate::journal::Lease;
use crate::migration::model::{Event, MigrationHistory, MigrationState, StoredEvent};

/// Keeps a record below Kafka's default `max.message.bytes`.
const MAX_RECORD_BYTES: usize = 400_000;

pub struct JournalWriter {
    pub lease: Lease<MigrationHistory>,
    /// The next batch. The events of each element go into one record.
    pending: RefCell<Vec<Vec<Event>>>,
    next_batch_number: Cell<u64>,
    /// Locked while a batch is written. It holds the result of the last one.
    last_result: Mutex<Result<(), CommandError>>,
    barrier_reservation: Cell<BarrierReservation>,
    state_changed: Notify,
}

/// The next barrier's number is journalled with an earlier record, which saves the barrier a round trip.
#[derive(Clone, Copy, PartialEq)]
enum BarrierReservation {
    NotNeeded,
    Needed,
    Journalled,
}

impl JournalWriter {
    pub fn new(lease: Lease<MigrationHistory>) -> Self {
        Self {
            lease,
            pending: RefCell::default(),
            next_batch_number: Cell::default(),
            last_result: Mutex::new(Ok(())),
            barrier_reservation: Cell::new(BarrierReservation::NotNeeded),
            state_changed: Notify::new(),
        }
    }

    pub fn get_state(&self) -> Arc<MigrationState> {
        self.lease.read_state(|history| history.current.clone()).expect("a run first starts or resumes a migration")
    }

    /// False if the record that starts the first migration has not been written.
    pub fn has_migration(&self) -> bool {
        self.lease.read_state(|history| history.current.is_some())
    }

    /// No event may follow.
    pub async fn cancel_migration(&self) -> Result<(), CommandError> {
        self.barrier_reservation.set(BarrierReservation::NotNeeded);
        self.append_events([Event::MigrationCancelled]).await
    }

    /// The state after the deferred events.
    pub fn get_pending_state(&self) -> Result<Arc<MigrationState>, CommandError> {
        Ok(self.simulate_events(&self.pending.borrow())?.current.expect("a run first starts or resumes a migration"))
    }

    fn simulate_events(&self, groups: &[Vec<Event>]) -> Result<MigrationHistory, CommandError> {
        let mut history = self.lease.read_state(MigrationHistory::clone);
        history.apply_events(groups.iter().flatten().cloned(), 0).map_err(|error| {
            CommandError::failed(ErrorCode::Internal, format!("cutover was about to journal an {error}"))
        })?;
        Ok(history)
    }

    /// Queues `events` for the next record.
    pub fn defer_events(&self, events: impl IntoIterator<Item = Event>) {
        let events = Vec::from_iter(events);
        self.pending.borrow_mut().extend((!events.is_empty()).then_some(events));
    }

    /// Appends `events` atomically, after the deferred ones. Concurrent calls share a record.
    pub async fn append_events(&self, events: impl IntoIterator<Item = Event>) -> Result<(), CommandError> {
        self.defer_events(events);
        self.flush().await
    }

    /// Appends the deferred events, or a heartbeat. The state then includes any record of a cancelled call.
    pub async fn flush(&self) -> Result<(), CommandError> {
        let batch_number = self.next_batch_number.get();
        // The lock is fair, so all callers of one batch get it before any caller of the next.
        let mut last_result = self.last_result.lock().await;
        if self.next_batch_number.get() == batch_number {
            self.next_batch_number.set(batch_number + 1);
            *last_result = Err(CommandError::failed(ErrorCode::Internal, "a write to the journal was cancelled"));
            *last_result = self.append_pending().await;
            self.state_changed.notify_one();
        }
        last_result.clone()
    }

    async fn append_pending(&self) -> Result<(), CommandError> {
        let mut groups = self.pending.take();
        let reserves_barrier = self.barrier_reservation.get() == BarrierReservation::Needed;
        groups.extend(reserves_barrier.then(|| vec![Event::BarrierReserved]));
        // An event that replay rejects would make the journal unreadable.
        self.simulate_events(&groups)?;

        let is_splittable = groups.len() > 1;
        let (mut record, mut record_bytes) = (Vec::new(), 0);
        for group in groups {
            let events = Vec::from_iter(group.into_iter().map(StoredEvent));
            let byte_count = if is_splittable { serde_json::to_vec(&events).map_or(0, |json| json.len()) } else { 0 };
            if record_bytes + byte_count > MAX_RECORD_BYTES && !record.is_empty() {
                self.lease.append_events(std::mem::take(&mut record)).await?;
                record_bytes = 0;
            }
            record.extend(events);
            record_bytes += byte_count;
        }
        self.lease.append_events(record).await?;
        if reserves_barrier {
            self.barrier_reservation.set(BarrierReservation::Journalled);
        }
        Ok(())
    }

    /// Returns a journalled number that is higher than any earlier barrier's. Calls must not overlap.
    pub(super) async fn take_barrier_number(&self) -> Result<u64, CommandError> {
        if self.barrier_reservation.get() != BarrierReservation::Journalled {
            self.barrier_reservation.set(BarrierReservation::Needed);
            self.flush().await?;
        }
        self.barrier_reservation.set(BarrierReservation::Needed);
        Ok(self.get_state().barrier_count)
    }

    /// Resolves after the next write, or at once if there was one since the last call. It supports one caller.
    pub async fn wait_for_write(&self) {
        self.state_changed.notified().await;
    }
}
