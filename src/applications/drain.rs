//! Decides whether a consumer group has drained a topic.
//!
//! Consumer lag cannot decide it: transaction markers, aborted records and compaction all leave offsets that no
//! consumer receives, so a drained group can show lag indefinitely. Only a fetch can.

use std::collections::{BTreeMap, BTreeSet};

use crate::kafka::{
    Cluster, CommittedOffsets, EndOffsets, Error, Isolation, LogStartOffsets, Ranges, Reader, RecordView,
};

/// Measures groups' lag against fixed end offsets, and caches the results of its fetches.
pub struct LagProbe {
    cluster: Cluster,
    topic: String,
    log_start_offsets: LogStartOffsets,
    end_offsets: EndOffsets,
    /// In each partition, the highest offset known to hold a record.
    highest_record_offsets: BTreeMap<i32, i64>,
    /// In each partition, the lowest offset at and above which there is known to be no record.
    empty_from_offsets: EndOffsets,
}

impl LagProbe {
    /// No transaction may be open below `end_offsets`.
    pub async fn new(cluster: &Cluster, topic: &str, end_offsets: &EndOffsets) -> Result<Self, Error> {
        Ok(Self {
            cluster: cluster.clone(),
            topic: topic.into(),
            log_start_offsets: cluster.fetch_log_start_offsets(topic).await?,
            end_offsets: end_offsets.clone(),
            highest_record_offsets: BTreeMap::new(),
            empty_from_offsets: end_offsets.clone(),
        })
    }

    /// The offsets that a group has yet to read, in the partitions where they hold a record.
    /// Where it has never committed, all that the partition holds counts as unread.
    pub async fn fetch_unread_ranges(&mut self, commits: &CommittedOffsets) -> Result<Ranges, Error> {
        let from = commits.clamp_to_log_start(&self.log_start_offsets);
        let mut unknown = from.ranges_to(&self.empty_from_offsets);
        unknown.retain(|partition, range| {
            self.highest_record_offsets.get(partition).is_none_or(|&record| record < range.start)
        });
        let first_offsets = find_first_records(&self.cluster, &self.topic, unknown.clone()).await?;
        for (partition, range) in unknown {
            match first_offsets.get(&partition) {
                Some(&offset) => self.highest_record_offsets.insert(partition, offset),
                None => self.empty_from_offsets.insert(partition, range.start),
            };
        }
        let lagging_partitions: BTreeSet<_> = from.ranges_to(&self.empty_from_offsets).into_keys().collect();
        Ok(from
            .ranges_to(&self.end_offsets)
            .into_iter()
            .filter(|(partition, _)| lagging_partitions.contains(partition))
            .collect())
    }

    /// Retention can delete the unread records that a drain is waiting for.
    pub async fn refresh_log_start_offsets(&mut self) -> Result<(), Error> {
        self.log_start_offsets = self.cluster.fetch_log_start_offsets(&self.topic).await?;
        Ok(())
    }
}

/// How many offsets the ranges span: at least as many as the records in them.
pub fn count_offsets(ranges: &Ranges) -> u64 {
    ranges.values().map(|range| range.end.abs_diff(range.start)).sum()
}

/// The offset of the first committed record in each range that has one.
pub async fn find_first_records(cluster: &Cluster, topic: &str, ranges: Ranges) -> Result<BTreeMap<i32, i64>, Error> {
    find_first_matching_records(cluster, topic, ranges, |_| true).await
}

/// [`find_first_records`], among the records that satisfy `predicate`.
pub async fn find_first_matching_records(
    cluster: &Cluster,
    topic: &str,
    ranges: Ranges,
    predicate: impl Fn(&RecordView) -> bool,
) -> Result<BTreeMap<i32, i64>, Error> {
    if ranges.is_empty() {
        return Ok(BTreeMap::new());
    }
    let mut reader = Reader::open(cluster.config(), topic, &ranges, Isolation::Committed);
    let mut first_offsets = BTreeMap::new();
    while let Some(fetched) = reader.next_batch().await? {
        // In a compacted batch, every requested offset may have been removed.
        if let Some(record) = fetched.decode()?.records().find(&predicate) {
            first_offsets.insert(record.partition, record.offset);
            reader.close_partition(record.partition);
        }
    }
    Ok(first_offsets)
}
