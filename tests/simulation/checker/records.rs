//! The records that the active topics hold, against the sent records.

use std::collections::BTreeMap;

use super::{CompletedRun, Violation, require};
use crate::applications::{RecordStatus, SentRecord, format_key, parse_record_id};
use crate::cluster::config::ConfigRestriction::{DropsCompressionType, RefusesCompressionType};
use crate::scenario::Strategy;

/// The report's notes that announce records which are stored twice.
const DUPLICATE_NOTES: [&str; 2] = ["twice", "second time"];

impl CompletedRun<'_> {
    fn is_log_present(&self, log_index: usize) -> bool {
        self.world.cluster.get_controller_image().topics.iter().any(|topic| topic.log_index == log_index)
    }

    /// Whether the record must have reached the active topic's readers. These are the only exceptions.
    pub(super) fn must_be_delivered(&self, record_id: usize) -> bool {
        let (record, effects) = (&self.world.applications.sent_records[record_id], &self.world.faults.effects);
        if record.status != RecordStatus::Acknowledged || effects.destroyed_records.contains(&record_id) {
            return false;
        }
        // The operator gave up what staging lost, although a topic that had to be deleted still held it.
        if effects.lost_staging_records.contains(&record_id) && self.summary.accepted.contains(&"staging-damaged") {
            return false;
        }
        if !record.is_unexpected || record.log_index == self.active_topics[record.topic_index].log_index {
            return true;
        }
        // Its producer auto-created a name that the applications do not use, and the record is still there.
        let is_elsewhere = self.is_log_present(record.log_index);
        // The operator gave up what an unexpected producer wrote to the topic that `finish` deleted.
        let is_loss_accepted = self.summary.accepted.contains(&"broken-seal");
        // The fence was removed or admits tiny records, and the record arrived after the last check before the delete.
        let mut restrictions = self.world.cluster.config_restrictions.iter();
        let is_size_only = restrictions.any(|rule| matches!(rule, DropsCompressionType | RefusesCompressionType));
        let is_undetectable = (is_size_only || effects.unfenced_logs.contains(&record.log_index))
            && record.offset >= self.world.cluster.logs[record.log_index][record.partition].listed_end_offset.get();
        !(is_elsewhere || is_loss_accepted || is_undetectable)
    }

    /// Whether the strategy deletes this record by design, which the operator confirms by the topic's name.
    fn is_discarded_history(&self, record: &SentRecord) -> bool {
        // The offsets topic has the first log, and the sources follow it.
        let is_in_source = record.log_index == 1 + record.topic_index;
        matches!(self.scenario.strategy, Strategy::DualRead | Strategy::RecreateDiscard)
            && is_in_source
            && !self.is_log_present(record.log_index)
    }

    /// No group has a commit on a partition that something else has added, so `latest` skips its first records.
    pub(super) fn is_in_added_partition(&self, record_id: usize) -> bool {
        let SentRecord { log_index, partition, .. } = self.world.applications.sent_records[record_id];
        self.world.faults.effects.added_partitions.contains(&(log_index, partition))
    }

    pub(super) fn has_reported_stored_duplicates(&self) -> bool {
        self.summary.has_note(&DUPLICATE_NOTES)
    }

    /// Staging was set to `LogAppendTime` during a backup, whose first attempt cannot be removed from it.
    fn has_reported_restamped_copies(&self) -> bool {
        let mut changes = self.world.faults.effects.config_changes.iter();
        self.has_reported_stored_duplicates() && changes.any(|(_, key, _)| *key == "message.timestamp.type")
    }

    /// Whether keys can have moved between partitions with no drain, because something else added partitions.
    pub(super) fn has_external_key_moves(&self) -> bool {
        !self.world.faults.effects.added_partitions.is_empty()
    }
}

pub fn check_stored_records(run: &CompletedRun) -> Result<(), Violation> {
    let sent_records = &run.world.applications.sent_records;
    let mut is_stored = vec![false; sent_records.len()];
    for topic in &run.active_topics {
        // By key: the partition and the ID of the last record.
        let mut last_records = BTreeMap::new();
        for (partition, log) in run.world.cluster.logs[topic.log_index].iter().enumerate() {
            for stored in log.read_all_records() {
                let record_id = parse_record_id(&stored);
                let (sent, name) = (&sent_records[record_id], &topic.name);
                require!(
                    sent.status == RecordStatus::Acknowledged,
                    NoLoss,
                    "{name} holds the aborted record {record_id}"
                );
                if std::mem::replace(&mut is_stored[record_id], true) {
                    let is_reported = run.has_reported_stored_duplicates();
                    require!(is_reported, DuplicatesCounted, "{name} holds record {record_id} twice");
                    continue;
                }
                require!(
                    stored.key == Some(format_key(sent.key))
                        && (stored.timestamp_ms == sent.timestamp_ms || run.has_reported_restamped_copies()),
                    NoLoss,
                    "{name} holds {stored:?}, which was sent as {sent:?}"
                );
                let Some((last_partition, last_id)) = last_records.insert(sent.key, (partition, record_id)) else {
                    continue;
                };
                let keys_may_move = run.scenario.strategy == Strategy::Grow || run.has_external_key_moves();
                let is_ordered = if last_partition == partition {
                    last_id < record_id || run.has_external_key_moves()
                } else {
                    keys_may_move
                };
                require!(
                    is_ordered,
                    KeyOrder,
                    "{name} has record {last_id} in partition {last_partition}, then {record_id} of the same key in {partition}"
                );
            }
        }
    }
    for (record_id, record) in sent_records.iter().enumerate() {
        let is_required = run.must_be_delivered(record_id) && !run.is_discarded_history(record);
        require!(is_stored[record_id] || !is_required, NoLoss, "record {record_id} is lost: {record:?}");
    }
    Ok(())
}
