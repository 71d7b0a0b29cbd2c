//! Applies, verifies and removes a topic's fence, of the kind that the plan has.

use crate::applications::acl_fence::AclFence;
use crate::applications::fence::ConfigFence;
use crate::applications::quiescence;
use crate::error::{CommandError, ErrorCode};
use crate::format::format_truncated_list;
use crate::kafka::{EndOffsets, RequestMode};
use crate::migration::model::{Role, Step, TopicEvent};
use crate::migration::steps::{TopicContext, reach_fault_point};
use crate::plan::Fence;

/// An ACL applies to a name, so the source's ACL fence covers every later topic of that name.
fn get_acl_role(topic: &TopicContext<'_>, role: Role) -> Role {
    if topic.names.get_name(role) == topic.names.source { Role::Source } else { role }
}

pub async fn apply_fence(topic: &TopicContext<'_>, role: Role) -> Result<(), CommandError> {
    match topic.plan.fence {
        Fence::None => Ok(()),
        Fence::Config => apply_config_fence(topic, role).await,
        Fence::Acl => apply_acl_fence(topic, get_acl_role(topic, role)).await,
    }
}

async fn apply_config_fence(topic: &TopicContext<'_>, role: Role) -> Result<(), CommandError> {
    let (name, state) = (topic.names.get_name(role), topic.get_state());
    let fence = state.config_plan.fence;
    if state.get_unfence_changes(role).is_none() {
        let unfence_changes = match role {
            Role::Source => fence.build_unfence_changes(&state.source.configs),
            _ => fence.build_unfence_changes(&topic.cluster.fetch_topic_config(name).await?.overrides),
        };
        topic.append_events([TopicEvent::Fencing { role, unfence_changes }]).await?;
    }
    let cluster = topic.execution.authorize_change().await?;
    reach_fault_point("sending", Step::Fence, 0);
    let deregistered_brokers =
        cluster.alter_topic_config(name, &fence.build_fence_changes(), RequestMode::Apply).await?;
    if !deregistered_brokers.is_empty() {
        let brokers = format_truncated_list(deregistered_brokers);
        topic.execution.add_note(format!(
            "broker {brokers} left the cluster as the fence was applied: if it is only suspended, it may fence `{name}` again when it resumes; `status` would show that"
        )).await?;
    }
    topic.execution.wait_for_barrier().await
}

async fn apply_acl_fence(topic: &TopicContext<'_>, role: Role) -> Result<(), CommandError> {
    let (name, state) = (topic.names.get_name(role), topic.get_state());
    if !state.resources.acl_fences.contains_key(&role) {
        let was_target_used = state.migration.applications_before_rollback.consumers.is_affected();
        let fence = match AclFence::prepare(topic.cluster, name, &topic.plan.producers, state.is_recreated()).await {
            // A new name that never got its ACLs has had no producers to fence.
            Err(error) if error.code == ErrorCode::AclFence && role == Role::Target && !was_target_used => {
                return Ok(());
            }
            result => result?,
        };
        topic.append_events([TopicEvent::FencingByAcl { role, fence }]).await?;
    }
    topic.get_state().resources.acl_fences[&role].create_acls(topic.execution.authorize_change().await?).await?;
    topic.execution.wait_for_barrier().await
}

/// The offsets are in the journal only after the next record.
pub async fn fence_and_read_final_offsets(topic: &TopicContext<'_>, role: Role) -> Result<EndOffsets, CommandError> {
    let name = topic.lookup().require_topic(role).await?.name;
    apply_fence(topic, role).await?;
    reach_fault_point("applied", Step::Fence, 0);
    let offsets = quiescence::wait_for_final_end_offsets(topic.cluster, &name, topic.wait_observer()).await?;
    topic.defer_event(TopicEvent::FinalOffsetsRead { role, offsets: offsets.clone() });
    Ok(offsets)
}

pub fn get_final_offsets(topic: &TopicContext<'_>, role: Role) -> Result<EndOffsets, CommandError> {
    topic.get_state().get_final_offsets(role).cloned().ok_or_else(|| {
        let message = format!("the journal has no final end offsets of `{}`", topic.names.get_name(role));
        CommandError::failed(ErrorCode::Internal, message)
    })
}

pub async fn is_fence_active(topic: &TopicContext<'_>, role: Role) -> Result<bool, CommandError> {
    match (topic.plan.fence, topic.get_state().resources.acl_fences.get(&get_acl_role(topic, role))) {
        (Fence::Config, _) => Ok(topic
            .get_state()
            .config_plan
            .fence
            .is_active(&topic.cluster.fetch_topic_config(topic.names.get_name(role)).await?.overrides)),
        (Fence::Acl, Some(fence)) => fence.is_active(topic.cluster).await,
        (Fence::Acl, None) | (Fence::None, _) => Ok(true),
    }
}

/// Fails unless the topic has the same ID, is still fenced, and still has its final end offsets.
pub async fn verify_fence(topic: &TopicContext<'_>, role: Role) -> Result<(), CommandError> {
    let lookup = topic.lookup();
    let (identity, is_active, offsets) =
        futures::join!(lookup.require_topic(role), is_fence_active(topic, role), verify_final_offsets(topic, role));
    identity?;
    if !is_active? {
        let message = format!("another client has removed the fence of `{}`", lookup.get_name(role));
        return Err(CommandError::refused(ErrorCode::FenceLifted, message).with_next(
            "pause the tool that manages the topic (see `managed_by` in the plan), then run the same command again",
        ));
    }
    offsets
}

/// Whether a record can be appended to a fenced topic.
pub fn can_append_while_fenced(topic: &TopicContext<'_>) -> bool {
    topic.plan.fence == Fence::None || topic.get_state().config_plan.fence == ConfigFence::SizeOnly
}

pub async fn verify_final_offsets(topic: &TopicContext<'_>, role: Role) -> Result<(), CommandError> {
    let (name, expected) = (topic.names.get_name(role), get_final_offsets(topic, role)?);
    let log_end_offsets = topic.cluster.fetch_log_end_offsets(name).await?;
    if log_end_offsets == expected {
        return Ok(());
    }
    let changed = log_end_offsets.iter().filter(|&(partition, offset)| expected.get(partition) != Some(offset));
    let partitions = format_truncated_list(changed.map(|(partition, _)| partition));
    let message =
        format!("`{name}` has been written to since its final end offsets were read (partition {partitions})");
    Err(CommandError::refused(ErrorCode::BrokenSeal, message)
        .with_next("find and stop that producer, then run the same command again"))
}

/// Removes any fence that the journal has for `role`. Another topic that has taken the name is not changed.
pub async fn remove_fence(topic: &TopicContext<'_>, role: Role) -> Result<(), CommandError> {
    let lookup = topic.lookup();
    if let Some(changes) = lookup.state.get_unfence_changes(role)
        && lookup.has_topic(role).await?
    {
        let cluster = topic.execution.authorize_change().await?;
        cluster.alter_topic_config(lookup.get_name(role), changes, RequestMode::Apply).await?;
        topic.execution.wait_for_barrier().await?;
    }
    remove_acl_fence(topic, role).await?;
    topic.append_events([TopicEvent::Unfenced(role)]).await
}

pub async fn remove_acl_fence(topic: &TopicContext<'_>, role: Role) -> Result<(), CommandError> {
    let state = topic.get_state();
    let Some(fence) = state.resources.acl_fences.get(&role) else { return Ok(()) };
    fence.delete_acls(topic.execution.authorize_change().await?).await?;
    topic.append_events([TopicEvent::Unfenced(role)]).await
}
