//! Groups and their committed offsets.

use bytes::Bytes;
use kafka_protocol::ResponseError::{GroupIdNotFound, UnknownMemberId, UnknownTopicOrPartition};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;

use super::session::parse_error_code;
use super::transactions::{MAX_VERSION, end_transaction, initialize_producer};
use super::{Session, declare_contracts, wait_until};

declare_contracts!(
    commit_needs_an_existing_partition,
    commits_are_erased_with_their_topic,
    only_a_transaction_commits_for_a_group_with_members,
    groups_are_described_by_membership,
);

/// Version 0 of a subscription or an assignment that has no topics.
const EMPTY_CONSUMER_MESSAGE: Bytes = Bytes::from_static(&[0; 10]);

async fn join_group(session: &Session) {
    let protocol = JoinGroupRequestProtocol::default().with_name("range".into()).with_metadata(EMPTY_CONSUMER_MESSAGE);
    let request = JoinGroupRequest::default().with_group_id(session.get_name()).with_protocol_type("consumer".into());
    let request =
        request.with_session_timeout_ms(120_000).with_rebalance_timeout_ms(120_000).with_protocols(vec![protocol]);
    // Later versions take a second request to assign the member ID.
    let joined = session.send_up_to_version(3, request).await;
    let assignment = SyncGroupRequestAssignment::default().with_member_id(joined.member_id.clone());
    let request =
        SyncGroupRequest::default().with_group_id(session.get_name()).with_generation_id(joined.generation_id);
    let request = request
        .with_member_id(joined.member_id)
        .with_assignments(vec![assignment.with_assignment(EMPTY_CONSUMER_MESSAGE)]);
    parse_error_code(session.send_up_to_version(3, request).await.error_code).unwrap();
}

async fn commit_needs_an_existing_partition(session: &Session) {
    session.wait_for_group_coordinator().await;
    assert_eq!(session.commit_offset(&session.name, 0, 5).await, Err(UnknownTopicOrPartition));
    session.create_topic(&[]).await;
    assert_eq!(session.commit_offset(&session.name, 1, 5).await, Err(UnknownTopicOrPartition));
    assert_eq!(session.commit_offset(&session.name, 0, 5).await, Ok(()), "an offset past the end is accepted");
}

async fn commits_are_erased_with_their_topic(session: &Session) {
    session.wait_for_group_coordinator().await;
    let topic_id = session.create_topic(&[]).await;
    session.commit_offset(&session.name, 0, 5).await.unwrap();
    assert_eq!(session.fetch_commits().await, Ok(vec![(session.get_name(), 0, 5)]));
    session.delete_topic(topic_id).await;
    wait_until("the commit is erased", async || session.fetch_commits().await == Ok(Vec::new())).await;
}

async fn only_a_transaction_commits_for_a_group_with_members(session: &Session) {
    session.wait_for_group_coordinator().await;
    session.create_topic(&[]).await;
    join_group(session).await;
    assert_eq!(session.commit_offset(&session.name, 0, 5).await, Err(UnknownMemberId));

    let producer = initialize_producer(session).await;
    let request =
        AddOffsetsToTxnRequest::default().with_transactional_id(session.get_name()).with_group_id(session.get_name());
    let request = request.with_producer_id(producer.id.into()).with_producer_epoch(producer.epoch);
    parse_error_code(session.send_up_to_version(MAX_VERSION, request).await.error_code).unwrap();
    let partitions = vec![TxnOffsetCommitRequestPartition::default().with_committed_offset(5)];
    let topic = TxnOffsetCommitRequestTopic::default().with_name(session.get_name()).with_partitions(partitions);
    let request =
        TxnOffsetCommitRequest::default().with_transactional_id(session.get_name()).with_group_id(session.get_name());
    let request =
        request.with_producer_id(producer.id.into()).with_producer_epoch(producer.epoch).with_topics(vec![topic]);
    parse_error_code(session.send_up_to_version(MAX_VERSION, request).await.topics[0].partitions[0].error_code)
        .unwrap();
    assert_eq!(session.fetch_commits().await, Ok(Vec::new()));
    end_transaction(session, producer, true).await.unwrap();
    wait_until("the commit is visible", async || session.fetch_commits().await == Ok(vec![(session.get_name(), 0, 5)]))
        .await;
}

async fn groups_are_described_by_membership(session: &Session) {
    session.wait_for_group_coordinator().await;
    session.create_topic(&[]).await;
    let describe = async || {
        session.send(DescribeGroupsRequest::default().with_groups(vec![session.get_name()])).await.groups.remove(0)
    };
    let is_listed = async || {
        session.send(ListGroupsRequest::default()).await.groups.iter().any(|group| group.group_id.0 == session.name)
    };
    // Kafka 3 gives the state, and Kafka 4 the error.
    let absent = describe().await;
    assert!(absent.group_state == *"Dead" || parse_error_code(absent.error_code) == Err(GroupIdNotFound));
    assert!(!is_listed().await);

    session.commit_offset(&session.name, 0, 0).await.unwrap();
    let standalone = describe().await;
    assert_eq!((&*standalone.group_state, &*standalone.protocol_type, standalone.members.len()), ("Empty", "", 0));
    assert!(is_listed().await);

    join_group(session).await;
    let stable = describe().await;
    assert_eq!((&*stable.group_state, &*stable.protocol_type), ("Stable", "consumer"));
    assert_eq!(
        Vec::from_iter(stable.members.into_iter().map(|member| member.member_assignment)),
        [EMPTY_CONSUMER_MESSAGE]
    );
}
