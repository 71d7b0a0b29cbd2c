//! `plan`, `apply`, `rollback`, `finish`, `status` and `report`. Each gives one result for each topic of the plan.

mod apply;
mod drift;
mod finish;
mod lag_report;
mod launch;
mod orphan;
mod partition_load;
mod placement_check;
mod preview;
mod repair_plan;
mod report;
mod rollback;
mod status;
mod summary;
mod takeover;

use std::sync::Arc;

pub use apply::preview_denial;
pub use lag_report::LagReport;
pub use launch::{Prepared, PreparedOperation, RunOutcome, Services};
pub use partition_load::PartitionLoad;
pub use preview::{Preview, PreviewStep};
pub use report::{BoundaryReport, CopyReport, Report, Span, build_reports};
pub use status::{MigrationStatus, Status, Statuses};

use super::model::{Event, Journal, JournalProjection, MigrationHistory, MigrationState};
use super::planner::is_run_of_plans;
use super::queries::TopicLookup;
use super::steps::rehearsal::RehearsalInput;
use crate::error::{CommandError, ErrorCode};
use crate::journal::Selection;
use crate::kafka::Cluster;
use crate::plan::PlanSet;

/// Reads the migrations that use the topics of `plans`. `skipped_offsets` are from `--skip-journal-record`.
pub async fn open_journal(
    cluster: &Cluster,
    plans: &PlanSet,
    skipped_offsets: &[i64],
) -> Result<Journal, CommandError> {
    let selection = Selection::Related { key: plans.journal_key().into(), names: plans.list_topic_names() };
    Ok(Journal::open(cluster, &plans.shared().cluster.prefix, selection, skipped_offsets).await?)
}

/// What a command determines before it runs.
#[derive(Default)]
struct OperationStart {
    /// The events that start the operation, or that a resumed `apply` adds.
    events: Vec<Event>,
    previews: Vec<Preview>,
    rehearsal_inputs: Vec<RehearsalInput>,
}

/// The migration that `plans` are about. One that is over, and had another plan, is an earlier migration.
fn find_migration<'a>(projection: &'a JournalProjection, plans: &PlanSet) -> Option<&'a Arc<MigrationState>> {
    projection.state.current.as_ref().filter(|state| !state.is_over() || is_run_of_plans(state, plans))
}

/// The last run of `plans`, if another migration has followed it and is over too.
fn find_superseded_migration<'a>(
    projection: &'a JournalProjection,
    plans: &PlanSet,
) -> Option<&'a Arc<MigrationState>> {
    let state = projection.state.previous.iter().rfind(|state| is_run_of_plans(state, plans))?;
    find_migration(projection, plans).is_none().then_some(state)
}

/// For each of `plans` whose topic is in `state`.
fn list_lookups<'a>(cluster: &'a Cluster, plans: &'a PlanSet, state: &Arc<MigrationState>) -> Vec<TopicLookup<'a>> {
    plans.iter().filter_map(|plan| Some(TopicLookup::new(cluster, plan, state.get_topic_view(&plan.topic)?))).collect()
}

/// The state as it would be after `events`. Without `state`, they start a migration.
fn simulate_events(state: Option<&Arc<MigrationState>>, events: &[Event]) -> Result<Arc<MigrationState>, CommandError> {
    let mut history = MigrationHistory::from_current(state.cloned());
    let result = history.apply_events(events.iter().cloned(), 0);
    result.map_err(|error| CommandError::failed(ErrorCode::Internal, format!("cannot preview: {error}")))?;
    Ok(history.current.expect("`events` start a migration if there is none"))
}
