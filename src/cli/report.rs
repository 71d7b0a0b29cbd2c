//! `cutover report`: what happened.

use std::path::PathBuf;

use super::output_options::HtmlOption;
use super::{CommonOptions, Exit};
use crate::error::CommandError;
use crate::migration::build_reports;
use crate::plan::PlanSet;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  cutover report plan.toml --html report.html")]
pub struct Args {
    /// The migration's TOML file
    plan: PathBuf,
    #[command(flatten)]
    html: HtmlOption,
}

pub async fn run(args: Args, common: &CommonOptions) -> Result<Exit, CommandError> {
    let plans = PlanSet::load(&args.plan)?;
    let (cluster, journal) = common.connect_and_open_journal(&plans).await?;
    for report in build_reports(&journal, &plans, &cluster).await? {
        args.html.write_page(&report, plans.shared())?;
        common.print(&report);
    }
    Ok(Exit::Done)
}
