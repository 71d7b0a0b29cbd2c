//! The last checks before a step stops or moves applications. Before a pause, this also starts the clients that the pause
//! needs, so that none can fail or take time inside it.

use tokio::time::Instant;

use super::shared::{copy_subscribers, offset_commit};
use super::{TopicContext, create, rehearsal, run_for_each};
use crate::error::CommandError;
use crate::migration::model::Role;
use crate::migration::planner::Preparation;
use crate::migration::queries::source_changes::{verify_source_config, verify_source_replicas};

pub async fn prepare_step(preparation: Preparation, topics: &[&TopicContext<'_>]) -> Result<(), CommandError> {
    if preparation.starts_pause {
        wait_for_mutation_quota(topics).await;
    }
    run_for_each(topics, |topic| prepare_topic(preparation, topic)).await?;
    if preparation.starts_pause {
        topics[0].execution.wait_for_barrier().await?;
    }
    Ok(())
}

async fn prepare_topic(preparation: Preparation, topic: &TopicContext<'_>) -> Result<(), CommandError> {
    if preparation.verifies_source {
        let lookup = topic.lookup();
        verify_source_replicas(&lookup, &lookup.require_topic(Role::Source).await?)?;
        futures::try_join!(copy_subscribers::check_all_groups(topic), verify_source_config(&lookup))?;
    }
    if preparation.copies_acls {
        create::copy_acls(topic).await?;
    }
    if preparation.initializes_transactions {
        offset_commit::prepare_committer(topic).await?;
    }
    Ok(())
}

/// The pause would otherwise wait for the quota that the dry run and the rehearsal have used.
async fn wait_for_mutation_quota(topics: &[&TopicContext<'_>]) {
    let execution = topics[0].execution;
    let refill_time =
        execution.cluster.get_mutation_quota().get_refill_time(rehearsal::count_deleted_partitions(topics));
    if let Some(time) = refill_time.filter(|&time| time > Instant::now()) {
        execution.waits.report_wait("the partition mutation quota to refill".into());
        tokio::time::sleep_until(time).await;
    }
}
