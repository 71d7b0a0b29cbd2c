//! The barrier that waits until every broker has applied what the controller has accepted.
//!
//! A broker that lags keeps acknowledging writes to a topic that is fenced, or even deleted, and no
//! admin call shows it. But brokers apply changes in order. So the barrier raises the size limit of
//! a scratch topic that has a leader on each broker, and sends each a record that only the new limit
//! admits. It has no key and the topic is compacted, so it is refused either way: as too large by a
//! broker that lags, and as invalid by one that has caught up. A broker that accepts it has caught up too.

use std::num::NonZeroU32;
use std::time::Duration;

use tokio::time::Instant;

use futures::future::{join_all, try_join};

use super::sleep_with_backoff;
use crate::error::{CommandError, ErrorCode};
use crate::format::format_truncated_list;
use crate::kafka::{Cluster, Code, Error, Isolation, LogStartOffsets, NewTopic, Reader, RequestMode, Topic};

/// Long enough for the controller to fence a frozen broker, which the barrier then no longer waits for.
const BARRIER_TIMEOUT: Duration = Duration::from_secs(60);
/// A batch of one record is 68 to 72 bytes larger than its value.
const BATCH_OVERHEAD: u64 = 76;

pub struct Canary {
    topic: Topic,
}

/// Each barrier's limit is higher than any before it, so an old one cannot be mistaken for it.
fn compute_size_limit(round: u64) -> u64 {
    128 + 16 * round
}

impl Canary {
    /// Alternatives, in order of preference. One replica a partition keeps each leader where it is, but a create policy
    /// may require more, or refuse a replica assignment.
    pub fn list_new_topics(name: &str, brokers: &[i32], replication_factor: u16) -> Vec<NewTopic> {
        let configs = [("cleanup.policy", "compact".into()), ("max.message.bytes", compute_size_limit(0).to_string())];
        let build_topic = |replica_count: usize| NewTopic {
            name: name.into(),
            partitions: NonZeroU32::new(brokers.len() as u32).unwrap_or(NonZeroU32::MIN),
            replication_factor: replica_count as u16,
            configs: configs.clone().map(|(key, value)| (key.into(), value)).into(),
            replica_assignment: (0..brokers.len())
                .map(|first| brokers.iter().cycle().skip(first).take(replica_count).copied().collect())
                .collect(),
        };
        let mut replica_counts = vec![1, usize::from(replication_factor).min(brokers.len())];
        replica_counts.dedup();
        let unassigned = NewTopic { replication_factor, replica_assignment: Vec::new(), ..build_topic(1) };
        replica_counts.into_iter().map(build_topic).chain([unassigned]).collect()
    }

    /// Creates the canary if it is missing. The inner error is the cluster's rejection of the create, which is the only
    /// reason to run without a canary.
    pub async fn open(cluster: &Cluster, name: &str, replication_factor: u16) -> Result<Result<Self, Error>, Error> {
        let brokers = Vec::from_iter(cluster.describe_cluster().await?.brokers);
        let mut outcome = Ok(());
        for new in Self::list_new_topics(name, &brokers, replication_factor) {
            outcome = cluster.create_topic(&new, RequestMode::Apply).await.or_else(|error| match error.code {
                Code::TopicAlreadyExists => Ok(()),
                _ => Err(error),
            });
            if outcome.is_ok() {
                break;
            }
        }
        match outcome {
            Err(error) if error.is_retriable() => Err(error),
            Err(rejection) => Ok(Err(rejection)),
            Ok(()) => Ok(Ok(Self { topic: cluster.wait_for_topic(name).await? })),
        }
    }

    /// Deletes the canary, whichever runner made it, unless it has records other than probes.
    pub async fn remove(cluster: &Cluster, name: &str) -> Result<(), Error> {
        let Some(topic) = cluster.describe_topic(name).await? else { return Ok(()) };
        let readable = topic.partitions.iter().all(|partition| partition.leader.is_some());
        if readable && has_foreign_records(cluster, name).await? {
            return Ok(());
        }
        cluster.delete_scratch_topic(&topic).await
    }

    /// `round` must be higher than in any earlier barrier on this topic. Returns the live brokers that lead no
    /// partition of the canary, such as one that has just restarted. For those, only the config is verified, which they
    /// report slightly before they enforce it.
    pub async fn wait_for_barrier(&self, cluster: &Cluster, round: u64) -> Result<Vec<i32>, CommandError> {
        let name = &self.topic.name;
        let limit_change = [("max.message.bytes".into(), Some(compute_size_limit(round).to_string()))].into();
        let fetch_metadata = || try_join(cluster.describe_cluster(), cluster.wait_for_topic(name));
        let ((mut cluster_info, mut topic), _) =
            try_join(fetch_metadata(), cluster.alter_topic_config(name, &limit_change, RequestMode::Apply)).await?;
        let (value_size, started) = ((compute_size_limit(round) - BATCH_OVERHEAD) as usize, Instant::now());
        let mut verified_brokers = Vec::new();
        loop {
            let leaders = topic.partitions.iter().filter_map(|partition| Some((partition.id, partition.leader?)));
            let mut lagging: Vec<_> = leaders.filter(|(_, leader)| !verified_brokers.contains(leader)).collect();
            let probe_started = Instant::now();
            while !lagging.is_empty() && probe_started.elapsed() < Duration::from_secs(1) {
                let probes = lagging
                    .iter()
                    .map(|&(partition, leader)| cluster.send_probe_record(leader, &topic, partition, None, value_size));
                for (result, (_, leader)) in join_all(probes).await.into_iter().zip(&lagging) {
                    match result {
                        Err(error) if error.code == Code::InvalidRecord => verified_brokers.push(*leader),
                        Err(error) if error.is_denied() => {
                            return Err(error.with_action(format!("write to `{name}`")).into());
                        }
                        Err(_) => {}
                        Ok(()) => verified_brokers.push(*leader),
                    }
                }
                lagging.retain(|(_, leader)| !verified_brokers.contains(leader));
                if !lagging.is_empty() {
                    sleep_with_backoff(started).await;
                }
            }
            let mut stale_brokers = Vec::from_iter(lagging.into_iter().map(|(_, leader)| leader));
            if stale_brokers.is_empty() {
                let non_leaders = Vec::from_iter(
                    cluster_info.brokers.into_iter().filter(|broker| !verified_brokers.contains(broker)),
                );
                stale_brokers = self.find_stale_brokers(cluster, &non_leaders, round).await;
                if stale_brokers.is_empty() {
                    return Ok(non_leaders);
                }
                sleep_with_backoff(started).await;
            }
            if started.elapsed() > BARRIER_TIMEOUT {
                let brokers = format_truncated_list(stale_brokers);
                let message = format!("broker {brokers} is over a minute behind the controller");
                return Err(CommandError { is_transient: true, ..CommandError::failed(ErrorCode::BrokerLag, message) });
            }
            // The lagging broker's own metadata can still show it as live.
            cluster.rotate_broker();
            (cluster_info, topic) = fetch_metadata().await?;
        }
    }

    /// Whether a leader accepts a record above the limit of `round`, as if the cluster clamped or ignored small limits.
    /// A barrier then proves nothing.
    pub async fn is_limit_ignored(&self, cluster: &Cluster, round: u64) -> bool {
        let Some((partition, leader)) =
            self.topic.partitions.iter().find_map(|partition| Some((partition.id, partition.leader?)))
        else {
            return false;
        };
        let result =
            cluster.send_probe_record(leader, &self.topic, partition, None, compute_size_limit(round) as usize).await;
        result.err().is_none_or(|error| error.code == Code::InvalidRecord)
    }

    /// The `brokers` that do not yet report this round's `max.message.bytes`.
    async fn find_stale_brokers(&self, cluster: &Cluster, brokers: &[i32], round: u64) -> Vec<i32> {
        let check_broker = async |&broker: &i32| {
            let config = cluster.fetch_topic_config_from_broker(broker, &self.topic.name).await.ok();
            config
                .is_none_or(|config| config.get("max.message.bytes") != Some(compute_size_limit(round)))
                .then_some(broker)
        };
        join_all(brokers.iter().map(check_broker)).await.into_iter().flatten().collect()
    }
}

/// A probe has no key, and a value of zeros.
async fn has_foreign_records(cluster: &Cluster, name: &str) -> Result<bool, Error> {
    let ranges = LogStartOffsets::default().ranges_to(&cluster.fetch_high_watermarks(name).await?);
    if ranges.is_empty() {
        return Ok(false);
    }
    let mut reader = Reader::open(cluster.config(), name, &ranges, Isolation::Uncommitted);
    while let Some(record) = reader.next_record().await? {
        if record.key().is_some() || record.value().is_none_or(|value| value.iter().any(|&byte| byte != 0)) {
            return Ok(true);
        }
    }
    Ok(false)
}
