//! Without `compression.type=gzip`, the fence is `max.message.bytes=78`, which admits 10 bytes of key and value.

use rdkafka::error::RDKafkaErrorCode;

use super::{PLAIN, start_scenario};
use crate::support::service::{CONFLUENT_CLOUD, Profile, REDPANDA};
use crate::support::{Record, Scenario, Strategy, for_each_case};

/// These reject, drop and ignore `compression.type`.
const PROFILES: [Profile; 3] =
    [Profile { drops_non_editable_keys: false, ..CONFLUENT_CLOUD }, CONFLUENT_CLOUD, REDPANDA];

fn produce_ten_byte_record(scenario: &Scenario) {
    let value = format!("{:03}.0", scenario.tracker.allocate_run_id());
    scenario.kafka.produce(&scenario.source, &[Record::new("small", &value)]);
    scenario.tracker.record_ack(&scenario.source, &value);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn fence_uses_the_size_limit_alone_without_compression_type() {
    for_each_case(PROFILES, |&profile| {
        let (_, scenario) = start_scenario(profile, Strategy::Discard, PLAIN);
        scenario.apply().args(["--until", "drain"]).run().assert_success().assert_writes_blocked(true);
        let config = scenario.kafka.get_topic_config(&scenario.source);
        assert_eq!((config["max.message.bytes"].as_str(), config.get("compression.type")), ("78", None));
        let send_result = scenario.kafka.produce_with_config(&[], &scenario.source, &[Record::new("k", "0123456789")]);
        assert_eq!(send_result.unwrap_err().rdkafka_error_code(), Some(RDKafkaErrorCode::MessageSizeTooLarge));
        scenario.apply_and_verify();
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn source_with_a_record_of_ten_bytes_is_blocked() {
    for_each_case(PROFILES, |&profile| {
        let (_, scenario) = start_scenario(profile, Strategy::Discard, PLAIN);
        produce_ten_byte_record(&scenario);
        scenario.apply().run().assert_exit_code(4).assert_error_contains("fence-leaks");
        assert_eq!(scenario.hooks.get_calls(), []);
        scenario.assert_only_topic(&scenario.source);
    });
}

for_strategies!(record_that_passes_the_fence_stops_the_delete: keep; long: discard);
fn record_that_passes_the_fence_stops_the_delete(strategy: Strategy) {
    let (_, mut scenario) = start_scenario(REDPANDA, strategy, PLAIN);
    produce_ten_byte_record(&scenario);
    scenario.set_plan_key("accept", "fence-leaks");

    let running = scenario.apply().spawn_frozen_at("before:delete");
    produce_ten_byte_record(&scenario);
    running.resume().wait().assert_exit_code(4).assert_error_contains("broken-seal");
    scenario.assert_source_active();
    scenario.apply_and_verify();
}
