//! Derives a scenario from a seed.

use fastrand::Rng;
use kafka_protocol::messages::ApiKey;

use super::{ConfigEntries, Scenario, Strategy};
use crate::applications::{ConsumerConfig, GroupKind};
use crate::cluster::BrokerState;
use crate::engine::MessageFault;
use crate::faults::{Action, Condition, ExternalChange, Fault, HookFailure, TopicRole};

const SOURCE_CONFIGS: [ConfigEntries; 6] = [
    &[],
    &[],
    &[("retention.ms", "86400000"), ("max.message.bytes", "2000000")],
    &[("message.timestamp.type", "LogAppendTime")],
    &[("compression.type", "uncompressed"), ("retention.bytes", "1000000000")],
    &[("cleanup.policy", "compact")],
];
const TARGET_CONFIGS: [ConfigEntries; 3] =
    [&[], &[], &[("retention.ms", "172800000"), ("max.message.bytes", "3000000")]];
/// On each side of the request timeout (5 s), the broker session timeout (9 s) and the lease timeout (10 s), and
/// above `max_pause` and the retry timeout (60 s).
const DURATIONS_MS: [u64; 8] = [30, 700, 3_000, 7_000, 7_000, 14_000, 25_000, 70_000];

struct Generator {
    rng: Rng,
    strategy: Strategy,
}

impl Scenario {
    pub fn generate(seed: u64) -> Self {
        let strategy = Strategy::ALL[(seed % 5) as usize];
        // The world's generator has the plain seed, and must not repeat these draws.
        let mut generator = Generator { rng: Rng::with_seed(seed).fork(), strategy };
        let broker_count = generator.select(&[1, 2, 2, 3]);
        let source_partition_count = generator.rng.usize(1..=3);
        let target_partition_count = match strategy {
            Strategy::Grow => source_partition_count + generator.rng.usize(1..=2),
            _ => (source_partition_count + generator.rng.usize(..3)) % 4 + 1,
        };
        let consumer_count = generator.select(&[0, 1, 1, 1, 2, 2, 3]);
        let fault_count = generator.select(&[1, 1, 2, 2, 3, 4]);
        Self {
            seed,
            strategy,
            broker_lags_ms: (0..broker_count).map(|_| generator.select(&[0, 0, 0, 0, 0, 0, 2, 8])).collect(),
            has_produce_by_topic_id: generator.rng.bool(),
            jitter_percent: generator.select(&[0, 0, 0, 5]),
            topic_count: match generator.rng.u8(..16) {
                0 => 3,
                1 | 2 => 2,
                _ => 1,
            },
            source_partition_count,
            target_partition_count,
            replication_factor: generator.rng.usize(1..=broker_count),
            // `grow` refuses a compacted topic, which comes last.
            source_config: generator
                .select(&SOURCE_CONFIGS[..SOURCE_CONFIGS.len() - usize::from(strategy == Strategy::Grow)]),
            target_config: if strategy == Strategy::Grow { &[] } else { generator.select(&TARGET_CONFIGS) },
            copy_rate: (strategy.copies_history() && generator.rng.u8(..8) == 0).then_some("200B/s"),
            history_batch_count: generator.select(&[0, 2, 4, 6]),
            is_transactional: generator.select(&[false, false, true]),
            activity_percent: generator.select(&[0, 10, 25, 50]),
            consumers: ["billing", "search", "audit"][..consumer_count]
                .iter()
                .map(|group| generator.generate_consumer(group))
                .collect(),
            has_before_and_after_hooks: generator.select(&[false, false, false, true]),
            has_dry_run: generator.rng.u8(..8) == 0,
            switch_percent: generator.select(&[0, 40, 80]),
            has_late_rollback: generator.select(&[false, false, true]),
            other_host_percent: generator.select(&[0, 0, 50]),
            faults: (0..fault_count).map(|index| generator.generate_fault(index == 0)).collect(),
        }
    }
}

impl Generator {
    fn select<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())]
    }

    fn generate_consumer(&mut self, group: &'static str) -> ConsumerConfig {
        // Without a copy, an idle group that is behind blocks the migration unless the plan ignores it.
        let idle_kind = if self.strategy.copies_history() { GroupKind::Idle } else { GroupKind::Ignored };
        let poll_delay_ms = self.select(&[0, 0, 4, 60]);
        ConsumerConfig {
            group,
            kind: self.select(&[GroupKind::Running, GroupKind::Running, idle_kind]),
            resets_to_latest: self.rng.bool(),
            poll_delay_ms,
            max_poll_records: self.select(&[1, 100]),
            commits_late: self.rng.bool(),
            is_merged: self.rng.bool(),
        }
    }

    /// The steps that change a topic or commit offsets, each with the API by which it does so.
    fn list_critical_requests(&self) -> &'static [(&'static str, ApiKey)] {
        use ApiKey::*;
        match self.strategy {
            Strategy::DualRead => &[
                ("create-target", CreateTopics),
                ("set-offsets", TxnOffsetCommit),
                ("fence", IncrementalAlterConfigs),
                ("retire", DeleteTopics),
            ],
            Strategy::RecreateDiscard => &[
                ("fence", IncrementalAlterConfigs),
                ("delete", DeleteTopics),
                ("create", CreateTopics),
                ("set-offsets", OffsetCommit),
                ("open", IncrementalAlterConfigs),
            ],
            Strategy::RecreateKeep => &[
                ("copy-history", InitProducerId),
                ("fence", IncrementalAlterConfigs),
                ("delete", DeleteTopics),
                ("create", CreateTopics),
                ("restore", InitProducerId),
                ("set-offsets", OffsetCommit),
                ("open", IncrementalAlterConfigs),
                ("retire", DeleteTopics),
            ],
            Strategy::Copy => &[
                ("create-target", CreateTopics),
                ("copy-history", InitProducerId),
                ("fence", IncrementalAlterConfigs),
                ("set-offsets", OffsetCommit),
                ("open", IncrementalAlterConfigs),
                ("retire", DeleteTopics),
            ],
            Strategy::Grow => &[
                ("fence", IncrementalAlterConfigs),
                ("add-partitions", CreatePartitions),
                ("set-offsets", OffsetCommit),
                ("open", IncrementalAlterConfigs),
            ],
        }
    }

    fn generate_fault(&mut self, is_first: bool) -> Fault {
        let poll_limit = self.select(&[4, 16, 64]);
        let polls = Condition::PollCount(self.rng.u32(1..=poll_limit));
        let (step, api) = self.select(self.list_critical_requests());
        let trigger = match self.rng.u8(..10) {
            0 => vec![Condition::PollCount(self.rng.u32(1..200))],
            1..=3 if is_first => vec![Condition::Step(step), Condition::Request(api)],
            1 | 2 => vec![Condition::Request(api)],
            4 => vec![Condition::Step(step), Condition::Request(api), Condition::Request(ApiKey::Produce), polls],
            _ => vec![Condition::StepCount(self.rng.u32(1..=if is_first { 15 } else { 5 })), polls],
        };
        let mut actions = match self.rng.u8(..10) {
            0..=2 => Vec::new(),
            3..=6 => self.generate_cluster_actions(),
            _ => self.generate_external_actions(),
        };
        if actions.is_empty() || self.rng.bool() {
            actions.push(self.generate_process_action());
        }
        Fault { trigger: trigger.into(), actions }
    }

    fn generate_process_action(&mut self) -> Action {
        match self.rng.u8(..12) {
            0..=4 => Action::Kill { sends_requests: self.rng.u8(..4) > 0 },
            5 | 6 => Action::Interrupt,
            7..=9 => Action::Freeze {
                duration_ms: self.select(&[6_000, 10_010, 10_100, 11_000, 25_000]),
                is_replaced: self.rng.u8(..4) > 0,
            },
            10 => Action::StartSecondRunner,
            _ => Action::FailNextHook(self.select(&[HookFailure::BeforeEffect, HookFailure::AfterEffect])),
        }
    }

    fn generate_cluster_actions(&mut self) -> Vec<Action> {
        use MessageFault::*;
        let duration_ms = self.select(&DURATIONS_MS);
        let state = self.select(&[BrokerState::Dead, BrokerState::Dead, BrokerState::Frozen, BrokerState::Isolated]);
        let outage = Action::BrokerOutage { state, duration_ms };
        match self.rng.u8(..12) {
            0 | 1 => vec![Action::MetadataLag {
                lag_ms: self.select(&[20, 500, 4_000, 11_000]),
                duration_ms: duration_ms.min(14_000),
            }],
            2 | 3 => vec![Action::StallForwarding { duration_ms: duration_ms.min(25_000) }],
            4..=6 => {
                let delay_ms = duration_ms.min(14_000);
                vec![Action::Message(self.select(&[
                    DropRequest,
                    DropResponse,
                    Disconnect,
                    DelayRequest(delay_ms),
                    DelayResponse(delay_ms),
                ]))]
            }
            7 | 8 => vec![outage],
            9 => vec![Action::StallForwarding { duration_ms: 30 }, Action::SendRequests, outage],
            10 => vec![Action::NetworkPartition { duration_ms }],
            _ => vec![Action::StallReplication { duration_ms: duration_ms.min(14_000) }],
        }
    }

    fn generate_external_actions(&mut self) -> Vec<Action> {
        use ExternalChange::*;
        let copy_role = match self.strategy {
            Strategy::RecreateKeep => self.select(&[TopicRole::Staging, TopicRole::Target]),
            _ => TopicRole::Target,
        };
        let any_role = self.select(&[TopicRole::Source, copy_role]);
        let role = self.select(&[TopicRole::Source, TopicRole::Source, TopicRole::Target]);
        let producer = UnexpectedProducer { role, send_count: self.select(&[1, 3, 12]) };
        let changes = match self.rng.u8(..13) {
            0..=3 => vec![producer],
            4 => vec![LiftFence, producer],
            12 => {
                return vec![
                    Action::External(LiftFence),
                    Action::StallReplication { duration_ms: 3_000 },
                    Action::External(producer),
                ];
            }
            5 => vec![SetConfig { role: TopicRole::Source, key: "flush.ms", value: "5000" }],
            6 => vec![SetConfig { role: copy_role, key: "message.timestamp.type", value: "LogAppendTime" }],
            7 => vec![AddPartition(any_role)],
            8 => vec![DeleteTopic(copy_role)],
            9 | 10 => vec![TrimLog(any_role)],
            _ => vec![RestartConsumer],
        };
        changes.into_iter().map(Action::External).collect()
    }
}
