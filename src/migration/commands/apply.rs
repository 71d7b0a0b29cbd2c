//! What `plan` shows and `apply` starts from.

use std::sync::Arc;
use std::time::Duration;

use super::orphan::find_orphaned_topic;
use super::{OperationStart, Preview, Services, list_lookups, simulate_events};
use crate::error::{CommandError, ErrorCode};
use crate::kafka::Cluster;
use crate::migration::model::{
    Event, Journal, MigrationSpec, MigrationState, Operation, Role, TopicEvent, TopicSpec, TopicState, TopicView,
};
use crate::migration::planner::{EffectiveConfig, Names, plan_resume};
use crate::migration::preflight::{self, Finding, Snapshot, permissions};
use crate::migration::queries::groups::select_moved_groups;
use crate::migration::queries::overlaps::find_overlap;
use crate::migration::steps::rehearsal::RehearsalInput;
use crate::plan::{Plan, PlanSet};

/// The dry run of one topic. Without a snapshot, `findings` has a blocker.
struct TopicDryRun {
    snapshot: Option<Snapshot>,
    findings: Vec<Finding>,
}

/// Returns `None` if there is nothing to do.
pub(super) async fn prepare_apply(
    plans: &PlanSet,
    services: Services<'_>,
    journal: &Journal,
    state: Option<&Arc<MigrationState>>,
) -> Result<Option<OperationStart>, CommandError> {
    let refuse = |message: &str, command: &str| {
        Err(CommandError::refused(ErrorCode::RollingBack, message).with_next(format!("run `cutover {command}` first")))
    };
    let resumed = match state {
        Some(state) if state.is_over() && state.has_rollback_mode() => None,
        Some(state) if state.operation == Operation::Rollback && !state.has_ended(Operation::Rollback) => {
            return refuse("a rollback of this migration has started and not ended", "rollback");
        }
        Some(state) if state.has_rollback_mode() => {
            return refuse("the last migration was rolled back, and its topic has not been retired", "finish");
        }
        Some(state) if state.has_ended(Operation::Forward) => return Ok(None),
        state => state,
    };
    // Once applications are stopped or moved, continuing ends the outage, and each step makes its own checks.
    if let Some(state) = resumed.filter(|state| state.applications.is_affected()) {
        let previews = list_lookups(services.cluster, plans, state).into_iter().map(|lookup| {
            let finding = check_target_edit(&lookup.state, lookup.plan, Finding::warning);
            Preview::from_state(&lookup).with_findings(lookup.plan, Vec::from_iter(finding))
        });
        return Ok(Some(OperationStart { previews: previews.collect(), ..Default::default() }));
    }

    let mut dry_runs = Vec::new();
    for plan in plans.iter() {
        let topic = resumed.and_then(|state| state.get_topic_view(&plan.topic));
        dry_runs.push(run_dry_run(plan, services.cluster, journal, plans.journal_key(), topic).await?);
    }
    let others = journal.projections().values().map(|projection| &projection.state);
    dry_runs[0].findings.extend(find_overlap(plans, resumed.map(Arc::as_ref), others).map(Finding::from));
    if dry_runs.iter().any(|dry_run| dry_run.snapshot.is_none()) {
        let previews = plans
            .iter()
            .zip(dry_runs)
            .map(|(plan, dry_run)| Preview::from_plan(plan).with_findings(plan, dry_run.findings));
        return Ok(Some(OperationStart { previews: previews.collect(), ..Default::default() }));
    }
    dry_runs[0].findings.extend(preflight::hooks::check_hooks(plans.shared(), services.hooks).await);

    let mut events = Vec::from_iter(resumed.is_none().then_some(Event::MigrationStarted));
    for (plan, TopicDryRun { snapshot, findings }) in plans.iter().zip(&dry_runs) {
        let topic_events = snapshot.iter().flat_map(|snapshot| list_start_events(plan, snapshot, resumed.is_none()));
        events.extend(topic_events.map(|event| event.for_topic(&plan.topic)));
        events.extend(findings.iter().filter_map(|finding| finding.report_note.clone()).map(Event::NoteAdded));
    }
    let snapshots = plans.iter().zip(&dry_runs).filter_map(|(plan, dry_run)| Some((plan, dry_run.snapshot.as_ref()?)));
    let rehearsal_inputs = snapshots.map(|(plan, snapshot)| RehearsalInput {
        candidates: snapshot.config_candidates.clone(),
        source_size_limit: EffectiveConfig::from_source(&snapshot.config).get_size_limit(),
        estimated_pause: Duration::from_millis(preflight::estimate_migration(plan, snapshot).pause_ms)
            .saturating_sub(snapshot.quota_delay),
    });
    let rehearsal_inputs = rehearsal_inputs.collect();
    let resume_events = resumed.map(|state| plan_resume(state, false)).unwrap_or_default();
    let state = simulate_events(resumed, &[&resume_events[..], &events].concat())?;
    let previews =
        list_lookups(services.cluster, plans, &state).into_iter().zip(dry_runs).filter_map(|(lookup, dry_run)| {
            let preview = Preview::from_state(&lookup).with_snapshot(lookup.plan, &dry_run.snapshot?);
            Some(preview.with_findings(lookup.plan, dry_run.findings))
        });
    Ok(Some(OperationStart { events, previews: previews.collect(), rehearsal_inputs }))
}

async fn run_dry_run(
    plan: &Plan,
    cluster: &Cluster,
    journal: &Journal,
    journal_key: &str,
    resumed: Option<TopicView>,
) -> Result<TopicDryRun, CommandError> {
    if let Some(orphan) = find_orphaned_topic(cluster, plan, &journal.get_projection(journal_key)).await? {
        return Ok(TopicDryRun { snapshot: None, findings: vec![orphan.into()] });
    }
    let (snapshot, permission_findings) = futures::try_join!(
        Snapshot::fetch(cluster, plan, journal.exists(), resumed.as_ref()),
        permissions::check_permissions(cluster, plan)
    )?;
    let (snapshot, findings) = match snapshot {
        Ok(snapshot) => {
            let findings = preflight::run_checks(plan, &snapshot);
            (Some(snapshot), findings)
        }
        Err(blockers) => (None, blockers),
    };
    let mut findings = permissions::merge_findings(findings, permission_findings);
    findings.extend(resumed.and_then(|topic| check_target_edit(&topic, plan, Finding::blocker)));
    Ok(TopicDryRun { snapshot, findings })
}

/// What the journal keeps of one topic's dry run.
fn list_start_events(plan: &Plan, snapshot: &Snapshot, is_new: bool) -> Vec<TopicEvent> {
    let mut events = Vec::from_iter(is_new.then(|| TopicEvent::Added {
        spec: MigrationSpec::from_plan(plan),
        source_id: snapshot.source.id.clone(),
        source: TopicSpec::from_topic(&snapshot.source, &snapshot.config),
        mapping: preflight::choose_partition_mapping(plan, snapshot),
        staging_name: Some(Names::new(plan, None).staging),
    }));
    events.push(TopicEvent::GroupsFound(select_moved_groups(plan, &snapshot.topic_groups)));
    if plan.limits.is_quiet_default {
        events.push(TopicEvent::QuietDerived {
            milliseconds: preflight::choose_quiet_period(plan, snapshot).as_millis() as u64,
        });
    }
    let standalone_groups = preflight::list_standalone_groups(plan, snapshot);
    events.extend((!standalone_groups.is_empty()).then_some(TopicEvent::StandaloneGroupsFound(standalone_groups)));
    events
}

/// Finds an edit of `[target]` that no remaining step would apply.
fn check_target_edit(
    topic: &TopicState,
    plan: &Plan,
    create_finding: fn(ErrorCode, &'static str, &'static str) -> Finding,
) -> Option<Finding> {
    let created = topic.get_instance(Role::Target).filter(|target| target.id.is_some())?.requested_spec.as_ref()?;
    let planned = topic.get_target_spec(plan);
    let differs = created.replication_factor != planned.replication_factor
        || (plan.strategy.reads_both() && created.configs != planned.configs);
    let message = "[target] has changed since the target was created, and no remaining step would apply that change";
    let remedy = "revert the edit, and change the topic with Kafka's own tools; or roll back and start again";
    differs.then(|| create_finding(ErrorCode::TargetMade, message, remedy))
}

/// The dry run of a principal that may not read the journal.
pub async fn preview_denial(
    plans: &PlanSet,
    cluster: &Cluster,
    denial: CommandError,
) -> Result<Vec<Preview>, CommandError> {
    let mut previews = Vec::new();
    for plan in plans.iter() {
        let findings = permissions::merge_findings(
            vec![denial.clone().into()],
            permissions::check_permissions(cluster, plan).await?,
        );
        previews.push(Preview::from_plan(plan).with_findings(plan, findings).with_cluster(cluster));
    }
    Ok(previews)
}
