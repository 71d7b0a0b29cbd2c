//! The progress events of a run, and its prompts.

use std::time::Duration;

use futures::future::BoxFuture;

use crate::copy;
use crate::migration::model::Step;

#[derive(Clone, Debug)]
pub enum Progress {
    /// Another runner holds the lease, and may be dead. The text names what the command waits for.
    WaitingForLease(String),
    /// The rehearsal has started.
    Rehearsing,
    /// `number` counts from 1. A rollback has no `total` until its mode is chosen.
    StepStarted {
        step: Step,
        number: usize,
        total: Option<usize>,
        description: String,
    },
    StepCompleted {
        duration: Duration,
    },
    /// What the step, or the runner itself, is waiting for.
    Waiting(String),
    /// The offsets that the groups being drained have yet to read.
    Lag(u64),
    Copying(copy::Progress),
    WritesBlocked(bool),
    Note(String),
}

pub trait ProgressListener: Sync {
    fn report_progress(&self, progress: Progress);

    /// Asks the operator to do a manual step, and resolves to whether it was done. `None` without a terminal.
    fn confirm_manual_step(&self, task: &str) -> Option<BoxFuture<'static, bool>>;
}
