//! `cutover completions`: tab completion for a shell.

use clap::CommandFactory;
use clap_complete::Shell;

use super::common::print;
use super::{Cli, Exit};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  cutover completions bash > ~/.local/share/bash-completion/completions/cutover")]
pub struct Args {
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(args: &Args) -> Exit {
    // Straight to standard output, the generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "cutover", &mut script);
    print(&String::from_utf8_lossy(&script));
    Exit::Done
}
