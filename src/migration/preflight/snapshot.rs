//! The cluster state that the checks read. Fetching it changes nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use super::context::Context;
use super::negotiation::Negotiation;
use super::validate_requests::validate_requests;
use super::{Finding, disk};
use crate::applications::drain::{LagProbe, count_offsets};
use crate::error::{CommandError, ErrorCode};
use crate::inspect::{self, GroupSnapshot, Sample, TopicGroup};
use crate::kafka::{Cluster, CommittedOffsets, Config, DiskUsage, EndOffsets, Error, LogStartOffsets, Topic};
use crate::migration::model::{Role, TopicSpec, TopicView};
use crate::migration::planner::{ConfigCandidates, EffectiveConfig, Names};
use crate::migration::queries::create_replaced_error;
use crate::plan::Plan;
use crate::{copy, format};

const SAMPLE_BUDGET: Duration = Duration::from_secs(1);

pub struct Snapshot {
    pub source: Topic,
    /// Empty if DescribeConfigs is denied, which `access_findings` then reports.
    pub config: Config,
    pub log_start_offsets: LogStartOffsets,
    pub end_offsets: EndOffsets,
    /// `None` if Read is denied, which `access_findings` then reports.
    pub sample: Option<Sample>,
    pub copy_throughput: Option<copy::ThroughputSample>,
    /// `None` if the strategy copies nothing, or DescribeLogDirs fails.
    pub disk_usage: Option<DiskUsage>,
    /// The size of one replica of what an earlier run has copied.
    pub copied_disk_bytes: u64,
    /// `None` if ListGroups may be incomplete, which `access_findings` then reports.
    pub group_snapshot: Option<GroupSnapshot>,
    pub topic_groups: Vec<TopicGroup>,
    /// For each idle group, the number of unread offsets in partitions that have an unread record.
    pub unread: BTreeMap<String, u64>,
    /// Existing topics whose names the migration needs.
    pub conflicting_topics: Vec<String>,
    pub round_trip: Duration,
    pub connection_setup_time: Duration,
    /// How long `create` would wait for the mutation quota after `delete`, as far as throttled requests show.
    pub quota_delay: Duration,
    pub config_candidates: ConfigCandidates,
    pub context: Context,
    /// Requests that the brokers denied, or rejected in validate-only mode.
    pub access_findings: Vec<Finding>,
}

/// Adds an authorization error to `access_findings`, so that one dry run reports them all. Returns any other error.
fn record_denial<T>(result: Result<T, Error>, access_findings: &mut Vec<Finding>) -> Result<Option<T>, CommandError> {
    match result {
        Err(error) if error.is_denied() => {
            access_findings.push(CommandError::from(error).into());
            Ok(None)
        }
        result => Ok(Some(result?)),
    }
}

impl Snapshot {
    /// The inner error holds the blockers if the source is missing, replaced, denied or offline.
    pub async fn fetch(
        cluster: &Cluster,
        plan: &Plan,
        has_journal: bool,
        resumed: Option<&TopicView>,
    ) -> Result<Result<Self, Vec<Finding>>, CommandError> {
        let (name, mut access_findings) = (&plan.topic, Vec::new());
        let cluster_info = cluster.describe_cluster().await?;
        let source = match record_denial(cluster.describe_topic(name).await, &mut access_findings)? {
            Some(Some(source)) => source,
            Some(None) => {
                let topics = cluster.list_topics().await?;
                let nearest = format::find_nearest(name, topics.iter().map(String::as_str))
                    .map_or(String::new(), |nearest| format!(": `{nearest}` exists"));
                return Ok(Err(vec![Finding::blocker(
                    ErrorCode::NoTopic,
                    format!("there is no topic `{name}`"),
                    format!("check `topic` and the cluster{nearest}"),
                )]));
            }
            None => return Ok(Err(access_findings)),
        };
        if resumed.is_some_and(|state| state.get_topic_id(Role::Source) != Some(&source.id)) {
            return Ok(Err(vec![
                create_replaced_error(name).with_next("run `cutover rollback`, then start again").into(),
            ]));
        }
        let offline: Vec<_> = source
            .partitions
            .iter()
            .filter(|partition| partition.leader.is_none())
            .map(|partition| partition.id)
            .collect();
        if !offline.is_empty() {
            let message = format!("partition {} of `{name}` has no leader", format::format_truncated_list(offline));
            return Ok(Err(vec![Finding::blocker(
                ErrorCode::OfflinePartitions,
                message,
                "restart the brokers that host it",
            )]));
        }

        let (config, fetched_groups, sample) = futures::join!(
            cluster.fetch_topic_config(name),
            GroupSnapshot::fetch_all(cluster),
            inspect::sample_topic(cluster, name, SAMPLE_BUDGET)
        );
        // Runs after `sample_topic`, whose fetches would distort the measurement.
        let should_measure_copy = plan.strategy.copies_history() && sample.is_ok();
        let copy_throughput =
            if should_measure_copy { Some(copy::measure_throughput(cluster, name).await?) } else { None };
        let config = record_denial(config, &mut access_findings)?;
        let fetched_groups = record_denial(fetched_groups, &mut access_findings)?;
        let sample = record_denial(sample, &mut access_findings)?;
        let (starts, last_stable_offsets, ends) = futures::try_join!(
            cluster.fetch_log_start_offsets(name),
            cluster.fetch_last_stable_offsets(name),
            cluster.fetch_high_watermarks(name)
        )?;

        let readers =
            fetched_groups.as_ref().map(|fetched_groups| fetched_groups.list_topic_groups(name)).unwrap_or_default();
        let context = match (&config, &sample) {
            (Some(config), Some(sample)) => Context::fetch(cluster, plan, config, &readers, sample).await?,
            _ => Context::default(),
        };
        let unread = if sample.is_some() {
            count_unread(cluster, name, &last_stable_offsets, &readers).await?
        } else {
            BTreeMap::new()
        };

        let names = Names::new(plan, resumed.map(|state| &**state));
        let required_role = match plan.strategy.new_topic() {
            Some(_) => Some(Role::Target),
            None => plan.strategy.recreates().then_some(Role::Staging),
        };
        let mut conflicting_topics = Vec::new();
        if let Some(role) = required_role.filter(|role| resumed.is_none_or(|state| !state.has_instance(*role))) {
            conflicting_topics.extend(
                record_denial(cluster.describe_topic(names.get_name(role)).await, &mut access_findings)?
                    .flatten()
                    .map(|topic| topic.name),
            );
        }
        let (disk_usage, copied_disk_bytes) = disk::fetch_usage(cluster, plan, &source, resumed).await?;
        let mut config_candidates = ConfigCandidates::new(EffectiveConfig::default());
        if let Some(config) = &config {
            let (source, resumed) = (&TopicSpec::from_topic(&source, config), resumed.map(|state| &**state));
            let negotiation =
                Negotiation { cluster, plan, names: &names, source, config, sample: sample.as_ref(), resumed };
            config_candidates = negotiation.find_candidates().await?;
            access_findings.extend(
                validate_requests(cluster, plan, &cluster_info, source, &config_candidates, has_journal).await?,
            );
        }
        if !cluster_info.reports_operations {
            let message = "the cluster does not report what this principal may do, so a group that it may not describe would be missed";
            access_findings.push(Finding::warning(
                ErrorCode::AclsUnchecked,
                message,
                "list the topic's groups in `groups.expect`",
            ));
        }
        let deleted_count = if plan.strategy.recreates() { source.partition_count().get() } else { 0 };
        Ok(Ok(Self {
            config: config.unwrap_or_default(),
            source,
            log_start_offsets: starts,
            end_offsets: ends,
            sample,
            copy_throughput,
            disk_usage,
            copied_disk_bytes,
            group_snapshot: fetched_groups,
            topic_groups: readers,
            unread,
            conflicting_topics,
            round_trip: cluster.config().min_round_trip(),
            connection_setup_time: cluster.config().connection_setup_time(),
            quota_delay: cluster.get_mutation_quota().estimate_delay(deleted_count),
            config_candidates,
            context,
            access_findings,
        }))
    }

    /// High watermarks minus committed offsets, so transaction markers count.
    pub fn compute_lag(&self, group: &TopicGroup) -> u64 {
        group.commits.clamp_to_log_start(&self.log_start_offsets).distance_to(&self.end_offsets)
    }
}

async fn count_unread(
    cluster: &Cluster,
    topic: &str,
    ends: &EndOffsets,
    readers: &[TopicGroup],
) -> Result<BTreeMap<String, u64>, Error> {
    let idle_groups = || readers.iter().filter(|group| group.is_idle());
    // A record above the highest commit is above all other commits too, which saves one fetch for each group.
    let mut highest_commits = CommittedOffsets::default();
    for (&partition, &commit) in idle_groups().flat_map(|group| group.commits.iter()) {
        if commit < ends.get_offset(partition) && commit > highest_commits.get_offset(partition) {
            highest_commits.insert(partition, commit);
        }
    }
    let (mut lag_probe, mut unread) = (LagProbe::new(cluster, topic, ends).await?, BTreeMap::new());
    if !highest_commits.is_empty() {
        lag_probe.fetch_unread_ranges(&highest_commits).await?;
    }
    for group in idle_groups() {
        unread.insert(group.name().to_owned(), count_offsets(&lag_probe.fetch_unread_ranges(&group.commits).await?));
    }
    Ok(unread)
}
