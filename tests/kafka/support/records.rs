//! Produces records to a topic, and reads all records of a topic.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{BorrowedMessage, Header, Headers, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::{Kafka, TEST_TIMEOUT, retry_until_ok};

/// A record to write, or one that was read. Reading fills in every field.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub timestamp: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Record {
    pub fn new(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        Self { key: Some(key.as_ref().to_vec()), value: Some(value.as_ref().to_vec()), ..Self::default() }
    }

    pub fn key_text(&self) -> String {
        String::from_utf8_lossy(self.key.as_deref().unwrap_or_default()).into_owned()
    }

    pub fn value_text(&self) -> String {
        String::from_utf8_lossy(self.value.as_deref().unwrap_or_default()).into_owned()
    }

    pub(super) fn from_message(message: &BorrowedMessage<'_>) -> Self {
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        Self {
            partition: Some(message.partition()),
            offset: Some(message.offset()),
            timestamp: message.timestamp().to_millis(),
            key: message.key().map(<[u8]>::to_vec),
            value: message.payload().map(<[u8]>::to_vec),
            headers: headers.map(|header| (header.key.to_owned(), header.value.map(<[u8]>::to_vec))).collect(),
        }
    }

    fn to_future_record<'a>(&'a self, topic: &'a str) -> FutureRecord<'a, [u8], [u8]> {
        let headers = self.headers.iter();
        let headers = headers.fold(OwnedHeaders::new(), |headers, (key, value)| {
            let value = value.as_deref();
            headers.insert(Header { key, value })
        });
        FutureRecord {
            topic,
            partition: self.partition,
            payload: self.value.as_deref(),
            key: self.key.as_deref(),
            timestamp: self.timestamp,
            headers: Some(headers),
        }
    }
}

impl Kafka {
    /// Produces `records` in order, with librdkafka's default partitioner (CRC32).
    pub fn produce(&self, topic: &str, records: &[Record]) {
        self.produce_with_config(&[], topic, records).unwrap();
    }

    /// Like `produce`, with producer config `overrides` such as `partitioner=murmur2`.
    pub fn produce_with_config(
        &self,
        overrides: &[(&str, &str)],
        topic: &str,
        records: &[Record],
    ) -> Result<(), KafkaError> {
        let mut config = self.client_config();
        config
            // One request at a time keeps order without idempotence, which
            // costs half a second to start.
            .set("max.in.flight", "1")
            .set("queue.buffering.max.messages", "0")
            .set("message.timeout.ms", TEST_TIMEOUT.as_millis().to_string());
        for &(key, value) in overrides {
            config.set(key, value);
        }
        let producer: FutureProducer = config.create()?;
        let sent = records.iter().map(|record| {
            let sent = producer.send_result(record.to_future_record(topic));
            sent.map_err(|(error, _)| error)
        });
        for delivery in sent.collect::<Result<Vec<_>, _>>()? {
            let delivery = block_on(delivery).expect("the producer outlives its records");
            delivery.map_err(|(error, _)| error)?;
        }
        Ok(())
    }

    /// Every committed record, by partition and then by offset.
    pub fn read_records(&self, topic: &str) -> Vec<Record> {
        let mut config = self.client_config();
        config
            .set("group.id", "reader-that-never-commits")
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "20")
            .set("fetch.queue.backoff.ms", "10");
        let consumer: BaseConsumer = config.create().unwrap();
        let partition_count = retry_until_ok("find the topic", || self.get_partition_count(topic).ok_or(topic));
        let mut partitions_before_eof: BTreeSet<_> = (0..partition_count).collect();
        let mut list = TopicPartitionList::new();
        list.add_partition_range(topic, 0, partition_count - 1);
        list.set_all_offsets(Offset::Beginning).unwrap();
        consumer.assign(&list).unwrap();

        let mut records = Vec::new();
        let deadline = Instant::now() + TEST_TIMEOUT;
        while !partitions_before_eof.is_empty() {
            assert!(Instant::now() < deadline, "could not read all of {topic}");
            match consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => records.push(Record::from_message(&message)),
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    partitions_before_eof.remove(&partition);
                }
                Some(Err(_)) | None => {}
            }
        }
        records.sort_by_key(|record| (record.partition, record.offset));
        records
    }
}
