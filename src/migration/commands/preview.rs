//! What a command would do: the dry run's result.

use serde::Serialize;

use super::PartitionLoad;
use crate::inspect::Sample;
use crate::kafka::Cluster;
use crate::merge::Boundary;
use crate::migration::model::{Operation, Step};
use crate::migration::planner::{
    Names, describe_step, describe_undo, find_step_that_ends_rollback, list_pause_steps, list_steps,
};
use crate::migration::preflight::{self, Estimate, Finding, Severity, Snapshot};
use crate::migration::queries::TopicLookup;
use crate::plan::Plan;

const NO_UNDO: &str = "none: only a new migration reverts it";

#[derive(Debug, Default, Serialize)]
pub struct Preview {
    #[serde(rename = "course")]
    pub operation: Operation,
    /// The address that was used, and the cluster's ID.
    pub cluster: String,
    pub topic: String,
    pub target: String,
    pub strategy: String,
    /// `None` if the topic could not be described.
    pub from_partitions: Option<u32>,
    pub to_partitions: u32,
    /// Whether an earlier run left writes blocked.
    pub writes_blocked: bool,
    pub steps: Vec<PreviewStep>,
    pub groups: Vec<PreviewGroup>,
    /// Whether every group was listed, so that an empty list means that there is none.
    pub groups_known: bool,
    /// What the source holds, if it was sampled.
    pub history: Option<History>,
    pub load: Option<PartitionLoad>,
    /// Whether records that exist nowhere else would be deleted, which must be confirmed by name.
    pub loses_history: bool,
    /// Whether the history stays behind in the source, until that is retired.
    #[serde(skip)]
    pub leaves_history: bool,
    /// The topic whose records would be lost.
    #[serde(skip)]
    pub deleted_topic: String,
    pub estimate: Option<Estimate>,
    pub blockers: Vec<Finding>,
    pub warnings: Vec<Finding>,
    pub notes: Vec<Finding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boundary: Option<Boundary>,
}

#[derive(Debug, Serialize)]
pub struct PreviewStep {
    pub name: Step,
    #[serde(rename = "does")]
    pub description: String,
    /// What a rollback does about it.
    pub undo: Option<&'static str>,
    pub done: bool,
    pub manual: bool,
    pub in_pause: bool,
    pub point_of_no_return: bool,
    /// Whether a rollback is refused from this step on.
    pub ends_rollback: bool,
}

#[derive(Debug, Serialize)]
pub struct PreviewGroup {
    pub name: String,
    /// `None` for a group whose members cannot be seen.
    pub members: Option<usize>,
    pub lag: u64,
    pub ignored: bool,
}

#[derive(Debug, Serialize)]
pub struct History {
    pub records: u64,
    /// Keys, values and headers, uncompressed.
    pub bytes: u64,
    pub oldest_ms: Option<i64>,
    pub newest_ms: Option<i64>,
    /// Whether the topic was read whole, and not sampled.
    pub exact: bool,
}

impl History {
    pub(super) fn from_sample(sample: &Sample) -> Self {
        let (oldest_ms, newest_ms) = sample.timestamp_range.unzip();
        Self { records: sample.records, bytes: sample.bytes, oldest_ms, newest_ms, exact: sample.is_complete }
    }
}

impl Preview {
    pub(super) fn from_plan(plan: &Plan) -> Self {
        Self {
            topic: plan.topic.clone(),
            target: Names::new(plan, None).target,
            strategy: plan.strategy.to_string(),
            to_partitions: plan.partitions.get(),
            deleted_topic: plan.topic.clone(),
            ..Self::default()
        }
    }

    pub(super) fn from_state(TopicLookup { plan, names, state, .. }: &TopicLookup) -> Self {
        let (operation, planned_steps) = (state.migration.operation, list_steps(&state.migration, plan));
        let is_forward = operation == Operation::Forward;
        let rollback_end = find_step_that_ends_rollback(state, &planned_steps).filter(|_| is_forward);
        let steps = planned_steps.iter().map(|&step| PreviewStep {
            name: step,
            description: describe_step(step, state, plan, names),
            undo: if rollback_end == Some(step) {
                Some(NO_UNDO)
            } else {
                describe_undo(step, state).filter(|_| is_forward)
            },
            done: state.migration.is_completed(step),
            manual: step.hook().is_some_and(|hook| hook.command(plan).is_none()),
            in_pause: list_pause_steps(&planned_steps).contains(&step),
            point_of_no_return: is_forward && plan.strategy.find_point_of_no_return() == Some(step),
            ends_rollback: rollback_end == Some(step),
        });
        Self {
            operation,
            from_partitions: Some(state.source.partitions.get()),
            writes_blocked: state.migration.is_paused(),
            steps: steps.collect(),
            ..Self::from_plan(plan)
        }
    }

    pub(super) fn with_cluster(self, cluster: &Cluster) -> Self {
        let id = cluster.id().map_or(String::new(), |id| format!(" (cluster {id})"));
        Self { cluster: format!("{}{id}", cluster.config().bootstrap_servers()), ..self }
    }

    pub(super) fn with_snapshot(mut self, plan: &Plan, snapshot: &Snapshot) -> Self {
        let groups = snapshot.topic_groups.iter().map(|group| PreviewGroup {
            name: group.name().into(),
            members: (group.is_idle() || !group.members_on_topic.is_empty()).then_some(group.members_on_topic.len()),
            lag: snapshot.compute_lag(group),
            ignored: plan.groups.ignores(group.name()),
        });
        (self.groups, self.groups_known) = (groups.collect(), snapshot.group_snapshot.is_some());
        self.load = PartitionLoad::forecast_load(plan, snapshot);
        self.history = snapshot.sample.as_ref().map(History::from_sample);
        self.loses_history = plan.strategy.discards_history();
        self.leaves_history = plan.strategy.leaves_history();
        self.estimate = Some(preflight::estimate_migration(plan, snapshot));
        self
    }

    /// An overridable blocker that the plan accepts is still shown, as a warning.
    pub(super) fn with_findings(mut self, plan: &Plan, findings: Vec<Finding>) -> Self {
        for finding in findings {
            match finding.severity {
                Severity::Blocker => self.blockers.push(finding),
                Severity::Overridable if !plan.accepts(finding.code) => self.blockers.push(finding),
                Severity::Overridable | Severity::Warning => self.warnings.push(finding),
                Severity::Note => self.notes.push(finding),
            }
        }
        self
    }
}
