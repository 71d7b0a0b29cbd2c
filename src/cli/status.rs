//! `cutover status`: the status of one migration, or of all.

use std::path::PathBuf;
use std::time::Duration;

use console::Term;
use serde::Serialize;

use super::{CommonOptions, Exit};
use crate::error::CommandError;
use crate::journal::Selection;
use crate::migration::{Journal, MigrationStatus, Status, Statuses};
use crate::output::ToText;
use crate::plan::{DEFAULT_PREFIX, PlanSet};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  cutover status plan.toml --watch\n  cutover status -b localhost:9092")]
pub struct Args {
    /// Without one, every migration in the journal
    plan: Option<PathBuf>,
    /// Keep it up to date, until the migration is complete or Ctrl-C
    #[arg(long)]
    watch: bool,
    /// The journal's name, where there is no plan to give it
    #[arg(long, value_name = "NAME", default_value = DEFAULT_PREFIX, conflicts_with = "plan")]
    prefix: String,
}

pub async fn run(args: Args, common: &CommonOptions) -> Result<Exit, CommandError> {
    let plans = args.plan.map(PlanSet::load).transpose()?;
    let (cluster, mut journal) = match &plans {
        Some(plans) => common.connect_and_open_journal(plans).await?,
        None => {
            let cluster = common.connect(None).await?;
            let journal = Journal::open(&cluster, &args.prefix, Selection::All, &common.skip_journal_record).await?;
            (cluster, journal)
        }
    };
    let mut shown = String::new();
    loop {
        let ended = match &plans {
            Some(plans) => {
                let status = Status::fetch(&journal, plans, &cluster).await?.swap_remove(0);
                let is_complete = matches!(
                    status.state,
                    MigrationStatus::CutOver | MigrationStatus::Finished | MigrationStatus::RolledBack
                );
                render_status(&status, !args.watch || is_complete, &mut shown, common)
            }
            None => render_status(
                &Statuses::fetch(&journal, &args.prefix, &cluster).await?,
                !args.watch,
                &mut shown,
                common,
            ),
        };
        if ended {
            return Ok(Exit::Done);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        journal.refresh().await?;
    }
}

/// Standard output gets one JSON document, so until the last, JSON's reader watches on standard error.
fn render_status(status: &(impl Serialize + ToText), last: bool, shown: &mut String, common: &CommonOptions) -> bool {
    let (terminal, text) = (if common.is_json() { Term::stderr() } else { Term::stdout() }, status.to_text());
    if terminal.is_term() && !(last && shown.is_empty()) {
        let _ = terminal.clear_screen();
        shown.clear();
    }
    if last {
        common.print(status);
    } else if text != *shown {
        // A reader that has gone away ends the watch.
        if terminal.write_line(&text).is_err() {
            return true;
        }
        *shown = text;
    }
    last
}
