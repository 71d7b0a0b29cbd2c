//! Compares the records that brokers acknowledged with the records that consumers received.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use super::Record;

/// A record's ID, stored as its value in VerifiableProducer's format `RUN.SEQUENCE`. Each producer start allocates a
/// run ID, so the later of two records with one key has the higher ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordId(u32, u64);

impl RecordId {
    fn parse(value: &str) -> Self {
        let parts = value.split_once('.');
        let record_id = parts.and_then(|(run_id, sequence)| Some(Self(run_id.parse().ok()?, sequence.parse().ok()?)));
        // Run ID 0 is never allocated, so this record adds to `unexpected_count`.
        record_id.unwrap_or(Self(0, 0))
    }
}

#[derive(Default)]
struct TrackerState {
    run_count: u32,
    sequence_width: usize,
    /// The topic on which each record was acknowledged.
    acknowledged: BTreeMap<RecordId, String>,
    send_error_count: usize,
    positions: BTreeMap<(String, RecordId), String>,
    read: BTreeMap<String, Vec<(String, RecordId)>>,
}

#[derive(Clone, Default)]
pub struct RecordTracker(Arc<Mutex<TrackerState>>);

/// The delivery statistics of one group or one list of stored records.
#[derive(Debug, Default, PartialEq)]
pub struct DeliveryStats {
    pub acknowledged: usize,
    pub read: usize,
    /// Acknowledged, and never read.
    pub lost: Vec<RecordId>,
    /// Deliveries after a record's first.
    pub duplicate_count: usize,
    /// Keys of which a record was first read after a later one.
    pub out_of_order: BTreeSet<String>,
    /// Records that no producer sent.
    pub unexpected_count: usize,
}

impl RecordTracker {
    pub fn with_sequence_width(sequence_width: usize) -> Self {
        Self(Arc::new(Mutex::new(TrackerState { sequence_width, ..TrackerState::default() })))
    }

    /// The value of the record with this ID.
    pub fn format_value(&self, run_id: u32, sequence: u64) -> String {
        format!("{run_id}.{sequence:0width$}", width = self.lock_state().sequence_width)
    }

    fn lock_state(&self) -> MutexGuard<'_, TrackerState> {
        self.0.lock().unwrap()
    }

    pub fn allocate_run_id(&self) -> u32 {
        let mut state = self.lock_state();
        state.run_count += 1;
        state.run_count
    }

    pub fn record_ack(&self, topic: &str, value: &str) {
        let record_id = RecordId::parse(value);
        self.lock_state().acknowledged.insert(record_id, topic.to_owned());
    }

    pub fn record_send_error(&self) {
        self.lock_state().send_error_count += 1;
    }

    /// `position` names the member and the offset, which distinguishes a rebalance from a wrong committed offset.
    pub fn record_delivery(&self, group: &str, key: &str, value: &str, position: &str) {
        let mut state = self.lock_state();
        if let Some(previous_position) =
            state.positions.insert((group.to_owned(), RecordId::parse(value)), position.to_owned())
        {
            println!("{group} read {value} twice: {previous_position}, then {position}");
        }
        let read = state.read.entry(group.to_owned()).or_default();
        read.push((key.to_owned(), RecordId::parse(value)));
    }

    pub fn count_acked_records(&self, topic: &str) -> usize {
        let state = self.lock_state();
        let topics = state.acknowledged.values();
        topics.filter(|name| *name == topic).count()
    }

    /// The number of failed sends. A fence causes them.
    pub fn count_send_errors(&self) -> usize {
        self.lock_state().send_error_count
    }

    pub fn get_group_stats(&self, group: &str) -> DeliveryStats {
        let state = self.lock_state();
        state.compute_stats(state.read.get(group).map_or(&[], Vec::as_slice))
    }

    /// The statistics of stored `records`, as if one consumer had received them in this order.
    pub fn get_stored_stats(&self, records: &[Record]) -> DeliveryStats {
        let identify_record = |record: &Record| (record.key_text(), RecordId::parse(&record.value_text()));
        let read: Vec<_> = records.iter().map(identify_record).collect();
        self.lock_state().compute_stats(&read)
    }
}

impl TrackerState {
    fn compute_stats(&self, read: &[(String, RecordId)]) -> DeliveryStats {
        let mut stats =
            DeliveryStats { acknowledged: self.acknowledged.len(), read: read.len(), ..DeliveryStats::default() };
        let mut seen = BTreeSet::new();
        let mut latest = BTreeMap::new();
        for (key, record_id) in read {
            if !(1..=self.run_count).contains(&record_id.0) {
                stats.unexpected_count += 1;
            } else if !seen.insert(record_id) {
                stats.duplicate_count += 1;
            } else if self.acknowledged.contains_key(record_id) {
                // A send that timed out can be appended at any later time, so only acknowledged records have an order.
                let latest = latest.entry(key).or_insert(record_id);
                if record_id < *latest {
                    stats.out_of_order.insert(key.clone());
                }
                *latest = record_id.max(*latest);
            }
        }
        let acknowledged = self.acknowledged.keys();
        stats.lost = acknowledged.filter(|record_id| !seen.contains(record_id)).copied().collect();
        stats
    }
}

impl DeliveryStats {
    #[track_caller]
    pub fn assert_none_lost(&self) -> &Self {
        assert!(self.acknowledged > 0, "there was no traffic");
        let first_lost = &self.lost[..self.lost.len().min(5)];
        assert!(first_lost.is_empty(), "{self}; the first lost: {first_lost:?}");
        assert_eq!(self.unexpected_count, 0, "records with an unknown run ID: {self}");
        self
    }

    #[track_caller]
    pub fn assert_none_duplicated(&self) -> &Self {
        assert_eq!(self.duplicate_count, 0, "{self}");
        self
    }

    #[track_caller]
    pub fn assert_in_order(&self) -> &Self {
        assert!(self.out_of_order.is_empty(), "{self}");
        self
    }

    #[track_caller]
    pub fn assert_exactly_once_in_order(&self) {
        self.assert_none_lost().assert_none_duplicated().assert_in_order();
    }
}

impl std::fmt::Display for DeliveryStats {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "{} acknowledged, {} read: {} lost, {} duplicated, {} keys out of order",
            self.acknowledged,
            self.read,
            self.lost.len(),
            self.duplicate_count,
            self.out_of_order.len()
        )
    }
}

#[test]
fn tracker_detects_lost_duplicated_reordered_and_unexpected_records() {
    let tracker = RecordTracker::default();
    tracker.allocate_run_id();
    for value in ["1.0", "1.1", "1.2", "1.3"] {
        tracker.record_ack("topic", value);
    }
    for (key, value) in [("a", "1.2"), ("a", "1.0"), ("b", "1.1"), ("b", "1.1")] {
        tracker.record_delivery("group", key, value, "here");
    }
    tracker.record_delivery("group", "c", "canary", "here");
    let expected = DeliveryStats {
        acknowledged: 4,
        read: 5,
        lost: vec![RecordId(1, 3)],
        duplicate_count: 1,
        out_of_order: ["a".to_owned()].into(),
        unexpected_count: 1,
    };
    assert_eq!(tracker.get_group_stats("group"), expected);
}
