//! Key order across the boundary between the topics, under rebalances and failures.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rustix::process::Signal;
use serde_json::json;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::barrier::{receive_record, wait_until_async};
use super::{TopicPair, create_records, find_reordered_keys, parse_boundary};
use crate::support::{Brokers, Kafka, Record, wait_until};

const KEY_COUNT: u64 = 48;
const OLD_RECORD_COUNT: u64 = 30_000;
const NEW_RECORD_COUNT: u64 = 480;

fn create_backlog(kafka: Kafka) -> TopicPair {
    let pair = TopicPair::on_cluster(kafka, 6, 12);
    // Small batches, so that no single fetch brings the whole backlog.
    pair.kafka
        .produce_with_config(
            &[("batch.num.messages", "200")],
            &pair.old,
            &create_records("a", KEY_COUNT, 0..OLD_RECORD_COUNT),
        )
        .unwrap();
    pair.kafka
        .produce(&pair.new, &create_records("a", KEY_COUNT, OLD_RECORD_COUNT..OLD_RECORD_COUNT + NEW_RECORD_COUNT));
    pair
}

fn parse_entry(key: Option<&[u8]>, value: Option<&[u8]>) -> (String, u64) {
    let text = |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap().to_vec()).unwrap();
    (text(key), text(value).parse().unwrap())
}

/// The control case: it shows that the order assertion of the tests below can fail.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn plain_subscriber_to_both_topics_reads_keys_out_of_order() {
    let pair = create_backlog(Kafka::shared());
    let mut config = pair.kafka.client_config();
    config.set("group.id", &pair.group).set("auto.offset.reset", "earliest").set("max.partition.fetch.bytes", "4096");
    let consumer: BaseConsumer = config.create().unwrap();
    consumer.subscribe(&[&pair.old, &pair.new]).unwrap();
    let mut read = Vec::new();
    wait_until("all records are consumed", || {
        while let Some(Ok(message)) = consumer.poll(Duration::from_millis(100)) {
            read.push(parse_entry(message.key(), message.payload()));
        }
        read.len() as u64 == OLD_RECORD_COUNT + NEW_RECORD_COUNT
    });
    assert!(!find_reordered_keys(&read, OLD_RECORD_COUNT).is_empty());
}

/// All members write to one partition, which records the order across the group.
fn assert_order_through_joins_and_kills(member_count: usize) {
    let pair = create_backlog(Kafka::shared());
    let merged = pair.create_output_topic(1, &[]);
    let member = || pair.merge().args(["--to-topic", &merged]);
    let start = || member().spawn();
    let killed_count = member_count.div_ceil(3);
    let mut members: Vec<_> =
        (0..killed_count).map(|_| member().args(["-X", "session.timeout.ms=6000"]).spawn()).collect();
    members.extend((killed_count..member_count).map(|_| start()));
    wait_until("the group has started", || pair.kafka.get_high_watermarks(&merged)[&0] > 0);

    // Killed members keep their partitions until their sessions expire. Meanwhile a second producer switches topics.
    members.drain(..killed_count).for_each(|member| member.signal(Signal::KILL));
    pair.kafka
        .produce(&pair.old, &create_records("b", KEY_COUNT, OLD_RECORD_COUNT - NEW_RECORD_COUNT..OLD_RECORD_COUNT));
    pair.kafka
        .produce(&pair.new, &create_records("b", KEY_COUNT, OLD_RECORD_COUNT..OLD_RECORD_COUNT + NEW_RECORD_COUNT));
    members.extend((0..killed_count).map(|_| start()));
    wait_until("both topics are drained", || pair.is_drained(&pair.old) && pair.is_drained(&pair.new));

    let stored = pair.kafka.read_records(&merged);
    let read: Vec<_> =
        stored.iter().map(|record| parse_entry(record.key.as_deref(), record.value.as_deref())).collect();
    assert_eq!(
        read.iter().collect::<BTreeSet<_>>().len() as u64,
        OLD_RECORD_COUNT + 3 * NEW_RECORD_COUNT,
        "records were lost"
    );
    assert_eq!(find_reordered_keys(&read, OLD_RECORD_COUNT), BTreeSet::new());
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn one_member_keeps_order() {
    assert_order_through_joins_and_kills(1);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn three_members_keep_order() {
    assert_order_through_joins_and_kills(3);
}

/// There are six old partitions, so three members hold only new ones.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn nine_members_keep_order() {
    assert_order_through_joins_and_kills(9);
}

/// Members join and leave during the backlog, with records in their delivery queues and barriers.
async fn assert_rebalance_repeats_nothing(config: &[(&str, &str)]) {
    let pair = create_backlog(Kafka::shared());
    let read = Arc::new(Mutex::new(Vec::new()));
    let skip_delay = CancellationToken::new();
    let start = async || {
        let (member, read, skip_delay) =
            (Arc::new(pair.join_group(config).await), Arc::clone(&read), skip_delay.clone());
        let (task_member, stop) = (Arc::clone(&member), CancellationToken::new());
        let stopped = stop.clone();
        let task = tokio::spawn(async move {
            while let Some(record) = stopped.run_until_cancelled(task_member.recv()).await {
                let record = record.unwrap();
                skip_delay.run_until_cancelled(sleep(Duration::from_millis(50))).await;
                read.lock().unwrap().push(parse_entry(record.key(), record.value()));
                record.finish();
            }
        });
        wait_until_async("the member is consuming", || {
            let now = member.progress();
            now.old_delivered > 0 || (now.old_partitions == 0 && now.new_partitions > 0)
        })
        .await;
        async move || {
            stop.cancel();
            task.await.unwrap();
            Arc::into_inner(member).unwrap().close().await.unwrap();
        }
    };
    let (close_first, close_second) = (start().await, start().await);
    close_first().await;
    skip_delay.cancel();
    wait_until_async("all records are consumed", || {
        read.lock().unwrap().len() as u64 >= OLD_RECORD_COUNT + NEW_RECORD_COUNT
    })
    .await;
    close_second().await;

    let read = read.lock().unwrap();
    assert_eq!(read.iter().collect::<BTreeSet<_>>().len(), read.len(), "records were duplicated");
    assert_eq!(find_reordered_keys(&read, OLD_RECORD_COUNT), BTreeSet::new());
    assert!(pair.is_drained(&pair.old) && pair.is_drained(&pair.new));
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn eager_rebalance_causes_no_duplicate() {
    assert_rebalance_repeats_nothing(&[("heartbeat.interval.ms", "200")]).await;
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn cooperative_rebalance_causes_no_duplicate() {
    let config = [("heartbeat.interval.ms", "200"), ("partition.assignment.strategy", "cooperative-sticky")];
    assert_rebalance_repeats_nothing(&config).await;
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn consumer_protocol_rebalance_causes_no_duplicate() {
    // librdkafka does not speak Kafka 3's preview of this protocol.
    if crate::support::get_kafka_version().starts_with("3.") {
        return;
    }
    // The heartbeat interval stays at its default of 5 s. librdkafka uses it as the heartbeat's timeout, and misses a
    // rebalance in a response that timed out.
    assert_rebalance_repeats_nothing(&[("group.protocol", "consumer")]).await;
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn rolling_producer_switch_reports_each_overlapping_key() {
    let pair = TopicPair::new(4, 3);
    let write = |topic: &str, keys: &[&[u8]]| {
        pair.kafka.produce(topic, &keys.iter().map(|key| Record::new(key, "")).collect::<Vec<_>>());
        std::thread::sleep(Duration::from_millis(2));
    };
    // One producer has been redeployed and the other has not, and they share two keys.
    write(&pair.old, &[b"shared", b"\xff\x1b[2J", b"early", b"only-old"]);
    write(&pair.new, &[b"shared", b"early", b"only-new"]);
    write(&pair.old, &[b"shared", b"late", b"only-old"]);
    write(&pair.new, &[b"shared", b"\xff\x1b[2J", b"late"]);
    write(&pair.old, &[b"\xff\x1b[2J"]);
    pair.kafka.produce(&pair.new, &[Record::default()]);
    let find_position = |topic: &str, select_record: fn(Vec<Record>) -> Record| {
        let shared = pair.kafka.read_records(topic).into_iter().filter(|record| record.key_text() == "shared");
        let record = select_record(shared.collect());
        json!({ "partition": record.partition, "offset": record.offset, "timestamp": record.timestamp })
    };

    let report =
        parse_boundary(&pair.merge_to_stdout().args(["--exit-at-end"]).with_json_output().run().assert_success());
    assert_eq!((&report["keys_in_both"], &report["keys_overlapping"]), (&json!(4), &json!(2)), "{report}");
    assert_eq!((&report["keys_overlapping_estimated"], &report["unkeyed_records"]), (&json!(false), &json!(1)));
    let first_new = find_position(&pair.new, |mut records| records.remove(0));
    let last_old = find_position(&pair.old, |mut records| records.pop().unwrap());
    assert_eq!(report["window"]["from_ms"], first_new["timestamp"]);
    assert_eq!(report["examples"][0], json!({ "key": "shared", "first_new": first_new, "last_old": last_old }));
    assert_eq!(report["examples"][1]["key_base64"], "/xtbMko=");

    let repeated = TopicPair { group: format!("{}.again", pair.group), ..pair };
    let text = repeated.merge_to_stdout().args(["--exit-at-end"]).run().assert_success().stderr;
    assert!(text.contains(r"\xff\x1b[2J") && !text.contains('\x1b'), "{text}");
    assert!(text.contains("no order to keep") && text.lines().all(|line| line.len() <= 80), "{text}");
}

mod long {
    use super::*;

    #[tokio::test]
    #[ignore = "needs Kafka: run scripts/test --long"]
    async fn leader_changes_lose_no_record_and_keep_key_order() {
        const PHASE_RECORD_COUNT: u64 = 480;
        let brokers = Brokers::start_three_nodes(&[]);
        let pair = TopicPair::on_cluster(brokers.kafka(), 6, 6);
        let member = pair.join_group(&[]).await;
        let mut read = Vec::new();
        for phase in 0..4 {
            match phase {
                1 => brokers.shut_down(2),
                2 => brokers.restart(2),
                3 => {
                    pair.kafka.wait_for_full_isr();
                    brokers.kill(3);
                }
                _ => {}
            }
            let numbers = phase * PHASE_RECORD_COUNT..(phase + 1) * PHASE_RECORD_COUNT;
            let (topic, end) = (if phase < 2 { &*pair.old } else { &pair.new }, numbers.end);
            let idempotent_config = [("enable.idempotence", "true")];
            pair.kafka
                .produce_with_config(&idempotent_config, topic, &create_records("a", KEY_COUNT, numbers))
                .unwrap();
            while (read.iter().collect::<BTreeSet<_>>().len() as u64) < end {
                let record = receive_record(&member).await;
                read.push(parse_entry(record.key(), record.value()));
                record.finish();
            }
        }
        assert_eq!(find_reordered_keys(&read, 2 * PHASE_RECORD_COUNT), BTreeSet::new());
    }

    #[tokio::test]
    #[ignore = "needs Kafka: run scripts/test --long"]
    async fn broker_restart_loses_no_record_and_keeps_key_order() {
        let brokers = Brokers::start_single_node(&[]);
        let pair = create_backlog(brokers.kafka());
        let member = pair.join_group(&[]).await;
        let mut read = Vec::new();
        while read.last().is_none_or(|(_, number)| *number < OLD_RECORD_COUNT) {
            let record = receive_record(&member).await;
            read.push(parse_entry(record.key(), record.value()));
            if read.len() == 1 {
                brokers.kill(1);
                brokers.restart(1);
            }
            record.finish();
        }
        assert_eq!(
            read.iter().filter(|(_, number)| *number < OLD_RECORD_COUNT).collect::<BTreeSet<_>>().len() as u64,
            OLD_RECORD_COUNT
        );
        assert_eq!(find_reordered_keys(&read, OLD_RECORD_COUNT), BTreeSet::new());
    }
}
