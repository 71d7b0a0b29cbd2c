//! `stop-consumers`: a consumer that runs through a recreation keeps its old positions, and skips records.

use super::shared::groups;
use super::{StepOutcome, TopicContext, hook, run_for_each};
use crate::error::CommandError;
use crate::migration::model::{Step, TopicSide};

pub async fn stop_consumers(
    topics: &[&TopicContext<'_>],
    side: TopicSide,
    finds_groups_first: bool,
) -> Result<StepOutcome, CommandError> {
    if finds_groups_first {
        run_for_each(topics, async |topic| groups::discover_groups(topic).await.map(drop)).await?;
    }
    hook::run_hook_step(topics, Step::StopConsumers, side).await?;
    run_for_each(topics, async |topic| {
        let snapshot = groups::discover_groups(topic).await?;
        groups::wait_until_unassigned(topic, snapshot, &topic.names.list_names_on(TopicSide::Both)).await
    })
    .await
}
