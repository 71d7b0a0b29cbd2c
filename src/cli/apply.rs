//! `cutover apply`: starts a migration, or resumes it.

use super::{CommonOptions, Exit, operation};
use crate::error::CommandError;
use crate::migration::Operation;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  cutover apply plan.toml\n  cutover apply plan.toml --yes --until stop-producers")]
pub struct Args {
    #[command(flatten)]
    operation: operation::Args,
}

pub async fn run(args: Args, common: &CommonOptions) -> Result<Exit, CommandError> {
    operation::run(Operation::Forward, args.operation, common).await
}
