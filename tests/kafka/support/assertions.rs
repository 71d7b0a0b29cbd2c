//! Assertions on the state of a scenario.

use std::collections::{BTreeMap, BTreeSet};

use super::kafka::to_config_map;
use super::{GroupKind, Record, Scenario, Strategy, TEST_TIMEOUT, poll_until, wait_until};

impl Scenario {
    /// Runs `apply` to completion, then calls `assert_migrated`.
    #[track_caller]
    pub fn apply_and_verify(&self) {
        let applied = self.apply().run().assert_success().assert_writes_blocked(false);
        applied.assert_state(self.setup.strategy.end_state());
        self.assert_migrated();
    }

    /// Asserts that clients use a target with the expected partition count and config, and that no record was lost,
    /// duplicated or reordered. Stops the producer.
    #[track_caller]
    pub fn assert_migrated(&self) {
        self.assert_topic_active(&self.target, self.setup.partition_counts.1);
        self.assert_groups_consumed_all(0);
        self.assert_target_complete();
    }

    #[track_caller]
    pub fn assert_target_complete(&self) {
        let target = self.kafka.read_records(&self.target);
        match self.setup.strategy {
            Strategy::Keep | Strategy::Copy => self.assert_records_complete(&target),
            Strategy::DualRead => {
                let combined_records = [self.kafka.read_records(&self.source), target].concat();
                self.tracker.get_stored_stats(&combined_records).assert_exactly_once_in_order();
            }
            // Keys change partitions, so only the order of consumption is defined.
            Strategy::Grow => {
                let stored = self.tracker.get_stored_stats(&target);
                stored.assert_none_lost().assert_none_duplicated();
            }
            Strategy::Discard => {
                let stored = self.tracker.get_stored_stats(&target);
                stored.assert_none_duplicated().assert_in_order();
                assert_eq!(stored.unexpected_count, 0, "records with an unknown run ID");
            }
        }
    }

    /// Every acknowledged record once, and each key in order in the one
    /// partition where its producer puts it.
    #[track_caller]
    pub fn assert_records_complete(&self, records: &[Record]) {
        self.tracker.get_stored_stats(records).assert_exactly_once_in_order();
        let mut key_partitions = BTreeMap::new();
        for record in records {
            let key_partition = key_partitions.entry(&record.key).or_insert(record.partition);
            assert_eq!(*key_partition, record.partition, "key {}", record.key_text());
        }
    }

    /// Asserts that the source has its original partition count and config, and that every application uses it.
    #[track_caller]
    pub fn assert_source_active(&self) {
        self.assert_topic_active(&self.source, self.setup.partition_counts.0);
    }

    #[track_caller]
    pub fn assert_topic_active(&self, topic: &str, partitions: i32) {
        assert_eq!(self.kafka.get_partition_count(topic), Some(partitions), "{topic}");
        assert_eq!(self.kafka.get_topic_config(topic), to_config_map(&self.setup.config));
        self.assert_traffic_on(topic);
    }

    pub fn matches_topic_spec(&self, topic: &str, partitions: i32) -> bool {
        self.kafka.get_partition_count(topic) == Some(partitions)
            && self.kafka.get_topic_config(topic) == to_config_map(&self.setup.config)
    }

    /// Stops the producer. Asserts that every group consumed every record, with at most `max_redeliveries` duplicates,
    /// and in key order if it reads one topic at a time.
    #[track_caller]
    pub fn assert_groups_consumed_all(&self, max_redeliveries: usize) {
        self.stop_producer_and_drain();
        for (name, group) in self.apps.groups.keys().zip(&self.setup.groups) {
            let stats = self.tracker.get_group_stats(name);
            println!("{name}: {stats}");
            stats.assert_none_lost();
            assert!(stats.duplicate_count <= max_redeliveries, "{name}: {stats}");
            if *group != GroupKind::AllTopics || self.setup.strategy != Strategy::DualRead {
                stats.assert_in_order();
            }
        }
    }

    /// The highest `redelivered` count of any group in `report`.
    pub fn get_reported_redeliveries(&self) -> usize {
        let report = self.build_json_command("report").run().assert_success();
        let groups = report.json["groups"].as_array().unwrap().iter();
        let partition_counts = groups.map(|group| group["redelivered"].as_u64().unwrap() as usize);
        partition_counts.max().unwrap_or(0)
    }

    /// This scenario's topics other than the journal.
    pub fn list_topics(&self) -> BTreeSet<String> {
        let names = self.kafka.list_topics(&self.source).into_keys();
        names.filter(|name| *name != self.journal).collect()
    }

    #[track_caller]
    pub fn assert_only_topic(&self, topic: &str) {
        // The controller acknowledges a deletion before the brokers' metadata reflects it.
        poll_until(TEST_TIMEOUT, || self.list_topics().len() <= 1);
        assert_eq!(self.list_topics(), [topic.to_owned()].into());
    }

    #[track_caller]
    pub fn wait_for_source_deletion(&self) {
        wait_until("the source is deleted", || !self.kafka.topic_exists(&self.source));
    }

    /// Stops the producer and waits for the groups' final commits. After that, only `cutover` changes the result of
    /// [`Self::take_snapshot`].
    pub fn wait_for_quiescence(&self) {
        let [topic] = &self.apps.producer.list_topics()[..] else {
            panic!("the producer is not running");
        };
        self.stop_producer_and_drain();
        let high_watermarks = self.kafka.get_high_watermarks(topic);
        for group in self.apps.groups.keys() {
            wait_until(&format!("{group} has committed"), || {
                let committed_offsets = self.kafka.get_committed_offsets(group, topic);
                let is_at_end = |(partition, end)| committed_offsets.get(partition).unwrap_or(&0) == end;
                high_watermarks.iter().all(is_at_end)
            });
        }
    }

    /// The observable state, one entry each for topics, configs, offsets, groups, committed offsets and the hook call
    /// count.
    pub fn take_snapshot(&self) -> BTreeSet<String> {
        let kafka = &self.kafka;
        let groups = kafka.list_groups(&self.source);
        let mut entries: BTreeSet<_> = groups.iter().cloned().collect();
        entries.insert(format!("{} hooks run", self.hooks.get_calls().len()));
        for topic in kafka.list_topics(&self.source).keys() {
            let (config, log_start_offsets, high_watermarks) =
                (kafka.get_topic_config(topic), kafka.get_log_start_offsets(topic), kafka.get_high_watermarks(topic));
            entries.insert(format!("{topic}: {config:?} {log_start_offsets:?} to {high_watermarks:?}"));
            for group in &groups {
                entries.insert(format!("{topic}: {group} at {:?}", kafka.get_committed_offsets(group, topic)));
            }
        }
        entries
    }

    /// Asserts that `action` changes nothing, the journal included.
    #[track_caller]
    pub fn assert_unchanged_by(&self, action: impl FnOnce()) {
        let changes = self.diff_snapshots(action);
        assert!(changes.is_empty(), "changed: {changes:#?}");
    }

    /// Asserts that `action` changes only the journal topic.
    #[track_caller]
    pub fn assert_only_journal_changed_by(&self, action: impl FnOnce()) {
        let mut changes = self.diff_snapshots(action);
        changes.retain(|entry| !entry.starts_with(&format!("{}:", self.journal)));
        assert!(changes.is_empty(), "changed: {changes:#?}");
    }

    fn diff_snapshots(&self, action: impl FnOnce()) -> Vec<String> {
        // The last run's canary may still be listed.
        self.kafka.wait_for_metadata_propagation();
        let before = self.take_snapshot();
        action();
        let after = self.take_snapshot();
        before.symmetric_difference(&after).cloned().collect()
    }
}
