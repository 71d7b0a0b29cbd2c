//! `inspect`, `size` and `init`, compared with the behaviour of real producers.

use serde_json::json;

use crate::support::{
    Client, CutoverCommand, Kafka, Record, Setup, Strategy, Topic, build_command, for_each_case, get_time_ms,
    wait_until,
};

pub fn build_topic_command(kafka: &Kafka, subcommand: &str, topic: &str, flags: &str) -> CutoverCommand {
    build_command([subcommand, topic, "-b", kafka.bootstrap()]).args(flags.split_whitespace())
}

pub fn build_order_records(range: std::ops::Range<u32>) -> Vec<Record> {
    range.map(|index| Record::new(format!("order-{index}"), "x")).collect()
}

fn list_record_counts(kafka: &Kafka, topic: &str) -> Vec<i64> {
    kafka.get_high_watermarks(topic).into_values().collect()
}

/// Creates a topic with 12 keys that was grown from 3 partitions to 64.
pub fn create_grown_topic(kafka: &Kafka) -> Topic {
    let topic = kafka.create_unique_topic("signal_raw", 3, &[]);
    let frames: Vec<_> = (0..120).map(|index| Record::new(format!("antenna-{:02}", index % 12), [7; 1000])).collect();
    kafka.produce_with_config(&[("partitioner", "murmur2")], &topic, &frames).unwrap();
    kafka.create_partitions(&topic, 64);
    kafka.produce_with_config(&[("partitioner", "murmur2")], &topic, &frames).unwrap();
    topic
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn forecast_matches_librdkafka_partitioning() {
    let kafka = Kafka::shared();
    for_each_case(
        [("consistent_random", "crc32"), ("murmur2", "murmur2"), ("fnv1a", "fnv1a")],
        |(client_partitioner, name)| {
            let (source, target) =
                (kafka.create_unique_topic("source", 5, &[]), kafka.create_unique_topic("target", 7, &[]));
            for topic in [&source, &target] {
                kafka
                    .produce_with_config(&[("partitioner", client_partitioner)], topic, &build_order_records(0..300))
                    .unwrap();
            }
            let inspection = build_topic_command(&kafka, "inspect", &source, "--partitions 7")
                .with_json_output()
                .run()
                .assert_success()
                .json;
            assert_eq!((&inspection["partitioner"], &inspection["keys"]["distinct"]), (&json!(name), &json!(300)));
            assert_eq!(inspection["forecast"]["records"], json!(list_record_counts(&kafka, &target)));

            let list_key_partitions =
                |topic| kafka.read_records(topic).into_iter().map(|record| (record.key, record.partition));
            let before: Vec<_> = list_key_partitions(&source).collect();
            assert_eq!(
                inspection["forecast"]["moved_keys"],
                list_key_partitions(&target).filter(|entry| !before.contains(entry)).count()
            );
        },
    );
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn forecast_matches_java_partitioning() {
    let kafka = Kafka::shared();
    let (source, target) = (kafka.create_unique_topic("source", 64, &[]), kafka.create_unique_topic("target", 12, &[]));
    for topic in [&source, &target] {
        kafka.run_java_tool(
            "VerifiableProducer",
            &["--topic", topic, "--max-messages", "400", "--repeating-keys", "40"],
        );
    }
    let inspection = build_topic_command(&kafka, "inspect", &source, "--partitions 12")
        .with_json_output()
        .run()
        .assert_success()
        .json;
    assert_eq!((&inspection["partitioner"], &inspection["records"]), (&json!("murmur2"), &json!(400)));
    assert_eq!(inspection["forecast"]["records"], json!(list_record_counts(&kafka, &target)));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn grown_topic_shows_its_empty_partitions_and_split_keys() {
    let kafka = Kafka::shared();
    let topic = create_grown_topic(&kafka);
    let used_partition_count = list_record_counts(&kafka, &topic).into_iter().filter(|records| *records > 0).count();
    let flags = "--partitions 12 --peak 216MB --per-partition 18MB";
    let text = build_topic_command(&kafka, "inspect", &topic, flags).run().assert_success().stdout;
    assert!(used_partition_count <= 15 && text.contains(&format!("{used_partition_count} of 64 in use")));
    assert!(text.lines().all(|line| line.chars().count() <= 80));

    let inspection =
        build_topic_command(&kafka, "inspect", &topic, flags).with_json_output().run().assert_success().json;
    assert_eq!(
        (&inspection["partitioner"], &inspection["evidence"]["earlier_counts"]),
        (&json!("murmur2"), &json!([3]))
    );
    assert!(inspection["keys"]["split"].as_u64() > Some(6) && inspection["read_whole"] == true);
    assert!(inspection["forecast"]["busiest_rate"].as_u64() >= Some(36_000_000));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn inspect_reports_unkeyed_mixed_and_unknown_partitioners() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("keys", 8, &[]);
    let detect_partitioner = || {
        build_topic_command(&kafka, "inspect", &topic, "--partitions 3").with_json_output().run().assert_success().json
            ["partitioner"]
            .take()
    };
    assert_eq!(detect_partitioner(), "unkeyed");

    let build_unkeyed_record = |index: i32| Record {
        key: (index % 2 == 0).then(Vec::new),
        partition: Some(index % 7),
        ..Record::new("", "x")
    };
    kafka.produce(&topic, &(0..2000).map(build_unkeyed_record).collect::<Vec<_>>());
    assert_eq!(detect_partitioner(), "unkeyed");
    kafka.produce(&topic, &build_order_records(0..50));
    assert_eq!(detect_partitioner(), "crc32");
    kafka.produce_with_config(&[("partitioner", "murmur2")], &topic, &build_order_records(50..100)).unwrap();
    assert_eq!(detect_partitioner(), "mixed");
    kafka.produce_with_config(&[("partitioner", "random")], &topic, &build_order_records(100..200)).unwrap();
    assert_eq!(detect_partitioner(), "unknown");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn topic_too_large_for_the_budget_is_sampled_and_scaled_up() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("large", 4, &[]);
    let records: Vec<_> = (0..100_000).map(|index| Record::new(format!("k{}", index % 10), "12345678")).collect();
    kafka.produce(&topic, &records);
    let inspection =
        build_topic_command(&kafka, "inspect", &topic, "--budget 1ms").with_json_output().run().assert_success().json;
    assert!(inspection["read_whole"] == false && inspection["records_read"].as_u64() < Some(100_000));
    assert_eq!((&inspection["records"], &inspection["bytes"]), (&json!(100_000), &json!(1_000_000)));
    assert_eq!((&inspection["partitioner"], &inspection["keys"]["distinct"]), (&json!("crc32"), &json!(10)));

    let inspection =
        build_topic_command(&kafka, "inspect", &topic, "--budget 1m").with_json_output().run().assert_success().json;
    assert_eq!((&inspection["read_whole"], &inspection["records_read"]), (&json!(true), &json!(100_000)));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn control_characters_in_keys_and_group_names_are_escaped() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("odd", 2, &[]);
    kafka.produce(&topic, &[Record::new("\x1b[2J\n\u{202e}", "x"), Record::new(b"\xff\x1b]0;", "x")]);
    let group = format!("\"]\x1b[2J\x7f\n[hooks]\\ {topic}");
    kafka.commit_offsets(&group, &topic, &kafka.get_high_watermarks(&topic));
    let plan = build_topic_command(&kafka, "init", &topic, "--partitions 1").run().assert_success().stdout;
    for text in [&build_topic_command(&kafka, "inspect", &topic, "").run().assert_success().stdout, &plan] {
        assert!(!text.contains(['\x1b', '\x7f', '\u{202e}']));
    }
    assert_eq!(plan.parse::<toml::Table>().unwrap()["groups"]["expect"][0].as_str(), Some(&*group));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn size_measures_undeclared_inputs() {
    let scenario = Setup { producer: Client::Librdkafka, history_count: 0, ..Setup::new(Strategy::Keep) }.start();
    let (kafka, topic) = (&scenario.kafka, &scenario.source);
    // One hour of low throughput, with a 4 MB burst within one second.
    let start = get_time_ms() - 3_600_000;
    let build_record = |ms, size| Record { timestamp: Some(start + ms), ..Record::new("0", vec![1; size]) };
    let burst = kafka.create_unique_topic("burst", 1, &[]);
    let mut records: Vec<_> = (0..60).map(|minute| build_record(minute * 60_000, 10_000)).collect();
    records.splice(21..21, (0..400).map(|ms| build_record(1_203_000 + ms, 10_000)));
    kafka.produce(&burst, &records);
    let sizing = build_topic_command(kafka, "size", &burst, "--per-partition 100KB")
        .with_json_output()
        .run()
        .assert_exit_code(4)
        .json;
    let peak = sizing["measured"][0]["value"].as_u64().unwrap();
    assert!((200_000..=410_000).contains(&peak) && sizing["bounds"]["keys"] == 1);

    let size = || {
        build_topic_command(kafka, "size", topic, "--peak 10MB --per-partition 5MB")
            .with_json_output()
            .run()
            .assert_success()
    };
    wait_until("the group has its member", || size().json["bounds"]["consumers"] == 1);
    let sizing = size();
    assert_eq!((&sizing.json["partitions"], &sizing.json["bounds"]["keys"]), (&json!(2), &json!(12)));
    assert_eq!(sizing.get_field_values("assumptions", "name"), ["peak", "per_partition"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn mistyped_topic_gets_a_suggestion_and_is_not_created() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("spelling", 1, &[]);
    let mistyped = format!("{topic}x");
    for (subcommand, flags) in [("inspect", ""), ("size", ""), ("init", "--partitions 2")] {
        build_topic_command(&kafka, subcommand, &mistyped, flags)
            .with_json_output()
            .run()
            .assert_exit_code(2)
            .assert_error_contains(&format!("did you mean `{topic}`"));
    }
    assert!(!kafka.topic_exists(&mistyped));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn init_rejects_arguments_that_produce_an_invalid_plan() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("orders", 2, &[]);
    let rejection =
        build_topic_command(&kafka, "init", &topic, &format!("--partitions 4 --strategy copy --new-topic {topic}"))
            .run();
    assert_eq!(rejection.assert_exit_code(2).stdout, "");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn unique_keys_set_no_upper_bound_and_cause_no_skew_warning() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("unique-keys", 2, &[]);
    let sizing_flags = "--peak 216MB --per-partition 18MB";
    kafka.produce(&topic, &build_order_records(0..5));
    assert_eq!(
        build_topic_command(&kafka, "size", &topic, sizing_flags).with_json_output().run().assert_success().json["partitions"],
        12
    );
    kafka.produce(&topic, &build_order_records(5..2000));
    let output_text = build_topic_command(&kafka, "inspect", &topic, &format!("--partitions 4 {sizing_flags}"))
        .run()
        .assert_success()
        .stdout;
    assert!(output_text.contains("peak throughput needs more") && !output_text.contains("evenly"), "{output_text}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn empty_keys_that_were_hashed_are_forecast_in_one_partition() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("blank", 3, &[]);
    kafka.produce_with_config(&[("partitioner", "murmur2")], &topic, &vec![Record::new("", "x"); 50]).unwrap();
    let forecast = build_topic_command(&kafka, "inspect", &topic, "--partitions 12")
        .with_json_output()
        .run()
        .assert_success()
        .json["forecast"]
        .take();
    assert_eq!(forecast["empty_partitions"], 11, "{forecast}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn size_without_a_lower_bound_reports_the_missing_inputs() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("unsized", 6, &[]);
    kafka.produce(&topic, &build_order_records(0..100));
    let sizing =
        build_topic_command(&kafka, "size", &topic, "--peak 1MB").with_json_output().run().assert_exit_code(4).json;
    assert_eq!((&sizing["partitions"], &sizing["missing"]), (&json!(null), &json!(["per_partition", "consumers"])));
    let output_text = build_topic_command(&kafka, "size", &topic, "").run().assert_exit_code(4).stdout;
    assert!(output_text.starts_with("No answer") && output_text.contains("--consumers"), "{output_text}");
    assert_eq!(
        build_topic_command(&kafka, "size", &topic, "--consumers 3").with_json_output().run().assert_success().json["partitions"],
        3
    );
}
