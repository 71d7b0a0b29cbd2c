//! What happened: the timeline, the pause, each group's offsets, the copies, and the notes.

use std::collections::BTreeSet;

use serde::Serialize;

use super::status::SUPERSEDED;
use super::{PartitionLoad, Status, find_migration, find_superseded_migration, simulate_events};
use crate::copy::CopyStats;
use crate::error::CommandError;
use crate::inspect::GroupSnapshot;
use crate::kafka::{Cluster, CommittedOffsets};
use crate::merge::{self, Boundary, BoundaryCounts};
use crate::migration::model::{CopyPhase, Journal, Operation, Period, Role, RollbackMode, Step, TopicView};
use crate::migration::planner::Names;
use crate::migration::queries::TopicLookup;
use crate::migration::queries::duplicates::count_duplicates;
use crate::plan::{Plan, PlanSet};

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub status: Status,
    pub timeline: Vec<Timing>,
    pub pauses: Vec<Span>,
    /// Each abort of a pause or of a rollback.
    #[serde(rename = "give_backs")]
    pub aborts: Vec<Span>,
    pub groups: Vec<GroupReport>,
    pub copies: Vec<CopyReport>,
    pub load: Option<PartitionLoad>,
    pub boundary: BoundaryReport,
}

#[derive(Debug, Serialize)]
pub struct Timing {
    #[serde(rename = "course")]
    pub operation: Operation,
    pub step: Step,
    #[serde(flatten)]
    pub span: Span,
    pub in_pause: bool,
}

/// By the broker's clock.
#[derive(Debug, Serialize)]
pub struct Span {
    pub started_ms: i64,
    /// `None` if it has not ended, or was abandoned.
    #[serde(rename = "took_ms")]
    pub duration_ms: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct GroupReport {
    pub name: String,
    /// Records that it had read and received again. `None` if the group commits without members and
    /// may have kept running while the topic was recreated.
    pub redelivered: Option<u64>,
    /// Records that it had not read when they were deleted, because the plan ignores it.
    #[serde(rename = "given_up")]
    pub skipped_record_count: u64,
    /// The offsets that it was last given. `None` means the start of every partition, or its own offsets.
    pub offsets: Option<CommittedOffsets>,
}

#[derive(Debug, Serialize)]
pub struct CopyReport {
    pub from: String,
    pub into: String,
    #[serde(flatten)]
    pub stats: CopyStats,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum BoundaryReport {
    /// Read from the two topics by this command.
    Live(Boundary),
    /// As measured when the source was deleted.
    Journalled(BoundaryCounts),
    /// Zero where no group ever reads both topics, and absent where the two cannot be compared.
    None { keys_in_both: Option<u64>, keys_overlapping: Option<u64> },
}

impl From<Period> for Span {
    fn from(Period { start_ms, end_ms }: Period) -> Self {
        Self { started_ms: start_ms, duration_ms: end_ms.map(|end_ms| (end_ms - start_ms).max(0) as u64) }
    }
}

pub async fn build_reports(journal: &Journal, plans: &PlanSet, cluster: &Cluster) -> Result<Vec<Report>, CommandError> {
    let projection = journal.get_projection(plans.journal_key());
    let superseded = find_superseded_migration(&projection, plans);
    let state = find_migration(&projection, plans).or(superseded);
    let statuses = match superseded {
        Some(state) => Status::from_state(state, plans, cluster, None),
        None => Status::from_journal(&projection, plans, cluster),
    };
    let mut reports = Vec::new();
    for status in statuses {
        let Some(plan) = plans.iter().find(|plan| plan.topic == status.topic) else { continue };
        let lookup = state.and_then(|state| Some(TopicLookup::new(cluster, plan, state.get_topic_view(&plan.topic)?)));
        let mut report = Report {
            status,
            timeline: Vec::new(),
            pauses: Vec::new(),
            aborts: Vec::new(),
            groups: Vec::new(),
            copies: Vec::new(),
            load: None,
            boundary: measure_boundary(cluster, plan, lookup.as_ref()).await?,
        };
        if let Some(lookup) = &lookup {
            report.add_history(lookup);
            report.add_groups(lookup).await?;
            match superseded {
                // How it ended says nothing of the topic today.
                Some(_) => report.status.summary = SUPERSEDED.into(),
                None => report.load = PartitionLoad::measure_load(lookup).await?,
            }
        }
        reports.push(report);
    }
    Ok(reports)
}

/// Producers can be moved without this tool, so the boundary needs no journal.
async fn measure_boundary(
    cluster: &Cluster,
    plan: &Plan,
    lookup: Option<&TopicLookup<'_>>,
) -> Result<BoundaryReport, CommandError> {
    let names = Names::new(plan, lookup.map(|lookup| &*lookup.state));
    let reads_both = lookup.map_or(&plan.strategy, |lookup| &lookup.state.spec.strategy).reads_both();
    let exists = async |role| match lookup {
        Some(lookup) => Ok::<_, CommandError>(lookup.state.rollback_mode.is_none() && lookup.has_topic(role).await?),
        None => Ok(cluster.describe_topic(names.get_name(role)).await?.is_some()),
    };
    if reads_both && exists(Role::Source).await? && exists(Role::Target).await? {
        return Ok(BoundaryReport::Live(merge::compute_boundary(cluster, &names.source, &names.target).await?));
    }
    let key_count = (!reads_both).then_some(0);
    let unmeasured = BoundaryReport::None { keys_in_both: key_count, keys_overlapping: key_count };
    Ok(lookup.and_then(|lookup| lookup.state.boundary).map_or(unmeasured, BoundaryReport::Journalled))
}

impl Report {
    pub fn was_paused_at(&self, time_ms: i64) -> bool {
        self.pauses.iter().any(|pause| {
            u64::try_from(time_ms - pause.started_ms)
                .is_ok_and(|elapsed_ms| pause.duration_ms.is_none_or(|took_ms| elapsed_ms < took_ms))
        })
    }

    fn add_history(&mut self, lookup: &TopicLookup) {
        let timeline = &lookup.state.migration.timeline;
        self.pauses = timeline.pauses.iter().map(|&pause| pause.into()).collect();
        self.aborts = timeline.aborts.iter().map(|&abort| abort.into()).collect();
        let timings = timeline.steps.iter().map(|&(operation, step, period)| Timing {
            operation,
            step,
            span: period.into(),
            in_pause: self.was_paused_at(period.start_ms),
        });
        self.timeline = timings.collect();
        let copies = [CopyPhase::History, CopyPhase::Restore, CopyPhase::Rollback].into_iter().filter_map(|phase| {
            let (source_role, target_role) = lookup.state.get_copy_route(phase);
            let stats = lookup.state.get_last_checkpoint(phase)?.get_stats();
            Some(CopyReport {
                from: lookup.get_name(source_role).into(),
                into: lookup.get_name(target_role).into(),
                stats,
            })
        });
        self.copies = copies.collect();
    }

    async fn add_groups(&mut self, lookup: &TopicLookup<'_>) -> Result<(), CommandError> {
        let (state, source) = (&lookup.state, &lookup.names.source);
        let mut events = Vec::new();
        if state.find_retained_role().is_some() && state.is_history_copied() {
            let snapshot = GroupSnapshot::fetch(lookup.cluster, &state.groups.names).await?;
            events.extend(count_duplicates(lookup, &snapshot).await?.into_iter().map(|event| event.for_topic(source)));
        }
        let recounted = simulate_events(Some(&state.migration), &events)?.get_topic_view(source);
        let names = BTreeSet::from_iter(
            state.groups.names.iter().chain(state.groups.translations.keys().map(|(_, name)| name)),
        );
        self.groups =
            names.into_iter().map(|name| build_group_report(recounted.as_ref().unwrap_or(state), name)).collect();
        self.status.notes.extend(self.groups.iter().filter(|group| group.redelivered.is_none()).map(|group| {
            format!(
                "group `{}` commits without members, so its stop could not be verified. If it kept running while `{source}` was recreated, it repeated or skipped an unknown number of records",
                group.name
            )
        }));
        Ok(())
    }
}

fn build_group_report(state: &TopicView, name: &str) -> GroupReport {
    // Offsets that were translated and never committed cost the group nothing.
    let is_forward_used = state.migration.is_committed && state.rollback_mode != Some(RollbackMode::Undo);
    let forward = state.get_translation(Operation::Forward, name).filter(|_| is_forward_used);
    let used = Vec::from_iter(forward.into_iter().chain(state.get_translation(Operation::Rollback, name)));
    let duplicate_counts =
        [Role::Source, Role::Target, Role::Staging].map(|role| state.groups.duplicate_counts.get(&(name.into(), role)));
    let redelivered = used
        .iter()
        .map(|translation| &translation.redelivered_record_count)
        .chain(duplicate_counts.into_iter().flatten())
        .sum();
    let is_unknown = state.may_be_deleted(Role::Source) && state.groups.standalone_names.contains(name);
    let with_finish = used.iter().copied().chain(state.get_translation(Operation::Finish, name));
    GroupReport {
        name: name.into(),
        redelivered: (!is_unknown).then_some(redelivered),
        skipped_record_count: with_finish.map(|translation| translation.skipped_record_count).sum(),
        offsets: used
            .last()
            .and_then(|translation| translation.offsets.clone())
            .filter(|_| state.groups.names.contains(name)),
    }
}
