//! Checks of the source, and of the names that the migration needs.

use super::{Finding, Snapshot};
use crate::applications::fence::ConfigFence;
use crate::error::ErrorCode;
use crate::format::{find_nearest, format_plural, format_truncated_list};
use crate::plan::Plan;

pub fn check_topics(plan: &Plan, snapshot: &Snapshot) -> Vec<Finding> {
    let (name, source, mut findings) = (&plan.topic, &snapshot.source, Vec::new());
    if !source.id.is_known() {
        let message = "the brokers give topics no IDs, so two topics of the same name cannot be distinguished";
        findings.push(Finding::blocker(ErrorCode::NoTopicId, message, "upgrade to Kafka 2.8 or later"));
    }
    if ConfigFence::detect(&snapshot.config.overrides).is_some() {
        let message =
            format!("`{name}` is fenced already, so its real `max.message.bytes` and `compression.type` are unknown");
        findings.push(Finding::blocker(
            ErrorCode::AlreadyFenced,
            message,
            "finish or roll back the migration that fenced it, or restore those two config values",
        ));
    }
    let under_replicated: Vec<_> = source
        .partitions
        .iter()
        .filter(|partition| partition.in_sync.len() < partition.replicas.len())
        .map(|partition| partition.id)
        .collect();
    if !under_replicated.is_empty() {
        let message = format!(
            "partition {} of `{name}` has replicas that are out of sync",
            format_truncated_list(under_replicated)
        );
        findings.push(Finding::overridable(ErrorCode::UnderReplicated, message, "wait until they have caught up"));
    }
    let is_uneven =
        source.partitions.iter().any(|partition| partition.replicas.len() != usize::from(source.replication_factor()));
    if is_uneven && plan.target.replication_factor.is_none() && !plan.strategy.grows() {
        let message = format!("the partitions of `{name}` have different numbers of replicas");
        findings.push(Finding::blocker(
            ErrorCode::UnevenReplicas,
            message,
            "set the target's `replication_factor` under [target]",
        ));
    }
    if snapshot.context.broker.as_ref().and_then(|broker| broker.get("delete.topic.enable")) == Some(false)
        && !plan.strategy.grows()
    {
        let (build_finding, consequence): (fn(_, _, _) -> _, _) = match plan.strategy.recreates() {
            true => (Finding::blocker, "the name cannot be recreated"),
            false => (Finding::warning, "neither `finish` nor a rollback can delete a topic"),
        };
        findings.push(build_finding(
            ErrorCode::DeletesDisabled,
            format!("topic deletion is disabled on the brokers, so {consequence}"),
            "have `delete.topic.enable` set to true",
        ));
    }
    if plan.strategy.grows() {
        if plan.partitions <= source.partition_count() {
            let message = format!(
                "`{name}` has {} partitions, so `partitions = {}` does not increase the count",
                source.partition_count(),
                plan.partitions
            );
            findings.push(Finding::blocker(
                ErrorCode::NotGrowing,
                message,
                "use `recreate` or `copy` to shrink a topic",
            ));
        }
        if snapshot.config.is_compacted() {
            let message = format!(
                "`{name}` is compacted: a key that moved would retain its old value in its old partition forever"
            );
            findings.push(Finding::blocker(
                ErrorCode::GrowCompacted,
                message,
                "use `strategy = \"recreate\"` with `history = \"keep\"`",
            ));
        }
    }
    if snapshot.config.is_compacted() && plan.strategy.leaves_history() {
        let message = format!(
            "`{name}` is compacted, so it may be the only record of each key's current value, and the target starts empty"
        );
        let (code, remedy) = (ErrorCode::CompactedNotCopied, "use `copy`, or `recreate` with `history = \"keep\"`");
        // `--confirm-history-loss` already guards a discard.
        findings.push(match plan.strategy.discards_history() {
            true => Finding::warning(code, message, remedy),
            false => Finding::overridable(code, message, remedy),
        });
    }
    if plan.partitions == source.partition_count() && !plan.strategy.grows() {
        let message = format!("`{name}` has {} already", format_plural(plan.partitions.get().into(), "partition"));
        findings.push(Finding::warning(
            ErrorCode::SameCount,
            message,
            "check that this plan has not been applied before",
        ));
    }
    let min_in_sync = plan
        .target
        .config
        .get("min.insync.replicas")
        .and_then(|min_in_sync| min_in_sync.parse::<u16>().ok())
        .or(snapshot.config.get("min.insync.replicas"));
    if let Some((replicas, min_in_sync)) =
        plan.target.replication_factor.zip(min_in_sync).filter(|(replicas, min_in_sync)| replicas.get() < *min_in_sync)
    {
        let message = format!(
            "the target would have {}, and `min.insync.replicas` is {min_in_sync}",
            format_plural(replicas.get().into(), "replica")
        );
        findings.push(Finding::warning(
            ErrorCode::TooFewReplicas,
            message,
            "raise `replication_factor` under [target], or lower `min.insync.replicas`",
        ));
    }
    let config_keys = snapshot.config.overrides.keys();
    for omitted in plan.target.omit.iter().filter(|&name| !snapshot.config.overrides.contains_key(name)) {
        let nearest = find_nearest(omitted, config_keys.clone().map(String::as_str));
        findings.push(Finding::warning(
            ErrorCode::OmitUnused,
            format!("`omit` lists `{omitted}`, which is not set on `{name}`"),
            nearest.map_or("remove it from `omit`".into(), |nearest| format!("did you mean `{nearest}`?")),
        ));
    }
    for conflicting_topics in &snapshot.conflicting_topics {
        findings.push(Finding::blocker(
            ErrorCode::NameTaken,
            format!("the topic `{conflicting_topics}` exists already"),
            "use another name. Delete that topic only after checking its records: a migration whose journal was deleted may have moved clients there",
        ));
    }
    findings
}
