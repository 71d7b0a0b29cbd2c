//! Chooses which records to read when there may not be time for all of them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

use super::stats::RecordStats;
use crate::kafka::{ClientConfig, Error, Isolation, Ranges, Reader};
use crate::partitioning::Load;

/// This much is read even after the budget has expired, so that a small topic is read completely even from a slow
/// broker, and a large one yields a usable sample.
const TARGET_SAMPLE: Load = Load { records: 20_000.0, bytes: 20e6 };
/// How far past the budget the scan may run to reach `TARGET_SAMPLE`, or to read from every partition.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
/// With less than this, a stall could leave too few keys to distinguish the partitioners.
const MIN_SAMPLE: Load = Load { records: 1000.0, bytes: 1e6 };
/// Offsets read first from each partition's end: enough to get past a transaction's marker.
const TAIL_OFFSET_COUNT: i64 = 3;

pub(super) struct Scan {
    partitions: BTreeMap<i32, PartitionScan>,
    pub stats: RecordStats,
}

struct PartitionScan {
    range: Range<i64>,
    /// In order of offset, and none of them empty.
    unread: Vec<Range<i64>>,
    read: Load,
    /// The time from which all its records have been read.
    complete_since: i64,
}

impl PartitionScan {
    fn mark_read(&mut self, read: &Range<i64>) {
        let subtract = |gap: &Range<i64>| [gap.start..gap.end.min(read.start), gap.start.max(read.end)..gap.end];
        self.unread = self.unread.iter().flat_map(subtract).filter(|gap| !gap.is_empty()).collect();
    }

    fn count_offsets(&self) -> i64 {
        self.range.end - self.range.start
    }

    fn count_offsets_read(&self) -> i64 {
        self.count_offsets() - self.unread.iter().map(|gap| gap.end - gap.start).sum::<i64>()
    }
}

impl Scan {
    pub fn new(range: Ranges) -> Self {
        let partition_scan = |range: Range<i64>| PartitionScan {
            unread: vec![range.clone()],
            range,
            read: Load::default(),
            complete_since: i64::MAX,
        };
        let partitions = range.into_iter().map(|(partition, range)| (partition, partition_scan(range))).collect();
        Self { partitions, stats: RecordStats::default() }
    }

    /// Reads the newest records, which show the current producers, and then the rest from the oldest.
    pub async fn run(&mut self, config: &ClientConfig, topic: &str, budget: Duration) -> Result<(), Error> {
        let reader = &mut Reader::open(config, topic, &Ranges::new(), Isolation::Committed);
        let started = Instant::now();
        let (deadline, limit) = (started + budget, started + budget + GRACE_PERIOD);
        let newest = |offsets: i64| {
            move |partition_scan: &PartitionScan| {
                partition_scan.unread.last().map(|gap| gap.start.max(gap.end - offsets)..gap.end)
            }
        };
        let oldest = |partition_scan: &PartitionScan| partition_scan.unread.first().cloned();

        self.read_pass(reader, newest(TAIL_OFFSET_COUNT), started, started + (budget + GRACE_PERIOD) / 2).await?;
        let size = self.stats.read.bytes / self.stats.read.records.max(1.0);
        let target_record_count = TARGET_SAMPLE.records.min(TARGET_SAMPLE.bytes / size.max(1.0)) as i64;
        if self.partitions.values().map(PartitionScan::count_offsets).sum::<i64>() > target_record_count {
            let per_partition_count = (target_record_count / self.partitions.len().max(1) as i64).max(1);
            self.read_pass(
                reader,
                newest(per_partition_count),
                started + budget / 2,
                started + (budget + GRACE_PERIOD) * 2 / 3,
            )
            .await?;
        }
        self.read_pass(reader, oldest, deadline, limit).await?;
        // What an interrupted pass over the newest records left behind.
        self.read_pass(reader, oldest, deadline, deadline).await
    }

    /// Reads one range of each partition. After `deadline` it waits only for partitions that have returned no record,
    /// and after `limit` for none.
    async fn read_pass(
        &mut self,
        reader: &mut Reader,
        choose: impl Fn(&PartitionScan) -> Option<Range<i64>>,
        deadline: Instant,
        limit: Instant,
    ) -> Result<(), Error> {
        let ranges: Ranges = self
            .partitions
            .iter()
            .filter_map(|(partition, partition_scan)| Some((*partition, choose(partition_scan)?)))
            .collect();
        if ranges.is_empty() || (Instant::now() >= limit && self.has_read(MIN_SAMPLE)) {
            return Ok(());
        }
        reader.set_ranges(&ranges);
        // For each partition that returned a record: its first non-negative timestamp, if any, and the next offset.
        let mut read_progress = BTreeMap::<i32, (i64, i64)>::new();
        let mut truncated = Vec::new();
        let finished = loop {
            let Some(record) = reader.next_record().await? else { break true };
            let (partition, now) = (record.partition, Instant::now());
            let (first_timestamp, next_offset) = read_progress.entry(partition).or_insert((-1, 0));
            if *first_timestamp < 0 {
                *first_timestamp = record.timestamp;
            }
            *next_offset = record.offset + 1;
            self.stats.add_record(&record);
            if let Some(partition_scan) = self.partitions.get_mut(&partition) {
                partition_scan.read += Load::record(record.size);
            }
            if now >= limit && self.has_read(MIN_SAMPLE) {
                break false;
            } else if now >= deadline && self.has_read(TARGET_SAMPLE * 2.0) {
                reader.close_partition(partition);
                truncated.push(partition);
            }
        };

        for (partition, partition_scan) in &mut self.partitions {
            let (Some(range), read_progress) = (ranges.get(partition), read_progress.get(partition)) else { continue };
            reader.close_partition(*partition);
            let exhausted = finished && !truncated.contains(partition);
            let end = if exhausted { range.end } else { read_progress.map_or(range.start, |(_, next)| *next) };
            partition_scan.mark_read(&(range.start..end));
            if let Some((first @ 0.., _)) =
                read_progress.filter(|_| partition_scan.unread.iter().all(|gap| gap.end <= range.start))
            {
                partition_scan.complete_since = *first;
            }
        }
        Ok(())
    }

    fn has_read(&self, threshold: Load) -> bool {
        self.stats.read.records >= threshold.records || self.stats.read.bytes >= threshold.bytes
    }

    pub fn is_complete(&self) -> bool {
        self.partitions.values().all(|partition_scan| partition_scan.unread.is_empty())
    }

    /// The time from which every record of the topic has been read.
    pub fn continuous_since(&self) -> i64 {
        let partial = self.partitions.values().filter(|partition_scan| !partition_scan.unread.is_empty());
        partial.map(|partition_scan| partition_scan.complete_since).max().unwrap_or(i64::MIN)
    }

    /// How many records a partition holds for each one that was read.
    pub fn get_scale_factor(&self, partition: i32) -> f64 {
        self.partitions.get(&partition).map_or(1.0, |partition_scan| {
            partition_scan.count_offsets() as f64 / partition_scan.count_offsets_read().max(1) as f64
        })
    }

    /// Estimates a partition's load. One that returned no record is assumed to have the average record size.
    pub fn estimate_load(&self, partition: i32) -> Load {
        match self.partitions.get(&partition) {
            None => Load::default(),
            Some(partition_scan) if partition_scan.read.records > 0.0 || partition_scan.unread.is_empty() => {
                partition_scan.read * self.get_scale_factor(partition)
            }
            Some(partition_scan) => {
                Load { records: 1.0, bytes: self.stats.read.bytes / self.stats.read.records.max(1.0) }
                    * partition_scan.count_offsets() as f64
            }
        }
    }
}
