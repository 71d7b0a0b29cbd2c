//! Limits the connection attempts to one broker, so that they stay within its connection quota.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

use crate::kafka::Error;
use crate::runtime;

/// Under `max.connection.creation.rate` a broker delays each accept. A longer queue would exceed the setup timeout,
/// and the broker would spend its quota on abandoned connections.
const MAX_CONCURRENT_ATTEMPTS: usize = 4;
/// The defaults of the Java client's `reconnect.backoff.ms` and `reconnect.backoff.max.ms`.
const MIN_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

pub struct ConnectionLimiter {
    permits: Semaphore,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Doubled by a failure and halved by a success, so that one success does not release a burst of attempts.
    backoff: Duration,
    next_attempt_time: Option<Instant>,
    failure_count: u64,
    last_error: Option<Error>,
}

impl Default for ConnectionLimiter {
    fn default() -> Self {
        Self { permits: Semaphore::new(MAX_CONCURRENT_ATTEMPTS), state: Mutex::default() }
    }
}

impl ConnectionLimiter {
    /// Runs `attempt` after the backoff. If other attempts fail while it is queued, it returns their error instead, so
    /// that the caller can look for another broker.
    pub async fn run_attempt<T>(&self, attempt: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let initial_failure_count = self.state.lock().failure_count;
        let _permit = self.permits.acquire().await.expect("the semaphore is never closed");
        while let Some(start_time) = self.reserve_attempt(initial_failure_count)? {
            sleep_until(start_time).await;
        }
        let result = attempt.await;
        self.state.lock().record_result(result.as_ref().err());
        result
    }

    /// `None` if the attempt may start now, or else the time at which to call this again.
    fn reserve_attempt(&self, initial_failure_count: u64) -> Result<Option<Instant>, Error> {
        let mut state = self.state.lock();
        let Some(start_time) = state.next_attempt_time.filter(|time| Instant::now() < *time) else {
            state.schedule_next_attempt();
            return Ok(None);
        };
        match &state.last_error {
            Some(error) if state.failure_count > initial_failure_count => Err(error.clone()),
            _ => Ok(Some(start_time)),
        }
    }
}

impl State {
    fn record_result(&mut self, error: Option<&Error>) {
        self.backoff = match error {
            Some(_) => (self.backoff * 2).clamp(MIN_BACKOFF, MAX_BACKOFF),
            None if self.backoff > MIN_BACKOFF => self.backoff / 2,
            None => Duration::ZERO,
        };
        self.failure_count += u64::from(error.is_some());
        self.last_error = error.cloned();
        self.schedule_next_attempt();
    }

    /// The delay is uniform between half of `backoff` and all of it.
    fn schedule_next_attempt(&mut self) {
        self.next_attempt_time = (!self.backoff.is_zero()).then(|| {
            let jitter = f64::from(runtime::generate_id().as_bytes()[15]) / f64::from(u8::MAX);
            Instant::now() + self.backoff.mul_f64((1.0 + jitter) / 2.0)
        });
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    const SETUP_TIME: Duration = Duration::from_millis(10);

    #[tokio::test(start_paused = true)]
    async fn concurrent_attempts_are_limited_and_have_no_backoff() {
        let (limiter, start) = (ConnectionLimiter::default(), Instant::now());
        let connect = || {
            limiter.run_attempt(async {
                sleep(SETUP_TIME).await;
                Ok(())
            })
        };
        assert!(join_all((0..3 * MAX_CONCURRENT_ATTEMPTS).map(|_| connect())).await.iter().all(Result::is_ok));
        assert_eq!(start.elapsed(), 3 * SETUP_TIME);
    }

    #[tokio::test(start_paused = true)]
    async fn backoff_grows_to_its_maximum_with_jitter() {
        let (limiter, mut delays) = (ConnectionLimiter::default(), Vec::new());
        for _ in 0..20 {
            let start = Instant::now();
            limiter.run_attempt(async { Err::<(), _>(Error::transport("refused")) }).await.unwrap_err();
            delays.push(start.elapsed());
        }
        assert!(delays[0].is_zero() && (MIN_BACKOFF / 2..=MIN_BACKOFF).contains(&delays[1]), "{delays:?}");
        assert!(delays[6..].iter().all(|delay| (MAX_BACKOFF / 2..=MAX_BACKOFF).contains(delay)), "{delays:?}");
        assert!(delays[7..].iter().any(|delay| *delay != delays[6]), "{delays:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn callers_that_retry_immediately_converge_on_the_quota() {
        const CALLER_COUNT: usize = 40;
        const QUOTA_PER_SECOND: usize = 4;
        let (limiter, start) = (ConnectionLimiter::default(), Instant::now());
        let (accept_times, attempt_count) = (RefCell::new(Vec::<Instant>::new()), Cell::new(0));
        let connect = || async {
            attempt_count.set(attempt_count.get() + 1);
            sleep(SETUP_TIME).await;
            let mut accept_times = accept_times.borrow_mut();
            accept_times.retain(|time| time.elapsed() < Duration::from_secs(1));
            if accept_times.len() == QUOTA_PER_SECOND {
                return Err(Error::transport("Too many connects"));
            }
            accept_times.push(Instant::now());
            Ok(())
        };
        join_all((0..CALLER_COUNT).map(|_| async { while limiter.run_attempt(connect()).await.is_err() {} })).await;
        assert!(attempt_count.get() < 3 * CALLER_COUNT, "{attempt_count:?}");
        assert!(start.elapsed() < Duration::from_secs(25), "{:?}", start.elapsed());
    }
}
