//! Which partition inherits which commit metadata when the partition count changes.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use crate::kafka::CommitMetadata;

#[derive(Debug, Default, PartialEq)]
pub struct MappedMetadata {
    /// By new partition.
    pub kept: CommitMetadata,
    /// The old partitions whose string no new partition inherits.
    pub dropped_partitions: Vec<i32>,
}

/// A new partition inherits a string if it is the only one among the old partitions that can share keys with it.
///
/// A partitioner takes a hash modulo the count, so two partitions can share keys only if their indexes are equal
/// modulo the greatest common divisor of the counts. Only the application could merge strings that differ.
pub fn map_metadata(metadata: &CommitMetadata, old_count: NonZeroU32, new_count: NonZeroU32) -> MappedMetadata {
    let (mut divisor, mut remainder) = (old_count.get(), new_count.get());
    while remainder > 0 {
        (divisor, remainder) = (remainder, divisor % remainder);
    }
    let mut by_residue = BTreeMap::<u32, Vec<(i32, &String)>>::new();
    for (&partition, text) in metadata {
        by_residue.entry(partition.unsigned_abs() % divisor).or_default().push((partition, text));
    }
    let mut mapped = MappedMetadata::default();
    for (residue, entries) in by_residue {
        let first = entries[0].1;
        if entries.iter().all(|(_, text)| *text == first) {
            let new_partitions = (residue..new_count.get()).step_by(divisor as usize);
            mapped.kept.extend(new_partitions.map(|partition| (partition as i32, first.clone())));
        } else {
            mapped.dropped_partitions.extend(entries.iter().map(|(partition, _)| partition));
        }
    }
    mapped.dropped_partitions.sort();
    mapped
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::btree_map;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded_config())]

        #[test]
        fn a_partition_inherits_the_only_string_that_its_keys_had(
            old_count in 1..13i32,
            new_count in 1..13i32,
            mut metadata in btree_map(0..12i32, "[ab]", 0..12),
        ) {
            metadata.retain(|&partition, _| partition < old_count);
            let to_count = |count: i32| NonZeroU32::new(count as u32).unwrap();
            let mapped = map_metadata(&metadata, to_count(old_count), to_count(new_count));
            for hash in 0..old_count * new_count {
                let (old, new) = (hash % old_count, hash % new_count);
                let sources = (new..old_count * new_count).step_by(new_count as usize).map(|hash| hash % old_count);
                let strings = BTreeSet::from_iter(sources.filter_map(|source| metadata.get(&source)));
                prop_assert_eq!(mapped.kept.get(&new), strings.first().copied().filter(|_| strings.len() == 1));
                let is_lost = metadata.get(&old).is_some_and(|text| mapped.kept.get(&new) != Some(text));
                prop_assert_eq!(mapped.dropped_partitions.contains(&old), is_lost);
            }
        }
    }
}
