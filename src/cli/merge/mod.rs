//! `cutover merge`: the merged consumer, for applications in any language.

mod batch_limit;
mod child;
mod monitor;
mod output;

use std::ffi::OsString;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use child::{ChildSink, create_child_error};
use clap::builder::NonEmptyStringValueParser;
use monitor::{log_message, report_progress};
use output::Output;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::common::{build_partitioner_parser, print_stderr};
use super::output_options::MetricsOption;
use super::{CommonOptions, Exit};
use crate::error::{CommandError, ErrorClass, ErrorCode};
use crate::format::quote_shell_word;
use crate::kafka::Cluster;
use crate::merge::{MergeError, MergedConsumer, TopicSink};
use crate::migration::{Status, open_journal};
use crate::output::ToText;
use crate::output::metrics::MergeMetrics;
use crate::partitioning::Partitioner;
use crate::plan::{Plan, parse_duration};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  cutover merge plan.toml --group billing -- python3 billing.py
  cutover merge plan.toml --group bridge --to-topic orders_merged
  cutover merge plan.toml --group debug --commit-on-read | jq .key")]
pub struct Args {
    /// A dual-read plan, which names the two topics
    plan: PathBuf,
    /// The consumer group. It may have any number of members
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    group: String,
    /// Write the records to this topic
    #[arg(long, value_name = "TOPIC", group = "destination")]
    to_topic: Option<String>,
    /// The partitioner for that topic; the default is Java's
    #[arg(long, requires = "to_topic", default_value = "murmur2", value_name = "NAME")]
    #[arg(ignore_case = true, value_parser = build_partitioner_parser())]
    partitioner: Partitioner,
    /// Write the records to standard output, and commit them once read. A reader that crashes loses records
    #[arg(long, group = "destination")]
    commit_on_read: bool,
    /// Kill COMMAND if it has records and acknowledges none for this long
    #[arg(long, requires = "command", default_value = "60s", value_name = "TIME", value_parser = parse_duration)]
    ack_timeout: Duration,
    /// Stop once the group has committed the topics' current end offsets
    #[arg(long)]
    exit_at_end: bool,
    /// A program that reads one JSON record per line. It acknowledges all records so far by printing
    /// the last one's `ack` value on a line, which it must do when `flush` is true
    #[arg(last = true, value_name = "COMMAND", group = "destination")]
    command: Vec<OsString>,
    #[command(flatten)]
    metrics: MetricsOption,
}

enum Sink {
    Child(Box<ChildSink>),
    Output(Output),
}

struct ShutdownSignals {
    interrupt: Signal,
    terminate: Signal,
}

pub async fn run(args: Args, common: &CommonOptions) -> Result<Exit, CommandError> {
    let plan = Plan::load(&args.plan)?;
    let new_topic = validate_arguments(&args, &plan)?;
    let endpoint = args.metrics.serve_metrics(&[("topic", &plan.topic), ("group", &args.group)])?;
    let metrics = endpoint.as_ref().map(MergeMetrics::new);
    let cluster = common.connect(Some(&plan)).await?;
    check_journal_for_rollback(&plan, &cluster, common).await?;
    let sink = open_sink(&args, &plan, &cluster).await?;
    let signals = ShutdownSignals::register_handlers()?;
    let consumer = MergedConsumer::join(cluster, &args.group, &plan.topic, new_topic).await?;
    if consumer.progress().old_retired {
        log_message(&format!(
            "`{}` does not exist; assuming that it was retired, and reading only `{new_topic}`",
            plan.topic
        ));
    }

    let outcome = tokio::select! {
        outcome = deliver_until_shutdown(&consumer, sink, signals, args.exit_at_end) => outcome,
        never = report_progress(&consumer, metrics.as_ref()) => match never {},
    };

    let boundary = consumer.boundary();
    let closed = consumer.close().await;
    let json = || format!("{}\n", serde_json::json!({ "boundary": boundary }));
    print_stderr(&if common.is_json() { json() } else { boundary.to_text() });
    let exit = outcome?;
    closed?;
    Ok(exit)
}

/// Returns the new topic's name.
fn validate_arguments<'a>(args: &Args, plan: &'a Plan) -> Result<&'a str, CommandError> {
    let Some(new_topic) = plan.strategy.new_topic().filter(|_| !plan.strategy.pauses()) else {
        let message = format!("`merge` reads the two topics of a dual-read plan, and this one is {}", plan.strategy);
        return Err(
            CommandError::usage(ErrorCode::NotDualRead, message).with_next("read the topic with an ordinary consumer")
        );
    };
    if let Some(topic) = args.to_topic.as_ref().filter(|&topic| [&plan.topic, new_topic].contains(&topic.as_str())) {
        let message = format!("`merge` reads `{topic}`, so it would read its own output");
        return Err(
            CommandError::usage(ErrorCode::BadArguments, message).with_next("set `--to-topic` to a third topic")
        );
    }
    if args.command.is_empty() && args.to_topic.is_none() && !args.commit_on_read {
        let message = "`merge` must commit offsets to cross the boundary, and standard output cannot acknowledge \
                       records: a reader that crashed would lose those that it had read and not processed";
        let (plan, group) = (quote_shell_word(&args.plan.to_string_lossy()), quote_shell_word(&args.group));
        return Err(CommandError::usage(ErrorCode::NoDestination, message).with_next(format!(
            "run the reader as a child that acknowledges records (see `cutover merge --help`):\n  \
             cutover merge {plan} --group {group} -- COMMAND...\n\
             or add `--to-topic TOPIC`, or accept that loss with `--commit-on-read`"
        )));
    }
    Ok(new_topic)
}

/// `merge` needs no permission on the journal, so an unreadable journal is no error. The consumer
/// also checks the new topic's config for a rollback.
async fn check_journal_for_rollback(
    plan: &Plan,
    cluster: &Cluster,
    common: &CommonOptions,
) -> Result<(), CommandError> {
    let plans = plan.clone().into();
    let journal = open_journal(cluster, &plans, &common.skip_journal_record).await;
    if journal.is_ok_and(|journal| Status::is_rolled_back(&journal, &plans)) {
        return Err(MergeError::RolledBack(plan.topic.to_string()).into());
    }
    Ok(())
}

async fn open_sink(args: &Args, plan: &Plan, cluster: &Cluster) -> Result<Sink, CommandError> {
    if let Some((program, arguments)) = args.command.split_first() {
        return Ok(Sink::Child(Box::new(ChildSink::spawn(program, arguments, args.ack_timeout)?)));
    }
    let Some(topic) = &args.to_topic else { return Ok(Sink::Output(Output::open_stdout())) };
    match TopicSink::open(cluster, topic, args.partitioner, plan.compression.as_deref().unwrap_or("lz4")).await {
        Ok(topic_sink) => Ok(Sink::Output(Output::Topic(Box::new(topic_sink)))),
        Err(error @ MergeError::NoTopic(_)) => Err(CommandError::from(error)
            .with_next("create it, with the partition count and the retention that its consumers need")),
        Err(error) => Err(error.into()),
    }
}

async fn deliver_until_shutdown(
    consumer: &MergedConsumer,
    sink: Sink,
    mut signals: ShutdownSignals,
    exit_at_end: bool,
) -> Result<Exit, CommandError> {
    let (stop, has_child) = (CancellationToken::new(), matches!(sink, Sink::Child(_)));
    let mut delivering = pin!(async {
        match sink {
            Sink::Child(child) => child.deliver_records(consumer, &stop).await,
            Sink::Output(output) => output.deliver_records(consumer, &stop).await,
        }
    });
    let outcome = tokio::select! {
        // A signal that reached the child too is a shutdown, and not the child's failure.
        biased;
        kind = signals.receive_signal() => {
            // Without `--exit-at-end`, SIGTERM is the normal way to stop a service.
            let is_normal_stop = kind == SignalKind::terminate() && !exit_at_end;
            Ok(if is_normal_stop { Exit::Done } else { Exit::Failure(ErrorClass::Interrupted) })
        }
        result = consumer.caught_up(), if exit_at_end => result.map(|()| Exit::Done).map_err(CommandError::from),
        result = &mut delivering => {
            result?;
            if has_child && exit_at_end {
                let message = "the child exited before the group had committed the end offsets";
                return Err(create_child_error(ErrorCode::ChildFailed, message.into())
                    .with_next("have the child read until end of input, then run the same command again"));
            }
            return Ok(Exit::Done);
        }
    };
    stop.cancel();
    tokio::select! {
        result = delivering => result.and(outcome),
        _ = signals.receive_signal() => Ok(Exit::Failure(ErrorClass::Interrupted)),
    }
}

impl ShutdownSignals {
    fn register_handlers() -> Result<Self, CommandError> {
        let listen = |kind| {
            signal(kind)
                .map_err(|error| CommandError::failed(ErrorCode::System, format!("cannot handle signals: {error}")))
        };
        Ok(Self { interrupt: listen(SignalKind::interrupt())?, terminate: listen(SignalKind::terminate())? })
    }

    async fn receive_signal(&mut self) -> SignalKind {
        tokio::select! {
            _ = self.interrupt.recv() => SignalKind::interrupt(),
            _ = self.terminate.recv() => SignalKind::terminate(),
        }
    }
}
