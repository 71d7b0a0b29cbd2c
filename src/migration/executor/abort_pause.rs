//! Aborts the pause after a failure or a signal: before the point of no return, and in a rollback that has not chosen its
//! mode. It removes the fences, restarts the applications, and rewinds the steps.

use futures::future::join_all;

use crate::error::CommandError;
use crate::migration::model::{Applications, Event, Operation, Role, Step};
use crate::migration::planner::{RewindCause, plan_rewind};
use crate::migration::steps::shared::{fencing, groups, irreversible};
use crate::migration::steps::{Progress, TopicContext, hook, run_to_completion};

/// Returns a description of the resulting state, or `None` if it is too late or there is no pause.
pub async fn abort_if_possible(topics: &[&TopicContext<'_>]) -> Result<Option<String>, CommandError> {
    let journal = &topics[0].execution.journal;
    if journal.get_state().is_aborting_pause {
        return abort_pause(topics).await.map(Some);
    }
    // A step may have been cancelled while it wrote to the journal.
    let flushed = journal.flush().await;
    if !journal.get_state().is_paused() && !journal.get_state().can_abort_pause() {
        return Ok(None);
    }
    flushed?;
    if !topics.iter().any(|topic| topic.has_request_in_flight.get()) {
        irreversible::resolve_in_doubt_requests(topics).await?;
    }
    if !journal.get_state().can_abort_pause() {
        return Ok(None);
    }
    journal.append_events([Event::AbortingPause]).await?;
    abort_pause(topics).await.map(Some)
}

async fn abort_pause(topics: &[&TopicContext<'_>]) -> Result<String, CommandError> {
    let execution = topics[0].execution;
    let state = execution.journal.get_state();
    let (fenced_role, initial) = match state.operation {
        Operation::Forward => (Role::Source, Applications::default()),
        _ => (Role::Target, state.applications_before_rollback),
    };
    execution.listener.report_progress(Progress::Note("aborting the pause".into()));
    irreversible::wait_for_forwarded_requests(topics).await?;
    run_to_completion(topics, |topic| fencing::remove_fence(topic, fenced_role)).await?;
    if state.applications.consumers.is_stopped {
        let results = join_all(topics.iter().map(|topic| groups::commit_empty_partitions(topic))).await;
        if let Some(error) = results.into_iter().find_map(Result::err) {
            let risk =
                "a group with `auto.offset.reset=latest` may skip the first records of a partition that was empty";
            execution.add_note(format!("{risk}: {}", error.message)).await?;
        }
    }
    let manual_restarts = restart_applications(topics, state.applications, initial).await?;
    let rewind = plan_rewind(&state, RewindCause::PauseAborted);
    execution.journal.append_events([rewind, Event::PauseAborted]).await?;

    let names = Vec::from_iter(topics.iter().map(|topic| topic.names.get_name(fenced_role))).join("` and `");
    let verb = if topics.len() == 1 { "is" } else { "are" };
    let mut description = match state.operation {
        Operation::Forward => format!("the pause was aborted: `{names}` {verb} unchanged, and nothing was deleted"),
        _ => format!("the rollback was aborted, and `{names}` {verb} unchanged"),
    };
    if execution.journal.get_state().is_paused() {
        description += ". WRITES ARE STILL BLOCKED, as `apply` left them";
    }
    if state.is_completed(Step::Before) {
        description += ". Anything that `before` paused remains paused, since `after` has not run";
    }
    if !manual_restarts.is_empty() {
        description +=
            &format!(". The plan has no hook for it, so START THE {} YOURSELF", manual_restarts.join(" AND "));
    }
    Ok(description)
}

/// Runs both start hooks even if the first fails. Returns the applications that have no hook.
async fn restart_applications(
    topics: &[&TopicContext<'_>],
    current: Applications,
    initial: Applications,
) -> Result<Vec<&'static str>, CommandError> {
    let restarts = [
        (Step::StartProducers, "PRODUCERS", current.producers, initial.producers),
        (Step::StartConsumers, "CONSUMERS", current.consumers, initial.consumers),
    ];
    let (mut manual_restarts, mut first_error) = (Vec::new(), None);
    for (step, name, current, initial) in restarts {
        if current.is_stopped && !initial.is_stopped {
            match hook::call_hook(topics, step, initial.side).await {
                Ok(true) => {}
                Ok(false) => manual_restarts.push(name),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
    }
    first_error.map_or(Ok(manual_restarts), Err)
}
