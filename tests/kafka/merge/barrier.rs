//! The conditions under which the barrier blocks records of the new topic.

use std::time::{Duration, Instant};

use futures::StreamExt;
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};
use rustix::process::Signal;
use tokio::time::{sleep, timeout};
use topic_cutover::{Delivery, MergeError, MergedConsumer};

use super::{TopicPair, create_records};
use crate::support::{Offsets, Record, SharedCluster, TEST_TIMEOUT, wait_until};

const FAST_HEARTBEAT: [(&str, &str); 1] = [("heartbeat.interval.ms", "200")];

pub(super) async fn wait_until_async(description: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TEST_TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {description}");
        sleep(Duration::from_millis(10)).await;
    }
}

pub(super) async fn receive_record(member: &MergedConsumer) -> Delivery {
    let record = timeout(TEST_TIMEOUT, member.recv()).await;
    record.unwrap_or_else(|_| panic!("no record came: {:?}", member.progress())).unwrap()
}

/// Receives and finishes `count` records, and returns their values.
pub(super) async fn receive_values(member: &MergedConsumer, count: usize) -> Vec<String> {
    let mut values = Vec::new();
    for _ in 0..count {
        let record = receive_record(member).await;
        values.push(String::from_utf8_lossy(record.value().unwrap()).into_owned());
        record.finish();
    }
    values
}

pub(super) async fn assert_barrier_blocks(member: &MergedConsumer) {
    wait_until_async("the barrier blocks new records", || {
        assert!(member.try_recv().unwrap().is_none(), "the barrier did not block a record");
        !member.progress().waiting_for.is_empty()
    })
    .await;
}

struct TransactionalProducer(BaseProducer);

impl TransactionalProducer {
    fn new(pair: &TopicPair) -> Self {
        let mut config = pair.kafka.client_config();
        let producer: BaseProducer =
            config.set("transactional.id", &pair.group).set("transaction.timeout.ms", "300000").create().unwrap();
        producer.init_transactions(TEST_TIMEOUT).unwrap();
        Self(producer)
    }

    fn begin_with_record(&self, topic: &str, partition: i32, value: &str) -> &BaseProducer {
        self.0.begin_transaction().unwrap();
        self.0.send(BaseRecord::to(topic).partition(partition).key("k").payload(value)).unwrap();
        self.0.flush(TEST_TIMEOUT).unwrap();
        &self.0
    }
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn member_with_only_new_partitions_waits_for_unfinished_records_of_other_members() {
    let pair = TopicPair::new(1, 2);
    let mut members = [pair.join_group(&FAST_HEARTBEAT).await, pair.join_group(&FAST_HEARTBEAT).await];
    wait_until_async("each member has a partition of the new topic", || {
        members.iter().all(|member| member.progress().new_partitions == 1)
    })
    .await;
    members.sort_by_key(|member| member.progress().old_partitions);
    let [new_topic_member, old_topic_member] = &members;

    pair.kafka.produce(&pair.old, &create_records("k", 1, 0..2));
    let new_records_per_partition =
        [0, 1].map(|partition| Record { partition: Some(partition), ..Record::new("k0", "new") });
    pair.kafka.produce(&pair.new, &new_records_per_partition);
    let (first, second) = (receive_record(old_topic_member).await, receive_record(old_topic_member).await);
    second.finish();
    assert_barrier_blocks(new_topic_member).await;
    sleep(Duration::from_millis(300)).await;
    assert_barrier_blocks(new_topic_member).await;
    assert_eq!(pair.sum_commits(&pair.old), 0);

    // The barrier must open without another call to the member that delivered this record.
    first.finish();
    assert_eq!(receive_values(new_topic_member, 1).await, ["new"]);
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn markers_aborted_records_and_empty_partitions_do_not_block_the_barrier() {
    let pair = TopicPair::new(4, 1);
    let transactions = TransactionalProducer::new(&pair);
    transactions.begin_with_record(&pair.old, 0, "old").commit_transaction(TEST_TIMEOUT).unwrap();
    transactions.begin_with_record(&pair.old, 0, "aborted tail").abort_transaction(TEST_TIMEOUT).unwrap();
    transactions.begin_with_record(&pair.old, 1, "aborted alone").abort_transaction(TEST_TIMEOUT).unwrap();
    transactions.begin_with_record(&pair.new, 0, "new").commit_transaction(TEST_TIMEOUT).unwrap();

    let member = pair.join_group(&[]).await;
    assert_eq!(receive_values(&member, 2).await, ["old", "new"]);
    timeout(TEST_TIMEOUT, member.caught_up()).await.unwrap().unwrap();
    assert_eq!(
        pair.kafka.get_committed_offsets(&pair.group, &pair.old),
        Offsets::from([(0, 4), (1, 2), (2, 0), (3, 0)])
    );
    assert_eq!(member.boundary().expired_offsets, 0);
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn open_transaction_blocks_new_records_and_a_full_barrier_does_not_block_old_records() {
    let pair = TopicPair::new(2, 1);
    let transactions = TransactionalProducer::new(&pair);
    let open_transaction = transactions.begin_with_record(&pair.old, 0, "in the transaction");
    // More than the barrier and librdkafka's queue hold together.
    let large_records = vec![Record::new("k", vec![b'x'; 500_000]); 80];
    pair.kafka.produce_with_config(&[("compression.type", "lz4")], &pair.new, &large_records).unwrap();

    let member = pair.join_group(&[]).await;
    assert_barrier_blocks(&member).await;
    wait_until_async("the open transaction is reported", || member.progress().open_transactions == [0]).await;
    pair.kafka.produce(&pair.old, &[Record { partition: Some(1), ..Record::new("other", "beside it") }]);
    assert_eq!(receive_values(&member, 1).await, ["beside it"]);
    assert_barrier_blocks(&member).await;

    open_transaction.commit_transaction(TEST_TIMEOUT).unwrap();
    assert_eq!(receive_values(&member, 1).await, ["in the transaction"]);
    assert!(receive_values(&member, large_records.len()).await.iter().all(|value| value.len() == 500_000));
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn expired_records_are_counted_and_not_waited_for() {
    let pair = TopicPair::new(2, 1);
    let mut expired = TopicPartitionList::new();
    for (partition, end_offset) in [(0, 8), (1, 10)] {
        let records =
            create_records("k", 1, 0..10).into_iter().map(|record| Record { partition: Some(partition), ..record });
        pair.kafka.produce(&pair.old, &records.collect::<Vec<_>>());
        expired.add_partition_offset(&pair.old, partition, Offset::Offset(end_offset)).unwrap();
    }
    pair.kafka.commit_offsets(&pair.group, &pair.old, &Offsets::from([(0, 3), (1, 4)]));
    let admin: AdminClient<_> = pair.kafka.client_config().create().unwrap();
    admin.delete_records(&expired, &AdminOptions::new()).await.unwrap();
    pair.kafka.produce(&pair.new, &create_records("k", 1, 10..11));

    let member = pair.join_group(&[]).await;
    wait_until_async("the lag excludes expired records", || member.progress().old_lag == 2).await;
    assert_eq!(receive_values(&member, 3).await, ["8", "9", "10"]);
    assert_eq!(member.boundary().expired_offsets, 5 + 6);
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn continuous_old_topic_producer_does_not_starve_new_records_and_its_key_is_reported() {
    let pair = TopicPair::new(1, 1);
    pair.kafka.produce(&pair.old, &[Record::new("overlapping", "")]);
    pair.kafka.produce(&pair.new, &[Record::new("overlapping", ""), Record::new("prompt", "")]);
    let member = pair.join_group(&[]).await;

    // Each old record is finished only after another is produced, so the group's lag never reaches 0.
    let mut unfinished = receive_record(&member).await;
    let (mut new_records, deadline) = (0, Instant::now() + TEST_TIMEOUT);
    while new_records < 2 {
        assert!(Instant::now() < deadline, "new records starved");
        pair.kafka.produce(&pair.old, &[Record::new("overlapping", "")]);
        let mut record = receive_record(&member).await;
        while !record.is_old() {
            new_records += 1;
            std::mem::replace(&mut record, receive_record(&member).await).finish();
        }
        std::mem::replace(&mut unfinished, record).finish();
    }
    let reported_keys: Vec<_> = member.boundary().examples.into_iter().map(|overlap| overlap.key).collect();
    assert_eq!(reported_keys, [b"overlapping"]);
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn old_topic_deletion_opens_the_barrier_and_reports_unconsumed_offsets() {
    let pair = TopicPair::new(1, 1);
    let transactions = TransactionalProducer::new(&pair);
    transactions.begin_with_record(&pair.old, 0, "never committed");
    pair.kafka.produce(&pair.new, &create_records("k", 1, 0..1));
    let member = pair.join_group(&[]).await;
    assert_barrier_blocks(&member).await;
    wait_until_async("the lag is known", || member.progress().old_lag == 1).await;

    pair.kafka.delete_topic(&pair.old);
    assert_eq!(receive_values(&member, 1).await, ["0"]);
    wait_until_async("the deletion of the old topic is reported", || member.progress().old_retired).await;
    assert_eq!(member.boundary().expired_offsets, 1);

    pair.kafka.delete_topic(&pair.new);
    let results = timeout(TEST_TIMEOUT, member.stream().map(|record| record.map(Delivery::finish)).collect::<Vec<_>>());
    assert!(matches!(results.await.unwrap().last(), Some(Err(MergeError::NoTopic(name))) if *name == pair.new));
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn dropped_record_is_an_error_and_is_delivered_again() {
    let pair = TopicPair::new(1, 1);
    pair.kafka.produce(&pair.old, &create_records("k", 1, 0..3));
    let member = pair.join_group(&[]).await;
    let [first, dropped, third] =
        [receive_record(&member).await, receive_record(&member).await, receive_record(&member).await];
    first.finish();
    third.finish();
    drop(dropped);
    assert!(matches!(member.recv().await, Err(MergeError::Abandoned { offset: 1, .. })));
    member.close().await.unwrap();

    assert_eq!(receive_values(&pair.join_group(&[]).await, 2).await, ["1", "2"]);
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn stalled_application_loses_its_partitions() {
    let pair = TopicPair::new(2, 1);
    pair.kafka.produce(&pair.old, &create_records("k", 10, 0..10));
    pair.kafka.produce(&pair.new, &create_records("k", 10, 10..11));
    let short_timeouts = [("session.timeout.ms", "6000"), ("max.poll.interval.ms", "6000"), FAST_HEARTBEAT[0]];
    let stalled_member = pair.join_group(&short_timeouts).await;
    let unfinished_record = receive_record(&stalled_member).await;
    sleep(Duration::from_millis(1200)).await;

    let healthy_member = pair.join_group(&FAST_HEARTBEAT).await;
    assert_eq!(receive_values(&healthy_member, 11).await.last().unwrap(), "10");
    drop(unfinished_record);
}

/// An unexpected client can auto-create the old topic immediately. This member keeps the new topic's partitions in
/// every rebalance.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn recreated_old_topic_does_not_block_the_barrier() {
    let pair = TopicPair::new(2, 1);
    let transactions = TransactionalProducer::new(&pair);
    transactions.begin_with_record(&pair.old, 1, "never committed");
    pair.kafka.produce(&pair.new, &create_records("k", 1, 0..1));
    let running = pair.merge_to_stdout().args(["-X", "partition.assignment.strategy=cooperative-sticky"]).spawn();
    wait_until("merge reports the open transaction", || running.stderr().contains("transaction"));
    running.signal(Signal::STOP);
    pair.kafka.delete_topic(&pair.old);
    pair.kafka.create_topic(&pair.old, 1, &[]);
    let running = running.resume();
    wait_until("the new topic's record is printed", || !running.stdout().is_empty());
}

/// While a transaction has a pending offset commit, OffsetFetch fails with `UNSTABLE_OFFSET_COMMIT`.
#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn member_retries_an_unstable_offset_fetch_and_can_close_during_it() {
    let pair = TopicPair::new(1, 1);
    pair.kafka.produce(&pair.old, &create_records("k", 1, 0..3));
    let non_member: BaseConsumer = pair.kafka.client_config().set("group.id", &pair.group).create().unwrap();
    let mut commit = TopicPartitionList::new();
    commit.add_partition_offset(&pair.old, 0, Offset::Offset(2)).unwrap();
    let TransactionalProducer(open_transaction) = TransactionalProducer::new(&pair);
    open_transaction.begin_transaction().unwrap();
    open_transaction.send_offsets_to_transaction(&commit, &non_member.group_metadata().unwrap(), TEST_TIMEOUT).unwrap();

    let closing_member = pair.merge_to_stdout().spawn();
    sleep(Duration::from_secs(3)).await;
    closing_member.signal(Signal::TERM);
    assert_eq!(closing_member.wait().stdout, "");
    let member = pair.join_group(&[]).await;
    sleep(Duration::from_secs(8)).await;
    assert_eq!(member.progress().old_partitions, 0);
    open_transaction.commit_transaction(TEST_TIMEOUT).unwrap();
    assert_eq!(receive_values(&member, 1).await, ["2"]);
}

/// `scripts/test` runs all modules with this name in one process, so that they share a cluster.
mod replication {
    use super::*;

    #[tokio::test]
    #[ignore = "needs Kafka: run scripts/test"]
    async fn broker_outage_is_reported_before_the_request_timeout() {
        let cluster = SharedCluster::lock_three_nodes();
        let pair = TopicPair::on_cluster(cluster.kafka(), 1, 1);
        let member = pair.join_group(&[]).await;
        (1..=3).for_each(|node| cluster.freeze(node));
        wait_until_async("the outage is reported", || {
            member.progress().connection_error.is_some_and(|reason| reason == "Kafka does not respond")
        })
        .await;
        (1..=3).for_each(|node| cluster.resume(node));
        pair.kafka.produce(&pair.new, &create_records("k", 1, 0..1));
        assert_eq!(receive_values(&member, 1).await, ["0"]);
        wait_until_async("the outage is no longer reported", || member.progress().connection_error.is_none()).await;
    }
}
