//! Checks that the brokers have enough free disk space for the copies of the history.

use super::{Finding, Snapshot};
use crate::error::{CommandError, ErrorCode};
use crate::format::{format_bytes, format_truncated_list};
use crate::kafka::{Cluster, DiskUsage, Topic};
use crate::migration::model::{TopicSpec, TopicView};
use crate::migration::queries::TopicLookup;
use crate::plan::Plan;

/// The source's disk usage, and the size of one replica of what the `resumed` migration has copied.
pub async fn fetch_usage(
    cluster: &Cluster,
    plan: &Plan,
    source: &Topic,
    resumed: Option<&TopicView>,
) -> Result<(Option<DiskUsage>, u64), CommandError> {
    if !plan.strategy.copies_history() {
        return Ok((None, 0));
    }
    // Managed services refuse this request in several ways, and none of them is a reason to stop.
    let fetch_optional_usage = async |topic: &Topic| match cluster.fetch_disk_usage(topic).await {
        Err(error) if !error.is_retriable() => Ok(None),
        usage => usage.map(Some),
    };
    let mut copied_bytes = 0;
    if let Some(state) = resumed
        && let Some(copy) = TopicLookup::new(cluster, plan, state.clone()).find_topic(state.get_history_role()).await?
    {
        copied_bytes = fetch_optional_usage(&copy).await?.map_or(0, |usage| usage.partition_bytes.values().sum());
    }
    Ok((fetch_optional_usage(source).await?, copied_bytes))
}

pub fn check_disk_space(plan: &Plan, snapshot: &Snapshot) -> Vec<Finding> {
    if !plan.strategy.copies_history() {
        return Vec::new();
    }
    let (topic, remedy) = (&plan.topic, "check the brokers' free disk space yourself");
    let Some(usage) = &snapshot.disk_usage else {
        let message = format!(
            "the disk usage of `{topic}` and the brokers' free space are unknown: DescribeLogDirs is denied or not supported"
        );
        return vec![Finding::note(
            ErrorCode::DiskUnknown,
            message,
            format!("grant Describe on the cluster, or {remedy}"),
        )];
    };
    let local_bytes: u64 = usage.partition_bytes.values().sum();
    // Brokers do not report the size of remote segments, and a copy is on local disk until it has been uploaded.
    let history_bytes = match (snapshot.config.get("remote.storage.enable"), &snapshot.sample) {
        (Some(true), Some(sample)) => local_bytes.max(sample.bytes),
        _ => local_bytes,
    };
    let (partition_count, broker_count) = (u64::from(plan.partitions.get()), usage.free_bytes.len().max(1) as u64);
    let replication_factor =
        u64::from(TopicSpec::from_topic(&snapshot.source, &snapshot.config).to_target(plan).replication_factor);
    let replicas_per_broker = (partition_count * replication_factor).div_ceil(broker_count).min(partition_count);
    // A deleted topic's files stay for `file.delete.delay.ms`, so a recreation holds the source, staging and the target.
    let copy_count = if plan.strategy.recreates() { 2 } else { 1 };
    let required_bytes = (history_bytes.saturating_mul(copy_count * replicas_per_broker) / partition_count)
        .saturating_sub(snapshot.copied_disk_bytes * replicas_per_broker / partition_count);
    let summary = format!(
        "one replica of `{topic}` takes {} on disk, and copying it adds about {} to each broker",
        format_bytes(local_bytes),
        format_bytes(required_bytes)
    );

    let mut findings = Vec::new();
    let min_free_space = usage.free_bytes.iter().filter_map(|(broker, free)| Some(((*free)?, broker))).min();
    findings.extend(min_free_space.map(|(free_bytes, broker)| {
        let message = format!("{summary}; broker {broker} has the least free space, {}", format_bytes(free_bytes));
        match free_bytes < required_bytes {
            true => {
                Finding::overridable(ErrorCode::DiskSpace, message, "add disk space, or shorten the topic's retention")
            }
            false => {
                Finding::note(ErrorCode::DiskUsage, message, "keep enough free space for writes during the migration")
            }
        }
    }));
    let unreported =
        format_truncated_list(usage.free_bytes.iter().filter(|(_, free)| free.is_none()).map(|(broker, _)| broker));
    if !unreported.is_empty() {
        findings.push(Finding::note(
            ErrorCode::DiskUnknown,
            format!("{summary}; the free space of broker {unreported} is unknown"),
            remedy,
        ));
    }
    findings
}
