//! Finds copies that were appended after the copy had ended, such as the last batches of a suspended copier.

use std::collections::BTreeMap;

use super::checkpoint::create_ranges;
use super::{Checkpoint, Error};
use crate::kafka::{self, Cluster, Isolation, Ranges, Reader, Topic};

/// How many records past the checkpoint have one of the copy's producer IDs.
pub async fn count_late_duplicates(cluster: &Cluster, target: &Topic, last: &Checkpoint) -> Result<u64, Error> {
    let later_ranges = last.target_ends().ranges_to(&cluster.fetch_high_watermarks(&target.name).await?);
    let mut reader =
        Reader::open_with_id(cluster.config(), &target.name, Some(&target.id), &Ranges::new(), Isolation::Uncommitted);
    let later_counts = count_by_producer(&mut reader, &later_ranges).await?;
    let mut producer_ids = last.producer_ids.clone();
    if last.has_legacy_records() && !later_counts.is_empty() {
        // Everything that a checkpoint covers was written by the copy.
        let copied_ranges = create_ranges(&last.target_base, &last.target_ends);
        producer_ids.extend(count_by_producer(&mut reader, &copied_ranges).await?.keys());
    }
    Ok(later_counts.iter().filter(|(id, _)| producer_ids.contains(id)).map(|(_, count)| count).sum())
}

/// Counts the records of each idempotent producer.
async fn count_by_producer(reader: &mut Reader, ranges: &Ranges) -> Result<BTreeMap<i64, u64>, kafka::Error> {
    reader.set_ranges(ranges);
    let mut counts = BTreeMap::new();
    while let Some(fetched) = reader.next_batch().await? {
        if let producer_id @ 0.. = fetched.batch.producer_id() {
            *counts.entry(producer_id).or_default() += fetched.batch.record_count() as u64;
        }
    }
    Ok(counts)
}
