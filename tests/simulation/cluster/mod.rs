//! An in-memory Kafka cluster: a controller with a metadata log, brokers that apply it, partition logs and groups.
//!
//! A comment of the form "Contract: `name`" names the test in `contract/` that measures a behaviour on real Kafka.
//! The replicas of a partition share one log, so a failover loses no record.

pub mod api;
pub mod batch;
mod broker;
pub mod config;
mod controller;
pub mod groups;
pub mod log;
mod metadata;
mod partitions;
mod transactions;

use std::collections::BTreeMap;
use std::rc::Rc;

pub use broker::{Broker, BrokerState};
pub use controller::{NewTopic, ReplicaAssignment};
use groups::Group;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use log::PartitionLog;
pub use metadata::{MetadataImage, Topic};
pub use partitions::{AppendedBatch, PartitionAddress};
use transactions::Transaction;

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const BROKER_HOSTS: [&str; 3] = ["broker-0", "broker-1", "broker-2"];
pub const BROKER_PORT: i32 = 9092;
/// The wall clock at the start of a simulation, in milliseconds since the Unix epoch.
const DEFAULT_START_TIME_MS: i64 = 1_800_000_000_000;

pub type KafkaResult<T> = Result<T, ResponseError>;

pub struct Cluster {
    rng: fastrand::Rng,
    pub start_time_ms: i64,
    pub elapsed_ms: u64,
    /// By broker ID.
    pub brokers: Vec<Broker>,
    /// The cluster's metadata after each change that the controller has committed.
    metadata_log: Vec<Rc<MetadataImage>>,
    /// The length of `metadata_log` when it was last sent to the brokers.
    replicated_length: usize,
    /// By `Topic::log_index` and partition. Those of a deleted topic are kept.
    pub logs: Vec<Vec<PartitionLog>>,
    pub groups: BTreeMap<StrBytes, Group>,
    transactions: BTreeMap<StrBytes, Transaction>,
    next_producer_id: i64,
    /// Kafka 3.9 has no Produce v13, so it writes to a topic by name.
    pub has_produce_by_topic_id: bool,
    pub config_restrictions: Vec<config::ConfigRestriction>,
    /// Whether the next DescribeConfigs response has each topic's config as it was created.
    pub has_stale_config_response: bool,
    /// Whether a high watermark has moved, or metadata was applied, since delayed requests were last polled.
    pub has_log_changes: bool,
}

impl Cluster {
    pub fn new(broker_count: usize, seed: u64) -> Self {
        let mut cluster = Self {
            rng: fastrand::Rng::with_seed(seed),
            start_time_ms: DEFAULT_START_TIME_MS,
            elapsed_ms: 0,
            brokers: (0..broker_count).map(|_| Broker::default()).collect(),
            metadata_log: vec![Rc::new(MetadataImage::new(broker_count))],
            replicated_length: 1,
            logs: Vec::new(),
            groups: BTreeMap::new(),
            transactions: BTreeMap::new(),
            // Stored fixtures hold the IDs that a real broker assigned, which start at 0.
            next_producer_id: 1 << 32,
            has_produce_by_topic_id: true,
            config_restrictions: Vec::new(),
            has_stale_config_response: false,
            has_log_changes: false,
        };
        let offsets_topic = NewTopic::new(OFFSETS_TOPIC, broker_count, broker_count);
        cluster.create_topic(offsets_topic, false).expect("the cluster is empty");
        cluster.apply_all_metadata();
        cluster
    }

    /// Milliseconds since the Unix epoch.
    pub fn get_time_ms(&self) -> i64 {
        self.start_time_ms + self.elapsed_ms as i64
    }

    pub fn get_controller_image(&self) -> &Rc<MetadataImage> {
        self.metadata_log.last().expect("the log starts with an image")
    }

    pub fn get_broker_image(&self, broker: usize) -> &Rc<MetadataImage> {
        &self.metadata_log[self.brokers[broker].applied_index]
    }

    /// As it was created.
    fn find_first_version(&self, topic: &Topic) -> &Rc<Topic> {
        self.metadata_log.iter().find_map(|image| image.find_topic_by_id(topic.id)).expect("an image has the topic")
    }

    /// As the controller knows it.
    pub fn find_topic(&self, name: &str) -> Option<&Rc<Topic>> {
        self.get_controller_image().find_topic(name)
    }

    pub fn allocate_producer_id(&mut self) -> i64 {
        self.next_producer_id += 1;
        self.next_producer_id
    }
}

pub fn format_broker_address(broker: usize) -> String {
    format!("{}:{BROKER_PORT}", BROKER_HOSTS[broker])
}
