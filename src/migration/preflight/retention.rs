//! Checks which copied records the target's retention and compaction would delete once `open` applies its config.

use super::context::count_unread_before;
use super::{Finding, Snapshot};
use crate::error::ErrorCode;
use crate::format::{format_bytes, format_duration, format_plural, format_truncated_list};
use crate::inspect::{LoadForecast, Sample};
use crate::kafka::Config;
use crate::partitioning::Load;
use crate::plan::Plan;
use crate::sizing::Workload;

/// Kafka's default, used when the broker config cannot be read.
const DEFAULT_RETENTION_MS: i64 = 7 * 24 * 3_600_000;

/// A topic's retention limits. `None` is no limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retention {
    pub ms: Option<u64>,
    /// For each partition.
    pub bytes: Option<u64>,
    pub compacts: bool,
}

impl Retention {
    fn new(get_config: impl Fn(&str) -> Option<String>) -> Self {
        let policy = get_config("cleanup.policy").unwrap_or_else(|| "delete".into());
        // -1 is no limit.
        let limit = |key| get_config(key)?.parse().ok().filter(|_| policy.contains("delete"));
        Self { ms: limit("retention.ms"), bytes: limit("retention.bytes"), compacts: policy.contains("compact") }
    }

    pub fn from_config(config: &Config) -> Self {
        Self::new(|key| config.get(key))
    }

    pub fn from_plan(plan: &Plan, source: &Config, broker: Option<&Config>) -> Self {
        let default = |key: &str| match key {
            "retention.ms" => {
                let units = [("ms", 1), ("minutes", 60_000), ("hours", 3_600_000)];
                let configured = units.iter().find_map(|(unit, ms)| {
                    Some(broker?.get::<i64>(&format!("log.retention.{unit}"))?.saturating_mul(*ms))
                });
                Some(configured.unwrap_or(DEFAULT_RETENTION_MS).to_string())
            }
            _ => broker?.get(&format!("log.{key}")),
        };
        Self::new(|key| match plan.target.config.get(key) {
            Some(value) => Some(value.clone()),
            None if plan.target.omit.contains(key) && source.overrides.contains_key(key) => default(key),
            None => source.get(key),
        })
    }
}

pub fn check_retention(plan: &Plan, snapshot: &Snapshot) -> Vec<Finding> {
    let (Some(_), Some(sample)) = (plan.strategy.partitioner(), &snapshot.sample) else { return Vec::new() };
    let source = Retention::from_config(&snapshot.config);
    let target = Retention::from_plan(plan, &snapshot.config, snapshot.context.broker.as_ref());
    let mut findings = check_retention_ms(plan, snapshot, sample, source, target);
    findings.extend(check_retention_bytes(plan, snapshot, sample, source, target));
    if target.compacts && !source.compacts && sample.records > 0 {
        let unkeyed = if sample.keys.null.records > 0.0 { ", and every record without a key" } else { "" };
        let message = format!(
            "the target is compacted and the source is not: `open` would delete all but each key's last record{unkeyed}"
        );
        findings.push(Finding::overridable(
            ErrorCode::HistoryCompacted,
            message,
            "remove `cleanup.policy` from [target]",
        ));
    }
    findings
}

/// Running groups are drained before `open`. Idle ones are translated, and read what is left.
fn check_unread_expiry(
    plan: &Plan,
    snapshot: &Snapshot,
    would_lose_records: impl Fn(&crate::inspect::TopicGroup) -> bool,
) -> Option<Finding> {
    let is_behind = |name: &str| snapshot.unread.get(name).is_some_and(|unread| *unread > 0);
    let affected_groups = snapshot.topic_groups.iter().filter(|topic_group| {
        is_behind(topic_group.name()) && !plan.groups.ignores(topic_group.name()) && would_lose_records(topic_group)
    });
    let names = format_truncated_list(affected_groups.map(|topic_group| format!("`{}`", topic_group.name())));
    (!names.is_empty()).then(|| {
        let message = format!("group {names} has not read records that the target's retention would delete at `open`");
        Finding::blocker(
            ErrorCode::UnreadExpires,
            message,
            "start it, raise the retention under [target], or add it to `groups.ignore`",
        )
    })
}

fn check_retention_ms(
    plan: &Plan,
    snapshot: &Snapshot,
    sample: &Sample,
    source: Retention,
    target: Retention,
) -> Vec<Finding> {
    let (Some(retained), Some(ms)) = (&snapshot.context.retained, target.ms) else { return Vec::new() };
    let load_before_cutoff = |&partition: &i32| {
        sample.estimate_load_between(partition, 0, retained.get(&partition).copied().unwrap_or(i64::MAX))
    };
    let expiring: Load = sample.end_offsets.keys().map(load_before_cutoff).sum();
    if expiring.records == 0.0 {
        return Vec::new();
    }
    let description = format!(
        "{} ({}) older than the target's retention of {}",
        format_plural(expiring.records.ceil() as u64, "record"),
        format_bytes(expiring.bytes as u64),
        format_duration(std::time::Duration::from_millis(ms)),
    );
    let finding = if source.ms.is_none_or(|retained_limit| retained_limit > ms) {
        let message = format!("`open` would expire {description}, which the source retains for longer");
        Finding::overridable(ErrorCode::HistoryExpires, message, "raise `retention.ms` under [target]")
            .with_report_note(format!("`open` expires {description}"))
    } else {
        Finding::note(
            ErrorCode::HistoryOverdue,
            format!("`open` may expire {description}; they are older than the source's `retention.ms` too"),
            "raise `retention.ms` under [target] to retain them",
        )
    };
    [finding]
        .into_iter()
        .chain(check_unread_expiry(plan, snapshot, |topic_group| {
            count_unread_before(retained, topic_group, sample) > 0
        }))
        .collect()
}

fn check_retention_bytes(
    plan: &Plan,
    snapshot: &Snapshot,
    sample: &Sample,
    source: Retention,
    target: Retention,
) -> Vec<Finding> {
    let Some(limit) = target.bytes else { return Vec::new() };
    let max_source_bytes = sample.partitions.values().map(|load| load.bytes).fold(0.0, f64::max);
    let max_target_bytes = match LoadForecast::new(
        sample,
        plan.partitions,
        super::placement::get_named_partitioner(plan),
        &Workload::default(),
    ) {
        Some(forecast) => forecast.busiest_share * sample.bytes as f64,
        None => max_source_bytes * f64::from(sample.partition_count().get().div_ceil(plan.partitions.get())),
    };
    // `retention.bytes` applies to compressed sizes, which the sample lacks. A source partition that exceeds its own
    // limit gives a lower bound on the compression ratio.
    let compression_ratio =
        source.bytes.map_or(1.0, |source_limit| (max_source_bytes / source_limit.max(1) as f64).max(1.0));
    let retained_limit = limit as f64 * compression_ratio;
    if max_target_bytes <= retained_limit {
        return Vec::new();
    }
    let message = format!(
        "the target's largest partition would hold about {} before compression, and `retention.bytes` allows each {}: `open` would expire its oldest records",
        format_bytes(max_target_bytes as u64),
        format_bytes(limit),
    );
    let finding = Finding::overridable(ErrorCode::HistoryExpires, &message, "raise `retention.bytes` under [target]")
        .with_report_note(message);
    let retained_offsets =
        retained_limit / max_target_bytes * snapshot.log_start_offsets.distance_to(&snapshot.end_offsets) as f64;
    [finding]
        .into_iter()
        .chain(check_unread_expiry(plan, snapshot, |topic_group| {
            snapshot.compute_lag(topic_group) as f64 > retained_offsets
        }))
        .collect()
}
