//! The lease allows one runner at a time, including when the first runner is frozen.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::{
    CommandOutput, CutoverCommand, Hook, Scenario, Strategy, for_each_case, retry_until_ok, wait_until,
};

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn second_runner_is_rejected_with_the_lease_holder_id() {
    let scenario = Scenario::start(Strategy::Discard);
    let first = scenario.spawn_blocked_in_hook(Hook::StopConsumers, scenario.apply());
    // Exceeds the lease timeout: a runner that waits for a hook must keep renewing its lease.
    sleep(Duration::from_secs(16));
    let holder_pid = first.id().to_string();
    scenario.assert_only_journal_changed_by(|| {
        scenario.apply().run().assert_exit_code(4).assert_error_contains(&holder_pid);
        scenario.rollback().run().assert_exit_code(4).assert_error_contains(&holder_pid);
    });
    scenario.build_json_command("status").run().assert_success().assert_state("running");

    scenario.hooks.release_hanging();
    first.wait().assert_success();
    scenario.assert_migrated();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn one_of_several_concurrent_runners_acquires_the_lease() {
    let scenario = Scenario::start(Strategy::Discard);
    let runners: Vec<_> = (0..4).map(|_| scenario.apply().spawn()).collect();
    let exit_codes = runners.into_iter().map(|run| run.wait().status.code());
    let exit_codes: Vec<_> = exit_codes.collect();
    // A runner that starts late finds the migration finished, and also exits with 0.
    assert!(exit_codes.iter().all(|code| matches!(code, Some(0 | 4))), "{exit_codes:?}");
    assert_eq!(scenario.hooks.get_calls().len(), 4, "each hook runs once");
    scenario.assert_migrated();
}

/// Retries `command` until the frozen runner's lease has expired.
fn take_over(command: impl Fn() -> CutoverCommand) -> CommandOutput {
    retry_until_ok("take over", || {
        let run = command().run();
        if run.status.code() == Some(4) {
            sleep(Duration::from_secs(3));
            return Err(run.to_string());
        }
        Ok(run)
    })
}

fn assert_replaced_runner_changes_nothing(strategy: Strategy, crash_point: &str) {
    let scenario = Scenario::start(strategy);
    let frozen = scenario.apply().spawn_frozen_at(crash_point);
    if crash_point == "before:delete" {
        // The frozen runner could still send DeleteTopics, so lease expiry alone must not allow a takeover.
        sleep(Duration::from_secs(16));
        scenario.assert_only_journal_changed_by(|| {
            scenario.apply().run().assert_exit_code(4).assert_error_contains("--take-over");
        });
        take_over(|| scenario.apply().args(["--take-over"])).assert_success();
    } else {
        take_over(|| scenario.apply()).assert_success();
    }
    scenario.assert_traffic_on(&scenario.target);
    scenario.wait_for_quiescence();

    scenario.assert_only_journal_changed_by(|| {
        let resumed_output = frozen.resume().wait();
        assert!(matches!(resumed_output.status.code(), Some(1 | 4)), "{resumed_output}");
    });
    let status = scenario.build_json_command("status").run().assert_success();
    status.assert_state(strategy.end_state()).assert_writes_blocked(false);
    let target = std::slice::from_ref(&scenario.target);
    scenario.apps.producer.start(target);
    scenario.assert_migrated();
}

for_strategies!(runner_resumed_after_a_takeover_makes_no_change: keep; long: discard, dual_read, copy, grow);
fn runner_resumed_after_a_takeover_makes_no_change(strategy: Strategy) {
    // Together these cover a hook, a config change, an offset commit, a deletion and a copy.
    let crash_points: &[&str] = match strategy {
        Strategy::DualRead => &["before:set-offsets"],
        Strategy::Discard => &["before:delete", "sending:fence"],
        Strategy::Keep => &["before:restore"],
        Strategy::Copy => &["before:copy-tail"],
        Strategy::Grow => &["before:stop-producers"],
    };
    for_each_case(crash_points, |crash_point| {
        assert_replaced_runner_changes_nothing(strategy, crash_point);
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn runner_resumed_after_a_rollback_adds_no_partition() {
    let scenario = Scenario::start(Strategy::Grow);
    let frozen = scenario.apply().spawn_frozen_at("sending:change");
    take_over(|| scenario.rollback()).assert_success().assert_state("rolled-back");
    let resumed_output = frozen.resume().wait();
    assert!(matches!(resumed_output.status.code(), Some(1 | 4)), "{resumed_output}");
    scenario.kafka.wait_for_metadata_propagation();
    scenario.assert_source_active();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn apply_that_waited_for_the_lease_does_not_repeat_a_migration_rolled_back_meanwhile() {
    let scenario = Scenario::start(Strategy::Discard);
    let holder = scenario.apply().spawn_frozen_at("before:stop-consumers");
    let waiting = scenario.apply().spawn();
    wait_until("the second runner waits for the lease", || waiting.stderr().contains("lease: waiting for a heartbeat"));
    waiting.signal(Signal::STOP);
    drop(holder);
    take_over(|| scenario.rollback()).assert_success().assert_state("rolled-back");

    waiting.resume().wait().assert_exit_code(4).assert_error_contains("rolled back");
    scenario.assert_source_active();
}
