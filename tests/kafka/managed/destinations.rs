//! A copy destination gets only the configs that its records need.

use super::{PLAIN, TopicConfig, list_destination_requests, prepare_idle_scenario};
use crate::copy::{assert_target_matches, build_records, migrate_and_compare};
use crate::support::service::{CONFLUENT_CLOUD, ConfigRequest, MSK_SERVERLESS, Service};
use crate::support::{Record, Rng, Scenario, Strategy, get_time_ms};

fn find_largest_size_limit(requests: &[ConfigRequest]) -> u64 {
    requests.iter().filter_map(|request| request.get_value("max.message.bytes")?.parse().ok()).max().unwrap()
}

/// Replaces the source's `PLAIN` config after its records were written.
fn replace_source_config(scenario: &mut Scenario, config: TopicConfig) {
    Service::connect_without_proxy().replace_topic_config(&scenario.source, config);
    scenario.setup.config.retain(|entry| !PLAIN.contains(entry));
    scenario.setup.config.extend(config);
}

for_strategies!(destination_gets_twice_the_size_limit_and_no_unneeded_key: keep; long: copy);
fn destination_gets_twice_the_size_limit_and_no_unneeded_key(strategy: Strategy) {
    let service = Service::start(CONFLUENT_CLOUD);
    let scenario = prepare_idle_scenario(&service, strategy, PLAIN);
    scenario.kafka.produce(&scenario.source, &build_records(0..100, 50, 20));
    migrate_and_compare(&scenario);

    let requests = list_destination_requests(&service, &scenario);
    assert!((3_900_000..=4_200_000).contains(&find_largest_size_limit(&requests)), "{requests:#?}");
    let mut keys = requests.iter().flat_map(|request| request.changes.keys());
    assert!(!keys.any(|key| key.starts_with("message.timestamp.") || key.starts_with("confluent.")), "{requests:#?}");
}

for_strategies!(destination_gets_the_source_size_limit_at_the_cap: copy; long: keep);
fn destination_gets_the_source_size_limit_at_the_cap(strategy: Strategy) {
    let service = Service::start(MSK_SERVERLESS);
    let scenario = prepare_idle_scenario(&service, strategy, &[("max.message.bytes", "8388608")]);
    scenario.kafka.produce(&scenario.source, &build_records(0..100, 50, 20));
    migrate_and_compare(&scenario);
    assert_eq!(find_largest_size_limit(&list_destination_requests(&service, &scenario)), 8_388_608);
}

for_strategies!(size_limit_is_raised_for_a_stored_record_that_exceeds_it: keep; long: copy);
fn size_limit_is_raised_for_a_stored_record_that_exceeds_it(strategy: Strategy) {
    let service = Service::start(CONFLUENT_CLOUD);
    let scenario = prepare_idle_scenario(&service, strategy, &[("max.message.bytes", "50000")]);
    scenario.kafka.produce(&scenario.source, &build_records(0..100, 50, 20));
    // The record arrives after the dry run's sample, so that only the copy can detect it.
    let running = scenario.apply().spawn_frozen_at("before:copy-history");
    Service::connect_without_proxy().replace_topic_config(&scenario.source, PLAIN);
    let mut rng = Rng::new(1, "incompressible");
    let value = Vec::from_iter((0..300_000).map(|_| rng.next_below(256) as u8));
    scenario.kafka.produce(&scenario.source, &[Record::new("large", value)]);
    Service::connect_without_proxy().replace_topic_config(&scenario.source, &[("max.message.bytes", "50000")]);
    let source_records = scenario.kafka.read_records(&scenario.source);

    running.resume().wait().assert_success();
    assert_target_matches(&scenario, &source_records);
    assert!(find_largest_size_limit(&list_destination_requests(&service, &scenario)) > 300_000);
}

for_strategies!(timestamp_limit_is_raised_for_a_record_that_exceeds_it: keep; long: copy);
fn timestamp_limit_is_raised_for_a_record_that_exceeds_it(strategy: Strategy) {
    const KEY: &str = "message.timestamp.before.max.ms";
    let service = Service::start(CONFLUENT_CLOUD);
    let mut scenario = prepare_idle_scenario(&service, strategy, PLAIN);
    let mut records = build_records(0..100, 50, 20);
    records[50].timestamp = Some(get_time_ms() - 7_200_000);
    scenario.kafka.produce(&scenario.source, &records);
    replace_source_config(&mut scenario, &[(KEY, "3600000")]);

    migrate_and_compare(&scenario);
    let requests = list_destination_requests(&service, &scenario);
    let mut limits = requests.iter().filter_map(|request| request.get_value(KEY)?.parse::<i64>().ok());
    assert!(limits.any(|limit| limit > 7_200_000), "{requests:#?}");
}
