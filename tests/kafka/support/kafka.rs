//! The tests' admin client: topics, topic configs, offsets and groups.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, ConfigSource, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::brokers::{build_kafka_script, capture_stdout, get_kafka_version};
use super::{generate_unique_name, retry_until_ok, wait_until};

/// The timeout of one request. [`retry_until_ok`] retries until `TEST_TIMEOUT`.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Partition to offset.
pub type Offsets = BTreeMap<i32, i64>;

/// The leader, replicas and in-sync replicas of one partition.
#[derive(Clone, Debug, PartialEq)]
pub struct ReplicaAssignment {
    pub leader: i32,
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
}

#[derive(Clone)]
pub struct Kafka {
    config: ClientConfig,
    admin: Arc<AdminClient<DefaultClientContext>>,
}

impl Kafka {
    /// The broker that all tests share. Use [`generate_unique_name`] names on it.
    pub fn shared() -> Self {
        let bootstrap = std::env::var("CUTOVER_TEST_BOOTSTRAP");
        Self::connect(&bootstrap.expect("CUTOVER_TEST_BOOTSTRAP names a broker: run scripts/test"))
    }

    pub fn connect(bootstrap: &str) -> Self {
        Self::from_config(ClientConfig::new().set("bootstrap.servers", bootstrap))
    }

    /// Connects with the librdkafka `config`, which can include authentication.
    pub fn from_config(config: &ClientConfig) -> Self {
        let mut config = config.clone();
        config.set("allow.auto.create.topics", "false").set("reconnect.backoff.max.ms", "1000");
        let admin = Arc::new(config.create().unwrap());
        Self { config, admin }
    }

    pub fn bootstrap(&self) -> &str {
        self.config.get("bootstrap.servers").unwrap()
    }

    /// The base config for other clients of this cluster.
    pub fn client_config(&self) -> ClientConfig {
        self.config.clone()
    }

    /// A new topic with a unique name. It, and every topic and group whose
    /// name contains that name, is deleted when the result is dropped.
    pub fn create_unique_topic(&self, prefix: &str, partitions: i32, topic_config: &[(&str, &str)]) -> Topic {
        let name = generate_unique_name(prefix);
        self.create_topic(&name, partitions, topic_config);
        let kafka = self.clone();
        Topic { kafka, name }
    }

    /// Creates a topic, and waits until every partition's leader serves it.
    pub fn create_topic(&self, name: &str, partitions: i32, topic_config: &[(&str, &str)]) {
        self.create_topic_with_replication(name, partitions, TopicReplication::Fixed(-1), topic_config);
    }

    pub fn create_topic_with_replication(
        &self,
        name: &str,
        partitions: i32,
        replication: TopicReplication<'_>,
        topic_config: &[(&str, &str)],
    ) {
        let mut topic = NewTopic::new(name, partitions, replication);
        topic.config = topic_config.to_vec();
        retry_until_ok(&format!("create {name}"), || {
            match block_on(self.admin.create_topics([&topic], &build_admin_options()))?.remove(0) {
                Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => Ok(()),
                Err((_, code)) => Err(KafkaError::AdminOp(code)),
            }
        });
        self.wait_for_partitions(name, partitions);
    }

    /// Raises the partition count in place, as `kafka-topics --alter` does.
    pub fn create_partitions(&self, name: &str, partitions: i32) {
        let new_partitions = NewPartitions::new(name, partitions.try_into().unwrap());
        let responses = block_on(self.admin.create_partitions([&new_partitions], &build_admin_options()));
        responses.unwrap().remove(0).unwrap();
        self.wait_for_partitions(name, partitions);
    }

    fn wait_for_partitions(&self, name: &str, partitions: i32) {
        wait_until(&format!("{name} has {partitions} partitions"), || {
            self.get_partition_count(name) == Some(partitions)
        });
        self.get_high_watermarks(name);
    }

    pub fn delete_topic(&self, name: &str) {
        let responses = block_on(self.admin.delete_topics(&[name], &build_admin_options()));
        responses.unwrap().remove(0).unwrap();
        wait_until(&format!("{name} is deleted"), || !self.topic_exists(name));
    }

    /// Every topic whose name contains `substring`, with its partitions in order.
    pub fn list_topics(&self, substring: &str) -> BTreeMap<String, Vec<ReplicaAssignment>> {
        let metadata = retry_until_ok("list topics", || self.admin.inner().fetch_metadata(None, REQUEST_TIMEOUT));
        let topics = metadata.topics().iter();
        topics
            .filter(|topic| topic.name().contains(substring))
            .map(|topic| {
                let mut partitions: Vec<_> = topic.partitions().iter().collect();
                partitions.sort_by_key(|partition| partition.id());
                let assignments = partitions.iter().map(|partition| ReplicaAssignment {
                    leader: partition.leader(),
                    replicas: partition.replicas().to_vec(),
                    in_sync: partition.isr().to_vec(),
                });
                (topic.name().to_owned(), assignments.collect())
            })
            .collect()
    }

    /// Waits until every replica of every topic is in sync.
    pub fn wait_for_full_isr(&self) {
        wait_until("every replica is in sync", || {
            let mut assignments = self.list_topics("").into_values().flatten();
            assignments
                .all(|assignment| assignment.leader >= 0 && assignment.in_sync.len() == assignment.replicas.len())
        });
    }

    /// The partition count, if the topic exists.
    pub fn get_partition_count(&self, topic: &str) -> Option<i32> {
        let assignments = self.list_topics(topic).remove(topic)?;
        Some(assignments.len().try_into().unwrap())
    }

    pub fn topic_exists(&self, topic: &str) -> bool {
        self.get_partition_count(topic).is_some()
    }

    /// The dynamic config overrides of `topic`.
    pub fn get_topic_config(&self, topic: &str) -> BTreeMap<String, String> {
        let resource = ResourceSpecifier::Topic(topic);
        let entries = retry_until_ok(&format!("describe {topic}"), || {
            let responses = block_on(self.admin.describe_configs([&resource], &build_admin_options()));
            match responses.map(|mut responses| responses.remove(0)) {
                // rdkafka reports a broker error as an empty list of entries.
                Ok(Ok(described)) if !described.entries.is_empty() => Ok(described.entries),
                other => Err(format!("{other:?}")),
            }
        });
        let entries = entries.into_iter();
        entries
            .filter(|entry| entry.source == ConfigSource::DynamicTopic)
            .map(|entry| (entry.name, entry.value.unwrap_or_default()))
            .collect()
    }

    /// Replaces all config overrides of `topic`, as a reconciler does.
    pub fn replace_topic_config(&self, topic: &str, topic_config: &[(&str, &str)]) {
        let mut alter_config = AlterConfig::new(ResourceSpecifier::Topic(topic));
        alter_config.entries = topic_config.iter().copied().collect();
        let responses = block_on(self.admin.alter_configs([&alter_config], &build_admin_options()));
        responses.unwrap().remove(0).unwrap();
        wait_until(&format!("{topic} has the new config"), || {
            self.get_topic_config(topic) == to_config_map(topic_config)
        });
        self.wait_for_metadata_propagation();
    }

    /// A broker describes a change before it enforces it, but serves a new topic only after applying all earlier
    /// metadata.
    pub fn wait_for_metadata_propagation(&self) {
        drop(self.create_unique_topic("barrier", 3, &[]));
    }

    pub fn get_log_start_offsets(&self, topic: &str) -> Offsets {
        self.list_offsets(topic, Offset::Beginning)
    }

    /// High watermarks.
    pub fn get_high_watermarks(&self, topic: &str) -> Offsets {
        self.list_offsets(topic, Offset::End)
    }

    fn list_offsets(&self, topic: &str, position: Offset) -> Offsets {
        retry_until_ok(&format!("list the offsets of {topic}"), || {
            // Use a new client: one that knew a deleted topic with this name caches its leaders and epochs.
            let mut config = self.client_config();
            config.set("isolation.level", "read_uncommitted");
            let client: BaseConsumer = config.create()?;
            let requested = self.build_partition_list(topic, position)?;
            let offsets_by_partition = parse_offsets(&client.offsets_for_times(requested.clone(), REQUEST_TIMEOUT)?)?;
            let is_complete = offsets_by_partition.len() == requested.count();
            is_complete.then_some(offsets_by_partition).ok_or(KafkaError::NoMessageReceived)
        })
    }

    fn build_partition_list(&self, topic: &str, offset: Offset) -> KafkaResult<TopicPartitionList> {
        let unknown_topic_error = KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopic);
        let mut list = TopicPartitionList::new();
        for partition in 0..self.get_partition_count(topic).ok_or(unknown_topic_error)? {
            list.add_partition_offset(topic, partition, offset)?;
        }
        Ok(list)
    }

    /// The committed offsets of `group`. Partitions without one are omitted.
    pub fn get_committed_offsets(&self, group: &str, topic: &str) -> Offsets {
        let client = self.create_group_client(group);
        retry_until_ok(&format!("read the commits of {group}"), || {
            let requested = self.build_partition_list(topic, Offset::Invalid)?;
            parse_offsets(&client.committed_offsets(requested, REQUEST_TIMEOUT)?)
        })
    }

    /// Commits for a group that has no members.
    pub fn commit_offsets(&self, group: &str, topic: &str, offsets: &Offsets) {
        let mut list = TopicPartitionList::new();
        for (&partition, &offset) in offsets {
            let offset = Offset::Offset(offset);
            list.add_partition_offset(topic, partition, offset).unwrap();
        }
        let client = self.create_group_client(group);
        retry_until_ok(&format!("commit for {group}"), || client.commit(&list, CommitMode::Sync));
    }

    /// Every group whose name contains `substring`.
    pub fn list_groups(&self, substring: &str) -> Vec<String> {
        retry_until_ok("list groups", || self.try_list_groups(substring))
    }

    fn try_list_groups(&self, substring: &str) -> KafkaResult<Vec<String>> {
        let list = self.admin.inner().fetch_group_list(None, REQUEST_TIMEOUT)?;
        let names = list.groups().iter().map(|group| group.name().to_owned());
        Ok(names.filter(|name| name.contains(substring)).collect())
    }

    fn create_group_client(&self, group: &str) -> BaseConsumer {
        let mut config = self.client_config();
        config.set("group.id", group).set("enable.auto.commit", "false");
        config.create().unwrap()
    }

    /// Runs a Kafka tool such as `TopicCommand`, and returns its stdout.
    pub fn run_java_tool(&self, class: &str, arguments: &[&str]) -> String {
        capture_stdout(
            build_kafka_script()
                .args(["tool", &get_kafka_version()])
                .arg(format!("org.apache.kafka.tools.{class}"))
                .args(["--bootstrap-server", self.bootstrap()])
                .args(arguments),
        )
    }

    /// Deletes every topic and group whose name contains `substring`, ignoring errors.
    pub fn delete_matching_resources(&self, substring: &str) {
        let client = self.admin.inner();
        let Ok(metadata) = client.fetch_metadata(None, REQUEST_TIMEOUT) else {
            return;
        };
        let topics = metadata.topics().iter().map(|topic| topic.name());
        let topics: Vec<_> = topics.filter(|name| name.contains(substring)).collect();
        if !topics.is_empty() {
            let _ = block_on(self.admin.delete_topics(&topics, &build_admin_options()));
        }
        for group in self.try_list_groups(substring).unwrap_or_default() {
            let _ = block_on(self.admin.delete_groups(&[&group], &build_admin_options()));
        }
    }
}

/// A topic name. Dropping it deletes the topics and groups whose names contain it.
pub struct Topic {
    kafka: Kafka,
    name: String,
}

impl std::ops::Deref for Topic {
    type Target = str;

    fn deref(&self) -> &str {
        &self.name
    }
}

impl std::fmt::Display for Topic {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.name.fmt(formatter)
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        self.kafka.delete_matching_resources(&self.name);
    }
}

pub(super) fn to_config_map(topic_config: &[(&str, &str)]) -> BTreeMap<String, String> {
    let pairs = topic_config.iter();
    pairs.map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
}

fn build_admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(3 * REQUEST_TIMEOUT)).operation_timeout(Some(2 * REQUEST_TIMEOUT))
}

fn parse_offsets(list: &TopicPartitionList) -> KafkaResult<Offsets> {
    let mut offsets_by_partition = Offsets::new();
    for element in list.elements() {
        element.error()?;
        if let Offset::Offset(offset) = element.offset() {
            offsets_by_partition.insert(element.partition(), offset);
        }
    }
    Ok(offsets_by_partition)
}
