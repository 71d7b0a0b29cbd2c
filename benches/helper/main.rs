//! The Kafka client of `scripts/bench`. It shares no code with the product.

mod latency_proxy;
mod workload;

use std::collections::HashMap;
use std::error::Error;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use clap::{Parser, Subcommand};
use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};
use workload::{Generator, Workload};
use xxhash_rust::xxh3::xxh3_64_with_seed;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Parser)]
struct Args {
    bootstrap: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Creates a topic, and waits for its leaders.
    Create { topic: String, partitions: i32 },
    /// Deletes every topic and group whose name starts with the prefix.
    Delete { prefix: String },
    /// Writes records, the same on every run but for their times, and prints their bytes.
    Load {
        topic: String,
        workload: Workload,
        records: u64,
        codec: String,
        /// Bytes a second.
        #[arg(long)]
        rate: Option<f64>,
        /// Bytes a batch. The default is Java's.
        #[arg(long, default_value = "16384")]
        batch: String,
    },
    /// Prints the count and a digest of every key's records in order. Fails if murmur2 would
    /// have put any in another partition.
    Digest { topic: String },
    /// Commits the topic's ends for the groups PREFIX1 to PREFIXN.
    Commit { topic: String, prefix: String, groups: u32 },
    /// Forwards a loopback port to the bootstrap address, adding a round trip time.
    Delay { port: u16, milliseconds: u64 },
}

fn main() -> Result {
    let Args { bootstrap, command } = Args::parse();
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &bootstrap).set("allow.auto.create.topics", "false");
    match command {
        Command::Create { topic, partitions } => create_topic(&config, &topic, partitions),
        Command::Delete { prefix } => delete_by_prefix(&config, &prefix),
        Command::Load { topic, workload, records, codec, rate, batch } => {
            config.set("compression.type", codec).set("batch.size", batch);
            produce_records(&mut config, &topic, Generator::new(workload), records, rate)
        }
        Command::Digest { topic } => print_digest(&mut config, &topic),
        Command::Commit { topic, prefix, groups } => commit_end_offsets(&config, &topic, &prefix, groups),
        Command::Delay { port, milliseconds } => Ok(latency_proxy::serve_connections(
            &std::net::TcpListener::bind(("127.0.0.1", port))?,
            &bootstrap,
            Duration::from_millis(milliseconds),
        )?),
    }
}

fn create_topic(config: &ClientConfig, topic: &str, partitions: i32) -> Result {
    let admin: AdminClient<_> = config.create()?;
    let new = NewTopic::new(topic, partitions, TopicReplication::Fixed(1)).set("retention.ms", "-1");
    block_on(admin.create_topics([&new], &AdminOptions::new()))?.remove(0).map_err(|(_, code)| code)?;
    let start_time = Instant::now();
    while let Err(error) = fetch_end_offsets(config, topic) {
        if start_time.elapsed() > TIMEOUT {
            return Err(error);
        }
        sleep(Duration::from_millis(50));
    }
    Ok(())
}

fn delete_by_prefix(config: &ClientConfig, prefix: &str) -> Result {
    let admin: AdminClient<_> = config.create()?;
    let metadata = admin.inner().fetch_metadata(None, TIMEOUT)?;
    let names = metadata.topics().iter().map(|topic| topic.name()).filter(|name| name.starts_with(prefix));
    for name in names {
        block_on(admin.delete_topics(&[name], &AdminOptions::new()))?.remove(0).map_err(|(_, code)| code)?;
    }
    // Kafka's own tools fail on a group that has offsets on a deleted topic.
    let groups = admin.inner().fetch_group_list(None, TIMEOUT)?;
    let names: Vec<_> =
        groups.groups().iter().map(|group| group.name()).filter(|name| name.starts_with(prefix)).collect();
    if !names.is_empty() {
        block_on(admin.delete_groups(&names, &AdminOptions::new()))?;
    }
    Ok(())
}

fn fetch_end_offsets(config: &ClientConfig, topic: &str) -> Result<TopicPartitionList> {
    let consumer: BaseConsumer = config.create()?;
    let mut list = TopicPartitionList::new();
    for partition in consumer.fetch_metadata(Some(topic), TIMEOUT)?.topics()[0].partitions() {
        list.add_partition_offset(topic, partition.id(), Offset::End)?;
    }
    let ends = consumer.offsets_for_times(list, TIMEOUT)?;
    let is_complete = ends.count() > 0 && ends.elements().iter().all(|end| matches!(end.offset(), Offset::Offset(_)));
    if is_complete { Ok(ends) } else { Err(format!("{topic} has partitions without a leader").into()) }
}

fn commit_end_offsets(config: &ClientConfig, topic: &str, prefix: &str, groups: u32) -> Result {
    let ends = fetch_end_offsets(config, topic)?;
    for group in 1..=groups {
        let consumer: BaseConsumer = config.clone().set("group.id", format!("{prefix}{group}")).create()?;
        consumer.commit(&ends, CommitMode::Sync)?;
        // Closing takes a tenth of a second, and the process is about to end.
        std::thread::spawn(move || drop(consumer));
    }
    Ok(())
}

#[derive(Default)]
struct FailureCounter(AtomicU64);

impl ClientContext for FailureCounter {}

impl ProducerContext for FailureCounter {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        self.0.fetch_add(result.is_err().into(), Relaxed);
    }
}

fn produce_records(
    config: &mut ClientConfig,
    topic: &str,
    mut generator: Generator,
    records: u64,
    rate: Option<f64>,
) -> Result {
    // The linger lets batches fill on any machine.
    let producer: BaseProducer<FailureCounter> = config
        .set("enable.idempotence", "true")
        .set("partitioner", "murmur2_random")
        .set("linger.ms", "100")
        .set("queue.buffering.max.kbytes", "65536")
        .set("delivery.report.only.error", "true")
        .create_with_context(FailureCounter::default())?;
    let (start_time, mut bytes) = (Instant::now(), 0);
    for _ in 0..records {
        let (key, value, header) = generator.generate_record();
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64;
        let mut record = BaseRecord::to(topic).key(&key).payload(&value).timestamp(now);
        record.headers = header.map(|(key, value)| OwnedHeaders::new().insert(Header { key, value: Some(value) }));
        while let Err((error, returned)) = producer.send(record) {
            if error != KafkaError::MessageProduction(rdkafka::error::RDKafkaErrorCode::QueueFull) {
                return Err(error.into());
            }
            record = returned;
            producer.poll(Duration::from_millis(5));
        }
        bytes += key.len() + value.len();
        let due = Duration::from_secs_f64(rate.map_or(0.0, |rate| bytes as f64 / rate));
        if due > start_time.elapsed() + Duration::from_millis(5) {
            sleep(Duration::from_millis(5));
        }
    }
    producer.flush(TIMEOUT)?;
    match producer.context().0.load(Relaxed) {
        0 => println!("{bytes}"),
        failed => return Err(format!("{failed} records were not written").into()),
    }
    Ok(())
}

fn print_digest(config: &mut ClientConfig, topic: &str) -> Result {
    let mut list = fetch_end_offsets(config, topic)?;
    let records: i64 = list.elements().iter().filter_map(|end| end.offset().to_raw()).sum();
    let consumer: BaseConsumer = config
        .set("group.id", "digest")
        .set("enable.auto.commit", "false")
        .set("fetch.queue.backoff.ms", "5")
        .create()?;
    list.set_all_offsets(Offset::Beginning)?;
    consumer.assign(&list)?;
    let mut keys: HashMap<u64, u64> = HashMap::new();
    for _ in 0..records {
        let message = consumer.poll(TIMEOUT).ok_or("the topic has fewer records than offsets")??;
        let key = message.key().unwrap_or_default();
        let expected_partition = (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) as usize % list.count();
        if expected_partition != message.partition() as usize {
            return Err(
                format!("partition {} holds a key of partition {expected_partition}", message.partition()).into()
            );
        }
        let time = message.timestamp().to_millis().unwrap_or(-1).to_le_bytes();
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        let headers = headers.flat_map(|header| [header.key.as_bytes(), header.value.unwrap_or_default()]);
        let chain = keys.entry(xxh3_64_with_seed(key, 0)).or_default();
        for field in [key, message.payload().unwrap_or_default(), &time].into_iter().chain(headers) {
            *chain = xxh3_64_with_seed(field, *chain);
        }
    }
    println!("{records}:{:016x}", keys.values().fold(0u64, |sum, chain| sum.wrapping_add(*chain)));
    Ok(())
}
