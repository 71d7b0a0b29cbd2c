//! `cutover plan`: the dry run.

use std::path::PathBuf;

use super::output_options::HtmlOption;
use super::{CommonOptions, Exit, operation};
use crate::applications::hooks::ShellHookRunner;
use crate::error::{CommandError, ErrorCode};
use crate::migration::{Operation, Prepared, PreparedOperation, Preview, Services, preview_denial};
use crate::output::progress::TerminalProgress;
use crate::plan::PlanSet;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  cutover plan plan.toml -b localhost:9092")]
pub struct Args {
    /// The migration's TOML file
    plan: PathBuf,
    #[command(flatten)]
    html: HtmlOption,
}

pub async fn run(args: Args, common: &CommonOptions) -> Result<Exit, CommandError> {
    let plans = PlanSet::load(&args.plan)?;
    let print_previews = |previews: &[Preview]| {
        previews.iter().try_for_each(|preview| args.html.write_page(preview, plans.shared()))?;
        Ok(operation::print_previews(previews, common))
    };
    let (cluster, journal) = match common.connect_and_open_journal(&plans).await {
        Err(denial) if denial.code == ErrorCode::Denied => {
            return print_previews(
                &preview_denial(&plans, &common.connect(Some(plans.shared())).await?, denial).await?,
            );
        }
        result => result?,
    };
    let hooks = ShellHookRunner { client_config: cluster.config().clone() };
    let services = Services { cluster: &cluster, hooks: &hooks, listener: &TerminalProgress::new(false) };
    match PreparedOperation::prepare(Operation::Forward, &plans, services, journal, None).await? {
        Prepared::Ready(prepared) => print_previews(&prepared.previews),
        Prepared::NothingToDo(statuses) => {
            for status in statuses {
                args.html.write_page(&status, plans.shared())?;
                common.print(&status);
            }
            Ok(Exit::Done)
        }
    }
}
