//! Runs a range of generated scenarios.
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `CUTOVER_TEST_SEED` | The first seed | 0 |
//! | `CUTOVER_SIMULATION_RUNS` | How many seeds to run | `DEFAULT_RUN_COUNT` |
//! | `CUTOVER_SIMULATION_THREADS` | How many threads run them | 1 |
//! | `CUTOVER_SIMULATION_FILTER` | Words that a scenario's `Debug` output must contain for it to run | None |
//! | `CUTOVER_SIMULATION_TRACE` | If 1, prints each scenario and its trace | 0 |

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use crate::scenario::Scenario;
use crate::simulate::simulate_scenario;

const DEFAULT_RUN_COUNT: u64 = 60;
/// A run stops after this many failures.
const MAX_FAILURE_COUNT: u64 = 100;

pub fn read_variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} is not an integer")))
}

#[test]
fn generated_scenarios_keep_every_promise() {
    let (first_seed, run_count) =
        (read_variable("CUTOVER_TEST_SEED", 0), read_variable("CUTOVER_SIMULATION_RUNS", DEFAULT_RUN_COUNT));
    let is_traced = read_variable("CUTOVER_SIMULATION_TRACE", 0) == 1;
    let filter = std::env::var("CUTOVER_SIMULATION_FILTER").unwrap_or_default();
    let [next_index, selected_count, failure_count, fault_count] = [0; 4].map(AtomicU64::new);
    let run_seeds = || {
        while failure_count.load(Ordering::Relaxed) < MAX_FAILURE_COUNT
            && let index = next_index.fetch_add(1, Ordering::Relaxed)
            && index < run_count
        {
            let scenario = Scenario::generate(first_seed.wrapping_add(index));
            if !filter.split_whitespace().all(|word| format!("{scenario:?}").contains(word)) {
                continue;
            }
            selected_count.fetch_add(1, Ordering::Relaxed);
            let outcome = simulate_scenario(&scenario, is_traced);
            fault_count.fetch_add(outcome.world.faults.injected_count as u64, Ordering::Relaxed);
            if let Some(trace) = outcome.world.trace {
                println!("{scenario:?}\n{}", trace.join("\n"));
            }
            if let Err(violation) = outcome.result {
                failure_count.fetch_add(1, Ordering::Relaxed);
                let Scenario { seed, strategy, .. } = scenario;
                println!("seed {seed} ({strategy:?}) violates {violation}");
                println!(
                    "  replay: CUTOVER_TEST_SEED={seed} CUTOVER_SIMULATION_RUNS=1 CUTOVER_SIMULATION_TRACE=1 cargo test --test simulation generated_scenarios -- --nocapture"
                );
            }
        }
    };
    let start = Instant::now();
    std::thread::scope(|scope| {
        (0..read_variable("CUTOVER_SIMULATION_THREADS", 1)).for_each(|_| drop(scope.spawn(run_seeds)))
    });
    let (run_count, fault_count) = (selected_count.into_inner(), fault_count.into_inner());
    println!("{run_count} runs from seed {first_seed}, with {fault_count} faults, in {:.1?}", start.elapsed());
    assert_eq!(failure_count.into_inner(), 0, "scenarios violated a promise");
}

#[test]
fn a_seed_gives_the_same_trace_twice() {
    for seed in 0..10 {
        let get_trace = move || simulate_scenario(&Scenario::generate(seed), true).world.trace.unwrap();
        // Another thread has other `HashMap` keys and other Tokio random numbers.
        let (first, second) = (get_trace(), std::thread::spawn(get_trace).join().unwrap());
        assert!(first.len() > 100, "seed {seed} has a trace of {} lines", first.len());
        assert_eq!(first.iter().zip(&second).find(|(one, other)| one != other), None, "seed {seed}");
        assert_eq!(first.len(), second.len(), "seed {seed}");
    }
}
