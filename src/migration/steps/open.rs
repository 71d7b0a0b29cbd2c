//! `open`: gives the topics that applications are about to use their final config. For a new name, this is the point of
//! no return, so every topic is verified before any is opened.

use std::collections::BTreeMap;

use super::shared::{copying, fencing, groups, rollback_offsets};
use super::{StepOutcome, TopicContext, restore, run_for_each};
use crate::error::CommandError;
use crate::kafka::RequestMode;
use crate::migration::model::{Event, Role, TopicEvent};
use crate::migration::planner::{GroupRepair, OpenMode};

pub async fn open_topics(
    topics: &[&TopicContext<'_>],
    modes: &BTreeMap<String, OpenMode>,
) -> Result<StepOutcome, CommandError> {
    let get_mode = |topic: &TopicContext| modes[&topic.plan.topic];
    // Once its retention applies again, an opened topic may differ from the copy.
    let unopened = Vec::from_iter(topics.iter().copied().filter(|topic| {
        let state = topic.get_state();
        let is_opened = state.get_instance(state.get_active_role()).is_some_and(|instance| instance.is_opened);
        !is_opened && !matches!(get_mode(topic), OpenMode::Source { .. })
    }));
    if !unopened.is_empty() {
        let outcome = run_for_each(&unopened, |topic| verify_topic(topic, get_mode(topic))).await?;
        if matches!(outcome, StepOutcome::Rewind { .. }) {
            return Ok(outcome);
        }
        let opening = unopened
            .iter()
            .flat_map(|topic| topic.wrap_events([TopicEvent::Opening(topic.get_state().get_active_role())]));
        topics[0].execution.journal.append_events([Event::Committing].into_iter().chain(opening)).await?;
    }
    run_for_each(topics, async |topic| match get_mode(topic) {
        OpenMode::Source { restores_limits, repair } => reopen_source(topic, restores_limits, repair).await,
        mode => apply_final_config(topic, mode).await,
    })
    .await
}

async fn verify_topic(topic: &TopicContext<'_>, mode: OpenMode) -> Result<StepOutcome, CommandError> {
    if let OpenMode::Recreated(phase) = mode {
        return restore::verify_restored_topic(topic, phase).await;
    }
    futures::try_join!(fencing::verify_fence(topic, Role::Source), copying::verify_history(topic))?;
    Ok(StepOutcome::Done)
}

async fn apply_final_config(topic: &TopicContext<'_>, mode: OpenMode) -> Result<(), CommandError> {
    let lookup = topic.lookup();
    let (state, role) = (&lookup.state, lookup.state.get_active_role());
    let name = lookup.require_topic(role).await?.name;
    let changes = state.list_open_changes(role, topic.plan);
    topic.execution.authorize_change().await?.alter_topic_config(&name, &changes, RequestMode::Apply).await?;
    if matches!(mode, OpenMode::Recreated(_)) {
        fencing::remove_acl_fence(topic, Role::Source).await?;
    }
    // Otherwise a broker that lags would reject a producer's first records.
    topic.execution.wait_for_barrier().await?;
    topic.defer_event(TopicEvent::Unfenced(role));
    Ok(())
}

async fn reopen_source(
    topic: &TopicContext<'_>,
    restores_limits: bool,
    repair: Option<GroupRepair>,
) -> Result<(), CommandError> {
    if restores_limits {
        let lookup = topic.lookup();
        let name = lookup.require_topic(Role::Source).await?.name;
        let changes = lookup.state.source.select_configs(lookup.state.config_plan.source.changes.keys());
        topic.execution.authorize_change().await?.alter_topic_config(&name, &changes, RequestMode::Apply).await?;
        topic.execution.wait_for_barrier().await?;
    }
    fencing::remove_fence(topic, Role::Source).await?;
    match repair {
        Some(GroupRepair::ExpiredCommits) => rollback_offsets::restore_expired_commits(topic).await,
        Some(GroupRepair::EmptyPartitions) => groups::commit_empty_partitions(topic).await,
        None => Ok(()),
    }
}
