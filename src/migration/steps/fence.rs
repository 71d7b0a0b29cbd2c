//! `fence`: waits until producers have left the sources, rejects further writes, and reads the final end offsets.

use super::shared::fencing;
use super::{StepOutcome, TopicContext, run_for_each, run_to_completion};
use crate::applications::quiescence::wait_for_quiescence;
use crate::error::CommandError;
use crate::migration::model::Role;

pub async fn fence_sources(topics: &[&TopicContext<'_>]) -> Result<StepOutcome, CommandError> {
    // A send to a fenced topic fails, so no topic is fenced while any producer is still running.
    run_for_each(topics, async |topic| {
        let lookup = topic.lookup();
        let quiescence =
            wait_for_quiescence(topic.cluster, &topic.names.source, topic.get_quiet(), topic.wait_observer());
        futures::try_join!(lookup.require_topic(Role::Source), quiescence).map(drop)
    })
    .await?;
    run_to_completion(topics, fence_source).await
}

async fn fence_source(topic: &TopicContext<'_>) -> Result<(), CommandError> {
    let result = fencing::fence_and_read_final_offsets(topic, Role::Source).await;
    // Without a pause to abort, nothing else would let an open transaction continue.
    if result.is_err() && !topic.get_state().migration.is_paused() {
        fencing::remove_fence(topic, Role::Source).await?;
    }
    result.map(drop)
}
