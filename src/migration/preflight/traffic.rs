//! Compares the plan's limits with the topic's write rate and record sizes.

use super::{Finding, Snapshot};
use crate::error::ErrorCode;
use crate::format::{format_bytes, format_duration};
use crate::plan::Plan;

pub fn check_traffic(plan: &Plan, snapshot: &Snapshot) -> Vec<Finding> {
    let Some(sample) = &snapshot.sample else { return Vec::new() };
    let mut findings = Vec::new();

    let write_rate = sample.recent.total().bytes as u64;
    let copies_history = plan.strategy.copies_history();
    if let Some(limit) = plan.limits.copy_rate.filter(|limit| copies_history && *limit <= write_rate) {
        let message = format!(
            "the topic received {}/s over the last {}, and `copy_rate` is {}/s: the copy would never catch up",
            format_bytes(write_rate),
            format_duration(sample.recent.window),
            format_bytes(limit),
        );
        findings.push(Finding::warning(ErrorCode::CopyRateTooLow, message, "raise `copy_rate` under [limits]"));
    }

    let limit = plan.target.config.get("max.message.bytes").and_then(|limit| limit.parse::<u64>().ok());
    let is_lowered = |limit: &u64| snapshot.config.get("max.message.bytes") > Some(*limit);
    if let Some((sizes, limit)) =
        sample.sizes.zip(limit.filter(is_lowered)).filter(|(sizes, limit)| sizes.largest > *limit)
    {
        let message = format!(
            "producers write records of up to {} before compression, and the target's `max.message.bytes` would be {}",
            format_bytes(sizes.largest),
            format_bytes(limit)
        );
        findings.push(Finding::warning(
            ErrorCode::RecordsTooLarge,
            message,
            "raise `max.message.bytes` under [target]",
        ));
    }
    findings
}
