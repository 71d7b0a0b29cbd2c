//! What `apply`, `rollback` and `finish` have in common: preview, confirm, run, and print the outcome.

use std::io::IsTerminal;
use std::path::PathBuf;

use futures::FutureExt;
use futures::future::select_all;
use tokio::signal::unix::{SignalKind, signal};

use super::common::print_stderr;
use super::output_options::MetricsOption;
use super::{CommonOptions, Exit};
use crate::applications::hooks::ShellHookRunner;
use crate::error::{CommandError, ErrorClass, ErrorCode};
use crate::migration::{
    Operation, Prepared, PreparedOperation, Preview, ProgressListener, RunOptions, RunOutcome, Services, Status, Step,
};
use crate::output::ToText;
use crate::output::metrics::MetricsListener;
use crate::output::progress::{TerminalProgress, prompt_for_line};
use crate::plan::PlanSet;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The migration's TOML file
    plan: PathBuf,
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before starting
    #[arg(short, long)]
    yes: bool,
    /// Allow deleting this topic's history; --yes never does
    #[arg(long, value_name = "TOPIC")]
    confirm_history_loss: Option<String>,
    /// Stop just before this step, and leave things as they are
    #[arg(long, value_name = "STEP", ignore_case = true, hide_possible_values = true)]
    until: Option<Step>,
    /// Confirm that this manual step has been done
    #[arg(long, value_name = "STEP", ignore_case = true, hide_possible_values = true)]
    done: Vec<Step>,
    /// Without a terminal, allow exiting at a manual step with writes blocked
    #[arg(long, hide_short_help = true)]
    manual: bool,
    /// Confirm that a runner whose heartbeats stopped just before a delete is dead
    #[arg(long)]
    take_over: bool,
    /// Confirm that this broker, which received a delete and then left the cluster, is dead
    #[arg(long, value_name = "ID", hide_short_help = true)]
    dead_broker: Vec<i32>,
    #[command(flatten)]
    metrics: MetricsOption,
}

fn is_interactive() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

pub async fn run(operation: Operation, args: Args, common: &CommonOptions) -> Result<Exit, CommandError> {
    let plans = PlanSet::load(&args.plan)?;
    let terminal: &dyn ProgressListener = &TerminalProgress::new(is_interactive());
    let endpoint = args.metrics.serve_metrics(&[("topic", plans.journal_key())])?;
    let metrics = endpoint.map(|endpoint| MetricsListener::new(&endpoint, terminal));
    let (cluster, journal) = common.connect_and_open_journal(&plans).await?;
    let hooks = ShellHookRunner { client_config: cluster.config().clone() };
    let services =
        Services { cluster: &cluster, hooks: &hooks, listener: metrics.as_ref().map_or(terminal, |metrics| metrics) };
    // An earlier run may have left writes blocked, which no refusal may hide.
    let initial_state = Status::summarize_unfinished(&journal, &plans, &cluster)
        .map_or("nothing has been changed".into(), |summary| format!("this command changed nothing; {summary}"));
    let add_initial_state = |error: CommandError| error.with_state(&initial_state);
    let options = RunOptions {
        until: args.until,
        done_steps: args.done.clone(),
        take_over: args.take_over,
        dead_brokers: args.dead_broker.clone(),
        is_attended: args.manual || is_interactive(),
    };
    let prepared =
        PreparedOperation::prepare(operation, &plans, services, journal, (!args.dry_run).then_some(&options)).await;
    TerminalProgress::clear_line();
    let prepared = match prepared.map_err(add_initial_state)? {
        Prepared::Ready(prepared) => prepared,
        Prepared::NothingToDo(statuses) => {
            statuses.iter().for_each(|status| common.print(status));
            return Ok(Exit::Done);
        }
    };
    if args.dry_run {
        return Ok(print_previews(&prepared.previews, common));
    }
    prepared.validate_options(&options).map_err(add_initial_state)?;
    for preview in &prepared.previews {
        confirm_preview(preview, &args).await.map_err(add_initial_state)?;
    }

    let outcome = prepared.run(options, wait_for_signal()).await;
    TerminalProgress::clear_line();
    match outcome? {
        RunOutcome { statuses, error: None } => {
            statuses.iter().for_each(|status| common.print(status));
            Ok(Exit::Done)
        }
        RunOutcome { statuses, error: Some(error) } => {
            common.print_error(&error, &statuses[0]);
            Ok(Exit::Failure(error.class))
        }
    }
}

pub fn print_previews(previews: &[Preview], common: &CommonOptions) -> Exit {
    previews.iter().for_each(|preview| common.print(preview));
    if previews.iter().all(|preview| preview.blockers.is_empty()) {
        Exit::Done
    } else {
        Exit::Failure(ErrorClass::Refused)
    }
}

async fn wait_for_signal() -> CommandError {
    let mut signals = vec![(SignalKind::interrupt(), "SIGINT"), (SignalKind::terminate(), "SIGTERM")];
    // A dropped SSH session must not leave writes blocked. Under `nohup` there is no terminal.
    if std::io::stdin().is_terminal() || std::io::stderr().is_terminal() {
        signals.push((SignalKind::hangup(), "SIGHUP"));
    }
    let mut waits = Vec::new();
    for (kind, name) in signals {
        match signal(kind) {
            Ok(mut stream) => waits.push(Box::pin(async move { stream.recv().map(|_| name).await })),
            Err(error) => return CommandError::failed(ErrorCode::System, format!("cannot listen for {name}: {error}")),
        }
    }
    let (name, ..) = select_all(waits).await;
    CommandError::new(ErrorClass::Interrupted, ErrorCode::Interrupted, format!("interrupted by {name}"))
}

/// Every confirmation comes before any change, and never inside the pause.
async fn confirm_preview(preview: &Preview, args: &Args) -> Result<(), CommandError> {
    let (topic, deleted_topic) = (&preview.topic, &preview.deleted_topic);
    let refuse = |code, message: String, next: String| Err(CommandError::refused(code, message).with_next(next));
    let needs_name = preview.loses_history && args.confirm_history_loss.as_ref() != Some(topic);
    if needs_name && (args.confirm_history_loss.is_some() || !is_interactive()) {
        let yes = if args.yes { "" } else { "--yes " };
        let message = format!(
            "this deletes the records of `{deleted_topic}`, even those that exist nowhere else, and that was not confirmed by name"
        );
        return refuse(
            ErrorCode::HistoryLossUnconfirmed,
            message,
            format!("see what would be lost with `--dry-run`, then pass `{yes}--confirm-history-loss {topic}`"),
        );
    }
    if !args.yes && !is_interactive() {
        return refuse(
            ErrorCode::Unconfirmed,
            "there is no terminal to prompt on".into(),
            "preview it with `--dry-run`, then pass `--yes`".into(),
        );
    }
    if args.yes && !needs_name {
        print_stderr(&crate::output::preview::format_warnings(preview));
        return Ok(());
    }
    print_stderr(&(preview.to_text() + "\n"));
    let is_confirmed = match needs_name {
        true => {
            prompt_for_line(&format!(
                "This deletes the records of `{deleted_topic}` permanently.\nTo proceed, type {topic}: "
            ))
            .await
            .as_ref()
                == Some(topic)
        }
        false => prompt_for_line(&format!("Proceed on `{topic}`? Type yes: "))
            .await
            .is_some_and(|answer| answer.eq_ignore_ascii_case("yes") || answer.eq_ignore_ascii_case("y")),
    };
    if is_confirmed {
        Ok(())
    } else {
        refuse(ErrorCode::Unconfirmed, "not confirmed".into(), "run it again when you are ready".into())
    }
}
