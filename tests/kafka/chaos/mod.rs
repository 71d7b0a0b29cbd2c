//! Concurrent migrations on three brokers, with broker and runner faults. The seed determines every choice, but not the
//! timing.

mod brokers;
mod run;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use crate::support::{Brokers, Rng, Worker, get_env_number, get_seed};

/// The number of occurrences of each event.
#[derive(Clone, Default)]
struct EventCounters(Arc<Mutex<BTreeMap<String, usize>>>);

impl EventCounters {
    fn add(&self, event: impl Into<String>, amount: usize) {
        *self.0.lock().unwrap().entry(event.into()).or_default() += amount;
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn no_record_is_lost_skipped_or_reordered() {
    let seed = get_seed();
    let first_run = get_env_number("CUTOVER_CHAOS_FIRST").unwrap_or(0);
    let run_count = get_env_number("CUTOVER_CHAOS_RUNS").unwrap_or(5);
    let concurrency = get_env_number("CUTOVER_CHAOS_AT_ONCE").unwrap_or(5);

    let cluster = Brokers::start_three_nodes(brokers::PROPERTIES);
    let kafka = cluster.kafka();
    let counters = EventCounters::default();
    let fault_counters = counters.clone();
    let faults = Worker::spawn(move |is_running| {
        brokers::inject_broker_faults(&cluster, Rng::new(seed, "brokers"), &fault_counters, is_running);
    });

    let pending_runs = Mutex::new(first_run..first_run + run_count);
    let failed = Mutex::new(Vec::new());
    let start_time = Instant::now();
    let is_before_deadline =
        || get_env_number("CUTOVER_CHAOS_SECONDS").is_none_or(|limit| start_time.elapsed().as_secs() < limit);
    let next = || is_before_deadline().then(|| pending_runs.lock().unwrap().next()).flatten();
    thread::scope(|scope| {
        for _ in 0..concurrency {
            scope.spawn(|| {
                while let Some(run_number) = next() {
                    let run = || run::run(&kafka, seed, run_number, &counters);
                    if catch_unwind(AssertUnwindSafe(run)).is_err() {
                        println!("chaos: run {run_number} FAILED");
                        failed.lock().unwrap().push(run_number);
                    }
                }
            });
        }
    });
    drop(faults);

    let failed = failed.into_inner().unwrap();
    let run_count = pending_runs.into_inner().unwrap().start - first_run;
    println!("chaos: seed {seed}, {run_count} runs, {} failed", failed.len());
    for (event, count) in counters.0.lock().unwrap().iter() {
        println!("chaos: {count:>8}  {event}");
    }
    assert!(failed.is_empty(), "seed {seed}: runs {failed:?} failed");
}
