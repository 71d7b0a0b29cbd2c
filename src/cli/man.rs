//! `cutover man`: manual pages, made from the help text.

use std::path::PathBuf;

use clap::CommandFactory;

use super::common::print;
use super::{Cli, Exit};
use crate::error::{CommandError, ErrorCode};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  cutover man ~/.local/share/man/man1")]
pub struct Args {
    /// Write a page for each command into this directory, instead of printing the main one
    directory: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<Exit, CommandError> {
    let mut page = Vec::new();
    let written = match &args.directory {
        Some(directory) => {
            std::fs::create_dir_all(directory).and_then(|()| clap_mangen::generate_to(Cli::command(), directory))
        }
        None => clap_mangen::Man::new(Cli::command()).render(&mut page),
    };
    written.map_err(|error| {
        CommandError::failed(ErrorCode::System, format!("cannot write the manual pages: {error}"))
            .with_next("specify a directory that you can write to")
    })?;
    print(&String::from_utf8_lossy(&page));
    Ok(Exit::Done)
}
