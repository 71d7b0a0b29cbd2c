//! The part of the snapshot that is not about the source itself: broker config, other topics, and offsets by timestamp.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::time::Duration;

use tokio::time::Instant;

use futures::future::try_join_all;

use super::retention::Retention;
use crate::inspect::{GroupSnapshot, Sample, TopicGroup};
use crate::kafka::{Cluster, Config, Error, Positions, ignore_denied};
use crate::plan::Plan;
use crate::runtime::get_time_ms;

/// A group is far behind if it has unread records older than this.
pub const MAX_LAG_AGE: Duration = Duration::from_secs(60);
/// A little more than the 5 s at which clients commit by default.
const COMMIT_INTERVAL: Duration = Duration::from_secs(6);
/// Polling for commits ends if the topic receives no write for this long.
const IDLE_TOPIC_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Default)]
pub struct Context {
    /// One broker's config. `None` if DescribeConfigs on the cluster is denied.
    pub broker: Option<Config>,
    pub topic_names: BTreeSet<String>,
    /// The partition counts of the other topics that the source's groups read.
    pub other_partition_counts: BTreeMap<String, NonZeroU32>,
    /// The offset of each partition's first record newer than [`MAX_LAG_AGE`].
    pub recent_start_offsets: Positions,
    /// The offset of each partition's first record within the target's `retention.ms`, if it has one.
    pub retained: Option<Positions>,
    /// Groups that have no members, and whose committed offsets changed during polling.
    pub memberless_groups: BTreeSet<String>,
}

impl Context {
    pub async fn fetch(
        cluster: &Cluster,
        plan: &Plan,
        config: &Config,
        topic_groups: &[TopicGroup],
        sample: &Sample,
    ) -> Result<Self, Error> {
        let (topic, now_ms) = (&plan.topic, get_time_ms());
        let other_topics: BTreeSet<_> = topic_groups.iter().flat_map(|group| &group.other_topics).collect();
        let broker = async { ignore_denied(cluster.fetch_broker_config().await) };
        let (broker, topic_names, other_topics, recent_start_offsets) = futures::try_join!(
            broker,
            cluster.list_topics(),
            try_join_all(other_topics.into_iter().map(async |name| ignore_denied(cluster.describe_topic(name).await))),
            cluster.fetch_offsets_for_timestamp(topic, now_ms - MAX_LAG_AGE.as_millis() as i64),
        )?;
        let retained = match Retention::from_plan(plan, config, broker.as_ref()).ms {
            Some(ms) if plan.strategy.copies_history() => {
                Some(cluster.fetch_offsets_for_timestamp(topic, now_ms.saturating_sub_unsigned(ms)).await?)
            }
            _ => None,
        };
        let other_partition_counts =
            other_topics.into_iter().flatten().flatten().map(|other| (other.name.clone(), other.partition_count()));
        let mut context = Self {
            broker,
            topic_names,
            other_partition_counts: other_partition_counts.collect(),
            recent_start_offsets,
            retained,
            memberless_groups: BTreeSet::new(),
        };
        context.detect_memberless_groups(cluster, plan, topic_groups, sample).await?;
        Ok(context)
    }

    /// Consumers that use `assign()` commit without joining, so only a change of their commits distinguishes them from
    /// a stopped group. Polls only if the topic has recent writes, and only groups near the log end.
    async fn detect_memberless_groups(
        &mut self,
        cluster: &Cluster,
        plan: &Plan,
        topic_groups: &[TopicGroup],
        sample: &Sample,
    ) -> Result<(), Error> {
        let is_near_log_end = |group: &TopicGroup| {
            let has_read = group
                .commits
                .iter()
                .any(|(partition, commit)| *commit > sample.log_start_offsets.get_offset(*partition));
            has_read && self.count_old_unread(group, sample) <= sample.end_offsets.len() as u64
        };
        let candidates = topic_groups
            .iter()
            .filter(|group| group.is_idle() && !plan.groups.ignores(group.name()) && is_near_log_end(group));
        let mut candidates: BTreeMap<_, _> =
            candidates.map(|group| (group.name().to_owned(), &group.commits)).collect();
        let has_recent_write = sample.timestamp_range.is_some_and(|(_, newest)| {
            sample.started_ms.saturating_sub(newest) < 2 * IDLE_TOPIC_TIMEOUT.as_millis() as i64
        });
        let (started, mut timeout) = (Instant::now(), IDLE_TOPIC_TIMEOUT);
        while has_recent_write && !candidates.is_empty() && started.elapsed() < timeout {
            tokio::time::sleep(POLL_INTERVAL).await;
            let names = candidates.keys().cloned().collect();
            let (high_watermarks, group_snapshot) =
                futures::try_join!(cluster.fetch_high_watermarks(&plan.topic), GroupSnapshot::fetch(cluster, &names))?;
            if high_watermarks != sample.end_offsets {
                timeout = COMMIT_INTERVAL;
            }
            for current in group_snapshot.list_topic_groups(&plan.topic) {
                if candidates.get(current.name()).is_some_and(|before| **before != current.commits) {
                    candidates.remove(current.name());
                    self.memberless_groups.insert(current.name().to_owned());
                }
            }
        }
        Ok(())
    }

    /// The offsets that a group has not read although they are older than [`MAX_LAG_AGE`].
    pub fn count_old_unread(&self, group: &TopicGroup, sample: &Sample) -> u64 {
        count_unread_before(&self.recent_start_offsets, group, sample)
    }
}

/// Counts a group's unread offsets below `limits`. A partition without a limit uses its high watermark.
pub fn count_unread_before(limits: &Positions, group: &TopicGroup, sample: &Sample) -> u64 {
    let limits =
        sample.end_offsets.iter().map(|(&partition, &end)| (partition, limits.get(&partition).copied().unwrap_or(end)));
    group.commits.clamp_to_log_start(&sample.log_start_offsets).distance_to(&limits.collect())
}
