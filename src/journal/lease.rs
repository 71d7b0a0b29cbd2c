//! The exclusive right to change one migration. A runner appends a claim, and the order of the log decides who wins.

use std::sync::Arc;
use std::time::Duration;

use futures::future::RemoteHandle;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::record::{Body, FORMAT, Record};
use super::{Error, Journal, JournalProjection, LeaseHolder, Replay};
use crate::kafka::{self, Code, LeaseCheck};
use crate::runtime;

/// How long a holder that is not known to be dead must write nothing before it is replaced.
pub const LEASE_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit of an extended lease. It bounds the wait for a takeover during a long copy.
const MAX_LEASE_TIMEOUT: Duration = Duration::from_secs(120);
const MIN_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// How long after a record was sent the holder may assume that it has the lease.
fn compute_validity(timeout: Duration) -> Duration {
    timeout / 2
}

/// One second for `LEASE_TIMEOUT`. The margin for renewal is the same for any timeout.
fn compute_heartbeat_interval(timeout: Duration) -> Duration {
    compute_validity(timeout) - compute_validity(LEASE_TIMEOUT) + MIN_HEARTBEAT_INTERVAL
}

impl<State: Replay> Journal<State> {
    /// Waits until the lease of `key` is free, and fails if its holder writes meanwhile. Writes nothing.
    ///
    /// Returns the holder if its lease has only timed out: it may be suspended, and resume.
    pub async fn wait_for_free_lease(
        &mut self,
        key: &str,
        on_wait: impl FnOnce(&LeaseHolder),
    ) -> Result<Option<LeaseHolder>, Error> {
        self.refresh().await?;
        let initial = self.get_projection(key);
        let Some(holder) = initial.holder.filter(|holder| !runtime::is_known_dead(&holder.process)) else {
            return Ok(None);
        };
        on_wait(&holder);
        let start = Instant::now();
        while let Some(remaining) = holder.timeout.checked_sub(start.elapsed()).filter(|time| !time.is_zero()) {
            let interval = (start.elapsed() / 4).clamp(Duration::from_millis(100), MIN_HEARTBEAT_INTERVAL);
            tokio::time::sleep(interval.min(remaining)).await;
            let is_dead = runtime::is_known_dead(&holder.process);
            self.refresh().await?;
            match &self.projections()[key] {
                JournalProjection { holder: Some(live), last_offset, .. } if *last_offset != initial.last_offset => {
                    if !runtime::is_known_dead(&live.process) {
                        return Err(Error::LeaseHeld(live.process.to_string()));
                    }
                    return Ok(None);
                }
                projection if is_dead || projection.holder.is_none() => return Ok(None),
                _ => {}
            }
        }
        Ok(Some(holder))
    }

    /// Claims `key`, and fails if it has changed since `expected`. So any decision based on `expected` still holds.
    pub async fn claim_lease(mut self, key: &str, expected: &JournalProjection<State>) -> Result<Lease<State>, Error> {
        self.claimed_key = Some(key.into());
        let shared = Arc::new(SharedLease {
            key: key.into(),
            runner: runtime::generate_id().simple().to_string(),
            writer: tokio::sync::Mutex::new((self, 0)),
            renewal_lock: tokio::sync::Mutex::default(),
            status: Mutex::new(LeaseStatus {
                state: expected.state.clone(),
                broker_time_ms: 0,
                renewal_time: Timestamp::now(),
                timeout: LEASE_TIMEOUT,
                extension_start: None,
                loss: None,
            }),
            lost: CancellationToken::new(),
        });
        match shared
            .append_record(Body::Claim { process: runtime::get_process_identity(), after: expected.last_offset })
            .await
        {
            Err(Error::LeaseLost(winner)) => return Err(Error::ClaimLost(winner)),
            result => result?,
        }
        let heartbeat = runtime::spawn_with_handle(shared.clone().send_heartbeats());
        Ok(Lease { shared, heartbeat: Mutex::new(Some(heartbeat)) })
    }
}

pub struct Lease<State> {
    shared: Arc<SharedLease<State>>,
    heartbeat: Mutex<Option<RemoteHandle<()>>>,
}

struct SharedLease<State> {
    key: String,
    runner: String,
    /// The journal, and the sequence number of this runner's last record.
    writer: tokio::sync::Mutex<(Journal<State>, u64)>,
    /// Lets one record serve all concurrent checks.
    renewal_lock: tokio::sync::Mutex<()>,
    status: Mutex<LeaseStatus<State>>,
    lost: CancellationToken,
}

/// As of the last acknowledged record.
struct LeaseStatus<State> {
    state: State,
    broker_time_ms: i64,
    /// When that record was sent.
    renewal_time: Timestamp,
    /// The least timeout that a claimant can have read since.
    timeout: Duration,
    /// See `Lease::extend_timeout`.
    extension_start: Option<Instant>,
    loss: Option<Error>,
}

/// Both clocks: the monotonic one stops while a machine sleeps, and the wall clock can be set back.
#[derive(Clone, Copy)]
struct Timestamp(Instant, i64);

impl Timestamp {
    fn now() -> Self {
        Self(Instant::now(), runtime::get_time_ms())
    }

    fn elapsed(self) -> Duration {
        self.0.elapsed().max(Duration::from_millis((runtime::get_time_ms() - self.1).max(0) as u64))
    }
}

impl<State: Replay> SharedLease<State> {
    async fn send_heartbeats(self: Arc<Self>) {
        while !self.lost.is_cancelled() {
            let age = self.status.lock().renewal_time.elapsed();
            let delay =
                if age < MIN_HEARTBEAT_INTERVAL { MIN_HEARTBEAT_INTERVAL - age } else { MIN_HEARTBEAT_INTERVAL };
            tokio::time::sleep(delay).await;
            // The runner's next change repeats any failure here, and reports it.
            if self.renew_if_older_than(compute_heartbeat_interval).await.is_ok() {
                self.append_index_if_due().await;
            }
        }
    }

    /// `compute_max_age` takes the lease's timeout.
    async fn renew_if_older_than(&self, compute_max_age: fn(Duration) -> Duration) -> Result<(), Error> {
        let is_stale = || {
            let status = self.status.lock();
            status.loss.is_some() || status.renewal_time.elapsed() >= compute_max_age(status.timeout)
        };
        // It repeats if the process was suspended while it waited for the response.
        while is_stale() {
            let _guard = self.renewal_lock.lock().await;
            if is_stale() {
                self.append_record(Body::Events(Vec::new())).await?;
            }
        }
        Ok(())
    }

    /// A missing index only makes later commands read more, so a failure is ignored.
    async fn append_index_if_due(&self) {
        let (journal, _) = &mut *self.writer.lock().await;
        if journal.is_index_due() {
            let _ = journal.append_index().await;
        }
    }

    /// Returns the timeout for the next record. A shorter one applies at once, since its response may be lost.
    fn choose_timeout(&self) -> Result<Duration, Error> {
        let mut status = self.status.lock();
        if let Some(loss) = &status.loss {
            return Err(loss.clone());
        }
        let extended = status.extension_start.map_or(0, |start| start.elapsed().as_secs() / 4);
        let timeout = Duration::from_secs(extended).clamp(LEASE_TIMEOUT, MAX_LEASE_TIMEOUT);
        status.timeout = status.timeout.min(timeout);
        Ok(timeout)
    }

    async fn append_record(&self, body: Body<Vec<State::Event>>) -> Result<(), Error> {
        let (journal, sequence) = &mut *self.writer.lock().await;
        let timeout = self.choose_timeout()?;
        *sequence += 1;
        let (send_time, is_release) = (Timestamp::now(), matches!(body, Body::Release));
        let lease_timeout_ms = (timeout > LEASE_TIMEOUT).then_some(timeout.as_millis() as u64);
        let record =
            Record { format: FORMAT, runner: self.runner.clone(), sequence: *sequence, lease_timeout_ms, body };
        let value = serde_json::to_vec(&record).expect("events have only string and number keys");

        let loss = match journal.append_record(&self.key, value).await {
            Err(error @ Error::Kafka(_)) => return Err(error),
            Err(error) => error,
            Ok(()) => {
                let projection = &journal.projections()[&self.key];
                if is_release || projection.is_held_by(&self.runner) {
                    let mut status = self.status.lock();
                    (status.state, status.broker_time_ms) = (projection.state.clone(), projection.last_time_ms);
                    (status.renewal_time, status.timeout) = (send_time, timeout);
                    return Ok(());
                }
                let holder = projection.holder.as_ref();
                Error::LeaseLost(holder.map_or("another runner".into(), |holder| holder.process.to_string()))
            }
        };
        self.status.lock().loss = Some(loss.clone());
        self.lost.cancel();
        Err(loss)
    }
}

impl<State: Replay> Lease<State> {
    /// Appends `events` as one record, and returns once they are in `state`.
    pub async fn append_events(&self, events: Vec<State::Event>) -> Result<(), Error> {
        self.shared.append_record(Body::Events(events)).await?;
        // A process that was suspended before the response has not seen the records that followed.
        self.check().await
    }

    /// Checks the lease before a change. A recent record is proof, since no takeover is allowed within its timeout.
    pub async fn check(&self) -> Result<(), Error> {
        self.shared.renew_if_older_than(compute_validity).await
    }

    /// The same check, for each attempt of a request that `Cluster` retries.
    pub fn create_check(&self) -> LeaseCheck {
        // The journal owns the cluster, which will own this closure.
        let shared = Arc::downgrade(&self.shared);
        Box::new(move || {
            let shared = shared.upgrade();
            Box::pin(async move {
                let Some(shared) = shared else { return Ok(()) };
                shared.renew_if_older_than(compute_validity).await.map_err(|error| {
                    let code = if let Error::Kafka(error) = &error { error.code } else { Code::Fenced };
                    kafka::Error::new(code, error.to_string())
                })
            })
        })
    }

    /// Until the guard is dropped, the timeout is a quarter of the elapsed time, up to `MAX_LEASE_TIMEOUT`. A long step
    /// then writes few heartbeats. A takeover waits as long, so this is only for steps outside the pause.
    pub fn extend_timeout(&self) -> LeaseExtension<'_, State> {
        self.shared.status.lock().extension_start = Some(Instant::now());
        LeaseExtension(self)
    }

    /// The replay of all acknowledged records.
    pub fn read_state<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.shared.status.lock().state)
    }

    /// The state under each other key whose migrations share a topic name with this one, as of the last record.
    pub async fn load_related_states(&self) -> Result<Vec<State>, Error> {
        let (journal, _) = &mut *self.shared.writer.lock().await;
        journal.load_selected_keys().await?;
        let others = journal.projections().iter().filter(|(key, _)| **key != self.shared.key);
        Ok(others.map(|(_, projection)| projection.state.clone()).collect())
    }

    /// An estimate of the broker's clock.
    pub fn get_broker_time_ms(&self) -> i64 {
        let status = self.shared.status.lock();
        status.broker_time_ms + status.renewal_time.0.elapsed().as_millis() as i64
    }

    /// Resolves when this runner may no longer write.
    pub async fn wait_for_loss(&self) -> Error {
        self.shared.lost.cancelled().await;
        self.shared.status.lock().loss.clone().expect("`loss` is set before the token is cancelled")
    }

    pub fn is_lost(&self) -> bool {
        self.shared.lost.is_cancelled()
    }

    pub async fn release(&self) -> Result<(), Error> {
        self.heartbeat.lock().take();
        self.shared.append_record(Body::Release).await?;
        self.shared.append_index_if_due().await;
        Ok(())
    }
}

pub struct LeaseExtension<'a, State>(&'a Lease<State>);

impl<State> Drop for LeaseExtension<'_, State> {
    fn drop(&mut self) {
        self.0.shared.status.lock().extension_start = None;
    }
}
