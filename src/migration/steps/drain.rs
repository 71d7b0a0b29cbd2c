//! `drain`: waits until every group has read the source up to its final end offsets.

use tokio::time::Instant;

use super::shared::{fencing, groups};
use super::{Progress, TopicContext};
use crate::applications::drain::{LagProbe, count_offsets};
use crate::applications::sleep_with_backoff;
use crate::error::CommandError;
use crate::format::{format_count, format_truncated_list};
use crate::inspect::{GroupSnapshot, TopicGroup};
use crate::migration::model::Role;

struct LaggingGroup {
    group: TopicGroup,
    unread_count: u64,
    has_uncommitted_partition: bool,
}

pub async fn wait_for_drain(topic: &TopicContext<'_>, skips_idle_groups: bool) -> Result<(), CommandError> {
    let (source, start) = (&topic.names.source, Instant::now());
    let final_offsets = fencing::get_final_offsets(topic, Role::Source)?;
    let open_probe = async { Ok(LagProbe::new(topic.cluster, source, &final_offsets).await?) };
    let (mut snapshot, mut probe) = futures::try_join!(groups::discover_groups(topic), open_probe)?;
    loop {
        let mut lagging = Vec::new();
        for group in snapshot.list_topic_groups(source) {
            if topic.plan.groups.ignores(group.name()) || (skips_idle_groups && group.is_idle()) {
                continue;
            }
            let unread = probe.fetch_unread_ranges(&group.commits).await?;
            if !unread.is_empty() {
                let has_uncommitted_partition = unread.keys().any(|partition| !group.commits.contains_key(partition));
                lagging.push(LaggingGroup { group, unread_count: count_offsets(&unread), has_uncommitted_partition });
            }
        }
        topic.execution.listener.report_progress(Progress::Lag(lagging.iter().map(|group| group.unread_count).sum()));
        if lagging.is_empty() {
            topic.lag_probe.replace(Some(probe));
            return Ok(());
        }
        topic.observe_wait(format!(
            "group {} to drain `{source}`",
            format_truncated_list(lagging.iter().map(describe_lag))
        ))?;
        sleep_with_backoff(start).await;
        let names = lagging.into_iter().map(|lagging| lagging.group.group.name).collect();
        (snapshot, ()) =
            futures::try_join!(GroupSnapshot::fetch(topic.cluster, &names), probe.refresh_log_start_offsets())?;
    }
}

fn describe_lag(LaggingGroup { group, unread_count, has_uncommitted_partition }: &LaggingGroup) -> String {
    let cause = match (group.is_idle(), has_uncommitted_partition) {
        (true, _) => ", no running member",
        (false, true) => ", some in partitions it has not committed on",
        (false, false) => "",
    };
    format!("`{}` ({} unread{cause})", group.name(), format_count(*unread_count))
}
