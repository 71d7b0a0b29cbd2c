//! Which keys are in both topics, and which of them overlap, in bounded memory.
//!
//! Keys are tracked by hash. Past a limit, only the keys whose hash starts with enough zero bits
//! are kept. That is the same sample on both topics, so its counts scale up to the whole.

use std::collections::BTreeMap;

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::Side;
use super::boundary::{Boundary, Overlap, Place, Scope, Window};

/// Fills a table of 2^20 slots, 49 MB, without making it grow again.
const MAX_KEY_COUNT: usize = 900_000;
const MAX_EXAMPLE_COUNT: usize = 1_000;
/// Enough of a key to recognise it by.
const EXAMPLE_BYTES: usize = 256;

#[derive(Debug)]
pub(super) struct OverlapCounter {
    scope: Scope,
    max_key_count: usize,
    keys: HashMap<u64, KeyState>,
    /// One key in `2^sample_shift` is tracked.
    sample_shift: u32,
    examples: BTreeMap<u64, Overlap>,
    /// Whether each topic has had a record.
    has_records: [bool; 2],
    last_old: Option<i64>,
    first_new: Option<i64>,
    unkeyed_count: u64,
    undated_count: u64,
}

/// One key's latest write to the old topic and its earliest to the new one.
#[derive(Clone, Copy, Debug, Default)]
struct KeyState {
    last_old: Option<PackedPosition>,
    first_new: Option<PackedPosition>,
    delivered_late: bool,
}

/// A [`Place`] without its padding, which would add a third to the table.
#[derive(Clone, Copy, Debug)]
#[repr(C, packed)]
struct PackedPosition(i64, i64, i32);

impl PackedPosition {
    fn unpack(self) -> Place {
        let Self(timestamp, offset, partition) = self;
        Place { partition, offset, timestamp }
    }
}

impl KeyState {
    fn get_both_positions(&self) -> Option<(Place, Place)> {
        Some((self.last_old?.unpack(), self.first_new?.unpack()))
    }

    fn is_overlapping(&self) -> bool {
        self.get_both_positions()
            .is_some_and(|(old, new)| self.delivered_late || (new.has_timestamp() && old.timestamp > new.timestamp))
    }

    fn is_tied(&self) -> bool {
        let same = |(old, new): (Place, Place)| new.has_timestamp() && old.timestamp == new.timestamp;
        self.get_both_positions().is_some_and(same) && !self.is_overlapping()
    }
}

impl OverlapCounter {
    pub(super) fn new(scope: Scope) -> Self {
        // A member also needs memory for its fetched batches.
        Self::with_limit(scope, if scope == Scope::Member { MAX_KEY_COUNT / 2 } else { MAX_KEY_COUNT })
    }

    fn with_limit(scope: Scope, max_key_count: usize) -> Self {
        Self {
            scope,
            max_key_count,
            keys: HashMap::default(),
            sample_shift: 0,
            examples: BTreeMap::new(),
            has_records: [false; 2],
            last_old: None,
            first_new: None,
            unkeyed_count: 0,
            undated_count: 0,
        }
    }

    /// Counts one record. A member must give them in the order it delivers them.
    pub(super) fn add_record(&mut self, side: Side, key: Option<&[u8]>, position: Place) {
        let time = position.timestamp;
        self.has_records[side as usize] = true;
        match side {
            _ if !position.has_timestamp() => self.undated_count += 1,
            Side::Old => self.last_old = self.last_old.max(Some(time)),
            Side::New => self.first_new = Some(self.first_new.map_or(time, |t| t.min(time))),
        }
        let Some(key) = key else {
            self.unkeyed_count += 1;
            return;
        };
        let hash = xxh3_64(key);
        if hash.leading_zeros() < self.sample_shift {
            return;
        }

        let state = self.keys.entry(hash).or_default();
        let packed = Some(PackedPosition(time, position.offset, position.partition));
        match side {
            Side::Old => {
                state.delivered_late |= self.scope == Scope::Member && state.first_new.is_some();
                if state.last_old.is_none_or(|last| time >= last.unpack().timestamp) {
                    state.last_old = packed;
                }
            }
            Side::New => {
                // As unsigned, a missing timestamp sorts after every real one.
                let earlier = |first: PackedPosition| time.cast_unsigned() < first.0.cast_unsigned();
                if state.first_new.is_none_or(earlier) {
                    state.first_new = packed;
                }
            }
        }
        if let Some((last_old, first_new)) = state.get_both_positions().filter(|_| state.is_overlapping()) {
            if let Some(example) = self.examples.get_mut(&hash) {
                (example.last_old, example.first_new) = (last_old, first_new);
            } else if self.examples.len() < MAX_EXAMPLE_COUNT {
                let key = key[..key.len().min(EXAMPLE_BYTES)].to_vec();
                self.examples.insert(hash, Overlap { key, first_new, last_old });
            }
        }
        while self.keys.len() > self.max_key_count {
            self.halve_sample();
        }
    }

    fn halve_sample(&mut self) {
        self.sample_shift += 1;
        // `retain` would leave tombstones, and the table would double to be rid of them.
        let kept = self.keys.drain().filter(|(hash, _)| hash.leading_zeros() >= self.sample_shift);
        let kept: Vec<_> = kept.collect();
        self.keys.extend(kept);
    }

    pub(super) fn create_report(&self, old: &str, new: &str) -> Boundary {
        let count = |test: fn(&KeyState) -> bool| {
            (self.keys.values().filter(|state| test(state)).count() as u64) << self.sample_shift
        };
        let mut examples: Vec<_> = self.examples.values().cloned().collect();
        examples.sort_by(|a, b| a.key.cmp(&b.key));
        // A sample can miss keys that were named before the sample was halved.
        let keys_overlapping = count(KeyState::is_overlapping).max(examples.len() as u64);
        let window = (self.first_new.zip(self.last_old))
            .filter(|(from, to)| from <= to)
            .map(|(from_ms, to_ms)| Window { from_ms, to_ms });
        // Where one topic is empty, or they were never written together, zero is exact.
        let sampled = self.sample_shift > 0 && self.has_records == [true; 2];
        let could_overlap = window.is_some() || self.scope == Scope::Member;
        Boundary {
            old_topic: old.to_owned(),
            new_topic: new.to_owned(),
            scope: self.scope,
            window,
            keys_in_both: count(|state| state.get_both_positions().is_some()).max(keys_overlapping),
            keys_in_both_estimated: sampled,
            keys_overlapping,
            keys_tied: count(KeyState::is_tied),
            keys_overlapping_estimated: sampled && could_overlap,
            examples,
            unkeyed_records: self.unkeyed_count,
            undated_records: self.undated_count,
            expired_offsets: 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn create_position(timestamp: i64) -> Place {
        Place { partition: 0, offset: timestamp, timestamp }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded_config())]

        #[test]
        fn counts_equal_a_comparison_of_every_pair(
            writes in prop::collection::vec((any::<bool>(), 0..8u8, -1..12i64), 0..40),
        ) {
            let mut counter = OverlapCounter::new(Scope::Topics);
            let (mut both, mut later, mut same) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
            for &(old, key, time) in &writes {
                counter.add_record(if old { Side::Old } else { Side::New }, Some(&[key]), create_position(time));
                for &(_, _, new_time) in writes.iter().filter(|new| old && !new.0 && new.1 == key) {
                    both.insert(key);
                    if new_time >= 0 && time > new_time {
                        later.insert(key);
                    } else if new_time >= 0 && time == new_time {
                        same.insert(key);
                    }
                }
            }
            let boundary = counter.create_report("old", "new");
            let named: BTreeSet<_> = boundary.examples.iter().map(|e| e.key[0]).collect();
            prop_assert_eq!(boundary.keys_in_both, both.len() as u64);
            prop_assert_eq!(boundary.keys_overlapping, later.len() as u64);
            prop_assert_eq!(boundary.keys_tied, same.difference(&later).count() as u64);
            prop_assert_eq!(named, later);
        }
    }

    #[test]
    fn delivery_order_overrides_skewed_timestamps() {
        let mut counter = OverlapCounter::new(Scope::Member);
        counter.add_record(Side::New, Some(b"k"), create_position(20));
        counter.add_record(Side::Old, Some(b"k"), create_position(10));
        assert_eq!(counter.create_report("old", "new").keys_overlapping, 1);
    }

    #[test]
    fn past_the_limit_counts_are_close_and_marked_as_estimates() {
        let mut counter = OverlapCounter::with_limit(Scope::Topics, 8_000);
        for key in 0..100_000u32 {
            counter.add_record(Side::Old, Some(&key.to_be_bytes()), create_position(1));
        }
        for key in 40_000..140_000u32 {
            counter.add_record(Side::New, Some(&key.to_be_bytes()), create_position(2));
        }
        assert!(counter.keys.len() <= 8_000);
        let boundary = counter.create_report("old", "new");
        assert!(boundary.keys_in_both_estimated);
        assert!(boundary.keys_in_both.abs_diff(60_000) < 4_000, "{boundary:?}");
        // With no window, no sample is needed to know that nothing overlaps.
        assert!(!boundary.keys_overlapping_estimated);
    }
}
