//! `cutover merge`: `--commit-on-read`, `--to-topic`, and exit codes.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use futures::TryStreamExt;
use rustix::process::Signal;
use serde_json::{Value, json};
use topic_cutover::{Delivery, MergeError, MergedConsumer};

use super::{TopicPair, create_records, parse_boundary, parse_lines};
use crate::support::{Record, Scenario, Strategy, get_time_ms, wait_until};

fn create_edge_case_records() -> [Record; 3] {
    let headers = [("a", Some(&b"1"[..])), ("b", None), ("a", Some(b"\xff"))];
    let headers = headers.map(|(name, value)| (name.to_owned(), value.map(<[u8]>::to_vec))).to_vec();
    let timestamp = Some(get_time_ms() - 60_000);
    [
        Record { headers, timestamp, ..Record::new("é\n", "\"\0") },
        Record { timestamp, ..Record::new(b"\xff", b"\xfe") },
        Record { timestamp, ..Record::default() },
    ]
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn json_lines_preserve_every_byte_and_a_second_run_prints_no_duplicate() {
    let pair = TopicPair::new(1, 1);
    let records = create_edge_case_records();
    pair.kafka.produce(&pair.old, &records[..2]);
    pair.kafka.produce(&pair.new, &records[2..]);
    let (old, new, timestamp) = (&*pair.old, &pair.new, records[0].timestamp);

    let output_text = parse_lines(&pair.merge_to_stdout().args(["--exit-at-end"]).run().assert_success().stdout);
    let expected = [
        json!({ "topic": old, "partition": 0, "offset": 0, "timestamp": timestamp, "key": "é\n", "value": "\"\0",
                "headers": [{ "key": "a", "value": "1" }, { "key": "b", "value": null },
                            { "key": "a", "value_base64": "/w==" }] }),
        json!({ "topic": old, "partition": 0, "offset": 1, "timestamp": timestamp, "key_base64": "/w==",
                "value_base64": "/g==", "headers": [] }),
        json!({ "topic": new, "partition": 0, "offset": 0, "timestamp": timestamp, "key": null, "value": null,
                "headers": [] }),
    ];
    assert_eq!(output_text, expected);
    assert_eq!(pair.merge_to_stdout().args(["--exit-at-end"]).run().assert_success().stdout, "");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn to_topic_keeps_records_intact_and_partitions_keys_as_java_does() {
    let pair = TopicPair::new(2, 3);
    let merged = pair.create_output_topic(5, &[]);
    let keyed = create_records("k", 20, 0..20);
    pair.kafka.produce(&pair.old, &create_edge_case_records());
    pair.kafka.produce(&pair.new, &keyed);
    pair.merge().args(["--to-topic", &merged, "--exit-at-end"]).run().assert_success();

    let content = |topics: &[&str]| {
        let records = topics.iter().flat_map(|topic| pair.kafka.read_records(topic));
        let mut content: Vec<_> =
            records.map(|record| (record.key, record.value, record.headers, record.timestamp)).collect();
        content.sort();
        content
    };
    assert_eq!(content(&[&merged]), content(&[&pair.old, &pair.new]));

    pair.kafka.produce_with_config(&[("partitioner", "murmur2")], &merged, &keyed).unwrap();
    let stored = pair.kafka.read_records(&merged);
    assert!(
        stored.iter().all(|left| stored.iter().all(|right| left.key != right.key || left.partition == right.partition))
    );
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn rejected_produce_request_commits_no_offset() {
    let pair = TopicPair::new(1, 1);
    // A compacted topic refuses a record with no key.
    let merged = pair.create_output_topic(1, &[("cleanup.policy", "compact")]);
    pair.kafka.produce(&pair.old, &[Record::default()]);
    pair.merge()
        .args(["--to-topic", &merged, "--exit-at-end"])
        .with_json_output()
        .run()
        .assert_exit_code(1)
        .assert_error_contains(&merged);
    assert_eq!(pair.sum_commits(&pair.old), 0);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn merge_continues_after_old_topic_deletion_and_commits_on_sigterm() {
    let pair = TopicPair::new(2, 2);
    pair.kafka.produce(&pair.old, &create_records("k", 4, 0..4));
    let running = pair.merge_to_stdout().with_json_output().spawn();
    wait_until("the old topic is drained", || pair.is_drained(&pair.old));
    pair.kafka.produce(&pair.new, &create_records("k", 4, 4..6));
    wait_until("the first 6 records are printed", || running.stdout().lines().count() == 6);
    pair.kafka.delete_topic(&pair.old);
    pair.kafka.produce(&pair.new, &create_records("k", 4, 6..8));
    wait_until("the new records are printed", || running.stdout().lines().count() == 8);
    running.signal(Signal::TERM);
    let report = parse_boundary(&running.wait().assert_success());
    assert_eq!((&report["keys_in_both"], &report["expired_offsets"]), (&json!(4), &json!(0)));

    pair.kafka.produce(&pair.new, &create_records("k", 4, 8..9));
    let restarted = pair.merge_to_stdout().args(["--exit-at-end"]).run().assert_success();
    assert_eq!(parse_lines(&restarted.stdout).iter().map(|line| &line["value"]).collect::<Vec<_>>(), ["8"]);
    assert!(restarted.stderr.contains("retired") && !pair.kafka.topic_exists(&pair.old), "{restarted}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn one_member_consumes_all_records_in_order_during_a_migration() {
    let scenario = Scenario::start(Strategy::DualRead);
    scenario.apply().args(["--until", "switch-producers"]).run().assert_success();
    let running = scenario
        .build_text_command("merge")
        .args(["--group", &format!("{}.merging", scenario.source), "--commit-on-read"])
        .spawn();
    wait_until("merge prints a record of the old topic", || !running.stdout().is_empty());
    scenario.apply().run().assert_success();
    scenario.finish().run().assert_success();
    scenario.assert_traffic_on(&scenario.target);
    scenario.stop_producer_and_drain();

    let acknowledged =
        scenario.tracker.count_acked_records(&scenario.source) + scenario.tracker.count_acked_records(&scenario.target);
    wait_until("merge has printed every acknowledged record", || running.stdout().lines().count() >= acknowledged);
    running.signal(Signal::TERM);
    let record = |line: Value| Record::new(line["key"].as_str().unwrap(), line["value"].as_str().unwrap());
    let output_text: Vec<_> = parse_lines(&running.wait().assert_success().stdout).into_iter().map(record).collect();
    scenario.tracker.get_stored_stats(&output_text).assert_exactly_once_in_order();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn unread_records_in_a_closed_pipe_are_not_committed() {
    let pair = TopicPair::new(1, 1);
    pair.kafka.produce(&pair.old, &create_records("k", 4, 0..100));
    let plan = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&plan, pair.format_plan()).unwrap();
    let mut merge = Command::new(env!("CARGO_BIN_EXE_cutover"));
    merge.arg("merge").arg(plan.path()).args([
        "--group",
        &pair.group,
        "-b",
        pair.kafka.bootstrap(),
        "--commit-on-read",
    ]);
    let mut child = merge.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();

    // One line, as a shell's `read` takes it. The other 99 fit in the pipe.
    let mut reader = BufReader::with_capacity(1, child.stdout.take().unwrap());
    reader.read_line(&mut String::new()).unwrap();
    // Otherwise a slow enough reader would receive the same records on every restart.
    wait_until("that line is committed", || pair.sum_commits(&pair.old) == 1);
    drop(reader);
    wait_until("merge exits", || child.try_wait().unwrap().is_some());
    assert!(child.wait().unwrap().success());
    assert_eq!(pair.sum_commits(&pair.old), 1);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn invalid_arguments_are_rejected_before_consuming() {
    let pair = TopicPair::new(1, 1);
    let missing = format!("{}.missing", pair.old);
    pair.merge()
        .args(["--to-topic", &pair.new])
        .with_json_output()
        .run()
        .assert_exit_code(2)
        .assert_error_contains("its own output");
    pair.merge()
        .args(["--to-topic", &missing])
        .with_json_output()
        .run()
        .assert_exit_code(1)
        .assert_error_contains("does not exist");
    let grow = "topic = 'a'\npartitions = 9\nstrategy = 'grow'";
    pair.merge_to_stdout()
        .with_file("plan.toml", grow)
        .with_json_output()
        .run()
        .assert_exit_code(2)
        .assert_error_contains("dual-read");
    pair.merge_to_stdout()
        .with_file("plan.toml", pair.format_plan().replace(&pair.new, &missing))
        .with_json_output()
        .run()
        .assert_exit_code(1)
        .assert_error_contains(&missing);
    assert!(!pair.kafka.topic_exists(&missing));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn rollback_stops_the_library_and_the_command() {
    let scenario = Scenario::start_and_migrate(Strategy::DualRead);
    let (runtime, group) = (tokio::runtime::Runtime::new().unwrap(), format!("{}.merging", scenario.source));
    let config = [("bootstrap.servers", scenario.kafka.bootstrap()), ("group.id", &group)];
    let connect = || runtime.block_on(MergedConsumer::connect(&scenario.source, &scenario.target, config));
    let member = connect().unwrap();
    let consumer_task = runtime.spawn(async move {
        let error = member.stream().map_ok(Delivery::finish).try_collect::<()>().await.unwrap_err();
        member.close().await.map(|()| error)
    });
    scenario.rollback().run().assert_success();

    assert!(matches!(runtime.block_on(consumer_task).unwrap(), Ok(MergeError::RolledBack(_))));
    assert!(matches!(connect(), Err(MergeError::RolledBack(_))));
    let arguments = ["--group", &group, "--exit-at-end", "--commit-on-read"];
    scenario.build_json_command("merge").args(arguments).run().assert_exit_code(4).assert_error_code("rolled-back");
}
