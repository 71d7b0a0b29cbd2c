//! What deleting the retained topic would lose.

use super::copies::find_uncopied_records;
use super::{TopicLookup, create_replaced_error};
use crate::applications::drain::{LagProbe, count_offsets, find_first_records};
use crate::error::{CommandError, ErrorCode};
use crate::format::format_plural;
use crate::inspect::GroupSnapshot;
use crate::migration::model::{CopyPhase, Operation, Role, RollbackMode};

#[derive(Default)]
pub struct RetirementCheck {
    pub blockers: Vec<CommandError>,
    /// The number of unread records of each ignored group.
    pub skipped_counts: Vec<(String, u64)>,
}

/// Only `finish` asks for confirmation by name, so no other `operation` may delete unexpected records.
pub async fn check_retirement(lookup: &TopicLookup<'_>, operation: Operation) -> Result<RetirementCheck, CommandError> {
    let TopicLookup { plan, state, .. } = lookup;
    let mut check = RetirementCheck::default();
    let (retained_role, active_role) = (state.get_retained_role(), state.get_active_role());
    let (retained, active) = (lookup.get_name(retained_role), lookup.get_name(active_role));
    if !lookup.has_topic(retained_role).await? {
        return Ok(check);
    }
    if !lookup.has_topic(active_role).await? {
        check.blockers.push(create_replaced_error(active).with_next(format!(
            "`{retained}` may hold the only copy of its records; if it is no longer needed, delete it with Kafka's own tools, then run `cutover finish`"
        )));
        return Ok(check);
    }

    // After an undo, the topic never had a record for a group to read.
    if state.rollback_mode != Some(RollbackMode::Undo) {
        check = check_groups(lookup).await?;
    }
    // This comes last, because a record that arrives between it and the delete is lost.
    let accepts_loss = operation == Operation::Finish && plan.accepts(ErrorCode::BrokenSeal);
    if !accepts_loss && has_unexpected_records(lookup).await? {
        let message = format!("a producer has written records to `{retained}` that are not in `{active}`");
        let error = CommandError::refused(ErrorCode::BrokenSeal, message).with_next(format!(
            "stop that producer and save its records; then add \"{}\" to `accept` to delete them",
            ErrorCode::BrokenSeal
        ));
        check.blockers.insert(0, error);
    }
    Ok(check)
}

/// Finds the groups that have unread records on the retained topic.
async fn check_groups(lookup: &TopicLookup<'_>) -> Result<RetirementCheck, CommandError> {
    let TopicLookup { cluster, plan, state, .. } = lookup;
    let (mut check, retained_role) = (RetirementCheck::default(), state.get_retained_role());
    let retained = lookup.get_name(retained_role);
    let mut probe = LagProbe::new(cluster, retained, &cluster.fetch_last_stable_offsets(retained).await?).await?;
    for group in
        GroupSnapshot::fetch_all_with_expected_groups(cluster, &state.groups.names).await?.list_topic_groups(retained)
    {
        let (name, is_ignored) = (group.name(), plan.groups.ignores(group.name()));
        let is_translated = state.get_translation(state.migration.get_direction(), name).is_some();
        let is_exempt = if retained_role == Role::Staging { is_ignored } else { is_translated };
        if is_exempt {
            continue;
        }
        match count_offsets(&probe.fetch_unread_ranges(&group.commits).await?) {
            0 => {}
            unread_count if is_ignored => check.skipped_counts.push((name.into(), unread_count)),
            unread_count => {
                let message =
                    format!("group `{name}` has {} on `{retained}`", format_plural(unread_count, "unread record"));
                let error = CommandError::refused(ErrorCode::GroupBehind, message);
                check.blockers.push(error.with_next("let it read them, or add it to `groups.ignore` to skip them"));
            }
        }
    }
    Ok(check)
}

/// Whether the retained topic has records past its final end offsets, or past what was copied from or into it.
async fn has_unexpected_records(lookup: &TopicLookup<'_>) -> Result<bool, CommandError> {
    let TopicLookup { cluster, state, .. } = lookup;
    let (role, name) = (state.get_retained_role(), lookup.get_name(state.get_retained_role()));
    let mut phases = [CopyPhase::Rollback, CopyPhase::Restore].into_iter();
    let outgoing_phase = phases.find(|&phase| state.get_copy_route(phase) == (role, state.get_active_role()));
    let copied_offsets = || Some(state.get_last_checkpoint(outgoing_phase?)?.positions().cast());
    Ok(match state.get_final_offsets(role).cloned().or_else(copied_offsets) {
        Some(expected) => {
            let high_watermarks = &cluster.fetch_high_watermarks(name).await?;
            !find_first_records(cluster, name, expected.ranges_to(high_watermarks)).await?.is_empty()
                || cluster.fetch_last_stable_offsets(name).await? != *high_watermarks
                || cluster.fetch_log_end_offsets(name).await? != *high_watermarks
        }
        None => find_uncopied_records(lookup, role).await?.is_some(),
    })
}
