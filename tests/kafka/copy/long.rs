//! Copies that take too long for the gate.

use std::collections::BTreeMap;

use super::{assert_same_records, build_records, prepare_idle_scenario, wire};
use crate::support::{Record, Strategy, for_each_case};

/// Release 0.2.0 wrote timestamp 0 as 1, cut header names at NUL, and saved no producer ID.
#[test]
#[ignore = "needs Kafka and release 0.2.0: run scripts/test --long"]
fn partial_copy_of_the_previous_release_resumes() {
    let cases = [(Strategy::Copy, "copy-history"), (Strategy::Keep, "copy-history"), (Strategy::Keep, "restore")];
    for_each_case(cases, |&(strategy, step)| {
        let mut scenario = prepare_idle_scenario(strategy, (4, 2), &[("retention.ms", "-1")]);
        scenario.set_plan_key("partitioner", "modulo");
        scenario.set_plan_key("limits.copy_rate", "200KB");
        // The two records that are written by hand are not in their key's partition.
        scenario.set_plan_key("accept", "partitioner-differs");
        // Partition 0 has one such record first in the merge, and one last.
        wire::produce(&scenario.kafka, &scenario.source, 0, b"first", b"cut\0first");
        scenario.kafka.produce(&scenario.source, &build_records(0..2000, 500, 200));
        wire::produce(&scenario.kafka, &scenario.source, 0, b"last", b"cut\0last");
        let mut source = scenario.kafka.read_records(&scenario.source);

        scenario.apply().with_previous_release().args(["--until", step]).run().assert_success();
        scenario.apply().with_previous_release().crash_at("saving:leg").run().assert_crashed();
        scenario.unset_plan_key("limits.copy_rate");
        // The resumed copy crashes too, so the target has records of both releases past the checkpoint.
        scenario.apply().crash_at("saving:checkpoint").run().assert_crashed();
        let outcome = scenario.apply().run().assert_success().assert_state("cut-over");
        assert!(
            !outcome.stderr.contains("restarting the copy") && !outcome.stdout.contains("restarting the copy"),
            "{outcome}"
        );

        let altered_count = if step == "restore" { 2 } else { 1 };
        let zero_timestamps = source.iter_mut().filter(|record| record.timestamp == Some(0));
        zero_timestamps.take(altered_count).for_each(|record| record.timestamp = Some(1));
        assert_same_records(&source, &scenario.kafka.read_records(&scenario.target));
        let copy = &scenario.build_json_command("report").run().assert_success().json["copies"][0];
        assert_eq!((&copy["zero_timestamps"], &copy["verified"]), (&altered_count.into(), &source.len().into()));
    });
}

/// The partitions' first batches decode to more than the reader holds, so it evicts some and fetches them again.
#[test]
#[ignore = "needs Kafka: run scripts/test --long"]
fn merge_of_batches_that_exceed_the_memory_limit_is_in_timestamp_order() {
    let mut scenario = prepare_idle_scenario(Strategy::Copy, (60, 1), &[("retention.ms", "-1")]);
    scenario.set_plan_key("partitioner", "modulo");
    let config = [
        ("compression.type", "zstd"),
        ("batch.size", "9000000"),
        ("message.max.bytes", "9000000"),
        ("linger.ms", "50"),
    ];
    let mut expected = BTreeMap::new();
    for partitions in [0..20, 20..40, 40..60] {
        let mut records = Vec::new();
        for partition in partitions {
            // An evicted partition keeps some of its small records, and only the timestamp of a large one.
            let (record_count, size) = if partition % 2 == 0 { (30, 100_000) } else { (3, 1_000_000) };
            for index in 0..record_count {
                let timestamp = 1 + i64::from(index * (3000 / record_count) + partition);
                let record = Record::new(format!("{partition}/{index}"), vec![index as u8; size]);
                expected.insert(timestamp, (record.key.clone(), size));
                records.push(Record { partition: Some(partition), timestamp: Some(timestamp), ..record });
            }
        }
        scenario.kafka.produce_with_config(&config, &scenario.source, &records).unwrap();
    }
    scenario.apply().run().assert_success();
    let target = scenario.kafka.read_records(&scenario.target).into_iter();
    let actual = target.map(|record| (record.timestamp.unwrap(), (record.key, record.value.unwrap().len())));
    assert_eq!(Vec::from_iter(actual), Vec::from_iter(expected));
}
