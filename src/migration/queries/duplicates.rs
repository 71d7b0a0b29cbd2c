//! Counts records that a group receives twice because it reads a topic that it was not moved to: the
//! copy before the cutover, typically through a pattern subscription, or the old name after it.

use super::TopicLookup;
use crate::error::CommandError;
use crate::inspect::{GroupSnapshot, TopicGroup};
use crate::kafka::EndOffsets;
use crate::migration::model::{Operation, Role, Step, TopicEvent};

/// The groups that have members on the topic that the history is copied into, or their own commits there.
pub fn list_groups_on_copy(lookup: &TopicLookup, snapshot: &GroupSnapshot) -> Vec<TopicGroup> {
    let role = lookup.state.get_history_role();
    let mut started_steps = lookup.state.migration.timeline.steps.iter();
    let has_set_offsets = role == Role::Target
        && started_steps.any(|&(operation, step, _)| (operation, step) == (Operation::Forward, Step::SetOffsets));
    let mut groups = snapshot.list_topic_groups(lookup.get_name(role));
    groups.retain(|group| !group.members_on_topic.is_empty() || !has_set_offsets);
    groups
}

/// An event for each count that is higher than the journalled one. Every count is an upper bound.
pub async fn count_duplicates(
    lookup: &TopicLookup<'_>,
    snapshot: &GroupSnapshot,
) -> Result<Vec<TopicEvent>, CommandError> {
    let state = &lookup.state;
    if !state.is_history_copied() {
        return Ok(Vec::new());
    }
    let mut counts = Vec::new();
    let copy_role = state.get_history_role();
    let has_moved_groups = copy_role == Role::Target && state.migration.is_committed;
    if !has_moved_groups {
        let mut groups = list_groups_on_copy(lookup, snapshot);
        groups.retain(|group| state.groups.names.contains(group.name()));
        if !groups.is_empty() && lookup.has_topic(copy_role).await? {
            // The copy starts at offset 0 and has no markers, so its offsets count records.
            let copied_count: i64 =
                lookup.cluster.fetch_high_watermarks(lookup.get_name(copy_role)).await?.values().sum();
            for group in groups {
                // A running member can have read past its commits, up to the end.
                let read_count =
                    if group.members_on_topic.is_empty() { group.commits.values().sum() } else { copied_count };
                counts.push((group.group.name, copy_role, u64::try_from(read_count).unwrap_or(0)));
            }
        }
    } else if let (None, Some(final_offsets)) = (state.rollback_mode, &state.source_final_offsets) {
        for group in snapshot.list_topic_groups(&lookup.names.source) {
            let Some(lag) = state.groups.source_lags.get(group.name()) else { continue };
            let read_count = lag.saturating_sub(group.commits.distance_to(final_offsets));
            counts.push((group.group.name, Role::Source, read_count));
        }
    }
    let is_higher = |(group, role, count): &(String, Role, u64)| {
        *count > state.groups.duplicate_counts.get(&(group.clone(), *role)).copied().unwrap_or(0)
    };
    let counts = counts.into_iter().filter(is_higher);
    Ok(counts.map(|(group, role, record_count)| TopicEvent::DuplicatesCounted { group, role, record_count }).collect())
}

/// For a new name, each group's lag on the source at the cutover: the records that it could still read on both topics.
pub fn measure_source_lags(lookup: &TopicLookup, snapshot: &GroupSnapshot) -> Option<TopicEvent> {
    let final_offsets = lookup.state.source_final_offsets.as_ref().filter(|_| lookup.state.has_new_name())?;
    let groups = snapshot.list_topic_groups(&lookup.names.source).into_iter();
    let lags = groups.map(|group| (group.group.name, group.commits.distance_to(final_offsets)));
    Some(TopicEvent::SourceLagsMeasured(lags.filter(|(_, lag)| *lag > 0).collect()))
}

/// Whether the group may be a running `assign()` consumer. Such a consumer never joins its group, and once
/// it has caught up its commits stop changing, so Kafka shows no difference between running and stopped.
pub fn is_stop_unverifiable(group: &TopicGroup, end_offsets: &EndOffsets) -> bool {
    // A partition can end in a transaction marker, which leaves a lag of 1.
    let is_caught_up =
        group.commits.iter().all(|(&partition, &offset)| end_offsets.get_offset(partition) - offset <= 1);
    group.group.is_standalone && !group.commits.is_empty() && is_caught_up
}
