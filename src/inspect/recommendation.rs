//! Which strategy suits a topic, and why. It never advises discarding history.

use std::num::NonZeroU32;
use std::time::Duration;

use super::{CONNECT_GROUP_PREFIX, TopicSummary};
use crate::format::format_duration;
use crate::partitioning::DetectionResult;
use crate::plan::{History, PartitionerChoice, Strategy};

/// If the restore would take longer than this, a new name is recommended.
const MAX_RESTORE_TIME: Duration = Duration::from_secs(60);

pub struct Recommendation {
    pub strategy: Strategy,
    pub reason: String,
    /// For any strategy that copies.
    pub partitioner: PartitionerChoice,
    /// How long one copy of the history takes.
    pub restore: Duration,
}

impl Recommendation {
    pub fn new(summary: &TopicSummary, partitions: NonZeroU32, new_topic: String, restore: Duration) -> Self {
        let TopicSummary { sample, groups, .. } = summary;
        let compacted = summary.config.is_compacted();
        // Every known partitioner is a hash modulo the count. An unknown one may not be.
        let is_mixed = matches!(sample.detection.result, DetectionResult::Mixed(_));
        let (partitioner, placement_error) = match sample.select_partitioner(partitions, compacted) {
            Err(_) if is_mixed && sample.should_suggest_modulo(partitions) => (PartitionerChoice::Modulo, None),
            result => (PartitionerChoice::Auto, result.err()),
        };
        // `grow` separates a key from its history, so it is advised only where a copy would do no better.
        let copy_keeps_key_order = sample.has_keys() && placement_error.is_none();
        // Only a copy translates a stopped group's offsets; the other strategies would wait for it.
        let can_drain =
            groups.iter().all(|group| group.lag == 0 || group.members != Some(0) || group.is_console_consumer());
        let keep = Strategy::Recreate { history: History::Keep { partitioner } };

        let (strategy, reason) = if partitions > sample.partition_count()
            && !compacted
            && can_drain
            && !copy_keeps_key_order
        {
            (
                Strategy::Grow,
                "partitions can be added in place, so the name and the history stay and nothing is copied".into(),
            )
        } else if let (Some(error), false) = (placement_error, compacted) {
            (
                Strategy::DualRead { new_topic },
                format!(
                    "{error}, so a copy cannot choose their partitions; this copies nothing and has no pause, at the cost of a new name"
                ),
            )
        } else if let Some(sink) = groups.iter().find(|group| group.name.starts_with(CONNECT_GROUP_PREFIX)) {
            (
                Strategy::Copy { new_topic, partitioner },
                format!(
                    "{} may keep offsets outside Kafka, which would be wrong on a recreated topic; a new name is safe from that",
                    sink.name
                ),
            )
        } else if restore <= MAX_RESTORE_TIME {
            (
                keep,
                format!(
                    "it keeps the name, the history and each key's order, and the history is small enough to restore within the pause (about {})",
                    format_duration(restore.max(Duration::from_secs(1)))
                ),
            )
        } else {
            (
                Strategy::Copy { new_topic, partitioner },
                format!(
                    "it keeps the history and each key's order with a short pause, at the cost of a new name; keeping the name would pause writes for about {}",
                    format_duration(restore)
                ),
            )
        };
        Self { strategy, reason, partitioner, restore }
    }
}
