//! The parameters of each copy, and the records in its destination that it did not write.

use super::TopicLookup;
use crate::applications::drain::find_first_records;
use crate::copy::{self, Checkpoint, CopyJob, OffsetRanges, PartitionMapping, SourceSize};
use crate::error::CommandError;
use crate::kafka::Positions;
use crate::migration::model::{CopyPhase, Role, RollbackMode, TopicState};

/// Some of a topic's records.
pub enum RecordSelection {
    From(Positions),
    Only(OffsetRanges),
}

pub fn build_copy_job(lookup: &TopicLookup, phase: CopyPhase) -> CopyJob {
    let TopicLookup { plan, state, .. } = lookup;
    let (source_role, target_role) = state.get_copy_route(phase);
    let mapping = match (phase, state.rollback_mode) {
        (CopyPhase::Restore, _) => PartitionMapping::Modulo,
        (CopyPhase::Rollback, Some(RollbackMode::CopyBack { mapping } | RollbackMode::Rebuild { mapping })) => mapping,
        // An unexpected producer's records must be saved, even if their keys' partitions are unknown.
        (CopyPhase::Backup, _) if state.mapping == Some(PartitionMapping::Unkeyed) => PartitionMapping::Modulo,
        _ => state.mapping.unwrap_or(PartitionMapping::Modulo),
    };
    let history_codec = || Some(state.get_last_checkpoint(CopyPhase::History)?.codec()?.to_owned());
    CopyJob {
        source: lookup.get_name(source_role).into(),
        target: lookup.get_name(target_role).into(),
        source_id: state.get_topic_id(source_role).cloned(),
        target_id: state.get_topic_id(target_role).cloned(),
        mapping,
        // The other phases run while writes are blocked.
        rate: plan.limits.copy_rate.filter(|_| phase == CopyPhase::History),
        // Detecting it again would cost round trips inside the pause.
        codec: plan.compression.clone().or_else(history_codec),
        source_size: (phase == CopyPhase::Restore).then(|| get_staging_size(state)).flatten(),
        may_be_compacted: state.may_compact_destination(phase),
        requires_keys: phase == CopyPhase::History && state.requires_keyed_history(),
    }
}

/// What the copy of the history wrote to staging. Any backed-up records are assumed to have the same mean size.
fn get_staging_size(state: &TopicState) -> Option<SourceSize> {
    let stats = state.get_last_checkpoint(CopyPhase::History)?.get_stats();
    (stats.records > 0).then_some(SourceSize { record_count: stats.records, byte_count: stats.bytes })
}

/// [`find_foreign_records`] in the topic that the history is copied into.
pub async fn find_uncopied_records(
    lookup: &TopicLookup<'_>,
    role: Role,
) -> Result<Option<RecordSelection>, CommandError> {
    let checkpoint = lookup.state.get_last_checkpoint(CopyPhase::History);
    find_foreign_records(lookup, role, checkpoint.map(|checkpoint| (CopyPhase::History, checkpoint))).await
}

/// The records of the topic in `role` that the tool did not write, if it has any. `copied_by` is the copy that wrote to
/// it, with its last checkpoint.
pub async fn find_foreign_records(
    lookup: &TopicLookup<'_>,
    role: Role,
    copied_by: Option<(CopyPhase, &Checkpoint)>,
) -> Result<Option<RecordSelection>, CommandError> {
    let (cluster, name) = (lookup.cluster, lookup.get_name(role));
    let is_opened = lookup.state.get_instance(role).is_some_and(|instance| instance.is_opened);
    let positions: Positions = match copied_by {
        None => cluster.fetch_log_start_offsets(name).await?.cast(),
        Some((_, checkpoint)) if is_opened => checkpoint.target_ends().cast(),
        Some((phase, checkpoint)) => {
            let ranges = copy::find_foreign_ranges(cluster, &build_copy_job(lookup, phase), checkpoint).await?;
            return Ok((!ranges.is_empty()).then_some(RecordSelection::Only(ranges)));
        }
    };
    let ranges = positions.ranges_to(&cluster.fetch_last_stable_offsets(name).await?);
    let has_records = !find_first_records(cluster, name, ranges).await?.is_empty();
    Ok(has_records.then_some(RecordSelection::From(positions)))
}
