//! `set-offsets`: every group gets an offset in every partition before any producer starts. Without
//! one, a group with `auto.offset.reset=latest` would skip whatever is written before it joins.

use std::collections::BTreeMap;

use super::shared::offset_commit::{commit_offsets, commit_offsets_with_metadata};
use super::shared::{group_transfer, groups, rollback_offsets};
use super::{StepOutcome, TopicContext, restore};
use crate::applications::commit_metadata::{MappedMetadata, map_metadata};
use crate::error::CommandError;
use crate::format::format_truncated_list;
use crate::inspect::GroupSnapshot;
use crate::kafka::{CommitMetadata, CommittedOffsets};
use crate::migration::model::{CopyPhase, Operation, Role, TopicSide, TopicState};
use crate::migration::planner::{GroupTransfer, OffsetAssignment};

pub async fn set_offsets(topic: &TopicContext<'_>, assignment: OffsetAssignment) -> Result<StepOutcome, CommandError> {
    if matches!(assignment, OffsetAssignment::Journalled(_) | OffsetAssignment::Returned { .. }) {
        let state = topic.get_state();
        let check_topic =
            async { if state.is_recreated() { restore::rewind_if_replaced(topic).await } else { Ok(None) } };
        let fetch_groups = async { Ok(GroupSnapshot::fetch(topic.cluster, &state.groups.names).await?) };
        let (rewind, snapshot) = futures::try_join!(check_topic, fetch_groups)?;
        if let Some(rewind) = rewind {
            return Ok(rewind);
        }
        // A consumer that was restarted early has its own position, and would commit it over these offsets.
        groups::wait_until_unassigned(topic, snapshot, &topic.names.list_names_on(TopicSide::Both)).await?;
    }
    match assignment {
        OffsetAssignment::Returned { did_read_both } => {
            rollback_offsets::translate_offsets(topic, did_read_both).await?
        }
        OffsetAssignment::Journalled(_) => {}
        OffsetAssignment::AddedPartitions => return groups::commit_added_partitions(topic).await.map(Into::into),
        OffsetAssignment::TargetStart => {
            groups::discover_groups(topic).await?;
            topic.lookup().require_topic(Role::Target).await?;
            groups::commit_before_restart(topic).await?;
        }
        OffsetAssignment::Translated => group_transfer::verify_and_translate(topic, GroupTransfer::Translate).await?,
    }
    commit_translated_offsets(topic, assignment).await.map(Into::into)
}

async fn commit_translated_offsets(topic: &TopicContext<'_>, assignment: OffsetAssignment) -> Result<(), CommandError> {
    let state = topic.get_state();
    let log_start_offsets: CommittedOffsets = match state.is_recreated() {
        // A broker that lags would return those of the previous topic of that name.
        true => (0..state.get_active_partition_count().get() as i32).map(|partition| (partition, 0)).collect(),
        false => groups::fetch_all_log_start_offsets(topic).await?.cast(),
    };
    // Offsets in staging are valid in the target only if all of staging was restored. Without history, the start of the
    // target is where a drained group stopped.
    let is_translation_valid =
        !matches!(assignment, OffsetAssignment::Journalled(GroupTransfer::Translate)) || is_restored_whole(&state);
    let offsets = state.groups.names.iter().map(|group| {
        let translation =
            state.get_translation(state.migration.get_direction(), group).filter(|_| is_translation_valid);
        let offsets = translation.and_then(|translation| translation.offsets.as_ref());
        (group.clone(), offsets.unwrap_or(&log_start_offsets).clone())
    });
    let metadata = select_commit_metadata(topic, is_translation_valid).await?;
    commit_offsets_with_metadata(topic, topic.names.get_name(state.get_active_role()), &offsets.collect(), &metadata)
        .await
}

fn is_restored_whole(state: &TopicState) -> bool {
    let checkpoints = state.list_checkpoints(CopyPhase::Restore);
    checkpoints.first().is_some_and(|first| first.positions().values().all(|&offset| offset == 0))
        && checkpoints.last().is_some_and(|last| last.get_stats().expired == 0)
}

/// Each group's metadata, by partition of the active topic. Notes for the report what is kept and what is dropped.
async fn select_commit_metadata(
    topic: &TopicContext<'_>,
    is_translation_valid: bool,
) -> Result<BTreeMap<String, CommitMetadata>, CommandError> {
    let state = topic.get_state();
    // A rebuilt source gets what was saved before the delete.
    let operation =
        if state.get_active_role() == Role::Rebuilt { Operation::Forward } else { state.migration.get_direction() };
    let (mut by_group, mut kept, mut dropped) = (BTreeMap::new(), Vec::new(), Vec::new());
    for group in &state.groups.names {
        let saved = state.get_translation(operation, group).map(|translation| &translation.metadata);
        let Some(saved) = saved.filter(|saved| !saved.is_empty()) else { continue };
        let mapped = match is_translation_valid {
            true => map_metadata(saved, state.source.partitions, state.get_active_partition_count()),
            false => {
                MappedMetadata { kept: CommitMetadata::new(), dropped_partitions: saved.keys().copied().collect() }
            }
        };
        match mapped.dropped_partitions.is_empty() {
            true => kept.push(format!("`{group}`")),
            false => dropped
                .push(format!("`{group}` (source partition {})", format_truncated_list(mapped.dropped_partitions))),
        }
        by_group.insert(group.clone(), mapped.kept);
    }
    if !kept.is_empty() {
        let (groups, name) = (format_truncated_list(kept), topic.names.get_name(state.get_active_role()));
        topic.execution.add_note(format!("the commit metadata of group {groups} is kept on `{name}`")).await?;
    }
    if !dropped.is_empty() {
        let groups = format_truncated_list(dropped);
        let reason =
            if is_translation_valid { "partitions with different strings merge" } else { "its offsets were reset" };
        topic.execution.add_note(format!("the commit metadata of group {groups} is dropped: {reason}")).await?;
    }
    Ok(by_group)
}

/// Offsets on a topic that a group does not read yet can expire, and new groups can appear. Existing commits on the
/// target are not changed.
pub async fn renew_target_offsets(topic: &TopicContext<'_>) -> Result<(), CommandError> {
    let (cluster, target) = (topic.cluster, topic.lookup().require_topic(Role::Target).await?.name);
    let target_groups = groups::discover_groups(topic).await?.list_topic_groups(&target);
    let (log_start_offsets, high_watermarks) =
        futures::try_join!(cluster.fetch_log_start_offsets(&target), cluster.fetch_high_watermarks(&target))?;
    let initial: CommittedOffsets = log_start_offsets.cast();
    let mut offsets =
        BTreeMap::from_iter(topic.get_state().groups.names.iter().map(|group| (group.clone(), initial.clone())));
    for group in target_groups {
        let mut missing = groups::select_uncommitted(&group.commits, &initial);
        // Where there are records, a member may be about to commit.
        missing.retain(|&partition, offset| group.is_idle() || *offset == high_watermarks.get_offset(partition));
        offsets.entry(group.group.name).and_modify(|offsets| *offsets = missing);
    }
    commit_offsets(topic, &target, &offsets).await
}
