//! Consumer groups of one `read_committed` member. Like a real consumer, it keeps its positions by topic name.

use std::collections::BTreeMap;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use kafka_protocol::protocol::{Encodable, StrBytes};

use super::parse_record_id;
use crate::cluster::groups::{Commit, Member};
use crate::engine::{World, trace};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GroupKind {
    /// The hooks stop and start it.
    Running,
    /// It has commits, and no member until the migration has ended.
    Idle,
    /// Idle, and listed under `groups.ignore`.
    Ignored,
}

#[derive(Clone, Debug)]
pub struct ConsumerConfig {
    pub group: &'static str,
    pub kind: GroupKind,
    /// `auto.offset.reset=latest`.
    pub resets_to_latest: bool,
    /// The time between a record's arrival and the next poll.
    pub poll_delay_ms: u64,
    /// For each partition.
    pub max_poll_records: usize,
    /// Whether it commits the records of one poll only in the next poll, as auto-commit does.
    pub commits_late: bool,
    /// Whether it reads a new name only once it has drained the old one, as the merged consumer does.
    pub is_merged: bool,
}

pub struct Delivery {
    pub record_id: usize,
    pub log_index: usize,
    /// Whether the consumer had been started by something other than a hook.
    pub is_unexpected: bool,
}

pub struct Consumer {
    pub config: ConsumerConfig,
    /// Empty while it is stopped.
    pub subscription: Vec<StrBytes>,
    /// What it was subscribed to when it was last stopped.
    pub previous_subscription: Vec<StrBytes>,
    pub is_unexpected: bool,
    pub deliveries: Vec<Delivery>,
    positions: BTreeMap<(StrBytes, i32), i64>,
    /// As in librdkafka, the offset after the last record, and none for a partition that has delivered nothing.
    uncommitted_offsets: BTreeMap<(StrBytes, i32), i64>,
    is_poll_scheduled: bool,
}

impl Consumer {
    pub fn new(config: ConsumerConfig) -> Self {
        Self {
            config,
            subscription: Vec::new(),
            previous_subscription: Vec::new(),
            is_unexpected: false,
            deliveries: Vec::new(),
            positions: BTreeMap::new(),
            uncommitted_offsets: BTreeMap::new(),
            is_poll_scheduled: false,
        }
    }
}

fn encode_with_version(message: impl Encodable) -> Bytes {
    let mut bytes = BytesMut::new();
    bytes.put_i16(0);
    message.encode(&mut bytes, 0).expect("the message has only fields of version 0");
    bytes.freeze()
}

impl World {
    /// Restarts the consumer if it is running.
    pub fn start_consumer(&mut self, index: usize, subscription: Vec<StrBytes>) {
        self.stop_consumer(index);
        let consumer = &mut self.applications.consumers[index];
        trace!(self, "group {} starts on {subscription:?}", consumer.config.group);
        consumer.subscription = subscription;
        self.assign_partitions(index);
        self.schedule_poll(index);
    }

    /// Joins the group, or rebalances it.
    fn assign_partitions(&mut self, index: usize) {
        let Consumer { config, subscription, .. } = &self.applications.consumers[index];
        let assigned = subscription.iter().map(|name| {
            let partition_count = self.cluster.find_topic(name).map_or(0, |topic| topic.partitions.len() as i32);
            TopicPartition::default().with_topic(name.clone().into()).with_partitions((0..partition_count).collect())
        });
        let member = Member {
            assignment: encode_with_version(
                ConsumerProtocolAssignment::default().with_assigned_partitions(assigned.collect()),
            ),
            subscription: encode_with_version(
                ConsumerProtocolSubscription::default().with_topics(subscription.clone()),
            ),
        };
        self.cluster.get_or_create_group(&config.group.into()).add_member(member);
    }

    /// Commits what it has read, and leaves the group.
    pub fn stop_consumer(&mut self, index: usize) {
        self.commit_consumer_offsets(index);
        let consumer = &mut self.applications.consumers[index];
        if !consumer.subscription.is_empty() {
            self.cluster.get_or_create_group(&consumer.config.group.into()).member = None;
            consumer.previous_subscription = std::mem::take(&mut consumer.subscription);
            consumer.positions.clear();
            consumer.is_unexpected = false;
        }
    }

    /// Also on the partitions that have delivered nothing.
    pub fn commit_all_positions(&mut self, index: usize) {
        let consumer = &mut self.applications.consumers[index];
        consumer.uncommitted_offsets = consumer.positions.clone();
        self.commit_consumer_offsets(index);
    }

    fn commit_consumer_offsets(&mut self, index: usize) {
        let consumer = &mut self.applications.consumers[index];
        for (key, offset) in std::mem::take(&mut consumer.uncommitted_offsets) {
            if self.cluster.find_topic(&key.0).is_some_and(|topic| key.1 < topic.partitions.len() as i32) {
                let commits = &mut self.cluster.get_or_create_group(&consumer.config.group.into()).commits;
                commits.insert(key, Commit { offset, metadata: StrBytes::default() });
            }
        }
    }

    /// Gives each assigned partition a valid position. Returns whether any has offsets after it.
    fn update_positions(&mut self, index: usize) -> bool {
        let (consumer, mut has_unread_offsets) = (&mut self.applications.consumers[index], false);
        let known_partition_count = consumer.positions.len();
        for topic in consumer.subscription.iter().filter_map(|name| self.cluster.find_topic(name)) {
            for (partition, log) in (0..).zip(&self.cluster.logs[topic.log_index]) {
                let end_offset = log.get_last_stable_offset();
                let reset_offset = if consumer.config.resets_to_latest { end_offset } else { log.start_offset };
                let position = consumer.positions.entry((topic.name.clone(), partition)).or_insert_with_key(|key| {
                    let commits = &self.cluster.groups[&StrBytes::from(consumer.config.group)].commits;
                    commits.get(key).map_or(reset_offset, |commit| commit.offset)
                });
                if *position > log.get_end_offset() {
                    *position = reset_offset;
                }
                has_unread_offsets |= *position < end_offset;
            }
        }
        if consumer.positions.len() > known_partition_count {
            self.assign_partitions(index);
        }
        has_unread_offsets
    }

    pub fn wake_consumers(&mut self) {
        (0..self.applications.consumers.len()).for_each(|index| self.schedule_poll(index));
    }

    fn schedule_poll(&mut self, index: usize) {
        let has_unread_offsets = self.update_positions(index);
        let consumer = &mut self.applications.consumers[index];
        if (has_unread_offsets || !consumer.uncommitted_offsets.is_empty()) && !consumer.is_poll_scheduled {
            consumer.is_poll_scheduled = true;
            let delay_ms = consumer.config.poll_delay_ms;
            self.schedule(delay_ms, move |world| {
                world.applications.consumers[index].is_poll_scheduled = false;
                if world.poll_consumer(index) {
                    world.schedule_poll(index);
                }
            });
        }
    }

    /// Returns whether a position has moved.
    pub fn poll_consumer(&mut self, index: usize) -> bool {
        self.commit_consumer_offsets(index);
        self.update_positions(index);
        let (consumer, mut has_moved) = (&mut self.applications.consumers[index], false);
        let mut is_previous_topic_drained = true;
        for topic in consumer.subscription.iter().filter_map(|name| self.cluster.find_topic(name)) {
            let is_new_name = self.applications.producers.iter().all(|producer| producer.source_name != topic.name);
            if consumer.config.is_merged && is_new_name && !is_previous_topic_drained {
                continue;
            }
            let logs = &self.cluster.logs[topic.log_index];
            let first_partition = self.rng.usize(..logs.len());
            for partition in (first_partition..logs.len()).chain(0..first_partition) {
                let (log, key) = (&logs[partition], (topic.name.clone(), partition as i32));
                let position = consumer.positions.get_mut(&key).expect("the positions were just updated");
                let mut next_position = log.get_last_stable_offset().max(*position);
                for (count, record) in log.read_records(*position..next_position).enumerate() {
                    if count == consumer.config.max_poll_records {
                        next_position = record.offset;
                        break;
                    }
                    let (record_id, group) = (parse_record_id(&record), consumer.config.group);
                    trace!(
                        self,
                        "group {group} reads record {record_id} at {}/{partition}@{}", topic.name, record.offset
                    );
                    let is_unexpected = consumer.is_unexpected;
                    consumer.deliveries.push(Delivery { record_id, log_index: topic.log_index, is_unexpected });
                    consumer.uncommitted_offsets.insert(key.clone(), record.offset + 1);
                }
                has_moved |= std::mem::replace(position, next_position) != next_position;
                is_previous_topic_drained &= is_new_name || next_position == log.get_end_offset();
            }
        }
        if !consumer.config.commits_late {
            self.commit_consumer_offsets(index);
        }
        has_moved
    }
}
