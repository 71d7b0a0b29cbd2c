//! Forecasts the distribution of the current keys at another partition count.

use std::num::NonZeroU32;

use super::counter::sum_weights;
use super::{Key, KeyStats, Load, Partitioner};

/// Measured shares are never exactly even, so a partition this close to its limit still fits.
const TOLERANCE_FACTOR: f64 = 1.05;
/// How far past the even-spread answer a fitting count is looked for.
const SEARCH_RANGE: u32 = 1000;

/// A topic's keys, with the partitioners that will place them.
#[derive(Debug, Clone)]
pub struct KeyDistribution<'k> {
    assignments: Vec<(&'k Key, Partitioner)>,
    /// Records that producers spread over all partitions.
    unhashed: Load,
    /// Empty keys, where the partitioner hashes them.
    empty: Option<(Load, Partitioner)>,
    total: Load,
}

/// The load at one count.
#[derive(Debug, Clone, PartialEq)]
pub struct Forecast {
    pub partitions: Vec<Load>,
    /// Keys in each partition.
    pub keys: Vec<u64>,
    /// Keys whose partition would not be the one they were last written to.
    pub moved_keys: u64,
}

/// Whether some count keeps every partition within a limit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CountSearchResult {
    /// The smallest count that does.
    At(NonZeroU32),
    /// One key has this share of the bytes, which is over the limit at any count.
    HotKey(f64),
    /// None within `SEARCH_RANGE` of the count that an even spread needs.
    NotFound,
}

/// The fewest partitions at which an even spread gives none more than `share`.
pub fn compute_even_count(share: f64) -> u32 {
    ((1.0 / share - 1e-9).ceil() as u32).clamp(1, 100_000)
}

impl<'k> KeyDistribution<'k> {
    /// Each key uses the first of `partitioners` that matches its partition at the current `count`, or else the first
    /// of all. Returns `None` if there are keys and `partitioners` is empty.
    pub fn new(keys: &'k KeyStats, partitioners: &[Partitioner], count: NonZeroU32) -> Option<Self> {
        let first = partitioners.first().copied();
        let assign = |key: &'k Key| {
            let matching = partitioners
                .iter()
                .copied()
                .find(|partitioner| key.partition(*partitioner, count.get()) == key.get_latest_partition());
            Some((key, matching.or(first)?))
        };
        let empty = first
            .filter(|partitioner| partitioner.partition(Some(&[]), count).is_some())
            .map(|partitioner| (keys.empty, partitioner));
        let mut unhashed = keys.null;
        if empty.is_none() {
            unhashed += keys.empty;
        }
        Some(Self {
            assignments: keys.entries.iter().map(assign).collect::<Option<_>>()?,
            unhashed,
            empty,
            total: keys.total(),
        })
    }

    pub fn compute_forecast(&self, partitions: NonZeroU32) -> Forecast {
        let partition_count = partitions.get();
        let mut forecast = Forecast {
            partitions: vec![self.unhashed * (1.0 / f64::from(partition_count)); partition_count as usize],
            keys: vec![0; partition_count as usize],
            moved_keys: sum_weights(
                self.assignments
                    .iter()
                    .filter(|(key, partitioner)| {
                        key.partition(*partitioner, partition_count) != key.get_latest_partition()
                    })
                    .map(|(key, _)| *key),
            ),
        };
        for (partition, load, keys) in self.iter_hashed_loads(partition_count) {
            forecast.partitions[partition] += load;
            forecast.keys[partition] += keys as u64;
        }
        forecast
    }

    /// The smallest count at which no partition has more than `share` of the bytes.
    pub fn find_smallest_count(&self, share: f64) -> CountSearchResult {
        let limit = share * TOLERANCE_FACTOR * self.total.bytes;
        let max_key_bytes = self
            .assignments
            .first()
            .map_or(0.0, |(key, _)| key.load.bytes)
            .max(self.empty.map_or(0.0, |(load, _)| load.bytes));
        if max_key_bytes > limit {
            return CountSearchResult::HotKey(max_key_bytes / self.total.bytes);
        }
        // The tolerance covers measurement error; it does not lower the throughput floor.
        let floor = compute_even_count(share);
        let fits = |partition_count: &u32| {
            let mut bytes = vec![self.unhashed.bytes / f64::from(*partition_count); *partition_count as usize];
            bytes[0] <= limit
                && self.iter_hashed_loads(*partition_count).all(|(partition, load, _)| {
                    bytes[partition] += load.bytes;
                    bytes[partition] <= limit
                })
        };
        (floor..=floor + SEARCH_RANGE)
            .find(fits)
            .and_then(NonZeroU32::new)
            .map_or(CountSearchResult::NotFound, CountSearchResult::At)
    }

    /// Partition, load and number of keys, for all that is placed by hash.
    fn iter_hashed_loads(&self, partition_count: u32) -> impl Iterator<Item = (usize, Load, f64)> {
        let keyed = self.assignments.iter().map(move |(key, partitioner)| {
            (key.partition(*partitioner, partition_count) as usize, key.load * key.weight, key.weight)
        });
        keyed.chain(
            self.empty.map(|(load, partitioner)| ((partitioner.hash_key(&[]) % partition_count) as usize, load, 0.0)),
        )
    }
}

impl Forecast {
    /// The busiest partition's share of the bytes.
    pub fn busiest_share(&self) -> f64 {
        let bytes = || self.partitions.iter().map(|load| load.bytes);
        bytes().fold(0.0, f64::max) / bytes().sum::<f64>().max(1.0)
    }

    /// Whether the busiest partition has no more than `share` of the bytes.
    pub fn is_within_share(&self, share: f64) -> bool {
        self.busiest_share() <= share * TOLERANCE_FACTOR
    }

    /// How many partitions would get nothing.
    pub fn count_empty_partitions(&self) -> usize {
        self.partitions.iter().filter(|load| load.records == 0.0).count()
    }

    pub fn list_record_counts(&self) -> Vec<u64> {
        self.partitions.iter().map(|load| load.records.round() as u64).collect()
    }
}
