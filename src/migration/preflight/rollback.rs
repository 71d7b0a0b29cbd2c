//! Checks what a rollback from a new name would lose, given the writes and config changes since the cutover.

use std::time::Duration;

use super::Finding;
use super::retention::Retention;
use crate::copy::Checkpoint;
use crate::error::{CommandError, ErrorCode};
use crate::format::{format_bytes, format_duration, format_key, format_plural, format_truncated_list};
use crate::inspect::{self, GroupSnapshot};
use crate::kafka::{Cluster, Config, EndOffsets};
use crate::merge;
use crate::migration::model::{CopyPhase, Role, RollbackMode, Step, TopicView};
use crate::migration::planner::Names;
use crate::migration::queries::copy_back::plan_copy_back;
use crate::migration::queries::{TopicLookup, source_changes};
use crate::plan::Plan;
use crate::runtime::get_time_ms;

const SAMPLE_BUDGET: Duration = Duration::from_secs(1);
const MIGRATE_BACK: &str = "complete this migration, `finish` included, and migrate back with `strategy = \"copy\"`";

/// `lookup.state` must already have the rollback mode.
pub async fn check_rollback(lookup: &TopicLookup<'_>) -> Result<Vec<Finding>, CommandError> {
    let TopicLookup { cluster, plan, names, state } = lookup;
    let (Some(_), Some(_)) = futures::try_join!(lookup.find_topic(Role::Source), lookup.find_topic(Role::Target))?
    else {
        return Ok(Vec::new());
    };
    let (source, target, high_watermarks) = futures::try_join!(
        cluster.fetch_topic_config(&names.source),
        cluster.fetch_topic_config(&names.target),
        cluster.fetch_high_watermarks(&names.target)
    )?;
    let copied = state.get_last_checkpoint(CopyPhase::History).map(Checkpoint::target_ends).unwrap_or_default();
    let mut findings =
        Vec::from_iter(check_tombstones(names, state, &target).filter(|_| copied.distance_to(&high_watermarks) > 0));
    let mut losses = Vec::from_iter(describe_expired_backlog(cluster, plan, names, state, &copied).await?);
    if matches!(state.rollback_mode, Some(RollbackMode::CopyBack { .. })) {
        findings.extend(plan_copy_back(lookup).await.err().map(Finding::from));
        findings.extend(super::placement::check_copy_back(lookup).await?);
        findings.extend(check_config_changes(names, state, &source));
        losses.extend(
            describe_retention_loss(cluster, names, state, &copied, [&source, &target].map(Retention::from_config))
                .await?,
        );
        if state.spec.strategy.reads_both() {
            findings.extend(check_key_order(cluster, names).await?);
        }
    }
    findings.extend(
        losses
            .into_iter()
            .map(|loss| Finding::overridable(ErrorCode::CopyBackExpires, &loss, MIGRATE_BACK).with_report_note(loss)),
    );
    Ok(findings)
}

fn check_tombstones(Names { source, target, .. }: &Names, state: &TopicView, config: &Config) -> Option<Finding> {
    let tombstone_retention_ms: u64 = config.get("delete.retention.ms").filter(|_| config.is_compacted())?;
    let mut timeline = state.migration.timeline.steps.iter();
    let (.., producer_start) =
        timeline.find(|(_, step, _)| matches!(step, Step::StartProducers | Step::SwitchProducers))?;
    let message = format!(
        "`{target}` retains a tombstone for {}, and producers have used it for longer: a rollback may restore keys that they deleted, since `{source}` still has their values",
        format_duration(Duration::from_millis(tombstone_retention_ms))
    );
    let finding = Finding::overridable(ErrorCode::TombstonesGone, &message, MIGRATE_BACK).with_report_note(message);
    (u64::try_from(get_time_ms() - producer_start.start_ms).unwrap_or(0) > tombstone_retention_ms).then_some(finding)
}

/// Copying back removes the source's limits, and then restores their values from the start of the migration.
fn check_config_changes(names: &Names, state: &TopicView, source: &Config) -> Option<Finding> {
    let mut changed = source_changes::list_changed_keys(state, &source.overrides);
    let removed_limits = &state.config_plan.source.changes;
    changed.retain(|key| removed_limits.contains_key(key));
    let next = "restore the original value, which a rollback would overwrite anyway, and change it again afterwards";
    (!changed.is_empty()).then(|| source_changes::create_changed_error(changed, &names.source).with_next(next).into())
}

/// History is not copied back, and the source may have expired what the target still has.
async fn describe_expired_backlog(
    cluster: &Cluster,
    plan: &Plan,
    names: &Names,
    state: &TopicView,
    copied: &EndOffsets,
) -> Result<Option<String>, CommandError> {
    let Names { source, target, .. } = names;
    let Some(first) = state.list_checkpoints(CopyPhase::History).first().filter(|_| state.migration.is_committed)
    else {
        return Ok(None);
    };
    let (group_snapshot, old_starts, new_starts) = futures::try_join!(
        GroupSnapshot::fetch(cluster, &state.groups.names),
        cluster.fetch_log_start_offsets(source),
        cluster.fetch_log_start_offsets(target)
    )?;
    let (mut lagging, old_starts) = (group_snapshot.list_topic_groups(target), old_starts.cast());
    lagging.retain(|group| {
        !plan.groups.ignores(group.name()) && group.commits.clamp_to_log_start(&new_starts).distance_to(copied) > 0
    });
    let mut affected_groups = group_snapshot.list_topic_groups(source);
    affected_groups.retain(|group| {
        group.commits.clamp_to_log_start(&first.positions().cast()).distance_to(&old_starts) > 0
            && lagging.iter().any(|other| other.name() == group.name())
    });
    let groups = format_truncated_list(affected_groups.iter().map(|topic_group| format!("`{}`", topic_group.name())));
    Ok((!groups.is_empty()).then(|| {
        format!("group {groups} has yet to read history in `{target}`, and `{source}` has expired some that a rollback would make it skip")
    }))
}

/// A rollback drains no group, and the source gets its own retention back.
async fn describe_retention_loss(
    cluster: &Cluster,
    names: &Names,
    state: &TopicView,
    copied: &EndOffsets,
    [source_retention, target_retention]: [Retention; 2],
) -> Result<Option<String>, CommandError> {
    let Names { source, target, .. } = names;
    let describe_loss = |description: String| {
        Some(format!(
            "a rollback gives `{source}` {description}. A group that has not read those records would skip them"
        ))
    };
    if source_retention.compacts && !target_retention.compacts {
        return Ok(describe_loss("records to compact, of which all but each key's last are deleted".into()));
    }
    if let Some(ms) = source_retention.ms.filter(|&ms| target_retention.ms.is_none_or(|target_ms| target_ms > ms)) {
        let since_ms = get_time_ms().saturating_sub_unsigned(ms);
        let (starts, mut retained_from, retained) = futures::try_join!(
            cluster.fetch_log_start_offsets(target),
            cluster.fetch_high_watermarks(target),
            cluster.fetch_offsets_for_timestamp(target, since_ms)
        )?;
        retained_from.extend(retained.iter());
        if let old @ 1.. = copied.clone().cast().clamp_to_log_start(&starts).distance_to(&retained_from) {
            let kept = format_duration(Duration::from_millis(ms));
            return Ok(describe_loss(format!("{} older than its retention of {kept}", format_plural(old, "record"))));
        }
    }
    let capacity = |partition_limit: u64, partitions: std::num::NonZeroU32| {
        partition_limit.saturating_mul(partitions.get().into())
    };
    let is_below_target_capacity = |&source_capacity: &u64| {
        target_retention
            .bytes
            .is_none_or(|partition_limit| capacity(partition_limit, state.spec.partitions) > source_capacity)
    };
    if let Some(capacity) = source_retention
        .bytes
        .map(|partition_limit| capacity(partition_limit, state.source.partitions))
        .filter(is_below_target_capacity)
    {
        let target_bytes = inspect::sample_topic(cluster, target, SAMPLE_BUDGET).await?.bytes;
        if target_bytes > capacity {
            let (target_bytes, capacity) = (format_bytes(target_bytes), format_bytes(capacity));
            return Ok(describe_loss(format!(
                "up to {target_bytes} before compression, and `retention.bytes` expires all but the last {capacity}"
            )));
        }
    }
    Ok(None)
}

/// Records that are copied back follow all of the source's, even those that were written after them.
async fn check_key_order(
    cluster: &Cluster,
    Names { source, target, .. }: &Names,
) -> Result<Option<Finding>, CommandError> {
    let boundary = merge::compute_overlaps(cluster, source, target).await?;
    let about = if boundary.keys_overlapping_estimated { "about " } else { "" };
    let summary = format!(
        "a rollback puts {about}{} out of order, written to `{source}` after a first write to `{target}`; and any more that overlap until producers stop",
        format_plural(boundary.keys_overlapping, "key")
    );
    let examples = format_truncated_list(boundary.examples.iter().map(|overlap| format_key(&overlap.key)));
    let remedy = "`cutover report` lists them until the rollback starts; have each one's latest value written again";
    let finding = Finding::overridable(ErrorCode::KeysReordered, format!("{summary}: {examples}"), remedy);
    Ok((boundary.keys_overlapping > 0).then(|| finding.with_report_note(summary)))
}
