//! Creating, growing and deleting topics.

use kafka_protocol::ResponseError::{
    InvalidPartitions, InvalidTopicException, TopicAlreadyExists, UnknownTopicId, UnknownTopicOrPartition,
};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::{CreatePartitionsRequest, DescribeLogDirsRequest};

use super::session::parse_error_code;
use super::{Session, declare_contracts, wait_until};
use crate::cluster::KafkaResult;

declare_contracts!(
    existing_name_masks_other_errors,
    validation_changes_nothing,
    metadata_request_auto_creates_a_topic,
    recreated_topic_has_a_new_id,
    partition_count_only_grows,
    log_directories_report_partition_sizes,
);

async fn request_partitions(session: &Session, total_count: i32, is_validate_only: bool) -> KafkaResult<()> {
    let topic =
        CreatePartitionsTopic::default().with_name(session.get_name()).with_count(total_count).with_assignments(None);
    let request = CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(30_000);
    parse_error_code(session.send(request.with_validate_only(is_validate_only)).await.results[0].error_code)
}

async fn existing_name_masks_other_errors(session: &Session) {
    session.create_topic(&[]).await;
    assert_eq!(session.request_creation(1, &[("no.such.key", "1")], true).await, Err(TopicAlreadyExists));
    assert_eq!(session.with_name(".").request_creation(1, &[], true).await, Err(InvalidTopicException));
}

async fn validation_changes_nothing(session: &Session) {
    session.request_creation(1, &[], true).await.unwrap();
    session.create_topic(&[]).await;
    request_partitions(session, 2, true).await.unwrap();
    session.alter_config(&[("flush.ms", Some("5"))], true).await.unwrap();
    // A broker applies changes in order, so this one follows any that the validations made.
    session.alter_config(&[("retention.ms", None)], false).await.unwrap();
    wait_until("no override is left", async || session.fetch_overrides().await.is_empty()).await;
    assert_eq!(session.describe_topic(false).await.unwrap().partitions.len(), 1);
}

async fn metadata_request_auto_creates_a_topic(session: &Session) {
    assert_eq!(session.describe_topic(false).await.err(), Some(UnknownTopicOrPartition));
    assert_eq!(session.describe_topic(true).await.err(), Some(UnknownTopicOrPartition));
    wait_until("the topic exists", async || session.describe_topic(false).await.is_ok()).await;
    assert_eq!(session.describe_topic(false).await.unwrap().partitions.len(), 1);
    assert!(session.fetch_overrides().await.is_empty());
}

async fn recreated_topic_has_a_new_id(session: &Session) {
    let old_id = session.create_topic(&[("flush.ms", "5")]).await;
    session.produce_record(None, 1).await.unwrap();
    session.delete_topic(old_id).await;
    assert_ne!(session.create_topic(&[]).await, old_id);
    assert_eq!(session.request_deletion(old_id).await, Err(UnknownTopicId));
    assert_eq!(session.fetch_partition(old_id, 0, 0, 0).await.err(), Some(UnknownTopicId));
    assert_eq!(session.produce_record(None, 1).await, Ok(0));
    assert!(!session.fetch_overrides().await.contains_key("flush.ms"));
}

async fn partition_count_only_grows(session: &Session) {
    let topic_id = session.create_topic(&[]).await;
    request_partitions(session, 3, false).await.unwrap();
    for total_count in [2, 3] {
        assert_eq!(request_partitions(session, total_count, false).await, Err(InvalidPartitions));
    }
    wait_until("partition 2 exists", async || session.fetch_partition(topic_id, 2, 0, 0).await.is_ok()).await;
}

async fn log_directories_report_partition_sizes(session: &Session) {
    session.create_topic(&[]).await;
    session.produce_record(None, 10).await.unwrap();
    let selected = DescribableLogDirTopic::default().with_topic(session.get_name()).with_partitions(vec![0]);
    let response = session.send(DescribeLogDirsRequest::default().with_topics(Some(vec![selected]))).await;
    let partitions =
        response.results.iter().flat_map(|directory| &directory.topics).flat_map(|topic| &topic.partitions);
    assert_eq!(Vec::from_iter(partitions.map(|partition| partition.partition_size)), [78]);
}
