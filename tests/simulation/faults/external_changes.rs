//! Changes that something other than the product makes, and the record of their effects that the checker needs.

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::protocol::StrBytes;

use crate::applications::{GroupKind, parse_record_id};
use crate::cluster::{MetadataImage, Topic};
use crate::engine::{World, trace};
use crate::scenario::JOURNAL_TOPIC;

const STAGING_INFIX: &str = ".staging.";
const FENCE_KEYS: [&str; 2] = ["compression.type", "max.message.bytes"];
/// These steps check a copy and then delete its original. Nothing can protect the copy in between.
const DELETING_STEPS: [&str; 3] = ["delete", "create", "retire"];
/// From these steps on, the target belongs to the applications.
const OPENING_STEPS: [&str; 3] = ["open", "read-both", "switch-producers"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TopicRole {
    /// Whichever topic has the source's name.
    Source,
    /// The product's new topic, while no application has been sent to it.
    Target,
    Staging,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExternalChange {
    /// A producer that no hook stops attempts `send_count` sends, and auto-creates the topic if it is absent.
    UnexpectedProducer {
        role: TopicRole,
        send_count: u32,
    },
    RemoveFence,
    SetConfig {
        role: TopicRole,
        key: &'static str,
        value: &'static str,
    },
    AddPartition(TopicRole),
    DeleteTopic(TopicRole),
    /// Retention or DeleteRecords removes the first half of one partition.
    TrimLog(TopicRole),
    /// A consumer that a hook has stopped starts again.
    RestartConsumer,
}

#[derive(Default)]
pub struct ExternalEffects {
    pub has_changes: bool,
    /// The IDs of records whose loss the product could not have prevented.
    pub destroyed_records: BTreeSet<usize>,
    /// Whether staging was deleted or trimmed.
    pub has_staging_loss: bool,
    /// The IDs of the records that staging lost.
    pub lost_staging_records: BTreeSet<usize>,
    /// The `log_index` of each topic whose fence something else has removed.
    pub unfenced_logs: BTreeSet<usize>,
    /// Each with the topic's name, the key and the previous override.
    pub config_changes: Vec<(StrBytes, &'static str, Option<String>)>,
    /// The partitions that something else has added, each with its topic's `log_index`.
    pub added_partitions: BTreeSet<(usize, usize)>,
    /// The `log_index` of each topic that an unexpected producer has auto-created.
    pub auto_created_logs: BTreeSet<usize>,
    /// Topics that were created or altered by a request that a broker held while it was out of the cluster. The
    /// product cannot prevent that, as docs/guarantees.md says.
    pub late_changed_topics: BTreeSet<StrBytes>,
}

fn is_fenced(topic: &Topic) -> bool {
    topic.config.overrides.get("max.message.bytes").is_some_and(|limit| limit == "78")
}

impl ExternalEffects {
    pub fn record_changes_from_fenced_broker(&mut self, before: &MetadataImage, after: &MetadataImage) {
        for topic in &after.topics {
            let previous = before.find_topic_by_id(topic.id);
            if previous.is_none_or(|previous| previous.config.overrides != topic.config.overrides) {
                self.late_changed_topics.insert(topic.name.clone());
            }
            if previous.is_some_and(|previous| is_fenced(previous)) && !is_fenced(topic) {
                self.unfenced_logs.insert(topic.log_index);
            }
        }
    }
}

impl World {
    fn has_started_any(&self, steps: &[&str]) -> bool {
        self.faults.started_steps.iter().any(|step| steps.contains(&step.as_str()))
    }

    fn find_topic_by_role(&mut self, topic_index: usize, role: TopicRole) -> Option<Rc<Topic>> {
        let producer = &self.applications.producers[topic_index];
        let topic = match role {
            TopicRole::Source => self.cluster.find_topic(&producer.source_name),
            TopicRole::Target => {
                let is_new = |topic: &&Rc<Topic>| topic.log_index > self.applications.producers.len();
                self.cluster
                    .find_topic(&producer.target_name)
                    .filter(is_new)
                    .filter(|_| !self.has_started_any(&OPENING_STEPS))
            }
            TopicRole::Staging => {
                let topics = self.cluster.get_controller_image().topics.iter();
                self.rng.choice(Vec::from_iter(topics.filter(|topic| topic.name.contains(STAGING_INFIX))))
            }
        };
        topic.cloned()
    }

    /// Every running broker learns of the change at once. The product could not detect one that none of them shows.
    pub(super) fn apply_external_change(&mut self, change: ExternalChange) {
        use ExternalChange::*;
        let topic_index = self.rng.usize(..self.applications.producers.len());
        self.faults.effects.has_changes = true;
        let role = match change {
            UnexpectedProducer { role, send_count } => {
                let producer = &self.applications.producers[topic_index];
                let (source_name, target_name) = (producer.source_name.clone(), producer.target_name.clone());
                let name = if role == TopicRole::Source { source_name } else { target_name };
                self.applications.producers[topic_index].unexpected_sends = Some((name, send_count));
                return self.send_unexpected_record(topic_index);
            }
            RestartConsumer => return self.restart_stopped_consumer(),
            RemoveFence => TopicRole::Source,
            SetConfig { role, .. } | AddPartition(role) | DeleteTopic(role) | TrimLog(role) => role,
        };
        let Some(topic) = self.find_topic_by_role(topic_index, role) else { return };
        trace!(self, "the change applies to {}", topic.name);
        let effects = &mut self.faults.effects;
        effects.has_staging_loss |= matches!(change, DeleteTopic(TopicRole::Staging) | TrimLog(TopicRole::Staging));
        match change {
            RemoveFence if is_fenced(&topic) => {
                effects.unfenced_logs.insert(topic.log_index);
                self.remove_fence(&topic.name);
            }
            SetConfig { key, value, .. } => {
                effects.config_changes.push((topic.name.clone(), key, topic.config.overrides.get(key).cloned()));
                self.cluster.alter_config(&topic.name, [(key, Some(value))], false).expect("the config is valid");
            }
            AddPartition(_) => {
                let result = self.cluster.add_partitions(&topic.name, topic.partitions.len() + 1, false);
                effects.added_partitions.extend(result.ok().map(|()| (topic.log_index, topic.partitions.len())));
            }
            DeleteTopic(_) => self.delete_topic_externally(&topic),
            TrimLog(_) => {
                let log = self.rng.choice(&mut self.cluster.logs[topic.log_index]).expect("a topic has a partition");
                let start_offset = log.start_offset.max((log.get_last_stable_offset() + 1) / 2);
                let trimmed = Vec::from_iter(log.read_records(0..start_offset).map(|record| parse_record_id(&record)));
                log.start_offset = start_offset;
                effects.lost_staging_records.extend(trimmed.iter().filter(|_| role == TopicRole::Staging));
                self.record_destruction(trimmed, role == TopicRole::Source);
            }
            _ => {}
        }
        self.cluster.apply_all_metadata();
    }

    pub fn remove_fence(&mut self, name: &str) {
        if self.cluster.find_topic(name).is_some_and(|topic| is_fenced(topic)) {
            self.cluster.alter_config(name, FENCE_KEYS.map(|key| (key, None)), false).expect("the topic exists");
        }
    }

    pub fn delete_topic_externally(&mut self, topic: &Topic) {
        let records = self.cluster.logs[topic.log_index].iter().flat_map(|log| log.read_all_records());
        let record_ids = Vec::from_iter(records.map(|record| parse_record_id(&record)));
        self.cluster.delete_topic(topic.id).expect("the topic exists");
        let is_staging = topic.name.contains(STAGING_INFIX);
        self.faults.effects.lost_staging_records.extend(record_ids.iter().filter(|_| is_staging));
        self.record_destruction(record_ids, false);
    }

    /// Excuses those of `record_ids` that have no other copy. Expired records need no copy to be kept.
    fn record_destruction(&mut self, mut record_ids: Vec<usize>, is_expired: bool) {
        let is_deleting = self.faults.started_steps.last().is_some_and(|step| DELETING_STEPS.contains(&step.as_str()));
        if !is_expired && !is_deleting {
            let has_application_records =
                |topic: &&Rc<Topic>| !topic.name.starts_with(JOURNAL_TOPIC) || topic.name.contains(STAGING_INFIX);
            let topics = self.cluster.get_controller_image().topics.iter().filter(has_application_records);
            let records =
                topics.flat_map(|topic| &self.cluster.logs[topic.log_index]).flat_map(|log| log.read_all_records());
            let remaining = BTreeSet::from_iter(records.map(|record| parse_record_id(&record)));
            record_ids.retain(|record_id| !remaining.contains(record_id));
        }
        self.faults.effects.destroyed_records.extend(record_ids);
    }

    fn restart_stopped_consumer(&mut self) {
        let mut consumers = self.applications.consumers.iter();
        let stopped = consumers
            .position(|consumer| consumer.config.kind == GroupKind::Running && consumer.subscription.is_empty());
        if let Some(index) = stopped {
            self.start_consumer(index, self.applications.consumers[index].previous_subscription.clone());
            self.applications.consumers[index].is_unexpected = true;
        }
    }
}
