//! Runs simulated processes on one thread, on Tokio's paused clock.

mod executor;
mod network;
mod process;
mod world;

pub use executor::run_to_completion;
pub use network::{CallId, MessageFault, Network};
pub use process::{Process, ProcessId, ProcessState, spawn_process};
pub(crate) use world::trace;
pub use world::{Callback, World, with_world};
