//! What validate-only requests showed of the cluster's config rules, and what is left to the rehearsal.

use super::{Finding, Snapshot};
use crate::error::ErrorCode;
use crate::format::format_truncated_list;
use crate::migration::model::Compaction;
use crate::plan::{Fence, Plan};

pub fn check_rehearsal(plan: &Plan, snapshot: &Snapshot) -> Vec<Finding> {
    let (candidates, mut findings) = (&snapshot.config_candidates, Vec::new());
    if plan.fence == Fence::Config {
        let unfenced_records = candidates.describe_unfenced_records(candidates.fences[0], &plan.topic);
        findings.extend(
            unfenced_records
                .map(|message| Finding::overridable(ErrorCode::FenceLeaks, message, "use `fence = \"acl\"`")),
        );
    }
    if candidates.scratch_partitions.is_err() {
        return findings;
    }
    let mut message = String::from(
        "requests were only validated. Before any hook, `apply` sends them for scratch topics, to verify that the cluster enforces the fence and retains each config",
    );
    if !candidates.plan.omitted_keys.is_empty() {
        let keys = format_truncated_list(candidates.plan.omitted_keys.iter().map(|key| format!("`{key}`")));
        message += &format!(". No client may set {keys}, which is left to the cluster");
    }
    if plan.strategy.copies_history() && candidates.targets[0].compaction == Compaction::Active {
        message += ". This cluster cannot defer compaction, which may remove superseded records during the copy";
    }
    findings.push(Finding::note(
        ErrorCode::Rehearsal,
        message,
        "nothing: a failure there changes no topic and stops no client",
    ));
    findings
}
