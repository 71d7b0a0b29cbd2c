//! The cluster's metadata at one index of the controller's log.

use std::rc::Rc;

use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::config::TopicConfig;

#[derive(Clone)]
pub struct MetadataImage {
    /// The brokers that the controller has not fenced, in ascending order.
    pub live_brokers: Vec<usize>,
    pub topics: Vec<Rc<Topic>>,
    /// The topic that the change which produced this image deleted.
    pub deleted_topic: Option<StrBytes>,
}

#[derive(Clone)]
pub struct Topic {
    pub name: StrBytes,
    pub id: Uuid,
    /// An index into `Cluster::logs`. Like `id`, it distinguishes topics that had the same name.
    pub log_index: usize,
    pub partitions: Vec<Partition>,
    pub config: TopicConfig,
}

#[derive(Clone)]
pub struct Partition {
    pub leader: Option<usize>,
    pub leader_epoch: i32,
    pub replicas: Vec<usize>,
}

impl MetadataImage {
    pub(super) fn new(broker_count: usize) -> Self {
        Self { live_brokers: (0..broker_count).collect(), topics: Vec::new(), deleted_topic: None }
    }

    pub fn find_topic(&self, name: &str) -> Option<&Rc<Topic>> {
        self.topics.iter().find(|topic| topic.name == *name)
    }

    pub fn find_topic_by_id(&self, id: Uuid) -> Option<&Rc<Topic>> {
        self.topics.iter().find(|topic| topic.id == id)
    }
}
