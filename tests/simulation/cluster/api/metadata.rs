//! The requests that a broker answers from its own copy of the metadata.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::describe_configs_response::{DescribeConfigsResourceResult, DescribeConfigsResult};
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::ALL_OPERATIONS;
use crate::cluster::config::BROKER_CONFIGS;
use crate::cluster::{BROKER_HOSTS, BROKER_PORT, Cluster, MetadataImage, Topic};

const CLUSTER_ID: &str = "simulated-cluster";
const BROKER_RESOURCE: i8 = 4;
const TOPIC_OVERRIDE_SOURCE: i8 = 1;
const DEFAULT_SOURCE: i8 = 5;
const DISK_SIZE: i64 = 1 << 40;

pub(super) fn to_broker_id(broker: usize) -> BrokerId {
    BrokerId(broker as i32)
}

pub fn handle_metadata(cluster: &mut Cluster, broker: usize, request: MetadataRequest) -> MetadataResponse {
    let image = cluster.get_broker_image(broker).clone();
    let mut describe_by_name = |name: TopicName| match image.find_topic(&name) {
        Some(topic) => describe_topic(&image, topic),
        None => {
            if request.allow_auto_topic_creation {
                cluster.auto_create_topic(&name);
            }
            let error_code = ResponseError::UnknownTopicOrPartition.code();
            MetadataResponseTopic::default().with_name(Some(name)).with_error_code(error_code)
        }
    };
    let topics = match request.topics {
        Some(topics) => topics.into_iter().map(|topic| describe_by_name(topic.name.unwrap_or_default())).collect(),
        None => image.topics.iter().map(|topic| describe_topic(&image, topic)).collect(),
    };
    let brokers = image.live_brokers.iter().map(|&live| {
        let broker = MetadataResponseBroker::default().with_node_id(to_broker_id(live));
        broker.with_host(BROKER_HOSTS[live].into()).with_port(BROKER_PORT)
    });
    MetadataResponse::default().with_brokers(brokers.collect()).with_topics(topics)
}

fn describe_topic(image: &MetadataImage, topic: &Topic) -> MetadataResponseTopic {
    let partitions = (0..).zip(&topic.partitions).map(|(index, partition)| {
        let replicas = partition.replicas.iter().copied();
        let in_sync = replicas.clone().filter(|replica| image.live_brokers.contains(replica));
        MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_error_code(partition.leader.map_or(ResponseError::LeaderNotAvailable.code(), |_| 0))
            .with_leader_id(partition.leader.map_or(BrokerId(-1), to_broker_id))
            .with_leader_epoch(partition.leader_epoch)
            .with_replica_nodes(replicas.map(to_broker_id).collect())
            .with_isr_nodes(in_sync.map(to_broker_id).collect())
    });
    MetadataResponseTopic::default()
        .with_name(Some(topic.name.clone().into()))
        .with_topic_id(topic.id)
        .with_partitions(partitions.collect())
        .with_topic_authorized_operations(ALL_OPERATIONS)
}

/// Under KRaft, the "controller" of a response is a live broker that is picked anew for each one.
/// Measured by `freeze_before_forwarding` in `tests/kafka/metadata_lag.rs`.
pub fn handle_describe_cluster(
    cluster: &mut Cluster,
    broker: usize,
    _: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let draw = cluster.rng.usize(..6);
    let live_brokers = &cluster.get_broker_image(broker).live_brokers;
    let controller =
        draw.checked_rem(live_brokers.len()).map_or(BrokerId(-1), |index| to_broker_id(live_brokers[index]));
    let brokers = live_brokers.iter().map(|&live| {
        let broker = DescribeClusterBroker::default().with_broker_id(to_broker_id(live));
        broker.with_host(BROKER_HOSTS[live].into()).with_port(BROKER_PORT)
    });
    DescribeClusterResponse::default()
        .with_cluster_id(CLUSTER_ID.into())
        .with_controller_id(controller)
        .with_brokers(brokers.collect())
        .with_cluster_authorized_operations(ALL_OPERATIONS)
}

/// Contracts: `config_changes_are_incremental`, `defaults_match_the_model`.
pub fn handle_describe_configs(
    cluster: &mut Cluster,
    broker: usize,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let to_entry = |key: &'static str, default: &'static str, value: Option<&String>| {
        DescribeConfigsResourceResult::default()
            .with_name(key.into())
            .with_value(Some(value.map_or(StrBytes::from(default), |value| value.clone().into())))
            .with_config_source(value.map_or(DEFAULT_SOURCE, |_| TOPIC_OVERRIDE_SOURCE))
    };
    let is_stale = std::mem::take(&mut cluster.has_stale_config_response);
    let results = request.resources.iter().map(|resource| {
        let result = DescribeConfigsResult::default();
        let topic = cluster.get_broker_image(broker).find_topic(&resource.resource_name);
        match topic.map(|topic| if is_stale { cluster.find_first_version(topic) } else { topic }) {
            _ if resource.resource_type == BROKER_RESOURCE => {
                result.with_configs(BROKER_CONFIGS.iter().map(|(key, value)| to_entry(key, value, None)).collect())
            }
            Some(topic) => result.with_configs(
                topic.config.list_entries().map(|(key, default, value)| to_entry(key, default, value)).collect(),
            ),
            None => result.with_error_code(ResponseError::UnknownTopicOrPartition.code()),
        }
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}

/// Contract: `log_directories_report_partition_sizes`.
pub fn handle_describe_log_dirs(
    cluster: &mut Cluster,
    broker: usize,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let topics = request.topics.into_iter().flatten().filter_map(|selected| {
        let topic = cluster.get_broker_image(broker).find_topic(&selected.topic)?;
        let is_hosted = |index: &i32| {
            topic.partitions.get(*index as usize).is_some_and(|partition| partition.replicas.contains(&broker))
        };
        let partitions = selected.partitions.into_iter().filter(is_hosted).map(|index| {
            let size = cluster.logs[topic.log_index][index as usize].get_size();
            DescribeLogDirsPartition::default().with_partition_index(index).with_partition_size(size as i64)
        });
        Some(DescribeLogDirsTopic::default().with_name(selected.topic).with_partitions(partitions.collect()))
    });
    let directory = DescribeLogDirsResult::default().with_total_bytes(DISK_SIZE).with_usable_bytes(DISK_SIZE);
    DescribeLogDirsResponse::default().with_results(vec![directory.with_topics(topics.collect())])
}

/// The model has no authorizer. Contract: `defaults_match_the_model`.
pub fn handle_describe_acls(_: &mut Cluster, _: usize, _: DescribeAclsRequest) -> DescribeAclsResponse {
    DescribeAclsResponse::default().with_error_code(ResponseError::SecurityDisabled.code())
}
