//! A copy preserves every record that the source can store.

use super::{
    apply_and_compare, assert_key_partitions, build_records, migrate_and_compare, prepare_idle_scenario, wire,
};
use crate::support::{
    Record, Rng, Scenario, Strategy, build_command, build_java_command, capture_stdout, compile_java,
    get_kafka_version, get_time_ms,
};

const HOUR_MS: i64 = 3_600_000;

for_strategies!(binary_keys_nulls_and_headers_are_preserved: keep; long: copy);
fn binary_keys_nulls_and_headers_are_preserved(strategy: Strategy) {
    let scenario = prepare_idle_scenario(strategy, (5, 3), &[("retention.ms", "-1")]);
    let control_bytes = b"\n\0\xff\xfe\r\n";
    let header = |name: &str, value: Option<&str>| (name.to_owned(), value.map(Into::into));
    let headers = vec![header("a", Some("1")), header("b", None), header("a", Some("2")), header("c", Some(""))];
    let mut records = build_records(0..200, 50, 1);
    records.push(Record::new(control_bytes, control_bytes));
    records.push(Record { headers, ..Record::new("headers", "") });
    records.push(Record { headers: vec![header("", None); 300], ..Record::new("many headers", "") });
    for key in [None, Some(Vec::new()), Some(b"key".into())] {
        records.extend([None, Some(Vec::new())].map(|value| Record { key: key.clone(), value, ..Record::default() }));
    }
    // Timestamps can decrease within a key, or be absent.
    for timestamp in [get_time_ms() + HOUR_MS / 2, 1, -1, get_time_ms() - 9000 * HOUR_MS] {
        records.push(Record { timestamp: Some(timestamp), ..Record::new("clock", timestamp.to_string()) });
    }
    scenario.kafka.produce(&scenario.source, &records);
    let target = migrate_and_compare(&scenario);
    assert_eq!(target.len(), records.len());
    assert_key_partitions(&scenario.kafka, &target, 3, "consistent");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn sentinel_timestamps_and_binary_header_names_are_copied_exactly() {
    let mut scenario = prepare_idle_scenario(Strategy::Keep, (2, 1), &[("retention.ms", "-1")]);
    scenario.set_plan_key("partitioner", "modulo");
    let (kafka, topic) = (&scenario.kafka, &*scenario.source);
    let timestamps = [0, -1, -2, -1_000_000, 5];
    for timestamp in timestamps {
        wire::produce(kafka, topic, timestamp, b"value", b"with\0nul");
    }
    let source = kafka.read_records(topic);
    assert_eq!(Vec::from_iter(source.iter().map(|record| record.timestamp.unwrap_or(-1))), timestamps);
    apply_and_compare(&scenario, &source);

    assert!(wire::contains_bytes(kafka, topic, &[wire::encode_field(b"with\0nul"), wire::encode_field(b"h")].concat()));
    let report = scenario.build_json_command("report").run().assert_success();
    for copy in report.json["copies"].as_array().unwrap() {
        assert_eq!((&copy["zero_timestamps"], &copy["verified"]), (&0.into(), &timestamps.len().into()), "{report}");
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn header_name_that_is_not_utf8_is_copied_exactly() {
    let mut scenario = prepare_idle_scenario(Strategy::Copy, (2, 1), &[("retention.ms", "-1")]);
    scenario.set_plan_key("partitioner", "modulo");
    wire::produce(&scenario.kafka, &scenario.source, 5, b"value", b"\xff\xfename");
    scenario.apply().run().assert_success();
    assert!(wire::contains_bytes(
        &scenario.kafka,
        &scenario.target,
        &[wire::encode_field(b"\xff\xfename"), wire::encode_field(b"h")].concat()
    ));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn inspect_counts_sentinel_records_and_ignores_negative_timestamps() {
    let kafka = crate::support::Kafka::shared();
    let topic = kafka.create_unique_topic("sentinels", 1, &[("retention.ms", "-1")]);
    let inspect =
        || build_command(["-b", kafka.bootstrap(), "inspect", &topic]).with_json_output().run().assert_success().json;
    for timestamp in [-1, -2, -1_000_000] {
        wire::produce(&kafka, &topic, timestamp, b"value", b"header");
    }
    let without_timestamp =
        |field: Option<Vec<u8>>| Record { key: field.clone(), value: field, timestamp: Some(-1), ..Record::default() };
    kafka.produce(&topic, &[without_timestamp(None), without_timestamp(Some(Vec::new()))]);
    let report = inspect();
    assert_eq!((&report["records"], &report["keys"]["distinct"]), (&5.into(), &1.into()), "{report}");
    assert!(report["oldest_ms"].is_null(), "{report}");

    wire::produce(&kafka, &topic, 0, b"value", b"header");
    let report = inspect();
    assert_eq!((&report["records"], &report["oldest_ms"]), (&6.into(), &0.into()), "{report}");
}

/// Java writes the sources. Each is repartitioned into staging, whose batches are then forwarded.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn java_and_librdkafka_read_identical_records_in_every_codec() {
    const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
    let scenarios = CODECS.map(|_| prepare_idle_scenario(Strategy::Keep, (3, 2), &[("retention.ms", "-1")]));
    let (classes, kafka) = (compile_java("copy/Records.java"), &scenarios[0].kafka);
    let run_java = |topics: Vec<String>| {
        let output = capture_stdout(build_java_command(&classes).args(["Records", kafka.bootstrap()]).args(topics));
        let mut plan_lines = Vec::from_iter(output.lines().map(String::from));
        // By topic and key, keeping each key's order. Records without a key have none.
        plan_lines.sort_by_cached_key(|line| {
            let fields = Vec::from_iter(line.split(' ').map(String::from));
            if fields[1] == "null" { fields } else { fields[..2].to_vec() }
        });
        plan_lines
    };
    let get_topic = |scenario: &Scenario| scenario.source.to_string();
    let before = run_java(
        CODECS.iter().zip(&scenarios).map(|(codec, scenario)| format!("{codec}:{}", get_topic(scenario))).collect(),
    );
    assert_eq!(before.len(), 1500 * CODECS.len());
    for (codec_id, scenario) in (0..).zip(&scenarios) {
        migrate_and_compare(scenario);
        assert_eq!(wire::get_first_codec(kafka, &scenario.target), codec_id);
        let copies = scenario.build_json_command("report").run().assert_success().json["copies"].take();
        assert_eq!((&copies[1]["bytes"], &copies[1]["verified"]), (&copies[0]["bytes"], &1500.into()));
    }
    assert!(run_java(scenarios.iter().map(get_topic).collect()) == before, "Java reads other records");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn passthrough_copy_does_not_recompress_batches() {
    let scenario = prepare_idle_scenario(Strategy::Copy, (1, 2), &[]);
    let records =
        Vec::from_iter(build_records(0..5000, 1, 20).into_iter().map(|record| Record { key: None, ..record }));
    let config = [("compression.type", "gzip"), ("compression.level", "9"), ("linger.ms", "500")];
    scenario.kafka.produce_with_config(&config, &scenario.source, &records).unwrap();
    migrate_and_compare(&scenario);
    assert!(wire::contains_bytes(
        &scenario.kafka,
        &scenario.target,
        &wire::get_first_payload(&scenario.kafka, &scenario.source)
    ));
}

for_strategies!(records_that_fit_max_message_bytes_only_when_compressed_are_copied: keep; long: copy);
fn records_that_fit_max_message_bytes_only_when_compressed_are_copied(strategy: Strategy) {
    let scenario = prepare_idle_scenario(strategy, (3, 2), &[("max.message.bytes", "500000")]);
    let mut rng = Rng::new(1, "noise");
    let random_bytes: Vec<u8> = (0..490_000).map(|_| rng.next_below(256) as u8).collect();
    let mut records = build_records(0..100, 50, 1);
    records.extend((0..4).map(|index| Record::new(format!("noise-{index}"), &random_bytes)));
    records.push(Record::new("zeros", vec![0; 20_000_000]));
    let config = [("compression.type", "zstd"), ("message.max.bytes", "30000000"), ("batch.size", "1000")];
    scenario.kafka.produce_with_config(&config, &scenario.source, &records).unwrap();
    migrate_and_compare(&scenario);
}

for_strategies!(log_append_timestamps_and_timestamp_type_are_preserved: keep; long: copy);
fn log_append_timestamps_and_timestamp_type_are_preserved(strategy: Strategy) {
    let scenario = prepare_idle_scenario(strategy, (3, 2), &[("message.timestamp.type", "LogAppendTime")]);
    scenario.kafka.produce(&scenario.source, &build_records(0..100, 50, 1));
    migrate_and_compare(&scenario);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn records_older_than_the_timestamp_limit_are_copied() {
    let limit = if get_kafka_version().starts_with('3') {
        "message.timestamp.difference.max.ms"
    } else {
        "message.timestamp.before.max.ms"
    };
    let strict_config = [("retention.ms", "-1"), (limit, "1000")];
    let mut scenario = prepare_idle_scenario(Strategy::Keep, (3, 2), &[("retention.ms", "-1")]);
    let old = build_records(0..100, 50, 1)
        .into_iter()
        .map(|record| Record { timestamp: Some(get_time_ms() - HOUR_MS), ..record });
    scenario.kafka.produce(&scenario.source, &old.collect::<Vec<_>>());
    scenario.kafka.replace_topic_config(&scenario.source, &strict_config);
    scenario.setup.config = strict_config.to_vec();
    migrate_and_compare(&scenario);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn copy_uses_the_source_codec() {
    for (codec, number) in [("gzip", 1), ("zstd", 4)] {
        let scenario = prepare_idle_scenario(Strategy::Keep, (2, 1), &[]);
        let records = build_records(0..100, 50, 500);
        scenario.kafka.produce_with_config(&[("compression.type", codec)], &scenario.source, &records).unwrap();
        migrate_and_compare(&scenario);
        assert_eq!(wire::get_first_codec(&scenario.kafka, &scenario.target), number, "{codec}");
    }
}
