//! One offset for each partition of a topic, typed by which offset is meant.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};

use serde::{Deserialize, Serialize};

/// The first offset that each partition still holds.
pub type LogStartOffsets = Offsets<kind::Start>;
/// The offset after each partition's last record or marker.
pub type EndOffsets = Offsets<kind::End>;
/// The next offset that a group will read. A partition it never committed on is absent.
pub type CommittedOffsets = Offsets<kind::Commit>;
/// The next offset that one of the tool's own readers will read.
pub type Positions = Offsets<kind::Position>;

pub mod kind {
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct Start;
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct End;
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct Commit;
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct Position;
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Offsets<Kind> {
    offsets: BTreeMap<i32, i64>,
    #[serde(skip)]
    kind: PhantomData<Kind>,
}

impl<Kind> Offsets<Kind> {
    /// The same offsets as another kind, such as end offsets as a drained group's committed offsets.
    pub fn cast<Other>(self) -> Offsets<Other> {
        Offsets { offsets: self.offsets, kind: PhantomData }
    }

    /// The partition's offset, or 0 where there is none.
    pub fn get_offset(&self, partition: i32) -> i64 {
        self.get(&partition).copied().unwrap_or(0)
    }

    /// What lies between these offsets and `ends`, leaving out partitions where nothing does.
    pub fn ranges_to(&self, end_offsets: &EndOffsets) -> BTreeMap<i32, Range<i64>> {
        end_offsets
            .iter()
            .map(|(&partition, &end)| (partition, self.get_offset(partition)..end))
            .filter(|(_, range)| !range.is_empty())
            .collect()
    }

    /// How many offsets lie before `ends`. Markers and compaction make that more than the records.
    pub fn distance_to(&self, end_offsets: &EndOffsets) -> u64 {
        self.ranges_to(end_offsets).values().map(|range| range.end.abs_diff(range.start)).sum()
    }
}

impl CommittedOffsets {
    /// Where the group would read next: its commit, or the start where that is later or it has none.
    pub fn clamp_to_log_start(&self, log_start_offsets: &LogStartOffsets) -> CommittedOffsets {
        log_start_offsets
            .iter()
            .map(|(&partition, &start)| (partition, self.get_offset(partition).max(start)))
            .collect()
    }
}

impl<Kind> Deref for Offsets<Kind> {
    type Target = BTreeMap<i32, i64>;

    fn deref(&self) -> &Self::Target {
        &self.offsets
    }
}

impl<Kind> DerefMut for Offsets<Kind> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.offsets
    }
}

impl<Kind> FromIterator<(i32, i64)> for Offsets<Kind> {
    fn from_iter<I: IntoIterator<Item = (i32, i64)>>(pairs: I) -> Self {
        Self { offsets: pairs.into_iter().collect(), kind: PhantomData }
    }
}
