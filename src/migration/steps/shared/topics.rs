//! Creates and deletes topics so that, after a crash at any moment, the journal shows which topics are the tool's.

use std::time::Duration;

use super::irreversible::send_irreversible_request;
use crate::applications::fence::ConfigFence;
use crate::error::{CommandError, ErrorCode};
use crate::kafka::{Code, RequestMode, Topic};
use crate::migration::model::{Event, Role, TopicEvent, TopicSpec};
use crate::migration::steps::{TopicContext, reach_fault_point};

const METADATA_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Returns the topic that has the name instead, if there is one: TOPIC_ALREADY_EXISTS is never taken for success.
/// The new topic's ID may be in the journal only after the next record.
pub async fn create_topic(
    topic: &TopicContext<'_>,
    role: Role,
    spec: TopicSpec,
) -> Result<Option<Topic>, CommandError> {
    resolve_pending_create(topic, role).await?;
    let (name, state) = (topic.names.get_name(role), topic.get_state());
    if state.get_topic_id(role).is_none() {
        let final_spec =
            if role == Role::Rebuilt { state.get_source_spec() } else { state.get_target_spec(topic.plan) };
        let unfence_changes =
            ConfigFence::detect(&spec.configs).map(|fence| fence.build_unfence_changes(&final_spec.configs));
        let new_topic = spec.to_new_topic(name);
        topic.append_events([TopicEvent::Creating { role, spec, unfence_changes }]).await?;
        match topic.execution.authorize_change().await?.create_topic(&new_topic, RequestMode::Apply).await {
            Err(error) if error.is_retriable() => return Err(error.into()),
            // An earlier attempt of this request may have created it.
            Err(error) if error.code == Code::TopicAlreadyExists => resolve_pending_create(topic, role).await?,
            Err(error) => {
                topic.append_events([TopicEvent::Removed(role)]).await?;
                let remedy = error.build_remedy(
                    "fix `target.config` or `target.replication_factor`, then run the same command again",
                );
                // The cluster has had enough brokers for this replication factor, so one is down.
                let known_factor =
                    state.config_plan.replication_factor.unwrap_or(0).max(state.source.replication_factor);
                let is_transient =
                    error.code == Code::InvalidReplicationFactor && new_topic.replication_factor <= known_factor;
                let error = CommandError::failed(ErrorCode::CreateRefused, error.to_string()).with_next(remedy);
                return Err(CommandError { is_transient, ..error });
            }
            Ok(()) => {
                reach_fault_point("created", "topic", 0);
                let id = wait_for_new_topic(topic, name).await?.id;
                topic.defer_event(TopicEvent::Created { role, id });
                return Ok(None);
            }
        }
    }
    if topic.lookup().has_topic(role).await? { Ok(None) } else { Ok(Some(topic.cluster.wait_for_topic(name).await?)) }
}

/// Creates a topic whose name is not the source's, and fails if the name is in use.
pub async fn create_new_name(topic: &TopicContext<'_>, role: Role, spec: TopicSpec) -> Result<(), CommandError> {
    let Some(other) = create_topic(topic, role, spec).await? else { return topic.execution.journal.flush().await };
    Err(CommandError::refused(ErrorCode::NameTaken, format!("`{}` exists, and this migration did not create it", other.name))
        .with_next("check whether that topic's records exist elsewhere before deleting it; or run `cutover rollback`, which does not change it, and choose another name"))
}

pub async fn create_staging(topic: &TopicContext<'_>) -> Result<(), CommandError> {
    create_new_name(topic, Role::Staging, topic.get_state().get_staging_spec(topic.plan)).await
}

/// Waits until every broker has the new topic, and has dropped any earlier one of that name. Until then a commit can be
/// accepted and erased, and a write acknowledged and lost.
async fn wait_for_new_topic(topic: &TopicContext<'_>, name: &str) -> Result<Topic, CommandError> {
    topic.execution.wait_for_barrier().await?;
    let state = topic.get_state();
    loop {
        let current = topic.cluster.wait_for_topic(name).await?;
        if !state.resources.deleted_ids.contains(&current.id) {
            return Ok(current);
        }
        topic.observe_wait(format!("the brokers to drop the old `{name}`"))?;
        tokio::time::sleep(METADATA_POLL_INTERVAL).await;
    }
}

/// Journals the outcome of a create whose intent has none. The topic is the tool's if it has never been written to, and
/// differs from the request only as the rehearsal's scratch topics did.
pub async fn resolve_pending_create(topic: &TopicContext<'_>, role: Role) -> Result<(), CommandError> {
    let (cluster, name, state) = (topic.cluster, topic.names.get_name(role), topic.get_state());
    let Some(instance) = state.get_instance(role).filter(|instance| instance.id.is_none()) else { return Ok(()) };
    topic.execution.wait_for_barrier().await?;
    let mut event = TopicEvent::Removed(role);
    if let Some(current) = cluster.describe_topic(name).await? {
        let (config, high_watermarks) =
            futures::try_join!(cluster.fetch_topic_config(name), cluster.fetch_high_watermarks(name))?;
        let is_as_requested = instance.requested_spec.as_ref().is_some_and(|spec| {
            spec.partitions == current.partition_count()
                && [Some(spec.replication_factor), state.config_plan.replication_factor]
                    .contains(&Some(current.replication_factor()))
                && spec.list_adjusted_keys(&config.overrides).is_subset(&state.config_plan.adjusted_keys)
        });
        if is_as_requested && high_watermarks.values().all(|&offset| offset == 0) {
            event = TopicEvent::Created { role, id: current.id };
        } else if name != topic.names.source {
            let note = format!(
                "`{name}` has records or configs that this migration did not give it, so it is treated as another client's topic, and is kept"
            );
            topic.execution.add_note(note).await?;
        }
    }
    topic.append_events([event]).await
}

/// The caller has just verified that nothing would be lost, and journals `Removed` after any clean-up.
/// `intent` is journalled with the delete's own.
pub async fn delete_topic(topic: &TopicContext<'_>, role: Role, mut intent: Vec<Event>) -> Result<(), CommandError> {
    intent.extend(topic.wrap_events([TopicEvent::Deleting(role)]));
    send_irreversible_request(topic, role, intent, async |broker, current| broker.delete_topic(current).await).await
}
