//! Every rule about configs: which ones the controller accepts, what brokers report, and what they enforce.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

use super::KafkaResult;
use super::batch::{Batch, Compression};

pub type ConfigOverrides = BTreeMap<String, String>;

/// The gzip header and trailer, and the framing of one deflate block. Tiny records do not compress.
const GZIP_OVERHEAD: usize = 20;

enum ValueType {
    Integer { min: i64 },
    OneOf(&'static [&'static str]),
}

/// The topic configs that the model knows, each with its default.
const TOPIC_CONFIGS: &[(&str, &str, ValueType)] = &[
    ("cleanup.policy", "delete", ValueType::OneOf(&["delete", "compact", "compact,delete"])),
    ("compression.type", "producer", ValueType::OneOf(&["producer", "uncompressed", "gzip", "lz4", "zstd"])),
    ("delete.retention.ms", "86400000", ValueType::Integer { min: 0 }),
    ("flush.ms", "9223372036854775807", ValueType::Integer { min: 0 }),
    ("max.message.bytes", "1048588", ValueType::Integer { min: 0 }),
    ("message.timestamp.after.max.ms", "3600000", ValueType::Integer { min: 0 }),
    ("message.timestamp.before.max.ms", "9223372036854775807", ValueType::Integer { min: 0 }),
    ("message.timestamp.type", "CreateTime", ValueType::OneOf(&["CreateTime", "LogAppendTime"])),
    ("min.insync.replicas", "1", ValueType::Integer { min: 1 }),
    ("retention.bytes", "-1", ValueType::Integer { min: i64::MIN }),
    ("retention.ms", "604800000", ValueType::Integer { min: -1 }),
    ("segment.bytes", "1073741824", ValueType::Integer { min: 1 << 20 }),
];

pub const BROKER_CONFIGS: &[(&str, &str)] =
    &[("auto.create.topics.enable", "true"), ("delete.topic.enable", "true"), ("log.retention.hours", "168")];

/// Overrides that the controller has accepted.
#[derive(Clone, Default)]
pub struct TopicConfig {
    pub overrides: ConfigOverrides,
}

impl TopicConfig {
    /// The controller's check of a new topic's configs. Contract: `invalid_configs_are_refused`.
    pub fn create(overrides: ConfigOverrides) -> KafkaResult<Self> {
        let is_valid = |(key, value): (&String, &String)| {
            TOPIC_CONFIGS.iter().find(|(known, ..)| known == key).is_some_and(|(.., value_type)| match value_type {
                ValueType::Integer { min } => value.parse().is_ok_and(|number: i64| number >= *min),
                ValueType::OneOf(values) => values.contains(&value.as_str()),
            })
        };
        if overrides.iter().all(is_valid) { Ok(Self { overrides }) } else { Err(ResponseError::InvalidConfig) }
    }

    /// The controller's check of a change. `None` removes an override. Contract: `config_changes_are_incremental`.
    pub fn alter<'a>(&self, changes: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> KafkaResult<Self> {
        let mut overrides = self.overrides.clone();
        for (key, value) in changes {
            match value {
                Some(value) => overrides.insert(key.into(), value.into()),
                None => overrides.remove(key),
            };
        }
        Self::create(overrides)
    }

    /// Each config's key and default, and its override if it has one.
    pub fn list_entries(&self) -> impl Iterator<Item = (&'static str, &'static str, Option<&String>)> {
        TOPIC_CONFIGS.iter().map(|&(key, default, _)| (key, default, self.overrides.get(key)))
    }

    fn get_value(&self, key: &str) -> &str {
        let get_default = || TOPIC_CONFIGS.iter().find(|(known, ..)| *known == key).expect("the key is listed").1;
        self.overrides.get(key).map_or_else(|| get_default(), String::as_str)
    }

    /// Contract: `log_append_time_replaces_timestamps`.
    pub fn uses_log_append_time(&self) -> bool {
        self.get_value("message.timestamp.type") == "LogAppendTime"
    }

    /// A partition leader's checks, in Kafka's order.
    /// Contracts: `fence_refuses_the_smallest_record`, `compacted_topic_checks_size_before_key`.
    pub fn validate_batch(&self, batch: &Batch) -> KafkaResult<()> {
        let max_size: usize = self.get_value("max.message.bytes").parse().expect("the controller validated it");
        if batch.bytes.len() > max_size {
            return Err(ResponseError::MessageTooLarge);
        }
        if self.get_value("cleanup.policy").contains("compact")
            && batch.decode_records().iter().any(|record| record.key.is_none())
        {
            return Err(ResponseError::InvalidRecord);
        }
        // The model checks the size after recompression, but stores the batch as it was sent.
        let is_recompressed =
            self.get_value("compression.type") == "gzip" && batch.get_compression() == Compression::None;
        if is_recompressed && batch.bytes.len() + GZIP_OVERHEAD > max_size {
            return Err(ResponseError::MessageTooLarge);
        }
        Ok(())
    }
}
