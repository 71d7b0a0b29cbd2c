//! What each consumer group has received, against the sent records and the report.

use std::collections::BTreeMap;

use super::{CompletedRun, Violation, require};
use crate::applications::{Consumer, GroupKind};
use crate::scenario::Strategy;

pub fn check_deliveries(run: &CompletedRun, consumer: &Consumer, topic_index: usize) -> Result<(), Violation> {
    let (group, sent_records) = (consumer.config.group, &run.world.applications.sent_records);
    let mut reported = run.summary.reports[topic_index]["groups"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|entry| entry["name"] == group);
    let get_count = |field: &str| reported.clone().filter_map(|entry| entry[field].as_u64()).sum::<u64>() as usize;
    let (redelivered_count, reported_skip_count) = (get_count("redelivered"), get_count("given_up"));
    require!(
        reported.all(|entry| !entry["redelivered"].is_null()),
        DuplicatesCounted,
        "the count of group {group} is unknown"
    );

    let mut is_delivered = vec![false; sent_records.len()];
    let mut duplicates = Vec::new();
    // By key.
    let mut last_deliveries = BTreeMap::new();
    for delivery in
        consumer.deliveries.iter().filter(|delivery| sent_records[delivery.record_id].topic_index == topic_index)
    {
        let (record_id, record) = (delivery.record_id, &sent_records[delivery.record_id]);
        if std::mem::replace(&mut is_delivered[record_id], true) {
            duplicates.push(record_id);
            continue;
        }
        let Some(last) = last_deliveries.insert(record.key, delivery) else { continue };
        let is_exempt = delivery.is_unexpected
            || last.is_unexpected
            || is_reordering_announced(run, consumer, topic_index, last.log_index != delivery.log_index);
        require!(
            last.record_id < record_id || is_exempt,
            KeyOrder,
            "group {group} received record {} before {record_id}",
            last.record_id
        );
    }

    let skipped = (0..sent_records.len())
        .filter(|&record_id| sent_records[record_id].topic_index == topic_index)
        .filter(|&record_id| {
            !is_delivered[record_id]
                && run.must_be_delivered(record_id)
                && !(consumer.config.resets_to_latest && run.is_in_added_partition(record_id))
        });
    let skipped = Vec::from_iter(skipped);
    let allowed_count = if consumer.config.kind == GroupKind::Ignored { reported_skip_count } else { 0 };
    require!(
        skipped.len() <= allowed_count,
        NoSkip,
        "group {group} skipped records {skipped:?}, and the report counts {reported_skip_count}"
    );

    // The note that comes with `staging-damaged` says that groups read the topic again from its start.
    // A consumer that something else has restarted reads from its own position, and commits that over the product's.
    let is_uncounted_by_design = consumer.deliveries.iter().any(|delivery| delivery.is_unexpected)
        || run.has_reported_stored_duplicates()
        || run.summary.accepted.contains(&"staging-damaged");
    require!(
        duplicates.len() <= redelivered_count || is_uncounted_by_design,
        DuplicatesCounted,
        "group {group} received records {duplicates:?} again, and the report counts {redelivered_count}"
    );
    Ok(())
}

fn is_reordering_announced(run: &CompletedRun, consumer: &Consumer, topic_index: usize, spans_topics: bool) -> bool {
    match run.scenario.strategy {
        _ if run.has_external_key_moves() => true,
        // An ordinary consumer of two topics has no order between them. The report must not deny shared keys, unless
        // their records have expired.
        Strategy::DualRead => {
            spans_topics
                && !consumer.config.is_merged
                && (run.summary.reports[topic_index]["boundary"]["keys_in_both"] != 0
                    || !run.world.faults.effects.destroyed_records.is_empty())
        }
        // `grow` does not wait for an ignored group to drain.
        Strategy::Grow => consumer.config.kind == GroupKind::Ignored,
        _ => false,
    }
}
