//! External changes to the topic during a migration, by an unexpected producer, a reconciler or an administrator.

use std::thread::sleep;
use std::time::Duration;

use crate::failures::assert_pause_aborted_and_retry;
use crate::groups::create_idle_group;
use crate::support::{CommandOutput, Hook, Record, Scenario, Strategy, Worker, for_each_case, wait_until};

fn generate_unexpected_keys() -> impl Iterator<Item = String> {
    (0..10).map(|index| format!("unexpected-{}", index % 4))
}

#[track_caller]
fn assert_stopped(run: CommandOutput) -> CommandOutput {
    assert!(matches!(run.status.code(), Some(1 | 4)), "{run}");
    run
}

/// Removes the source's fence, writes, and applies the fence again.
pub fn write_after_final_end_offsets(scenario: &Scenario) {
    let (kafka, source) = (&scenario.kafka, &scenario.source);
    let fenced_config = kafka.get_topic_config(source);
    kafka.replace_topic_config(source, &scenario.setup.config);
    scenario.produce_keys(source, generate_unexpected_keys());
    let fenced_config: Vec<_> = fenced_config.iter().map(|(key, value)| (&**key, &**value)).collect();
    kafka.replace_topic_config(source, &fenced_config);
}

/// Runs `make_change` just before the point of no return, and asserts that the run stops there.
fn assert_change_detected(strategy: Strategy, make_change: impl FnOnce(&Scenario)) -> (Scenario, CommandOutput) {
    let scenario = Scenario::start(strategy);
    let run = scenario.spawn_blocked_in_hook(Hook::StopConsumers, scenario.apply());
    make_change(&scenario);
    scenario.hooks.release_hanging();
    (scenario, assert_stopped(run.wait()))
}

for_strategies!(reverted_fence_aborts_the_pause: discard, copy; long: keep, grow);
fn reverted_fence_aborts_the_pause(strategy: Strategy) {
    let (scenario, stopped) = assert_change_detected(strategy, |scenario| {
        let Scenario { kafka, setup, .. } = scenario;
        kafka.replace_topic_config(&scenario.source, &setup.config);
    });
    stopped.assert_error_contains("fence");
    assert_pause_aborted_and_retry(scenario);
}

for_strategies!(write_past_the_final_end_offsets_aborts_the_pause: keep, grow; long: discard, copy);
fn write_past_the_final_end_offsets_aborts_the_pause(strategy: Strategy) {
    assert_pause_aborted_and_retry(assert_change_detected(strategy, write_after_final_end_offsets).0);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn group_created_during_the_pause_is_detected() {
    let (scenario, stopped) = assert_change_detected(Strategy::Discard, |scenario| {
        create_idle_group(scenario);
    });
    stopped.assert_error_contains("idle-");
    scenario.assert_source_active();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn offset_reset_after_the_drain_is_detected() {
    let scenario = Scenario::start(Strategy::Discard);
    scenario.apply().args(["--until", "delete"]).run().assert_success();
    let (kafka, source) = (&scenario.kafka, &scenario.source);
    kafka.commit_offsets(scenario.group_id(), source, &kafka.get_log_start_offsets(source));
    assert_stopped(scenario.apply().run()).assert_error_contains(scenario.group_id());
    scenario.assert_source_active();
}

for_strategies!(source_with_a_different_topic_id_is_never_deleted: discard; long: keep);
fn source_with_a_different_topic_id_is_never_deleted(strategy: Strategy) {
    let scenario = Scenario::start(strategy);
    scenario.apply().args(["--until", "delete"]).run().assert_success();
    // The new topic differs only in its ID: the partition count, fence, end offsets and committed offsets are equal.
    let (kafka, source) = (&scenario.kafka, &scenario.source);
    let (fenced_config, high_watermarks) = (kafka.get_topic_config(source), kafka.get_high_watermarks(source));
    let replace_value = |record| Record { value: Some(b"foreign".to_vec()), ..record };
    let records: Vec<_> = kafka.read_records(source).into_iter().map(replace_value).collect();
    kafka.delete_topic(source);
    kafka.create_topic(source, scenario.setup.partition_counts.0, &[]);
    kafka.produce(source, &records);
    kafka.commit_offsets(scenario.group_id(), source, &high_watermarks);
    let fenced_config: Vec<_> = fenced_config.iter().map(|(key, value)| (&**key, &**value)).collect();
    kafka.replace_topic_config(source, &fenced_config);

    assert_stopped(scenario.apply().run());
    assert_eq!(kafka.read_records(source), records);
}

for_strategies!(records_of_an_auto_created_conflicting_topic_are_preserved: discard, keep);
fn records_of_an_auto_created_conflicting_topic_are_preserved(strategy: Strategy) {
    let crash_points: &[&str] = match strategy {
        Strategy::Keep => &["before:create", "before:restore", "after:restore"],
        _ => &["before:create"],
    };
    for_each_case(crash_points, |crash_point| {
        let scenario = Scenario::start(strategy);
        let run = scenario.apply().spawn_frozen_at(crash_point);
        if **crash_point == "before:create" {
            scenario.wait_for_source_deletion();
        }
        scenario.produce_keys(&scenario.source, generate_unexpected_keys());
        run.resume().wait().assert_success();
        scenario.assert_migrated();
        let stored = scenario.kafka.read_records(&scenario.target);
        let unexpected_records = stored.iter().filter(|record| record.key_text().starts_with("unexpected"));
        assert_eq!(unexpected_records.count(), generate_unexpected_keys().count());
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn conflicting_topic_created_before_a_delayed_delete_loses_no_record() {
    let scenario = Scenario::start(Strategy::Discard);
    let run = scenario.apply().spawn_frozen_at("sending:change");
    scenario.kafka.delete_topic(&scenario.source);
    scenario.wait_for_source_deletion();
    scenario.produce_keys(&scenario.source, generate_unexpected_keys());
    sleep(Duration::from_secs(1));
    run.resume().wait().assert_success();
    scenario.assert_migrated();
}

for_strategies!(rollback_preserves_records_of_a_conflicting_topic: discard, keep);
fn rollback_preserves_records_of_a_conflicting_topic(strategy: Strategy) {
    let scenario = Scenario::start(strategy);
    scenario.apply().crash_at("after:delete").run().assert_crashed();
    scenario.wait_for_source_deletion();
    scenario.produce_keys(&scenario.source, generate_unexpected_keys());
    scenario.rollback().run().assert_success().assert_state("rolled-back");
    scenario.assert_source_active();
    scenario.assert_groups_consumed_all(0);
}

/// Produces to the source's name continuously, with a new producer for each record, like a recurring job.
fn spawn_unexpected_producer(scenario: &Scenario) -> Worker {
    let (kafka, tracker) = (scenario.kafka.clone(), scenario.tracker.clone());
    let topic = scenario.source.to_string();
    let config = [
        ("allow.auto.create.topics", "true"),
        ("message.timeout.ms", "2000"),
        // Without idempotence a retry could store a record twice.
        ("retries", "0"),
    ];
    Worker::spawn(move |is_running| {
        while is_running() {
            let value = format!("{}.0", tracker.allocate_run_id());
            // This key is in partition 0 whichever topic's count the producer saw.
            let record = [Record::new("job", &value)];
            if kafka.produce_with_config(&config, &topic, &record).is_ok() {
                tracker.record_ack(&topic, &value);
            }
            sleep(Duration::from_millis(30));
        }
    })
}

for_strategies!(continuous_unexpected_producer_loses_no_record: keep; long: discard);
fn continuous_unexpected_producer_loses_no_record(strategy: Strategy) {
    let scenario = Scenario::start(strategy);
    let run = scenario.apply().spawn_frozen_at("after:delete");
    let unexpected_producer = spawn_unexpected_producer(&scenario);
    scenario.wait_for_writes(&scenario.source);
    // The tool and auto-creation race to create the topic. Neither outcome may lose a record.
    let race_output = run.resume().wait();
    drop(unexpected_producer);
    if !race_output.status.success() {
        assert_stopped(race_output).assert_error_contains("producer");
    }
    scenario.apply_and_verify();
}

for_strategies!(topic_recreated_by_a_reconciler_is_not_used_as_the_target: discard; long: keep);
fn topic_recreated_by_a_reconciler_is_not_used_as_the_target(strategy: Strategy) {
    let scenario = Scenario::start(strategy);
    let run = scenario.apply().spawn_frozen_at("before:create");
    scenario.kafka.create_topic(&scenario.source, 6, &[]);
    run.resume().wait().assert_success();
    scenario.assert_migrated();
}

for_strategies!(conflicting_topic_with_the_target_name_is_not_modified: dual_read, copy);
fn conflicting_topic_with_the_target_name_is_not_modified(strategy: Strategy) {
    let scenario = Scenario::start(strategy);
    let (kafka, target) = (&scenario.kafka, &scenario.target);
    let crash = scenario.apply().crash_at("before:create-target");
    crash.run().assert_crashed();
    kafka.create_topic(target, scenario.setup.partition_counts.1, &[]);
    kafka.produce(target, &[Record::new("foreign", "value")]);
    let foreign_records = kafka.read_records(target);

    assert_stopped(scenario.apply().run()).assert_error_contains(target);
    scenario.rollback().run();
    scenario.finish().run();
    assert_eq!(kafka.read_records(target), foreign_records);
    scenario.assert_source_active();
    scenario.assert_groups_consumed_all(0);
}

/// The copied records then differ from the originals, and must not be attributed to an unexpected producer.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn records_rewritten_by_log_append_time_on_the_target_are_discarded() {
    let enable_log_append_time = |scenario: &Scenario| {
        let mut config = scenario.kafka.get_topic_config(&scenario.target);
        config.insert("message.timestamp.type".into(), "LogAppendTime".into());
        scenario.kafka.replace_topic_config(
            &scenario.target,
            &Vec::from_iter(config.iter().map(|(key, value)| (&**key, &**value))),
        );
        wait_until("the topic config is applied", || scenario.kafka.get_topic_config(&scenario.target) == config);
    };
    let scenario = Scenario::start(Strategy::Keep);
    let first = scenario.kafka.read_records(&scenario.source).remove(0);
    let run = scenario.apply().spawn_frozen_at("before:restore");
    enable_log_append_time(&scenario);
    run.resume().wait().assert_success();
    scenario.assert_migrated();
    let restored = scenario.kafka.read_records(&scenario.target).into_iter().find(|record| record.value == first.value);
    assert_eq!(restored.unwrap().timestamp, first.timestamp);

    let scenario = Scenario::start(Strategy::Copy);
    scenario.apply().args(["--until", "copy-history"]).run().assert_success();
    enable_log_append_time(&scenario);
    scenario.apply().run().assert_exit_code(4).assert_error_contains("verification-failed");
    scenario.rollback().run().assert_success();
    scenario.assert_source_active();
    scenario.assert_groups_consumed_all(0);
}
