//! The requests that the controller serves.

use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::*;

use super::get_error_code;
use crate::cluster::{Cluster, NewTopic, ReplicaAssignment};

const SET_OPERATION: i8 = 0;

pub fn handle_create_topics(cluster: &mut Cluster, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let results = request.topics.into_iter().map(|topic| {
        let mut new = NewTopic::new(&topic.name, topic.num_partitions as usize, topic.replication_factor as usize);
        let configs = topic.configs.into_iter();
        new.overrides =
            configs.filter_map(|config| Some((config.name.to_string(), config.value?.to_string()))).collect();
        if !topic.assignments.is_empty() {
            let replicas =
                topic.assignments.iter().map(|partition| partition.broker_ids.iter().map(|id| id.0 as usize));
            new.assignment = ReplicaAssignment::Manual(replicas.map(Iterator::collect).collect());
        }
        let result = cluster.create_topic(new, request.validate_only);
        CreatableTopicResult::default().with_name(topic.name).with_error_code(get_error_code(&result))
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

pub fn handle_delete_topics(cluster: &mut Cluster, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let results = request.topics.iter().map(|topic| {
        let result = cluster.delete_topic(topic.topic_id);
        DeletableTopicResult::default().with_topic_id(topic.topic_id).with_error_code(get_error_code(&result))
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}

pub fn handle_create_partitions(cluster: &mut Cluster, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let results = request.topics.into_iter().map(|topic| {
        let result = cluster.add_partitions(&topic.name, topic.count as usize, request.validate_only);
        CreatePartitionsTopicResult::default().with_name(topic.name).with_error_code(get_error_code(&result))
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

pub fn handle_alter_configs(
    cluster: &mut Cluster,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let results = request.resources.iter().map(|resource| {
        let changes = resource.configs.iter().map(|config| {
            (config.name.as_str(), config.value.as_deref().filter(|_| config.config_operation == SET_OPERATION))
        });
        let result = cluster.alter_config(&resource.resource_name, changes, request.validate_only);
        AlterConfigsResourceResponse::default().with_error_code(get_error_code(&result))
    });
    IncrementalAlterConfigsResponse::default().with_responses(results.collect())
}
