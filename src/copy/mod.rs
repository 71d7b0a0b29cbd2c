//! Copies one topic into another with a different partition count: resumably, verifiably, and
//! keeping each key's order.
//!
//! A copy goes in *rounds*, each bounded by the source's end offsets when it began. Within a round
//! the order of records is a pure function of the source, so any part of it can be replayed.
//! A *chunk* is the part between two checkpoints.

mod audit;
mod checkpoint;
mod compaction;
mod copier;
mod deletions;
mod engine;
mod error;
mod late;
mod order;
mod read_back;
mod sample;
mod schedule;
#[cfg(test)]
mod tests;
mod translate;

use std::time::Duration;

pub use audit::{find_foreign_ranges, verify_target};
pub use checkpoint::{Checkpoint, CopyStats, OffsetRanges};
pub use copier::Copier;
pub use error::Error;
pub use late::count_late_duplicates;
pub use order::PartitionMapping;
pub use sample::{ThroughputSample, measure_throughput};
pub use translate::{Translated, translate_offsets};

use crate::error::CommandError;
use crate::kafka::{Cluster, EndOffsets, Isolation, Ranges, Reader, TopicId};

/// The parameters of a copy. The target must exist, with retention and the timestamp limits disabled.
#[derive(Clone, Debug)]
pub struct CopyJob {
    pub source: String,
    pub target: String,
    /// The journalled IDs. A broker's metadata may still have a deleted topic of the same name.
    pub source_id: Option<TopicId>,
    pub target_id: Option<TopicId>,
    pub mapping: PartitionMapping,
    /// The most uncompressed bytes to copy per second.
    pub rate: Option<u64>,
    /// As in `compression.type`. `None` is the source's own.
    pub codec: Option<String>,
    /// Known if the source is itself a copy. Forwarded batches then need not be decompressed to be measured.
    pub source_size: Option<SourceSize>,
    /// Whether the target can lose superseded records and tombstones at any time, and advance its log start offsets.
    pub may_be_compacted: bool,
    /// Whether a record with a null key fails the copy, because the target would reject it.
    pub requires_keys: bool,
}

impl CopyJob {
    fn open_source_reader(&self, cluster: &Cluster, ranges: &Ranges) -> Reader {
        Reader::open_with_id(cluster.config(), &self.source, self.source_id.as_ref(), ranges, Isolation::Committed)
    }

    /// Reads uncommitted records too, so that another producer's open transaction does not block the read.
    fn open_target_reader(&self, cluster: &Cluster, ranges: &Ranges) -> Reader {
        Reader::open_with_id(cluster.config(), &self.target, self.target_id.as_ref(), ranges, Isolation::Uncommitted)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SourceSize {
    pub record_count: u64,
    /// Uncompressed keys, values and headers.
    pub byte_count: u64,
}

impl SourceSize {
    /// Exact for all of the source's records.
    fn estimate_bytes(self, record_count: u64) -> u64 {
        (u128::from(self.byte_count) * u128::from(record_count) / u128::from(self.record_count.max(1))) as u64
    }
}

#[derive(Clone, Debug)]
pub enum CopyBound {
    /// Follow a live source until another round would not reduce the lag.
    NearEnd,
    /// Copy everything below these offsets.
    EndOffsets(EndOffsets),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    /// Copied so far, earlier runs included.
    pub records: u64,
    pub bytes: u64,
    /// Offsets that remain in this round: an upper bound on its records.
    pub remaining: u64,
    /// Bytes per second.
    pub rate: u64,
    pub time_left: Option<Duration>,
}

/// Stores the copy's checkpoints and receives its progress.
pub trait CheckpointStore {
    /// Makes the checkpoint durable. An error stops the copy before it writes any more.
    async fn save_checkpoint(&mut self, checkpoint: &Checkpoint) -> Result<(), CommandError>;

    fn report_progress(&mut self, progress: Progress);
}
