//! Staging or the recreated topic is modified externally after the source is deleted.

use rustix::process::Signal;

use super::faults::{TargetChange, change_target, kill_runner, prepare_slow_copy, spawn_until_first_write};
use super::{apply_and_compare, build_records, find_copy_destination, prepare_idle_scenario};
use crate::support::{CutoverProcess, Record, Scenario, Strategy};

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn unexpected_record_during_restore_is_preserved() {
    let (mut scenario, mut source) = prepare_slow_copy(Strategy::Keep, 50_000, &[]);
    scenario.unset_plan_key("limits.copy_rate");
    scenario.apply().args(["--until", "restore"]).run().assert_success();
    let running = spawn_until_first_write(&scenario, &scenario.target, "set-offsets");
    running.signal(Signal::STOP);
    let unexpected_record = Record { timestamp: source[0].timestamp, ..Record::new("unexpected", "value") };
    scenario.kafka.produce(&scenario.target, std::slice::from_ref(&unexpected_record));
    running.resume().wait();
    source.push(unexpected_record);
    apply_and_compare(&scenario, &source);
}

/// A restore that has journalled its start and copied no record. The source's group has no lag.
fn freeze_before_restore() -> (Scenario, Vec<Record>, CutoverProcess) {
    let scenario = prepare_idle_scenario(Strategy::Keep, (5, 3), &[]);
    let (kafka, topic) = (&scenario.kafka, &scenario.source);
    kafka.produce(topic, &build_records(0..300, 100, 1));
    kafka.commit_offsets(&format!("drained-{topic}"), topic, &kafka.get_high_watermarks(topic));
    let source = kafka.read_records(topic);
    scenario.apply().args(["--until", "restore"]).run().assert_success();
    let running = scenario.apply().spawn_frozen_at("copying:topic");
    (scenario, source, running)
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn partitions_added_during_restore_cause_no_duplicate() {
    let (mut scenario, source) = prepare_slow_copy(Strategy::Keep, 50_000, &[]);
    scenario.unset_plan_key("limits.copy_rate");
    scenario.apply().args(["--until", "restore"]).run().assert_success();
    let running = spawn_until_first_write(&scenario, &scenario.target, "set-offsets");
    running.signal(Signal::STOP);
    scenario.kafka.create_partitions(&scenario.target, 5);
    running.resume().wait();
    apply_and_compare(&scenario, &source);
}

/// Offsets in staging would lie past the end of the restored topic, and new records would be skipped.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn staging_truncation_during_restore_is_detected_and_no_group_skips() {
    let (mut scenario, source, running) = freeze_before_restore();
    change_target(&scenario, &TargetChange::RecordsDeleted);
    running.resume().wait().assert_exit_code(4).assert_error_contains("staging-damaged");
    scenario.set_plan_key("accept", "staging-damaged");
    scenario.apply().run().assert_success();
    let (kafka, topic) = (&scenario.kafka, &scenario.source);
    assert_eq!(kafka.read_records(topic).len(), source.len() - 1);
    assert_eq!(kafka.get_committed_offsets(&format!("drained-{topic}"), topic), kafka.get_log_start_offsets(topic));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn rollback_without_staging_reports_how_to_unblock_writes() {
    let (mut scenario, _, running) = freeze_before_restore();
    kill_runner(running);
    scenario.apply().args(["--until", "set-offsets"]).run().assert_success();
    scenario.rollback().crash_at("before:delete").run().assert_crashed();
    change_target(&scenario, &TargetChange::RecordsDeleted);
    scenario.rollback().run().assert_exit_code(4).assert_error_contains("staging-damaged");
    scenario.kafka.delete_topic(&find_copy_destination(&scenario));
    scenario.rollback().run().assert_exit_code(4).assert_error_contains("staging-lost").assert_writes_blocked(true);
    assert_eq!(scenario.kafka.read_records(&scenario.source).len(), 300);
    scenario.kafka.delete_topic(&scenario.source);
    scenario.set_plan_key("accept", "staging-damaged");
    scenario.rollback().run().assert_success().assert_writes_blocked(false);
    assert_eq!(scenario.kafka.get_partition_count(&scenario.source), Some(5));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn rollback_is_rejected_if_the_target_has_records_missing_from_staging() {
    let (scenario, source, running) = freeze_before_restore();
    kill_runner(running);
    scenario.apply().args(["--until", "set-offsets"]).run().assert_success();
    change_target(&scenario, &TargetChange::RecordsDeleted);
    scenario.rollback().run().assert_exit_code(4).assert_error_contains("last copy");
    apply_and_compare(&scenario, &source);
}
