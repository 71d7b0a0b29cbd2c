//! Finds keys that producers wrote to another partition than the one that holds their history.

use std::collections::HashMap;
use std::num::NonZeroU32;

use super::counter::sum_weights;
use super::{Key, KeyStats, Partitioner};

/// The result of comparing newly written keys with their expected partitions.
#[derive(Debug)]
pub struct Comparison<'k> {
    pub compared_key_count: u64,
    pub misplaced: Vec<&'k Key>,
}

impl<'k> Comparison<'k> {
    /// Expects each key where `partitioner` puts it among `partition_count` partitions.
    pub fn with_partitioner(written: &'k KeyStats, partitioner: Partitioner, partition_count: NonZeroU32) -> Self {
        Self::new(written, |key| Some(key.partition(partitioner, partition_count.get())))
    }

    /// Expects each key in the partition where `history` last has it. Other keys are not compared.
    pub fn with_history(written: &'k KeyStats, history: &KeyStats) -> Self {
        let partitions: HashMap<_, _> =
            history.entries.iter().map(|key| (key.hashes, key.get_latest_partition())).collect();
        Self::new(written, |key| partitions.get(&key.hashes).copied())
    }

    /// Keeps only the misplaced keys that are where `partitioner` puts them among `old_count` partitions.
    pub fn retain_stale(mut self, partitioner: Partitioner, old_count: NonZeroU32) -> Self {
        self.misplaced.retain(|key| key.is_in(key.partition(partitioner, old_count.get())));
        self
    }

    pub fn count_misplaced(&self) -> u64 {
        sum_weights(self.misplaced.iter().copied())
    }

    fn new(written: &'k KeyStats, get_expected_partition: impl Fn(&Key) -> Option<i32>) -> Self {
        let compared = || written.entries.iter().filter_map(|key| Some((key, get_expected_partition(key)?)));
        let misplaced = compared().filter(|(key, expected)| key.locations.len() > 1 || !key.is_in(*expected));
        Self {
            compared_key_count: sum_weights(compared().map(|(key, _)| key)),
            misplaced: misplaced.map(|(key, _)| key).collect(),
        }
    }
}
