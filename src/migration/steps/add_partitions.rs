//! `add-partitions`: the point of no return of `grow`. Keys move, so the topic is drained first.

use super::shared::{group_transfer, irreversible};
use super::{TopicContext, run_for_each, run_to_completion};
use crate::error::{CommandError, ErrorCode};
use crate::kafka::{ForwardingBroker, Topic};
use crate::migration::model::{Event, Role};
use crate::migration::planner::GroupTransfer;

pub async fn add_partitions(topics: &[&TopicContext<'_>], transfer: GroupTransfer) -> Result<(), CommandError> {
    irreversible::resolve_in_doubt_requests(topics).await?;
    run_for_each(topics, async |topic| {
        let is_committed = topic.get_state().migration.is_committed;
        if !is_committed || irreversible::is_change_pending(topic, Role::Source).await? {
            match group_transfer::verify_and_translate(topic, transfer).await {
                // A topic of the set has grown, so no rollback could end the pause, and growing deletes nothing.
                Err(error)
                    if is_committed
                        && matches!(
                            error.code,
                            ErrorCode::FenceLifted | ErrorCode::BrokenSeal | ErrorCode::CountChanged
                        ) =>
                {
                    let risk = "keys that were written to it during the pause may be out of order";
                    topic.execution.add_note(format!("{}; {risk}", error.message)).await?;
                }
                result => result?,
            }
        }
        Ok(())
    })
    .await?;
    run_to_completion(topics, grow_source).await.map(drop)
}

async fn grow_source(topic: &TopicContext<'_>) -> Result<(), CommandError> {
    let (source, expected_count) = (&topic.names.source, topic.plan.partitions);
    let request = async |broker: &ForwardingBroker, _: &Topic| broker.add_partitions(source, expected_count).await;
    irreversible::send_irreversible_request(topic, Role::Source, vec![Event::Committing], request).await?;
    topic.execution.wait_for_barrier().await?;
    match topic.lookup().require_topic(Role::Source).await?.partition_count() {
        count if count < expected_count => {
            Err(CommandError::failed(ErrorCode::BrokerLag, format!("`{source}` still shows {count} partitions")))
        }
        count if count > expected_count => {
            topic.execution.add_note(format!("another client has given `{source}` {count} partitions")).await
        }
        _ => Ok(()),
    }
}
