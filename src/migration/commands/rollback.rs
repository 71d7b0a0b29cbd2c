//! What `rollback` previews, and the events with which it starts.

use std::sync::Arc;

use futures::future::try_join_all;

use super::{OperationStart, Preview, list_lookups, simulate_events};
use crate::error::{CommandError, ErrorCode};
use crate::kafka::Cluster;
use crate::migration::model::{Event, MigrationSpec, MigrationState, Operation, Role, RollbackMode, TopicEvent};
use crate::migration::planner::{RollbackDecision, RollbackRefusal, decide_rollback, format_spec_lines};
use crate::migration::preflight::{Finding, rollback};
use crate::migration::queries::rollback::{choose_rollback_mapping, is_copy_back_needed, observe_rollback};
use crate::migration::queries::{TopicLookup, create_replaced_error};
use crate::migration::steps::TopicContext;
use crate::migration::steps::shared::irreversible::resolve_in_doubt_requests;
use crate::plan::{History, PartitionerChoice, Plan, PlanSet, Strategy};

/// Returns `None` if there is nothing to do.
pub(super) async fn prepare_rollback(
    plans: &PlanSet,
    cluster: &Cluster,
    state: Option<&Arc<MigrationState>>,
) -> Result<Option<OperationStart>, CommandError> {
    let Some(state) = state.filter(|state| !state.has_ended(Operation::Rollback)) else { return Ok(None) };
    let (lookups, is_resumed) = (list_lookups(cluster, plans, state), state.operation == Operation::Rollback);
    let mut events = if is_resumed { Vec::new() } else { list_start_events(&lookups).await? };
    let mut expected = simulate_events(Some(state), &events)?;
    if !expected.has_rollback_mode() {
        expected = simulate_events(Some(&expected), &try_join_all(lookups.iter().map(predict_mode)).await?)?;
    }
    let mut previews = Vec::new();
    for lookup in list_lookups(cluster, plans, &expected) {
        let mut findings = Vec::from_iter(check_rebuild(lookup.state.rollback_mode, lookup.plan));
        // A rollback that has started must continue, and has changed both topics.
        if !is_resumed && lookup.state.has_new_name() {
            findings.extend(rollback::check_rollback(&lookup).await?);
        }
        events.extend(findings.iter().filter_map(|finding| finding.report_note.clone()).map(Event::NoteAdded));
        previews.push(Preview::from_state(&lookup).with_findings(lookup.plan, findings));
    }
    Ok(Some(OperationStart { events, previews, ..Default::default() }))
}

/// Decides again under the lease, with no request in doubt. Of `previewed_events`, only the notes are kept.
pub(super) async fn start_rollback(
    topics: &[&TopicContext<'_>],
    previewed_events: Vec<Event>,
) -> Result<(), CommandError> {
    resolve_in_doubt_requests(topics).await?;
    let journal = &topics[0].execution.journal;
    let mut events = list_start_events(&Vec::from_iter(topics.iter().map(|topic| topic.lookup()))).await?;
    let state = simulate_events(Some(&journal.get_state()), &events)?;
    let warnings =
        topics.iter().filter_map(|topic| check_rebuild(state.topics[&topic.plan.topic].rollback_mode, topic.plan));
    events.extend(warnings.map(|finding| Event::NoteAdded(finding.message)));
    events.extend(previewed_events.into_iter().filter(|event| matches!(event, Event::NoteAdded(_))));
    journal.append_events(events).await
}

/// Fails if any topic cannot be rolled back.
async fn list_start_events(lookups: &[TopicLookup<'_>]) -> Result<Vec<Event>, CommandError> {
    let modes = try_join_all(lookups.iter().map(async |lookup| {
        let mode = match decide_rollback(&lookup.state, &observe_rollback(lookup).await?) {
            Err(refusal) => return Err(explain_refusal(lookup, &refusal)),
            Ok(RollbackDecision::DependsOnTarget) => return Ok(None),
            Ok(RollbackDecision::Undo) => RollbackMode::Undo,
            Ok(RollbackDecision::Rebuild) => RollbackMode::Rebuild { mapping: choose_rollback_mapping(lookup).await? },
        };
        Ok(Some(TopicEvent::RollbackModeChosen(mode).for_topic(&lookup.plan.topic)))
    }));
    Ok([Event::RollbackStarted].into_iter().chain(modes.await?.into_iter().flatten()).collect())
}

/// Only a prediction, since the target is not fenced yet. But a reason to refuse is best found now.
async fn predict_mode(lookup: &TopicLookup<'_>) -> Result<Event, CommandError> {
    let mode = match lookup.has_topic(Role::Target).await? && is_copy_back_needed(lookup).await? {
        true => RollbackMode::CopyBack { mapping: choose_rollback_mapping(lookup).await? },
        false => RollbackMode::Undo,
    };
    Ok(TopicEvent::RollbackModeChosen(mode).for_topic(&lookup.plan.topic))
}

fn check_rebuild(mode: Option<RollbackMode>, plan: &Plan) -> Option<Finding> {
    let (Some(RollbackMode::Rebuild { .. }), topic) = (mode, &plan.topic) else { return None };
    Some(if plan.strategy.discards_history() {
        let message = format!("`{topic}` is recreated without its history, which was deleted as confirmed");
        Finding::warning(ErrorCode::HistoryGone, message, "nothing can restore it")
    } else {
        let message = format!(
            "records that are copied back to `{topic}` keep each key's order, but have other offsets, and may be interleaved differently with other keys"
        );
        let remedy = "groups are moved to match; reset any consumer that keeps its offsets outside Kafka";
        Finding::warning(ErrorCode::OffsetsRenumbered, message, remedy)
    })
}

fn explain_refusal(TopicLookup { plan, names, state, .. }: &TopicLookup, refusal: &RollbackRefusal) -> CommandError {
    let has_forward_ended = state.migration.has_ended(Operation::Forward);
    if *refusal == RollbackRefusal::SourceMissing {
        let command = if has_forward_ended { "finish" } else { "apply" };
        return create_replaced_error(&plan.topic)
            .with_next(format!("there is no source to return to, so continue with `cutover {command}`"));
    }
    let strategy = match state.has_new_name() {
        true => Strategy::Copy { new_topic: plan.topic.clone(), partitioner: PartitionerChoice::Auto },
        false => Strategy::Recreate { history: History::Keep { partitioner: PartitionerChoice::Auto } },
    };
    let lines = format_spec_lines(&MigrationSpec { strategy, partitions: state.source.partitions, fence: plan.fence });
    let first_action = match (state.migration.is_over(), has_forward_ended) {
        (true, _) => "",
        (false, true) => "end this migration with `cutover finish`; then ",
        (false, false) => "complete this migration with `cutover apply`; then ",
    };
    CommandError::refused(ErrorCode::TooLate, format!("it is too late to roll back: {refusal}")).with_next(format!(
        "{first_action}migrate back with a copy of this plan that keeps its tables and starts with:\n topic = \"{}\"{lines}",
        names.target
    ))
}
