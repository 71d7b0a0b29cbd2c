//! Decides whether compaction explains the records that are missing from the target.

use std::collections::BTreeSet;

use crate::kafka::KeyDigest;

/// The keys whose latest observed record has a value, and is missing. Compaction removes only superseded records and
/// tombstones, so none remains once every written record has been observed.
#[derive(Default)]
pub struct MissingKeys(BTreeSet<(i32, u64)>);

impl MissingKeys {
    /// Takes each record that was written to `partition`, in offset order.
    pub fn observe_record(&mut self, partition: i32, key: KeyDigest, is_present: bool) {
        match is_present || key.is_tombstone() {
            true => self.0.remove(&(partition, key.get_hash())),
            false => self.0.insert((partition, key.get_hash())),
        };
    }

    /// A partition that has lost the latest value of a key, if any has.
    pub fn find_partition(&self) -> Option<i32> {
        self.0.first().map(|&(partition, _)| partition)
    }
}
