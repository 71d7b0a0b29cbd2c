//! The description of a live topic that `inspect`, `size` and `init` use.

use std::time::Duration;

use serde::Serialize;

use super::{Sample, TopicGroup, fetch_topic_groups, sample_topic};
use crate::error::{CommandError, ErrorCode};
use crate::format::format_truncated_list;
use crate::kafka::{Cluster, ClusterInfo, Config, Member, Membership, Topic};

/// How the names of Kafka's console consumers start. Each run leaves a group behind.
pub const CONSOLE_GROUP_PREFIX: &str = "console-consumer-";
/// How the groups of Kafka Connect's sinks are named, unless configured otherwise.
pub const CONNECT_GROUP_PREFIX: &str = "connect-";

#[derive(Debug)]
pub struct TopicSummary {
    pub cluster: ClusterInfo,
    pub topic: Topic,
    pub config: Config,
    pub sample: Sample,
    pub groups: Vec<GroupSummary>,
}

#[derive(Debug, Clone, Serialize)]
pub struct GroupSummary {
    pub name: String,
    /// Absent for a group whose members cannot be seen.
    pub members: Option<u64>,
    /// Members that hold no partition of this topic with records in it.
    pub idle_members: u64,
    /// In offsets, which transaction markers and compaction make more than the records.
    pub lag: u64,
}

pub async fn fetch_topic_summary(
    cluster: &Cluster,
    name: &str,
    budget: Duration,
) -> Result<TopicSummary, CommandError> {
    let Some(topic) = cluster.describe_topic(name).await? else {
        let names = cluster.list_topics().await?;
        let next = match crate::format::find_nearest(name, names.iter().map(String::as_str)) {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None => "check the name, and that `-b` is the right cluster".into(),
        };
        return Err(CommandError::usage(ErrorCode::NoTopic, format!("there is no topic `{name}`")).with_next(next));
    };
    let offline: Vec<_> = topic.partitions.iter().filter(|partition| partition.leader.is_none()).collect();
    if !offline.is_empty() {
        let partitions = format_truncated_list(offline.iter().map(|partition| partition.id));
        return Err(CommandError::failed(
            ErrorCode::OfflinePartitions,
            format!("`{name}` cannot be read: no broker leads partition {partitions}"),
        )
        .with_next("restart its brokers, then run the same command again"));
    }
    let (cluster_info, config, sample, topic_groups) = tokio::try_join!(
        cluster.describe_cluster(),
        cluster.fetch_topic_config(name),
        sample_topic(cluster, name, budget),
        fetch_topic_groups(cluster, name)
    )?;
    let groups = topic_groups.iter().map(|group| GroupSummary::new(group, name, &sample)).collect();
    Ok(TopicSummary { cluster: cluster_info, topic, config, sample, groups })
}

impl GroupSummary {
    fn new(topic_group: &TopicGroup, topic: &str, sample: &Sample) -> Self {
        let has_records = |partition: &i32| {
            sample.log_start_offsets.get_offset(*partition) < sample.end_offsets.get_offset(*partition)
        };
        let has_nonempty_partition = |member: &&Member| {
            member.partitions.get(topic).is_some_and(|partitions| partitions.iter().any(has_records))
        };
        // A member with an empty assignment is assumed to subscribe to this topic.
        let unassigned = topic_group.group.members.iter().filter(|member| member.partitions.is_empty());
        let is_stable = topic_group.group.membership != Membership::Rebalancing;
        let members = topic_group.members_on_topic.len()
            + if is_stable && !topic_group.members_on_topic.is_empty() { unassigned.count() } else { 0 };
        Self {
            name: topic_group.name().into(),
            members: (topic_group.group.membership != Membership::Unknown).then_some(members as u64),
            idle_members: (members - topic_group.members_on_topic.iter().filter(has_nonempty_partition).count()) as u64,
            lag: topic_group.commits.clamp_to_log_start(&sample.log_start_offsets).distance_to(&sample.end_offsets),
        }
    }

    pub fn is_console_consumer(&self) -> bool {
        self.name.starts_with(CONSOLE_GROUP_PREFIX)
    }
}

impl TopicSummary {
    /// The members of the largest group, and its name.
    pub fn find_largest_group(&self) -> Option<(u64, &str)> {
        self.groups
            .iter()
            .filter_map(|group| Some((group.members.filter(|members| *members > 0)?, group.name.as_str())))
            .max()
    }
}
