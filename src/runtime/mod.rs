//! Tasks, timers, the wall clock, random IDs and the process identity, behind a trait that the simulator implements.
//!
//! Code that a migration runs uses these functions and `tokio::time::Instant`, and no other source of time, randomness
//! or concurrency. Its `select!` calls are `biased`. A simulated run is then a function of its seed.

mod process;
mod system;

use std::cell::RefCell;
use std::rc::Rc;

use futures::FutureExt;
use futures::future::{BoxFuture, RemoteHandle};
pub use process::ProcessIdentity;
use system::SystemRuntime;
use tokio::runtime::EnterGuard;
use tokio::time::{Instant, Timeout};
use uuid::Uuid;

/// The services of one process.
pub trait Runtime {
    /// Runs a task that does not block.
    fn spawn_task(&self, task: BoxFuture<'static, ()>);
    /// Runs a task that computes for long periods between its await points.
    fn spawn_thread(&self, task: BoxFuture<'static, ()>);
    /// Runs a CPU-bound job on a thread pool.
    fn spawn_job(&self, job: Box<dyn FnOnce() + Send>);
    /// Enters the Tokio runtime that owns the timers, unless the caller is always inside it.
    fn enter_timer_context(&self) -> Option<EnterGuard<'static>>;
    /// Milliseconds since the Unix epoch.
    fn get_time_ms(&self) -> i64;
    fn generate_id(&self) -> Uuid;
    fn get_process_identity(&self) -> ProcessIdentity;
    /// True only with proof that `process` has exited.
    fn is_known_dead(&self, process: &ProcessIdentity) -> bool;
}

thread_local! {
    static CURRENT: RefCell<Option<Rc<dyn Runtime>>> = const { RefCell::new(None) };
}

/// Runs `call` with `runtime` in place of the operating system's.
#[cfg(feature = "fault-points")]
pub fn with_runtime<T>(runtime: Rc<dyn Runtime>, call: impl FnOnce() -> T) -> T {
    struct Restore(Option<Rc<dyn Runtime>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0.take());
        }
    }
    let _restore = Restore(CURRENT.replace(Some(runtime)));
    call()
}

fn with_current<T>(call: impl FnOnce(&dyn Runtime) -> T) -> T {
    match CURRENT.with_borrow(Clone::clone) {
        Some(runtime) => call(&*runtime),
        None => call(&SystemRuntime),
    }
}

/// Runs `task` to its end, in the background.
pub fn spawn(task: impl Future + Send + 'static) {
    with_current(|runtime| runtime.spawn_task(task.map(drop).boxed()));
}

/// Runs `task` in the background. Dropping the handle cancels it.
pub fn spawn_with_handle<T: Send>(task: impl Future<Output = T> + Send + 'static) -> RemoteHandle<T> {
    let (task, handle) = task.remote_handle();
    spawn(task);
    handle
}

/// Runs a CPU-bound `task` on a dedicated thread. Dropping the handle cancels it at its next await point.
pub fn spawn_on_thread<T: Send>(task: impl Future<Output = T> + Send + 'static) -> RemoteHandle<T> {
    let (task, handle) = task.remote_handle();
    with_current(|runtime| runtime.spawn_thread(task.boxed()));
    handle
}

/// Runs a CPU-bound `job` on the thread pool.
pub fn spawn_job(job: impl FnOnce() + Send + 'static) {
    with_current(|runtime| runtime.spawn_job(Box::new(job)));
}

/// `tokio::time::timeout_at`, for a future that any executor may poll.
pub fn timeout_at<F: Future>(deadline: Instant, future: F) -> Timeout<F> {
    let _context = with_current(|runtime| runtime.enter_timer_context());
    tokio::time::timeout_at(deadline, future)
}

/// Milliseconds since the Unix epoch.
pub fn get_time_ms() -> i64 {
    with_current(|runtime| runtime.get_time_ms())
}

pub fn generate_id() -> Uuid {
    with_current(|runtime| runtime.generate_id())
}

pub fn get_process_identity() -> ProcessIdentity {
    with_current(|runtime| runtime.get_process_identity())
}

/// True only with proof. A process on another machine is never known to be dead.
pub fn is_known_dead(process: &ProcessIdentity) -> bool {
    with_current(|runtime| runtime.is_known_dead(process))
}
