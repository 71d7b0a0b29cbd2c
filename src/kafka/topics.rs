//! Topics: describing, creating and deleting them.

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroU32;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures::future::try_join_all;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, MetadataRequest,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::acl_requests::decode_operations;
use super::cluster::{REQUEST_TIMEOUT, encode_string, take_single};
use super::wire::{Versions, check_error_code};
use super::{AclOperation, Cluster, Code, ConfigOverrides, Error};

/// Earlier versions of DeleteTopics take only names. Every broker that has topic IDs has this one.
const DELETE_BY_ID_VERSIONS: Versions = 6..=i16::MAX;
const CONTROLLER_TIMEOUT_MS: i32 = REQUEST_TIMEOUT.as_millis() as i32;

/// Distinguishes a topic from an earlier or later one of the same name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicId(pub(super) String);

impl TopicId {
    /// Brokers older than 2.8 give every topic the ID zero.
    pub fn is_known(&self) -> bool {
        self.0.bytes().any(|digit| digit != b'A')
    }

    pub(super) fn to_uuid(&self) -> Result<Uuid, Error> {
        let uuid = URL_SAFE_NO_PAD.decode(&self.0).ok().and_then(|bytes| Uuid::from_slice(&bytes).ok());
        uuid.ok_or_else(|| Error::new(Code::InvalidArgument, format!("`{self}` is not a topic ID")))
    }
}

impl fmt::Display for TopicId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    pub id: TopicId,
    pub partitions: Vec<Partition>,
    /// What this principal may do to it.
    pub allowed: BTreeSet<AclOperation>,
}

#[derive(Clone, Debug)]
pub struct Partition {
    pub id: i32,
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
}

impl Topic {
    pub fn partition_count(&self) -> NonZeroU32 {
        NonZeroU32::new(self.partitions.len() as u32).unwrap_or(NonZeroU32::MIN)
    }

    /// The smallest, since a partition that is being moved lists its old and new replicas together.
    pub fn replication_factor(&self) -> u16 {
        self.partitions.iter().map(|partition| partition.replicas.len()).min().unwrap_or(1) as u16
    }
}

#[derive(Clone, Debug)]
pub struct NewTopic {
    pub name: String,
    pub partitions: NonZeroU32,
    pub replication_factor: u16,
    pub configs: ConfigOverrides,
    /// Each partition's brokers, leader first. Empty leaves that to the controller.
    pub replica_assignment: Vec<Vec<i32>>,
}

/// Whether a request is applied, or sent with `validate_only`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestMode {
    Validate,
    Apply,
}

/// `None` if the broker does not know the topic.
pub(super) fn ignore_missing<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if error.is_unknown_topic() => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl NewTopic {
    pub(super) fn build_request(&self, mode: RequestMode) -> CreateTopicsRequest {
        let assignments = (0..).zip(&self.replica_assignment).map(|(partition, brokers)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(partition)
                .with_broker_ids(brokers.iter().map(|&broker| broker.into()).collect())
        });
        let configs = self.configs.iter().map(|(key, value)| {
            CreatableTopicConfig::default().with_name(encode_string(key)).with_value(Some(encode_string(value)))
        });
        // An assignment implies both counts, and the controller refuses them beside it.
        let (partition_count, replication_factor) = match self.replica_assignment.is_empty() {
            true => (
                self.partitions.get().try_into().unwrap_or(i32::MAX),
                self.replication_factor.try_into().unwrap_or(i16::MAX),
            ),
            false => (-1, -1),
        };
        let topic = CreatableTopic::default()
            .with_name(encode_string(&self.name))
            .with_num_partitions(partition_count)
            .with_replication_factor(replication_factor)
            .with_assignments(assignments.collect())
            .with_configs(configs.collect());
        CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(CONTROLLER_TIMEOUT_MS)
            .with_validate_only(mode == RequestMode::Validate)
    }
}

impl Cluster {
    /// `None` means that no live broker has it: one that lags may not have learnt of it yet.
    /// A denial is an error.
    pub async fn describe_topic(&self, name: &str) -> Result<Option<Topic>, Error> {
        let find_on = |broker| async move { ignore_missing(self.request_topic(name, broker).await) };
        self.retry_request(format!("describe topic `{name}`"), || async move {
            if let Some(topic) = find_on(None).await? {
                return Ok(Some(topic));
            }
            let brokers = self.request_cluster_info().await?.brokers;
            Ok(try_join_all(brokers.into_iter().map(Some).map(find_on)).await?.into_iter().flatten().next())
        })
        .await
    }

    /// A topic that the controller has, which the broker that is asked may not have learnt of yet.
    pub async fn wait_for_topic(&self, name: &str) -> Result<Topic, Error> {
        let should_retry = |error: &Error| error.is_retriable() || error.is_unknown_topic();
        let topic =
            self.retry_while(format!("find the new topic `{name}`"), || self.request_topic(name, None), should_retry);
        topic.await.map_err(|mut error| {
            if error.is_unknown_topic() {
                error.reason = "it has been deleted, or the brokers are over a minute behind the controller".into();
            }
            error
        })
    }

    /// As `broker` knows it, or without one as any broker does.
    pub(super) async fn request_topic(&self, name: &str, broker: Option<i32>) -> Result<Topic, Error> {
        let topic = self.request_topic_metadata(name, broker).await?;
        let to_ids = |brokers: Vec<BrokerId>| brokers.into_iter().map(|broker| broker.0).collect();
        let partitions = topic.partitions.into_iter().map(|partition| Partition {
            id: partition.partition_index,
            leader: Some(partition.leader_id.0).filter(|&id| id >= 0),
            replicas: to_ids(partition.replica_nodes),
            in_sync: to_ids(partition.isr_nodes),
        });
        Ok(Topic {
            name: name.into(),
            // As Kafka's own tools print it.
            id: TopicId(URL_SAFE_NO_PAD.encode(topic.topic_id)),
            partitions: partitions.collect(),
            allowed: decode_operations(topic.topic_authorized_operations),
        })
    }

    /// The partitions are in order.
    pub(super) async fn request_topic_metadata(
        &self,
        name: &str,
        broker: Option<i32>,
    ) -> Result<MetadataResponseTopic, Error> {
        let request = MetadataRequest::default()
            .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(encode_string(name)))]))
            .with_allow_auto_topic_creation(false)
            .with_include_topic_authorized_operations(true);
        let response = self.send(broker, request).await?;
        // The only error of a whole response asks the client to use its bootstrap addresses again.
        check_error_code(response.error_code, None).map_err(|error| Error { code: Code::AllBrokersDown, ..error })?;
        self.client.update_brokers(&response);
        let mut topic = take_single(response.topics)?;
        check_error_code(topic.error_code, None)?;
        topic.partitions.sort_by_key(|partition| partition.partition_index);
        Ok(topic)
    }

    /// The topics that this principal may describe.
    pub async fn list_topics(&self) -> Result<BTreeSet<String>, Error> {
        let metadata = self.retry_request("list topics", || self.client.fetch_metadata(None)).await?;
        Ok(metadata.topics.into_iter().filter_map(|topic| Some(topic.name?.to_string())).collect())
    }

    /// After a lost response, the retry fails with TOPIC_ALREADY_EXISTS. Callers check whether the existing topic is
    /// theirs.
    pub async fn create_topic(&self, new: &NewTopic, mode: RequestMode) -> Result<(), Error> {
        let create = |controller| async move {
            let response = self.send(Some(controller), new.build_request(mode)).await?;
            let result = take_single(response.topics)?;
            let outcome = check_error_code(result.error_code, result.error_message.as_deref());
            self.record_mutation(outcome, new.partitions.get(), response.throttle_time_ms)
        };
        self.retry_change(format!("create topic `{}`", new.name), create).await.map(drop)
    }

    /// Unlike a delete through a [`super::ForwardingBroker`], this one is retried, and is not journalled.
    pub async fn delete_scratch_topic(&self, topic: &Topic) -> Result<(), Error> {
        let delete = |controller| self.request_deletion(controller, topic);
        self.retry_change(format!("delete topic `{}`", topic.name), delete).await.map(drop)
    }

    /// By ID, so a request that arrives late cannot delete a later topic of the same name.
    /// A topic that no longer exists is no error.
    pub(super) async fn request_deletion(&self, broker: i32, topic: &Topic) -> Result<(), Error> {
        let request = DeleteTopicsRequest::default()
            .with_topics(vec![DeleteTopicState::default().with_name(None).with_topic_id(topic.id.to_uuid()?)])
            .with_timeout_ms(CONTROLLER_TIMEOUT_MS);
        let response = self.send_versioned(Some(broker), DELETE_BY_ID_VERSIONS, request).await?;
        let result = take_single(response.responses)?;
        let outcome = check_error_code(result.error_code, result.error_message.as_deref());
        ignore_missing(self.record_mutation(outcome, topic.partition_count().get(), response.throttle_time_ms))
            .map(drop)
    }

    fn record_mutation(
        &self,
        outcome: Result<(), Error>,
        partition_count: u32,
        throttle_time_ms: i32,
    ) -> Result<(), Error> {
        let is_throttled = outcome.as_ref().is_err_and(|error| error.code == Code::ThrottlingQuotaExceeded);
        if is_throttled || outcome.is_ok() {
            self.mutation_quota.lock().record_response(partition_count, is_throttled, throttle_time_ms);
        }
        outcome
    }

    /// Unlike a partition increase through a [`super::ForwardingBroker`], this one is retried, and is not journalled.
    pub async fn add_scratch_partitions(&self, name: &str, total: NonZeroU32) -> Result<(), Error> {
        let add = |controller| self.request_partitions(controller, name, total, RequestMode::Apply);
        match self.retry_change(format!("add partitions to `{name}`"), add).await {
            // An earlier attempt has succeeded.
            Err(error) if error.code == Code::InvalidPartitions => Ok(()),
            result => result.map(drop),
        }
    }

    /// Sends CreatePartitions with `validate_only`.
    pub async fn validate_partition_count(&self, name: &str, total: NonZeroU32) -> Result<(), Error> {
        let validate = |controller| self.request_partitions(controller, name, total, RequestMode::Validate);
        self.retry_request(format!("add partitions to `{name}`"), || self.call_controller(validate)).await
    }

    pub(super) async fn request_partitions(
        &self,
        broker: i32,
        name: &str,
        total: NonZeroU32,
        mode: RequestMode,
    ) -> Result<(), Error> {
        let topic = CreatePartitionsTopic::default()
            .with_name(encode_string(name))
            .with_count(total.get().try_into().unwrap_or(i32::MAX))
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(CONTROLLER_TIMEOUT_MS)
            .with_validate_only(mode == RequestMode::Validate);
        let result = take_single(self.send(Some(broker), request).await?.results)?;
        check_error_code(result.error_code, result.error_message.as_deref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    #[ignore = "needs Kafka: run scripts/test"]
    async fn a_repeated_delete_keeps_a_later_topic_of_the_same_name() {
        let (cluster, name) = crate::testing::new_topic().await;
        let (first, broker) =
            (cluster.wait_for_topic(&name).await.unwrap(), cluster.select_forwarding_broker().await.unwrap());
        broker.delete_topic(&first).await.unwrap();
        let (partitions, configs, replica_assignment) = (NonZeroU32::MIN, [].into(), Vec::new());
        let second = NewTopic { name, partitions, replication_factor: 1, configs, replica_assignment };
        cluster.create_topic(&second, RequestMode::Apply).await.unwrap();

        broker.delete_topic(&first).await.unwrap();
        // The controller answers this itself, so stale metadata cannot pass the test.
        let recreated = cluster.create_topic(&second, RequestMode::Validate).await;
        assert_eq!(recreated.map_err(|error| error.code), Err(Code::TopicAlreadyExists));
    }
}
