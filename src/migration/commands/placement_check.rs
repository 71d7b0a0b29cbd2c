//! Checks that records written since the cutover land in the partitions that hold their keys' history.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::Serialize;

use super::repair_plan::write_repair_plan;
use crate::copy::PartitionMapping;
use crate::error::CommandError;
use crate::format::{format_count, format_key, format_plural, format_truncated_list};
use crate::inspect::sample_keys;
use crate::kafka::{Cluster, EndOffsets, Error};
use crate::migration::model::{CopyPhase, RollbackMode, TopicView};
use crate::migration::queries::TopicLookup;
use crate::partitioning::{Comparison, Detection, DetectionResult, KeyStats, Partitioner};

/// For each offset range. The scan reads the newest records first, then from the cutover on.
const READ_BUDGET: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum PlacementResult {
    Ok,
    Misplaced,
    NoKeyedRecords,
    NotChecked,
}

#[derive(Clone, Debug, Serialize)]
pub struct PlacementCheck {
    pub result: PlacementResult,
    /// Names no record key, so that it can be journalled.
    pub message: String,
    pub checked_keys: u64,
    pub misplaced_keys: u64,
    /// Up to three misplaced keys, quoted.
    pub examples: Vec<String>,
    /// A complete plan, as TOML, that moves each key's records into one partition.
    pub repair_plan: Option<String>,
}

/// Where keys written since the cutover are expected.
#[derive(Clone, Copy)]
enum Expectation {
    /// Where the copy put them with this partitioner.
    Partitioner(Partitioner),
    /// Beside the copied records of the same key, since the copy used no partitioner.
    History,
    /// Nothing was copied. Only a producer that still uses `old_count` is a fault.
    NewCount { partitioner: Partitioner, old_count: NonZeroU32 },
}

impl PlacementCheck {
    /// `None` until clients are on the active topic, and where the migration cannot have split a key.
    pub(super) async fn run(lookup: &TopicLookup<'_>) -> Result<Option<Self>, CommandError> {
        let TopicLookup { cluster, state, .. } = lookup;
        let Some((expectation, cutover_offsets)) = get_expectation(state) else { return Ok(None) };
        let name = lookup.get_name(state.get_active_role());
        let topic = lookup.find_topic(state.get_active_role()).await?;
        if topic.is_none_or(|topic| topic.partition_count() != state.get_active_partition_count()) {
            return Ok(Some(Self::not_checked(&format!("`{name}` was replaced or resized after the migration"))));
        }
        match read_keys(cluster, name, expectation, &cutover_offsets).await {
            Ok((written, history)) => Ok(Some(Self::evaluate_keys(lookup, name, expectation, &written, &history))),
            Err(error) if error.is_denied() => {
                Ok(Some(Self::not_checked(&format!("this principal lacks Read on `{name}`"))))
            }
            Err(error) => Err(error.into()),
        }
    }

    pub(super) fn not_checked(reason: &str) -> Self {
        Self::new(PlacementResult::NotChecked, format!("key placement was not checked: {reason}"))
    }

    fn new(result: PlacementResult, message: String) -> Self {
        Self { result, message, checked_keys: 0, misplaced_keys: 0, examples: Vec::new(), repair_plan: None }
    }

    fn evaluate_keys(
        lookup: &TopicLookup,
        topic: &str,
        expectation: Expectation,
        written: &KeyStats,
        history: &KeyStats,
    ) -> Self {
        if written.entries.is_empty() {
            let message = format!(
                "no keyed record written since the cutover was found in `{topic}`, so there was no key placement to check"
            );
            return Self::new(PlacementResult::NoKeyedRecords, message);
        }
        let partition_count = lookup.state.get_active_partition_count();
        let detection = Detection::detect(written, partition_count);
        let (comparison, expected_partitioner, expected_location) = match expectation {
            Expectation::Partitioner(partitioner) => (
                Comparison::with_partitioner(written, partitioner, partition_count),
                Some(partitioner),
                format!("where the copy put them with {partitioner}"),
            ),
            Expectation::History if history.split_count() * 2 > history.count_distinct() => {
                return Self::not_checked("most copied keys were already in several partitions, as with round-robin");
            }
            Expectation::History => {
                (Comparison::with_history(written, history), None, "where the copy put them".into())
            }
            Expectation::NewCount { partitioner, old_count } => {
                // The source may have hidden the sign handling, so the new records are the better evidence.
                let partitioner = detection.select_candidate(Some(partitioner)).unwrap_or(partitioner);
                let comparison = Comparison::with_partitioner(written, partitioner, partition_count);
                let location = format!("placed by the new count of {partition_count} rather than the old {old_count}");
                (comparison.retain_stale(partitioner, old_count), Some(partitioner), location)
            }
        };
        let (checked_keys, misplaced_keys) = (comparison.compared_key_count, comparison.count_misplaced());
        if checked_keys == 0 {
            return Self::not_checked("no key written since the cutover was found in the sample of the copied history");
        }
        let sampled = format!("{} sampled since the cutover", format_plural(checked_keys, "key"));
        if misplaced_keys == 0 {
            let message = format!("{sampled}: all are {expected_location}");
            return Self { checked_keys, ..Self::new(PlacementResult::Ok, message) };
        }

        let partitioner =
            detection.select_candidate(expected_partitioner).or(expected_partitioner).unwrap_or(Partitioner::Murmur2);
        let cause = describe_cause(&detection, partitioner, matches!(expectation, Expectation::NewCount { .. }));
        let message = format!(
            "{} of {sampled} are not {expected_location}, so a key's records in `{topic}` can be in two partitions and out of order. {cause}",
            format_count(misplaced_keys)
        );
        Self {
            checked_keys,
            misplaced_keys,
            examples: comparison.misplaced.iter().take(3).map(|misplaced| format_key(&misplaced.label)).collect(),
            repair_plan: Some(write_repair_plan(
                lookup.cluster.config(),
                lookup.plan,
                &lookup.state,
                topic,
                partitioner,
            )),
            ..Self::new(PlacementResult::Misplaced, message)
        }
    }
}

/// Also returns the active topic's end offsets at the cutover.
fn get_expectation(state: &TopicView) -> Option<(Expectation, EndOffsets)> {
    if !state.migration.has_ended(state.migration.get_direction())
        || state.get_active_partition_count() == NonZeroU32::MIN
    {
        return None;
    }
    let strategy = &state.spec.strategy;
    let (mapping, copy_phase) = match state.rollback_mode {
        Some(RollbackMode::Undo) => return None,
        Some(RollbackMode::CopyBack { mapping } | RollbackMode::Rebuild { mapping }) => (mapping, CopyPhase::Rollback),
        None if strategy.copies_history() => {
            (state.mapping?, if strategy.recreates() { CopyPhase::Restore } else { CopyPhase::History })
        }
        // No producer has cached another partition count for a new name.
        None if strategy.new_topic().is_some() => return None,
        None => {
            let PartitionMapping::Key(partitioner) = state.mapping? else { return None };
            let offsets = if strategy.grows() { state.source_final_offsets.clone()? } else { EndOffsets::default() };
            return Some((Expectation::NewCount { partitioner, old_count: state.source.partitions }, offsets));
        }
    };
    let expectation = match mapping {
        PartitionMapping::Key(partitioner) => Expectation::Partitioner(partitioner),
        PartitionMapping::Modulo | PartitionMapping::Unkeyed => Expectation::History,
    };
    Some((expectation, state.get_last_checkpoint(copy_phase)?.target_ends()))
}

/// Samples the keys at or above `cutover_offsets`, and those below if `expectation` needs them.
async fn read_keys(
    cluster: &Cluster,
    topic: &str,
    expectation: Expectation,
    cutover_offsets: &EndOffsets,
) -> Result<(KeyStats, KeyStats), Error> {
    let (log_start_offsets, last_stable_offsets) =
        futures::try_join!(cluster.fetch_log_start_offsets(topic), cluster.fetch_last_stable_offsets(topic))?;
    let written_ranges =
        cutover_offsets.clone().cast().clamp_to_log_start(&log_start_offsets).ranges_to(&last_stable_offsets);
    let written = sample_keys(cluster, topic, written_ranges, READ_BUDGET).await?;
    if written.entries.is_empty() || !matches!(expectation, Expectation::History) {
        return Ok((written, KeyStats::default()));
    }
    Ok((written, sample_keys(cluster, topic, log_start_offsets.ranges_to(cutover_offsets), READ_BUDGET).await?))
}

/// What the producers are doing, and what must change for `partitioner` in the repair plan to be right.
fn describe_cause(detection: &Detection, partitioner: Partitioner, uses_old_count: bool) -> String {
    let switch = format!("the repair must switch every producer to {partitioner} in `start_producers`");
    match &detection.result {
        _ if uses_old_count || !detection.earlier_counts.is_empty() => {
            "A producer used an earlier partition count: make the hooks restart every producer".into()
        }
        DetectionResult::Matches(partitioners) if partitioners.len() > 1 => {
            format!(
                "The new records match {}: confirm that the producers use {partitioner}",
                format_truncated_list(partitioners)
            )
        }
        DetectionResult::Matches(_) => format!("The producers use {partitioner}"),
        DetectionResult::Mixed(partitioners) => {
            format!("The producers use {}: {switch}", format_truncated_list(partitioners))
        }
        DetectionResult::Unknown | DetectionResult::Unkeyed => {
            format!("The new records match no known partitioner: {switch}")
        }
    }
}
