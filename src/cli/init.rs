//! `cutover init`: a commented plan from the live topic.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use clap::builder::PossibleValuesParser;

use super::{CommonOptions, Exit};
use crate::copy;
use crate::error::{CommandError, ErrorCode};
use crate::inspect::{Recommendation, fetch_topic_summary};
use crate::output::init::PlanTemplate;
use crate::plan::{PartitionCount, PartitionerChoice, Plan, Strategy, TopicName};

const SAMPLE_BUDGET: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  cutover init signal_raw --partitions 12 > signal_raw.toml")]
pub struct Args {
    /// The source topic
    topic: TopicName,
    /// The target partition count
    #[arg(long, value_name = "N")]
    partitions: PartitionCount,
    /// Default: the one that suits the topic
    #[arg(long, ignore_case = true, value_parser = PossibleValuesParser::new(Strategy::list_names()))]
    strategy: Option<String>,
    /// For recreate: what becomes of the records [default: keep]
    #[arg(long, ignore_case = true, requires = "strategy", value_parser = ["keep", "discard"])]
    history: Option<String>,
    /// For dual-read and copy: the target's name [default: TOPIC_v2]
    #[arg(long, value_name = "NAME", requires = "strategy")]
    new_topic: Option<TopicName>,
}

pub async fn run(args: Args, common: &CommonOptions) -> Result<Exit, CommandError> {
    let (topic, partitions) = (&args.topic.0, args.partitions.0);
    let usage_error = |message| Err(CommandError::usage(ErrorCode::BadArguments, message));
    let [name, history] = [args.strategy, args.history].map(|value| value.map(|value| value.to_lowercase()));
    let requested = |new_topic: &str, partitioner| {
        Strategy::find_by_name(name.as_deref()?, history.as_deref(), new_topic, partitioner)
    };
    if history.is_some()
        && requested("", PartitionerChoice::Auto).is_some_and(|requested| requested.history().is_none())
    {
        return usage_error("`--history` is valid only with `--strategy recreate`".to_owned());
    }
    if args.new_topic.is_some()
        && requested("", PartitionerChoice::Auto).is_some_and(|requested| requested.new_topic().is_none())
    {
        return usage_error("`--new-topic` is not valid with a strategy that keeps the name".to_owned());
    }

    let cluster = common.connect(None).await?;
    let summary = fetch_topic_summary(&cluster, topic, SAMPLE_BUDGET).await?;
    let new_topic = match args.new_topic {
        Some(name) => name.0,
        None => choose_versioned_name(topic, &cluster.list_topics().await?),
    };
    let offsets = summary.sample.log_start_offsets.distance_to(&summary.sample.end_offsets);
    let restore = copy::measure_throughput(&cluster, topic).await?.estimate_restore_duration(offsets);
    let recommendation = Recommendation::new(&summary, partitions, new_topic.clone(), restore);
    let strategy = requested(&new_topic, recommendation.partitioner).unwrap_or_else(|| recommendation.strategy.clone());
    if strategy == Strategy::Grow && partitions <= summary.topic.partition_count() {
        return usage_error(format!(
            "`{topic}` has {} partitions, and `grow` can only add some",
            summary.topic.partition_count()
        ));
    }
    let template = PlanTemplate {
        summary: &summary,
        partitions,
        strategy,
        recommendation,
        bootstrap_server: cluster.config().bootstrap_servers().to_owned(),
        // A plan's paths are relative to where it is saved, which is not known here.
        command_config: common.command_config().and_then(|path| std::path::absolute(path).ok()),
    };
    let generated = template.render_plan();
    // The names may be ones that no plan can have.
    Plan::parse(&generated.plan, Path::new("the plan that `init` would print"))?;
    common.print(&generated);
    Ok(Exit::Done)
}

/// `orders_v2` for `orders`, `orders_v3` for `orders_v2`, or the first after it that is free.
fn choose_versioned_name(topic: &str, existing_topics: &BTreeSet<String>) -> String {
    let versioned = topic.rsplit_once("_v").and_then(|(stem, version)| Some((stem, version.parse::<u32>().ok()?)));
    let (stem, version) = versioned.unwrap_or((topic, 1));
    // Kafka's names are ASCII, and at most 249 long.
    let stem = &stem[..stem.len().min(230)];
    let mut names = (u64::from(version) + 1..).map(|version| format!("{stem}_v{version}"));
    names.find(|name| !existing_topics.contains(name)).unwrap_or_default()
}
