//! One topic's partition leaders, and dedicated connections to them.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt, Shared};
use kafka_protocol::messages::TopicName;
use parking_lot::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use crate::kafka::wire::{Client, Connection, MAX_IDLE_TIME, check_error_code};
use crate::kafka::{Code, Error, TopicId};

/// From this many consecutive failures on, each metadata request goes to another broker.
const ROTATION_FAILURE_COUNT: u32 = 2;

type ConnectionFuture = Shared<BoxFuture<'static, Result<Connection, Error>>>;

/// Each partition's leader, by partition index. `None` if it has no leader.
#[derive(Clone, Default)]
pub struct Leaders(Vec<Option<i32>>);

impl Leaders {
    pub fn get_broker_ids(&self) -> impl Iterator<Item = i32> {
        self.0.iter().copied().flatten()
    }

    pub fn get_leader(&self, partition: usize) -> Result<i32, Error> {
        match self.0.get(partition) {
            Some(Some(leader)) => Ok(*leader),
            Some(None) => Err(Error::new(Code::LeaderNotAvailable, format!("partition {partition} has no leader"))),
            None => Err(Error::new(Code::UnknownPartition, format!("partition {partition} does not exist"))),
        }
    }
}

pub struct Router {
    pub client: Client,
    pub topic: String,
    /// Set by `with_topic_id` or the first metadata response, so that a recreated topic is not mistaken for this one.
    topic_id: OnceLock<Uuid>,
    /// By partition, from the last metadata response. They can decrease, since a recreated topic restarts at 0.
    leader_epochs: Mutex<BTreeMap<i32, i32>>,
    /// Whether the broker was rotated after the last metadata request. With two brokers, a second rotation undoes it.
    has_rotated: AtomicBool,
    /// By broker ID and connection index, each with the time of its last use.
    connections: Mutex<BTreeMap<(i32, usize), (ConnectionFuture, Instant)>>,
}

impl Router {
    pub fn new(client: Client, topic: &str) -> Self {
        Self {
            client,
            topic: topic.into(),
            topic_id: OnceLock::new(),
            leader_epochs: Mutex::default(),
            has_rotated: AtomicBool::new(false),
            connections: Mutex::default(),
        }
    }

    /// Rejects metadata with an ID other than `topic_id`, if that is known.
    pub fn with_topic_id(self, topic_id: Option<&TopicId>) -> Self {
        let uuid = topic_id.filter(|id| id.is_known()).and_then(|id| id.to_uuid().ok());
        Self { topic_id: uuid.map_or_else(OnceLock::new, OnceLock::from), ..self }
    }

    /// Returns -1 if the epoch is unknown, which disables the broker's check.
    pub fn get_leader_epoch(&self, partition: i32) -> i32 {
        self.leader_epochs.lock().get(&partition).copied().unwrap_or(-1)
    }

    fn rotate_broker(&self) {
        self.client.rotate_broker();
        self.has_rotated.store(true, Relaxed);
    }

    pub fn get_topic_name(&self) -> TopicName {
        TopicName(self.topic.clone().into())
    }

    /// Nil before the first `fetch_leaders`, and on a cluster without topic IDs.
    pub fn get_topic_id(&self) -> Uuid {
        self.topic_id.get().copied().unwrap_or_default()
    }

    /// Backs off first, according to the number of consecutive failures.
    pub async fn fetch_leaders(&self, failure_count: u32) -> Result<Leaders, Error> {
        sleep_with_backoff(failure_count).await;
        if !self.has_rotated.swap(false, Relaxed) && failure_count >= ROTATION_FAILURE_COUNT {
            self.client.rotate_broker();
        }
        let response = self.client.fetch_metadata(Some(&[&self.topic])).await;
        // The client rotates by itself after a failed request.
        let response = response.inspect_err(|_| self.has_rotated.store(true, Relaxed))?;
        let topic = response.topics.first().ok_or_else(|| Error::new(Code::UnknownTopic, "it does not exist"))?;
        check_error_code(topic.error_code, None).inspect_err(|_| self.rotate_broker())?;
        if *self.topic_id.get_or_init(|| topic.topic_id) != topic.topic_id {
            self.rotate_broker();
            return Err(Error::new(Code::UnknownTopicId, "it has been deleted, and another topic has its name"));
        }
        *self.leader_epochs.lock() =
            topic.partitions.iter().map(|partition| (partition.partition_index, partition.leader_epoch)).collect();
        let mut leaders = vec![None; topic.partitions.len()];
        for partition in &topic.partitions {
            if let Some(leader) = leaders.get_mut(partition.partition_index as usize) {
                *leader = Some(partition.leader_id.0).filter(|&broker_id| broker_id >= 0);
            }
        }
        Ok(Leaders(leaders))
    }

    /// Returns the broker's connection number `index`, connecting if it is absent, closed or idle for `MAX_IDLE_TIME`.
    pub fn connect(&self, broker_id: i32, index: usize) -> ConnectionFuture {
        let mut connections = self.connections.lock();
        let is_usable = |future: &ConnectionFuture| {
            future.peek().is_none_or(|result| result.as_ref().is_ok_and(|connection| !connection.is_closed()))
        };
        if let Some((future, last_use)) = connections.get_mut(&(broker_id, index))
            && is_usable(future)
            && last_use.elapsed() < MAX_IDLE_TIME
        {
            *last_use = Instant::now();
            return future.clone();
        }
        let client = self.client.clone();
        let future = async move { client.connect(broker_id).await }.boxed().shared();
        connections.insert((broker_id, index), (future.clone(), Instant::now()));
        future
    }

    /// Starts `connect` in the background, unless it has been called before.
    pub fn start_connecting(&self, broker_id: i32, index: usize) {
        if !self.connections.lock().contains_key(&(broker_id, index)) {
            crate::runtime::spawn(self.connect(broker_id, index));
        }
    }
}

/// Whether new metadata, or time, can fix `error`. A broker may not have heard of a new topic yet.
pub fn is_retriable(error: &Error) -> bool {
    error.is_retriable() || error.is_unknown_topic() || error.code == Code::InconsistentTopicId
}

pub async fn sleep_with_backoff(failure_count: u32) {
    if failure_count > 0 {
        tokio::time::sleep(Duration::from_millis(4 << failure_count.min(7))).await;
    }
}
