//! The rules of each imitated service, with their sources. No rule was observed on a real service. A rule that is
//! marked as an assumption has no source, and is included because it is the more restrictive possibility.

use std::ops::RangeInclusive;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReplicationRule {
    /// The cluster has one broker, and requests are unchanged.
    Unrestricted,
    /// The cluster reports three brokers, and rejects a replication factor other than 3 or the default.
    RequiresThree,
    /// The cluster reports three brokers, rejects replica assignments, and replaces any replication factor with 3.
    ForcesThree,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CleanupPolicyRule {
    Mutable,
    CreateOnly,
    /// `delete` cannot become `compact,delete` in one request.
    NoDeleteToCompactDelete,
    /// A topic that is created without `compact` gets `remote.storage.enable=true`, and cannot be compacted later.
    TieredUnlessCompacted,
}

/// The broker's policy enforces the first three fields, so a test's variant of a profile can change only the others.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    /// The prefix of the topic names. It contains no `-`.
    pub name: &'static str,
    /// `None` allows every key.
    pub editable_keys: Option<&'static [&'static str]>,
    pub value_ranges: &'static [(&'static str, RangeInclusive<i64>)],

    /// Whether a key outside `editable_keys` is dropped without an error, before the policy can reject it.
    pub drops_non_editable_keys: bool,
    /// Dropped without an error.
    pub dropped_keys: &'static [&'static str],
    /// Upper limits to which CreateTopics reduces a value without an error.
    pub create_clamps: &'static [(&'static str, i64)],
    /// The same for IncrementalAlterConfigs.
    pub alter_clamps: &'static [(&'static str, i64)],
    /// Stored and described, but without effect.
    pub unenforced_keys: &'static [&'static str],
    /// Described as read-only overrides of every topic.
    pub vendor_configs: &'static [(&'static str, &'static str)],
    pub cleanup_policy_rule: CleanupPolicyRule,
    pub replication_rule: ReplicationRule,
    pub reports_authorized_operations: bool,
    /// If false, deleting an override passes `validate_only` and then fails. No service is known to do this. It
    /// represents any failure that only a real request reveals.
    pub allows_override_deletion: bool,
}

impl Profile {
    /// The overrides that a topic has in addition to the `config` with which it is created.
    pub fn list_added_configs(&self, config: &[(&str, &str)]) -> Vec<(&'static str, &'static str)> {
        let is_compacted = config.iter().any(|&(key, value)| key == "cleanup.policy" && value.contains("compact"));
        let is_tiered = self.cleanup_policy_rule == CleanupPolicyRule::TieredUnlessCompacted && !is_compacted;
        self.vendor_configs.iter().copied().chain(is_tiered.then_some(("remote.storage.enable", "true"))).collect()
    }
}

pub const APACHE_KAFKA: Profile = Profile {
    name: "stock",
    editable_keys: None,
    value_ranges: &[],
    drops_non_editable_keys: false,
    dropped_keys: &[],
    create_clamps: &[],
    alter_clamps: &[],
    unenforced_keys: &[],
    vendor_configs: &[],
    cleanup_policy_rule: CleanupPolicyRule::Mutable,
    replication_rule: ReplicationRule::Unrestricted,
    reports_authorized_operations: true,
    allows_override_deletion: true,
};

pub const CONFLUENT_CLOUD: Profile = Profile {
    name: "confluent",
    // `editableTopicSettings` in github.com/confluentinc/terraform-provider-confluent,
    // internal/provider/resource_kafka_topic.go, without the keys that Apache Kafka 4 lacks.
    // https://docs.confluent.io/cloud/current/topics/manage.html confirms that `compression.type` is not editable.
    editable_keys: Some(&[
        "cleanup.policy",
        "delete.retention.ms",
        "max.compaction.lag.ms",
        "max.message.bytes",
        "message.timestamp.after.max.ms",
        "message.timestamp.before.max.ms",
        "message.timestamp.type",
        "min.compaction.lag.ms",
        "min.insync.replicas",
        "retention.bytes",
        "retention.ms",
        "segment.bytes",
        "segment.ms",
    ]),
    value_ranges: &[
        // https://docs.confluent.io/cloud/current/topics/manage.html
        ("delete.retention.ms", 0..=60_566_400_000),
        // The broker's error in https://github.com/confluentinc/ccloud-tools/issues/5, from 2019.
        ("max.message.bytes", 0..=8_388_608),
        // The broker's error in https://github.com/thingsboard/thingsboard/issues/8861, from 2023.
        ("segment.bytes", 52_428_800..=i64::MAX),
    ],
    // A user's report about `min.cleanable.dirty.ratio`: https://github.com/michelin/ns4kafka/issues/377. That it
    // applies to `compression.type` too is an assumption.
    drops_non_editable_keys: true,
    // `ignoredTopicSettings` in resource_kafka_topic.go, as above.
    vendor_configs: &[("confluent.topic.type", "standard")],
    // https://docs.confluent.io/cloud/current/topics/manage.html, and https://github.com/michelin/ns4kafka/issues/621
    // for the error code.
    cleanup_policy_rule: CleanupPolicyRule::NoDeleteToCompactDelete,
    // The broker's error in https://github.com/confluentinc/ksql/issues/3942.
    replication_rule: ReplicationRule::RequiresThree,
    ..APACHE_KAFKA
};

/// The keys, the range and the cleanup policy rule are from
/// https://docs.aws.amazon.com/msk/latest/developerguide/serverless-config.html.
pub const MSK_SERVERLESS: Profile = Profile {
    name: "msk",
    editable_keys: Some(&[
        "cleanup.policy",
        "compression.type",
        "max.message.bytes",
        "message.timestamp.difference.max.ms",
        "message.timestamp.type",
        "retention.bytes",
        "retention.ms",
    ]),
    value_ranges: &[("max.message.bytes", 0..=8_388_608)],
    cleanup_policy_rule: CleanupPolicyRule::CreateOnly,
    // An assumption.
    replication_rule: ReplicationRule::ForcesThree,
    // An assumption.
    reports_authorized_operations: false,
    ..APACHE_KAFKA
};

/// The compaction rules of [`MSK_SERVERLESS`] alone, so that a test can set `segment.ms` to make the broker compact.
pub const NO_COMPACTION_LAG: Profile = Profile {
    name: "nolag",
    value_ranges: &[("min.compaction.lag.ms", 0..=0)],
    cleanup_policy_rule: CleanupPolicyRule::CreateOnly,
    ..APACHE_KAFKA
};

/// Classic topics with managed remote storage. The paths are in github.com/aiven/inkless at 4caf4ca8f1.
pub const AIVEN: Profile = Profile {
    name: "aiven",
    // metadata/src/main/java/org/apache/kafka/controller/ClassicTopicRemoteStorageForceCreateTopicInterceptor.java,
    // and `validateRemoteStorageRequiresDeleteCleanupPolicy` in
    // storage/src/main/java/org/apache/kafka/storage/internals/log/LogConfig.java.
    cleanup_policy_rule: CleanupPolicyRule::TieredUnlessCompacted,
    ..APACHE_KAFKA
};

/// `max_serializable_ms` in Redpanda's src/v/serde/rw/chrono.h: `i64::MAX` nanoseconds.
const REDPANDA_MAX_DURATION_MS: i64 = i64::MAX / 1_000_000;

/// The paths are under src/v in github.com/redpanda-data/redpanda at d99448713f.
pub const REDPANDA: Profile = Profile {
    name: "redpanda",
    value_ranges: &[
        // `batch_max_bytes_limits` in kafka/server/handlers/topics/validators.h, with the default of
        // `kafka_max_message_size_upper_limit_bytes` in config/configuration.cc.
        ("max.message.bytes", 1..=104_857_600),
        // kafka/server/handlers/incremental_alter_configs.cc validates these two, and does not clamp them.
        ("min.compaction.lag.ms", 0..=REDPANDA_MAX_DURATION_MS),
        ("max.compaction.lag.ms", 1..=REDPANDA_MAX_DURATION_MS),
    ],
    // `allowlist_topic_noop_confs` in kafka/server/handlers/topics/types.h.
    dropped_keys: &[
        "file.delete.delay.ms",
        "flush.messages",
        "follower.replication.throttled.replicas",
        "index.interval.bytes",
        "leader.replication.throttled.replicas",
        "message.downconversion.enable",
        "message.format.version",
        "message.timestamp.difference.max.ms",
        "min.insync.replicas",
        "preallocate",
        "segment.index.bytes",
        "segment.jitter.ms",
        "unclean.leader.election.enable",
    ],
    // `clamp_to_duration_max` in kafka/server/handlers/topics/types.cc.
    create_clamps: &[
        ("max.compaction.lag.ms", REDPANDA_MAX_DURATION_MS),
        ("message.timestamp.after.max.ms", REDPANDA_MAX_DURATION_MS),
        ("message.timestamp.before.max.ms", REDPANDA_MAX_DURATION_MS),
        ("min.compaction.lag.ms", REDPANDA_MAX_DURATION_MS),
    ],
    // `clamp_to_duration_max` in kafka/server/handlers/incremental_alter_configs.cc.
    alter_clamps: &[
        ("message.timestamp.after.max.ms", REDPANDA_MAX_DURATION_MS),
        ("message.timestamp.before.max.ms", REDPANDA_MAX_DURATION_MS),
    ],
    unenforced_keys: &[
        // kafka/server/handlers/produce.cc and produce_validation.cc do not require a key. To accept keyless records,
        // the test broker must use `cleanup.policy=delete`, so this profile never compacts.
        "cleanup.policy",
        // `kafka_produce_enable_batch_compression` in config/configuration.cc is true by default on a new cluster, and
        // false on one that an earlier release created. This profile is the latter.
        "compression.type",
    ],
    ..APACHE_KAFKA
};
