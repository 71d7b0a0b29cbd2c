//! The partitioners against real clients, and the key placement checks.

mod after_cutover;
mod clients;
mod preflight;

use std::collections::BTreeMap;
use std::ops::Range;

use crate::support::{Kafka, Record, Scenario, Setup, Strategy};

/// A producer's rule: the number whose remainder is the key's partition.
type Hash = fn(&[u8]) -> u32;

const MURMUR2: Hash = |key| MURMUR2_UNSIGNED(key) & 0x7fff_ffff;
const MURMUR2_UNSIGNED: Hash = |key| murmur2::murmur2(key, murmur2::KAFKA_SEED);
const CRC32: Hash = crc32fast::hash;
const CRC32_MASKED: Hash = |key| CRC32(key) & 0x7fff_ffff;
/// A partitioner that the product does not know.
const CUSTOM: Hash = |key| xxhash_rust::xxh3::xxh3_64(key) as u32;

const KEY_COUNT: u32 = 200;
const COMPACTED: &[(&str, &str)] = &[("cleanup.policy", "compact")];

/// An empty source with no groups, and a plan whose hooks do nothing.
fn prepare_scenario(
    strategy: Strategy,
    partition_counts: (i32, i32),
    config: &[(&'static str, &'static str)],
) -> Scenario {
    let setup = Setup {
        partition_counts,
        config: config.to_vec(),
        groups: Vec::new(),
        history_count: 0,
        ..Setup::new(strategy)
    };
    let mut scenario = setup.prepare();
    scenario.disable_hooks();
    scenario.set_plan_key("limits.quiet", "100ms");
    scenario
}

/// One record for each key in `keys`, with `version` as its value, placed by `hash` among `partition_count`.
fn build_records(keys: Range<u32>, version: u32, hash: Hash, partition_count: u32) -> Vec<Record> {
    let build_record = |index| {
        let key = format!("key-{index}");
        let partition = Some((hash(key.as_bytes()) % partition_count).cast_signed());
        Record { partition, ..Record::new(key, version.to_string()) }
    };
    keys.map(build_record).collect()
}

/// Writes every key once, as a producer that uses `hash` and the topic's current partition count.
fn write_keys(kafka: &Kafka, topic: &str, version: u32, hash: Hash) {
    let partition_count = kafka.get_partition_count(topic).unwrap().cast_unsigned();
    kafka.produce(topic, &build_records(0..KEY_COUNT, version, hash, partition_count));
}

fn group_by_key(kafka: &Kafka, topic: &str) -> BTreeMap<Option<Vec<u8>>, Vec<Record>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for record in kafka.read_records(topic) {
        groups.entry(record.key.clone()).or_default().push(record);
    }
    groups
}

fn count_split_keys(kafka: &Kafka, topic: &str) -> usize {
    let is_split = |records: &Vec<Record>| records.iter().any(|record| record.partition != records[0].partition);
    group_by_key(kafka, topic).into_values().filter(is_split).count()
}

/// Asserts that every key is in one partition, with the versions `0..version_count` in order.
#[track_caller]
fn assert_keys_in_order(kafka: &Kafka, topic: &str, version_count: u32) {
    assert_eq!(count_split_keys(kafka, topic), 0);
    let expected: Vec<_> = (0..version_count).map(|version| version.to_string()).collect();
    let groups = group_by_key(kafka, topic);
    assert_eq!(groups.len(), KEY_COUNT as usize);
    for records in groups.values() {
        assert_eq!(Vec::from_iter(records.iter().map(Record::value_text)), expected, "{}", records[0].key_text());
    }
}
