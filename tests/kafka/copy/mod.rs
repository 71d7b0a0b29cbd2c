//! The strategies that copy history, on idle sources so that every record can be compared. `end_to_end` tests them
//! under traffic.

mod compaction;
mod faults;
mod long;
mod records;
mod restores;
mod rollbacks;
mod sources;
mod wire;

use std::collections::BTreeMap;

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::{Offset, TopicPartitionList};

pub use faults::kill_runner;
pub use sources::get_latest_values;

use crate::support::{Kafka, Offsets, Record, Scenario, Setup, Strategy};

type TopicConfig = &'static [(&'static str, &'static str)];

fn prepare_idle_scenario(strategy: Strategy, partition_counts: (i32, i32), config: TopicConfig) -> Scenario {
    prepare_without_traffic(Setup { partition_counts, config: config.to_vec(), ..Setup::new(strategy) })
}

/// An empty source, with no groups and hooks that do nothing.
pub fn prepare_without_traffic(setup: Setup) -> Scenario {
    let mut scenario = Setup { groups: Vec::new(), history_count: 0, ..setup }.prepare();
    scenario.disable_hooks();
    scenario.set_plan_key("limits.quiet", "100ms");
    scenario
}

/// Distinct records over `key_count` keys, with values of at least `value_size` bytes.
pub fn build_records(range: std::ops::Range<usize>, key_count: usize, value_size: usize) -> Vec<Record> {
    range.map(|index| Record::new(format!("key-{}", index % key_count), format!("{index:0value_size$}"))).collect()
}

/// Migrates, and compares the target with the source's previous records. Returns the target's records.
#[track_caller]
pub fn migrate_and_compare(scenario: &Scenario) -> Vec<Record> {
    let source = scenario.kafka.read_records(&scenario.source);
    apply_and_compare(scenario, &source)
}

#[track_caller]
fn apply_and_compare(scenario: &Scenario, source: &[Record]) -> Vec<Record> {
    scenario.apply().run().assert_success().assert_state("cut-over");
    assert_target_matches(scenario, source)
}

/// Compares the target's spec with the plan, and its records with `source`. Returns the target's records.
#[track_caller]
pub fn assert_target_matches(scenario: &Scenario, source: &[Record]) -> Vec<Record> {
    assert!(
        scenario.matches_topic_spec(&scenario.target, scenario.setup.partition_counts.1),
        "wrong partition count or config on the target"
    );
    let target = scenario.kafka.read_records(&scenario.target);
    assert_same_records(source, &target);
    target
}

/// Asserts equal records, in equal order for each key. Unkeyed records can be in any order.
#[track_caller]
fn assert_same_records(source: &[Record], target: &[Record]) {
    let group_by_key = |records: &[Record]| {
        let mut records_by_key: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for Record { key, value, headers, timestamp, .. } in records.iter().cloned() {
            records_by_key.entry(key).or_default().push((value, headers, timestamp));
        }
        records_by_key
            .iter_mut()
            .filter(|(key, _)| key.as_ref().is_none_or(Vec::is_empty))
            .for_each(|(_, items)| items.sort());
        records_by_key
    };
    assert_eq!(target.len(), source.len(), "the number of records");
    let (source, target) = (group_by_key(source), group_by_key(target));
    let mismatch = source.iter().find(|&(key, records)| target.get(key) != Some(records));
    assert_eq!(mismatch.map(|(key, _)| key.as_deref().map(String::from_utf8_lossy)), None, "a key's records differ");
}

/// Every key is in the one partition where a real producer with this partitioner puts it.
#[track_caller]
fn assert_key_partitions(kafka: &Kafka, records: &[Record], partitions: i32, partitioner: &str) {
    let keyed = records.iter().filter_map(|record| Some((record.key.clone().filter(|key| !key.is_empty())?, record)));
    let keyed: Vec<_> = keyed.collect();
    let probes: BTreeMap<_, _> = keyed.iter().map(|(key, _)| (key, Record::new(key, ""))).collect();
    let topic = kafka.create_unique_topic("probe", partitions, &[]);
    kafka
        .produce_with_config(&[("partitioner", partitioner)], &topic, &probes.into_values().collect::<Vec<_>>())
        .unwrap();
    let key_partitions: BTreeMap<_, _> =
        kafka.read_records(&topic).into_iter().map(|probe| (probe.key, probe.partition)).collect();
    for (_, record) in keyed {
        assert_eq!(record.partition, key_partitions[&record.key], "key {}", record.key_text());
    }
}

/// The destination of `copy-history`: the new topic, or staging.
fn find_copy_destination(scenario: &Scenario) -> String {
    let mut topics = scenario.list_topics().into_iter();
    topics
        .find(|name| *name == format!("{}-v2", scenario.source) || name.contains("staging"))
        .expect("the copy destination exists")
}

fn delete_records(kafka: &Kafka, topic: &str, end_offsets: &Offsets) {
    let mut list = TopicPartitionList::new();
    for (&partition, &offset) in end_offsets {
        list.add_partition_offset(topic, partition, Offset::Offset(offset)).unwrap();
    }
    let admin: AdminClient<_> = kafka.client_config().create().unwrap();
    let deleted = block_on(admin.delete_records(&list, &AdminOptions::new())).unwrap();
    deleted.elements().iter().for_each(|partition| partition.error().unwrap());
}
