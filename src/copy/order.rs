//! Which record is copied next, and to which partition.
//!
//! The merge depends only on each partition's next record, so a copy that resumes at any checkpoint writes the same
//! records at the same offsets as an uninterrupted one.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::num::NonZeroU32;
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use super::{Checkpoint, OffsetRanges};
use crate::kafka::{Error, Reader, RecordView};
use crate::partitioning::{Partitioner, modulo};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PartitionMapping {
    /// The producers' partition for the key. A record whose key they do not hash is mapped by `Modulo`.
    Key(Partitioner),
    /// The source partition, modulo the target's count.
    Modulo,
    /// As `Modulo`, for a source in which no key was seen. A record with a key fails the copy.
    Unkeyed,
}

impl PartitionMapping {
    #[inline]
    pub(super) fn choose_partition(self, record: &RecordView, count: NonZeroU32) -> usize {
        match self {
            Self::Key(partitioner) => partitioner.map_partition(record.key(), record.partition, count) as usize,
            Self::Modulo | Self::Unkeyed => modulo(record.partition, count) as usize,
        }
    }

    /// Whether this mapping defines the record's target partition.
    pub(super) fn can_map_record(self, record: &RecordView) -> bool {
        self != Self::Unkeyed || record.key().is_none_or(<[u8]>::is_empty)
    }

    /// Whether a target partition can take records from several of the source's.
    pub(super) fn requires_merge(self, source_count: usize, target_count: usize) -> bool {
        matches!(self, Self::Key(_)) || source_count > target_count
    }
}

pub(super) fn count_partitions(offsets: &[i64]) -> NonZeroU32 {
    NonZeroU32::new(offsets.len() as u32).unwrap_or(NonZeroU32::MIN)
}

/// Bounded partitions to read from. The methods are those of [`Reader`].
pub trait RecordSource {
    fn get_loaded_timestamp(&self, partition: i32) -> Option<i64>;
    fn get_loaded_partition(&self) -> Option<i32>;
    fn take_record(&mut self, partition: i32) -> RecordView<'_>;
    async fn peek_timestamp(&mut self, partition: i32) -> Result<Option<i64>, Error>;
    async fn load_timestamp(&mut self, partition: i32) -> Result<Option<i64>, Error>;
    async fn load_any_partition(&mut self) -> Result<bool, Error>;
}

impl RecordSource for Reader {
    #[inline]
    fn get_loaded_timestamp(&self, partition: i32) -> Option<i64> {
        Reader::get_loaded_timestamp(self, partition)
    }

    #[inline]
    fn get_loaded_partition(&self) -> Option<i32> {
        Reader::get_loaded_partition(self)
    }

    #[inline]
    fn take_record(&mut self, partition: i32) -> RecordView<'_> {
        Reader::take_record(self, partition)
    }

    async fn peek_timestamp(&mut self, partition: i32) -> Result<Option<i64>, Error> {
        Reader::peek_timestamp(self, partition).await
    }

    async fn load_timestamp(&mut self, partition: i32) -> Result<Option<i64>, Error> {
        Reader::load_timestamp(self, partition).await
    }

    async fn load_any_partition(&mut self) -> Result<bool, Error> {
        Reader::load_any_partition(self).await
    }
}

/// A timestamp and a partition in one integer, which sorts as the pair does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct HeapKey(i128);

impl HeapKey {
    #[inline]
    fn pack(timestamp: i64, partition: i32) -> Self {
        Self((i128::from(timestamp) << 64) | i128::from(partition.cast_unsigned()))
    }

    #[inline]
    fn unpack(self) -> (i64, i32) {
        ((self.0 >> 64) as i64, self.0 as i32)
    }
}

pub struct MergeOrder {
    /// Each unfinished partition's next timestamp. Absent where there is nothing to merge.
    heads: Option<BinaryHeap<Reverse<HeapKey>>>,
    /// The top of `heads` has been returned, and its successor's timestamp has not replaced it yet.
    is_top_stale: bool,
    mapping: PartitionMapping,
    target_count: NonZeroU32,
    only: Option<OffsetRanges>,
}

impl MergeOrder {
    /// `source` must be at the checkpoint's positions.
    pub async fn new(
        mapping: PartitionMapping,
        from: &Checkpoint,
        source: &mut impl RecordSource,
    ) -> Result<Self, Error> {
        let source_count = from.positions.len();
        let mut heads = mapping.requires_merge(source_count, from.target_ends.len()).then(BinaryHeap::new);
        if let Some(heads) = &mut heads {
            for partition in 0..source_count as i32 {
                let timestamp = source.peek_timestamp(partition).await?;
                heads.extend(timestamp.map(|timestamp| Reverse(HeapKey::pack(timestamp, partition))));
            }
        }
        let target_count = count_partitions(&from.target_ends);
        Ok(Self { heads, is_top_stale: false, mapping, target_count, only: from.only.clone() })
    }

    /// Passes the next records to `visit`, each with its target partition, until it returns `ControlFlow::Break`.
    /// Returns that value, or `None` once the source is exhausted.
    pub async fn visit_records<T>(
        &mut self,
        source: &mut impl RecordSource,
        mut visit: impl FnMut(usize, &RecordView) -> ControlFlow<T>,
    ) -> Result<Option<T>, Error> {
        while self.load_next_record(source).await? {
            if let ControlFlow::Break(value) = self.visit_loaded_records(source, &mut visit) {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    /// The per-record path, which never waits.
    #[inline(never)]
    fn visit_loaded_records<T>(
        &mut self,
        source: &mut impl RecordSource,
        visit: &mut impl FnMut(usize, &RecordView) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        while let Some(partition) = self.select_loaded_partition(source) {
            self.is_top_stale = true;
            let record = source.take_record(partition);
            if self.only.as_ref().is_none_or(|only| only.contains(partition, record.offset)) {
                visit(self.mapping.choose_partition(&record, self.target_count), &record)?;
            }
        }
        ControlFlow::Continue(())
    }

    /// The partition with the earliest record, if that is known and the record is loaded.
    #[inline(always)]
    fn select_loaded_partition(&mut self, source: &impl RecordSource) -> Option<i32> {
        let Some(heads) = &mut self.heads else { return source.get_loaded_partition() };
        if self.is_top_stale {
            let (previous, partition) = heads.peek()?.0.unpack();
            let timestamp = source.get_loaded_timestamp(partition)?;
            self.is_top_stale = false;
            if timestamp == previous {
                return Some(partition);
            }
            *heads.peek_mut()? = Reverse(HeapKey::pack(timestamp, partition));
        }
        let (timestamp, partition) = heads.peek()?.0.unpack();
        (source.get_loaded_timestamp(partition)? == timestamp).then_some(partition)
    }

    /// Waits until `select_loaded_partition` has a result. Returns `false` once the source is exhausted.
    async fn load_next_record(&mut self, source: &mut impl RecordSource) -> Result<bool, Error> {
        let Some(heads) = &mut self.heads else { return source.load_any_partition().await };
        while let Some(&Reverse(top)) = heads.peek() {
            let (timestamp, partition) = top.unpack();
            let current = match self.is_top_stale {
                true => source.peek_timestamp(partition).await?,
                // A record that was peeked and then evicted may have expired since.
                false => source.load_timestamp(partition).await?,
            };
            if !std::mem::take(&mut self.is_top_stale) && current == Some(timestamp) {
                return Ok(true);
            }
            heads.pop();
            heads.extend(current.map(|timestamp| Reverse(HeapKey::pack(timestamp, partition))));
        }
        Ok(false)
    }
}
