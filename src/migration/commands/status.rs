//! The state of a migration, and the command to run next.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join, try_join, try_join_all};
use serde::Serialize;
use tokio::time::timeout;

use super::drift::describe_drift;
use super::orphan::{OrphanedTopic, find_orphaned_topic, list_orphaned_topics};
use super::placement_check::PlacementCheck;
use super::summary::{format_unfence_command, summarize_state};
use super::{LagReport, find_migration, find_superseded_migration};
use crate::error::CommandError;
use crate::kafka::Cluster;
use crate::migration::model::{Journal, JournalProjection, MigrationState, Operation, Step, StopReason, TopicView};
use crate::migration::planner::{Names, can_roll_back, format_spec_lines, list_required_steps, matches_plans};
use crate::migration::queries::TopicLookup;
use crate::plan::{Plan, PlanSet};
use crate::runtime::{get_time_ms, is_known_dead};

pub(super) const SUPERSEDED: &str = "this plan was run before, and another migration of the topic has followed it";
/// For the queries that `status` can do without.
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
/// Stands for the plan's path in commands, where it is unknown.
const PLAN_PLACEHOLDER: &str = "PLAN";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum MigrationStatus {
    #[default]
    NotStarted,
    Running,
    Waiting,
    Interrupted,
    Failed,
    CutOver,
    Finished,
    RollingBack,
    RolledBack,
    /// The journal has no migration, but a staging topic with records exists.
    Orphaned,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Status {
    pub topic: String,
    pub target: String,
    pub strategy: String,
    pub from_partitions: Option<u32>,
    pub to_partitions: u32,
    pub state: MigrationStatus,
    /// The step that is running, or else the next one.
    pub step: Option<Step>,
    pub writes_blocked: bool,
    /// The duration of the last pause, so far if it has not ended.
    pub pause_ms: u64,
    /// The state of the topic, in a sentence.
    pub summary: String,
    /// The process that holds the lease.
    pub runner: Option<String>,
    /// Why the last run failed.
    pub failure: Option<String>,
    /// Kafka's own command that removes the fence, while one blocks writes and no delete or growth is in doubt.
    #[serde(rename = "lift_command")]
    pub unfence_command: Option<String>,
    pub next: Option<String>,
    /// The command that undoes the migration, while one can.
    pub undo: Option<String>,
    pub notes: Vec<String>,
    /// How another client has since changed the topic.
    pub drift: Option<String>,
    /// Whether records written since the cutover are in the partitions that hold their keys' history.
    pub placement: Option<PlacementCheck>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "board")]
    pub lag_report: Option<LagReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orphaned_topic: Option<OrphanedTopic>,
}

#[derive(Debug, Serialize)]
pub struct Statuses {
    pub migrations: Vec<Status>,
    /// Staging topics that none of the migrations uses.
    pub orphaned_topics: Vec<String>,
}

impl Statuses {
    /// Every migration in the journal, those that block writes first.
    pub async fn fetch(journal: &Journal, prefix: &str, cluster: &Cluster) -> Result<Self, CommandError> {
        let mut migrations = Vec::from_iter(journal.projections().values().flat_map(|projection| {
            let states = projection.state.current.iter();
            states.flat_map(|state| {
                list_statuses(state, prefix, Path::new(PLAN_PLACEHOLDER), cluster, find_runner(projection))
            })
        }));
        migrations.sort_by_key(|status| !status.writes_blocked);
        Ok(Self { migrations, orphaned_topics: list_orphaned_topics(cluster, journal, prefix).await? })
    }
}

impl Status {
    /// With each group's lag, and with any change to the topic since the migration.
    pub async fn fetch(journal: &Journal, plans: &PlanSet, cluster: &Cluster) -> Result<Vec<Self>, CommandError> {
        let projection = &journal.get_projection(plans.journal_key());
        let state = find_migration(projection, plans);
        try_join_all(Self::from_journal(projection, plans, cluster).into_iter().map(async |status| {
            let Some(plan) = plans.iter().find(|plan| plan.topic == status.topic) else { return Ok(status) };
            Ok(match find_orphaned_topic(cluster, plan, projection).await? {
                Some(orphan) => Self {
                    state: MigrationStatus::Orphaned,
                    summary: orphan.message.clone(),
                    orphaned_topic: Some(orphan),
                    ..status
                },
                None => {
                    status
                        .with_cluster_state(cluster, plan, state.and_then(|state| state.get_topic_view(&plan.topic)))
                        .await
                }
            })
        }))
        .await
    }

    /// It cannot fail, since blocked writes must be reported even when the topic cannot be read.
    async fn with_cluster_state(mut self, cluster: &Cluster, plan: &Plan, topic: Option<TopicView>) -> Self {
        let fetch_lag =
            try_join(describe_drift(cluster, plan, topic.clone()), LagReport::fetch(cluster, plan, topic.as_ref()));
        let check_placement = async {
            match timeout(QUERY_TIMEOUT, PlacementCheck::run(&TopicLookup::new(cluster, plan, topic.clone()?))).await {
                Ok(Ok(check)) => check,
                Ok(Err(error)) => Some(PlacementCheck::not_checked(&error.message)),
                Err(_) => Some(PlacementCheck::not_checked("the brokers did not respond in time")),
            }
        };
        let lag;
        (lag, self.placement) = join(timeout(QUERY_TIMEOUT, fetch_lag), check_placement).await;
        match lag {
            Ok(Ok(result)) => (self.drift, self.lag_report) = result,
            Ok(Err(error)) => self.notes.push(format!("the lag is unknown: {error}")),
            Err(_) => self.notes.push("the lag is unknown: the brokers did not respond in time".into()),
        }
        self
    }

    /// Whether a rollback is returning applications to the sources, or has done so.
    pub fn is_rolled_back(journal: &Journal, plans: &PlanSet) -> bool {
        find_migration(&journal.get_projection(plans.journal_key()), plans)
            .is_some_and(|state| state.has_rollback_mode())
    }

    /// The state of the topics, if a migration has started and is not over.
    pub fn summarize_unfinished(journal: &Journal, plans: &PlanSet, cluster: &Cluster) -> Option<String> {
        let projection = journal.get_projection(plans.journal_key());
        projection.state.current.as_ref().filter(|state| !state.is_over())?;
        Some(Self::join_summaries(&Self::from_journal(&projection, plans, cluster)))
    }

    pub(super) fn join_summaries(statuses: &[Self]) -> String {
        let mut summaries = Vec::from_iter(statuses.iter().map(|status| status.summary.as_str()));
        summaries.dedup();
        summaries.join("\n")
    }

    /// From the journal alone. The result is not empty.
    pub(super) fn from_journal(projection: &JournalProjection, plans: &PlanSet, cluster: &Cluster) -> Vec<Self> {
        let Some(state) = find_migration(projection, plans) else {
            let summary =
                find_superseded_migration(projection, plans).map_or("nothing has been changed", |_| SUPERSEDED);
            return plans
                .iter()
                .map(|plan| Self { summary: summary.into(), ..Self::from_plan(plan, cluster) })
                .collect();
        };
        if state.is_over() || matches_plans(state, plans, state.operation) {
            return Self::from_state(state, plans, cluster, find_runner(projection));
        }
        let prefix = &plans.shared().cluster.prefix;
        let mut statuses = list_statuses(state, prefix, Path::new(PLAN_PLACEHOLDER), cluster, find_runner(projection));
        for (status, topic) in statuses.iter_mut().zip(state.topics.values()) {
            let lines = format_spec_lines(&topic.spec);
            status.notes.insert(0, format!("this is another migration than the plan's. Its own PLAN has:{lines}"));
        }
        statuses
    }

    pub(super) fn from_state(
        state: &Arc<MigrationState>,
        plans: &PlanSet,
        cluster: &Cluster,
        runner: Option<String>,
    ) -> Vec<Self> {
        list_statuses(state, &plans.shared().cluster.prefix, &plans.shared().path, cluster, runner)
    }

    fn from_plan(plan: &Plan, cluster: &Cluster) -> Self {
        Self {
            topic: plan.topic.clone(),
            target: Names::new(plan, None).target,
            strategy: plan.strategy.to_string(),
            to_partitions: plan.partitions.get(),
            next: Some(format!("cutover plan {}", cluster.config().format_plan_arguments(&plan.path))),
            ..Self::default()
        }
    }
}

/// The lease holder, unless it is dead or its lease has timed out.
fn find_runner(projection: &JournalProjection) -> Option<String> {
    let holder = projection.holder.as_ref()?;
    let is_live = get_time_ms() - projection.last_time_ms < holder.timeout.as_millis() as i64;
    (is_live && !is_known_dead(&holder.process)).then(|| holder.process.to_string())
}

fn list_statuses(
    state: &Arc<MigrationState>,
    prefix: &str,
    path: &Path,
    cluster: &Cluster,
    runner: Option<String>,
) -> Vec<Status> {
    let (topics, arguments) = (state.list_topic_views(), cluster.config().format_plan_arguments(path));
    let status = classify_state(state, runner.is_some());
    let command = state.operation.command_name();
    let shared = Status {
        state: status,
        step: match state.stop_reason {
            _ if state.has_ended(state.operation) => None,
            Some(StopReason::Waiting { step, .. }) => Some(step),
            _ => state
                .current_step
                .or_else(|| list_required_steps(state).into_iter().find(|&step| !state.is_completed(step))),
        },
        writes_blocked: state.is_paused(),
        pause_ms: state
            .timeline
            .pauses
            .last()
            .map_or(0, |pause| (pause.end_ms.unwrap_or_else(get_time_ms) - pause.start_ms).max(0) as u64),
        failure: match &state.stop_reason {
            Some(StopReason::Failed { message, .. }) => Some(message.clone()),
            _ => None,
        },
        next: match (status, &state.stop_reason) {
            _ if runner.is_some() || state.is_over() => None,
            (MigrationStatus::CutOver | MigrationStatus::RolledBack, _) => Some(format!("cutover finish {arguments}")),
            (_, Some(StopReason::Waiting { step, is_manual: true })) => {
                Some(format!("cutover {command} {arguments} --done {step}"))
            }
            _ => Some(format!("cutover {command} {arguments}")),
        },
        undo: (runner.is_none() && can_roll_back(&topics)).then(|| format!("cutover rollback {arguments}")),
        runner,
        notes: state.notes.clone(),
        ..Status::default()
    };
    let build_status = |topic: &TopicView| {
        let names = Names::from_state(prefix, topic);
        let format_command = || format_unfence_command(topic, &names, &cluster.config().format_kafka_tool_flags());
        Status {
            strategy: topic.spec.strategy.to_string(),
            from_partitions: Some(topic.source.partitions.get()),
            to_partitions: topic.spec.partitions.get(),
            summary: summarize_state(topic, &names),
            unfence_command: state.is_paused().then(format_command).flatten(),
            topic: names.source,
            target: names.target,
            ..shared.clone()
        }
    };
    topics.iter().map(build_status).collect()
}

fn classify_state(state: &MigrationState, has_runner: bool) -> MigrationStatus {
    match (&state.stop_reason, state.has_ended(state.operation)) {
        (_, true) if state.has_rollback_mode() => MigrationStatus::RolledBack,
        (_, true) if state.is_over() => MigrationStatus::Finished,
        (_, true) => MigrationStatus::CutOver,
        (Some(StopReason::Waiting { .. }), _) => MigrationStatus::Waiting,
        _ if state.operation == Operation::Rollback => MigrationStatus::RollingBack,
        (Some(StopReason::Failed { .. }), _) => MigrationStatus::Failed,
        (None, _) if has_runner => MigrationStatus::Running,
        _ => MigrationStatus::Interrupted,
    }
}
