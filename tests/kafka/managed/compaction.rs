//! Copies into a target that must be created with its final `cleanup.policy`.

use super::{COMPACTED, PLAIN, TopicConfig, list_destination_requests, prepare_idle_scenario, prepare_scenario};
use crate::copy::{build_records, get_latest_values, kill_runner, migrate_and_compare};
use crate::support::service::{AIVEN, CONFLUENT_CLOUD, MSK_SERVERLESS, NO_COMPACTION_LAG, Service};
use crate::support::{Record, Scenario, Strategy, for_each_case, get_time_ms, wait_until};

const CENTURY_MS: i64 = 100 * 365 * 86_400_000;

for_strategies!(target_is_created_compacted_with_a_large_compaction_lag: copy; long: keep);
fn target_is_created_compacted_with_a_large_compaction_lag(strategy: Strategy) {
    let cases: [(_, TopicConfig); 2] =
        [(AIVEN, &[("cleanup.policy", "compact")]), (CONFLUENT_CLOUD, &[("cleanup.policy", "compact,delete")])];
    for_each_case(cases, |&(profile, config)| {
        let service = Service::start(profile);
        let scenario = prepare_idle_scenario(&service, strategy, config);
        scenario.kafka.produce(&scenario.source, &build_records(0..100, 50, 20));
        migrate_and_compare(&scenario);

        let requests = list_destination_requests(&service, &scenario);
        let create = requests.iter().find(|request| request.is_create && request.topic == scenario.target).unwrap();
        assert_eq!(create.get_value("cleanup.policy"), Some(config[0].1));
        let lag_ms: i64 = create.get_value("min.compaction.lag.ms").expect("the lag is set").parse().unwrap();
        assert!(lag_ms >= CENTURY_MS, "min.compaction.lag.ms={lag_ms}");
    });
}

const RECORD_COUNT: usize = 2000;

/// The broker compacts the target as it is written, and never compacts the source. Both use small batches, because a
/// segment rolls only between batches.
fn prepare_compacting_target(strategy: Strategy) -> Scenario {
    let config = &[("cleanup.policy", "compact"), ("max.message.bytes", "10000")];
    let mut scenario = prepare_idle_scenario(&Service::start(NO_COMPACTION_LAG), strategy, config);
    scenario.set_plan_key("target.config", toml::toml! { "segment.ms" = 100 "min.cleanable.dirty.ratio" = "0.01" });
    let set_timestamp = |(timestamp, record)| Record { timestamp: Some(timestamp), ..record };
    let timestamps = (get_time_ms() - 3_600_000..).step_by(10);
    let records = Vec::from_iter(timestamps.zip(build_records(0..RECORD_COUNT, 40, 200)).map(set_timestamp));
    scenario.kafka.produce_with_config(&[("batch.size", "5000")], &scenario.source, &records).unwrap();
    scenario
}

fn count_appended_records(scenario: &Scenario) -> usize {
    scenario.kafka.get_high_watermarks(&scenario.target).values().sum::<i64>() as usize
}

#[track_caller]
fn assert_resumes_after_compaction(scenario: &Scenario, source_records: Vec<Record>) {
    assert_eq!(source_records.len(), RECORD_COUNT);
    wait_until("the broker compacts the target", || {
        scenario.kafka.read_records(&scenario.target).len() < count_appended_records(scenario)
    });
    scenario.apply().run().assert_success().assert_state("cut-over");
    assert_eq!(get_latest_values(scenario.kafka.read_records(&scenario.target)), get_latest_values(source_records));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn killed_copy_resumes_after_the_broker_compacts_the_target() {
    let mut scenario = prepare_compacting_target(Strategy::Copy);
    scenario.set_plan_key("limits.copy_rate", "60KB");
    scenario.apply().args(["--until", "copy-history"]).run().assert_success();
    let running = scenario.apply().spawn();
    wait_until("a third is copied", || running.has_exited() || count_appended_records(&scenario) > RECORD_COUNT / 3);
    kill_runner(running).assert_crashed();
    assert!(count_appended_records(&scenario) < RECORD_COUNT, "the copy completed before the kill");

    scenario.unset_plan_key("limits.copy_rate");
    assert_resumes_after_compaction(&scenario, scenario.kafka.read_records(&scenario.source));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn restore_without_a_checkpoint_resumes_after_the_broker_compacts_the_target() {
    let scenario = prepare_compacting_target(Strategy::Keep);
    let source_records = scenario.kafka.read_records(&scenario.source);
    scenario.apply().args(["--until", "restore"]).run().assert_success();
    scenario.apply().crash_at("saving:checkpoint").run().assert_crashed();
    assert_resumes_after_compaction(&scenario, source_records);
}

// With `keep`, staging accepts the record, and only `restore` would reject it: after the delete.
for_strategies!(keyless_record_stops_the_migration_before_any_hook: keep; long: copy);
fn keyless_record_stops_the_migration_before_any_hook(strategy: Strategy) {
    let mut scenario = prepare_scenario(&Service::start(MSK_SERVERLESS), strategy, PLAIN);
    scenario.set_plan_key("partitioner", "crc32");
    scenario.kafka.produce(&scenario.source, &[Record { key: None, ..Record::new("", "a keyless record") }]);
    Service::connect_without_proxy().replace_topic_config(&scenario.source, COMPACTED);
    let source_records = scenario.kafka.read_records(&scenario.source);

    scenario.apply().run().assert_error_code("keyless-record").assert_writes_blocked(false);
    assert_eq!(scenario.hooks.get_calls(), []);
    assert_eq!(scenario.kafka.read_records(&scenario.source), source_records);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn rollback_is_refused_if_the_compacted_source_would_reject_a_keyless_record() {
    let mut scenario = prepare_idle_scenario(&Service::start(MSK_SERVERLESS), Strategy::Copy, COMPACTED);
    scenario.set_plan_key("partitioner", "crc32");
    scenario.set_plan_key("target.config", toml::toml! { "cleanup.policy" = "delete" });
    scenario.kafka.produce(&scenario.source, &build_records(0..100, 50, 20));
    scenario.apply().run().assert_success();
    scenario.kafka.produce(&scenario.target, &[Record { key: None, ..Record::new("", "a keyless record") }]);

    scenario.rollback().run().assert_error_code("copy-back-refused");
    scenario.build_json_command("status").run().assert_success().assert_state("cut-over");
    scenario.kafka.produce(&scenario.target, &[Record::new("key", "the new name is not fenced")]);
}
