//! Groups whose lag, membership or subscription is misleading.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::{DISCARD_PLAN, KEEP_PLAN, build_plan_command, format_copy_plan, get_finding, run_dry_run};
use crate::inspection::build_order_records;
use crate::support::{Kafka, Record, Scenario, Strategy, TEST_TIMEOUT, Worker, get_time_ms, wait_until};

#[derive(Default)]
struct RebalanceCounter(AtomicUsize);

impl ClientContext for RebalanceCounter {}

impl ConsumerContext for RebalanceCounter {
    fn post_rebalance(&self, _: &BaseConsumer<Self>, _: &Rebalance<'_>) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// Joins `group` without auto-commit, and waits for an assignment.
fn join_group(kafka: &Kafka, group: &str, subscription: &str) -> BaseConsumer<RebalanceCounter> {
    let mut config = kafka.client_config();
    config.set("group.id", group).set("enable.auto.commit", "false");
    config.set("heartbeat.interval.ms", "100").set("topic.metadata.refresh.interval.ms", "200");
    let member: BaseConsumer<RebalanceCounter> = config.create_with_context(RebalanceCounter::default()).unwrap();
    member.subscribe(&[subscription]).unwrap();
    wait_until("the member has joined the group", || {
        member.poll(Duration::ZERO).is_none() && member.assignment().unwrap().count() > 0
    });
    member
}

/// Polls for ten heartbeat intervals, so that a pending rebalance is observed.
fn poll_for_rebalance(member: &BaseConsumer<RebalanceCounter>) {
    for _ in 0..10 {
        member.poll(Duration::from_millis(100));
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn group_with_only_markers_as_lag_is_drained_and_set_to_target_end_offsets() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("transacted", 1, &[]);
    let producer: BaseProducer = kafka.client_config().set("transactional.id", &*topic).create().unwrap();
    producer.init_transactions(TEST_TIMEOUT).unwrap();
    let run_transaction = |should_commit: bool| {
        let end = kafka.get_high_watermarks(&topic)[&0] + 11;
        producer.begin_transaction().unwrap();
        (0..10).for_each(|index| producer.send(BaseRecord::to(&topic).key(&index.to_string()).payload("x")).unwrap());
        producer.flush(TEST_TIMEOUT).unwrap();
        if should_commit {
            producer.commit_transaction(TEST_TIMEOUT)
        } else {
            producer.abort_transaction(TEST_TIMEOUT)
        }
        .unwrap();
        wait_until("the transaction marker is written", || kafka.get_high_watermarks(&topic)[&0] == end);
    };
    let group = format!("reader-{topic}");
    run_transaction(true);
    kafka.commit_offsets(&group, &topic, &[(0, 9)].into());
    assert_eq!(run_dry_run(&kafka, &topic, DISCARD_PLAN).get_codes("blockers"), ["group-behind"]);
    kafka.commit_offsets(&group, &topic, &[(0, 10)].into());
    assert_eq!(run_dry_run(&kafka, &topic, DISCARD_PLAN).assert_success().json["groups"][0]["lag"], 1);
    run_transaction(false);
    assert_eq!(run_dry_run(&kafka, &topic, DISCARD_PLAN).assert_success().json["groups"][0]["lag"], 12);

    run_transaction(true);
    kafka.commit_offsets(&group, &topic, &[(0, 32)].into());
    build_plan_command("apply", &kafka, &topic, &format!("{KEEP_PLAN}\npartitioner = 'crc32'"))
        .args(["--yes"])
        .run()
        .assert_success();
    assert_eq!(kafka.get_high_watermarks(&topic).values().sum::<i64>(), 20);
    assert_eq!(kafka.get_committed_offsets(&group, &topic), kafka.get_high_watermarks(&topic));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn running_group_gets_offsets_without_a_rebalance() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("seeded", 3, &[]);
    kafka.produce(&topic, &[Record { timestamp: Some(get_time_ms() - 600_000), ..Record::new("k", "v") }]);
    let (group, plan_lines) = (
        format!("live-{topic}"),
        format_copy_plan(&topic).replace("'copy'", "'dual-read'\naccept = 'group-uncommitted'"),
    );
    let member = join_group(&kafka, &group, &topic);
    get_finding(&run_dry_run(&kafka, &topic, &plan_lines), "warnings", "group-never-commits");

    build_plan_command("apply", &kafka, &topic, &plan_lines)
        .args(["--yes", "--until", "read-both"])
        .run()
        .assert_success();
    assert_eq!(kafka.get_committed_offsets(&group, &format!("{topic}-v2")), [(0, 0), (1, 0)].into());
    poll_for_rebalance(&member);
    assert_eq!(member.context().0.load(SeqCst), 1);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn prefix_pattern_does_not_match_staging_and_commits_on_staging_block() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("signal_raw", 3, &[]);
    kafka.produce(&topic, &build_order_records(0..50));
    let apply = || {
        build_plan_command("apply", &kafka, &topic, &format!("{KEEP_PLAN}\n[limits]\nmax_pause = '20s'"))
            .args(["--yes"])
    };
    let pattern_member = join_group(&kafka, &format!("prefix-{topic}"), &format!("^{topic}.*"));
    apply().args(["--until", "stop-producers"]).run().assert_success();
    poll_for_rebalance(&pattern_member);
    assert!(pattern_member.assignment().unwrap().elements().iter().all(|partition| partition.topic() == &*topic));
    drop(pattern_member);

    let staging = kafka.list_topics(&topic).into_keys().find(|name| name.contains("staging")).unwrap();
    kafka.commit_offsets(&format!("staging-reader-{topic}"), &staging, &kafka.get_high_watermarks(&staging));
    apply().run().assert_exit_code(4).assert_error_contains("staging-reader");
    assert_eq!((kafka.get_partition_count(&topic), kafka.get_topic_config(&topic).len()), (Some(3), 0));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn group_that_commits_without_members_counts_as_running() {
    let scenario = Scenario::start(Strategy::Discard);
    let group = format!("assigned-{}", scenario.source);
    let mut config = scenario.kafka.client_config();
    config.set("group.id", &group).set("auto.commit.interval.ms", "1500");
    let consumer: BaseConsumer = config.create().unwrap();
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_range(&scenario.source, 0, scenario.setup.partition_counts.0 - 1);
    partitions.set_all_offsets(Offset::Beginning).unwrap();
    consumer.assign(&partitions).unwrap();
    let _poll_worker = Worker::spawn(move |is_running| {
        while is_running() {
            consumer.poll(Duration::from_millis(50));
        }
    });
    wait_until("the group has committed", || {
        !scenario.kafka.get_committed_offsets(&group, &scenario.source).is_empty()
    });
    // If the producer or the consumer stalls during the dry run, the group is classified as stopped.
    let mut attempts = (0..3).map(|_| scenario.build_json_command("plan").run());
    let dry_run_output = attempts
        .find(|dry_run_output| dry_run_output.stdout.contains("group-memberless"))
        .expect("the group is classified as running");
    assert!(get_finding(&dry_run_output.assert_success(), "warnings", "group-memberless").contains(&group));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn partitions_added_after_the_cutover_are_reported_as_drift() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("declared", 6, &[]);
    let run = |subcommand, flags: &[&str]| {
        build_plan_command(subcommand, &kafka, &topic, KEEP_PLAN).args(flags).run().assert_success()
    };
    run("apply", &["--yes"]);
    assert!(!run("status", &[]).stdout.contains("6 partitions"));
    kafka.create_partitions(&topic, 6);
    assert!(run("status", &[]).stdout.contains("6 partitions"));
    assert!(get_finding(&run("finish", &["--dry-run"]), "warnings", "drift").contains("6 partitions"));
}
