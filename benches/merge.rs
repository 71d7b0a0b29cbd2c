//! The merged consumer beside a plain rdkafka one: rate, added latency and memory. `rate` also
//! compares `merge -- COMMAND` with `merge --commit-on-read`.
//! `scripts/bench merge` starts a broker and runs this against it.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Message};
use serde_json::Value;
use topic_cutover::MergedConsumer;

const OLD_RECORDS: u64 = 10_000;
const RATE_RECORDS: u64 = 2_000_000;
const ROUNDS: usize = 5;
const COMMAND_ROUNDS: usize = 3;
const RECORDS_PER_ACK: u64 = 1_000;
/// Makes this program the reader of `merge`.
const READER_ARGUMENT: &str = "read-lines";
const LIVE_SECONDS: u64 = 15;
/// Each is a request of its own. Many more would saturate two cores, and time only the producer's queue.
const LIVE_PER_SECOND: u64 = 400;
const MEMBERS: usize = 3;
const KEYS: u64 = 10_000_000;

struct Bench {
    servers: String,
    started: Instant,
}

enum Reader {
    Plain(StreamConsumer),
    Merged(MergedConsumer),
}

impl Reader {
    /// Gives `inspect` the next record's topic and value.
    async fn read_next<T>(&self, inspect: impl FnOnce(&str, &[u8]) -> T) -> T {
        match self {
            Self::Plain(consumer) => {
                let message = consumer.recv().await.unwrap();
                inspect(message.topic(), message.payload().unwrap())
            }
            Self::Merged(consumer) => {
                let record = consumer.recv().await.unwrap();
                let seen = inspect(record.topic(), record.value().unwrap());
                record.finish();
                seen
            }
        }
    }
}

impl Bench {
    fn create_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.servers);
        config
    }

    /// An old topic of 64 partitions, and a new one of 12.
    async fn create_topics(&self, name: &str) -> [String; 2] {
        let [old, new] = ["old", "new"].map(|side| format!("bench-{}-{name}-{side}", std::process::id()));
        let admin: AdminClient<_> = self.create_config().create().unwrap();
        let topics =
            [(&old, 64), (&new, 12)].map(|(name, count)| NewTopic::new(name, count, TopicReplication::Fixed(1)));
        for created in admin.create_topics(&topics, &AdminOptions::new()).await.unwrap() {
            created.unwrap();
        }
        thread::sleep(Duration::from_secs(2));
        [old, new]
    }

    fn fill_topic(&self, topic: &str, keys: impl Iterator<Item = u64>, value_bytes: usize) {
        let producer: ThreadedProducer<DefaultProducerContext> =
            self.create_config().set("compression.type", "lz4").set("linger.ms", "20").create().unwrap();
        for (index, key) in keys.enumerate() {
            let (key, value) = (key.to_string(), format!("{index:value_bytes$}"));
            while producer.send(BaseRecord::to(topic).key(&key).payload(&value)).is_err() {
                thread::sleep(Duration::from_millis(2));
            }
        }
        producer.flush(Duration::from_secs(60)).unwrap();
    }

    async fn open_reader(&self, merged: bool, [old, new]: &[String; 2], group: &str, plain_topics: &[&str]) -> Reader {
        let group = format!("{old}-{group}-{merged}");
        if merged {
            let properties = [("bootstrap.servers", &self.servers), ("group.id", &group)];
            return Reader::Merged(MergedConsumer::connect(old, new, properties).await.unwrap());
        }
        let mut config = self.create_config();
        config.set("group.id", group).set("auto.offset.reset", "earliest");
        // At its default of a second, the plain consumer would spend most of its time asleep.
        config.set("fetch.queue.backoff.ms", "2");
        let consumer: StreamConsumer = config.create().unwrap();
        consumer.subscribe(plain_topics).unwrap();
        Reader::Plain(consumer)
    }

    /// From the first record of the new topic to its last. The plain consumer reads only that topic.
    async fn measure_rate(&self) {
        let topics = self.create_topics("rate").await;
        self.fill_topic(&topics[0], 0..OLD_RECORDS, 200);
        self.fill_topic(&topics[1], (0..RATE_RECORDS).map(|index| index % 10_000), 200);
        let mut rates = [Vec::new(), Vec::new()];
        for round in 0..ROUNDS {
            for merged in [false, true] {
                let reader = self.open_reader(merged, &topics, &round.to_string(), &[&topics[1]]).await;
                while reader.read_next(|topic, _| topic == topics[0]).await {}
                let started = Instant::now();
                for _ in 1..RATE_RECORDS {
                    reader.read_next(|_, value| std::hint::black_box(value.len())).await;
                }
                rates[usize::from(merged)].push(RATE_RECORDS as f64 / started.elapsed().as_secs_f64());
            }
        }
        print_rates(["plain consumer", "merged consumer"], rates, 0.9);

        let directory = write_plan(&topics[0], &topics[1]);
        let mut rates = [Vec::new(), Vec::new()];
        for round in 0..COMMAND_ROUNDS {
            for acknowledges in [false, true] {
                let group = format!("{}-command-{round}-{acknowledges}", topics[0]);
                rates[usize::from(acknowledges)].push(self.measure_command_rate(
                    directory.path(),
                    &group,
                    acknowledges,
                ));
            }
        }
        print_rates(["plain pipe", "acknowledging child"], rates, 0.8);
    }

    /// The same reader runs as `merge`'s child, or at the other end of its pipe.
    fn measure_command_rate(&self, directory: &Path, group: &str, acknowledges: bool) -> f64 {
        let reader = env::current_exe().unwrap();
        let mut merge = create_cutover_command();
        merge.args(["merge", "plan.toml", "-b", &self.servers, "--group", group, "--exit-at-end"]);
        merge.current_dir(directory).stdout(Stdio::piped()).stderr(Stdio::null());
        let output = if acknowledges {
            merge.arg("--").arg(reader).arg(READER_ARGUMENT).output().unwrap()
        } else {
            let mut merge = merge.arg("--commit-on-read").spawn().unwrap();
            let output = Command::new(reader).arg(READER_ARGUMENT).stdin(merge.stdout.take().unwrap()).output();
            assert!(merge.wait().unwrap().success());
            output.unwrap()
        };
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap().trim().parse().unwrap()
    }

    /// Both groups read the same records at the same time, while both topics are written.
    async fn measure_latency(&self) {
        let topics = self.create_topics("latency").await;
        let started = self.started;
        let (sender, mut delays) = tokio::sync::mpsc::unbounded_channel();
        let mut members = tokio::task::JoinSet::new();
        for merged in [[false, true]; MEMBERS].into_iter().flatten() {
            let reader = self.open_reader(merged, &topics, "live", &[&topics[0], &topics[1]]).await;
            let (sender, new) = (sender.clone(), topics[1].clone());
            members.spawn(async move {
                loop {
                    let sent = |value: &[u8]| Duration::from_micros(u64::from_be_bytes(value.try_into().unwrap()));
                    if let Some(sent) = reader.read_next(|topic, value| (topic == new).then(|| sent(value))).await {
                        sender.send((merged, started.elapsed() - sent)).unwrap();
                    }
                }
            });
        }
        let producer: ThreadedProducer<DefaultProducerContext> = self.create_config().create().unwrap();
        // Both groups finish rebalancing.
        tokio::time::sleep(Duration::from_secs(8)).await;

        let total = LIVE_SECONDS * LIVE_PER_SECOND;
        let mut interval = tokio::time::interval(Duration::from_micros(1_000_000 / LIVE_PER_SECOND));
        for index in 0..total {
            interval.tick().await;
            let now = (started.elapsed().as_micros() as u64).to_be_bytes();
            let record = BaseRecord::to(&topics[index as usize % 2]).payload(&now);
            producer.send(record.key(&index.to_string())).unwrap();
        }
        let mut seen = [Vec::new(), Vec::new()];
        for _ in 0..total {
            let (merged, delay) = delays.recv().await.unwrap();
            seen[usize::from(merged)].push(delay.as_secs_f64() * 1000.0);
        }
        members.shutdown().await;
        let [plain, merged] = seen.map(|mut delays| {
            // The first second's records also wait for the producer to connect.
            delays.drain(..LIVE_PER_SECOND as usize / 2);
            delays.sort_by(f64::total_cmp);
            [delays[delays.len() / 2], delays[delays.len() * 99 / 100]]
        });
        for (name, [median, p99]) in [("plain", plain), ("merged", merged)] {
            println!("latency of new records, {name}: median {median:.0} ms, p99 {p99:.0} ms");
        }
        println!("latency, added at p99: {:.0} ms (target: under 250)", merged[1] - plain[1]);
    }

    /// Four million keys are in both topics, and a thousand of those overlap.
    async fn measure_memory(&self) {
        let [old, new] = self.create_topics("memory").await;
        self.fill_topic(&old, 0..KEYS / 10 * 7, 8);
        self.fill_topic(&new, KEYS / 10 * 3..KEYS / 10 * 3 + 1_000, 8);
        self.fill_topic(&old, KEYS / 10 * 3..KEYS / 10 * 3 + 1_000, 8);
        self.fill_topic(&new, KEYS / 10 * 3..KEYS, 8);
        let directory = write_plan(&old, &new);

        // One ends its standard error with the report, and the other's output is the report.
        let merge = self.measure_peak_memory(
            "merge",
            &["--group", &old, "--exit-at-end", "--commit-on-read"],
            directory.path(),
            Command::stderr,
        );
        let report = self.measure_peak_memory("report", &[], directory.path(), Command::stdout);
        for (command, json) in [("merge", merge.lines().last().unwrap()), ("report", &report)] {
            let boundary = &serde_json::from_str::<Value>(json).unwrap()["boundary"];
            for (field, expected) in [("keys_in_both", KEYS / 10 * 4), ("keys_overlapping", 1_000)] {
                let (count, estimated) = (&boundary[field], &boundary[format!("{field}_estimated")]);
                println!("{command}, {field}: {count} of {expected}, estimated: {estimated}");
            }
        }
    }

    /// Prints the command's peak resident memory, and gives what it wrote to the `capture` stream.
    fn measure_peak_memory(
        &self,
        subcommand: &str,
        arguments: &[&str],
        directory: &Path,
        capture: fn(&mut Command, File) -> &mut Command,
    ) -> String {
        let mut command = create_cutover_command();
        command.args([subcommand, "plan.toml", "-o", "json", "-b", &self.servers]).args(arguments);
        command.current_dir(directory).stdout(Stdio::null());
        let mut child = capture(&mut command, File::create(directory.join(subcommand)).unwrap()).spawn().unwrap();
        let mut peak_kb = 0_u64;
        while child.try_wait().unwrap().is_none() {
            let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
            let kilobytes = |line: &str| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok();
            peak_kb = status.lines().find_map(kilobytes).unwrap_or(peak_kb);
            thread::sleep(Duration::from_millis(20));
        }
        assert!(child.wait().unwrap().success());
        println!("{subcommand}, memory with {KEYS} keys: {} MB (target: under 256)", peak_kb * 1024 / 1_000_000);
        fs::read_to_string(directory.join(subcommand)).unwrap()
    }
}

/// `CUTOVER_TEST_BINARY` selects another build.
fn create_cutover_command() -> Command {
    Command::new(env::var_os("CUTOVER_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_cutover").into()))
}

fn write_plan(old: &str, new: &str) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    let plan = format!("topic = '{old}'\npartitions = 12\nstrategy = 'dual-read'\nnew_topic = '{new}'\n");
    fs::write(directory.path().join("plan.toml"), plan).unwrap();
    directory
}

/// Prints each series' median and range, and the ratio of the second median to the first.
fn print_rates(names: [&str; 2], rates: [Vec<f64>; 2], target_ratio: f64) {
    let mut medians = Vec::new();
    for (name, mut rates) in names.into_iter().zip(rates) {
        rates.sort_by(f64::total_cmp);
        let (count, median) = (rates.len(), rates[rates.len() / 2]);
        println!("rate, {name}: {median:.0} records/s (median of {count}, {:.0} to {:.0})", rates[0], rates[count - 1]);
        medians.push(median);
    }
    println!("rate, {} / {}: {:.2} (target: at least {target_ratio})", names[1], names[0], medians[1] / medians[0]);
}

/// Reads `merge`'s lines, acknowledges them if they have a token, and prints the rate of the new topic's records.
fn read_lines() {
    let (mut input, mut line) = (BufReader::with_capacity(64 << 10, io::stdin()), String::new());
    let (mut count, mut started) = (0, Instant::now());
    while input.read_line(&mut line).unwrap() > 0 {
        count += 1;
        if let Some((token, rest)) = line.strip_prefix("{\"ack\":\"").and_then(|rest| rest.split_once('"'))
            && (count % RECORDS_PER_ACK == 0 || rest.starts_with(",\"flush\":true"))
        {
            println!("{token}");
        }
        if count == OLD_RECORDS + 1 {
            started = Instant::now();
        } else if count == OLD_RECORDS + RATE_RECORDS {
            println!("{}", RATE_RECORDS as f64 / started.elapsed().as_secs_f64());
        }
        line.clear();
    }
}

#[tokio::main]
async fn main() {
    if env::args().any(|argument| argument == READER_ARGUMENT) {
        return read_lines();
    }
    let Ok(servers) = env::var("CUTOVER_BENCH_BOOTSTRAP") else {
        return eprintln!("this needs a broker: run `scripts/bench merge`");
    };
    let parts: Vec<_> = env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let is_selected = |part: &str| parts.is_empty() || parts.iter().any(|name| name == part);
    let bench = Bench { servers, started: Instant::now() };
    if is_selected("rate") {
        bench.measure_rate().await;
    }
    if is_selected("latency") {
        bench.measure_latency().await;
    }
    if is_selected("memory") {
        bench.measure_memory().await;
    }
}
