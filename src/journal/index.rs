//! The index record, which lets a command read its own migration without reading the others.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::record::{FORMAT, ParseError, parse_format, parse_json};

/// Not a valid topic name, so no migration has this key.
pub const INDEX_KEY: &str = "/index";
/// A key's records share a range unless more than this many other records separate them.
const MAX_RANGE_GAP: i64 = 64;

/// The locations of all records below `end_offset`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Index {
    format: u64,
    pub end_offset: i64,
    keys: BTreeMap<String, IndexEntry>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct IndexEntry {
    /// Start and end offsets, ascending. They can include records with other keys.
    ranges: Vec<(i64, i64)>,
    /// The topics, other than the key, that this key's migrations have used.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    names: BTreeSet<String>,
}

impl Default for Index {
    fn default() -> Self {
        Self { format: FORMAT, end_offset: 0, keys: BTreeMap::new() }
    }
}

impl Index {
    /// `offset` is that of the index record itself.
    pub fn parse(bytes: &[u8], offset: i64) -> Result<Self, ParseError> {
        parse_format(bytes)?;
        let index: Self = parse_json(bytes)?;
        let mut ranges = index.keys.values().flat_map(|entry| &entry.ranges);
        match (0..=offset).contains(&index.end_offset)
            && ranges.all(|&(start, end)| 0 <= start && start < end && end <= index.end_offset)
        {
            true => Ok(index),
            false => Err(ParseError::Invalid("it indexes offsets that do not precede it".into())),
        }
    }

    pub fn add_record(&mut self, key: &str, offset: i64, names: Vec<&str>) {
        let entry = self.keys.entry(key.into()).or_default();
        match entry.ranges.last_mut() {
            Some((_, end)) if offset - *end <= MAX_RANGE_GAP => *end = offset + 1,
            _ => entry.ranges.push((offset, offset + 1)),
        }
        entry.names.extend(names.into_iter().filter(|name| *name != key).map(String::from));
    }

    pub fn list_ranges(&self, key: &str) -> Vec<Range<i64>> {
        self.keys.get(key).iter().flat_map(|entry| &entry.ranges).map(|&(start, end)| start..end).collect()
    }

    /// The keys whose migrations have used any of `names`.
    pub fn find_keys(&self, names: &BTreeSet<String>) -> impl Iterator<Item = &String> {
        let entries = self.keys.iter();
        entries.filter(|(key, entry)| names.contains(*key) || !entry.names.is_disjoint(names)).map(|(key, _)| key)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded_config())]

        #[test]
        fn ranges_cover_each_record_once_with_bounded_excess(runs in prop::collection::vec((0..4u8, 1..200i64), 1..30)) {
            let keys = Vec::from_iter(runs.iter().flat_map(|&(key, length)| (0..length).map(move |_| key.to_string())));
            let mut index = Index { end_offset: keys.len() as i64, ..Index::default() };
            (0..).zip(&keys).for_each(|(offset, key)| index.add_record(key, offset, Vec::new()));
            let index = Index::parse(&serde_json::to_vec(&index).unwrap(), index.end_offset).ok().unwrap();
            for key in BTreeSet::from_iter(&keys) {
                let offsets = Vec::from_iter(index.list_ranges(key).into_iter().flatten());
                let has_key = |offset: &i64| keys[*offset as usize] == *key;
                let expected = Vec::from_iter((0..index.end_offset).filter(has_key));
                prop_assert!(offsets.len() as i64 <= expected.len() as i64 * (MAX_RANGE_GAP + 1));
                prop_assert_eq!(Vec::from_iter(offsets.into_iter().filter(has_key)), expected);
            }
        }
    }
}
