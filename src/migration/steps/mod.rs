//! The implementation of each step. A step reads the cluster first and does only what is missing, so it is safe to
//! repeat. Before it changes anything, it journals its intent with everything that a rollback needs.

mod add_partitions;
mod context;
mod copy_back;
mod copy_history;
mod create;
mod delete;
mod drain;
mod fence;
pub mod hook;
mod open;
mod prepare;
pub mod rehearsal;
mod restore;
mod retire;
mod seal_target;
mod set_offsets;
pub mod shared;
mod stop_consumers;

pub use context::{ExecutionContext, Progress, ProgressListener, RunOptions, TopicContext, reach_fault_point};
use futures::future::{join_all, try_join_all};
use futures::{StreamExt, TryStreamExt, stream};
pub use prepare::prepare_step;

use super::model::Event;
use super::planner::{Action, PlannedStep, RewindCause};
use crate::error::CommandError;

/// Each copy already uses every core, and has its own memory limit.
const MAX_CONCURRENT_COPIES: usize = 1;

pub enum StepOutcome {
    Done,
    /// Earlier steps must run again. `events` are journalled together with the rewind.
    Rewind {
        cause: RewindCause,
        events: Vec<Event>,
    },
}

impl From<()> for StepOutcome {
    fn from((): ()) -> Self {
        Self::Done
    }
}

impl StepOutcome {
    fn merge(self, other: Self) -> Self {
        match (self, other) {
            (Self::Rewind { cause, events }, Self::Rewind { events: other_events, .. }) => {
                Self::Rewind { cause, events: [events, other_events].concat() }
            }
            (Self::Done, outcome) | (outcome, Self::Done) => outcome,
        }
    }
}

/// `topics` are those of `step`, and not empty.
pub async fn run_step(step: &PlannedStep, topics: &[&TopicContext<'_>]) -> Result<StepOutcome, CommandError> {
    match step.action {
        Action::RunHook(side) => hook::run_hook_step(topics, step.name, side).await.map(Into::into),
        Action::MoveApplications(side) => {
            run_for_each(topics, set_offsets::renew_target_offsets).await?;
            hook::run_hook_step(topics, step.name, side).await.map(Into::into)
        }
        Action::StopConsumers { side, finds_groups_first } => {
            stop_consumers::stop_consumers(topics, side, finds_groups_first).await
        }
        Action::CreateTarget { is_copy_destination } => {
            run_for_each(topics, |topic| create::create_target(topic, is_copy_destination)).await
        }
        Action::CreateStaging => run_for_each(topics, shared::topics::create_staging).await,
        Action::CopyHistory => {
            let _extension = topics[0].execution.journal.lease.extend_timeout();
            run_copies(topics, copy_history::copy_history).await
        }
        Action::Fence => fence::fence_sources(topics).await,
        Action::SealTarget => seal_target::choose_rollback_modes(topics).await.map(Into::into),
        Action::CopyTail => run_for_each(topics, copy_history::copy_tail).await,
        Action::Drain { skips_idle_groups } => {
            run_for_each(topics, |topic| drain::wait_for_drain(topic, skips_idle_groups)).await
        }
        Action::DeleteSource(transfer) => delete::delete_sources(topics, transfer).await.map(Into::into),
        Action::ReclaimName => run_to_completion(topics, shared::name_conflict::reclaim_name).await,
        Action::Recreate => run_to_completion(topics, create::recreate_topic).await,
        Action::Restore(phase) => run_copies(topics, |topic| restore::restore_topic(topic, phase)).await,
        Action::CopyBack => run_copies(topics, copy_back::copy_back).await,
        Action::AddPartitions(transfer) => add_partitions::add_partitions(topics, transfer).await.map(Into::into),
        Action::SetOffsets(assignment) => {
            run_for_each(topics, |topic| set_offsets::set_offsets(topic, assignment)).await
        }
        Action::Open(ref modes) => open::open_topics(topics, modes).await,
        Action::Retire => run_to_completion(topics, retire::retire_topic).await,
    }
}

/// Runs `action` for all topics at once. The first failure cancels the others.
async fn run_for_each<'t, 'a, T: Into<StepOutcome>, F: Future<Output = Result<T, CommandError>>>(
    topics: &[&'t TopicContext<'a>],
    action: impl Fn(&'t TopicContext<'a>) -> F,
) -> Result<StepOutcome, CommandError> {
    let outcomes = try_join_all(topics.iter().map(|topic| action(topic))).await?;
    Ok(outcomes.into_iter().map(Into::into).fold(StepOutcome::Done, StepOutcome::merge))
}

/// Runs `action` for all topics at once, and returns the first error only when all have ended. A cancelled request would
/// be in doubt, and a deleted topic would stay absent.
pub async fn run_to_completion<'t, 'a, T: Into<StepOutcome>, F: Future<Output = Result<T, CommandError>>>(
    topics: &[&'t TopicContext<'a>],
    action: impl Fn(&'t TopicContext<'a>) -> F,
) -> Result<StepOutcome, CommandError> {
    let mut results = join_all(topics.iter().map(|topic| action(topic))).await.into_iter();
    results.try_fold(StepOutcome::Done, |merged, result| Ok(merged.merge(result?.into())))
}

async fn run_copies<'t, 'a, T: Into<StepOutcome>, F: Future<Output = Result<T, CommandError>>>(
    topics: &[&'t TopicContext<'a>],
    copy: impl Fn(&'t TopicContext<'a>) -> F,
) -> Result<StepOutcome, CommandError> {
    let outcomes = stream::iter(topics).map(|topic| copy(topic)).buffer_unordered(MAX_CONCURRENT_COPIES);
    outcomes.try_fold(StepOutcome::Done, async |merged, outcome| Ok(merged.merge(outcome.into()))).await
}
