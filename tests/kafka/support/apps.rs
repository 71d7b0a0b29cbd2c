//! Producer and consumer applications that the hooks stop and start.

use std::sync::Mutex;

use super::{Kafka, RecordTracker, java, librdkafka};

/// Producers write the keys `0` to `11` in turn.
pub const KEY_COUNT: u64 = 12;
/// The rate of one producer. Each record is a separate request, so a higher rate would starve the tests of CPU.
pub const RECORDS_PER_SECOND: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Client {
    Librdkafka,
    Java,
}

/// A consumer group with one member and `auto.offset.reset=latest`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GroupKind {
    /// A librdkafka consumer that subscribes to all given topics, and therefore loses key order.
    AllTopics,
    /// Subscribes only to the first given topic, the source, and therefore keeps key order.
    FirstTopicOnly(Client),
}

/// Runs until dropped.
type Process = Box<dyn Send>;
type LaunchFn = Box<dyn Fn(&[String]) -> Process + Send + Sync>;

pub struct App {
    launch: LaunchFn,
    running: Mutex<Option<(Vec<String>, Process)>>,
}

impl App {
    pub fn create_producer(kafka: &Kafka, tracker: &RecordTracker, client: Client) -> Self {
        let (kafka, tracker) = (kafka.clone(), tracker.clone());
        Self::new(Box::new(move |topics| match (client, topics) {
            (Client::Librdkafka, [topic]) => Box::new(librdkafka::create_producer(&kafka, &tracker, topic)),
            (Client::Java, [topic]) => Box::new(java::create_producer(&kafka, &tracker, topic)),
            _ => panic!("a producer needs exactly one topic, got {topics:?}"),
        }))
    }

    pub fn create_consumer(kafka: &Kafka, tracker: &RecordTracker, name: &str, group_kind: GroupKind) -> Self {
        let (kafka, tracker, name) = (kafka.clone(), tracker.clone(), name.to_owned());
        Self::new(Box::new(move |topics| match group_kind {
            GroupKind::AllTopics => Box::new(librdkafka::create_consumer(&kafka, &tracker, &name, topics)),
            GroupKind::FirstTopicOnly(Client::Librdkafka) => {
                Box::new(librdkafka::create_consumer(&kafka, &tracker, &name, &topics[..1]))
            }
            GroupKind::FirstTopicOnly(Client::Java) => {
                Box::new(java::create_consumer(&kafka, &tracker, &name, &topics[0]))
            }
        }))
    }

    fn new(launch: LaunchFn) -> Self {
        let running = Mutex::default();
        Self { launch, running }
    }

    /// Idempotent for the same `topics`. Returns before the application has connected.
    pub fn start(&self, topics: &[String]) {
        let mut running = self.running.lock().unwrap();
        if running.as_ref().is_none_or(|(current_topics, _)| current_topics != topics) {
            *running = None;
            *running = Some((topics.to_vec(), (self.launch)(topics)));
        }
    }

    /// Returns after the application has flushed or committed, and has disconnected.
    pub fn stop(&self) {
        if let Ok(mut running) = self.running.lock() {
            *running = None;
        }
    }

    /// The application's topics, or an empty list if it is stopped.
    pub fn list_topics(&self) -> Vec<String> {
        let running = self.running.lock().unwrap();
        let topics = running.as_ref().map(|(topics, _)| topics.clone());
        topics.unwrap_or_default()
    }
}
