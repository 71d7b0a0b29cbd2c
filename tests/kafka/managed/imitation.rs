//! The policy and the proxy enforce the profiles. If they did not, the other tests would pass as on stock Kafka.

use kafka_protocol::ResponseError::{self, InvalidConfig, PolicyViolation};
use kafka_protocol::messages::IncrementalAlterConfigsRequest;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};

use crate::support::service::{AIVEN, CONFLUENT_CLOUD, MSK_SERVERLESS, REDPANDA, Service};
use crate::support::{Kafka, Record, for_each_case, to_str_bytes};

fn set_topic_config(kafka: &Kafka, topic: &str, key: &str, value: &str) -> Option<ResponseError> {
    let config = AlterableConfig::default().with_name(to_str_bytes(key)).with_value(Some(to_str_bytes(value)));
    let resource = AlterConfigsResource::default().with_resource_type(2).with_resource_name(to_str_bytes(topic));
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![config])]);
    ResponseError::try_from_code(kafka.send_request(1, &request).responses[0].error_code)
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn profiles_reject_drop_and_clamp_config_changes() {
    const MAX: &str = "9223372036854775807";
    // The profile, the key and value to set, the expected error, and the expected override afterwards.
    let cases = [
        (CONFLUENT_CLOUD, "max.message.bytes", "8388608", None, Some("8388608")),
        (CONFLUENT_CLOUD, "max.message.bytes", "8388609", Some(PolicyViolation), None),
        (CONFLUENT_CLOUD, "compression.type", "gzip", None, None),
        (CONFLUENT_CLOUD, "cleanup.policy", "compact,delete", Some(InvalidConfig), None),
        (CONFLUENT_CLOUD, "confluent.topic.type", "other", None, Some("standard")),
        (MSK_SERVERLESS, "min.compaction.lag.ms", "1", Some(PolicyViolation), None),
        (MSK_SERVERLESS, "cleanup.policy", "compact", Some(InvalidConfig), None),
        (AIVEN, "cleanup.policy", "compact", Some(InvalidConfig), None),
        (AIVEN, "remote.storage.enable", "false", Some(InvalidConfig), Some("true")),
        (REDPANDA, "min.insync.replicas", "1", None, None),
        (REDPANDA, "message.timestamp.after.max.ms", MAX, None, Some("9223372036854")),
        (REDPANDA, "min.compaction.lag.ms", MAX, Some(PolicyViolation), None),
    ];
    for_each_case(cases, |&(profile, key, value, expected_error, expected_override)| {
        let kafka = Service::start(profile).kafka;
        let topic = kafka.create_unique_topic(profile.name, 1, &[]);
        assert_eq!(set_topic_config(&kafka, &topic, key, value), expected_error);
        kafka.wait_for_metadata_propagation();
        assert_eq!(kafka.get_topic_config(&topic).get(key).map(String::as_str), expected_override);
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn redpanda_profile_describes_configs_that_it_does_not_enforce() {
    let kafka = Service::start(REDPANDA).kafka;
    let config = [("cleanup.policy", "compact"), ("compression.type", "gzip"), ("max.message.bytes", "78")];
    let topic = kafka.create_unique_topic(REDPANDA.name, 1, &config);
    assert_eq!(Vec::from_iter(kafka.get_topic_config(&topic).into_values()), ["compact", "gzip", "78"]);
    kafka.produce(&topic, &[Record { key: None, ..Record::new("", "0123456789") }]);
    assert_eq!(kafka.read_records(&topic).len(), 1);
}
