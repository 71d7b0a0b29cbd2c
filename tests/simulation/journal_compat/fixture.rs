//! The fixture format, and how a fixture becomes a simulated world.
//!
//! A fixture has one JSON entry on each line. The state at a `crash` entry is the result of all entries before it.

use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kafka_protocol::protocol::StrBytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::applications::{Delivery, RecordStatus, SentRecord};
use crate::cluster::NewTopic;
use crate::cluster::batch::{Batch, ProducerStamp, Record};
use crate::cluster::config::ConfigOverrides;
use crate::cluster::groups::Commit;
use crate::commands::Operation;
use crate::engine::World;
use crate::scenario::{JOURNAL_TOPIC, Scenario};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// An application's record was acknowledged. Its ID is the number of such entries before it.
    Sent {
        topic: String,
        partition: usize,
        offset: i64,
        key: usize,
        timestamp_ms: i64,
        read_by: Vec<String>,
    },
    /// Replaces the earlier entry for `name`. Each partition's batches are in Base64. The journal's are left out.
    Topic {
        name: String,
        id: String,
        overrides: ConfigOverrides,
        partitions: Vec<String>,
    },
    Deleted {
        name: String,
    },
    Journal {
        key: String,
        timestamp_ms: i64,
        value: Value,
    },
    /// Replaces the earlier entry for `group`. Each commit has a topic, a partition and an offset.
    Commits {
        group: String,
        commits: Vec<(String, i32, i64)>,
    },
    Hook {
        name: String,
        topics: String,
    },
    Crash {
        operation: Operation,
        point: String,
    },
}

pub fn read_entries(path: &Path) -> Vec<Entry> {
    std::fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn write_entries(path: &Path, entries: &[Entry]) {
    let lines = entries.iter().map(|entry| serde_json::to_string(entry).unwrap() + "\n");
    std::fs::write(path, String::from_iter(lines)).unwrap();
}

pub fn load_world(scenario: &Scenario, entries: &[Entry], is_traced: bool) -> World {
    let mut world = scenario.create_empty_world(is_traced);
    // By name, the `log_index` of the topic that has it or had it last.
    let mut log_indexes = BTreeMap::new();
    let mut last_commits = BTreeMap::new();
    for entry in entries {
        let cluster = &mut world.cluster;
        match entry {
            Entry::Topic { name, id, overrides, partitions } => {
                log_indexes.insert(name.as_str(), load_topic(&mut world, name, id, overrides, partitions));
            }
            Entry::Deleted { name } => cluster.delete_topic(cluster.find_topic(name).unwrap().id).unwrap(),
            Entry::Journal { key, timestamp_ms, value } => {
                let (key, value) = (Some(key.clone().into()), value.to_string().into());
                let batch = Batch::encode(
                    &[Record { offset: 0, timestamp_ms: *timestamp_ms, key, value }],
                    ProducerStamp::NON_IDEMPOTENT,
                );
                cluster.logs[log_indexes[JOURNAL_TOPIC]][0].append_batch(&batch, Some(*timestamp_ms)).unwrap();
                cluster.start_time_ms = *timestamp_ms;
            }
            Entry::Sent { topic, partition, offset, key, timestamp_ms, read_by } => {
                let (log_index, applications) = (log_indexes[topic.as_str()], &mut world.applications);
                let readers = applications
                    .consumers
                    .iter_mut()
                    .filter(|consumer| read_by.iter().any(|group| group == consumer.config.group));
                let record_id = applications.sent_records.len();
                readers.for_each(|consumer| {
                    consumer.deliveries.push(Delivery { record_id, log_index, is_unexpected: false })
                });
                applications.sent_records.push(SentRecord {
                    topic_index: 0,
                    key: *key,
                    status: RecordStatus::Acknowledged,
                    log_index,
                    partition: *partition,
                    offset: *offset,
                    timestamp_ms: *timestamp_ms,
                    is_unexpected: false,
                });
            }
            Entry::Commits { group, commits } => drop(last_commits.insert(group, commits)),
            Entry::Hook { .. } | Entry::Crash { .. } => {}
        }
    }
    world.cluster.apply_all_metadata();
    for (group, commits) in last_commits {
        let group = world.cluster.get_or_create_group(&group.clone().into());
        let commits = commits.iter().cloned();
        group.commits = commits
            .map(|(topic, partition, offset)| {
                ((topic.into(), partition), Commit { offset, metadata: StrBytes::default() })
            })
            .collect();
        group.has_protocol_type = true;
    }
    start_applications(&mut world, entries);
    world
}

/// Creates the topic, or updates it if one with this ID exists. Returns its `log_index`.
fn load_topic(world: &mut World, name: &str, id: &str, overrides: &ConfigOverrides, partitions: &[String]) -> usize {
    let (cluster, id) = (&mut world.cluster, id.parse().unwrap());
    let other = cluster.find_topic(name).map(|topic| topic.id).filter(|other| *other != id);
    other.into_iter().for_each(|other| cluster.delete_topic(other).unwrap());
    if cluster.find_topic(name).is_none() {
        cluster.create_topic(NewTopic { id: Some(id), ..NewTopic::new(name, partitions.len(), 1) }, false).unwrap();
    }
    let topic = cluster.find_topic(name).unwrap().clone();
    if topic.partitions.len() < partitions.len() {
        cluster.add_partitions(name, partitions.len(), false).unwrap();
    }
    let removed = topic.config.overrides.keys().map(|key| (key.as_str(), None));
    cluster
        .alter_config(
            name,
            removed.chain(overrides.iter().map(|(key, value)| (key.as_str(), Some(value.as_str())))),
            false,
        )
        .unwrap();
    for (log, encoded) in cluster.logs[topic.log_index].iter_mut().zip(partitions) {
        let (batches, end_offset) = (Batch::split_all(STANDARD.decode(encoded).unwrap().into()), log.get_end_offset());
        batches
            .into_iter()
            .filter(|batch| batch.get_base_offset() >= end_offset)
            .for_each(|batch| log.push_batch(batch));
    }
    topic.log_index
}

/// Each kind of application is as its last hook left it, or else running on the source.
fn start_applications(world: &mut World, entries: &[Entry]) {
    let source = world.applications.producers[0].source_name.to_string();
    for kind in ["consumers", "producers"] {
        let mut hooks = entries.iter().filter_map(|entry| match entry {
            Entry::Hook { name, topics } if name.ends_with(kind) => Some((name.clone(), topics.clone())),
            _ => None,
        });
        let (hook, topics) = hooks.next_back().unwrap_or((format!("start_{kind}"), source.clone()));
        world.apply_hook(&hook, &Vec::from_iter(topics.split(',').map(|name| StrBytes::from(name.to_owned()))));
    }
}
