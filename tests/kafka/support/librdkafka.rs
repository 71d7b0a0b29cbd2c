//! Applications written on librdkafka, each on a thread of the test.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientContext, Message};

use super::apps::{KEY_COUNT, RECORDS_PER_SECOND};
use super::{Kafka, Record, RecordTracker, generate_unique_name};

/// A thread that is stopped and joined on drop.
pub struct Worker {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    /// `work` receives a function that returns false once the worker is dropped.
    pub fn spawn(work: impl FnOnce(&dyn Fn() -> bool) + Send + 'static) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = thread::spawn(move || work(&|| !stopped.load(Ordering::Relaxed)));
        let thread = Some(thread);
        Self { stop, thread }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let join_result = self.thread.take().unwrap().join();
        assert!(join_result.is_ok() || thread::panicking(), "a worker panicked");
    }
}

struct DeliveryContext(RecordTracker);

impl ClientContext for DeliveryContext {}

impl ProducerContext for DeliveryContext {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        match result {
            Ok(message) => {
                let value = String::from_utf8_lossy(message.payload().unwrap());
                self.0.record_ack(message.topic(), &value);
            }
            Err(_) => self.0.record_send_error(),
        }
    }
}

pub fn create_producer(kafka: &Kafka, tracker: &RecordTracker, topic: &str) -> Worker {
    let mut config = kafka.client_config();
    config
        .set("allow.auto.create.topics", "true")
        .set("enable.idempotence", "true")
        // With more requests in flight, librdkafka can report as delivered a first batch that a new leader rejected. No
        // migration causes that loss.
        .set("max.in.flight", "1")
        .set("message.timeout.ms", "30000");
    let (tracker, topic) = (tracker.clone(), topic.to_owned());
    Worker::spawn(move |is_running| {
        // After a fatal error, create a new producer, as an application would.
        while is_running() {
            let context = DeliveryContext(tracker.clone());
            let producer: BaseProducer<_> = config.create_with_context(context).unwrap();
            let run_id = tracker.allocate_run_id();
            let is_usable = |_: &u64| is_running() && producer.client().fatal_error().is_none();
            for sequence in (0..).take_while(is_usable) {
                let (key, value) = ((sequence % KEY_COUNT).to_string(), tracker.format_value(run_id, sequence));
                let record = BaseRecord::to(&topic).key(&key).payload(&value);
                if producer.send(record).is_err() {
                    tracker.record_send_error();
                }
                thread::sleep(Duration::from_secs(1) / RECORDS_PER_SECOND);
                (0..4).for_each(|_| producer.poll(Duration::ZERO));
            }
            let _ = producer.flush(Duration::from_secs(40));
        }
    })
}

/// librdkafka does not retry an OffsetFetch that fails with one of these errors. It reports the error once, and never
/// fetches the assigned partitions, so the application must subscribe again.
fn is_offset_fetch_failure(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{CoordinatorLoadInProgress, CoordinatorNotAvailable, NotCoordinator};
    matches!(error.rdkafka_error_code(), Some(NotCoordinator | CoordinatorNotAvailable | CoordinatorLoadInProgress))
}

pub fn create_consumer(kafka: &Kafka, tracker: &RecordTracker, group: &str, topics: &[String]) -> Worker {
    let mut config = kafka.client_config();
    config
        .set("group.id", group)
        .set("auto.offset.reset", "latest")
        // Auto-commit stays enabled for the commit on rebalance and on close.
        .set("auto.commit.interval.ms", "3600000")
        .set("enable.auto.offset.store", "false")
        // If the metadata that the group leader fetches for its assignor lacks a new topic, the member gets an empty
        // assignment and no error. It rejoins only at the next refresh, which by default is 5 minutes later.
        .set("topic.metadata.refresh.interval.ms", "2000")
        // Limits the consumer to five fetches a second.
        .set("fetch.min.bytes", "100000")
        .set("fetch.wait.max.ms", "200")
        .set("session.timeout.ms", "20000");
    let consumer: Arc<BaseConsumer> = Arc::new(config.create().unwrap());
    let topics = topics.to_vec();
    let subscribe =
        move |consumer: &BaseConsumer| consumer.subscribe(&Vec::from_iter(topics.iter().map(String::as_str))).unwrap();
    subscribe(&consumer);
    let (tracker, group, member) = (tracker.clone(), group.to_owned(), generate_unique_name("member"));
    Worker::spawn(move |is_running| {
        // Commit synchronously. librdkafka's auto-commit timer does not wait for responses, so on a slow coordinator
        // commits queue ahead of heartbeats, and the member is evicted and consumes records again.
        let committer = consumer.clone();
        let _commit_worker = Worker::spawn(move |is_running| {
            while is_running() {
                let _ = committer.commit_consumer_state(CommitMode::Sync);
                thread::sleep(Duration::from_millis(200));
            }
        });
        while is_running() {
            let polled = consumer.poll(Duration::from_millis(100));
            if matches!(&polled, Some(Err(error)) if is_offset_fetch_failure(error)) {
                consumer.unsubscribe();
                subscribe(&consumer);
            }
            if let Some(message) =
                polled.and_then(|result| result.inspect_err(|error| println!("{group}: {error}")).ok())
            {
                let record = Record::from_message(&message);
                let position = format!("{member} at {}[{}]@{}", message.topic(), message.partition(), message.offset());
                tracker.record_delivery(&group, &record.key_text(), &record.value_text(), &position);
                let _ = consumer.store_offset_from_message(&message);
            }
        }
    })
}

/// A broker that has just restarted serves such metadata. The mock cluster makes the timing reproducible.
#[test]
#[ignore = "slow: run scripts/test"]
fn consumer_rejoins_after_stale_metadata_gives_it_an_empty_assignment() {
    use rdkafka::mocking::MockCluster;
    use rdkafka::types::RDKafkaRespErr::{RD_KAFKA_RESP_ERR_NO_ERROR, RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART};

    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("topic", 1, 1).unwrap();
    let (kafka, tracker) = (Kafka::connect(&cluster.bootstrap_servers()), RecordTracker::default());
    let _consumer = create_consumer(&kafka, &tracker, "group", &["topic".to_owned()]);

    // The mock coordinator delays the first JoinGroup response by 3 s. The topic is unknown when it arrives.
    thread::sleep(Duration::from_secs(2));
    cluster.topic_error("topic", RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART).unwrap();
    thread::sleep(Duration::from_secs(6));
    cluster.topic_error("topic", RD_KAFKA_RESP_ERR_NO_ERROR).unwrap();

    let _producer = create_producer(&kafka, &tracker, "topic");
    super::wait_until("the consumer receives a record", || tracker.get_group_stats("group").read > 0);
}
