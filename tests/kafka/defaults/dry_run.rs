//! Conditions that the dry run must block, and one that it must not report.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};

use super::slow_producer::produce_spaced;
use crate::edge_cases::{KEEP_PLAN, NO_CODES, get_finding, run_dry_run};
use crate::inspection::build_order_records;
use crate::support::{Kafka, Record, wait_until};

fn format_dual_read(topic: &str) -> String {
    format!("partitions = 2\nstrategy = 'dual-read'\nnew_topic = '{topic}-v2'")
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn streams_internal_topics_and_inputs_block_and_the_remedy_deletes_local_state() {
    let kafka = Kafka::shared();
    let input = kafka.create_unique_topic("input", 3, &[]);
    kafka.produce(&input, &build_order_records(0..100));
    let application_id = format!("shop-{input}");
    kafka.commit_offsets(&application_id, &input, &kafka.get_high_watermarks(&input));
    let internal_suffixes = ["totals-changelog", "by-customer-repartition", "join-subscription-response-topic"];
    let mut topics = internal_suffixes.map(|suffix| format!("{application_id}-{suffix}")).to_vec();
    topics.iter().for_each(|name| kafka.create_topic(name, 3, &[]));
    // An application whose group has expired.
    kafka.create_topic(
        topics.push_mut(format!("expired-{input}-totals-changelog")),
        3,
        &[("cleanup.policy", "compact")],
    );
    topics.push(input.to_string());
    for topic in &topics {
        let blocker =
            get_finding(&run_dry_run(&kafka, topic, KEEP_PLAN).assert_exit_code(4), "blockers", "streams-state");
        assert!(blocker.contains("delete each instance's local state"), "{blocker}");
    }

    let unrelated = format!("audit-{input}-changelog");
    kafka.create_topic(&unrelated, 3, &[]);
    run_dry_run(&kafka, &unrelated, KEEP_PLAN).assert_success();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn unkeyed_topic_is_not_co_partitioned() {
    let kafka = Kafka::shared();
    let (topic, other) = (kafka.create_unique_topic("logs", 3, &[]), kafka.create_unique_topic("metrics", 3, &[]));
    let unkeyed = (0..90).map(|index| Record { key: None, partition: Some(index % 3), ..Record::new("", "line") });
    kafka.produce(&topic, &unkeyed.collect::<Vec<_>>());
    for name in [&topic, &other] {
        kafka.commit_offsets(&format!("indexer-{topic}"), name, &kafka.get_high_watermarks(name));
    }
    assert_eq!(run_dry_run(&kafka, &topic, KEEP_PLAN).assert_success().get_codes("warnings"), NO_CODES);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn dual_read_of_a_compacted_topic_blocks_until_accepted() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("table", 3, &[("cleanup.policy", "compact")]);
    kafka.produce(&topic, &build_order_records(0..100));
    let plan = format_dual_read(&topic);
    assert_eq!(run_dry_run(&kafka, &topic, &plan).get_codes("blockers"), ["compacted-not-copied"]);
    run_dry_run(&kafka, &topic, &format!("{plan}\naccept = 'compacted-not-copied'")).assert_success();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn dual_read_blocks_while_a_running_group_has_no_commit_on_old_records() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("events", 3, &[]);
    produce_spaced(&kafka, &[], &topic, 100, Duration::from_secs(5));
    let mut config = kafka.client_config();
    config.set("group.id", format!("latest-{topic}")).set("enable.auto.commit", "false");
    let consumer: BaseConsumer = config.create().unwrap();
    consumer.subscribe(&[&topic]).unwrap();
    wait_until("partitions are assigned", || {
        consumer.poll(Duration::ZERO);
        consumer.assignment().unwrap().count() > 0
    });
    assert_eq!(run_dry_run(&kafka, &topic, &format_dual_read(&topic)).get_codes("blockers"), ["group-uncommitted"]);
}
