//! What the cluster shows about a rollback: whether it is possible, and how it must copy records back.

use std::time::Duration;

use super::TopicLookup;
use super::copies::find_uncopied_records;
use super::groups::get_forward_offsets;
use super::staging::inspect_staging;
use crate::copy::PartitionMapping;
use crate::error::{CommandError, ErrorCode};
use crate::inspect::{self, GroupSnapshot, TopicGroup};
use crate::migration::model::{CopyPhase, Operation, Role, Step};
use crate::migration::planner::RollbackObservation;
use crate::plan::PartitionerChoice;

const SAMPLE_DURATION: Duration = Duration::from_secs(2);

pub async fn observe_rollback(lookup: &TopicLookup<'_>) -> Result<RollbackObservation, CommandError> {
    let source_partition_count = lookup.find_topic(Role::Source).await?.map(|source| source.partition_count());
    let mut observed = RollbackObservation { source_partition_count, ..RollbackObservation::default() };
    if source_partition_count.is_some() || !lookup.state.is_recreated() || lookup.state.migration.is_over() {
        return Ok(observed);
    }
    observed.have_groups_advanced = have_groups_advanced(lookup).await?;
    if lookup.state.get_last_checkpoint(CopyPhase::Restore).is_some() && lookup.has_topic(Role::Target).await? {
        observed.staging_loss = inspect_staging(lookup).await?.0.map(|loss| loss.describe(&lookup.names.staging));
    }
    Ok(observed)
}

/// A rollback would delete such a group's commits with the recreated topic, and could not count its duplicates.
async fn have_groups_advanced(
    TopicLookup { cluster, plan, state, .. }: &TopicLookup<'_>,
) -> Result<bool, CommandError> {
    if !state.migration.is_completed_in(Operation::Forward, Step::SetOffsets) {
        return Ok(false);
    }
    let snapshot = GroupSnapshot::fetch(cluster, &state.groups.names).await?;
    for TopicGroup { group, commits, members_on_topic: holders, .. } in snapshot.list_topic_groups(&plan.topic) {
        // A running member commits what it has read when it is stopped.
        let positions =
            if holders.is_empty() { commits.cast() } else { cluster.fetch_high_watermarks(&plan.topic).await? };
        if !plan.groups.ignores(&group.name) && get_forward_offsets(state, &group.name).distance_to(&positions) > 0 {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether the new name has a record that the tool did not write. Without the source that cannot be determined, and
/// nothing could be copied back, so `retire` then keeps the new name.
pub async fn is_copy_back_needed(lookup: &TopicLookup<'_>) -> Result<bool, CommandError> {
    Ok(lookup.has_topic(Role::Source).await? && find_uncopied_records(lookup, Role::Target).await?.is_some())
}

/// How to map keys to the source's partitions.
pub async fn choose_rollback_mapping(lookup: &TopicLookup<'_>) -> Result<PartitionMapping, CommandError> {
    let TopicLookup { cluster, plan, state, .. } = lookup;
    if let PartitionerChoice::Named(partitioner) = plan.copy_back {
        return Ok(PartitionMapping::Key(partitioner));
    }
    // Several partitioners can agree at the new count and differ at the old one, so the records are sampled again.
    let mut ambiguity = None;
    for role in [Role::Source, state.get_copy_route(CopyPhase::Rollback).0] {
        if state.may_be_deleted(role) || !lookup.has_topic(role).await? {
            continue;
        }
        let sample = inspect::sample_topic(cluster, lookup.get_name(role), SAMPLE_DURATION).await?;
        match sample.detect_partitioner(state.source.partitions) {
            Ok(Some(partitioner)) => return Ok(PartitionMapping::Key(partitioner)),
            Ok(None) => {}
            Err(reason) => ambiguity = Some(reason),
        }
    }
    match (ambiguity, state.mapping) {
        (_, Some(mapping @ PartitionMapping::Key(_))) => Ok(mapping),
        (None, _) => Ok(PartitionMapping::Modulo),
        (Some(reason), _) => {
            let message = format!("keys cannot be copied back to `{}`: {reason}", plan.topic);
            Err(CommandError::refused(ErrorCode::CopyBackPartitioner, message).with_next(
                "set `partitioner` in the plan to the producers' partitioner, and roll back again; or continue with `cutover apply`",
            ))
        }
    }
}
