//! The blockers and warnings of a rollback that copies records back.

use super::faults::{TargetChange, change_target, prepare_slow_copy, spawn_until_first_write};
use super::{assert_same_records, build_records, delete_records, prepare_idle_scenario};
use crate::support::{Record, Strategy, for_each_case};

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn rollback_accepts_the_partitioner_that_it_requires() {
    let mut scenario = prepare_idle_scenario(Strategy::Copy, (4, 2), &[]);
    scenario.set_plan_key("partitioner", "modulo");
    let assign_partition = |(index, record): (i32, Record)| Record { partition: Some(index % 4), ..record };
    let mut source = Vec::from_iter((0..).zip(build_records(0..200, 200, 1)).map(assign_partition));
    scenario.kafka.produce(&scenario.source, &source);
    scenario.apply().args(["--until", "stop-producers"]).run().assert_success();
    source.push(Record::new("unexpected", "value"));
    scenario.kafka.produce(&scenario.target, &source[200..]);
    scenario.rollback().run().assert_exit_code(4).assert_error_contains("copy-back-partitioner");

    scenario.set_plan_key("partitioner", "murmur2");
    scenario.apply().run().assert_exit_code(4).assert_error_contains("plan-changed");
    scenario.rollback().run().assert_exit_code(4).assert_error_contains("partitioner-differs");
    scenario.set_plan_key("accept", "partitioner-differs");
    scenario.rollback().run().assert_success().assert_state("rolled-back");
    assert_eq!(scenario.kafka.read_records(&scenario.source).len(), source.len());
    scenario.finish().run().assert_success().assert_state("rolled-back");
}

/// The last copy phase before the failure is in the target, but in no checkpoint.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn rollback_after_a_failed_verification_copies_none_of_the_history_back() {
    for_each_case([TargetChange::RecordsDeleted, TargetChange::PartitionsAdded], |change| {
        let (mut scenario, source) = prepare_slow_copy(Strategy::Copy, 2000, &[]);
        scenario.set_plan_key("limits.copy_rate", "16KB");
        let running = spawn_until_first_write(&scenario, &scenario.target, "stop-producers");
        change_target(&scenario, change);
        running.wait().assert_exit_code(4).assert_error_contains("verification-failed");
        scenario.rollback().run().assert_success().assert_state("rolled-back");
        assert_same_records(&source, &scenario.kafka.read_records(&scenario.source));
    });
}

/// Without a partitioner, `copy-back` would assign keys to other partitions than their producers do.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn copy_back_from_one_partition_requires_a_partitioner() {
    let scenario = prepare_idle_scenario(Strategy::Keep, (4, 1), &[]);
    let assign_partition = |(index, record): (i32, Record)| Record { partition: Some(index % 4), ..record };
    scenario
        .kafka
        .produce(&scenario.source, &Vec::from_iter((0..).zip(build_records(0..200, 200, 1)).map(assign_partition)));
    scenario.apply().args(["--until", "create"]).run().assert_success();
    scenario.rollback().run().assert_exit_code(4).assert_error_contains("copy-back-partitioner");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn rollback_reports_data_loss_from_retention_and_compaction() {
    let mut scenario =
        prepare_idle_scenario(Strategy::Copy, (2, 2), &[("retention.ms", "3600000"), ("retention.bytes", "2000")]);
    let target_config = toml::toml! { "retention.ms" = -1 "retention.bytes" = -1 "cleanup.policy" = "compact" };
    scenario.set_plan_key("target.config", target_config);
    scenario.set_plan_key("partitioner", "crc32");
    scenario.apply().run().assert_success();
    let (kafka, target) = (&scenario.kafka, &scenario.target);
    let blockers = || scenario.rollback().args(["--dry-run"]).run().json["blockers"].to_string();
    kafka.produce(target, &build_records(0..10, 10, 1));
    assert_eq!(blockers(), "[]");
    kafka.produce(target, &build_records(0..10, 10, 1000));
    assert!(blockers().contains("retention.bytes"));
    kafka.replace_topic_config(target, &[("cleanup.policy", "compact"), ("delete.retention.ms", "1")]);
    assert!(blockers().contains("tombstones-gone"));
    let fenced_config = kafka.get_topic_config(&scenario.source);
    let fenced_config = Vec::from_iter(fenced_config.iter().map(|(key, value)| (&**key, &**value)));
    kafka.replace_topic_config(&scenario.source, &[("retention.ms", "-1")]);
    assert!(blockers().contains("settings-changed"), "the rollback would revert the config change");
    kafka.replace_topic_config(&scenario.source, &fenced_config);

    scenario.rollback().run().assert_exit_code(4);
    scenario.set_plan_key("accept", vec!["tombstones-gone", "copy-back-expires"]);
    assert!(scenario.rollback().run().assert_success().json["notes"].to_string().contains("restore keys"));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn rollback_blocks_if_unconsumed_records_expire_on_the_source() {
    let mut scenario = prepare_idle_scenario(Strategy::Copy, (1, 1), &[("retention.ms", "3600000")]);
    scenario.set_plan_key("target.config", toml::toml! { "retention.ms" = -1 });
    let (kafka, source) = (&scenario.kafka, &scenario.source);
    kafka.produce(source, &build_records(0..10, 10, 1));
    kafka.commit_offsets(&format!("idle-{source}"), source, &kafka.get_log_start_offsets(source));
    // These records expire before the migration, so they do not count.
    delete_records(kafka, source, &[(0, 2)].into());
    scenario.apply().run().assert_success();
    let run_dry_run = || scenario.rollback().args(["--dry-run"]).run();
    run_dry_run().assert_success();
    delete_records(kafka, source, &[(0, 5)].into());
    assert!(run_dry_run().assert_exit_code(4).stdout.contains("has yet to read history"));
    delete_records(kafka, &scenario.target, &[(0, 8)].into());
    run_dry_run().assert_success();
    kafka.produce(&scenario.target, &[Record { timestamp: Some(1), ..Record::new("old", "old") }]);
    assert!(run_dry_run().assert_exit_code(4).stdout.contains("1 record older than"));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn rollback_warns_of_renumbered_offsets() {
    let mut scenario = prepare_idle_scenario(Strategy::Keep, (3, 2), &[]);
    scenario.set_plan_key("partitioner", "crc32");
    scenario.kafka.produce(&scenario.source, &build_records(0..50, 50, 1));
    scenario.apply().args(["--until", "delete"]).run().assert_success();
    let warnings = || scenario.rollback().args(["--dry-run"]).run().assert_success().json["warnings"].to_string();
    assert!(!warnings().contains("offsets-renumbered"));
    scenario.apply().args(["--until", "create"]).run().assert_success();
    assert!(warnings().contains("offsets-renumbered"));
    assert!(scenario.rollback().run().assert_success().json["notes"].to_string().contains("other offsets"));
}

/// To ListOffsets, that record's timestamp of -1 would mean the end of the source.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn reordered_keys_are_detected_if_the_first_record_has_no_timestamp() {
    let scenario = prepare_idle_scenario(Strategy::DualRead, (2, 1), &[("retention.ms", "-1")]);
    scenario.apply().args(["--until", "switch-producers"]).run().assert_success();
    let create_record = |key, timestamp| Record { timestamp: Some(timestamp), ..Record::new(key, "value") };
    scenario.kafka.produce(&scenario.target, &[create_record("undated", -1), create_record("key", 2000)]);
    scenario.kafka.produce(&scenario.source, &[create_record("key", 3000)]);
    let outcome = scenario.rollback().args(["--dry-run"]).run();
    assert!(outcome.json["blockers"].to_string().contains("keys-reordered"), "{outcome}");
}
