//! Topic configs: what the controller accepts, and what brokers enforce.

use kafka_protocol::ResponseError::{InvalidConfig, InvalidRecord, MessageTooLarge, SecurityDisabled};
use kafka_protocol::messages::DescribeAclsRequest;

use super::session::{TIMESTAMP_MS, create_batch, parse_error_code};
use super::{Session, declare_contracts, wait_until};
use crate::cluster::batch::{Batch, ProducerStamp};
use crate::cluster::config::TopicConfig;

declare_contracts!(
    invalid_configs_are_refused,
    config_changes_are_incremental,
    defaults_match_the_model,
    fence_refuses_the_smallest_record,
    compacted_topic_checks_size_before_key,
    log_append_time_replaces_timestamps,
);

async fn invalid_configs_are_refused(session: &Session) {
    let invalid = [("no.such.key", "1"), ("retention.ms", "-2"), ("retention.ms", "soon"), ("compression.type", "rar")];
    for config in invalid {
        assert_eq!(session.request_creation(1, &[config], false).await, Err(InvalidConfig), "{config:?}");
    }
    session.create_topic(&[]).await;
    for (key, value) in invalid {
        assert_eq!(session.alter_config(&[(key, Some(value))], false).await, Err(InvalidConfig), "{key}={value}");
    }
}

async fn config_changes_are_incremental(session: &Session) {
    session.create_topic(&[("flush.ms", "5")]).await;
    session.alter_config(&[("flush.ms", None), ("retention.bytes", Some("7"))], false).await.unwrap();
    let expected =
        [("retention.bytes", "7"), ("retention.ms", "-1")].map(|(key, value)| (key.into(), value.into())).into();
    wait_until("the overrides have changed", async || session.fetch_overrides().await == expected).await;
}

async fn defaults_match_the_model(session: &Session) {
    session.create_topic(&[]).await;
    let configs = session.describe_configs().await;
    // The first is overridden, and Kafka 3 has no limit for the second.
    let is_compared = |key: &str| !["retention.ms", "message.timestamp.after.max.ms"].contains(&key);
    for (key, default, _) in TopicConfig::default().list_entries().filter(|(key, ..)| is_compared(key)) {
        let config = configs.iter().find(|config| config.name == *key);
        assert_eq!(config.and_then(|config| config.value.as_deref()), Some(default), "{key}");
    }
    let any_acl = DescribeAclsRequest::default().with_resource_type_filter(1).with_operation(1).with_permission_type(1);
    assert_eq!(parse_error_code(session.send(any_acl).await.error_code), Err(SecurityDisabled));
}

async fn fence_refuses_the_smallest_record(session: &Session) {
    session.create_topic(&[("max.message.bytes", "78")]).await;
    assert_eq!(session.produce_record(None, 10).await, Ok(0), "the size limit alone admits 10 bytes");
    assert_eq!(session.produce_record(None, 11).await, Err(MessageTooLarge));
    session.alter_config(&[("compression.type", Some("gzip"))], false).await.unwrap();
    wait_until("an empty record is refused", async || session.produce_record(None, 0).await == Err(MessageTooLarge))
        .await;
}

async fn compacted_topic_checks_size_before_key(session: &Session) {
    session.create_topic(&[("cleanup.policy", "compact"), ("max.message.bytes", "128")]).await;
    assert_eq!(session.produce_record(None, 68).await, Err(MessageTooLarge));
    assert_eq!(session.produce_record(None, 52).await, Err(InvalidRecord));
    assert_eq!(session.produce_record(Some("key"), 1).await, Ok(0));
}

async fn log_append_time_replaces_timestamps(session: &Session) {
    let topic_id = session.create_topic(&[("message.timestamp.type", "LogAppendTime")]).await;
    let response = session.send_produce_request(0, &create_batch(None, 1, ProducerStamp::NON_IDEMPOTENT)).await;
    let batch = Batch { bytes: session.fetch_partition(topic_id, 0, 0, 0).await.unwrap().records.unwrap() };
    assert!(batch.has_valid_checksum());
    assert!(response.log_append_time_ms > TIMESTAMP_MS);
    assert_eq!(batch.decode_records()[0].timestamp_ms, response.log_append_time_ms);
}
