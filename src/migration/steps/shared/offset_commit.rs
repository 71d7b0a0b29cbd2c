//! Commits offsets for groups of every type, running or not.

use std::collections::BTreeMap;

use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::groups;
use crate::applications::offsets::{CommitOutcome, OffsetUpdate};
use crate::error::{CommandError, ErrorCode};
use crate::kafka::{CommitMetadata, CommittedOffsets, TransactionalCommitter};
use crate::migration::steps::{ExecutionContext, TopicContext};

const CONCURRENT_COMMITS: usize = 32;

/// `offsets` are by group.
pub async fn commit_offsets(
    topic: &TopicContext<'_>,
    topic_name: &str,
    offsets: &BTreeMap<String, CommittedOffsets>,
) -> Result<(), CommandError> {
    commit_offsets_with_metadata(topic, topic_name, offsets, &BTreeMap::new()).await
}

pub async fn commit_offsets_with_metadata(
    topic: &TopicContext<'_>,
    topic_name: &str,
    offsets: &BTreeMap<String, CommittedOffsets>,
    metadata: &BTreeMap<String, CommitMetadata>,
) -> Result<(), CommandError> {
    let execution = topic.execution;
    let (cluster, no_metadata) = (execution.authorize_change().await?, &CommitMetadata::new());
    let commits = offsets.iter().filter(|(_, offsets)| !offsets.is_empty()).map(|(group, offsets)| {
        let update =
            OffsetUpdate { group, topic: topic_name, offsets, metadata: metadata.get(group).unwrap_or(no_metadata) };
        update.commit_if_empty(cluster).map_ok(move |outcome| (update, outcome))
    });
    let outcomes: Vec<_> = stream::iter(commits).buffered(CONCURRENT_COMMITS).try_collect().await?;
    for (update, outcome) in outcomes {
        match outcome {
            CommitOutcome::Committed => {}
            CommitOutcome::HasMembers => commit_in_transaction(execution, update).await?,
            CommitOutcome::HasShareMembers => skip_running_share_group(topic, update).await?,
        }
    }
    Ok(())
}

/// A share group that is left without offsets on a new topic could skip records, so that needs `groups.ignore`.
async fn skip_running_share_group(topic: &TopicContext<'_>, update: OffsetUpdate<'_>) -> Result<(), CommandError> {
    let OffsetUpdate { group, topic: name, .. } = update;
    let message = format!("share group `{group}` has members, so Kafka does not let its offsets on `{name}` be set");
    let is_unchanged_source = name == topic.names.source && !topic.get_state().migration.is_committed;
    if is_unchanged_source || topic.plan.groups.ignores(group) {
        return topic
            .execution
            .add_note(format!("{message}; where it has none, `share.auto.offset.reset` applies"))
            .await;
    }
    Err(CommandError::refused(ErrorCode::ShareGroupRunning, message)
        .with_next("stop all its members, then run the same command again"))
}

pub async fn commit_in_transaction(
    execution: &ExecutionContext<'_>,
    update: OffsetUpdate<'_>,
) -> Result<(), CommandError> {
    let mut cached = execution.committer.lock().await;
    let mut committer = open_committer(execution, cached.take(), update.group).await?;
    update.commit_in_transaction(execution.authorize_change().await?, &mut committer).await?;
    // After a failure it is dropped, and the next one fences its transaction.
    *cached = Some(committer);
    Ok(())
}

/// A group that will still have members when its offsets are set.
pub async fn find_group_needing_transaction(topic: &TopicContext<'_>) -> Result<Option<String>, CommandError> {
    let source = &topic.names.source;
    let are_all_running = topic.get_state().sets_offsets_of_running_groups();
    let mut groups = groups::discover_groups(topic).await?.list_topic_groups(source).into_iter();
    Ok(groups
        .find(|group| group.needs_transaction(source, are_all_running || topic.plan.groups.ignores(group.name())))
        .map(|group| group.group.name))
}

/// Initializes the transactional ID before the pause, if it will be needed.
pub async fn prepare_committer(topic: &TopicContext<'_>) -> Result<(), CommandError> {
    if let Some(group) = find_group_needing_transaction(topic).await? {
        let mut cached = topic.execution.committer.lock().await;
        *cached = Some(open_committer(topic.execution, cached.take(), &group).await?);
    }
    Ok(())
}

async fn open_committer(
    execution: &ExecutionContext<'_>,
    cached: Option<TransactionalCommitter>,
    group: &str,
) -> Result<TransactionalCommitter, CommandError> {
    if let Some(committer) = cached {
        return Ok(committer);
    }
    let result =
        TransactionalCommitter::open(execution.authorize_change().await?, &execution.shared_names.transactional_id)
            .await;
    result.map_err(|error| {
        CommandError::from(error).with_next(format!(
            "group `{group}` has members, so only a transaction can set its offsets: allow that, or stop them all"
        ))
    })
}
