//! The merged consumer, as a library and as `cutover merge`, and its boundary report.

mod barrier;
mod child;
mod command;
mod order;
mod protocol;
mod sentinels;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_json::Value;
use topic_cutover::MergedConsumer;

use crate::support::{CommandOutput, CutoverCommand, Kafka, Record, Topic, build_command};

/// An old topic, its successor, and a group that reads them.
struct TopicPair {
    kafka: Kafka,
    old: Topic,
    new: String,
    group: String,
}

impl TopicPair {
    fn new(old_partitions: i32, new_partitions: i32) -> Self {
        Self::on_cluster(Kafka::shared(), old_partitions, new_partitions)
    }

    fn on_cluster(kafka: Kafka, old_partitions: i32, new_partitions: i32) -> Self {
        let old = kafka.create_unique_topic("merge", old_partitions, &[]);
        let (new, group) = (format!("{old}.v2"), format!("{old}.group"));
        kafka.create_topic(&new, new_partitions, &[]);
        Self { kafka, old, new, group }
    }

    fn create_output_topic(&self, partitions: i32, config: &[(&str, &str)]) -> String {
        let name = format!("{}.merged", self.old);
        self.kafka.create_topic(&name, partitions, config);
        name
    }

    fn format_plan(&self) -> String {
        let (old, new, servers) = (&self.old, &self.new, self.kafka.bootstrap());
        format!(
            "topic = '{old}'\npartitions = 3\nstrategy = 'dual-read'\nnew_topic = '{new}'\n\
             [cluster]\nbootstrap_server = '{servers}'\nprefix = '{old}.journal'\n"
        )
    }

    /// `cutover merge`, in a group that notices a new member at once.
    fn merge(&self) -> CutoverCommand {
        build_command(["merge", "plan.toml", "--group", &self.group])
            .args(["-X", "session.timeout.ms=20000", "-X", "heartbeat.interval.ms=200"])
            .with_file("plan.toml", self.format_plan())
    }

    fn merge_to_stdout(&self) -> CutoverCommand {
        self.merge().args(["--commit-on-read"])
    }

    async fn join_group(&self, config: &[(&str, &str)]) -> MergedConsumer {
        let required = [("bootstrap.servers", self.kafka.bootstrap()), ("group.id", &self.group)];
        MergedConsumer::connect(&self.old, &self.new, required.into_iter().chain(config.iter().copied())).await.unwrap()
    }

    fn sum_commits(&self, topic: &str) -> i64 {
        self.kafka.get_committed_offsets(&self.group, topic).values().sum()
    }

    fn is_drained(&self, topic: &str) -> bool {
        self.sum_commits(topic) == self.kafka.get_high_watermarks(topic).values().sum::<i64>()
    }
}

/// Records whose values count upwards, over `keys` keys in turn.
fn create_records(prefix: &str, keys: u64, numbers: Range<u64>) -> Vec<Record> {
    numbers.map(|number| Record::new(format!("{prefix}{}", number % keys), number.to_string())).collect()
}

/// The keys for which a number was first read after a higher one, or for which any number below `first_new_number` was
/// read after one at or above it.
fn find_reordered_keys(read: &[(String, u64)], first_new_number: u64) -> BTreeSet<&str> {
    let (mut seen, mut highest) = (BTreeSet::new(), BTreeMap::new());
    let reordered = read.iter().filter(|(key, number)| {
        let highest_number: &mut u64 = highest.entry(key).or_default();
        *highest_number = (*highest_number).max(*number);
        let is_first_delivery = seen.insert((key, number));
        (is_first_delivery && number < highest_number)
            || (*number < first_new_number && *highest_number >= first_new_number)
    });
    reordered.map(|(key, _)| key.as_str()).collect()
}

fn parse_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The report that `merge -o json` ends its standard error with.
fn parse_boundary(outcome: &CommandOutput) -> Value {
    parse_lines(outcome.stderr.lines().last().unwrap())[0]["boundary"].take()
}
