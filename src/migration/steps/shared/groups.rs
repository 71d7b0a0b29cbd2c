//! Finds a topic's groups, waits for their members to leave, and commits the offsets that they lack.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::offset_commit::commit_offsets;
use crate::applications::drain::find_first_records;
use crate::applications::sleep_with_backoff;
use crate::error::{CommandError, ErrorCode};
use crate::format::format_truncated_list;
use crate::inspect::{GroupSnapshot, TopicGroup};
use crate::kafka::{CommittedOffsets, EndOffsets, LogStartOffsets, Offsets};
use crate::migration::model::{Role, TopicEvent};
use crate::migration::queries::groups::select_moved_groups;
use crate::migration::steps::TopicContext;
use crate::plan::Plan;

/// Returns every group in the cluster. Those on the topic are journalled, since one that has committed nothing cannot be
/// found once it has stopped.
pub async fn discover_groups(topic: &TopicContext<'_>) -> Result<GroupSnapshot, CommandError> {
    let state = topic.get_state();
    let snapshot = GroupSnapshot::fetch_all_with_expected_groups(topic.cluster, &state.groups.names).await?;
    let mut groups = snapshot.list_topic_groups(&topic.names.source);
    if state.rollback_mode.is_some() {
        groups.extend(snapshot.list_topic_groups(&topic.names.target));
    }
    let new_names = &select_moved_groups(topic.plan, &groups) - &state.groups.names;
    if !new_names.is_empty() {
        topic.append_events([TopicEvent::GroupsFound(new_names)]).await?;
    }
    Ok(snapshot)
}

/// The groups that may be reading `topic_name` now, other than ignored ones.
pub fn list_running_groups(plan: &Plan, snapshot: &GroupSnapshot, topic_name: &str) -> Vec<TopicGroup> {
    let mut groups = snapshot.list_topic_groups(topic_name);
    groups.retain(|group| !plan.groups.ignores(group.name()) && group.is_running());
    groups
}

pub fn describe_members(group: &TopicGroup) -> String {
    let members = BTreeSet::from_iter(
        group.members_on_topic.iter().map(|member| format!("{} on {}", member.client_id, member.host)),
    );
    match members.is_empty() {
        true => format!("`{}`", group.name()),
        false => format!("`{}` ({})", group.name(), format_truncated_list(members)),
    }
}

/// Waits until none of the groups in `snapshot` has a member on any of `topic_names`.
pub async fn wait_until_unassigned(
    topic: &TopicContext<'_>,
    mut snapshot: GroupSnapshot,
    topic_names: &[&str],
) -> Result<(), CommandError> {
    let start = Instant::now();
    loop {
        let groups = topic_names.iter().flat_map(|name| list_running_groups(topic.plan, &snapshot, name));
        let running = BTreeMap::from_iter(groups.map(|group| (group.name().to_owned(), describe_members(&group))));
        if running.is_empty() {
            return Ok(());
        }
        let (groups, names) = (format_truncated_list(running.values()), topic_names.join("` and `"));
        topic.observe_wait(format!("the consumers of group {groups} to leave `{names}`"))?;
        sleep_with_backoff(start).await;
        snapshot = GroupSnapshot::fetch(topic.cluster, &running.into_keys().collect()).await?;
    }
}

/// For every partition of the active topic. A partition that stale metadata omitted would get no offset.
pub async fn fetch_all_log_start_offsets(topic: &TopicContext<'_>) -> Result<LogStartOffsets, CommandError> {
    let (state, start) = (topic.get_state(), Instant::now());
    let name = topic.names.get_name(state.get_active_role());
    loop {
        let offsets = topic.cluster.fetch_log_start_offsets(name).await?;
        if offsets.len() >= state.get_active_partition_count().get() as usize {
            return Ok(offsets);
        }
        topic.observe_wait(format!("the brokers to list every partition of `{name}`"))?;
        sleep_with_backoff(start).await;
    }
}

/// For each group, the log start offset of every source partition on which it has no commit.
async fn find_uncommitted_partitions(
    topic: &TopicContext<'_>,
    log_start_offsets: LogStartOffsets,
) -> Result<BTreeMap<String, CommittedOffsets>, CommandError> {
    let groups = topic.cluster.fetch_groups(&topic.get_state().groups.names).await?.into_iter();
    let uncommitted = groups.map(|(group, mut offsets)| {
        (
            group.name,
            select_uncommitted(&offsets.remove(&topic.names.source).unwrap_or_default().commits, &log_start_offsets),
        )
    });
    Ok(uncommitted.collect())
}

/// The entries of `offsets` whose partitions are not in `committed`.
pub fn select_uncommitted<Kind>(committed: &CommittedOffsets, offsets: &Offsets<Kind>) -> CommittedOffsets {
    let uncommitted = offsets.iter().filter(|(partition, _)| !committed.contains_key(partition));
    uncommitted.map(|(&partition, &offset)| (partition, offset)).collect()
}

/// For a source that has grown. Its old partitions keep their commits.
pub async fn commit_added_partitions(topic: &TopicContext<'_>) -> Result<(), CommandError> {
    let offsets = find_uncommitted_partitions(topic, fetch_all_log_start_offsets(topic).await?).await?;
    commit_offsets(topic, &topic.names.source, &offsets).await
}

/// Runs before the source's consumers are restarted. With `auto.offset.reset=latest`, a group has no commit on a
/// partition that has never had a record, and would skip what is written there while it is stopped.
pub async fn commit_empty_partitions(topic: &TopicContext<'_>) -> Result<(), CommandError> {
    let (cluster, source) = (topic.cluster, &topic.names.source);
    if !topic.lookup().has_topic(Role::Source).await? {
        return Ok(());
    }
    let mut by_group = find_uncommitted_partitions(topic, cluster.fetch_log_start_offsets(source).await?).await?;
    let candidates: CommittedOffsets =
        by_group.values().flat_map(|offsets| offsets.iter().map(|(&partition, &offset)| (partition, offset))).collect();
    // A record that arrived after the groups were drained and stopped has been offered to none of them.
    let state = topic.get_state();
    let end_offsets = match &state.source_final_offsets {
        Some(offsets) if state.migration.applications.consumers.is_stopped => offsets.clone(),
        _ => cluster.fetch_last_stable_offsets(source).await?,
    };
    let mut ranges = candidates.ranges_to(&end_offsets);
    ranges.retain(|partition, _| candidates.contains_key(partition));
    // Offsets alone cannot show it, since a partition may have only transaction markers.
    let non_empty = find_first_records(cluster, source, ranges).await?;
    by_group.values_mut().for_each(|offsets| offsets.retain(|partition, _| !non_empty.contains_key(partition)));
    commit_offsets(topic, source, &by_group).await
}

/// For a restart of consumers that are running, and whose partitions can receive their first records at any time.
pub async fn commit_before_restart(topic: &TopicContext<'_>) -> Result<(), CommandError> {
    let (cluster, source, start) = (topic.cluster, &topic.names.source, Instant::now());
    loop {
        commit_empty_partitions(topic).await?;
        let names = &topic.get_state().groups.names;
        let (snapshot, log_start_offsets, high_watermarks) = futures::try_join!(
            GroupSnapshot::fetch(cluster, names),
            cluster.fetch_log_start_offsets(source),
            cluster.fetch_high_watermarks(source)
        )?;
        let running = list_running_groups(topic.plan, &snapshot, source);
        // Only the member knows its position in a partition that has records.
        let uncommitted =
            running.iter().filter(|group| !select_uncommitted(&group.commits, &log_start_offsets).is_empty());
        let uncommitted = format_truncated_list(uncommitted.map(|group| format!("`{}`", group.name())));
        if uncommitted.is_empty() || topic.plan.accepts(ErrorCode::GroupUncommitted) {
            let counts = running
                .iter()
                .filter_map(|group| count_overwritten_records(group, &log_start_offsets, &high_watermarks));
            counts.for_each(|event| topic.defer_event(event));
            return Ok(());
        }
        topic
            .observe_wait(format!("group {uncommitted} to commit on every partition of `{source}` that has records"))?;
        sleep_with_backoff(start).await;
    }
}

/// A commit at the log start offset may have replaced the member's own, if the partition received its first records
/// meanwhile. Kafka has no conditional commit, and an idle member does not commit again, so this is an upper bound.
fn count_overwritten_records(
    group: &TopicGroup,
    log_start_offsets: &LogStartOffsets,
    high_watermarks: &EndOffsets,
) -> Option<TopicEvent> {
    let at_start = log_start_offsets.iter().filter(|&(partition, offset)| group.commits.get(partition) == Some(offset));
    let record_count =
        at_start.map(|(&partition, &offset)| high_watermarks.get_offset(partition).abs_diff(offset)).sum();
    (record_count > 0).then(|| TopicEvent::DuplicatesCounted {
        group: group.name().into(),
        role: Role::Source,
        record_count,
    })
}
