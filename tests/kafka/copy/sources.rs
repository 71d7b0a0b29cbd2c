//! Sources with different partitioners, configs and batch types, and the offset translation of their groups.

use std::collections::{BTreeMap, BTreeSet};

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::{
    apply_and_compare, assert_key_partitions, build_records, delete_records, migrate_and_compare, prepare_idle_scenario,
};
use crate::support::{Offsets, Record, Scenario, Strategy, TEST_TIMEOUT, for_each_case, wait_until};

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn copy_applies_each_partitioner_to_lower_and_higher_partition_counts() {
    let cases = [
        (Strategy::Keep, (7, 3), "murmur2"),
        (Strategy::Copy, (3, 8), "consistent"),
        (Strategy::Keep, (4, 9), "fnv1a"),
        (Strategy::Copy, (200, 1), "murmur2"),
    ];
    for_each_case(cases, |&(strategy, partition_counts, partitioner)| {
        let scenario = prepare_idle_scenario(strategy, partition_counts, &[]);
        let records = build_records(0..3000, 500, 1);
        scenario.kafka.produce_with_config(&[("partitioner", partitioner)], &scenario.source, &records).unwrap();
        assert_key_partitions(&scenario.kafka, &migrate_and_compare(&scenario), partition_counts.1, partitioner);
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn single_partition_source_requires_an_explicit_partitioner() {
    let mut scenario = prepare_idle_scenario(Strategy::Keep, (1, 4), &[]);
    scenario.kafka.produce(&scenario.source, &build_records(0..500, 50, 1));
    scenario.apply().run().assert_exit_code(4);
    scenario.set_plan_key("partitioner", "murmur2");
    assert_key_partitions(&scenario.kafka, &migrate_and_compare(&scenario), 4, "murmur2");
}

for_strategies!(copy_merges_keys_split_by_growth_from_3_to_64_partitions: copy; long: keep);
fn copy_merges_keys_split_by_growth_from_3_to_64_partitions(strategy: Strategy) {
    let scenario = prepare_idle_scenario(strategy, (3, 12), &[]);
    let write = |range| {
        let records = build_records(range, 300, 5);
        scenario.kafka.produce_with_config(&[("partitioner", "murmur2")], &scenario.source, &records).unwrap();
    };
    write(0..3000);
    scenario.kafka.create_partitions(&scenario.source, 64);
    write(3000..6000);
    let mut source = scenario.kafka.read_records(&scenario.source);
    source.sort_by(|left, right| left.value.cmp(&right.value));
    assert_key_partitions(&scenario.kafka, &apply_and_compare(&scenario, &source), 12, "murmur2");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn unkeyed_records_keep_partition_order_and_do_not_affect_detection() {
    let scenario = prepare_idle_scenario(Strategy::Keep, (5, 2), &[]);
    let build_unkeyed_records = |key: Option<Vec<u8>>, from: i32| {
        let record = move |index| Record {
            key: key.clone(),
            partition: Some(index % 5),
            ..Record::new("", format!("{index:05}"))
        };
        (from..from + 1000).map(record)
    };
    let records: Vec<_> = build_unkeyed_records(None, 0)
        .chain(build_records(0..200, 100, 1))
        .chain(build_unkeyed_records(Some(Vec::new()), 1000))
        .collect();
    scenario.kafka.produce(&scenario.source, &records);
    let target = migrate_and_compare(&scenario);
    assert_key_partitions(&scenario.kafka, &target, 2, "consistent");

    let mut from_partition: BTreeMap<i32, Vec<&Record>> = BTreeMap::new();
    for record in target.iter().filter(|record| record.key_text().is_empty()) {
        from_partition.entry(record.value_text().parse::<i32>().unwrap() % 5).or_default().push(record);
    }
    for (source, records) in from_partition {
        assert!(records.iter().all(|record| record.partition == Some(source % 2)));
        assert!(records.is_sorted_by_key(|record| &record.value));
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn unkeyed_topic_needs_no_partitioner() {
    for_each_case([(5, 2), (2, 5)], |&partition_counts| {
        let scenario = prepare_idle_scenario(Strategy::Copy, partition_counts, &[]);
        let unkeyed = |(index, record)| Record { key: None, partition: Some(index % partition_counts.0), ..record };
        scenario
            .kafka
            .produce(&scenario.source, &(0..).zip(build_records(0..500, 1, 1)).map(unkeyed).collect::<Vec<_>>());
        migrate_and_compare(&scenario);
    });
}

pub const COMPACTED: super::TopicConfig = &[
    ("cleanup.policy", "compact"),
    ("segment.ms", "100"),
    ("min.cleanable.dirty.ratio", "0.01"),
    ("delete.retention.ms", "3600000"),
];

/// Each key's last value, tombstones included.
pub fn get_latest_values(records: Vec<Record>) -> BTreeMap<String, Option<Vec<u8>>> {
    records.into_iter().map(|record| (record.key_text(), record.value)).collect()
}

/// Produces records to roll segments until the source's records satisfy `is_done`.
pub fn compact_until(scenario: &Scenario, is_done: impl Fn(&[Record]) -> bool) {
    let segment_roll_records: Vec<_> = (0..20).map(|index| Record::new(format!("segment-roll-{index}"), "")).collect();
    wait_until("the source is compacted", || {
        scenario.kafka.produce(&scenario.source, &segment_roll_records);
        is_done(&scenario.kafka.read_records(&scenario.source))
    });
}

for_strategies!(compacted_topic_keeps_its_last_values_and_tombstones: copy; long: keep);
fn compacted_topic_keeps_its_last_values_and_tombstones(strategy: Strategy) {
    let scenario = prepare_idle_scenario(strategy, (3, 2), COMPACTED);
    let tombstones = build_records(0..10, 100, 1).into_iter().map(|record| Record { value: None, ..record });
    let records: Vec<_> = build_records(0..5000, 100, 1).into_iter().chain(tombstones).collect();
    scenario.kafka.produce(&scenario.source, &records);
    compact_until(&scenario, |remaining| remaining.len() < 1000);
    let before = get_latest_values(scenario.kafka.read_records(&scenario.source));
    assert_eq!(before.values().filter(|value| value.is_none()).count(), 10);

    scenario.apply().run().assert_success();
    assert!(scenario.matches_topic_spec(&scenario.target, 2));
    assert_eq!(get_latest_values(scenario.kafka.read_records(&scenario.target)), before);
}

/// Commits and aborts transactions in turn, ending with an abort.
pub fn write_transactions(scenario: &Scenario) {
    let mut config = scenario.kafka.client_config();
    let producer: BaseProducer = config.set("transactional.id", &*scenario.source).create().unwrap();
    producer.init_transactions(TEST_TIMEOUT).unwrap();
    for (number, records) in build_records(0..600, 50, 100).chunks(100).enumerate() {
        producer.begin_transaction().unwrap();
        for Record { key, value, .. } in records {
            let record = BaseRecord::to(&scenario.source).key(key.as_ref().unwrap()).payload(value.as_ref().unwrap());
            producer.send(record).unwrap();
        }
        producer.flush(TEST_TIMEOUT).unwrap();
        if number % 2 == 0 {
            producer.commit_transaction(TEST_TIMEOUT)
        } else {
            producer.abort_transaction(TEST_TIMEOUT)
        }
        .unwrap();
    }
}

for_strategies!(aborted_records_are_skipped_and_offsets_map_to_the_first_unconsumed_record: keep; long: copy);
fn aborted_records_are_skipped_and_offsets_map_to_the_first_unconsumed_record(strategy: Strategy) {
    let scenario = prepare_idle_scenario(strategy, (4, 3), &[]);
    let (kafka, name) = (&scenario.kafka, |group: &str| format!("{group}-{}", scenario.source));
    write_transactions(&scenario);
    let source = kafka.read_records(&scenario.source);
    assert_eq!(source.len(), 300);
    let drained_offsets: Offsets =
        source.iter().map(|record| (record.partition.unwrap(), record.offset.unwrap() + 1)).collect();
    let lagging_offsets: Offsets =
        drained_offsets.iter().map(|(&partition, end)| (partition, end * i64::from(partition + 1) / 5)).collect();
    kafka.commit_offsets(&name("drained"), &scenario.source, &drained_offsets);
    kafka.commit_offsets(&name("behind"), &scenario.source, &lagging_offsets);

    let target = apply_and_compare(&scenario, &source);
    let high_watermarks = kafka.get_high_watermarks(&scenario.target);
    assert_eq!(high_watermarks.values().sum::<i64>(), 300, "the target has markers or aborted records");
    assert_eq!(kafka.get_committed_offsets(&name("drained"), &scenario.target), high_watermarks);

    let is_below = |record: &Record, offsets: &Offsets| record.offset.unwrap() < offsets[&record.partition.unwrap()];
    let read: BTreeSet<_> =
        source.iter().filter(|record| is_below(record, &lagging_offsets)).map(|record| &record.value).collect();
    let mut first_unread = high_watermarks;
    for record in target.iter().rev().filter(|record| !read.contains(&record.value)) {
        first_unread.insert(record.partition.unwrap(), record.offset.unwrap());
    }
    assert_eq!(kafka.get_committed_offsets(&name("behind"), &scenario.target), first_unread);
    let redelivered_count =
        target.iter().filter(|record| !is_below(record, &first_unread) && read.contains(&record.value)).count();
    assert!(redelivered_count > 0);
    assert_eq!(scenario.get_reported_redeliveries(), redelivered_count);
}

for_strategies!(records_deleted_before_copy_tail_are_counted_as_expired: copy; long: keep);
fn records_deleted_before_copy_tail_are_counted_as_expired(strategy: Strategy) {
    let scenario = prepare_idle_scenario(strategy, (3, 2), &[]);
    let (kafka, topic) = (&scenario.kafka, &*scenario.source);
    kafka.produce(topic, &build_records(0..300, 50, 1));
    let mut retained = kafka.read_records(topic);
    scenario.apply().args(["--until", "stop-producers"]).run().assert_success();
    kafka.produce(topic, &build_records(300..470, 50, 1));
    delete_records(kafka, topic, &kafka.get_high_watermarks(topic));
    kafka.produce(topic, &build_records(470..500, 50, 1));
    retained.extend(kafka.read_records(topic));

    apply_and_compare(&scenario, &retained);
    let report = scenario.build_json_command("report").run().assert_success();
    assert_eq!(report.json["copies"][0]["expired"], 170, "{report}");
}

/// Each source has batches that are large enough to forward, and that a broker would reject or alter as they are.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn passthrough_copies_transactional_compacted_and_append_time_batches() {
    const APPEND_TIME: super::TopicConfig = &[("message.timestamp.type", "LogAppendTime")];
    for_each_case([&[], APPEND_TIME, COMPACTED], |&config| {
        let mut scenario = prepare_idle_scenario(Strategy::Copy, (1, 1), config);
        scenario.set_plan_key("partitioner", "modulo");
        let records =
            build_records(0..400, 300, 100).into_iter().map(|record| Record { timestamp: Some(1 << 40), ..record });
        if config.is_empty() {
            write_transactions(&scenario);
        } else {
            scenario
                .kafka
                .produce_with_config(&[("linger.ms", "100")], &scenario.source, &Vec::from_iter(records))
                .unwrap();
        }
        if config == COMPACTED {
            let is_compacted = |remaining: &[Record]| remaining[0].offset == Some(100);
            compact_until(&scenario, is_compacted);
            scenario.apply().run().assert_success();
            assert_eq!(
                get_latest_values(scenario.kafka.read_records(&scenario.target)),
                get_latest_values(scenario.kafka.read_records(&scenario.source))
            );
        } else {
            migrate_and_compare(&scenario);
        }
    });
}
