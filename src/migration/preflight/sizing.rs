//! Compares the plan's partition count with its `[sizing]` table and the topic's sampled keys.

use super::{Finding, Snapshot, placement};
use crate::error::ErrorCode;
use crate::format::{format_bytes, format_count, format_plural};
use crate::inspect::{LoadForecast, Sample};
use crate::plan::Plan;
use crate::sizing::Workload;

/// With no declared limit, a partition gets a warning if its load exceeds an even share by this factor.
const SKEW_WARNING_FACTOR: f64 = 2.5;

pub fn check_sizing(plan: &Plan, snapshot: &Snapshot) -> Vec<Finding> {
    let workload = Workload::from(&plan.sizing);
    let mut findings = Vec::from_iter(check_bounds(plan, &workload));
    findings.extend(check_key_distribution(plan, snapshot.sample.as_ref(), &workload));
    findings.extend(snapshot.sample.iter().flat_map(|sample| check_declared_inputs(sample, &workload)));

    let running = snapshot.topic_groups.iter().filter(|topic_group| !plan.groups.ignores(topic_group.name()));
    let (current_count, target_count) =
        (snapshot.source.partition_count().get() as usize, plan.partitions.get() as usize);
    if let Some(largest) = running
        .max_by_key(|topic_group| topic_group.members_on_topic.len())
        .filter(|topic_group| topic_group.members_on_topic.len() > target_count && target_count < current_count)
    {
        let members = largest.members_on_topic.len() as u64;
        let message = format!(
            "group `{}` has {members} members on the topic, and {} of them would be idle",
            largest.name(),
            members - target_count as u64
        );
        findings.push(Finding::warning(
            ErrorCode::IdleConsumers,
            message,
            format!("set `partitions` to at least {members}, or run fewer consumers"),
        ));
    }
    findings
}

fn check_bounds(plan: &Plan, workload: &Workload) -> Option<Finding> {
    let (bounds, partitions) = (workload.bounds(), u64::from(plan.partitions.get()));
    let floor = bounds.floor()?;
    let needed = format_plural(floor, "partition");
    match bounds.keys {
        Some(keys) if bounds.get_recommended_count().is_none() => {
            let message = format!(
                "[sizing] has no answer: the load needs {needed}, and there are only {}",
                format_plural(keys, "key")
            );
            Some(Finding::warning(ErrorCode::SizingNoAnswer, message, "change the key; `cutover size` shows why"))
        }
        _ => (partitions < floor).then(|| {
            let message = format!("[sizing] requires {needed}, and the plan has {}", format_count(partitions));
            Finding::warning(ErrorCode::SizingTooFew, message, "raise `partitions`, or correct [sizing]")
        }),
    }
}

fn check_key_distribution(plan: &Plan, sample: Option<&Sample>, workload: &Workload) -> Option<Finding> {
    let (partitions, even_share) = (u64::from(plan.partitions.get()), 1.0 / f64::from(plan.partitions.get()));
    let Some(forecast) = sample.and_then(|sample| {
        LoadForecast::new(sample, plan.partitions, placement::get_named_partitioner(plan), workload)
    }) else {
        let keys = workload.keys.filter(|keys| partitions > 1 && keys / 3 < partitions)?;
        let message = format!(
            "{} will be distributed unevenly over {}, and the topic does not show their target partitions",
            format_plural(keys, "key"),
            format_plural(partitions, "partition")
        );
        return Some(Finding::warning(
            ErrorCode::UnevenKeys,
            message,
            "forecast it with `cutover inspect --partitions` once it does",
        ));
    };
    // Below the throughput floor even a uniform distribution overloads a partition, which `check_bounds` reports.
    let is_overloaded =
        workload.share_per_partition().is_some_and(|share| share >= even_share * 0.999 && !forecast.fits);
    let is_skewed = forecast.empty_partitions > 0 || forecast.busiest_share > SKEW_WARNING_FACTOR * even_share;
    (is_overloaded || is_skewed).then(|| {
        let remedy = if forecast.fits {
            "the load is within the limit; a custom partitioner would use the other partitions too".into()
        } else {
            forecast.describe_remedy()
        };
        Finding::warning(ErrorCode::UnevenKeys, forecast.describe_load(), remedy)
    })
}

fn check_declared_inputs(sample: &Sample, workload: &Workload) -> Vec<Finding> {
    let build_finding = |message| {
        Finding::warning(
            ErrorCode::SizingDiffers,
            message,
            "correct [sizing], and verify that `partitions` still matches it",
        )
    };
    let (distinct_key_count, mut findings) = (sample.keys.count_distinct(), Vec::new());
    // A sample that is still finding new keys can show that there are more, but not fewer.
    let is_wrong = |declared: &u64| {
        distinct_key_count.abs_diff(*declared) > declared / 10
            && (distinct_key_count > *declared || sample.get_key_ceiling().is_some())
    };
    if let Some(declared) = workload.keys.filter(is_wrong) {
        let at_least = if sample.get_key_ceiling().is_some() { "" } else { "at least " };
        findings.push(build_finding(format!(
            "[sizing] declares {}, and the topic has {at_least}{}",
            format_plural(declared, "key"),
            format_count(distinct_key_count)
        )));
    }
    let write_rate = sample.recent.total().bytes as u64;
    if let Some(peak) = workload.peak.filter(|peak| write_rate > *peak) {
        findings.push(build_finding(format!(
            "[sizing] declares a peak of {}/s, and the topic is receiving {}/s now",
            format_bytes(peak),
            format_bytes(write_rate)
        )));
    }
    findings
}
