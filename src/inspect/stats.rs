//! Running statistics over the records that a scan reads, in bounded memory.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;

use crate::kafka::RecordView;
use crate::partitioning::{KeyCounter, Load};

/// Writes closer together than this count as one.
const TICK_MS: i64 = 10;
const MAX_TICK_COUNT: usize = 20_000;
/// This many of the longest gaps are dropped as outliers: outages, or the time between batch loads.
const OUTLIER_GAP_COUNT: usize = 2;
/// With more distinct schema IDs than this, the bytes are not Schema Registry framing.
const MAX_SCHEMAS: usize = 200;

#[derive(Default)]
pub(super) struct RecordStats {
    pub counter: KeyCounter,
    pub read: Load,
    pub span: Option<(i64, i64)>,
    pub framed_keys: RegistryFraming,
    pub framed_values: RegistryFraming,
    /// Records by size, which is cut to its ten highest bits.
    sizes: BTreeMap<u64, u64>,
    largest: u64,
    write_times: WriteTimes,
    /// The same for records whose batch has no producer ID.
    non_idempotent_write_times: WriteTimes,
}

/// The latest distinct timestamps, in units of `TICK_MS`.
#[derive(Default)]
struct WriteTimes {
    ticks: BTreeSet<i64>,
    last_tick: Option<i64>,
}

impl WriteTimes {
    fn add_timestamp(&mut self, timestamp: i64) {
        let tick = timestamp / TICK_MS;
        let is_repeat = self.last_tick.replace(tick) == Some(tick);
        let is_recent = || self.ticks.len() < MAX_TICK_COUNT || self.ticks.first() < Some(&tick);
        if !is_repeat && is_recent() && self.ticks.insert(tick) && self.ticks.len() > MAX_TICK_COUNT {
            self.ticks.pop_first();
        }
    }

    fn get_ticks(&self, since: i64) -> impl Iterator<Item = i64> {
        self.ticks.range(since / TICK_MS..).copied()
    }

    fn compute_median_gap(&self, since: i64) -> Option<Duration> {
        let ticks = Vec::from_iter(self.get_ticks(since));
        let mut gaps = Vec::from_iter(ticks.array_windows().map(|&[earlier, later]| later.abs_diff(earlier)));
        gaps.sort_unstable();
        gaps.truncate(gaps.len().saturating_sub(OUTLIER_GAP_COUNT));
        let (half, mut cumulative) = (gaps.iter().sum::<u64>().div_ceil(2), 0);
        let median = gaps.into_iter().find(|gap| {
            cumulative += gap;
            cumulative >= half
        });
        median.map(|ticks| Duration::from_millis(ticks * TICK_MS.cast_unsigned()))
    }
}

/// Record sizes in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct RecordSizes {
    pub smallest: u64,
    pub median: u64,
    pub p99: u64,
    pub largest: u64,
}

/// Looks for the Schema Registry's frame: a zero byte, then a schema's ID in four.
#[derive(Default)]
pub(super) struct RegistryFraming {
    seen: u64,
    framed: u64,
    schemas: BTreeSet<i32>,
}

impl RegistryFraming {
    fn add_field(&mut self, field: Option<&[u8]>) {
        self.seen += u64::from(field.is_some());
        if let Some(&[0, a, b, c, d, ..]) = field
            && let schema @ 1.. = i32::from_be_bytes([a, b, c, d])
            && self.schemas.len() <= MAX_SCHEMAS
        {
            self.framed += 1;
            self.schemas.insert(schema);
        }
    }

    pub fn is_registry(&self) -> bool {
        self.framed * 2 > self.seen && self.schemas.len() <= MAX_SCHEMAS
    }
}

impl RecordStats {
    pub fn add_record(&mut self, record: &RecordView) {
        let (time, size) = (record.timestamp, record.size as u64);
        self.counter.add_record(record.key(), record.partition, record.offset, time, record.size);
        self.read += Load::record(record.size);
        self.framed_keys.add_field(record.key());
        self.framed_values.add_field(record.value());
        let dropped_bits = size.max(1).ilog2().saturating_sub(9);
        *self.sizes.entry(size >> dropped_bits << dropped_bits).or_default() += 1;
        self.largest = self.largest.max(size);
        // A broker indexes timestamp 0 as a time, and no negative one.
        if time >= 0 {
            self.span = Some(self.span.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
            self.write_times.add_timestamp(time);
            if !record.is_idempotent {
                self.non_idempotent_write_times.add_timestamp(time);
            }
        }
    }

    pub fn compute_sizes(&self) -> Option<RecordSizes> {
        let percentile = |share: f64| {
            let mut cumulative = 0;
            let reached = self.sizes.iter().find(|(_, records)| {
                cumulative += **records;
                cumulative as f64 >= share * self.read.records
            });
            reached.map(|(size, _)| *size)
        };
        Some(RecordSizes {
            smallest: percentile(0.0)?,
            median: percentile(0.5)?,
            p99: percentile(0.99)?,
            largest: self.largest,
        })
    }

    /// The median gap weighted by time, so that a burst every ten seconds gives ten seconds.
    /// Before `since` not every record was read, and gaps would be the scan's own.
    pub fn median_gap(&self, since: i64) -> Option<Duration> {
        self.write_times.compute_median_gap(since)
    }

    /// The same as `median_gap`, over the records whose batch has no producer ID.
    pub fn non_idempotent_gap(&self, since: i64) -> Option<Duration> {
        self.non_idempotent_write_times.compute_median_gap(since)
    }

    pub fn has_non_idempotent_writes(&self, since: i64) -> bool {
        self.non_idempotent_write_times.get_ticks(since).next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::encode_body;

    fn collect_stats<'a>(records: impl IntoIterator<Item = (i64, &'a [u8])>) -> RecordStats {
        let mut stats = RecordStats::default();
        for (timestamp, value) in records {
            stats.add_record(&RecordView::new(0, 0, timestamp, &encode_body(None, Some(value), [])));
        }
        stats
    }

    #[test]
    fn median_gap_follows_bursts_and_ignores_an_outage() {
        let bursts = (1..10).flat_map(|burst| (0..50).map(move |i| (burst * 10_000 + i * 10, &b"x"[..])));
        assert_eq!(collect_stats(bursts).median_gap(i64::MIN), Some(Duration::from_millis(9510)));
        let steady = (1..200).map(|i| (i * 100 + if i > 100 { 3_600_000 } else { 0 }, &b"x"[..]));
        assert_eq!(collect_stats(steady).median_gap(i64::MIN), Some(Duration::from_millis(100)));
    }

    #[test]
    fn only_records_without_a_producer_id_count_towards_the_non_idempotent_gap() {
        let (mut stats, body) = (RecordStats::default(), encode_body(None, None, []));
        for timestamp in (0..30_000).step_by(100) {
            let mut record = RecordView::new(0, 0, timestamp, &body);
            record.is_idempotent = timestamp % 3000 != 0;
            stats.add_record(&record);
        }
        assert_eq!(stats.median_gap(0), Some(Duration::from_millis(100)));
        assert_eq!(stats.non_idempotent_gap(0), Some(Duration::from_secs(3)));
        assert!(stats.has_non_idempotent_writes(27_000) && !stats.has_non_idempotent_writes(27_100));
    }

    #[test]
    fn zero_bytes_are_not_a_schema_id() {
        assert!(collect_stats([(1, &b"\0\0\0\0\x07avro"[..])]).framed_values.is_registry());
        assert!(!collect_stats([(1, &[0; 9][..])]).framed_values.is_registry());
    }

    #[test]
    fn sizes_are_exact_for_small_records() {
        let bytes = [1; 5000];
        let records = (1..=100).map(|size| (1, &bytes[..size])).chain([(1, &bytes[..])]);
        assert_eq!(
            collect_stats(records).compute_sizes(),
            Some(RecordSizes { smallest: 1, median: 51, p99: 100, largest: 5000 })
        );
    }
}
