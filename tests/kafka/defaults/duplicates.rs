//! Duplicates that the drain cannot detect: pattern subscriptions, `assign()` consumers, and applications that stay on
//! the source.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, TopicPartitionList};
use serde_json::Value;

use crate::edge_cases::{KEEP_PLAN, build_plan_command, format_copy_plan, run_dry_run};
use crate::inspection::build_order_records;
use crate::support::{CommandOutput, Kafka, Record, Worker, get_kafka_version, wait_until};

/// A running member of a group that starts at the earliest offset and counts the records that it receives.
struct CountingConsumer {
    record_count: Arc<AtomicU64>,
    _worker: Worker,
}

impl CountingConsumer {
    fn subscribe(kafka: &Kafka, group: &str, subscription: &str) -> Self {
        let consumer: BaseConsumer = Self::build_config(kafka, group).create().unwrap();
        consumer.subscribe(&[subscription]).unwrap();
        Self::start(consumer)
    }

    fn build_config(kafka: &Kafka, group: &str) -> ClientConfig {
        let mut config = kafka.client_config();
        config.set("group.id", group).set("auto.offset.reset", "earliest").set("auto.commit.interval.ms", "200");
        config.set("heartbeat.interval.ms", "200").set("topic.metadata.refresh.interval.ms", "300");
        config
    }

    fn start(consumer: BaseConsumer) -> Self {
        let record_count = Arc::new(AtomicU64::new(0));
        let counter = record_count.clone();
        let worker = Worker::spawn(move |is_running| {
            while is_running() {
                if let Some(Ok(_)) = consumer.poll(Duration::from_millis(50)) {
                    counter.fetch_add(1, SeqCst);
                }
            }
        });
        Self { record_count, _worker: worker }
    }

    #[track_caller]
    fn wait_for_records(&self, expected: u64) {
        wait_until(&format!("the consumer has {expected} records"), || self.record_count.load(SeqCst) >= expected);
    }
}

fn get_redelivered(report: &CommandOutput, group: &str) -> Value {
    let mut groups = report.json["groups"].as_array().unwrap().iter();
    groups.find(|entry| entry["name"] == group).expect("the report lists the group")["redelivered"].clone()
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn suffix_pattern_matches_no_scratch_topic() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("eu.orders", 3, &[]);
    kafka.produce(&topic, &build_order_records(0..50));
    build_plan_command("apply", &kafka, &topic, KEEP_PLAN).args(["--yes"]).run().assert_success();

    // The tests' journal prefix ends in the source's name, so the pattern excludes the journal.
    let pattern = format!("^({topic}|.*[.]{topic})$");
    let mut config = CountingConsumer::build_config(&kafka, &format!("pattern-{topic}"));
    let consumer: BaseConsumer = config.set("enable.auto.commit", "false").create().unwrap();
    consumer.subscribe(&[&pattern]).unwrap();
    wait_until("partitions are assigned", || {
        consumer.poll(Duration::ZERO);
        consumer.assignment().unwrap().count() > 0
    });
    let assignment = consumer.assignment().unwrap();
    let assigned: Vec<_> = assignment.elements().iter().map(|element| element.topic().to_owned()).collect();
    assert_eq!(assigned, [&*topic, &*topic]);
    assert!(kafka.list_topics(&topic).keys().any(|name| name.contains(".staging.")), "staging must still exist");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn pattern_that_matches_the_new_name_stops_the_copy_and_duplicates_are_counted() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("billing", 3, &[]);
    let records: Vec<_> = (0..2000).map(|index| Record::new(format!("key-{index}"), [b'x'; 1000])).collect();
    kafka.produce(&topic, &records);
    let group = format!("pattern-{topic}");
    let consumer = CountingConsumer::subscribe(&kafka, &group, &format!("^{topic}.*"));
    consumer.wait_for_records(2000);

    // At this rate the whole copy takes 40 s.
    let plan = format!("{}\n[limits]\ncopy_rate = '50kB'", format_copy_plan(&topic));
    let rejection = build_plan_command("apply", &kafka, &topic, &plan).args(["--yes"]).run();
    assert_eq!(rejection.assert_exit_code(4).assert_error_contains("group-on-copy").json["step"], "copy-history");
    let copied_count = kafka.read_records(&format!("{topic}-v2")).len() as u64;
    assert!(copied_count < 2000, "the copy was not stopped early");

    consumer.wait_for_records(2000 + copied_count);
    let report = build_plan_command("report", &kafka, &topic, &plan).run().assert_success();
    assert_eq!(get_redelivered(&report, &group), consumer.record_count.load(SeqCst) - 2000);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn reads_of_the_copy_by_a_stopped_group_are_counted() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("billing", 3, &[]);
    kafka.produce(&topic, &build_order_records(0..50));
    let run = |subcommand: &str, flags: &[&str]| {
        build_plan_command(subcommand, &kafka, &topic, &format_copy_plan(&topic)).args(flags).run().assert_success()
    };
    run("apply", &["--yes", "--until", "stop-producers"]);

    let group = format!("pattern-{topic}");
    CountingConsumer::subscribe(&kafka, &group, &format!("^{topic}.*")).wait_for_records(100);
    run("apply", &["--yes"]);
    assert_eq!(get_redelivered(&run("report", &[]), &group), 50);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn reads_of_the_old_name_after_the_cutover_are_counted() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("billing", 3, &[]);
    let group = format!("unmoved-{topic}");
    kafka.produce(&topic, &build_order_records(0..30));
    CountingConsumer::subscribe(&kafka, &group, &topic).wait_for_records(30);
    kafka.produce(&topic, &build_order_records(30..50));
    let run = |subcommand: &str, flags: &[&str]| {
        build_plan_command(subcommand, &kafka, &topic, &format_copy_plan(&topic)).args(flags).run().assert_success()
    };
    run("apply", &["--yes"]);
    let translated_count = get_redelivered(&run("report", &[]), &group).as_u64().unwrap();

    CountingConsumer::subscribe(&kafka, &group, &topic).wait_for_records(20);
    assert_eq!(get_redelivered(&run("report", &[]), &group), translated_count + 20);
    run("finish", &["--yes"]);
    assert_eq!(get_redelivered(&run("report", &[]), &group), translated_count + 20);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn broker_side_pattern_blocks_the_dry_run() {
    // Kafka 3 evaluates no pattern on the broker.
    if get_kafka_version().starts_with("3.") {
        return;
    }
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("billing", 3, &[]);
    kafka.produce(&topic, &build_order_records(0..50));
    let mut config = kafka.client_config();
    config.set("group.id", format!("pattern-{topic}")).set("group.protocol", "consumer");
    let consumer: BaseConsumer = config.set("auto.offset.reset", "earliest").create().unwrap();
    consumer.subscribe(&[&format!("^{topic}.*")]).unwrap();
    let consumer = CountingConsumer::start(consumer);
    consumer.wait_for_records(50);
    assert_eq!(run_dry_run(&kafka, &topic, &format_copy_plan(&topic)).get_codes("blockers"), ["group-on-copy"]);
    run_dry_run(&kafka, &topic, &format!("partitions = 2\nstrategy = 'copy'\nnew_topic = 'v2-{topic}'"))
        .assert_success();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn assign_consumer_on_an_idle_topic_is_named_and_its_count_is_unknown() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("idle", 3, &[]);
    kafka.produce(&topic, &build_order_records(0..50));
    let (standalone_group, subscribed_group) = (format!("assigned-{topic}"), format!("subscribed-{topic}"));
    CountingConsumer::subscribe(&kafka, &subscribed_group, &topic).wait_for_records(50);
    let consumer: BaseConsumer = CountingConsumer::build_config(&kafka, &standalone_group).create().unwrap();
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_range(&topic, 0, 2);
    consumer.assign(&partitions).unwrap();
    let _running = CountingConsumer::start(consumer);
    wait_until("the standalone group has no lag", || {
        kafka.get_committed_offsets(&standalone_group, &topic) == kafka.get_high_watermarks(&topic)
    });

    build_plan_command("apply", &kafka, &topic, KEEP_PLAN).args(["--yes"]).run().assert_success();
    let report = build_plan_command("report", &kafka, &topic, KEEP_PLAN).run().assert_success();
    assert_eq!(get_redelivered(&report, &standalone_group), Value::Null);
    assert_eq!(get_redelivered(&report, &subscribed_group), 0);
    assert!(report.json["notes"].to_string().contains(&standalone_group), "{report}");
}
