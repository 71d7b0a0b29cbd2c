//! The partition count, replication factor and config of each topic that the tool creates.

use std::collections::BTreeSet;

use crate::kafka::{Config, ConfigChanges, ConfigOverrides, NewTopic, Topic};
use crate::migration::model::{Compaction, CopyPhase, Role, TopicSpec, TopicState};
use crate::plan::{Fence, Plan};

impl TopicSpec {
    pub fn from_topic(topic: &Topic, config: &Config) -> Self {
        Self {
            partitions: topic.partition_count(),
            replication_factor: topic.replication_factor(),
            configs: config.overrides.clone(),
        }
    }

    /// The final spec of this source's target.
    pub fn to_target(&self, plan: &Plan) -> Self {
        let mut configs = self.configs.clone();
        // These list the replicas of partitions that the target does not have.
        configs.retain(|key, _| !plan.target.omit.contains(key) && !key.ends_with(".replication.throttled.replicas"));
        configs.extend(plan.target.config.clone());
        let replication_factor = plan.target.replication_factor.map_or(self.replication_factor, u16::from);
        Self { partitions: plan.partitions, replication_factor, configs }
    }

    pub fn without_keys<'a>(&self, keys: impl IntoIterator<Item = &'a String>) -> Self {
        self.with_changes(&keys.into_iter().map(|key| (key.clone(), None)).collect())
    }

    pub fn with_changes(&self, changes: &ConfigChanges) -> Self {
        let mut spec = self.clone();
        for (key, value) in changes.clone() {
            match value {
                Some(value) => spec.configs.insert(key, value),
                None => spec.configs.remove(&key),
            };
        }
        spec
    }

    /// The changes that give this spec's configs to a topic that has `current`.
    pub fn diff_configs(&self, current: &ConfigOverrides) -> ConfigChanges {
        self.select_configs(
            current.keys().chain(self.configs.keys()).filter(|key| current.get(*key) != self.configs.get(*key)),
        )
    }

    /// The changes that give each of `keys` this spec's value, or remove it.
    pub fn select_configs<'a>(&self, keys: impl IntoIterator<Item = &'a String>) -> ConfigChanges {
        keys.into_iter().map(|key| (key.clone(), self.configs.get(key).cloned())).collect()
    }

    /// The keys that the cluster added, dropped or changed, if it gave a topic with this spec `actual` overrides.
    pub fn list_adjusted_keys(&self, actual: &ConfigOverrides) -> BTreeSet<String> {
        let is_adjusted = |key: &&String| match (self.configs.get(*key), actual.get(*key)) {
            (Some(requested), Some(actual)) => !is_same_config_value(requested, actual),
            _ => true,
        };
        self.configs.keys().chain(actual.keys()).filter(is_adjusted).cloned().collect()
    }

    pub fn to_new_topic(&self, name: &str) -> NewTopic {
        NewTopic {
            name: name.into(),
            partitions: self.partitions,
            replication_factor: self.replication_factor,
            configs: self.configs.clone(),
            replica_assignment: Vec::new(),
        }
    }
}

/// Brokers normalize values: `compact, delete` loses its space, and `.5` becomes `0.5`.
pub fn is_same_config_value(left: &str, right: &str) -> bool {
    let normalize = |value: &str| {
        let mut items = Vec::from_iter(value.split(',').map(|item| item.trim().to_lowercase()));
        items.sort();
        items
    };
    left.parse::<f64>().is_ok_and(|number| right.parse() == Ok(number)) || normalize(left) == normalize(right)
}

impl TopicState {
    /// What a client can request of the source's spec.
    pub fn get_source_spec(&self) -> TopicSpec {
        self.source.without_keys(&self.config_plan.omitted_keys)
    }

    /// The target's final spec.
    pub fn get_target_spec(&self, plan: &Plan) -> TopicSpec {
        self.get_source_spec().to_target(plan)
    }

    pub fn get_staging_spec(&self, plan: &Plan) -> TopicSpec {
        self.get_target_spec(plan).with_changes(&self.config_plan.staging.changes)
    }

    /// How a topic with the final spec `spec` is created under the source's name. Unless the tool must copy into it, it
    /// is already fenced, so that an unexpected producer cannot write to it.
    pub fn build_recreated_spec(&self, spec: &TopicSpec, copy_changes: &ConfigChanges) -> TopicSpec {
        match self.spec.fence {
            _ if self.has_created_staging() => spec.with_changes(copy_changes),
            Fence::Config => spec.with_changes(&self.config_plan.fence.build_fence_changes()),
            Fence::Acl | Fence::None => spec.clone(),
        }
    }

    /// The changes with which `open` gives the topic in `role` its final config.
    pub fn list_open_changes(&self, role: Role, plan: &Plan) -> ConfigChanges {
        let source = self.get_source_spec();
        let created = self.get_instance(role).and_then(|instance| instance.requested_spec.as_ref()).unwrap_or(&source);
        // A rebuilt source has the plan's `[target]` only if the broker refused its own config.
        let copy_keys = self.config_plan.source.changes.keys();
        let has_source_config = role == Role::Rebuilt
            && self.build_recreated_spec(&source, &self.config_plan.source.changes).without_keys(copy_keys.clone())
                == created.without_keys(copy_keys);
        let expected = if has_source_config { source.clone() } else { self.get_target_spec(plan) };
        let mut changes = expected.diff_configs(&created.configs);
        // `copy-history` may have raised the size limit of a new name since its creation.
        if self.has_new_name() {
            changes.extend(expected.select_configs(self.config_plan.target.changes.keys()));
        }
        changes
    }

    /// Whether the cleaner may remove records that `phase` has written.
    pub fn may_compact_destination(&self, phase: CopyPhase) -> bool {
        let (target, source) = (self.config_plan.target.compaction, self.config_plan.source.compaction);
        match self.get_copy_route(phase).1 {
            Role::Target => target == Compaction::Active,
            Role::Source => source == Compaction::Active,
            Role::Rebuilt => [target, source].contains(&Compaction::Active),
            Role::Staging | Role::Conflicting => false,
        }
    }

    /// Whether the history is copied, now or later, into a topic that refuses records without a key.
    pub fn requires_keyed_history(&self) -> bool {
        self.config_plan.target.compaction != Compaction::Disabled
            || (self.is_recreated() && self.config_plan.source.compaction != Compaction::Disabled)
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;

    use proptest::collection::btree_map;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    fn generate_key() -> impl Strategy<Value = String> {
        select(&["cleanup.policy", "max.message.bytes", "compression.type", "segment.bytes"][..]).prop_map(String::from)
    }

    proptest! {
        #![proptest_config(crate::testing::seeded_config())]

        #[test]
        fn diff_and_selection_each_revert_any_changes(
            configs in btree_map(generate_key(), "78|gzip|1000000", 0..4),
            changes in btree_map(generate_key(), prop::option::of("78|gzip|delete"), 0..4),
        ) {
            let expected = TopicSpec { partitions: NonZeroU32::MIN, replication_factor: 1, configs };
            let changed = expected.with_changes(&changes);
            prop_assert_eq!(&changed.with_changes(&expected.diff_configs(&changed.configs)), &expected);
            prop_assert_eq!(&changed.with_changes(&expected.select_configs(changes.keys())), &expected);
        }
    }

    #[test]
    fn normalized_values_are_the_same() {
        for (left, right) in [("delete, Compact", "compact,delete"), (".5", "0.5")] {
            assert!(is_same_config_value(left, right), "{left}");
        }
        assert!(!is_same_config_value("compact", "compact,delete") && !is_same_config_value("78", "79"));
    }
}
