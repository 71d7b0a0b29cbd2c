//! Kafka's own VerifiableProducer and VerifiableConsumer, as applications.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::apps::{KEY_COUNT, RECORDS_PER_SECOND};
use super::brokers::{build_kafka_script, get_kafka_version};
use super::{Kafka, RecordTracker, TEST_TIMEOUT, generate_unique_name, poll_until};

/// On drop, sends SIGTERM to the JVM and reads its remaining output.
pub struct Jvm {
    child: Child,
    reader: Option<JoinHandle<()>>,
}

impl Jvm {
    /// `arguments` is split at spaces; `on_event` gets each line of JSON.
    fn spawn(kafka: &Kafka, arguments: &str, on_event: impl Fn(&Value) + Send + 'static) -> Self {
        let mut child = build_kafka_script()
            .args(["tool", &get_kafka_version()])
            .args(format!("org.apache.kafka.tools.{arguments}").split_whitespace())
            .args(["--bootstrap-server", kafka.bootstrap()])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let plan_lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let reader = Some(thread::spawn(move || {
            for line in plan_lines.map_while(Result::ok) {
                match serde_json::from_str(&line) {
                    Ok(event) => on_event(&event),
                    Err(_) => println!("java: {line}"),
                }
            }
        }));
        Self { child, reader }
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        if !poll_until(TEST_TIMEOUT, || !matches!(self.child.try_wait(), Ok(None))) {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
        let _ = self.reader.take().unwrap().join();
    }
}

fn get_text_field<'a>(event: &'a Value, field: &str) -> &'a str {
    event[field].as_str().unwrap_or_default()
}

pub fn create_producer(kafka: &Kafka, tracker: &RecordTracker, topic: &str) -> Jvm {
    let run_id = tracker.allocate_run_id();
    let arguments = format!(
        "VerifiableProducer --topic {topic} --throughput {RECORDS_PER_SECOND} \
         --value-prefix {run_id} --repeating-keys {KEY_COUNT}"
    );
    let tracker = tracker.clone();
    Jvm::spawn(kafka, &arguments, move |event| match get_text_field(event, "name") {
        "producer_send_success" => tracker.record_ack(get_text_field(event, "topic"), get_text_field(event, "value")),
        "producer_send_error" => tracker.record_send_error(),
        _ => {}
    })
}

pub fn create_consumer(kafka: &Kafka, tracker: &RecordTracker, group: &str, topic: &str) -> Jvm {
    let arguments = format!(
        "VerifiableConsumer --topic {topic} --group-id {group} --verbose \
         --reset-policy latest --session-timeout 20000"
    );
    let (tracker, group, member) = (tracker.clone(), group.to_owned(), generate_unique_name("member"));
    Jvm::spawn(kafka, &arguments, move |event| {
        if get_text_field(event, "name") == "record_data" {
            let position =
                format!("{member} at {}[{}]@{}", get_text_field(event, "topic"), event["partition"], event["offset"]);
            tracker.record_delivery(&group, get_text_field(event, "key"), get_text_field(event, "value"), &position);
        }
    })
}
