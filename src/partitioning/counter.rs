//! Which keys a topic holds and where, counted in bounded memory.

use std::collections::HashMap;
use std::iter::Sum;

use super::hash::{HashFunction, KeyHashes};
use super::regression::TimestampRegression;
use super::{Load, Partitioner};

/// Up to this many pairs of key and partition, every count is exact.
const CAPACITY: usize = 400_000;
/// Enough of a key to recognise it by.
const LABEL_BYTES: usize = 40;

/// One key's records in one partition.
#[derive(Debug)]
struct Entry {
    label: Box<[u8]>,
    hashes: KeyHashes,
    load: Load,
    oldest: i64,
    newest: i64,
}

/// Counts keys as records are read.
///
/// When it is full it keeps the hot keys, and a sample of all keys that is chosen by hash. A sampled key has been
/// counted from the start and in every partition, so the sample is unbiased.
#[derive(Debug)]
pub struct KeyCounter {
    capacity: usize,
    entries: HashMap<(u64, i32), Entry>,
    /// The sample is the keys whose hash starts with this many zero bits.
    sampling_bits: u32,
    keyed_records: f64,
    null: HashMap<i32, Load>,
    empty: HashMap<i32, Load>,
    regression: HashMap<i32, TimestampRegression>,
}

/// A key that is neither null nor empty.
#[derive(Debug, Clone)]
pub struct Key {
    /// Its first bytes.
    pub label: Box<[u8]>,
    pub load: Load,
    /// The most recently written comes first.
    pub locations: Vec<Location>,
    /// How many of the topic's keys it stands for.
    pub weight: f64,
    pub(super) hashes: KeyHashes,
}

/// A partition that holds a key, with the lowest and highest timestamp of the key's records there.
#[derive(Debug, Clone, Copy)]
pub struct Location {
    pub partition: i32,
    pub oldest: i64,
    pub newest: i64,
}

/// The result of a counter.
#[derive(Debug, Clone, Default)]
pub struct KeyStats {
    /// In descending order of bytes.
    pub entries: Vec<Key>,
    pub null: Load,
    pub empty: Load,
    /// The partition of the records with an empty key, if they are all in one.
    pub(super) empty_key_partition: Option<i32>,
    /// For each partition, the most by which its timestamps run backwards.
    pub(super) max_regression_ms: HashMap<i32, i64>,
    /// Whether `each` is only a sample of the keys that were read.
    pub is_subsampled: bool,
}

impl Default for KeyCounter {
    fn default() -> Self {
        Self::with_capacity(CAPACITY)
    }
}

impl KeyCounter {
    pub(super) fn with_capacity(capacity: usize) -> Self {
        Self {
            capacity,
            entries: HashMap::new(),
            sampling_bits: 0,
            keyed_records: 0.0,
            null: HashMap::new(),
            empty: HashMap::new(),
            regression: HashMap::new(),
        }
    }

    pub fn add_record(&mut self, key: Option<&[u8]>, partition: i32, offset: i64, timestamp: i64, bytes: usize) {
        self.regression.entry(partition).or_default().add_record(offset, timestamp);
        let load = Load::record(bytes);
        match key {
            None => *self.null.entry(partition).or_default() += load,
            Some([]) => *self.empty.entry(partition).or_default() += load,
            Some(key) => {
                let entry = self.entries.entry((xxhash_rust::xxh3::xxh3_64(key), partition)).or_insert_with(|| Entry {
                    label: key[..key.len().min(LABEL_BYTES)].into(),
                    hashes: HashFunction::ALL.map(|function| function.hash_key(key)),
                    load: Load::default(),
                    oldest: timestamp,
                    newest: timestamp,
                });
                entry.load += load;
                entry.oldest = entry.oldest.min(timestamp);
                entry.newest = entry.newest.max(timestamp);
                self.keyed_records += 1.0;
                if self.entries.len() > self.capacity {
                    self.subsample_keys();
                }
            }
        }
    }

    /// `scale` gives, for a partition, how many records it holds for each one that was read.
    pub fn finish(self, scale: impl Fn(i32) -> f64) -> KeyStats {
        let (sampling_bits, hot_key_threshold) = (self.sampling_bits, self.compute_hot_key_threshold());
        let mut entries: Vec<_> = self.entries.into_iter().collect();
        entries.sort_unstable_by_key(|((id, partition), entry)| (*id, std::cmp::Reverse(entry.newest), *partition));
        let mut keys: Vec<Key> = entries
            .chunk_by_mut(|a, b| a.0.0 == b.0.0)
            .filter_map(|key_entries| {
                let weight = if key_entries.iter().any(|(_, entry)| entry.load.records >= hot_key_threshold) {
                    1.0
                } else if key_entries[0].0.0.leading_zeros() >= sampling_bits {
                    f64::from(sampling_bits).exp2()
                } else {
                    return None;
                };
                Some(Key {
                    label: std::mem::take(&mut key_entries[0].1.label),
                    hashes: key_entries[0].1.hashes,
                    load: Load::sum(key_entries.iter().map(|((_, partition), entry)| entry.load * scale(*partition))),
                    locations: key_entries
                        .iter()
                        .map(|&((_, partition), Entry { oldest, newest, .. })| Location { partition, oldest, newest })
                        .collect(),
                    weight,
                })
            })
            .collect();
        drop(entries);
        keys.sort_by(|a, b| b.load.bytes.total_cmp(&a.load.bytes).then_with(|| a.label.cmp(&b.label)));
        let scaled =
            |loads: HashMap<i32, Load>| Load::sum(loads.into_iter().map(|(partition, load)| load * scale(partition)));
        KeyStats {
            entries: keys,
            empty_key_partition: self.empty.keys().copied().next().filter(|_| self.empty.len() == 1),
            max_regression_ms: self
                .regression
                .iter()
                .map(|(partition, regression)| (*partition, regression.get_max_regression_ms()))
                .collect(),
            null: scaled(self.null),
            empty: scaled(self.empty),
            is_subsampled: sampling_bits > 0,
        }
    }

    /// The record count from which a key is hot. Hot keys can fill at most a tenth of the table.
    fn compute_hot_key_threshold(&self) -> f64 {
        self.keyed_records / (self.capacity as f64 / 10.0)
    }

    fn subsample_keys(&mut self) {
        let hot_key_threshold = self.compute_hot_key_threshold();
        loop {
            let sampling_bits = self.sampling_bits;
            // `retain` would leave tombstones, and the table would then double.
            let is_retained = |((id, _), entry): &((u64, i32), Entry)| {
                id.leading_zeros() >= sampling_bits || entry.load.records >= hot_key_threshold
            };
            let kept: Vec<_> = self.entries.drain().filter(is_retained).collect();
            self.entries.extend(kept);
            if self.entries.len() <= self.capacity / 3 * 2 {
                return;
            }
            self.sampling_bits += 1;
        }
    }
}

impl Key {
    /// Where `partitioner` puts it among `count` partitions.
    pub(super) fn partition(&self, partitioner: Partitioner, count: u32) -> i32 {
        (partitioner.apply_sign_rule(self.hashes[partitioner.get_hash_function() as usize]) % count).cast_signed()
    }

    pub(super) fn is_in(&self, partition: i32) -> bool {
        self.locations.iter().any(|location| location.partition == partition)
    }

    /// The partition that it was last written to.
    pub fn get_latest_partition(&self) -> i32 {
        self.locations[0].partition
    }
}

impl KeyStats {
    /// How many different keys were seen, null and empty ones aside.
    pub fn count_distinct(&self) -> u64 {
        sum_weights(self.entries.iter())
    }

    /// The keys that are in more than one partition.
    pub fn iter_split(&self) -> impl Iterator<Item = &Key> {
        self.entries.iter().filter(|key| key.locations.len() > 1)
    }

    pub fn split_count(&self) -> u64 {
        sum_weights(self.iter_split())
    }

    /// All records, with or without a key.
    pub fn total(&self) -> Load {
        Load::sum(self.entries.iter().map(|key| key.load * key.weight).chain([self.null, self.empty]))
    }
}

/// How many of the topic's keys these stand for.
pub(super) fn sum_weights<'k>(keys: impl Iterator<Item = &'k Key>) -> u64 {
    keys.map(|key| key.weight).sum::<f64>() as u64
}
