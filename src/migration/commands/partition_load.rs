//! The distribution of records over partitions, before a migration and after it.

use serde::Serialize;

use crate::error::CommandError;
use crate::inspect::LoadForecast;
use crate::kafka::EndOffsets;
use crate::migration::model::{Operation, Role, Step};
use crate::migration::preflight::{self, Snapshot};
use crate::migration::queries::TopicLookup;
use crate::plan::{PartitionerChoice, Plan};
use crate::sizing::Workload;

/// A record count for each partition.
#[derive(Debug, Serialize)]
pub struct PartitionLoad {
    pub before: Vec<u64>,
    /// `None` if the partitioner is unknown, or the target does not exist yet.
    pub after: Option<Vec<u64>>,
}

impl PartitionLoad {
    /// The records that the source holds, and where they would go at the plan's count.
    pub(super) fn forecast_load(plan: &Plan, snapshot: &Snapshot) -> Option<Self> {
        let sample = snapshot.sample.as_ref()?;
        let count_records = |partition| sample.partitions.get(partition).map_or(0, |load| load.records.round() as u64);
        let before = Vec::from_iter(sample.end_offsets.keys().map(count_records));
        let target_count = plan.partitions.get() as usize;
        let after = if plan.strategy.partitioner() == Some(PartitionerChoice::Modulo) {
            Some((0..target_count).map(|partition| before.iter().skip(partition).step_by(target_count).sum()).collect())
        } else {
            LoadForecast::new(sample, plan.partitions, preflight::get_named_partitioner(plan), &Workload::default())
                .map(|forecast| forecast.records)
        };
        Some(Self { before, after })
    }

    /// What was written to the source up to its final end offsets, and to the target up to now. End offsets, unlike the
    /// records, outlive retention and the source itself.
    pub(super) async fn measure_load(lookup: &TopicLookup<'_>) -> Result<Option<Self>, CommandError> {
        let state = &lookup.state;
        let Some(final_offsets) = state.source_final_offsets.as_ref().filter(|_| state.rollback_mode.is_none()) else {
            return Ok(None);
        };
        let subtract = |end_offsets: &EndOffsets, base: &EndOffsets| {
            end_offsets
                .iter()
                .map(|(&partition, &end)| (end - base.get_offset(partition)).max(0).unsigned_abs())
                .collect()
        };
        let zero = EndOffsets::default();
        let mut load = Self { before: subtract(final_offsets, &zero), after: None };
        let is_completed = |step| state.migration.is_completed_in(Operation::Forward, step);
        if (is_completed(Step::Open) || is_completed(Step::SwitchProducers))
            && lookup.has_topic(state.get_active_role()).await?
        {
            let base = if state.get_active_role() == Role::Source { final_offsets } else { &zero };
            load.after = Some(subtract(&lookup.cluster.fetch_high_watermarks(&lookup.names.target).await?, base));
        }
        Ok(Some(load))
    }
}
