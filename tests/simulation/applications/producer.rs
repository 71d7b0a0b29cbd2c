//! Producers that partition by murmur2 and use `acks=1`, and the list of what they have sent.

use bytes::Bytes;
use kafka_protocol::protocol::StrBytes;

use crate::cluster::batch::{Batch, ProducerStamp, Record};
use crate::cluster::{AppendedBatch, BrokerState, PartitionAddress};
use crate::engine::{World, trace};

pub const KEY_COUNT: usize = 6;
/// Bounds the size of a topic, and so the time that a run takes.
const BATCHES_PER_START: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RecordStatus {
    Acknowledged,
    InOpenTransaction,
    Aborted,
}

#[derive(Debug)]
pub struct SentRecord {
    /// The index of its topic in the plan.
    pub topic_index: usize,
    pub key: usize,
    pub status: RecordStatus,
    pub log_index: usize,
    pub partition: usize,
    pub offset: i64,
    /// As the broker stored it.
    pub timestamp_ms: i64,
    /// Whether a producer that the hooks do not control sent it.
    pub is_unexpected: bool,
}

pub struct Producer {
    pub source_name: StrBytes,
    pub target_name: StrBytes,
    pub is_transactional: bool,
    /// `None` while it is stopped.
    pub topic: Option<StrBytes>,
    /// Cached from its first metadata response until it restarts.
    partition_count: Option<usize>,
    remaining_batch_count: u32,
    /// The topic of a second producer that no hook stops, and how many more sends that one attempts.
    pub unexpected_sends: Option<(StrBytes, u32)>,
}

impl Producer {
    pub fn new(source_name: &'static str, target_name: &'static str, is_transactional: bool) -> Self {
        Self {
            source_name: source_name.into(),
            target_name: target_name.into(),
            is_transactional,
            topic: None,
            partition_count: None,
            remaining_batch_count: 0,
            unexpected_sends: None,
        }
    }

    pub fn start(&mut self, topic: StrBytes) {
        (self.topic, self.partition_count, self.remaining_batch_count) = (Some(topic), None, BATCHES_PER_START);
    }
}

pub fn format_key(key: usize) -> Bytes {
    format!("key-{key}").into()
}

pub fn select_partition(key: usize, partition_count: usize) -> usize {
    (murmur2::murmur2(&format_key(key), murmur2::KAFKA_SEED) & 0x7fff_ffff) as usize % partition_count
}

/// The record's index in `sent_records`.
pub fn parse_record_id(record: &Record) -> usize {
    str::from_utf8(&record.value).ok().and_then(|text| text.parse().ok()).expect("the value is a record ID")
}

impl World {
    /// A client gets its metadata from any live broker, which may lag.
    fn select_metadata_broker(&mut self) -> Option<usize> {
        let live_brokers = self.cluster.get_controller_image().live_brokers.iter().copied();
        let running = live_brokers.filter(|&broker| self.cluster.brokers[broker].state == BrokerState::Running);
        self.rng.choice(Vec::from_iter(running))
    }

    pub fn send_next_batch(&mut self, topic_index: usize) {
        let producer = &mut self.applications.producers[topic_index];
        if producer.topic.is_some() && producer.remaining_batch_count > 0 {
            producer.remaining_batch_count -= 1;
            let (key, record_count) = (self.rng.usize(..KEY_COUNT), self.rng.usize(1..=2));
            let is_transactional = self.applications.producers[topic_index].is_transactional;
            self.send_batch(topic_index, key, record_count, is_transactional);
        }
    }

    /// Sends one record for each key, outside a transaction. Returns whether all were acknowledged.
    pub fn send_every_key(&mut self, topic_index: usize) -> bool {
        (0..KEY_COUNT).all(|key| self.send_batch(topic_index, key, 1, false))
    }

    fn send_batch(&mut self, topic_index: usize, key: usize, record_count: usize, is_transactional: bool) -> bool {
        let Some(metadata_broker) = self.select_metadata_broker() else { return false };
        let producer = &mut self.applications.producers[topic_index];
        let Some(name) = producer.topic.clone() else { return false };
        let Some(topic) = self.cluster.get_broker_image(metadata_broker).find_topic(&name) else { return false };
        let partition_count = *producer.partition_count.get_or_insert(topic.partitions.len());
        let send = OutgoingBatch {
            topic_index,
            name,
            key,
            record_count,
            partition_count,
            is_transactional,
            is_unexpected: false,
        };
        self.append_records(metadata_broker, send)
    }

    /// Auto-creates the topic if it is absent. Each record has a key of its own.
    pub fn send_unexpected_record(&mut self, topic_index: usize) {
        let Some((name, remaining_count)) = self.applications.producers[topic_index].unexpected_sends.take() else {
            return;
        };
        self.applications.producers[topic_index].unexpected_sends =
            (remaining_count > 1).then(|| (name.clone(), remaining_count - 1));
        let Some(metadata_broker) = self.select_metadata_broker() else { return };
        if self.cluster.get_broker_image(metadata_broker).find_topic(&name).is_none() {
            trace!(self, "an unexpected producer requests the auto-creation of {name}");
            self.faults.effects.auto_created_logs.extend(self.cluster.auto_create_topic(&name));
            self.replicate_metadata();
        }
        let Some(topic) = self.cluster.get_broker_image(metadata_broker).find_topic(&name) else { return };
        let (key, partition_count) = (KEY_COUNT + self.applications.sent_records.len(), topic.partitions.len());
        let send = OutgoingBatch {
            topic_index,
            name,
            key,
            record_count: 1,
            partition_count,
            is_transactional: false,
            is_unexpected: true,
        };
        self.append_records(metadata_broker, send);
    }

    fn append_records(&mut self, metadata_broker: usize, send: OutgoingBatch) -> bool {
        let OutgoingBatch { topic_index, name, key, record_count, partition_count, is_transactional, is_unexpected } =
            send;
        let partition = select_partition(key, partition_count);
        let topic = self.cluster.get_broker_image(metadata_broker).find_topic(&name);
        let leader = topic.and_then(|topic| topic.partitions.get(partition)?.leader);
        let is_serving = |&broker: &usize| {
            matches!(self.cluster.brokers[broker].state, BrokerState::Running | BrokerState::Isolated)
        };
        let Some(leader) = leader.filter(is_serving) else { return false };

        let record_ids = self.applications.sent_records.len()..self.applications.sent_records.len() + record_count;
        let timestamp_ms = self.cluster.get_time_ms() - self.rng.i64(0..50);
        let to_record =
            |id: usize| Record { offset: 0, timestamp_ms, key: Some(format_key(key)), value: id.to_string().into() };
        // A producer ID for each batch spares the model the sequence numbers of applications.
        let producer =
            ProducerStamp { id: self.cluster.allocate_producer_id(), epoch: 0, base_sequence: 0, is_transactional };
        let batch = Batch::encode(&Vec::from_iter(record_ids.clone().map(to_record)), producer);
        let result = self.cluster.append_batch(leader, PartitionAddress::by_name(&name, partition as i32), &batch);
        trace!(self, "a producer sends records {record_ids:?} with key {key} to {name}/{partition}: {result:?}");
        let Ok(AppendedBatch { log_index, base_offset, .. }) = result else { return false };

        let status = if is_transactional { RecordStatus::InOpenTransaction } else { RecordStatus::Acknowledged };
        for Record { offset, timestamp_ms, .. } in
            self.cluster.logs[log_index][partition].read_records(base_offset..i64::MAX)
        {
            let sent =
                SentRecord { topic_index, key, status, log_index, partition, offset, timestamp_ms, is_unexpected };
            self.applications.sent_records.push(sent);
        }
        if is_transactional {
            let (delay_ms, is_commit) = ([0, 0, 5, 300][self.rng.usize(..4)], self.draw_chance(75));
            // A transaction commits even if its topic has been deleted since.
            self.schedule(delay_ms, move |world| {
                trace!(world, "the transaction of records {record_ids:?} ends, is_commit={is_commit}");
                let now_ms = world.cluster.get_time_ms();
                world.cluster.logs[log_index][partition].append_marker(producer.id, 0, is_commit, now_ms);
                world.cluster.has_log_changes = true;
                let status = if is_commit { RecordStatus::Acknowledged } else { RecordStatus::Aborted };
                world.applications.sent_records[record_ids].iter_mut().for_each(|record| record.status = status);
            });
        }
        true
    }
}

struct OutgoingBatch {
    topic_index: usize,
    name: StrBytes,
    key: usize,
    record_count: usize,
    partition_count: usize,
    is_transactional: bool,
    is_unexpected: bool,
}
