//! Stops the migration when a group reads the copy before the cutover, and journals its duplicates.
//!
//! With the classic group protocol a pattern stays in the client, so Kafka shows the subscription only
//! once the copy exists and the member has refreshed its metadata.

use std::time::Duration;

use super::groups;
use crate::error::{CommandError, ErrorCode};
use crate::format::format_truncated_list;
use crate::inspect::{GroupSnapshot, TopicGroup};
use crate::migration::model::Role;
use crate::migration::queries::TopicLookup;
use crate::migration::queries::duplicates::{count_duplicates, list_groups_on_copy};
use crate::migration::steps::TopicContext;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

fn list_blocking_groups(lookup: &TopicLookup, snapshot: &GroupSnapshot) -> Vec<TopicGroup> {
    // `set-offsets` overwrites a stopped group's commits on a new name, but not on staging.
    let is_staging = lookup.state.get_history_role() == Role::Staging;
    let mut groups = list_groups_on_copy(lookup, snapshot);
    groups.retain(|group| {
        !lookup.plan.groups.ignores(group.name()) && (is_staging || !group.members_on_topic.is_empty())
    });
    groups
}

/// Journals the duplicates so far, and fails if a group that is not ignored reads the copy.
pub async fn check_groups(topic: &TopicContext<'_>, snapshot: &GroupSnapshot) -> Result<(), CommandError> {
    let lookup = topic.lookup();
    let events = count_duplicates(&lookup, snapshot).await?;
    if !events.is_empty() {
        topic.append_events(events).await?;
    }
    let blocking = list_blocking_groups(&lookup, snapshot);
    if blocking.is_empty() {
        return Ok(());
    }
    let message = format!(
        "group {} reads the copy `{}`, probably through a pattern subscription, and so receives records twice; `cutover report` counts them",
        format_truncated_list(blocking.iter().map(groups::describe_members)),
        lookup.get_name(lookup.state.get_history_role())
    );
    Err(CommandError::refused(ErrorCode::GroupOnCopy, message)
        .with_next("narrow its subscription and delete its offsets there, or add it to `groups.ignore`"))
}

/// [`check_groups`] for every group in the cluster.
pub async fn check_all_groups(topic: &TopicContext<'_>) -> Result<(), CommandError> {
    if !topic.get_state().is_history_copied() {
        return Ok(());
    }
    check_groups(topic, &groups::discover_groups(topic).await?).await
}

/// Runs `copy`, and cancels it as soon as one of the source's groups subscribes to its destination.
pub async fn run_monitored<T>(
    topic: &TopicContext<'_>,
    copy: impl AsyncFn() -> Result<T, CommandError>,
) -> Result<T, CommandError> {
    loop {
        let snapshot = tokio::select! {
            biased;
            result = copy() => return result,
            snapshot = wait_for_subscriber(topic) => snapshot,
        };
        check_groups(topic, &snapshot).await?;
    }
}

async fn wait_for_subscriber(topic: &TopicContext<'_>) -> GroupSnapshot {
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let lookup = topic.lookup();
        // An error does not stop the copy: `check_all_groups` repeats the check before the pause, and fails on it.
        if let Ok(snapshot) = GroupSnapshot::fetch(topic.cluster, &lookup.state.groups.names).await
            && !list_blocking_groups(&lookup, &snapshot).is_empty()
        {
            return snapshot;
        }
    }
}
