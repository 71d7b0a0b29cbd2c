//! Compacted sources whose tombstones expire during a migration.

use std::time::Duration;

use super::sources::{compact_until, get_latest_values, write_transactions};
use super::{build_records, prepare_idle_scenario};
use crate::support::{Record, Scenario, Strategy};

const SHORT_TOMBSTONE_RETENTION: super::TopicConfig = &[
    ("cleanup.policy", "compact"),
    ("segment.ms", "100"),
    ("min.cleanable.dirty.ratio", "0.01"),
    ("delete.retention.ms", "200"),
];

fn create_scenario() -> Scenario {
    let scenario = prepare_idle_scenario(Strategy::Copy, (3, 2), SHORT_TOMBSTONE_RETENTION);
    scenario.kafka.produce(&scenario.source, &build_records(0..100, 100, 1));
    scenario
}

/// Writes a tombstone, and waits until compaction has removed it.
fn delete_key(scenario: &Scenario, key: &str) {
    scenario.kafka.produce(&scenario.source, &[Record { value: None, ..Record::new(key, "") }]);
    compact_until(scenario, |remaining| remaining.iter().all(|record| record.key_text() != key));
}

#[track_caller]
fn assert_same_table(scenario: &Scenario) {
    assert_eq!(
        get_latest_values(scenario.kafka.read_records(&scenario.target)),
        get_latest_values(scenario.kafka.read_records(&scenario.source))
    );
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn key_deleted_between_two_runs_is_absent_from_the_target() {
    let scenario = create_scenario();
    scenario.apply().args(["--until", "stop-producers"]).run().assert_success();
    delete_key(&scenario, "key-7");
    scenario.apply().run().assert_success();
    assert_same_table(&scenario);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn tombstone_that_expires_during_a_copy_fails_the_copy() {
    let scenario = create_scenario();
    let running = scenario.apply().spawn_frozen_at("saving:checkpoint");
    delete_key(&scenario, "key-7");
    running
        .resume()
        .wait()
        .assert_exit_code(1)
        .assert_error_contains("delete.retention.ms")
        .assert_writes_blocked(false);

    scenario.apply().run().assert_success();
    assert_same_table(&scenario);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn tombstone_that_expires_before_copy_tail_aborts_the_pause() {
    let scenario = create_scenario();
    let running = scenario.apply().spawn_frozen_at("before:fence");
    delete_key(&scenario, "key-7");
    running.resume().wait().assert_exit_code(1).assert_error_contains("tombstones").assert_writes_blocked(false);

    scenario.apply().run().assert_success();
    assert_same_table(&scenario);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn compaction_that_removes_only_overwritten_values_does_not_stop_copy_tail() {
    let scenario = create_scenario();
    let running = scenario.apply().spawn_frozen_at("before:fence");
    scenario.kafka.produce(&scenario.source, &build_records(100..1000, 100, 1));
    compact_until(&scenario, |remaining| remaining.len() < 500);
    running.resume().wait().assert_success();
    assert_same_table(&scenario);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn markers_and_aborted_records_do_not_stop_copy_tail() {
    let scenario = prepare_idle_scenario(
        Strategy::Copy,
        (3, 2),
        &[("cleanup.policy", "compact"), ("delete.retention.ms", "1000")],
    );
    scenario.kafka.produce(&scenario.source, &build_records(0..100, 100, 1));
    let running = scenario.apply().spawn_frozen_at("before:fence");
    write_transactions(&scenario);
    // Exceeds `delete.retention.ms`.
    std::thread::sleep(Duration::from_secs(1));
    running.resume().wait().assert_success();
    assert_same_table(&scenario);
}
