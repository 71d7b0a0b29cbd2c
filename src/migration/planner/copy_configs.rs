//! The least config changes that make a topic a copy destination, with alternatives for clusters that refuse some.

use std::collections::BTreeMap;

use crate::applications::fence::ConfigFence;
use crate::kafka::{Config, ConfigChanges};
use crate::migration::model::{Compaction, ConfigPlan, CopyConfig};
use crate::plan::Plan;

pub const SIZE_LIMIT_KEY: &str = "max.message.bytes";
/// Kafka's default `socket.request.max.bytes`.
const MAX_SIZE_LIMIT: u64 = 100 << 20;
const DEFAULT_SIZE_LIMIT: u64 = 1_048_588;
const PAST_LIMIT_KEY: &str = "message.timestamp.before.max.ms";
const FUTURE_LIMIT_KEY: &str = "message.timestamp.after.max.ms";
/// Kafka 3's single limit for both directions.
const DIFFERENCE_LIMIT_KEY: &str = "message.timestamp.difference.max.ms";
/// Kafka 3 treats the largest value of the two newer limits as unset, and applies the older one.
const UNLIMITED_MS: i64 = i64::MAX - 1;
/// 292 years: the most that a broker which counts nanoseconds accepts. It counts as no limit.
const HUGE_MS: i64 = i64::MAX / 1_000_000;

/// The topic configs of Apache Kafka 3.6 to 4.4. Any other key is a vendor's.
#[rustfmt::skip]
const APACHE_KAFKA_KEYS: &[&str] = &[
    "cleanup.policy", "compression.", "delete.retention.ms", "file.delete.delay.ms", "flush.", "follower.replication.",
    "index.interval.bytes", "leader.replication.", "local.retention.", "max.compaction.lag.ms", "max.decompressed.",
    "max.message.bytes", "message.", "min.cleanable.dirty.ratio", "min.compaction.lag.ms", "min.insync.replicas",
    "preallocate", "remote.", "retention.", "segment.", "unclean.leader.election.enable",
];

pub fn is_vendor_key(key: &str) -> bool {
    !APACHE_KAFKA_KEYS.iter().any(|prefix| key.starts_with(prefix))
}

pub fn is_huge_duration(value: &str) -> bool {
    value.parse().is_ok_and(|ms: i64| ms >= HUGE_MS)
}

/// The values in force on a topic, for every key that the cluster shows. `None` is an unknown broker default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EffectiveConfig(BTreeMap<String, Option<String>>);

impl EffectiveConfig {
    pub fn from_source(source: &Config) -> Self {
        Self(source.effective.iter().map(|(key, value)| (key.clone(), Some(value.clone()))).collect())
    }

    pub fn from_target(source: &Config, plan: &Plan) -> Self {
        let mut config = Self::from_source(source);
        let omitted = plan.target.omit.iter().filter(|key| source.overrides.contains_key(*key));
        config.0.extend(omitted.map(|key| (key.clone(), None)));
        config.0.extend(plan.target.config.iter().map(|(key, value)| (key.clone(), Some(value.clone()))));
        config
    }

    pub fn get_value(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_deref()
    }

    fn get_number(&self, key: &str) -> Option<i64> {
        self.get_value(key)?.parse().ok()
    }

    /// Whether the cluster has `key`, and its value is unknown or fails `is_sufficient`.
    fn needs_change(&self, key: &str, is_sufficient: impl Fn(&str) -> bool) -> bool {
        self.0.get(key).is_some_and(|value| !value.as_deref().is_some_and(is_sufficient))
    }

    fn has_time_limit(&self, key: &str) -> bool {
        self.needs_change(key, is_huge_duration)
    }

    pub fn get_size_limit(&self) -> u64 {
        self.get_number(SIZE_LIMIT_KEY).map_or(DEFAULT_SIZE_LIMIT, i64::unsigned_abs)
    }

    /// How far ahead of the broker's clock a record's timestamp may be, if that is limited.
    pub fn get_future_limit_ms(&self) -> Option<i64> {
        self.get_number(FUTURE_LIMIT_KEY).filter(|&ms| ms < HUGE_MS)
    }

    /// A batch cannot be larger than a segment.
    pub fn build_size_changes(&self, size_limit: u64) -> ConfigChanges {
        let is_large_enough = |value: &str| value.parse().is_ok_and(|bytes: u64| bytes >= size_limit);
        let changes = [(SIZE_LIMIT_KEY, Some(size_limit.to_string())), ("segment.bytes", None)].into_iter();
        let needed = changes.filter(|(key, _)| self.needs_change(key, is_large_enough));
        needed.map(|(key, value)| (key.into(), value)).collect()
    }

    /// Overrides for the keys of `fence`, which change no value in force.
    ///
    /// A broker that replays a topic's creation and deletion together, as after a restart, gives that topic's overrides
    /// to the next one of its name. The controller lacks them, so only a key that was set again can be deleted.
    pub fn build_fence_key_overrides(&self, fence: ConfigFence) -> ConfigChanges {
        let get_value = |key: &str| match key {
            SIZE_LIMIT_KEY => self.get_size_limit().to_string(),
            _ => self.get_value(key).unwrap_or("producer").to_owned(),
        };
        fence.configs().iter().map(|&(key, _)| (key.into(), Some(get_value(key)))).collect()
    }

    /// Alternatives, in order of preference. Records age, so any limit on the past is removed.
    pub fn list_timestamp_changes(&self, removes_future_limit: bool) -> Vec<ConfigChanges> {
        let has_old_limit = self.has_time_limit(DIFFERENCE_LIMIT_KEY);
        let keys = [
            (PAST_LIMIT_KEY, has_old_limit || self.has_time_limit(PAST_LIMIT_KEY)),
            (FUTURE_LIMIT_KEY, has_old_limit || (removes_future_limit && self.has_time_limit(FUTURE_LIMIT_KEY))),
        ];
        let needed = keys.into_iter().filter(|(_, is_needed)| *is_needed);
        let by_new_keys = needed.map(|(key, _)| (key.into(), Some(UNLIMITED_MS.to_string()))).collect();
        let by_old_key = has_old_limit.then(|| [(DIFFERENCE_LIMIT_KEY.into(), Some(i64::MAX.to_string()))].into());
        [by_new_keys].into_iter().chain(by_old_key).collect()
    }

    /// The changes with which this topic admits every timestamp that `other` admits now.
    pub fn build_future_limit_changes(&self, other: &Self) -> ConfigChanges {
        let [limit_ms, other_limit_ms] = [self, other].map(|config| config.get_future_limit_ms().unwrap_or(HUGE_MS));
        let change = (limit_ms < other_limit_ms).then(|| (FUTURE_LIMIT_KEY.into(), Some(UNLIMITED_MS.to_string())));
        change.into_iter().collect()
    }

    /// Alternatives, in order of preference, that hold off compaction and retention and keep timestamps.
    pub fn list_cleanup_configs(&self) -> Vec<CopyConfig> {
        let set = |pairs: &[(&str, &str)]| {
            let needed = pairs.iter().filter(|(key, value)| self.needs_change(key, |current| current == *value));
            ConfigChanges::from_iter(needed.map(|&(key, value)| (key.into(), Some(value.into()))))
        };
        let build = |compaction, deletes_by_age: bool, pairs: &[(&str, &str)]| {
            let mut changes = set(pairs);
            changes.extend(set(&[("message.timestamp.type", "CreateTime")]));
            if deletes_by_age {
                changes.extend(set(&[("retention.ms", "-1"), ("retention.bytes", "-1")]));
            }
            CopyConfig { changes, compaction }
        };
        if !self.needs_change("cleanup.policy", |policy| !policy.contains("compact")) {
            return vec![build(Compaction::Disabled, true, &[])];
        }
        let deletes_by_age = self.needs_change("cleanup.policy", |policy| !policy.contains("delete"));
        // The lag counts from a record's timestamp, so only a huge one protects old records.
        let mut postponed = build(Compaction::Postponed, deletes_by_age, &[]);
        let max_lag_key = Some("max.compaction.lag.ms").filter(|key| self.has_time_limit(key));
        let lag_keys = ["min.compaction.lag.ms"].into_iter().chain(max_lag_key);
        postponed.changes.extend(lag_keys.map(|key| (key.into(), Some(HUGE_MS.to_string()))));
        let disabled = build(Compaction::Disabled, true, &[("cleanup.policy", "delete")]);
        vec![disabled, postponed, build(Compaction::Active, deletes_by_age, &[])]
    }
}

/// Size limits for copy destinations, in order of preference. The margin is for records that compress worse in the copy.
/// The last is `required`, for a source whose limit is the cluster's maximum.
pub fn list_size_limits(required: u64, largest_record_bytes: u64) -> Vec<u64> {
    let limits = [2 * required.max(largest_record_bytes), required + required / 8, required];
    let mut limits = Vec::from(limits.map(|limit| limit.min(MAX_SIZE_LIMIT).max(required)));
    limits.dedup();
    limits
}

/// Limits above `current`, in order of preference: the next power of two, then ever smaller steps towards it. A cluster's
/// maximum is usually a multiple of 1 MiB, which repeated calls reach exactly.
pub fn list_higher_size_limits(current: u64) -> Vec<u64> {
    let round_up = |shift: u32| (((current >> shift) + 1) << shift).min(MAX_SIZE_LIMIT);
    let limits = (16..=current.max(DEFAULT_SIZE_LIMIT).ilog2()).rev().map(round_up);
    let mut limits = Vec::from_iter(limits.filter(|&limit| limit > current));
    limits.dedup();
    limits
}

impl ConfigPlan {
    /// The same plan, for copies of larger records.
    pub fn with_size_limit(&self, size_limit: u64, has_small_segments: bool) -> Self {
        let mut plan = Self { size_limit, ..self.clone() };
        for config in [&mut plan.staging, &mut plan.target, &mut plan.source] {
            config.changes.insert(SIZE_LIMIT_KEY.into(), Some(size_limit.to_string()));
            config.changes.extend(has_small_segments.then(|| ("segment.bytes".into(), None)));
        }
        plan
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    fn create_config(pairs: &[(&str, &str)]) -> EffectiveConfig {
        EffectiveConfig(pairs.iter().map(|&(key, value)| (key.into(), Some(value.into()))).collect())
    }

    #[test]
    fn default_topic_needs_only_size_and_retention_changes() {
        let config = create_config(&[
            ("cleanup.policy", "delete"),
            ("retention.ms", "604800000"),
            ("retention.bytes", "-1"),
            ("segment.bytes", "1073741824"),
            ("message.timestamp.type", "CreateTime"),
            (SIZE_LIMIT_KEY, "1048588"),
            (PAST_LIMIT_KEY, "9223372036854775807"),
            (FUTURE_LIMIT_KEY, "3600000"),
        ]);
        let list_keys = |changes: &ConfigChanges| Vec::from_iter(changes.keys().cloned());
        assert_eq!(list_keys(&config.build_size_changes(2_097_176)), [SIZE_LIMIT_KEY]);
        assert!(config.build_size_changes(1_048_588).is_empty());
        assert_eq!(config.list_timestamp_changes(false), [ConfigChanges::new()]);
        assert_eq!(list_keys(&config.list_timestamp_changes(true)[0]), [FUTURE_LIMIT_KEY]);
        let cleanup_configs = config.list_cleanup_configs();
        assert_eq!(Vec::from_iter(cleanup_configs.iter().map(|config| list_keys(&config.changes))), [["retention.ms"]]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded_config())]

        #[test]
        fn every_cleanup_alternative_disables_retention_and_reports_compaction(
            policy in select(&["delete", "compact", "compact,delete", "delete, compact"][..]),
            retention_ms in select(&["-1", "1000"][..]),
            retention_bytes in select(&["-1", "1000"][..]),
        ) {
            let config = create_config(&[("cleanup.policy", policy), ("retention.ms", retention_ms), ("retention.bytes", retention_bytes)]);
            for CopyConfig { changes, compaction } in config.list_cleanup_configs() {
                let mut changed = config.clone();
                changed.0.extend(changes);
                let policy = changed.get_value("cleanup.policy").unwrap();
                let is_unlimited = ["retention.ms", "retention.bytes"].iter().all(|key| changed.get_value(key) == Some("-1"));
                prop_assert!(is_unlimited || !policy.contains("delete"));
                prop_assert_eq!(policy.contains("compact"), compaction != Compaction::Disabled);
                prop_assert_eq!(changed.get_number("min.compaction.lag.ms") == Some(HUGE_MS), compaction == Compaction::Postponed);
            }
        }

        #[test]
        fn size_limits_descend_to_the_required_one(required in 1..2 * MAX_SIZE_LIMIT, largest in 0..2 * MAX_SIZE_LIMIT) {
            let limits = list_size_limits(required, largest);
            prop_assert!(limits.is_sorted_by(|left, right| left > right) && limits.last() == Some(&required));
            prop_assert!(limits[0] <= MAX_SIZE_LIMIT.max(required));
        }
    }

    #[test]
    fn repeated_raises_reach_the_maximum_of_the_cluster() {
        for maximum in [8 << 20, 20 << 20, MAX_SIZE_LIMIT] {
            let raise = |&limit: &u64| list_higher_size_limits(limit).into_iter().find(|&limit| limit <= maximum);
            let limits = Vec::from_iter(std::iter::successors(Some(2 * DEFAULT_SIZE_LIMIT), raise));
            assert!(limits.last() == Some(&maximum) && limits.len() < 9, "{limits:?}");
        }
    }
}
