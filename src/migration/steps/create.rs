//! `create-target` and `create`.

use super::TopicContext;
use super::shared::{name_conflict, topics};
use crate::applications::acl_copy;
use crate::error::{CommandError, ErrorCode};
use crate::format::format_truncated_list;
use crate::kafka::Permission;
use crate::migration::model::{CopyConfig, Role, TopicEvent, TopicSpec};

pub async fn create_target(topic: &TopicContext<'_>, is_copy_destination: bool) -> Result<(), CommandError> {
    let state = topic.get_state();
    let spec = state.get_target_spec(topic.plan);
    let spec = if is_copy_destination { spec.with_changes(&state.config_plan.target.changes) } else { spec };
    topics::create_new_name(topic, Role::Target, spec).await?;
    copy_acls(topic).await
}

/// It runs again before applications are moved, which may be days later. The source must not be fenced.
pub async fn copy_acls(topic: &TopicContext<'_>) -> Result<(), CommandError> {
    let mut missing = acl_copy::fetch_uncovered_acls(topic.cluster, &topic.names.source, &topic.names.target).await?;
    // By now a Deny may be meant to keep producers off the old name.
    let has_moved_consumers = topic.get_state().migration.applications.consumers.is_affected();
    let omitted =
        format_truncated_list(missing.extract_if(.., |acl| has_moved_consumers && acl.permission == Permission::Deny));
    if !omitted.is_empty() {
        let note = format!(
            "these ACLs were added too late to be copied; add them if they are meant for the new name: {omitted}"
        );
        topic.execution.add_note(note).await?;
    }
    if !missing.is_empty() {
        topic.append_events([TopicEvent::GrantingAcls(missing.clone())]).await?;
        topic.execution.authorize_change().await?.create_acls(&missing).await?;
    }
    Ok(())
}

/// Creates the source's name again, after deleting any topic that took it first.
pub async fn recreate_topic(topic: &TopicContext<'_>) -> Result<(), CommandError> {
    loop {
        if topic.get_state().has_instance(Role::Conflicting) {
            name_conflict::reclaim_name(topic).await?;
        }
        let state = topic.get_state();
        let role = state.get_active_role();
        let create = async |spec: &TopicSpec, copy_config: &CopyConfig| {
            topics::create_topic(topic, role, state.build_recreated_spec(spec, &copy_config.changes)).await
        };
        let (planned, config_plan) = (state.get_target_spec(topic.plan), &state.config_plan);
        let conflicting = match role {
            Role::Rebuilt => match create(&state.get_source_spec(), &config_plan.source).await {
                // The plan's `[target]` is how an operator fixes a create that the broker refuses.
                Err(error) if error.code == ErrorCode::CreateRefused && !error.is_transient => {
                    create(&TopicSpec { partitions: state.source.partitions, ..planned }, &config_plan.target).await?
                }
                result => result?,
            },
            _ => create(&planned, &config_plan.target).await?,
        };
        match conflicting {
            Some(conflicting) => {
                topic.append_events([name_conflict::mark_for_deletion(topic, conflicting.id)?]).await?
            }
            None => return Ok(()),
        }
    }
}
