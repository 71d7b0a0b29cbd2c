//! Single requests to a cluster of one broker, through the product's wire client.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;
use topic_cutover::test_api::{Client, ClientConfig, Request};
use uuid::Uuid;

use crate::cluster::KafkaResult;
use crate::cluster::batch::{Batch, ProducerStamp, Record};
use crate::cluster::config::ConfigOverrides;

const TIMEOUT: Duration = Duration::from_secs(60);
const TOPIC_RESOURCE: i8 = 2;
const TOPIC_OVERRIDE_SOURCE: i8 = 1;
/// Later versions select the transaction protocol of KIP-890.
const MAX_PRODUCE_VERSION: i16 = 11;
pub const TIMESTAMP_MS: i64 = 1_700_000_000_000;

pub struct Session {
    client: Client,
    pub broker_id: i32,
    /// Unique on the cluster. The test uses it for its topic, its group and its transactional ID.
    pub name: StrBytes,
}

pub fn parse_error_code(error_code: i16) -> KafkaResult<()> {
    ResponseError::try_from_code(error_code).map_or(Ok(()), Err)
}

/// A broker applies a change a moment after the controller has acknowledged it.
pub async fn wait_until(description: &str, is_done: impl AsyncFn() -> bool) {
    let start = Instant::now();
    while !is_done().await {
        assert!(start.elapsed() < TIMEOUT, "timed out waiting until {description}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub fn create_batch(key: Option<&'static str>, value_size: usize, producer: ProducerStamp) -> Batch {
    let record =
        Record { offset: 0, timestamp_ms: TIMESTAMP_MS, key: key.map(Bytes::from), value: vec![0; value_size].into() };
    Batch::encode(&[record], producer)
}

impl Session {
    pub async fn connect_to_kafka() -> Self {
        let address = std::env::var("CUTOVER_TEST_BOOTSTRAP").expect("CUTOVER_TEST_BOOTSTRAP is set");
        Self::connect(
            ClientConfig::new([("bootstrap.servers".into(), address)]),
            format!("contract-{}", Uuid::new_v4()),
        )
        .await
    }

    pub async fn connect(config: ClientConfig, name: String) -> Self {
        let client = config.wire_client();
        let broker_id = client.fetch_metadata(Some(&[])).await.unwrap().brokers[0].node_id.0;
        Self { client, broker_id, name: name.into() }
    }

    /// A session on the same connections, for another topic or group.
    pub fn with_name(&self, name: &str) -> Self {
        Self { client: self.client.clone(), broker_id: self.broker_id, name: name.to_owned().into() }
    }

    pub fn get_name<T: From<StrBytes>>(&self) -> T {
        self.name.clone().into()
    }

    pub async fn send<R: Request>(&self, request: R) -> R::Response {
        self.send_up_to_version(i16::MAX, request).await
    }

    pub async fn send_up_to_version<R: Request>(&self, max_version: i16, request: R) -> R::Response {
        self.client.send_versioned(self.broker_id, 0..=max_version, |_| request, TIMEOUT).await.unwrap()
    }

    pub async fn request_creation(
        &self,
        partition_count: i32,
        configs: &[(&str, &str)],
        is_validate_only: bool,
    ) -> KafkaResult<()> {
        let to_config = |&(key, value): &(&str, &str)| {
            CreatableTopicConfig::default().with_name(key.to_owned().into()).with_value(Some(value.to_owned().into()))
        };
        let topic = CreatableTopic::default().with_name(self.get_name()).with_num_partitions(partition_count);
        let topic = topic.with_replication_factor(1).with_configs(configs.iter().map(to_config).collect());
        let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_validate_only(is_validate_only);
        parse_error_code(self.send(request).await.topics[0].error_code)
    }

    /// One partition with unlimited retention. Returns the topic ID once the broker leads the partition.
    pub async fn create_topic(&self, configs: &[(&str, &str)]) -> Uuid {
        self.request_creation(1, &[configs, &[("retention.ms", "-1")]].concat(), false).await.unwrap();
        wait_until("the topic has a leader", async || self.list_offset(-1, 0, -1).await.is_ok()).await;
        self.describe_topic(false).await.unwrap().topic_id
    }

    pub async fn request_deletion(&self, topic_id: Uuid) -> KafkaResult<()> {
        let topic = DeleteTopicState::default().with_name(None).with_topic_id(topic_id);
        let request =
            DeleteTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT.as_millis() as i32);
        parse_error_code(self.send(request).await.responses[0].error_code)
    }

    pub async fn delete_topic(&self, topic_id: Uuid) {
        self.request_deletion(topic_id).await.unwrap();
        wait_until("the topic is deleted", async || {
            self.list_offset(-1, 0, -1).await.is_err() && self.describe_topic(false).await.is_err()
        })
        .await;
    }

    pub async fn describe_topic(&self, allows_auto_creation: bool) -> KafkaResult<MetadataResponseTopic> {
        let topics = Some(vec![MetadataRequestTopic::default().with_name(Some(self.get_name()))]);
        let request =
            MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(allows_auto_creation);
        let topic = self.send(request).await.topics.remove(0);
        parse_error_code(topic.error_code).map(|()| topic)
    }

    /// `None` removes an override.
    pub async fn alter_config(
        &self,
        changes: &[(&'static str, Option<&'static str>)],
        is_validate_only: bool,
    ) -> KafkaResult<()> {
        let configs = changes.iter().map(|&(key, value)| {
            let config = AlterableConfig::default().with_name(key.into()).with_value(value.map(StrBytes::from));
            config.with_config_operation(value.is_none().into())
        });
        let resource =
            AlterConfigsResource::default().with_resource_type(TOPIC_RESOURCE).with_resource_name(self.get_name());
        let request =
            IncrementalAlterConfigsRequest::default().with_resources(vec![resource.with_configs(configs.collect())]);
        parse_error_code(self.send(request.with_validate_only(is_validate_only)).await.responses[0].error_code)
    }

    pub async fn describe_configs(&self) -> Vec<DescribeConfigsResourceResult> {
        let resource =
            DescribeConfigsResource::default().with_resource_type(TOPIC_RESOURCE).with_resource_name(self.get_name());
        let request = DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(None)]);
        self.send(request).await.results.remove(0).configs
    }

    pub async fn fetch_overrides(&self) -> ConfigOverrides {
        let overrides =
            self.describe_configs().await.into_iter().filter(|config| config.config_source == TOPIC_OVERRIDE_SOURCE);
        overrides.map(|config| (config.name.to_string(), config.value.unwrap().to_string())).collect()
    }

    pub async fn send_produce_request(&self, partition: i32, batch: &Batch) -> PartitionProduceResponse {
        let data = PartitionProduceData::default().with_index(partition).with_records(Some(batch.bytes.clone()));
        let request = ProduceRequest::default()
            .with_transactional_id(batch.get_producer().is_transactional.then(|| self.get_name()))
            .with_acks(-1)
            .with_timeout_ms(TIMEOUT.as_millis() as i32)
            .with_topic_data(vec![
                TopicProduceData::default().with_name(self.get_name()).with_partition_data(vec![data]),
            ]);
        self.send_up_to_version(MAX_PRODUCE_VERSION, request).await.responses.remove(0).partition_responses.remove(0)
    }

    /// Returns the base offset.
    pub async fn produce_batch(&self, partition: i32, batch: &Batch) -> KafkaResult<i64> {
        let response = self.send_produce_request(partition, batch).await;
        parse_error_code(response.error_code).map(|()| response.base_offset)
    }

    pub async fn produce_record(&self, key: Option<&'static str>, value_size: usize) -> KafkaResult<i64> {
        self.produce_batch(0, &create_batch(key, value_size, ProducerStamp::NON_IDEMPOTENT)).await
    }

    /// With `read_committed`.
    pub async fn fetch_partition(
        &self,
        topic_id: Uuid,
        partition: i32,
        offset: i64,
        max_wait_ms: i32,
    ) -> KafkaResult<PartitionData> {
        let partition = FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 24);
        let topic = FetchTopic::default().with_topic_id(topic_id).with_partitions(vec![partition]);
        let request = FetchRequest::default().with_max_wait_ms(max_wait_ms).with_min_bytes(1).with_isolation_level(1);
        let data = self.send(request.with_topics(vec![topic])).await.responses.remove(0).partitions.remove(0);
        parse_error_code(data.error_code).map(|()| data)
    }

    /// On partition 0.
    pub async fn list_offset(&self, replica_id: i32, isolation_level: i8, timestamp: i64) -> KafkaResult<i64> {
        let partition = ListOffsetsPartition::default().with_timestamp(timestamp);
        let topic = ListOffsetsTopic::default().with_name(self.get_name()).with_partitions(vec![partition]);
        let request =
            ListOffsetsRequest::default().with_replica_id(replica_id.into()).with_isolation_level(isolation_level);
        let response = self.send(request.with_timeout_ms(TIMEOUT.as_millis() as i32).with_topics(vec![topic])).await;
        let partition = &response.topics[0].partitions[0];
        parse_error_code(partition.error_code).map(|()| partition.offset)
    }

    /// The first lookup creates `__consumer_offsets`, which then has to be loaded.
    pub async fn wait_for_group_coordinator(&self) {
        wait_until("the group has a coordinator", async || {
            self.send(FindCoordinatorRequest::default().with_coordinator_keys(vec![self.get_name()])).await;
            self.fetch_commits().await.is_ok()
        })
        .await;
    }

    /// From outside the group.
    pub async fn commit_offset(&self, topic: &StrBytes, partition: i32, offset: i64) -> KafkaResult<()> {
        let partition =
            OffsetCommitRequestPartition::default().with_partition_index(partition).with_committed_offset(offset);
        let topic =
            OffsetCommitRequestTopic::default().with_name(topic.clone().into()).with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default().with_group_id(self.get_name()).with_topics(vec![topic]);
        parse_error_code(self.send_up_to_version(9, request).await.topics[0].partitions[0].error_code)
    }

    /// Each with its topic and partition.
    pub async fn fetch_commits(&self) -> KafkaResult<Vec<(StrBytes, i32, i64)>> {
        let group = OffsetFetchRequestGroup::default().with_group_id(self.get_name()).with_topics(None);
        let group =
            self.send_up_to_version(9, OffsetFetchRequest::default().with_groups(vec![group])).await.groups.remove(0);
        let commits = group.topics.iter().flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|commit| (topic.name.0.clone(), commit.partition_index, commit.committed_offset))
        });
        parse_error_code(group.error_code).map(|()| commits.collect())
    }
}
