//! `retire`: deletes the retained topic, after verifying that this loses nothing.

use super::TopicContext;
use super::shared::{fencing, groups, rollback_offsets, topics};
use crate::error::{CommandError, ErrorCode};
use crate::inspect::GroupSnapshot;
use crate::kafka::ignore_denied;
use crate::migration::model::{Operation, Role, TopicEvent};
use crate::migration::queries::duplicates::count_duplicates;
use crate::migration::queries::retirement::{RetirementCheck, check_retirement};

pub async fn retire_topic(topic: &TopicContext<'_>) -> Result<(), CommandError> {
    let (execution, state) = (topic.execution, topic.get_state());
    let (role, operation) = (state.get_retained_role(), state.migration.operation);
    let name = topic.names.get_name(role);
    topics::resolve_pending_create(topic, role).await?;
    if topic.lookup().has_topic(role).await? {
        prepare_deletion(topic, role, operation).await?;
        let check = check_retirement(&topic.lookup(), operation).await?;
        match delete_unless_blocked(topic, role, operation, check).await? {
            // The applications are on the active topic, and `finish` can delete this one later.
            Some(blocker) if operation != Operation::Finish => {
                return execution.add_note(format!("`{name}` was kept: {}", blocker.message)).await;
            }
            Some(blocker) => return Err(blocker),
            None => {}
        }
    }
    // The ACL fence stays until no broker can accept a write for the name.
    execution.wait_for_barrier().await?;
    fencing::remove_acl_fence(topic, role).await?;
    let granted_acls = &state.resources.granted_acls;
    if role == Role::Target
        && ignore_denied(execution.authorize_change().await?.delete_acls(granted_acls).await)?.is_none()
    {
        execution.add_note(format!("this principal may not delete ACLs, so any on `{name}` remain")).await?;
    }
    topic.append_events([TopicEvent::Removed(role)]).await
}

async fn prepare_deletion(topic: &TopicContext<'_>, role: Role, operation: Operation) -> Result<(), CommandError> {
    let name = topic.names.get_name(role);
    if operation == Operation::Rollback && role == Role::Target {
        // A Java consumer that is still subscribed would create it again.
        groups::wait_until_unassigned(topic, groups::discover_groups(topic).await?, &[name]).await?;
        rollback_offsets::count_redelivered_history(topic).await?;
    }
    if role != Role::Staging && !fencing::is_fence_active(topic, role).await? {
        let note =
            format!("another client had removed the fence of `{name}`; it was applied again before the last check");
        topic.execution.add_note(note).await?;
        fencing::apply_fence(topic, role).await?;
    }
    // Deleting the topic also deletes the commits that show who read it.
    let lookup = topic.lookup();
    let snapshot = GroupSnapshot::fetch(topic.cluster, &lookup.state.groups.names).await?;
    topic.append_events(count_duplicates(&lookup, &snapshot).await?).await
}

/// Returns the reason if the topic was not deleted.
async fn delete_unless_blocked(
    topic: &TopicContext<'_>,
    role: Role,
    operation: Operation,
    RetirementCheck { blockers, skipped_counts }: RetirementCheck,
) -> Result<Option<CommandError>, CommandError> {
    if let Some(blocker) = blockers.into_iter().next() {
        return Ok(Some(blocker));
    }
    let skipped =
        skipped_counts.into_iter().filter(|_| operation == Operation::Finish).map(|(group, skipped_record_count)| {
            TopicEvent::OffsetsTranslated { group, offsets: None, redelivered_record_count: 0, skipped_record_count }
        });
    match topics::delete_topic(topic, role, topic.wrap_events(skipped)).await {
        Err(error) if error.code == ErrorCode::DeletesDisabled => {
            topic.append_events([TopicEvent::DeleteCancelled(role)]).await.map(|()| Some(error))
        }
        result => result.map(|()| None),
    }
}
