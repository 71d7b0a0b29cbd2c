//! Computes the boundary report by scanning both topics.

use std::ops::RangeInclusive;

use super::overlap_counter::OverlapCounter;
use super::{Boundary, MergeError, Place, Scope, Side};
use crate::kafka::{Cluster, Isolation, Ranges, Reader, RecordView};
use crate::runtime;

/// Reads both topics to their present ends. It fails with [`MergeError::NoTopic`] if either is gone.
pub async fn compute_boundary(cluster: &Cluster, old: &str, new: &str) -> Result<Boundary, MergeError> {
    let topics = [old.to_owned(), new.to_owned()];
    let mut ranges = fetch_readable_ranges(cluster, &topics).await?;
    let full_scan = scan_ranges(cluster, &topics, &ranges, i64::MIN..=i64::MAX).await?;
    let Some(window) = full_scan.window.filter(|_| full_scan.keys_overlapping_estimated) else { return Ok(full_scan) };

    // Overlapping keys are few, and a sample would miss them. Both records of each lie inside the
    // window, which holds far fewer keys than the topics do.
    retain_since(cluster, old, &mut ranges[Side::Old as usize], window.from_ms).await?;
    let window_scan = scan_ranges(cluster, &topics, &ranges, window.from_ms..=window.to_ms).await?;
    Ok(Boundary {
        keys_in_both: full_scan.keys_in_both.max(window_scan.keys_in_both),
        keys_overlapping: window_scan.keys_overlapping,
        keys_tied: window_scan.keys_tied,
        keys_overlapping_estimated: window_scan.keys_overlapping_estimated,
        examples: window_scan.examples,
        ..full_scan
    })
}

/// Only the overlap fields are valid, since it skips the old topic's records that predate the new topic's first
/// records.
pub async fn compute_overlaps(cluster: &Cluster, old: &str, new: &str) -> Result<Boundary, MergeError> {
    let topics = [old.to_owned(), new.to_owned()];
    let mut ranges = fetch_readable_ranges(cluster, &topics).await?;
    let mut since_ms = i64::MAX;
    let mut reader = Reader::open(cluster.config(), new, &ranges[Side::New as usize], Isolation::Committed);
    for &partition in ranges[Side::New as usize].keys() {
        since_ms = since_ms.min(reader.peek_timestamp(partition).await?.unwrap_or(i64::MAX));
    }
    drop(reader);
    retain_since(cluster, old, &mut ranges[Side::Old as usize], since_ms).await?;
    if ranges[Side::Old as usize].is_empty() {
        ranges[Side::New as usize].clear();
    }
    scan_ranges(cluster, &topics, &ranges, i64::MIN..=i64::MAX).await
}

async fn fetch_readable_ranges(cluster: &Cluster, topics: &[String; 2]) -> Result<[Ranges; 2], MergeError> {
    let mut ranges = [Ranges::new(), Ranges::new()];
    for (topic, ranges) in topics.iter().zip(&mut ranges) {
        if cluster.describe_topic(topic).await?.is_none() {
            return Err(MergeError::NoTopic(topic.clone()));
        }
        // A committed read would stall at an open transaction.
        *ranges =
            cluster.fetch_log_start_offsets(topic).await?.ranges_to(&cluster.fetch_last_stable_offsets(topic).await?);
    }
    Ok(ranges)
}

async fn retain_since(cluster: &Cluster, topic: &str, ranges: &mut Ranges, since_ms: i64) -> Result<(), MergeError> {
    // In ListOffsets, a negative timestamp is a command such as "latest".
    let from = cluster.fetch_offsets_for_timestamp(topic, since_ms.max(0)).await?;
    ranges.retain(|partition, range| {
        range.start = from.get(partition).map_or(range.end, |&offset| offset.max(range.start));
        !range.is_empty()
    });
    Ok(())
}

async fn scan_ranges(
    cluster: &Cluster,
    topics: &[String; 2],
    ranges: &[Ranges; 2],
    timestamp_range: RangeInclusive<i64>,
) -> Result<Boundary, MergeError> {
    let (config, topics, ranges) = (cluster.config().clone(), topics.clone(), ranges.clone());
    runtime::spawn_on_thread(async move {
        let mut counter = OverlapCounter::new(Scope::Topics);
        let mut expired_offsets = 0;
        for ((side, topic), ranges) in Side::BOTH.into_iter().zip(&topics).zip(&ranges) {
            let mut reader = Reader::open(&config, topic, ranges, Isolation::Committed);
            while let Some(record) = reader.next_record().await? {
                if timestamp_range.contains(&record.timestamp) {
                    let RecordView { partition, offset, timestamp, .. } = record;
                    counter.add_record(side, record.key(), Place { partition, offset, timestamp });
                }
            }
            expired_offsets += reader.count_expired();
        }
        Ok(Boundary { expired_offsets, ..counter.create_report(&topics[0], &topics[1]) })
    })
    .await
}
