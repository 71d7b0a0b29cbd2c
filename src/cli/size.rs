//! `cutover size`: how many partitions, and why.

use std::num::NonZeroU64;
use std::time::Duration;

use bytesize::ByteSize;

use super::{CommonOptions, Exit};
use crate::error::{CommandError, ErrorClass, ErrorCode};
use crate::format::format_duration;
use crate::inspect::{LoadForecast, Measurement, Sizing, SizingInputs, TopicSummary, fetch_topic_summary, find_peak};
use crate::kafka::Cluster;
use crate::plan::{PartitionCount, TopicName, parse_duration};
use crate::sizing::{CostModel, Keys, Quantity, Rate, Workload};

const SAMPLE_BUDGET: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  cutover size --peak 216MB --per-partition 18MB --consumers 9 --keys 12
  cutover size signal_raw --per-partition 18MB")]
pub struct Args {
    /// Measure what is not given from this topic
    topic: Option<TopicName>,
    /// Bytes per second at peak, such as 216MB
    #[arg(long, value_name = "RATE", required_unless_present_any = ["topic", "consumers"])]
    peak: Option<Rate>,
    /// Bytes per second that one partition can be written and read at, whichever is lower
    #[arg(long, value_name = "RATE", required_unless_present_any = ["topic", "consumers"])]
    per_partition: Option<Rate>,
    /// Members of the largest group, at peak
    #[arg(long, value_name = "N")]
    consumers: Option<NonZeroU64>,
    /// Distinct keys: a number, "many" or "unkeyed"
    #[arg(long, value_name = "N")]
    keys: Option<Keys>,
    /// The source of the values that you give
    #[arg(long, value_name = "TEXT", default_value = "command line")]
    source: String,
    /// The current partition count, to compare costs with
    #[arg(long, value_name = "N", help_heading = "Costs")]
    current: Option<PartitionCount>,
    /// Headroom is rounded to a multiple of this
    #[arg(long, value_name = "N", help_heading = "Costs")]
    brokers: Option<NonZeroU64>,
    /// Replicas of each partition
    #[arg(long, value_name = "N", help_heading = "Costs")]
    replication_factor: Option<NonZeroU64>,
    /// Model: producer processes
    #[arg(long, value_name = "N", default_value = "1", help_heading = "Costs")]
    producers: NonZeroU64,
    /// Model: memory for each partition in each producer
    #[arg(long, value_name = "SIZE", default_value = "1MB", help_heading = "Costs")]
    buffer: ByteSize,
    /// Model: what each partition adds to a rebalance
    #[arg(long, value_name = "TIME", default_value = "170ms", value_parser = parse_duration, help_heading = "Costs")]
    rebalance: Duration,
}

pub async fn run(args: Args, common: &CommonOptions) -> Result<Exit, CommandError> {
    let mut inputs = SizingInputs {
        workload: Workload {
            peak: args.peak.map(|rate| rate.0.get()),
            per_partition: args.per_partition.map(|rate| rate.0.get()),
            consumers: args.consumers.map(NonZeroU64::get),
            keys: args.keys.and_then(Keys::get_ceiling),
        },
        source: args.source,
        measured: Vec::new(),
        current: args.current.map(|count| count.0.get().into()),
        brokers: args.brokers.map(NonZeroU64::get),
        replication_factor: args.replication_factor.map(NonZeroU64::get),
        model: CostModel {
            producers: args.producers.get(),
            buffer_bytes: args.buffer.0,
            rebalance_ms: args.rebalance.as_millis() as u64,
        },
        forecast: None,
    };
    if let Some(topic) = &args.topic {
        let cluster = common.connect(None).await?;
        let summary = fetch_topic_summary(&cluster, &topic.0, SAMPLE_BUDGET).await?;
        add_measurements(&cluster, &summary, args.keys.is_some(), &mut inputs).await?;
    } else if args.peak.is_some() != args.per_partition.is_some() {
        return Err(CommandError::usage(
            ErrorCode::BadArguments,
            "the throughput floor needs both `--peak` and `--per-partition`",
        ));
    }
    let sizing = Sizing::from(inputs);
    common.print(&sizing);
    Ok(if sizing.partitions.is_some() { Exit::Done } else { Exit::Failure(ErrorClass::Refused) })
}

/// Records the topic's measurements, and uses each one for which no value was declared.
async fn add_measurements(
    cluster: &Cluster,
    summary: &TopicSummary,
    keys_declared: bool,
    inputs: &mut SizingInputs,
) -> Result<(), CommandError> {
    let TopicSummary { topic, sample, .. } = summary;
    let peak = find_peak(cluster, &topic.name, sample).await?.filter(|peak| peak.bytes_per_second > 0);
    let read = if sample.is_complete { "the whole topic" } else { "a sample" };
    let measurements = [
        peak.map(|peak| {
            (
                Quantity::Peak,
                peak.bytes_per_second,
                format!("the highest-traffic {} found", format_duration(peak.window)),
            )
        }),
        summary.find_largest_group().map(|(members, group)| (Quantity::Consumers, members, format!("{group}, now"))),
        sample.get_key_ceiling().map(|keys| (Quantity::Keys, keys, read.into())),
    ];
    for (quantity, value, method) in measurements.into_iter().flatten() {
        let used = inputs.workload.get_input(quantity).is_none() && !(quantity == Quantity::Keys && keys_declared);
        if used {
            *inputs.workload.get_input_mut(quantity) = Some(value);
        }
        inputs.measured.push(Measurement { name: quantity, value, method, used });
    }
    inputs.current.get_or_insert(topic.partition_count().get().into());
    inputs.brokers.get_or_insert(summary.cluster.brokers.len() as u64);
    inputs.replication_factor.get_or_insert(topic.replication_factor().into());
    let recommended = inputs
        .workload
        .bounds()
        .get_recommended_count()
        .and_then(|recommended| recommended.to_string().parse::<PartitionCount>().ok());
    inputs.forecast = recommended.and_then(|count| LoadForecast::new(sample, count.0, None, &inputs.workload));
    Ok(())
}
