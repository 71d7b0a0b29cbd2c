//! Appends to and reads a single-partition topic, on connections that no admin request can delay.

use std::ops::Range;

use bytes::Bytes;
use parking_lot::Mutex;

use super::cluster::REQUEST_TIMEOUT;
use super::records::router::Router;
use super::single_record::{SingleRecord, check_response};
use super::{Cluster, Code, Error, Isolation, Ranges, Reader, Topic, TopicId};
use crate::runtime::get_time_ms;

const ACKS_ALL: i16 = -1;

pub struct LogRecord {
    pub offset: i64,
    pub time_ms: i64,
    pub key: Bytes,
    pub value: Bytes,
}

pub struct PartitionLog {
    cluster: Cluster,
    topic: Topic,
    router: Router,
    /// `None` after a failed append.
    leader_id: Mutex<Option<i32>>,
    /// Opened by the first read. A failed or cancelled read discards it.
    reader: Option<Reader>,
}

impl PartitionLog {
    pub fn new(cluster: &Cluster, topic: &Topic) -> Self {
        Self {
            router: Router::new(cluster.client.clone(), &topic.name).with_topic_id(Some(&topic.id)),
            leader_id: Mutex::new(topic.partitions.first().and_then(|partition| partition.leader)),
            cluster: cluster.clone(),
            topic: topic.clone(),
            reader: None,
        }
    }

    pub fn topic_id(&self) -> &TopicId {
        &self.topic.id
    }

    /// The records in `offsets`, aborted ones included. Fails if any has been deleted.
    pub async fn read_records(&mut self, offsets: Range<i64>) -> Result<Vec<LogRecord>, Error> {
        let Topic { name, id, .. } = &self.topic;
        let mut reader = self.reader.take().unwrap_or_else(|| {
            Reader::open_with_id(self.cluster.config(), name, Some(id), &Ranges::new(), Isolation::Uncommitted)
        });
        reader.set_ranges(&[(0, offsets)].into());
        let mut records = Vec::new();
        while let Some(record) = reader.next_record().await? {
            let [key, value] = [record.key(), record.value()].map(|bytes| Bytes::copy_from_slice(bytes.unwrap_or(&[])));
            records.push(LogRecord { offset: record.offset, time_ms: record.timestamp, key, value });
        }
        if reader.count_expired() > 0 {
            let error = Error::new(Code::OffsetOutOfRange, "its first records have been deleted");
            return Err(error.with_action(format!("read `{name}`")));
        }
        self.reader = Some(reader);
        Ok(records)
    }

    /// Returns the record once every in-sync replica has it. After a lost response, it may be stored twice.
    pub async fn append_record(&mut self, key: String, value: Vec<u8>) -> Result<LogRecord, Error> {
        let (key, value) = (Bytes::from(key), Bytes::from(value));
        let record = SingleRecord { key: Some(key.clone()), value: Some(value.clone()), time_ms: get_time_ms() };
        let Self { cluster, topic, router, leader_id: cached_leader_id, .. } = &*self;
        let append_once = || async {
            let cached = cached_leader_id.lock().take();
            let leader_id = match cached {
                Some(leader_id) => leader_id,
                None => router.fetch_leaders(0).await?.get_leader(0)?,
            };
            let request = record.build_request(topic, 0, ACKS_ALL)?;
            let connection = router.connect(leader_id, 0).await?;
            let result = check_response(connection.send(request, REQUEST_TIMEOUT).await?)?;
            *cached_leader_id.lock() = Some(leader_id);
            Ok(result)
        };
        let result = cluster.retry_topic_request(format!("write to `{}`", topic.name), append_once).await?;
        let time_ms = if result.log_append_time_ms >= 0 { result.log_append_time_ms } else { record.time_ms };
        Ok(LogRecord { offset: result.base_offset, time_ms, key, value })
    }
}
