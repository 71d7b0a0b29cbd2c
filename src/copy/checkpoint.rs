//! The state from which a copy resumes, or from which a chunk is replayed.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::kafka::{EndOffsets, Offsets, Positions, Ranges};

/// Totals since the start of the copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CopyStats {
    pub records: u64,
    /// Uncompressed keys, values and headers.
    pub bytes: u64,
    /// Records that were read back from the target and matched, or that compaction had already removed.
    pub verified: u64,
    /// Offsets that Kafka deleted from the source before the copy reached them.
    pub expired: u64,
    /// Records whose timestamp of 0 was written as 1, which only release 0.2.0 and earlier did.
    pub zero_timestamps: u64,
}

/// Disjoint offset ranges in each partition, in ascending order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(i32, Vec<Range<i64>>)>", into = "Vec<(i32, Vec<Range<i64>>)>")]
pub struct OffsetRanges(BTreeMap<i32, Vec<Range<i64>>>);

impl From<Vec<(i32, Vec<Range<i64>>)>> for OffsetRanges {
    fn from(pairs: Vec<(i32, Vec<Range<i64>>)>) -> Self {
        Self(pairs.into_iter().collect())
    }
}

impl From<OffsetRanges> for Vec<(i32, Vec<Range<i64>>)> {
    fn from(ranges: OffsetRanges) -> Self {
        ranges.0.into_iter().collect()
    }
}

impl OffsetRanges {
    /// A partition's offsets must be pushed in ascending order.
    pub(super) fn push(&mut self, partition: i32, offset: i64) {
        let partition_ranges = self.0.entry(partition).or_default();
        match partition_ranges.last_mut() {
            Some(last) if last.end == offset => last.end += 1,
            _ => partition_ranges.push(offset..offset + 1),
        }
    }

    pub(super) fn contains(&self, partition: i32, offset: i64) -> bool {
        self.0.get(&partition).is_some_and(|partition_ranges| {
            partition_ranges
                .get(partition_ranges.partition_point(|range| range.end <= offset))
                .is_some_and(|range| range.contains(&offset))
        })
    }

    pub fn count_offsets(&self) -> u64 {
        self.0.values().flatten().map(|range| range.end.abs_diff(range.start)).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Offsets are lists indexed by partition, which halves their size in the journal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The next source offset to copy.
    pub(super) positions: Vec<i64>,
    /// How far each position lies past the last record copied: markers and aborted records.
    #[serde(default, rename = "slack", skip_serializing_if = "is_all_zero")]
    pub(super) trailing_gaps: Vec<i64>,
    /// Where the round in progress ends. Without one, nothing is written after this checkpoint.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) bounds: Vec<i64>,
    pub(super) target_ends: Vec<i64>,
    /// Where the target ended before the copy.
    #[serde(default, skip_serializing_if = "is_all_zero")]
    pub(super) target_base: Vec<i64>,
    /// The start times of the previous round and the current one, in milliseconds since the Unix epoch.
    #[serde(rename = "began")]
    pub(super) round_start_times_ms: [i64; 2],
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) only: Option<OffsetRanges>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) codec: Option<String>,
    /// Every producer ID that the copy has had. Each is saved before its first write.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) producer_ids: Vec<i64>,
    /// If a release that saved no producer IDs began the copy: `stats.records` at its last checkpoint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) legacy_record_count: Option<u64>,
    /// Compaction may have removed a tombstone before the copy read it, and that has not been ruled out yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) may_lack_tombstones: bool,
    #[serde(rename = "tally")]
    pub(super) stats: CopyStats,
}

fn is_all_zero(offsets: &[i64]) -> bool {
    offsets.iter().all(|&offset| offset == 0)
}

/// An all-zero list is not serialized, so this makes a checkpoint equal to its deserialized form.
pub(super) fn clear_if_all_zero(offsets: Vec<i64>) -> Vec<i64> {
    if is_all_zero(&offsets) { Vec::new() } else { offsets }
}

pub(super) fn to_offset_list<Kind>(offsets: &Offsets<Kind>) -> Vec<i64> {
    (0..offsets.keys().next_back().map_or(0, |last| last + 1)).map(|partition| offsets.get_offset(partition)).collect()
}

pub(super) fn from_offset_list<Kind>(list: &[i64]) -> Offsets<Kind> {
    (0..).zip(list.iter().copied()).collect()
}

/// A partition that `list` omits is at offset 0.
pub(super) fn get_offset_or_zero(list: &[i64], partition: usize) -> i64 {
    list.get(partition).copied().unwrap_or(0)
}

/// Includes every partition of `to`, even if its range is empty.
pub(super) fn create_ranges(from: &[i64], to: &[i64]) -> Ranges {
    to.iter()
        .enumerate()
        .map(|(partition, &end)| (partition as i32, get_offset_or_zero(from, partition)..end))
        .collect()
}

impl Checkpoint {
    /// A copy that starts at `from` in the source, and appends at `target_ends`, which must name
    /// every partition. Any other record past those offsets is foreign.
    pub fn new(from: Positions, target_ends: EndOffsets) -> Self {
        let target_ends = to_offset_list(&target_ends);
        Self {
            positions: to_offset_list(&from),
            target_base: clear_if_all_zero(target_ends.clone()),
            target_ends,
            ..Self::default()
        }
    }

    /// A copy of the records in `ranges`, and of all records from `source_ends` on.
    pub fn only(mut ranges: OffsetRanges, source_ends: &EndOffsets, target_ends: EndOffsets) -> Self {
        for (&partition, &end) in source_ends.iter() {
            let partition_ranges = ranges.0.entry(partition).or_default();
            partition_ranges.push(partition_ranges.last().map_or(end, |last| last.end.max(end))..i64::MAX);
        }
        let from =
            ranges.0.iter().map(|(&partition, partition_ranges)| (partition, partition_ranges[0].start)).collect();
        Self { only: Some(ranges), ..Self::new(from, target_ends) }
    }

    pub fn positions(&self) -> Positions {
        from_offset_list(&self.positions)
    }

    pub fn target_ends(&self) -> EndOffsets {
        from_offset_list(&self.target_ends)
    }

    pub fn get_stats(&self) -> CopyStats {
        self.stats
    }

    /// The codec that the copy writes with, once it has begun.
    pub fn codec(&self) -> Option<&str> {
        self.codec.as_deref()
    }

    pub(super) fn is_in_round(&self) -> bool {
        !self.bounds.is_empty()
    }

    pub(super) fn add_producer_id(&mut self, producer_id: i64) {
        if self.producer_ids.is_empty() && self.has_legacy_records() {
            self.legacy_record_count = Some(self.stats.records);
        }
        self.producer_ids.push(producer_id);
    }

    /// Whether release 0.2.0 or an earlier one may have written to the target.
    pub(super) fn has_legacy_records(&self) -> bool {
        let has_begun = self.is_in_round() || self.stats.records > 0;
        self.legacy_record_count.is_some() || (self.producer_ids.is_empty() && has_begun)
    }

    /// Whether such a release may have written past this checkpoint.
    pub(super) fn has_legacy_chunk(&self) -> bool {
        self.has_legacy_records() && self.legacy_record_count.is_none_or(|count| count == self.stats.records)
    }

    pub(super) fn start_round(&mut self, bounds: &EndOffsets, now_ms: i64) {
        self.positions.resize(self.positions.len().max(bounds.len()), 0);
        // A last stable offset can be below a position that was given as a high watermark.
        self.bounds = (0..)
            .zip(&self.positions)
            .map(|(partition, &position)| bounds.get_offset(partition).max(position))
            .collect();
        self.round_start_times_ms =
            [if self.round_start_times_ms[1] == 0 { now_ms } else { self.round_start_times_ms[1] }, now_ms];
    }

    /// The offsets left in the round.
    pub(super) fn count_remaining_offsets(&self) -> u64 {
        self.positions().distance_to(&from_offset_list(&self.bounds))
    }

    /// The offset after the last record copied out of a source partition.
    pub(super) fn get_copied_end(&self, partition: usize) -> i64 {
        get_offset_or_zero(&self.positions, partition) - get_offset_or_zero(&self.trailing_gaps, partition)
    }

    /// Moves to the end of a chunk, which ends the round if it reaches the bounds.
    pub(super) fn apply_chunk(&mut self, positions: Vec<i64>, copied_ends: &[i64]) {
        self.trailing_gaps =
            clear_if_all_zero(positions.iter().zip(copied_ends).map(|(position, copied)| position - copied).collect());
        self.positions = positions;
        if self.positions == self.bounds {
            self.bounds.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A resumed rescue must not skip records that an unexpected producer has written since its start.
    #[test]
    fn a_selection_includes_records_written_after_it() {
        let mut foreign = OffsetRanges::default();
        foreign.push(0, 3);
        let checkpoint = Checkpoint::only(foreign, &from_offset_list(&[5, 7]), from_offset_list(&[0]));
        assert_eq!(checkpoint.positions, [3, 7]);
        let is_selected = |partition, offset| checkpoint.only.as_ref().unwrap().contains(partition, offset);
        assert!(
            is_selected(0, 3) && !is_selected(0, 4) && is_selected(0, 5) && !is_selected(1, 6) && is_selected(1, 900)
        );
    }
}
