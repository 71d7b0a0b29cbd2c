//! `delete`: the point of no return of `recreate`. Every topic is verified before any is deleted.

use super::shared::{group_transfer, irreversible, topics};
use super::{TopicContext, run_for_each, run_to_completion};
use crate::error::CommandError;
use crate::migration::model::{Event, Role, TopicEvent};
use crate::migration::planner::GroupTransfer;

pub async fn delete_sources(topics: &[&TopicContext<'_>], transfer: GroupTransfer) -> Result<(), CommandError> {
    irreversible::resolve_in_doubt_requests(topics).await?;
    let remaining = Vec::from_iter(topics.iter().copied().filter(|topic| topic.get_state().has_instance(Role::Source)));
    run_for_each(&remaining, |topic| group_transfer::verify_and_translate(topic, transfer)).await?;
    run_for_each(&remaining, reserve_name).await?;
    run_to_completion(&remaining, delete_source).await.map(drop)
}

async fn reserve_name(topic: &TopicContext<'_>) -> Result<(), CommandError> {
    if let Some(fence) = topic.get_state().resources.acl_fences.get(&Role::Source) {
        fence.reserve_name(topic.execution.authorize_change().await?).await?;
    }
    Ok(())
}

async fn delete_source(topic: &TopicContext<'_>) -> Result<(), CommandError> {
    topics::delete_topic(topic, Role::Source, vec![Event::Committing]).await?;
    topic.defer_event(TopicEvent::Removed(Role::Source));
    Ok(())
}
