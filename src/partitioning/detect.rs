//! Detects the producers' partitioner from the partitions of stored keys.

use std::num::NonZeroU32;

use super::{Key, KeyStats, Partitioner, modulo};

/// Mismatching keys are ignored once none has been written for over a day. A shorter time could miss a producer that
/// runs nightly.
const STALE_MISMATCH_AGE_MS: i64 = 25 * 3600 * 1000;
/// How many times a topic may have been grown and still be recognised.
const MAX_GROWTHS: usize = 4;
/// Enough keys to distinguish the right earlier count from all others.
const PROBE_KEY_COUNT: usize = 500;

/// Which partitioners match the keys' partitions.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DetectionResult {
    /// No record has a key that is neither null nor empty.
    Unkeyed,
    /// Each of these explains the records; with few keys or one partition there can be several.
    Matches(Vec<Partitioner>),
    /// None explains the records alone, but these do together.
    Mixed(Vec<Partitioner>),
    Unknown,
}

/// The result of partitioner detection, and the evidence for it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Detection {
    pub result: DetectionResult,
    /// Pairs of key and partition that were examined.
    pub observation_count: usize,
    /// How many of those each partitioner explains at the current count.
    pub matches: Vec<(Partitioner, usize)>,
    /// The counts that the topic had before it was grown, lowest first.
    pub earlier_counts: Vec<u32>,
    /// Whether old records were partitioned differently. The result ignores those.
    pub changed: bool,
    partition_count: NonZeroU32,
}

/// Why a copy cannot choose a partitioner by itself.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PartitionerUnknown {
    #[error("the keys' partitions match no known partitioner")]
    Unknown,
    #[error("its producers use different partitioners ({})", format_names(.0))]
    Mixed(Vec<Partitioner>),
    #[error("several partitioners match its keys ({}), and they disagree at the new count", format_names(.0))]
    Ambiguous(Vec<Partitioner>),
    /// The candidates share a hash function. The most common comes first.
    #[error("its keys match {}, which differ only in the hash's sign bit: that has no effect at a power-of-two count, but it has at the new count", format_names(.0))]
    SignHidden(Vec<Partitioner>),
    #[error("its only key is the empty one, which is in the partition that {} assigns; some clients hash that key and others do not", format_names(.0))]
    EmptyKey(Vec<Partitioner>),
}

fn format_names(partitioners: &[Partitioner]) -> String {
    partitioners.iter().map(|partitioner| partitioner.name()).collect::<Vec<_>>().join(", ")
}

fn share_hash_function(partitioners: &[Partitioner]) -> bool {
    partitioners.iter().all(|partitioner| partitioner.get_hash_function() == partitioners[0].get_hash_function())
}

/// One key, seen in one partition.
#[derive(Clone, Copy)]
struct Observation<'k> {
    key: &'k Key,
    partition: i32,
    newest: i64,
}

impl Observation<'_> {
    fn matches_partitioner(&self, partitioner: Partitioner, count: u32) -> bool {
        self.key.partition(partitioner, count) == self.partition
    }
}

impl Detection {
    /// Examines the keys of a topic that has `partition_count` partitions.
    pub fn detect(keys: &KeyStats, partition_count: NonZeroU32) -> Self {
        let count = partition_count.get();
        let observations: Vec<_> = keys
            .entries
            .iter()
            .flat_map(|key| {
                key.locations.iter().map(move |location| Observation {
                    key,
                    partition: location.partition,
                    newest: location.newest,
                })
            })
            .collect();
        let matches = Partitioner::ALL.map(|partitioner| {
            (partitioner, observations.iter().filter(|s| s.matches_partitioner(partitioner, count)).count())
        });
        let with_result = |detection_result| Self {
            result: detection_result,
            observation_count: observations.len(),
            matches: matches.into(),
            earlier_counts: Vec::new(),
            changed: false,
            partition_count,
        };
        if observations.is_empty() {
            return with_result(DetectionResult::Unkeyed);
        }

        let histories: Vec<_> = Partitioner::ALL
            .into_iter()
            .filter_map(|partitioner| Some((partitioner, find_earlier_counts(&observations, partitioner, count)?)))
            .collect();
        if let Some((_, simplest)) = histories.iter().min_by_key(|(_, counts)| counts.len()) {
            let fitting = histories.iter().filter(|(_, counts)| counts.len() == simplest.len());
            let detection_result = DetectionResult::Matches(fitting.map(|(partitioner, _)| *partitioner).collect());
            return Self { earlier_counts: simplest.clone(), ..with_result(detection_result) };
        }
        let recent: Vec<_> = Partitioner::ALL
            .into_iter()
            .filter(|partitioner| matches_recent_records(&observations, *partitioner, count))
            .collect();
        if !recent.is_empty() {
            return Self { changed: true, ..with_result(DetectionResult::Matches(recent)) };
        }
        with_result(find_mixture(&observations, count).map_or(DetectionResult::Unknown, DetectionResult::Mixed))
    }

    /// The partitioner to copy into `at` partitions with; `None` if there are no keys to place.
    pub fn select_partitioner(
        &self,
        keys: &KeyStats,
        target_count: NonZeroU32,
    ) -> Result<Option<Partitioner>, PartitionerUnknown> {
        let candidates_agree = |partitioners: &[Partitioner]| {
            keys.entries.iter().all(|key| {
                partitioners.iter().all(|other| {
                    key.partition(*other, target_count.get()) == key.partition(partitioners[0], target_count.get())
                })
            })
        };
        match &self.result {
            DetectionResult::Unkeyed => self.check_empty_key(keys, target_count).map(|()| None),
            DetectionResult::Matches(partitioners) if candidates_agree(partitioners) => Ok(Some(partitioners[0])),
            // One partition leaves nothing to choose.
            _ if target_count == NonZeroU32::MIN => Ok(Some(Partitioner::Murmur2)),
            DetectionResult::Matches(partitioners) if share_hash_function(partitioners) => {
                Err(PartitionerUnknown::SignHidden(partitioners.clone()))
            }
            DetectionResult::Matches(partitioners) => Err(PartitionerUnknown::Ambiguous(partitioners.clone())),
            DetectionResult::Mixed(partitioners) => Err(PartitionerUnknown::Mixed(partitioners.clone())),
            DetectionResult::Unknown => Err(PartitionerUnknown::Unknown),
        }
    }

    /// Fails if producers may hash the empty key, and would then not write it where `modulo` copies it.
    fn check_empty_key(&self, keys: &KeyStats, target_count: NonZeroU32) -> Result<(), PartitionerUnknown> {
        let Some(partition) = keys.empty_key_partition else { return Ok(()) };
        let is_at_risk = |partitioner: &Partitioner| {
            partitioner.partition(Some(&[]), self.partition_count) == Some(partition)
                && partitioner.map_partition(Some(&[]), partition, target_count) != modulo(partition, target_count)
        };
        let at_risk: Vec<_> = Partitioner::ALL.into_iter().filter(is_at_risk).collect();
        if at_risk.is_empty() { Ok(()) } else { Err(PartitionerUnknown::EmptyKey(at_risk)) }
    }

    /// Whether `modulo` would put each key into one of `at` partitions, and for known partitioners into the
    /// one that producers will write to. An unknown partitioner must also be of the form hash mod count.
    pub fn supports_modulo(&self, keys: &KeyStats, target_count: NonZeroU32) -> bool {
        let is_colocated = |key: &Key| {
            let expected = match &self.result {
                DetectionResult::Matches(partitioners) => key.partition(partitioners[0], target_count.get()),
                _ => modulo(key.get_latest_partition(), target_count),
            };
            key.locations.iter().all(|location| modulo(location.partition, target_count) == expected)
        };
        self.partition_count.get() % target_count == 0 && keys.entries.iter().all(is_colocated)
    }

    /// Whether the topic's growth proves that a merge by timestamp keeps each split key's order: all its records
    /// that were placed at a lower count would be merged before any that was placed at a higher count.
    pub fn confirms_timestamp_order(&self, keys: &KeyStats) -> bool {
        let DetectionResult::Matches(partitioners) = &self.result else { return false };
        keys.iter_split().all(|key| {
            let mut counts = self.earlier_counts.iter().copied().chain([self.partition_count.get()]);
            let mut oldest_first = key.locations.iter().rev();
            oldest_first.all(|location| counts.any(|count| key.partition(partitioners[0], count) == location.partition))
                && key.locations.array_windows().all(|[later, earlier]| {
                    // The merge holds a record back behind any higher timestamp before it in its partition.
                    earlier.newest.saturating_add(keys.max_regression_ms[&earlier.partition]) < later.oldest
                })
        })
    }

    /// The candidate that is `preferred`, or else shares its hash function, or else is the most common.
    pub fn select_candidate(&self, preferred: Option<Partitioner>) -> Option<Partitioner> {
        self.candidates().iter().copied().min_by_key(|candidate| {
            let hash_differs = preferred.map(Partitioner::get_hash_function) != Some(candidate.get_hash_function());
            (preferred != Some(*candidate), hash_differs)
        })
    }

    /// Whether several partitioners fit that differ only in their handling of the sign bit.
    pub fn is_sign_hidden(&self) -> bool {
        matches!(&self.result, DetectionResult::Matches(partitioners) if partitioners.len() > 1 && share_hash_function(partitioners))
    }

    /// A plan's name for the partitioner, or `mixed`, `unknown` or `unkeyed`. If the sign handling is hidden,
    /// the most common candidate.
    pub fn name(&self) -> &'static str {
        match &self.result {
            DetectionResult::Unkeyed => "unkeyed",
            DetectionResult::Matches(partitioners) if share_hash_function(partitioners) => partitioners[0].name(),
            DetectionResult::Mixed(_) => "mixed",
            DetectionResult::Matches(_) | DetectionResult::Unknown => "unknown",
        }
    }

    /// The partitioners that producers may be using, as far as is known.
    pub fn candidates(&self) -> &[Partitioner] {
        match &self.result {
            DetectionResult::Matches(partitioners) | DetectionResult::Mixed(partitioners) => partitioners,
            DetectionResult::Unkeyed | DetectionResult::Unknown => &[],
        }
    }
}

/// The lower counts at which `partitioner` explains all that it does not at `count`.
fn find_earlier_counts(observations: &[Observation<'_>], partitioner: Partitioner, count: u32) -> Option<Vec<u32>> {
    let mut rest: Vec<_> = observations.iter().filter(|s| !s.matches_partitioner(partitioner, count)).collect();
    let mismatch_count = rest.len();
    let mut counts = Vec::new();
    while let Some(highest) = rest.iter().max_by_key(|s| s.partition) {
        if counts.len() == MAX_GROWTHS {
            return None;
        }
        let probe = || rest.iter().step_by(rest.len().div_ceil(PROBE_KEY_COUNT));
        let earlier = (1..count)
            .rev()
            .filter(|earlier| highest.matches_partitioner(partitioner, *earlier))
            .max_by_key(|earlier| probe().filter(|s| s.matches_partitioner(partitioner, *earlier)).count())?;
        rest.retain(|s| !s.matches_partitioner(partitioner, earlier));
        counts.push(earlier);
    }
    counts.sort_unstable();
    // Among so many possible counts, some match one or two keys by chance.
    let (free, count) = (counts.len() as f64, f64::from(count));
    let is_significant =
        counts.is_empty() || mismatch_count as f64 * (count / free).log2() >= free * count.log2() + 4.0;
    is_significant.then_some(counts)
}

fn matches_recent_records(observations: &[Observation<'_>], partitioner: Partitioner, count: u32) -> bool {
    let last_mismatch_ms = observations
        .iter()
        .filter(|s| !s.matches_partitioner(partitioner, count))
        .map(|s| s.newest)
        .max()
        .unwrap_or(i64::MIN);
    let since = || observations.iter().filter(|s| s.newest > last_mismatch_ms);
    since().any(|s| s.newest.saturating_sub(last_mismatch_ms) >= STALE_MISMATCH_AGE_MS)
        && since().count() as f64 * f64::from(count).log2() >= 20.0
}

/// The smallest set of partitioners that together match every observation, unless that is likely by chance.
fn find_mixture(observations: &[Observation<'_>], count: u32) -> Option<Vec<Partitioner>> {
    let subsets = (1..1_u32 << Partitioner::ALL.len())
        .map(|bits| Partitioner::ALL.into_iter().filter(|p| bits >> *p as u32 & 1 == 1).collect::<Vec<_>>());
    let fewest = subsets
        .filter(|subset| observations.iter().all(|s| subset.iter().any(|p| s.matches_partitioner(*p, count))))
        .min_by_key(Vec::len)?;
    let chance = 1.0 - (1.0 - 1.0 / f64::from(count)).powf(fewest.len() as f64);
    let subset_count = f64::from(1 << Partitioner::ALL.len());
    (chance.powf(observations.len() as f64) * subset_count < 0.01).then_some(fewest)
}
