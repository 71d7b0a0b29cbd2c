//! Migrations. Imports point down the list of submodules in ARCHITECTURE.md.

mod commands;
mod executor;
mod model;
mod planner;
pub mod preflight;
mod queries;
mod steps;

pub use commands::*;
pub use model::{Journal, Operation, Step};
pub use steps::{Progress, ProgressListener, RunOptions};
