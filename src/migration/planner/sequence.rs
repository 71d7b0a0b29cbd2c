//! The order of a migration's steps, and which of them run again after a resume, an abort or a rewind.

use super::rollback::list_rollback_steps;
use super::strategy::list_forward_steps;
use crate::migration::model::Step::{self, *};
use crate::migration::model::{Event, MigrationState, Operation, TopicState};
use crate::plan::Plan;

/// The current operation's steps, each with whether `topic` needs it. Every topic's list has the same steps.
pub(super) fn list_topic_steps(state: &MigrationState, topic: &TopicState) -> Vec<(Step, bool)> {
    match state.operation {
        Operation::Forward => list_forward_steps(topic),
        Operation::Rollback => list_rollback_steps(state, topic),
        Operation::Finish => vec![(Retire, true)],
    }
}

/// The steps that any topic needs, completed ones included.
///
/// A step that the journalled list lacks, as after an upgrade, is omitted while a later step has started.
pub fn list_required_steps(state: &MigrationState) -> Vec<Step> {
    let lists = state.topics.values().map(|topic| list_topic_steps(state, topic));
    let merged = lists.reduce(|mut merged, list| {
        merged.iter_mut().zip(list).for_each(|((_, is_needed), (_, is_needed_here))| *is_needed |= is_needed_here);
        merged
    });
    let steps = Vec::from_iter(merged.into_iter().flatten().filter_map(|(step, is_needed)| is_needed.then_some(step)));
    let has_started = |step: &Step| state.is_completed(*step) || state.current_step == Some(*step);
    let started_count = steps.iter().rposition(has_started).map_or(0, |index| index + 1);
    let is_in_time = |&(index, step): &(usize, Step)| index >= started_count || state.planned_steps().contains(&step);
    steps.into_iter().enumerate().filter(is_in_time).map(|(_, step)| step).collect()
}

/// The required steps, with `before` and `after` if `plan` has those hooks or a reconciler to pause.
pub fn list_steps(state: &MigrationState, plan: &Plan) -> Vec<Step> {
    let is_configured =
        |step: Step| plan.managed_by.is_some() || step.hook().and_then(|hook| hook.command(plan)).is_some();
    let required = list_required_steps(state);
    // A `before` that is added to the plan after applications were stopped or moved is too late.
    let is_in_time = state.is_before_application_changes()
        || state.is_completed(Before)
        || !required.iter().any(|&step| state.is_completed(step));
    let before = (is_configured(Before) && is_in_time).then_some(Before);
    before.into_iter().chain(required).chain(is_configured(After).then_some(After)).collect()
}

/// The steps from `stop-producers` to `start-producers`.
pub fn list_pause_steps(steps: &[Step]) -> &[Step] {
    let find_index = |expected| steps.iter().position(|&step| step == expected);
    match (find_index(StopProducers), find_index(StartProducers)) {
        (Some(first), last) => &steps[first..last.map_or(steps.len(), |last| last + 1)],
        (None, _) => &[],
    }
}

/// Whether a source may have been deleted, and its name has yet to be created again.
pub fn is_between_delete_and_create(state: &MigrationState) -> bool {
    state.is_committed && matches!(state.current_step, Some(Delete | Create))
}

/// The events with which a runner resumes a migration.
pub fn plan_resume(state: &MigrationState, has_preempted_runner: bool) -> Vec<Event> {
    // The source has grown since, and what `copy-history` leaves is copied inside the pause.
    let repeats_copy = state.is_completed(CopyHistory) && !state.is_paused() && !state.is_committed;
    let rewind = repeats_copy.then(|| Event::StepsRewound(vec![CopyHistory]));
    [Event::RunResumed { has_preempted_runner }].into_iter().chain(rewind).collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RewindCause {
    /// The recreated topic was replaced or written to, so its name must be created again.
    ConflictingTopic,
    /// The copy of the history was deleted, and starts again.
    HistoryReset,
    PauseAborted,
}

/// The event that makes the affected steps run again.
pub fn plan_rewind(state: &MigrationState, cause: RewindCause) -> Event {
    Event::StepsRewound(match cause {
        RewindCause::ConflictingTopic => vec![Create, Restore, CopyBack, SetOffsets, Open],
        RewindCause::HistoryReset => vec![CreateTarget, CreateStaging, CopyHistory],
        // Whatever `before` paused may be resumed before the next run.
        RewindCause::PauseAborted => match (state.operation, list_required_steps(state)) {
            (Operation::Rollback, steps) => [&steps[..], &[Before]].concat(),
            (_, steps) => [list_pause_steps(&steps), &[Before, CopyHistory]].concat(),
        },
    })
}
