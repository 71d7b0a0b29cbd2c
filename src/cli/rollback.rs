//! `cutover rollback`: undoes a migration that is not finished.

use super::{CommonOptions, Exit, operation};
use crate::error::CommandError;
use crate::migration::Operation;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  cutover rollback plan.toml --dry-run\n  cutover rollback plan.toml")]
pub struct Args {
    #[command(flatten)]
    operation: operation::Args,
}

pub async fn run(args: Args, common: &CommonOptions) -> Result<Exit, CommandError> {
    operation::run(Operation::Rollback, args.operation, common).await
}
