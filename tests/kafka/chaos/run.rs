//! One migration, whose only recovery action is to retry the same command.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::EventCounters;
use crate::support::{
    Client, CommandOutput, CutoverCommand, CutoverProcess, GroupKind, Kafka, Rng, Scenario, Setup, Strategy,
    TEST_TIMEOUT, poll_until, wait_until,
};

const RUN_TIMEOUT: Duration = Duration::from_secs(420);

#[derive(Clone, Debug)]
enum Fault {
    KilledAt(String),
    KilledAfter(Duration),
    /// Frozen for less than its lease.
    BrieflyFrozenAfter(Duration),
    /// Frozen until another runner has completed the command.
    FrozenAfter(Duration),
}

fn generate_faults(rng: &mut Rng, crash_points: &[String]) -> Vec<Fault> {
    let count = rng.next_below(3);
    let mut fault = |_| {
        let delay = Duration::from_millis(200 + rng.next_below(3000));
        match rng.next_below(6) {
            0 | 1 => Fault::KilledAt(rng.choose(crash_points)),
            2 | 3 => Fault::KilledAfter(delay),
            4 => Fault::BrieflyFrozenAfter(delay),
            _ => Fault::FrozenAfter(delay),
        }
    };
    (0..count).map(&mut fault).collect()
}

pub fn run(kafka: &Kafka, seed: u64, run_number: u64, counters: &EventCounters) {
    let mut rng = Rng::new(seed, &format!("run {run_number}"));
    let strategy = Strategy::ALL[run_number as usize % Strategy::ALL.len()];
    // A JVM costs as much as all the rest of a run.
    let clients = [Client::Java, Client::Librdkafka, Client::Librdkafka, Client::Librdkafka];
    let mut setup = Setup::on_cluster(kafka.clone(), strategy);
    setup.producer = rng.choose(&clients);
    let consumer = rng.choose(&clients);
    setup.groups = vec![GroupKind::FirstTopicOnly(consumer)];
    counters.add(format!("producers on {:?}", setup.producer), 1);
    counters.add(format!("groups on {consumer:?}"), 1);

    let mut apply_faults = generate_faults(&mut rng, &strategy.list_crash_points());
    let should_roll_back = rng.next_below(5) < 2;
    if should_roll_back {
        apply_faults.push(Fault::KilledAt(rng.choose(&strategy.list_crash_points())));
    }
    let list_step_points = |index| [format!("before:#{index}"), format!("after:#{index}")];
    let rollback_faults = generate_faults(&mut rng, &(1..5).flat_map(list_step_points).collect::<Vec<_>>());

    let mut scenario = setup.start();
    // Otherwise nearly every migration would wait for a healthy cluster before starting.
    scenario.set_plan_key("accept", vec!["under-replicated"]);
    let source = &scenario.source;
    println!(
        "chaos: run {run_number} on {source}: {strategy:?} {apply_faults:?} {should_roll_back} {rollback_faults:?}"
    );
    let mut driver = CommandDriver { counters, deadline: Instant::now() + RUN_TIMEOUT, frozen_runners: Vec::new() };
    for fault in apply_faults {
        driver.inject_fault(&fault, &|| scenario.apply());
    }
    let mut rolled_back = false;
    if should_roll_back
        && driver.retry_command(&|| scenario.build_json_command("status")).json["state"] != "not-started"
    {
        for fault in rollback_faults {
            driver.inject_fault(&fault, &|| scenario.rollback());
        }
        rolled_back = driver.retry_command(&|| scenario.rollback()).status.success();
    }
    let (expected_state, last) = match rolled_back {
        true => ("rolled-back", driver.retry_command(&|| scenario.build_json_command("status"))),
        false => (strategy.end_state(), driver.retry_command(&|| scenario.apply())),
    };
    last.assert_success().assert_state(expected_state).assert_writes_blocked(false);

    let was_taken_over = !driver.frozen_runners.is_empty();
    for runner in driver.frozen_runners.drain(..) {
        runner.resume().wait();
    }
    assert_invariants(&scenario, rolled_back, was_taken_over, counters);
    let report = driver.retry_command(&|| scenario.build_json_command("report"));
    let reported = report.json["groups"][0]["redelivered"].as_u64().unwrap_or(0) as usize;
    let duplicate_count = scenario.tracker.get_group_stats(scenario.group_id()).duplicate_count;
    counters.add("records read twice, as the report said", duplicate_count.min(reported));
    counters.add(format!("{strategy:?} ended {expected_state}"), 1);
    println!("chaos: run {run_number} ended {expected_state}");
}

struct CommandDriver<'a> {
    counters: &'a EventCounters,
    deadline: Instant,
    frozen_runners: Vec<CutoverProcess>,
}

impl CommandDriver<'_> {
    /// Retries `command` until `fault` has been injected or the command has a final result.
    fn inject_fault(&mut self, fault: &Fault, command: &dyn Fn() -> CutoverCommand) {
        loop {
            let (run, delay) = match fault {
                Fault::KilledAt(crash_point) => (command().crash_at(crash_point).spawn(), None),
                Fault::KilledAfter(delay) | Fault::BrieflyFrozenAfter(delay) | Fault::FrozenAfter(delay) => {
                    (command().spawn(), Some(*delay))
                }
            };
            let is_fault_due = delay.is_some_and(|delay| !poll_until(delay, || run.has_exited()));
            match fault {
                Fault::KilledAfter(_) if is_fault_due => run.signal(Signal::KILL),
                Fault::BrieflyFrozenAfter(_) if is_fault_due => {
                    self.counters.add("runner frozen briefly", 1);
                    run.signal(Signal::STOP);
                    sleep(Duration::from_secs(3));
                    run.signal(Signal::CONT);
                }
                Fault::FrozenAfter(_) if is_fault_due => {
                    // A runner that has not read the journal yet would correctly start a new migration when it resumes.
                    wait_until("the runner has begun", || !run.stderr().is_empty() || run.has_exited());
                    if !run.has_exited() {
                        self.counters.add("runner frozen until replaced", 1);
                        run.signal(Signal::STOP);
                        return self.frozen_runners.push(run);
                    }
                }
                _ => {}
            }
            let outcome = run.wait_with_timeout(RUN_TIMEOUT);
            if outcome.has_crashed() {
                let trigger = if is_fault_due { "at random" } else { "at a step" };
                return self.counters.add(format!("runner killed {trigger}"), 1);
            }
            if self.is_final(&outcome) || is_fault_due {
                return;
            }
        }
    }

    fn retry_command(&mut self, command: &dyn Fn() -> CutoverCommand) -> CommandOutput {
        loop {
            let outcome = command().spawn().wait_with_timeout(RUN_TIMEOUT);
            if self.is_final(&outcome) {
                return outcome;
            }
        }
    }

    /// True for success, and for a rejected rollback that suggests a reverse migration. Other results are retried.
    fn is_final(&mut self, outcome: &CommandOutput) -> bool {
        let error = &outcome.json["error"];
        if outcome.status.success() || error.to_string().contains("partitions = ") {
            return true;
        }
        assert!(matches!(outcome.status.code(), Some(1 | 4)), "{outcome}");
        assert!(Instant::now() < self.deadline, "no final result within RUN_TIMEOUT: {outcome}");
        let code = error["code"].as_str().expect("a failure has a code");
        self.counters.add(format!("command run again: {code}"), 1);
        if error.to_string().contains("--take-over") {
            // `--take-over` requires that the frozen runner is dead, so kill it.
            self.frozen_runners.clear();
        }
        sleep(Duration::from_secs(4));
        false
    }
}

fn assert_invariants(scenario: &Scenario, rolled_back: bool, was_taken_over: bool, counters: &EventCounters) {
    let Scenario { kafka, tracker, .. } = scenario;
    let (strategy, (old, new)) = (scenario.setup.strategy, scenario.setup.partition_counts);
    let (topic, partitions) = match rolled_back {
        true => (&*scenario.source, old),
        false => (&*scenario.target, new),
    };
    // A broker that has just restarted serves stale metadata.
    wait_until(&format!("{topic} has the expected partition count and config"), || {
        scenario.matches_topic_spec(topic, partitions)
    });
    scenario.assert_traffic_on(topic);
    scenario.stop_producer_and_drain();
    let read = tracker.get_group_stats(scenario.group_id());
    if !read.lost.is_empty() {
        // These offsets distinguish skipped records from lag.
        println!(
            "{topic}: commits {:?}, ends {:?}",
            kafka.get_committed_offsets(scenario.group_id(), topic),
            kafka.get_high_watermarks(topic)
        );
    }
    read.assert_none_lost().assert_in_order();
    counters.add("records acknowledged", read.acknowledged);
    // A consumer whose last commit is lost in a broker failure receives duplicates, independently of the migration.
    counters.add("records read twice", read.duplicate_count);

    if strategy == Strategy::Discard {
        return;
    }
    let stored = || {
        let mut records = kafka.read_records(topic);
        if strategy == Strategy::DualRead && !rolled_back {
            records.splice(..0, kafka.read_records(&scenario.source));
        }
        tracker.get_stored_stats(&records)
    };
    // A new leader's high watermark starts behind.
    let mut last = None;
    poll_until(TEST_TIMEOUT / 4, || last.insert(stored()).lost.is_empty());
    let stored = last.unwrap();
    stored.assert_none_lost();
    if strategy != Strategy::Grow {
        stored.assert_in_order();
    }
    // The last batch of a replaced runner that resumes is the only documented source of duplicates.
    if !was_taken_over {
        stored.assert_none_duplicated();
    }
    counters.add("records stored twice after a takeover", stored.duplicate_count);
}
