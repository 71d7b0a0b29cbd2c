//! Chooses the partition mapping of a copy, and checks that it keeps each key's order.

use std::num::NonZeroU32;
use std::time::Duration;

use super::retention::Retention;
use super::{Finding, Snapshot};
use crate::copy::PartitionMapping;
use crate::error::{CommandError, ErrorCode};
use crate::format::{format_key, format_plural, format_truncated_list};
use crate::inspect::{self, Sample};
use crate::migration::queries::TopicLookup;
use crate::partitioning::{DetectionResult, Partitioner, PartitionerUnknown};
use crate::plan::{PartitionerChoice, Plan};

const SAMPLE_BUDGET: Duration = Duration::from_secs(1);

/// `None` if the partitioner is unknown. A strategy that copies nothing needs the mapping only for an unexpected
/// producer's records.
pub fn choose_partition_mapping(plan: &Plan, snapshot: &Snapshot) -> Option<PartitionMapping> {
    match plan.strategy.partitioner().unwrap_or(plan.copy_back) {
        PartitionerChoice::Named(partitioner) => Some(PartitionMapping::Key(partitioner)),
        PartitionerChoice::Modulo => Some(PartitionMapping::Modulo),
        PartitionerChoice::Auto => {
            let sample = snapshot.sample.as_ref()?;
            // Every partitioner matches a single partition, so a rollback must not treat this one as the producers'.
            let is_detected = matches!(sample.detection.result, DetectionResult::Matches(_));
            Some(match sample.select_partitioner(plan.partitions, is_compacted(plan, snapshot)).ok()? {
                Some(partitioner) if is_detected => PartitionMapping::Key(partitioner),
                _ if plan.partitions == NonZeroU32::MIN => PartitionMapping::Modulo,
                _ => PartitionMapping::Unkeyed,
            })
        }
    }
}

/// The partitioner that the plan names, if it does.
pub fn get_named_partitioner(plan: &Plan) -> Option<Partitioner> {
    match plan.strategy.partitioner().unwrap_or(plan.copy_back) {
        PartitionerChoice::Named(partitioner) => Some(partitioner),
        PartitionerChoice::Auto | PartitionerChoice::Modulo => None,
    }
}

pub fn check_partitioner(plan: &Plan, snapshot: &Snapshot) -> Vec<Finding> {
    let Some(sample) = &snapshot.sample else { return Vec::new() };
    let is_compacted = is_compacted(plan, snapshot);
    let findings = match plan.strategy.partitioner() {
        Some(PartitionerChoice::Auto) => {
            [check_auto(plan, sample, is_compacted), check_split_keys(plan, sample, is_compacted)]
        }
        Some(PartitionerChoice::Modulo) => [check_modulo(plan, sample), check_split_keys(plan, sample, is_compacted)],
        Some(PartitionerChoice::Named(_)) => [check_named(plan, sample), check_split_keys(plan, sample, is_compacted)],
        // A rollback of `dual-read` copies back with the named partitioner.
        None => [check_named(plan, sample), check_growth(plan, sample)],
    };
    findings.into_iter().flatten().collect()
}

/// For a rollback that copies back with a partitioner that the forward dry run did not check.
pub async fn check_copy_back(
    TopicLookup { cluster, plan, state, .. }: &TopicLookup<'_>,
) -> Result<Option<Finding>, CommandError> {
    let PartitionerChoice::Named(named) = plan.copy_back else { return Ok(None) };
    if state.mapping == Some(PartitionMapping::Key(named)) {
        return Ok(None);
    }
    let sample = inspect::sample_topic(cluster, &plan.topic, SAMPLE_BUDGET).await?;
    Ok(check_contradiction(named, &sample, ""))
}

fn is_compacted(plan: &Plan, snapshot: &Snapshot) -> bool {
    snapshot.config.is_compacted()
        || Retention::from_plan(plan, &snapshot.config, snapshot.context.broker.as_ref()).compacts
}

/// The part of a remedy that offers `modulo`, where it applies.
fn format_modulo_suggestion(plan: &Plan, sample: &Sample) -> &'static str {
    match sample.should_suggest_modulo(plan.partitions) {
        true => ", or to `modulo` if each of them takes a hash modulo the count",
        false => "",
    }
}

fn check_auto(plan: &Plan, sample: &Sample, is_compacted: bool) -> Option<Finding> {
    let (topic, error) = (&plan.topic, sample.detect_partitioner(plan.partitions).err()?);
    let remedy =
        format!("set `partitioner` to the one that the producers use{}", format_modulo_suggestion(plan, sample));
    if let Ok(Some(assumed)) = sample.select_partitioner(plan.partitions, is_compacted) {
        let message = format!(
            "the copy assumes {assumed}, the most common of {}: `{topic}` does not show how producers handle the hash's sign bit. `cutover status` checks that after the cutover",
            format_truncated_list(sample.detection.candidates())
        );
        return Some(Finding::note(ErrorCode::PartitionerAssumed, message, remedy));
    }
    let detail = match error {
        PartitionerUnknown::SignHidden(_) => ". Under compaction a wrong assumption would retain stale values forever",
        _ => "",
    };
    Some(Finding::blocker(
        ErrorCode::PartitionerUnknown,
        format!("the partitioner of `{topic}` is unknown: {error}{detail}"),
        format!("{remedy}; `cutover inspect` shows the evidence"),
    ))
}

fn check_modulo(plan: &Plan, sample: &Sample) -> Option<Finding> {
    let (old_count, new_count) = (sample.partition_count(), plan.partitions);
    if sample.has_keys() && old_count.get() % new_count != 0 {
        return Some(Finding::blocker(
            ErrorCode::ModuloUneven,
            format!("`modulo` keeps keys with their producers only if {new_count} divides {old_count}"),
            "set `partitions` to a divisor of the current count, or set `partitioner` to the producers' partitioner",
        ));
    }
    // Without a single known partitioner, `check_split_keys` reports the keys that `modulo` leaves apart.
    let DetectionResult::Matches(candidates) = &sample.detection.result else { return None };
    (!sample.detection.supports_modulo(&sample.keys, new_count)).then(|| {
        let message = format!(
            "`{}` holds keys that were partitioned at another count or by another partitioner, and `modulo` would copy them to partitions that {} does not write them to",
            plan.topic, candidates[0]
        );
        Finding::overridable(ErrorCode::PartitionerDiffers, message, "set `partitioner` to the producers' partitioner")
    })
}

fn check_named(plan: &Plan, sample: &Sample) -> Option<Finding> {
    let named = get_named_partitioner(plan).filter(|_| plan.partitions > NonZeroU32::MIN)?;
    let modulo_suggestion = if plan.strategy.copies_history() { format_modulo_suggestion(plan, sample) } else { "" };
    check_contradiction(named, sample, modulo_suggestion)
}

fn check_contradiction(named: Partitioner, sample: &Sample, modulo_suggestion: &str) -> Option<Finding> {
    let detected = match &sample.detection.result {
        DetectionResult::Unkeyed => return None,
        DetectionResult::Matches(candidates) if candidates.contains(&named) => return None,
        DetectionResult::Matches(candidates) => format_truncated_list(candidates),
        DetectionResult::Mixed(candidates) => format!("only a mix of {}", format_truncated_list(candidates)),
        DetectionResult::Unknown => "no known partitioner".into(),
    };
    let message = format!(
        "the plan names {named}, and the stored keys match {detected}: a producer that does not use {named} will write a key to another partition than its copied history"
    );
    let remedy = format!(
        "set `partitioner` to the one that the producers use{modulo_suggestion}. If `start_producers` switches every producer to {named}, keep it"
    );
    Some(Finding::overridable(ErrorCode::PartitionerDiffers, message, &remedy))
}

fn check_growth(plan: &Plan, sample: &Sample) -> Option<Finding> {
    (plan.strategy.grows() && sample.has_keys()).then(|| {
        Finding::note(
            ErrorCode::KeysMove,
            "stored records stay in their partitions while keys move. Existing groups are drained first; a later replay of the history can read a key out of order",
            "if the history is ever replayed, use `recreate` with `history = \"keep\"`",
        )
    })
}

fn check_split_keys(plan: &Plan, sample: &Sample, is_compacted: bool) -> Option<Finding> {
    if !sample.may_have_split_keys() {
        return None;
    }
    let topic = &plan.topic;
    let summary = match sample.keys.split_count() {
        0 => format!("keys of `{topic}` were once partitioned differently, so some may be in several partitions"),
        split_count => {
            let qualifier = match (sample.has_exact_keys(), sample.keys.is_subsampled) {
                (true, _) => "",
                (false, true) => "about ",
                (false, false) => "at least ",
            };
            format!("`{topic}` holds {qualifier}{} in several partitions", format_plural(split_count, "key"))
        }
    };
    let examples = format_truncated_list(sample.keys.iter_split().take(3).map(|split| format_key(&split.label)));
    let message = if examples.is_empty() { summary.clone() } else { format!("{summary}, such as {examples}") };
    let uses_modulo = plan.strategy.partitioner() == Some(PartitionerChoice::Modulo);
    if uses_modulo && !sample.detection.supports_modulo(&sample.keys, plan.partitions) {
        let finding = Finding::overridable(
            ErrorCode::SplitKeys,
            format!("{message}. `modulo` leaves them in several, so their records have no order"),
            "set `partitioner` to the producers' partitioner, unless they are round-robin and need no key order",
        );
        return Some(finding.with_report_note(format!("{summary}; the copy left them in several")));
    }
    let finding = if is_compacted {
        Finding::overridable(
            ErrorCode::SplitKeys,
            format!(
                "{message}. Only their timestamps can order those records, and under compaction a stale value could be retained"
            ),
            "write those keys again and wait for compaction",
        )
    } else if sample.is_split_order_confirmed() {
        Finding::warning(
            ErrorCode::SplitKeys,
            format!(
                "{message}. The copy orders those records by timestamp, which agrees with the order in which the topic was grown"
            ),
            "nothing: each key's records end up in one partition, in order",
        )
    } else {
        Finding::overridable(
            ErrorCode::SplitKeys,
            format!(
                "{message}. The copy orders those records by timestamp, which is wrong if the producers' clocks disagreed"
            ),
            "wait until the old records have expired",
        )
    };
    Some(finding.with_report_note(format!("{summary}; the copy ordered their records by timestamp")))
}
