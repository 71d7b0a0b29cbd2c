//! `cutover inspect`: a topic's partitions, groups and keys, and their forecast at another count.

use std::time::Duration;

use super::common::build_partitioner_parser;
use super::{CommonOptions, Exit};
use crate::error::CommandError;
use crate::inspect::{LoadForecast, fetch_topic_summary};
use crate::output::inspect::Inspection;
use crate::partitioning::Partitioner;
use crate::plan::{PartitionCount, TopicName, parse_duration};
use crate::sizing::{Rate, Workload};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  cutover inspect signal_raw --partitions 12")]
pub struct Args {
    /// The topic to inspect
    topic: TopicName,
    /// Forecast the load at this count
    #[arg(long, value_name = "N")]
    partitions: Option<PartitionCount>,
    /// Forecast with this partitioner, not the one that is detected
    #[arg(long, value_name = "NAME", requires = "partitions", ignore_case = true, value_parser = build_partitioner_parser())]
    partitioner: Option<Partitioner>,
    /// The topic's peak rate, to turn shares into rates
    #[arg(long, value_name = "RATE", requires_all = ["partitions", "per_partition"])]
    peak: Option<Rate>,
    /// The maximum throughput of one partition
    #[arg(long, value_name = "RATE", requires = "peak")]
    per_partition: Option<Rate>,
    /// How long to read before extrapolating from a sample
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_duration)]
    budget: Duration,
}

pub async fn run(args: Args, common: &CommonOptions) -> Result<Exit, CommandError> {
    let cluster = common.connect(None).await?;
    let summary = fetch_topic_summary(&cluster, &args.topic.0, args.budget).await?;
    let [peak, per_partition] = [args.peak, args.per_partition].map(|rate| rate.map(|rate| rate.0.get()));
    let workload = Workload { peak, per_partition, ..Workload::default() };
    let requested_count = args.partitions.map(|count| count.0);
    let forecast = requested_count.and_then(|at| LoadForecast::new(&summary.sample, at, args.partitioner, &workload));
    common.print(&Inspection::new(&summary, requested_count, forecast, args.partitioner));
    Ok(Exit::Done)
}
