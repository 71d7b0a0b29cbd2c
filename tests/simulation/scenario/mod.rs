//! A scenario: the cluster, the topics, the applications, the plan, the operator's choices and the faults.

mod generator;
mod setup;

use std::fmt::Write;

use crate::applications::{ConsumerConfig, GroupKind};
use crate::faults::Fault;

/// The plan's `prefix`.
pub const JOURNAL_TOPIC: &str = "cutover";
/// The source's name and the new name of each topic in a set.
const TOPIC_NAMES: [(&str, &str); 3] =
    [("orders", "orders-v2"), ("payments", "payments-v2"), ("refunds", "refunds-v2")];
const HOOKS: [&str; 4] = ["stop_producers", "start_producers", "stop_consumers", "start_consumers"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    DualRead,
    RecreateDiscard,
    RecreateKeep,
    Copy,
    Grow,
}

impl Strategy {
    pub const ALL: [Self; 5] = [Self::DualRead, Self::RecreateDiscard, Self::RecreateKeep, Self::Copy, Self::Grow];

    pub fn has_new_name(self) -> bool {
        matches!(self, Self::DualRead | Self::Copy)
    }

    pub fn copies_history(self) -> bool {
        matches!(self, Self::RecreateKeep | Self::Copy)
    }
}

pub type ConfigEntries = &'static [(&'static str, &'static str)];

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub strategy: Strategy,
    /// Each broker's permanent metadata lag.
    pub broker_lags_ms: Vec<u64>,
    pub has_produce_by_topic_id: bool,
    pub jitter_percent: u32,
    pub topic_count: usize,
    pub source_partition_count: usize,
    pub target_partition_count: usize,
    pub replication_factor: usize,
    pub source_config: ConfigEntries,
    /// The plan's `target.config`.
    pub target_config: ConfigEntries,
    pub copy_rate: Option<&'static str>,
    pub history_batch_count: usize,
    pub is_transactional: bool,
    pub activity_percent: u32,
    pub consumers: Vec<ConsumerConfig>,
    pub has_before_and_after_hooks: bool,
    pub has_dry_run: bool,
    /// How often the operator changes between `apply` and `rollback` after a failure.
    pub switch_percent: u32,
    /// Whether the operator runs `rollback` after `apply` has succeeded.
    pub has_late_rollback: bool,
    /// How often a command runs on another host than the last one, and so cannot see that it has exited.
    pub other_host_percent: u32,
    pub faults: Vec<Fault>,
}

impl Scenario {
    /// One broker, one topic, one running group and no faults.
    pub fn create_minimal(strategy: Strategy) -> Self {
        let consumer = ConsumerConfig {
            group: "billing",
            kind: GroupKind::Running,
            resets_to_latest: true,
            poll_delay_ms: 0,
            max_poll_records: 100,
            commits_late: false,
            is_merged: true,
        };
        Self {
            seed: 0,
            strategy,
            broker_lags_ms: vec![0],
            has_produce_by_topic_id: true,
            jitter_percent: 0,
            topic_count: 1,
            source_partition_count: 2,
            target_partition_count: 3,
            replication_factor: 1,
            source_config: &[],
            target_config: &[],
            copy_rate: None,
            history_batch_count: 4,
            is_transactional: false,
            activity_percent: 20,
            consumers: vec![consumer],
            has_before_and_after_hooks: false,
            has_dry_run: false,
            switch_percent: 0,
            has_late_rollback: false,
            other_host_percent: 0,
            faults: Vec::new(),
        }
    }

    /// Each topic's name before and after the migration.
    pub fn list_topic_names(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let names = TOPIC_NAMES[..self.topic_count].iter();
        names.map(|&(source, new_name)| (source, if self.strategy.has_new_name() { new_name } else { source }))
    }

    /// One plan for each topic. `accepted` holds the codes that the operator has added under `accept`.
    pub fn format_plans(&self, accepted: &[&str]) -> Vec<String> {
        self.list_topic_names().map(|(source, target)| self.format_plan(source, target, accepted)).collect()
    }

    fn format_plan(&self, source: &str, target: &str, accepted: &[&str]) -> String {
        let mut plan = String::from(match self.strategy {
            Strategy::DualRead => "strategy = 'dual-read'\npartitioner = 'murmur2'\n",
            Strategy::RecreateDiscard => "strategy = 'recreate'\nhistory = 'discard'\n",
            Strategy::RecreateKeep => "strategy = 'recreate'\nhistory = 'keep'\npartitioner = 'murmur2'\n",
            Strategy::Copy => "strategy = 'copy'\npartitioner = 'murmur2'\n",
            Strategy::Grow => "strategy = 'grow'\n",
        });
        let mut add_line = |line: std::fmt::Arguments| writeln!(plan, "{line}").expect("a String accepts any text");
        add_line(format_args!("topic = '{source}'\npartitions = {}", self.target_partition_count));
        if self.strategy.has_new_name() {
            add_line(format_args!("new_topic = '{target}'"));
        }
        add_line(format_args!("accept = {accepted:?}\ncluster.prefix = '{JOURNAL_TOPIC}'"));
        add_line(format_args!("limits.quiet = '1ms'\nlimits.max_pause = '40s'"));
        self.copy_rate.iter().for_each(|rate| add_line(format_args!("limits.copy_rate = '{rate}'")));
        let ignored = self.consumers.iter().filter(|consumer| consumer.kind == GroupKind::Ignored);
        add_line(format_args!("groups.ignore = {:?}", Vec::from_iter(ignored.map(|consumer| consumer.group))));
        self.target_config.iter().for_each(|(key, value)| add_line(format_args!("target.config.'{key}' = '{value}'")));
        let optional_hooks = ["before", "after"].into_iter().filter(|_| self.has_before_and_after_hooks);
        for hook in HOOKS.into_iter().chain(optional_hooks) {
            // Only the capture of fixtures runs this command. The simulator needs it to be present.
            add_line(format_args!("hooks.{hook} = 'echo {hook} $CUTOVER_TOPICS >> hooks.log'"));
        }
        plan
    }
}
