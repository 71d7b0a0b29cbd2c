//! Generates a fixture: runs release 0.2.0 on real Kafka, crashes it at each step, and records the cluster's state.
//!
//! With `CUTOVER_WRITE_FIXTURES=1`, the stored fixture is replaced.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kafka_protocol::messages::MetadataRequest;
use serde_json::Value;
use tempfile::TempDir;

use super::fixture::{Entry, write_entries};
use super::{COMPLETED, Case};
use crate::applications::{GroupKind, KEY_COUNT, format_key, select_partition};
use crate::cluster::batch::{Batch, ProducerStamp, Record};
use crate::commands::Operation;
use crate::contract::{Session, wait_until};
use crate::scenario::{JOURNAL_TOPIC, Scenario};

const TIMESTAMP_MS: i64 = 1_700_000_000_000;

struct Capture {
    session: Session,
    scenario: Scenario,
    directory: TempDir,
    /// Makes every name unique on the shared cluster. The entries have the names without it.
    name_prefix: String,
    entries: Vec<Entry>,
    /// The last entry for each topic or group.
    last_entries: BTreeMap<String, Entry>,
    record_count: usize,
    journal_length: usize,
    hook_count: usize,
}

pub async fn capture_and_verify(case: Case) {
    let session = Session::connect_to_kafka().await;
    let mut capture = Capture {
        name_prefix: format!("{}-", session.name),
        session,
        scenario: case.create_scenario(),
        directory: tempfile::tempdir().unwrap(),
        entries: Vec::new(),
        last_entries: BTreeMap::new(),
        record_count: 0,
        journal_length: 0,
        hook_count: 0,
    };
    let (source, target) = capture.scenario.list_topic_names().next().unwrap();
    capture.create_source(source).await;
    match case.rollback_point {
        None => capture.crash_at_each_step(Operation::Apply).await,
        Some(point) => {
            assert_eq!(capture.run_command(Operation::Apply, point).await, point != COMPLETED);
            if point == COMPLETED {
                capture.send_every_key(target, capture.scenario.target_partition_count, &[]).await;
            }
            capture.crash_at_each_step(Operation::Rollback).await;
        }
    }
    capture.crash_at_each_step(Operation::Finish).await;

    let entries = capture.entries;
    if std::env::var_os("CUTOVER_WRITE_FIXTURES").is_some() {
        write_entries(&case.get_path(), &entries);
    }
    // The simulator has a Tokio runtime of its own.
    std::thread::spawn(move || case.assert_recovery(&entries)).join().unwrap();
}

impl Capture {
    fn open_session(&self, name: &str) -> Session {
        self.session.with_name(&format!("{}{name}", self.name_prefix))
    }

    /// The running group has read all of the history, and an idle one its first half.
    async fn create_source(&mut self, source: &str) {
        let (session, partition_count) = (self.open_session(source), self.scenario.source_partition_count);
        session.request_creation(partition_count as i32, self.scenario.source_config, false).await.unwrap();
        for partition in 0..partition_count as i32 {
            let is_led = async || match session.describe_topic(false).await {
                Ok(topic) => session.fetch_partition(topic.topic_id, partition, 0, 0).await.is_ok(),
                Err(_) => false,
            };
            wait_until("the source has leaders", is_led).await;
        }
        self.record_state().await;
        for is_first_half in [true, false] {
            let readers =
                self.scenario.consumers.iter().filter(|consumer| is_first_half || consumer.kind == GroupKind::Running);
            let readers = Vec::from_iter(readers.map(|consumer| consumer.group));
            self.send_every_key(source, partition_count, &readers).await;
        }
    }

    /// Each of `readers` commits the offset after each record.
    async fn send_every_key(&mut self, topic: &str, partition_count: usize, readers: &[&str]) {
        let session = self.open_session(topic);
        for key in 0..KEY_COUNT {
            let (partition, timestamp_ms) =
                (select_partition(key, partition_count), TIMESTAMP_MS + self.record_count as i64);
            let record = Record {
                offset: 0,
                timestamp_ms,
                key: Some(format_key(key)),
                value: self.record_count.to_string().into(),
            };
            let offset = session
                .produce_batch(partition as i32, &Batch::encode(&[record], ProducerStamp::NON_IDEMPOTENT))
                .await
                .unwrap();
            for group in readers.iter().map(|group| self.open_session(group)) {
                group.wait_for_group_coordinator().await;
                group.commit_offset(&session.name, partition as i32, offset + 1).await.unwrap();
            }
            let read_by = readers.iter().map(ToString::to_string).collect();
            self.entries.push(Entry::Sent { topic: topic.into(), partition, offset, key, timestamp_ms, read_by });
            self.record_count += 1;
        }
    }

    /// Each run repeats the step that was interrupted, so `#1` is that step and `#2` is the next.
    async fn crash_at_each_step(&mut self, operation: Operation) {
        for point in ["before:#1"].into_iter().chain(["after:#1", "before:#2"].into_iter().cycle()) {
            if !self.run_command(operation, point).await {
                return;
            }
            let events = self.entries.iter().filter_map(|entry| match entry {
                Entry::Journal { value, .. } => value["body"]["events"].as_array(),
                _ => None,
            });
            let step = events.flatten().filter_map(|event| event["starting"].as_str()).next_back().unwrap();
            let point = format!("{}{step}", point.split('#').next().unwrap());
            self.entries.push(Entry::Crash { operation, point });
        }
    }

    /// Records the state afterwards. Returns whether the command reached `crash_point`.
    async fn run_command(&mut self, operation: Operation, crash_point: &str) -> bool {
        let plan = self.scenario.format_plans(&[]).remove(0).replace("'40s'", "'1h'");
        let plan = ["topic = '", "prefix = '"]
            .iter()
            .fold(plan, |plan, key| plan.replace(key, &format!("{key}{}", self.name_prefix)));
        std::fs::write(self.directory.path().join("plan.toml"), plan).unwrap();
        let source = self.open_session(self.scenario.list_topic_names().next().unwrap().0).name;
        let binary = std::env::var("CUTOVER_TEST_PREVIOUS_BINARY").expect("CUTOVER_TEST_PREVIOUS_BINARY is set");
        let output = std::process::Command::new(binary)
            .args([&format!("{operation:?}").to_lowercase(), "plan.toml", "--yes", "--confirm-history-loss", &source])
            .args(["-b", &std::env::var("CUTOVER_TEST_BOOTSTRAP").unwrap()])
            .env("CUTOVER_CRASH_AT", crash_point)
            .current_dir(&self.directory)
            .output()
            .unwrap();
        let has_crashed = output.status.signal().is_some();
        assert!(has_crashed || output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        self.record_state().await;
        has_crashed
    }

    fn push_if_changed(&mut self, name: &str, entry: Entry) {
        if self.last_entries.insert(name.into(), entry.clone()).as_ref() != Some(&entry) {
            self.entries.push(entry);
        }
    }

    fn remove_prefix(&self, text: &str) -> String {
        text.replace(&self.name_prefix, "")
    }

    async fn record_state(&mut self) {
        self.wait_for_metadata().await;
        let topics = self.session.send(MetadataRequest::default().with_topics(None)).await.topics;
        let names =
            topics.iter().filter_map(|topic| topic.name.as_ref()).filter(|name| name.starts_with(&self.name_prefix));
        let mut names = Vec::from_iter(names.map(|name| self.remove_prefix(name)));
        names.sort();
        let is_deleted =
            |name: &String, entry: &mut Entry| matches!(entry, Entry::Topic { .. }) && !names.contains(name);
        self.entries.extend(self.last_entries.extract_if(.., is_deleted).map(|(name, _)| Entry::Deleted { name }));
        for topic in topics.iter().filter_map(|topic| topic.name.as_ref()) {
            if topic.starts_with(&self.name_prefix) {
                self.record_topic(self.session.with_name(topic)).await;
            }
        }
        for group in Vec::from_iter(self.scenario.consumers.iter().map(|consumer| consumer.group)) {
            let commits = self.open_session(group).fetch_commits().await.unwrap().into_iter();
            let mut commits = Vec::from_iter(
                commits.map(|(topic, partition, offset)| (self.remove_prefix(&topic), partition, offset)),
            );
            commits.sort();
            self.push_if_changed(group, Entry::Commits { group: group.into(), commits });
        }
        let hooks =
            self.remove_prefix(&std::fs::read_to_string(self.directory.path().join("hooks.log")).unwrap_or_default());
        for (name, topics) in hooks.lines().skip(self.hook_count).filter_map(|line| line.split_once(' ')) {
            self.entries.push(Entry::Hook { name: name.into(), topics: topics.into() });
            self.hook_count += 1;
        }
    }

    /// The broker applies changes in order, so it has applied the product's once it shows a later one.
    async fn wait_for_metadata(&self) {
        self.session.delete_topic(self.session.create_topic(&[]).await).await;
        self.session.wait_for_group_coordinator().await;
    }

    async fn record_topic(&mut self, session: Session) {
        let (name, topic) = (self.remove_prefix(&session.name), session.describe_topic(false).await.unwrap());
        let mut partitions = Vec::new();
        for partition in 0..topic.partitions.len() as i32 {
            let data = session.fetch_partition(topic.topic_id, partition, 0, 0).await.unwrap();
            assert!(data.aborted_transactions.unwrap_or_default().is_empty(), "a fixture cannot hold aborted records");
            let records = data.records.unwrap_or_default();
            let end_offset = Batch::split_all(records.clone()).last().map_or(0, Batch::get_end_offset);
            assert_eq!(end_offset, data.high_watermark, "one Fetch returns all of {name}/{partition}");
            partitions.push(records);
        }
        let journal =
            if name == JOURNAL_TOPIC { Batch::split_all(std::mem::take(&mut partitions[0])) } else { Vec::new() };
        let (id, overrides) = (topic.topic_id.to_string(), session.fetch_overrides().await);
        let partitions = partitions.iter().map(|batches| STANDARD.encode(batches)).collect();
        self.push_if_changed(&name, Entry::Topic { name: name.clone(), id, overrides, partitions });

        for record in journal.iter().flat_map(Batch::decode_records).skip(self.journal_length) {
            let [key, value] =
                [record.key.unwrap(), record.value].map(|bytes| self.remove_prefix(str::from_utf8(&bytes).unwrap()));
            let mut value: Value = serde_json::from_str(&value).unwrap();
            if let Some(process) = value.pointer_mut("/body/claim/process") {
                // A process that the simulator knows to have exited.
                *process = serde_json::json!({"host": "host-0", "pid": 9999, "space": "host-0", "started": 1});
            }
            self.entries.push(Entry::Journal { key, timestamp_ms: record.timestamp_ms, value });
            self.journal_length += 1;
        }
    }
}
