//! `cutover finish`: deletes the retained topic.

use super::{CommonOptions, Exit, operation};
use crate::error::CommandError;
use crate::migration::Operation;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  cutover finish plan.toml")]
pub struct Args {
    #[command(flatten)]
    operation: operation::Args,
}

pub async fn run(args: Args, common: &CommonOptions) -> Result<Exit, CommandError> {
    operation::run(Operation::Finish, args.operation, common).await
}
