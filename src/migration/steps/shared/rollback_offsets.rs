//! The offsets from which groups continue when a rollback returns them to the source, and their redeliveries.

use std::collections::BTreeMap;

use super::group_transfer::{self, append_translations};
use super::groups;
use super::offset_commit::commit_offsets;
use crate::applications::commit_metadata::map_metadata;
use crate::applications::drain::LagProbe;
use crate::copy::Checkpoint;
use crate::error::CommandError;
use crate::format::format_truncated_list;
use crate::inspect::GroupSnapshot;
use crate::kafka::{CommittedOffsets, EndOffsets};
use crate::migration::model::{CopyPhase, Operation, Role, Step, TopicView, TranslatedOffsets};
use crate::migration::queries::TopicLookup;
use crate::migration::queries::groups::get_forward_offsets;
use crate::migration::steps::TopicContext;

type OffsetsByGroup = BTreeMap<String, CommittedOffsets>;
type Translations = BTreeMap<String, TranslatedOffsets>;

/// Journals each group's offsets, once any records have been copied back.
pub async fn translate_offsets(topic: &TopicContext<'_>, did_read_both: bool) -> Result<(), CommandError> {
    let snapshot = groups::discover_groups(topic).await?;
    let lookup = topic.lookup();
    let state = &lookup.state;
    let first_checkpoint = state.list_checkpoints(CopyPhase::Rollback).first();
    if state.get_active_role() == Role::Rebuilt {
        if first_checkpoint.is_none() {
            return Ok(());
        }
        // The translation replays staging.
        if !lookup.has_topic(Role::Staging).await? {
            let note = format!(
                "another client has deleted `{}`, so groups start at the beginning of `{}` and may receive records twice",
                topic.names.staging, topic.names.source
            );
            return topic.execution.add_note(note).await;
        }
        let on_staging =
            state.groups.names.iter().map(|group| (group.clone(), get_forward_offsets(state, group))).collect();
        let translations = group_transfer::translate_offsets(topic, CopyPhase::Rollback, &on_staging).await?;
        return append_translations(topic, translations).await;
    }

    let mut on_source = collect_commits(&lookup, &snapshot, Role::Source);
    let is_target_deleted = !lookup.has_topic(Role::Target).await?;
    if is_target_deleted {
        let note = format!(
            "another client has deleted `{}` during the rollback: the records that were not yet copied back are lost, and groups may receive others twice",
            topic.names.target
        );
        topic.execution.add_note(note).await?;
    }
    if did_read_both || is_target_deleted {
        for (group, commits) in &mut on_source {
            let expired = find_expired_commits(&lookup, group, commits).unwrap_or_default();
            commits.extend(expired.iter());
        }
    }
    let mut translations = match first_checkpoint.filter(|_| !is_target_deleted) {
        None => keep_source_offsets(topic, on_source).await?,
        Some(first) => {
            let on_target = collect_commits(&lookup, &snapshot, Role::Target);
            merge_source_and_target_offsets(topic, &first.target_ends(), &on_source, &on_target).await?
        }
    };
    attach_commit_metadata(topic, &snapshot, &mut translations).await?;
    append_translations(topic, translations).await
}

async fn keep_source_offsets(
    topic: &TopicContext<'_>,
    on_source: OffsetsByGroup,
) -> Result<Translations, CommandError> {
    // The sentinel for "earliest" is read as 0, which may be out of range.
    let log_start_offsets = topic.cluster.fetch_log_start_offsets(&topic.names.source).await?;
    let translations = on_source.into_iter().map(|(group, mut commits)| {
        let at_zero = commits.iter_mut().filter(|(_, offset)| **offset == 0);
        at_zero.for_each(|(&partition, offset)| *offset = log_start_offsets.get_offset(partition));
        (group, TranslatedOffsets { offsets: Some(commits), ..TranslatedOffsets::default() })
    });
    Ok(translations.collect())
}

/// `original_end_offsets` are the source's before records were copied back.
async fn merge_source_and_target_offsets(
    topic: &TopicContext<'_>,
    original_end_offsets: &EndOffsets,
    on_source: &OffsetsByGroup,
    on_target: &OffsetsByGroup,
) -> Result<Translations, CommandError> {
    let state = topic.get_state();
    let mut translations = group_transfer::translate_offsets(topic, CopyPhase::Rollback, on_target).await?;
    let mut probe = LagProbe::new(topic.cluster, &topic.names.source, original_end_offsets).await?;
    for (group, translation) in &mut translations {
        let (positions, redelivered_count) = find_source_positions(&state, group, &on_source[group], &on_target[group]);
        translation.redelivered_record_count += redelivered_count;
        // In a partition that it has not finished, it continues there, and so receives again whatever it has read of the
        // records that were copied back.
        let offsets = translation.offsets.get_or_insert_default();
        for (partition, unread) in probe.fetch_unread_ranges(&positions).await? {
            let translated_offset = offsets.insert(partition, unread.start).unwrap_or(unread.end);
            translation.redelivered_record_count += translated_offset.abs_diff(unread.end);
        }
    }
    Ok(translations)
}

/// A commit on the source that does not move keeps its metadata. One that is translated from the target takes the
/// metadata that the group has there.
async fn attach_commit_metadata(
    topic: &TopicContext<'_>,
    snapshot: &GroupSnapshot,
    translations: &mut Translations,
) -> Result<(), CommandError> {
    let state = topic.get_state();
    let index_groups = |name| {
        BTreeMap::from_iter(snapshot.list_topic_groups(name).into_iter().map(|group| (group.name().to_owned(), group)))
    };
    let has_copied_back = state.get_last_checkpoint(CopyPhase::Rollback).is_some();
    let mut on_source = index_groups(&topic.names.source);
    let mut on_target = if has_copied_back { index_groups(&topic.names.target) } else { BTreeMap::new() };
    let mut dropped = Vec::new();
    for (group, translation) in translations {
        let (source, target) =
            (on_source.remove(group).unwrap_or_default(), on_target.remove(group).unwrap_or_default());
        let mapped = map_metadata(&target.metadata, state.spec.partitions, state.source.partitions);
        let (mut is_dropped, mut metadata) = (!mapped.dropped_partitions.is_empty(), mapped.kept);
        for (partition, text) in source.metadata {
            let new_offset = translation.offsets.as_ref().and_then(|offsets| offsets.get(&partition));
            if new_offset == source.commits.get(&partition) || !has_copied_back {
                metadata.insert(partition, text);
            } else {
                is_dropped |= !metadata.contains_key(&partition);
            }
        }
        translation.metadata = metadata;
        dropped.extend(is_dropped.then(|| format!("`{group}`")));
    }
    if dropped.is_empty() {
        return Ok(());
    }
    let (groups, source) = (format_truncated_list(dropped), &topic.names.source);
    topic.execution.add_note(format!(
        "group {groups} returns to `{source}` without some of its commit metadata: its offsets moved, and the new topic has no single string for them"
    )).await
}

/// If nothing is copied back, groups receive again what they have read of the history on the target.
pub async fn count_redelivered_history(topic: &TopicContext<'_>) -> Result<(), CommandError> {
    let lookup = topic.lookup();
    let on_target = collect_commits(&lookup, &groups::discover_groups(topic).await?, Role::Target);
    let translations = on_target.into_iter().filter_map(|(group, commits)| {
        let redelivered_record_count = count_history_read(&lookup.state, &group, &commits);
        (redelivered_record_count > 0)
            .then(|| (group, TranslatedOffsets { redelivered_record_count, ..Default::default() }))
    });
    append_translations(topic, translations.collect()).await
}

/// If nothing is copied back, groups continue from their old commits, so each needs one on every partition.
pub async fn restore_expired_commits(topic: &TopicContext<'_>) -> Result<(), CommandError> {
    let source = &topic.names.source;
    if !topic.lookup().has_topic(Role::Source).await? {
        return Ok(());
    }
    let snapshot = groups::discover_groups(topic).await?;
    let log_start_offsets = topic.cluster.fetch_log_start_offsets(source).await?;
    let lookup = topic.lookup();
    let (on_target, history_end) =
        (collect_commits(&lookup, &snapshot, Role::Target), get_history_end(&lookup.state).unwrap_or_default());
    let mut offsets = collect_commits(&lookup, &snapshot, Role::Source);
    // Of the groups that started on the target, only one that is inside the history has a position to keep.
    let is_inside_history = |commits: &CommittedOffsets| !commits.is_empty() && commits.distance_to(&history_end) > 0;
    offsets.retain(|group, _| {
        lookup.state.groups.names_at_drain.contains(group)
            || (!topic.plan.groups.ignores(group) && is_inside_history(&on_target[group]))
    });
    for (group, commits) in &mut offsets {
        *commits = find_expired_commits(&lookup, group, commits)
            .unwrap_or_else(|| groups::select_uncommitted(commits, &log_start_offsets));
    }
    commit_offsets(topic, source, &offsets).await
}

/// For each group that the migration moves.
fn collect_commits(lookup: &TopicLookup, snapshot: &GroupSnapshot, role: Role) -> OffsetsByGroup {
    let groups = snapshot.list_topic_groups(lookup.get_name(role)).into_iter();
    let mut commits = BTreeMap::from_iter(groups.map(|group| (group.group.name, group.commits)));
    lookup.state.groups.names.iter().map(|group| (group.clone(), commits.remove(group).unwrap_or_default())).collect()
}

/// The final end offsets of the source partitions on which a drained group has no commit. Kafka expires a group's commits
/// on a topic that it no longer subscribes to.
fn find_expired_commits(
    TopicLookup { plan, state, .. }: &TopicLookup,
    group: &str,
    on_source: &CommittedOffsets,
) -> Option<CommittedOffsets> {
    let was_drained = match state.get_last_checkpoint(CopyPhase::History) {
        Some(history) => get_forward_offsets(state, group).distance_to(&history.target_ends()) == 0,
        None if state.groups.names_at_drain.contains(group) => !plan.groups.ignores(group),
        // It started on the target, unless it has read some of the source.
        None => on_source.is_empty(),
    };
    let is_at_end = was_drained && state.migration.is_completed_in(Operation::Forward, Step::Drain);
    Some(groups::select_uncommitted(on_source, state.source_final_offsets.as_ref().filter(|_| is_at_end)?))
}

/// Where the copied history ends in the target, if groups may have been reading it there.
fn get_history_end(state: &TopicView) -> Option<EndOffsets> {
    state.get_last_checkpoint(CopyPhase::History).filter(|_| state.migration.is_committed).map(Checkpoint::target_ends)
}

/// How many records of the copied history a group has read on the target.
fn count_history_read(state: &TopicView, group: &str, on_target: &CommittedOffsets) -> u64 {
    let history_end = get_history_end(state).unwrap_or_default();
    let read_to = history_end.iter().map(|(&partition, &end)| (partition, end.min(on_target.get_offset(partition))));
    get_forward_offsets(state, group).distance_to(&read_to.collect())
}

/// A group's positions in the source's own records, and how many records after them it has read as copies.
fn find_source_positions(
    state: &TopicView,
    group: &str,
    on_source: &CommittedOffsets,
    on_target: &CommittedOffsets,
) -> (CommittedOffsets, u64) {
    let has_read_history = get_history_end(state).is_some_and(|history_end| on_target.distance_to(&history_end) == 0);
    match state.get_final_offsets(Role::Source) {
        // No further than the final end offsets: what an unexpected producer wrote after them was never copied.
        Some(final_offsets) if has_read_history => (on_source.clamp_to_log_start(&final_offsets.clone().cast()), 0),
        _ => (on_source.clone(), count_history_read(state, group, on_target)),
    }
}
