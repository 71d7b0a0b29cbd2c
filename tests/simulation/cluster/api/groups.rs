//! The requests that a group coordinator serves.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::*;

use super::metadata::to_broker_id;
use super::{ALL_OPERATIONS, get_error_code};
use crate::cluster::groups::{Commit, Member, find_coordinator};
use crate::cluster::{BROKER_HOSTS, BROKER_PORT, Cluster};

const MEMBER_ID: &str = "member";

pub fn handle_find_coordinator(
    cluster: &mut Cluster,
    broker: usize,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let coordinators = request.coordinator_keys.into_iter().map(|key| {
        let coordinator = match find_coordinator(cluster.get_broker_image(broker), &key) {
            Some(found) => {
                Coordinator::default().with_node_id(to_broker_id(found)).with_host(BROKER_HOSTS[found].into())
            }
            None => Coordinator::default().with_error_code(ResponseError::CoordinatorNotAvailable.code()),
        };
        coordinator.with_key(key).with_port(BROKER_PORT)
    });
    FindCoordinatorResponse::default().with_coordinators(coordinators.collect())
}

/// A broker lists only the groups that it coordinates, with no error for the others.
/// Measured by `offline_partitions_and_groups_are_not_treated_as_empty` in `tests/kafka/replication.rs`.
pub fn handle_list_groups(cluster: &mut Cluster, broker: usize, _: ListGroupsRequest) -> ListGroupsResponse {
    let names = cluster.groups.keys().filter(|name| cluster.check_coordinator(broker, name).is_ok());
    let groups = names.map(|name| ListedGroup::default().with_group_id(name.clone().into()));
    ListGroupsResponse::default().with_groups(groups.collect())
}

/// Contract: `groups_are_described_by_membership`.
pub fn handle_describe_groups(
    cluster: &mut Cluster,
    broker: usize,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let groups = request.groups.into_iter().map(|name| {
        let group = cluster.check_coordinator(broker, &name);
        let group = group.and_then(|()| cluster.groups.get(&name.0).ok_or(ResponseError::GroupIdNotFound));
        let described = DescribedGroup::default().with_group_id(name).with_error_code(get_error_code(&group));
        let Ok(group) = group else { return described };
        let members = group.member.iter().map(|member| {
            DescribedGroupMember::default()
                .with_client_id(MEMBER_ID.into())
                .with_member_metadata(member.subscription.clone())
                .with_member_assignment(member.assignment.clone())
        });
        described
            .with_group_state(if group.member.is_some() { "Stable" } else { "Empty" }.into())
            .with_protocol_type(if group.has_protocol_type { "consumer" } else { "" }.into())
            .with_members(members.collect())
            .with_authorized_operations(ALL_OPERATIONS)
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}

pub fn handle_join_group(cluster: &mut Cluster, _: usize, mut request: JoinGroupRequest) -> JoinGroupResponse {
    let member = Member { subscription: request.protocols.remove(0).metadata, ..Member::default() };
    cluster.get_or_create_group(&request.group_id).add_member(member);
    JoinGroupResponse::default().with_member_id(MEMBER_ID.into()).with_generation_id(1)
}

pub fn handle_sync_group(cluster: &mut Cluster, _: usize, mut request: SyncGroupRequest) -> SyncGroupResponse {
    let member = cluster.get_or_create_group(&request.group_id).member.as_mut().expect("JoinGroup comes first");
    member.assignment = request.assignments.remove(0).assignment;
    SyncGroupResponse::default()
}

/// Returns each group's commits on all topics.
pub fn handle_offset_fetch(cluster: &mut Cluster, broker: usize, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let groups = request.groups.into_iter().map(|requested| {
        let result = cluster.check_coordinator(broker, &requested.group_id);
        let group = cluster.groups.get(&requested.group_id.0).filter(|_| result.is_ok());
        let mut topics: Vec<OffsetFetchResponseTopics> = Vec::new();
        for ((name, partition), commit) in group.into_iter().flat_map(|group| &group.commits) {
            if topics.last().is_none_or(|topic| topic.name.0 != *name) {
                topics.push(OffsetFetchResponseTopics::default().with_name(name.clone().into()));
            }
            let stored = OffsetFetchResponsePartitions::default()
                .with_partition_index(*partition)
                .with_committed_offset(commit.offset)
                .with_metadata(Some(commit.metadata.clone()));
            topics.last_mut().expect("it was pushed above").partitions.push(stored);
        }
        let response = OffsetFetchResponseGroup::default().with_group_id(requested.group_id);
        response.with_error_code(get_error_code(&result)).with_topics(topics)
    });
    OffsetFetchResponse::default().with_groups(groups.collect())
}

pub fn handle_offset_commit(
    cluster: &mut Cluster,
    broker: usize,
    request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            let (index, metadata) = (partition.partition_index, partition.committed_metadata.unwrap_or_default());
            let commit = Commit { offset: partition.committed_offset, metadata };
            let result = cluster.commit_offset(broker, &request.group_id, None, (topic.name.0.clone(), index), commit);
            OffsetCommitResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(get_error_code(&result))
        });
        OffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}
