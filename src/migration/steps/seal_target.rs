//! `seal-target`: a rollback from a new name chooses its mode only once nothing more can be written there.

use futures::future::try_join_all;

use super::TopicContext;
use super::shared::{fencing, topics};
use crate::applications::quiescence::wait_for_quiescence;
use crate::error::CommandError;
use crate::migration::model::{Event, Role, RollbackMode, TopicEvent, TopicSide};
use crate::migration::queries::copy_back::plan_copy_back;
use crate::migration::queries::rollback::{choose_rollback_mapping, is_copy_back_needed};

/// The modes are journalled together, since the rollback cannot be aborted afterwards.
pub async fn choose_rollback_modes(topics: &[&TopicContext<'_>]) -> Result<(), CommandError> {
    let journal = &topics[0].execution.journal;
    if journal.get_state().has_rollback_mode() {
        return Ok(());
    }
    journal.append_events(try_join_all(topics.iter().map(|topic| choose_rollback_mode(topic))).await?).await
}

async fn choose_rollback_mode(topic: &TopicContext<'_>) -> Result<Event, CommandError> {
    let applications = topic.get_state().migration.applications_before_rollback;
    topics::resolve_pending_create(topic, Role::Target).await?;
    let mut mode = RollbackMode::Undo;
    if topic.lookup().has_topic(Role::Target).await? {
        if applications.producers.side == TopicSide::Target {
            wait_for_quiescence(topic.cluster, &topic.names.target, topic.get_quiet(), topic.wait_observer()).await?;
        }
        fencing::fence_and_read_final_offsets(topic, Role::Target).await?;
        let lookup = topic.lookup();
        if is_copy_back_needed(&lookup).await? {
            let config_plan = plan_copy_back(&lookup).await?;
            if config_plan != *lookup.state.config_plan {
                topic.append_events([TopicEvent::ConfigsPlanned(config_plan)]).await?;
            }
            mode = RollbackMode::CopyBack { mapping: choose_rollback_mapping(&lookup).await? };
        }
    }
    if applications.is_affected() {
        topic.lookup().require_topic(Role::Source).await?;
    }
    Ok(TopicEvent::RollbackModeChosen(mode).for_topic(&topic.plan.topic))
}
