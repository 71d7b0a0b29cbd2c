//! `cutover check`: validates plans without a cluster.

use std::path::PathBuf;

use super::{CommonOptions, Exit};
use crate::error::CommandError;
use crate::output::check::CheckResult;
use crate::plan::Plan;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  cutover check plans/*.toml")]
pub struct Args {
    /// One or more TOML files
    #[arg(required = true, value_name = "PLAN")]
    plans: Vec<PathBuf>,
}

pub fn run(args: &Args, common: &CommonOptions) -> Result<Exit, CommandError> {
    let (mut plans, mut errors) = (Vec::new(), Vec::new());
    for path in &args.plans {
        match Plan::load(path) {
            Ok(plan) => plans.push(plan),
            Err(error) => errors.push(error),
        }
    }
    let together = errors.into_iter().reduce(|mut all, next| {
        all.message += &format!("\n\n{}", next.message);
        all
    });
    together.map_or(Ok(()), Err)?;
    common.print(&CheckResult::from(&plans[..]));
    Ok(Exit::Done)
}
