//! Statistics from a sample of a topic's records.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use super::scan::Scan;
use super::stats::RecordSizes;
use super::traffic::{self, RecentRates};
use crate::kafka::{Cluster, Code, EndOffsets, Error, LogStartOffsets, Ranges};
use crate::partitioning::{
    Detection, DetectionResult, KeyDistribution, KeyStats, Load, Partitioner, PartitionerUnknown,
};

/// A topic's contents: exact if it was read whole, and otherwise scaled up from the newest and
/// oldest records of each partition. Bytes are those of keys, values and headers, uncompressed.
#[derive(Debug, Clone)]
pub struct Sample {
    pub is_complete: bool,
    /// It holds nothing that was written much after this.
    pub started_ms: i64,
    pub log_start_offsets: LogStartOffsets,
    pub end_offsets: EndOffsets,
    /// Committed records in the topic.
    pub records: u64,
    pub bytes: u64,
    /// The lowest and highest timestamp seen, in milliseconds.
    pub timestamp_range: Option<(i64, i64)>,
    pub partitions: BTreeMap<i32, Load>,
    pub recent: RecentRates,
    /// The median gap between writes, weighted by the gaps' lengths.
    pub median_gap: Option<Duration>,
    /// The same for the writes of non-idempotent producers, if one of those is still active.
    pub non_idempotent_gap: Option<Duration>,
    pub sizes: Option<RecordSizes>,
    pub keys: KeyStats,
    pub detection: Detection,
    pub read: Load,
    /// Whether nearly all keys, and values, are framed as the Schema Registry frames them.
    pub has_registry_keys: bool,
    pub has_registry_values: bool,
}

/// Reads `topic` for about `budget`, changing nothing.
pub async fn sample_topic(cluster: &Cluster, topic: &str, budget: Duration) -> Result<Sample, Error> {
    let started_ms = crate::runtime::get_time_ms();
    let starts = cluster.fetch_log_start_offsets(topic).await?;
    // A committed read stops at an open transaction, so it would wait for any later end.
    let last_stable_offsets = cluster.fetch_last_stable_offsets(topic).await?;
    let ends = cluster.fetch_high_watermarks(topic).await?;
    let count = NonZeroU32::new(ends.len() as u32).ok_or_else(|| {
        Error::new(Code::UnknownPartition, "it has no partitions").with_action(format!("read `{topic}`"))
    })?;

    let scan = scan_ranges(cluster, topic, starts.ranges_to(&last_stable_offsets), budget).await?;
    let (whole, continuous_since) = (scan.is_complete(), scan.continuous_since());
    let partitions: BTreeMap<_, _> = ends.keys().map(|&partition| (partition, scan.estimate_load(partition))).collect();
    let scales: BTreeMap<_, _> = ends.keys().map(|&partition| (partition, scan.get_scale_factor(partition))).collect();
    let total: Load = partitions.values().copied().sum();
    let stats = scan.stats;
    let (span, median_gap, sizes) = (stats.span, stats.median_gap(continuous_since), stats.compute_sizes());
    // With too few such writes for a gap of their own, the topic's gap is a lower bound.
    let non_idempotent_gap = stats.non_idempotent_gap(continuous_since).or(median_gap);
    let non_idempotent_gap =
        non_idempotent_gap.filter(|gap| stats.has_non_idempotent_writes(compute_activity_cutoff(started_ms, *gap)));
    let (has_registry_keys, has_registry_values) = (stats.framed_keys.is_registry(), stats.framed_values.is_registry());
    let keys = stats.counter.finish(|partition| scales[&partition]);

    let mut sample = Sample {
        is_complete: whole,
        started_ms,
        records: total.records.round() as u64,
        bytes: total.bytes.round() as u64,
        detection: Detection::detect(&keys, count),
        recent: RecentRates::default(),
        read: stats.read,
        log_start_offsets: starts,
        end_offsets: ends,
        timestamp_range: span,
        partitions,
        median_gap,
        non_idempotent_gap,
        sizes,
        keys,
        has_registry_keys,
        has_registry_values,
    };
    sample.recent = traffic::fetch_recent_rates(cluster, topic, &sample).await?;
    Ok(sample)
}

/// Reads the keys in `ranges` of `topic` for about `budget`. Their loads are not scaled up.
pub async fn sample_keys(cluster: &Cluster, topic: &str, ranges: Ranges, budget: Duration) -> Result<KeyStats, Error> {
    if ranges.is_empty() {
        return Ok(KeyStats::default());
    }
    Ok(scan_ranges(cluster, topic, ranges, budget).await?.stats.counter.finish(|_| 1.0))
}

async fn scan_ranges(cluster: &Cluster, topic: &str, ranges: Ranges, budget: Duration) -> Result<Scan, Error> {
    let mut scan = Scan::new(ranges);
    let (config, name) = (cluster.config().clone(), topic.to_owned());
    crate::runtime::spawn_on_thread(async move { scan.run(&config, &name, budget).await.map(|()| scan) }).await
}

/// A producer that writes every `gap` counts as inactive if its last write is before the returned time.
fn compute_activity_cutoff(now_ms: i64, gap: Duration) -> i64 {
    const INACTIVE_GAP_COUNT: i64 = 20;
    now_ms.saturating_sub((gap.as_millis() as i64).saturating_mul(INACTIVE_GAP_COUNT))
}

impl Sample {
    /// The usual gap between writes, if the topic still has a producer.
    pub fn get_active_gap(&self) -> Option<Duration> {
        let (_, newest_ms) = self.timestamp_range?;
        self.median_gap.filter(|gap| newest_ms >= compute_activity_cutoff(self.started_ms, *gap))
    }

    /// The topic's partition count.
    pub fn partition_count(&self) -> NonZeroU32 {
        NonZeroU32::new(self.end_offsets.len() as u32).unwrap_or(NonZeroU32::MIN)
    }

    /// Whether every key was seen and kept.
    pub fn has_exact_keys(&self) -> bool {
        self.is_complete && !self.keys.is_subsampled
    }

    /// The partitioner to copy into `at` partitions with; `None` if no record has a key.
    pub fn detect_partitioner(&self, partition_count: NonZeroU32) -> Result<Option<Partitioner>, PartitionerUnknown> {
        self.detection.select_partitioner(&self.keys, partition_count)
    }

    /// The partitioner for `partitioner = "auto"`. Hidden sign handling is assumed to be the most common one,
    /// except on a compacted topic, where a wrong guess would leave stale values forever.
    pub fn select_partitioner(
        &self,
        partition_count: NonZeroU32,
        is_compacted: bool,
    ) -> Result<Option<Partitioner>, PartitionerUnknown> {
        match self.detect_partitioner(partition_count) {
            Err(PartitionerUnknown::SignHidden(candidates)) if !is_compacted => Ok(Some(candidates[0])),
            result => result,
        }
    }

    /// Whether no single partitioner is known to place the keys into `at` partitions, and `modulo` can.
    pub fn should_suggest_modulo(&self, partition_count: NonZeroU32) -> bool {
        self.detect_partitioner(partition_count).is_err() && self.detection.supports_modulo(&self.keys, partition_count)
    }

    /// Whether some key is, or may be, in several partitions.
    pub fn may_have_split_keys(&self) -> bool {
        let was_repartitioned = !self.detection.earlier_counts.is_empty() || self.detection.changed;
        self.keys.split_count() > 0 || (was_repartitioned && !self.has_exact_keys())
    }

    /// Whether a copy is known to keep the order of every split key.
    pub fn is_split_order_confirmed(&self) -> bool {
        self.has_exact_keys() && self.detection.confirms_timestamp_order(&self.keys)
    }

    pub fn has_keys(&self) -> bool {
        self.detection.result != DetectionResult::Unkeyed
    }

    /// The keys as `named` would place them, or else as their producers do, if that is known.
    pub fn build_key_distribution(&self, named: Option<Partitioner>) -> Option<KeyDistribution<'_>> {
        // Empty keys that all lie in one partition of several were hashed, as Java does.
        let in_use = self.partitions.values().filter(|load| load.records > 0.0).count();
        let hashes_empty =
            self.keys.entries.is_empty() && self.keys.empty.records > 0.0 && in_use == 1 && self.end_offsets.len() > 1;
        let named = named.or(hashes_empty.then_some(Partitioner::Murmur2));
        let partitioners = if named.is_some() { named.as_slice() } else { self.detection.candidates() };
        KeyDistribution::new(&self.keys, partitioners, self.partition_count())
    }

    /// The distinct keys, where they limit how many partitions can be in use. They do not if many
    /// records have none, or if new ones were still coming.
    pub fn get_key_ceiling(&self) -> Option<u64> {
        let (distinct, unkeyed) = (self.keys.count_distinct(), self.keys.null.records + self.keys.empty.records);
        // Compaction leaves each key once, but not its offsets.
        let has_repeated_keys = self.log_start_offsets.distance_to(&self.end_offsets) >= 2 * distinct;
        let all_seen = if self.is_complete { has_repeated_keys } else { distinct as f64 * 5.0 <= self.read.records };
        (distinct > 0 && all_seen && unkeyed * 20.0 < self.records as f64).then_some(distinct)
    }

    /// Estimates the load between offsets `from` and `to` of `partition`, at that partition's average record size.
    pub fn estimate_load_between(&self, partition: i32, from: i64, to: i64) -> Load {
        let (start, end) = (self.log_start_offsets.get_offset(partition), self.end_offsets.get_offset(partition));
        let offsets = (to.min(end) - from.max(start)).max(0);
        let load = self.partitions.get(&partition).copied().unwrap_or_default();
        load * (offsets as f64 / (end - start).max(1) as f64)
    }
}
