//! What `finish` would retire, and what the operator must know before it does.

use std::sync::Arc;
use std::time::Duration;

use super::drift::describe_drift;
use super::placement_check::{PlacementCheck, PlacementResult};
use super::preview::History;
use super::{OperationStart, Preview, list_lookups, simulate_events};
use crate::error::{CommandError, ErrorCode};
use crate::format::{format_plural, format_truncated_list};
use crate::kafka::Cluster;
use crate::migration::model::{CopyPhase, Event, MigrationState, Operation, Role, TopicEvent};
use crate::migration::preflight::Finding;
use crate::migration::queries::TopicLookup;
use crate::migration::queries::retirement::{RetirementCheck, check_retirement};
use crate::plan::PlanSet;
use crate::{copy, inspect, merge};

const SAMPLE_DURATION: Duration = Duration::from_secs(1);

/// Returns `None` if there is nothing to do.
pub(super) async fn prepare_finish(
    plans: &PlanSet,
    cluster: &Cluster,
    state: Option<&Arc<MigrationState>>,
) -> Result<Option<OperationStart>, CommandError> {
    let Some(state) = state else {
        let message = format!("no migration of `{}` has been started", plans.journal_key());
        return Err(CommandError::refused(ErrorCode::NotStarted, message).with_next("`cutover apply` starts it"));
    };
    if state.is_over() {
        return Ok(None);
    }
    let is_resumed = state.operation == Operation::Finish;
    if !is_resumed && !state.has_ended(state.operation) {
        let command = state.operation.command_name();
        let message = format!("`cutover {command}` has not completed, so nothing can be retired yet");
        return Err(
            CommandError::refused(ErrorCode::NotCutOver, message).with_next(format!("run `cutover {command}` first"))
        );
    }

    let mut events = Vec::from_iter((!is_resumed).then_some(Event::FinishStarted));
    let expected = simulate_events(Some(state), &events)?;
    let mut previews = Vec::new();
    for (lookup, expected) in list_lookups(cluster, plans, state).iter().zip(list_lookups(cluster, plans, &expected)) {
        let preview = preview_retirement(lookup, Preview::from_state(&expected)).await?;
        let findings = [&preview.blockers, &preview.warnings, &preview.notes].into_iter().flatten();
        events.extend(findings.filter_map(|finding| finding.report_note.clone()).map(Event::NoteAdded));
        let boundary = preview.boundary.as_ref().filter(|_| !is_resumed);
        events.extend(
            boundary.map(|boundary| TopicEvent::BoundaryMeasured(boundary.get_counts()).for_topic(&lookup.plan.topic)),
        );
        previews.push(preview);
    }
    Ok(Some(OperationStart { events, previews, ..Default::default() }))
}

async fn preview_retirement(lookup: &TopicLookup<'_>, mut preview: Preview) -> Result<Preview, CommandError> {
    let TopicLookup { cluster, plan, names, state } = lookup;
    let role = state.get_retained_role();
    let exists = lookup.has_topic(role).await?;
    let RetirementCheck { blockers, skipped_counts } = check_retirement(lookup, Operation::Finish).await?;
    let mut findings = Vec::from_iter(blockers.into_iter().map(Finding::from));
    findings.extend(skipped_counts.into_iter().map(|(group, count)| {
        let message =
            format!("group `{group}` is ignored, and will never read its last {}", format_plural(count, "record"));
        Finding::note(ErrorCode::UnreadGivenUp, message, "let it read them first, if they are needed")
    }));
    findings.extend(describe_drift(cluster, plan, Some(state.clone())).await?.map(|drift| {
        Finding::warning(
            ErrorCode::Drift,
            drift,
            "find what changes the topic, such as an application that declares its count",
        )
    }));
    findings.extend(check_late_duplicates(lookup).await?);
    // A delete that has been sent cannot be cancelled, so nothing may block its completion.
    if exists && !state.is_deleting(role) {
        findings.extend(PlacementCheck::run(lookup).await?.and_then(to_finding));
    }
    if exists && role == Role::Source && plan.strategy.leaves_history() {
        preview.history =
            Some(History::from_sample(&inspect::sample_topic(cluster, &names.source, SAMPLE_DURATION).await?));
        if plan.strategy.reads_both() && lookup.has_topic(Role::Target).await? {
            preview.boundary = Some(merge::compute_boundary(cluster, &names.source, &names.target).await?);
        }
    }
    if exists && role != Role::Staging {
        findings.extend(check_subscriptions(cluster, lookup.get_name(role)).await?);
    }
    // Even if there are no unexpected records now: they could arrive before the delete.
    let may_delete_unexpected_records = exists && plan.accepts(ErrorCode::BrokenSeal);
    preview.loses_history =
        may_delete_unexpected_records || preview.history.as_ref().is_some_and(|history| history.records > 0);
    preview.deleted_topic = lookup.get_name(role).into();
    Ok(preview.with_findings(plan, findings))
}

fn to_finding(PlacementCheck { result, message, .. }: PlacementCheck) -> Option<Finding> {
    let finding = match result {
        PlacementResult::Ok => return None,
        PlacementResult::Misplaced => Finding::overridable(
            ErrorCode::KeysMisplaced,
            &message,
            "run `cutover status`, which prints the plan that repairs it and the steps to take",
        ),
        PlacementResult::NoKeyedRecords => {
            Finding::note(ErrorCode::PlacementUnchecked, &message, "run `cutover status` once producers have written")
        }
        PlacementResult::NotChecked => Finding::warning(
            ErrorCode::PlacementUnchecked,
            &message,
            "`cutover status` repeats the check, also after `finish`",
        ),
    };
    Some(finding.with_report_note(message))
}

async fn check_subscriptions(cluster: &Cluster, topic: &str) -> Result<Option<Finding>, CommandError> {
    let groups = inspect::fetch_topic_groups(cluster, topic).await?;
    let names = format_truncated_list(
        groups.iter().filter(|group| !group.members_on_topic.is_empty()).map(|group| format!("`{}`", group.name())),
    );
    let message = format!("group {names} still subscribes to `{topic}`; a Java consumer may recreate it, empty");
    let remedy = "remove it from the subscription first; the merged consumer need not";
    Ok((!names.is_empty()).then(|| Finding::warning(ErrorCode::StillSubscribed, message, remedy)))
}

/// A copier that was suspended and replaced can write one last batch when it resumes.
async fn check_late_duplicates(lookup: &TopicLookup<'_>) -> Result<Option<Finding>, CommandError> {
    let (state, role) = (&lookup.state, lookup.state.get_active_role());
    let phases = [CopyPhase::History, CopyPhase::Restore, CopyPhase::Rollback].into_iter();
    let mut checkpoints = phases
        .filter(|&phase| state.get_copy_route(phase).1 == role)
        .filter_map(|phase| state.get_last_checkpoint(phase));
    let Some(checkpoint) = checkpoints.next_back().filter(|_| state.migration.has_preempted_runner) else {
        return Ok(None);
    };
    let Some(topic) = lookup.find_topic(role).await? else { return Ok(None) };
    let name = &topic.name;
    let count = copy::count_late_duplicates(lookup.cluster, &topic, checkpoint).await?;
    let message = format!(
        "a runner that was replaced resumed, and wrote {} to `{name}` a second time",
        format_plural(count, "copied record")
    );
    let finding =
        Finding::warning(ErrorCode::LateDuplicates, &message, "inform the topic's consumers; nothing was lost");
    Ok((count > 0).then(|| finding.with_report_note(message)))
}
