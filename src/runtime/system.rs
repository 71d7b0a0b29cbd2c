//! The runtime of a real process.

use std::num::NonZero;
use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

use futures::future::BoxFuture;
use tokio::runtime::{Builder, EnterGuard};
use uuid::Uuid;

use super::{ProcessIdentity, Runtime};

/// TLS encryption runs on these threads.
const MAX_IO_THREAD_COUNT: usize = 4;

/// Owns every socket and background task. It outlives the executors of a library user.
static IO_RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    let thread_count = std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_IO_THREAD_COUNT);
    let runtime = Builder::new_multi_thread().worker_threads(thread_count).thread_name("kafka-io").enable_all().build();
    runtime.expect("the operating system refused the threads of the Kafka client")
});

pub struct SystemRuntime;

impl Runtime for SystemRuntime {
    fn spawn_task(&self, task: BoxFuture<'static, ()>) {
        IO_RUNTIME.spawn(task);
    }

    fn spawn_thread(&self, task: BoxFuture<'static, ()>) {
        IO_RUNTIME.spawn_blocking(|| IO_RUNTIME.handle().block_on(task));
    }

    fn spawn_job(&self, job: Box<dyn FnOnce() + Send>) {
        rayon::spawn(job);
    }

    fn enter_timer_context(&self) -> Option<EnterGuard<'static>> {
        Some(IO_RUNTIME.enter())
    }

    fn get_time_ms(&self) -> i64 {
        UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
    }

    fn generate_id(&self) -> Uuid {
        Uuid::new_v4()
    }

    fn get_process_identity(&self) -> ProcessIdentity {
        ProcessIdentity::current()
    }

    fn is_known_dead(&self, process: &ProcessIdentity) -> bool {
        process.has_exited()
    }
}
