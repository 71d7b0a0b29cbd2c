//! The test harness. It shares no code with the product: it connects to Kafka
//! through rdkafka and Kafka's own Java tools, and runs `cutover` as a user does.
//!
//! - [`Kafka`]: topics, records and groups on the shared broker or a private one.
//! - [`Brokers`]: a private broker or cluster, whose nodes can be killed and frozen.
//! - [`SharedCluster`]: a cluster that tests with broker faults use one at a time.
//! - [`service::Service`]: an imitation of a managed Kafka service.
//! - [`build_command`]: runs the binary, and captures its exit code and JSON.
//! - [`Scenario`]: a topic, a plan, and live applications that its hooks control.
//! - [`RecordTracker`]: compares acknowledged records with consumed records.

mod apps;
mod assertions;
mod brokers;
mod command;
mod hooks;
mod java;
mod javac;
mod kafka;
mod librdkafka;
mod protocol;
mod record_tracker;
mod records;
mod rng;
mod scenario;
pub mod service;
mod shared_cluster;
#[macro_use]
mod strategy;

use std::thread::sleep;
use std::time::{Duration, Instant};

pub use apps::{Client, GroupKind};
pub use brokers::{Brokers, build_kafka_script, capture_stdout, get_kafka_version};
pub use command::{CommandOutput, CutoverCommand, CutoverProcess, build_command};
pub use hooks::{Hook, HookBehavior};
pub use javac::{build_java_command, compile_java};
pub use kafka::{Kafka, Offsets, Topic};
pub use librdkafka::Worker;
pub use protocol::to_str_bytes;
pub use record_tracker::RecordTracker;
pub use records::Record;
pub use rng::{Rng, get_env_number, get_seed};
pub use scenario::{Scenario, Setup};
pub use shared_cluster::{LONG_QUORUM_FETCH_TIMEOUT, SharedCluster};
pub use strategy::Strategy;

/// The timeout of every wait. No test uses it to assert on performance.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(90);

/// A name for a topic, group or prefix that no other test or run uses.
pub fn generate_unique_name(prefix: &str) -> String {
    format!("{prefix}-{}", &uuid::Uuid::new_v4().simple().to_string()[..8])
}

/// Milliseconds since the Unix epoch, as in a record's timestamp.
pub fn get_time_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis().try_into().unwrap()
}

/// Polls `condition`, and returns whether it became true within `timeout`.
pub fn poll_until(timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + timeout;
    loop {
        let start_time = Instant::now();
        if condition() {
            return true;
        }
        if Instant::now() > deadline {
            return false;
        }
        // Poll an expensive `condition` less often, so that waiting tests do not starve the others of CPU.
        sleep((start_time.elapsed() * 10).clamp(Duration::from_millis(50), Duration::from_millis(500)));
    }
}

/// Waits until `condition` holds, or fails the test.
#[track_caller]
pub fn wait_until(description: &str, condition: impl FnMut() -> bool) {
    assert!(poll_until(TEST_TIMEOUT, condition), "timed out waiting until {description}");
}

/// Retries `operation` until it succeeds or `TEST_TIMEOUT` elapses, because leaders and coordinators move.
#[track_caller]
pub fn retry_until_ok<T, E: std::fmt::Debug>(description: &str, mut operation: impl FnMut() -> Result<T, E>) -> T {
    let mut last_result = None;
    poll_until(TEST_TIMEOUT, || last_result.insert(operation()).is_ok());
    match last_result.expect("there was at least one attempt") {
        Ok(value) => value,
        Err(error) => panic!("could not {description}: {error:?}"),
    }
}

/// Runs every case, including those after a failure, then panics with the list of failed cases.
#[track_caller]
pub fn for_each_case<C: std::fmt::Debug>(cases: impl IntoIterator<Item = C>, run_case: impl Fn(&C)) {
    let is_failing = |case: &C| {
        println!("\n---- case {case:?}");
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run_case(case))).is_err()
    };
    let failed_cases: Vec<_> = cases.into_iter().filter(is_failing).collect();
    assert!(failed_cases.is_empty(), "failed: {failed_cases:?}");
}
