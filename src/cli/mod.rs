//! The command line: arguments in, one library call, a view out.

mod apply;
mod check;
mod common;
mod completions;
#[cfg(test)]
mod docs_tests;
mod finish;
mod init;
mod inspect;
mod logging;
mod man;
mod merge;
mod operation;
mod output_options;
mod plan;
mod report;
mod rollback;
mod schema;
mod size;
mod status;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use common::CommonOptions;

use crate::error::{CommandError, ErrorClass, ErrorCode};

const EXIT_CODES: &str = "Exit codes:
  0    Succeeded
  1    Failed; running it again resumes
  2    Bad command line or plan
  3    Waiting at a manual step
  4    Refused by a safety check
  130  Interrupted";

/// Change a Kafka topic's partition count safely.
#[derive(Parser)]
#[command(name = "cutover", version, max_term_width = 80, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: CommonOptions,
}

#[derive(Subcommand)]
enum Command {
    /// How many partitions a topic needs, and why
    Size(size::Args),
    /// Show a topic's partitions, groups and keys, and forecast another count
    Inspect(inspect::Args),
    /// Print a commented plan, filled in from the live topic
    Init(init::Args),
    /// Validate plans without a cluster
    Check(check::Args),
    /// The dry run: steps, what is lost, blockers and the pause
    Plan(plan::Args),
    /// Start the migration, or resume it
    Apply(apply::Args),
    /// Show a migration's status, and what to run next
    Status(status::Args),
    /// Undo a migration that is not finished
    Rollback(rollback::Args),
    /// Permanently delete the retained topic: staging, or the topic that clients left
    Finish(finish::Args),
    /// Show what happened: timeline, pause, offsets, verification, caveats
    Report(report::Args),
    /// Read both topics of a dual-read plan, each key in order
    Merge(merge::Args),
    /// Print the JSON Schema of a plan, for editors
    #[command(after_help = "Example:\n  cutover schema > plan.schema.json")]
    Schema,
    /// Print tab completion for a shell
    Completions(completions::Args),
    /// Print or install the manual pages
    Man(man::Args),
}

/// How a command ends once it has printed its result.
enum Exit {
    Done,
    /// The printed result gives the reason: a dry run with blockers, or a sizing with no valid count.
    Failure(ErrorClass),
}

async fn run(command: Command, common: &CommonOptions) -> Result<Exit, CommandError> {
    // First, since a value that lost its `=` may have been taken for a plan or a topic, which errors quote.
    common.parse_overrides()?;
    match command {
        Command::Size(args) => size::run(args, common).await,
        Command::Inspect(args) => inspect::run(args, common).await,
        Command::Init(args) => init::run(args, common).await,
        Command::Check(args) => check::run(&args, common),
        Command::Plan(args) => plan::run(args, common).await,
        Command::Apply(args) => apply::run(args, common).await,
        Command::Status(args) => status::run(args, common).await,
        Command::Rollback(args) => rollback::run(args, common).await,
        Command::Finish(args) => finish::run(args, common).await,
        Command::Report(args) => report::run(args, common).await,
        Command::Merge(args) => merge::run(args, common).await,
        Command::Schema => Ok(schema::run()),
        Command::Completions(args) => Ok(completions::run(&args)),
        Command::Man(args) => man::run(&args),
    }
}

/// The `cutover` binary.
pub fn main() -> ExitCode {
    let parsed = Cli::command().try_get_matches().and_then(|matches| Ok((Cli::from_arg_matches(&matches)?, matches)));
    let (Cli { command, mut common }, matches) = parsed.unwrap_or_else(|error| common::exit_on_bad_arguments(&error));
    common.resolve_value_sources(&matches);
    logging::install_subscriber(common.verbosity);
    let outcome = tokio::runtime::Runtime::new()
        .map_err(|error| CommandError::failed(ErrorCode::System, format!("cannot start threads: {error}")))
        .and_then(|runtime| {
            let outcome = runtime.block_on(run(command, &common));
            // A client call that is still waiting on a dead broker must not hold up the exit.
            runtime.shutdown_background();
            outcome
        });
    match outcome {
        Ok(Exit::Done) => ExitCode::SUCCESS,
        Ok(Exit::Failure(class)) => ExitCode::from(class as u8),
        Err(error) => {
            common.print_error(&error, &());
            ExitCode::from(error.class as u8)
        }
    }
}
