//! An invalid journal stops every command before it changes anything.

use rdkafka::producer::Producer;
use serde_json::Value;

use crate::failures::begin_transaction_with_record;
use crate::support::{
    CommandOutput, Kafka, Record, Scenario, Setup, Strategy, TEST_TIMEOUT, build_command, for_each_case, wait_until,
};

#[derive(Debug)]
enum Corruption {
    InvalidBytes,
    Tombstone,
    UnrelatedJson,
    NewerFormat,
}

fn build_corrupt_value(corruption: &Corruption, last_record: &Record) -> Option<Vec<u8>> {
    Some(match corruption {
        Corruption::InvalidBytes => b"\xff\x00\x1b[2Jnot an event".to_vec(),
        Corruption::Tombstone => return None,
        Corruption::UnrelatedJson => br#"{"order": 7, "command": "exit 0"}"#.to_vec(),
        Corruption::NewerFormat => {
            let mut event: Value = serde_json::from_str(&last_record.value_text()).unwrap();
            event["format"] = (event["format"].as_u64().unwrap() + 1).into();
            event.to_string().into_bytes()
        }
    })
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn corrupt_journal_prevents_deletion_and_hooks() {
    use Corruption::*;
    for_each_case([InvalidBytes, Tombstone, UnrelatedJson, NewerFormat], |corruption| {
        let scenario = Scenario::start(Strategy::Discard);
        scenario.apply().crash_at("before:delete").run().assert_crashed();
        let (kafka, journal) = (&scenario.kafka, &scenario.journal);
        let last_record = kafka.read_records(journal).pop().unwrap();
        assert_eq!(last_record.key_text(), *scenario.source);
        let value = build_corrupt_value(corruption, &last_record);
        kafka.produce(journal, &[Record { value, ..last_record }]);

        scenario.assert_unchanged_by(|| {
            let status = scenario.build_json_command("status");
            for command in [status, scenario.apply(), scenario.rollback(), scenario.finish()] {
                let mut run = command.run().assert_error_contains(journal);
                if matches!(corruption, NewerFormat) {
                    run = run.assert_error_contains("newer");
                }
                assert!(matches!(run.status.code(), Some(1 | 4)), "{run}");
                assert!(!run.stderr.contains('\x1b'), "{run}");
            }
        });
    });
}

/// A transaction ends with a control record, which consumers do not receive.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn transactional_record_in_the_journal_can_be_skipped() {
    let scenario = Scenario::start(Strategy::Discard);
    scenario.apply().args(["--until", "stop-producers"]).run().assert_success();
    let offset = scenario.kafka.get_high_watermarks(&scenario.journal)[&0].to_string();
    begin_transaction_with_record(&scenario, &scenario.journal, "garbage").commit_transaction(TEST_TIMEOUT).unwrap();
    wait_until("the transaction marker is written", || {
        scenario.kafka.get_high_watermarks(&scenario.journal)[&0] == offset.parse::<i64>().unwrap() + 2
    });
    scenario.apply().run().assert_exit_code(4).assert_error_contains(&format!("--skip-journal-record {offset}"));
    scenario.apply().args(["--skip-journal-record", &offset]).run().assert_success().assert_state("finished");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn application_topic_is_rejected_as_the_journal() {
    let scenario = Scenario::start(Strategy::Discard);
    let (kafka, journal) = (&scenario.kafka, &scenario.journal);
    kafka.create_topic(journal, 1, &[("retention.ms", "-1")]);
    kafka.produce(journal, &[Record::new("order-7", r#"{"paid": true}"#)]);
    scenario.wait_for_quiescence();
    scenario.assert_unchanged_by(|| {
        let run = scenario.apply().run().assert_error_contains(journal);
        assert!(matches!(run.status.code(), Some(1 | 4)), "{run}");
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn journal_contains_no_hook_command_and_no_record_key() {
    let scenario = Scenario::start(Strategy::Keep);
    scenario.produce_keys(&scenario.source, ["patient-4711".to_owned()]);
    scenario.apply_and_verify();
    let events = scenario.kafka.read_records(&scenario.journal);
    assert!(events.len() > Strategy::Keep.list_steps().len());
    for event in events.iter().map(Record::value_text) {
        assert!(!event.contains("hook.bash"), "{event}");
        assert!(!event.contains("patient-4711"), "{event}");
    }
}

/// A run that fails immediately exits while librdkafka's threads are starting. OpenSSL's exit handler must not crash
/// them.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn command_that_fails_immediately_keeps_its_exit_code() {
    let scenario = Setup::new(Strategy::Discard).prepare();
    let (kafka, journal) = (&scenario.kafka, &scenario.journal);
    kafka.create_topic(journal, 1, &[("retention.ms", "-1")]);
    kafka.produce(journal, &[Record::new("key", "garbage")]);
    for _ in 0..5 {
        let runs: Vec<_> = (0..12).map(|_| scenario.build_json_command("status").spawn()).collect();
        runs.into_iter().for_each(|run| drop(run.wait().assert_exit_code(4)));
    }
}

/// `fixture` is a real journal, one record per line, with only the hostname replaced. Never edit a fixture: every later
/// release must read it.
fn assert_journal_replays(fixture: &str, expected: &[(&str, &str)]) -> CommandOutput {
    let kafka = Kafka::shared();
    let journal = kafka.create_unique_topic("journal", 1, &[("retention.ms", "-1")]);
    let plan_lines = fixture.lines().map(|line| line.split_once('\t').unwrap());
    kafka.produce(&journal, &plan_lines.map(|(key, value)| Record::new(key, value)).collect::<Vec<_>>());

    let status = build_command(["status", "--prefix", &journal, "-b", kafka.bootstrap()])
        .with_json_output()
        .run()
        .assert_success();
    let actual =
        status.get_field_values("migrations", "topic").into_iter().zip(status.get_field_values("migrations", "state"));
    assert_eq!(actual.collect::<Vec<_>>(), expected);
    status
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn journal_of_format_1_replays() {
    let expected = [
        ("blocked", "waiting"),
        ("copied-back", "rolled-back"),
        ("dual", "finished"),
        ("given-back", "failed"),
        ("kept", "finished"),
    ];
    let status = assert_journal_replays(include_str!("../journals/format-1.tsv"), &expected);
    let lift_command = status.json["migrations"][0]["lift_command"].as_str().unwrap();
    assert!(lift_command.contains("max.message.bytes=2000000"), "{lift_command}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn journal_of_format_2_replays() {
    let expected = [("doubted", "waiting"), ("grown", "finished"), ("rebuilt", "rolled-back")];
    assert_journal_replays(include_str!("../journals/format-2.tsv"), &expected);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn journal_of_format_3_replays() {
    let expected = [("staged", "waiting"), ("renamed", "rolled-back"), ("restored", "finished")];
    assert_journal_replays(include_str!("../journals/format-3.tsv"), &expected);
}
