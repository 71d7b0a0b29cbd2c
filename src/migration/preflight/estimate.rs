//! How long the pause and the copy would take.

use std::time::Duration;

use serde::Serialize;

use super::{Finding, Snapshot};
use crate::error::ErrorCode;
use crate::format::format_duration;
use crate::plan::Plan;

/// The connections that `restore` opens to each broker: to read, to write and to read back.
const RESTORE_CONNECTION_COUNT: u32 = 3;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Estimate {
    /// Excludes the hooks' run time, and the time that groups take to commit.
    pub pause_ms: u64,
    /// `copy-history`, which is outside the pause.
    pub copy_ms: Option<u64>,
    /// The copy with all its replicas, until `finish`. Compression makes it less.
    pub extra_disk_bytes: Option<u64>,
}

pub fn estimate_migration(plan: &Plan, snapshot: &Snapshot) -> Estimate {
    let offset_count = snapshot.log_start_offsets.distance_to(&snapshot.end_offsets);
    // Each change waits for the controller's log, and a new partition for its directory.
    let (change_count, round_trips, created_partition_count) = match &plan.strategy {
        strategy if !strategy.pauses() => return Estimate { pause_ms: 0, copy_ms: None, extra_disk_bytes: None },
        strategy if strategy.recreates() => (7, 55, plan.partitions.get() + snapshot.source.partition_count().get()),
        strategy if strategy.grows() => (6, 50, plan.partitions.get()),
        _ => (4, 50, 0),
    };
    let mut pause = super::choose_quiet_period(plan, snapshot)
        + Duration::from_millis(35) * change_count
        + snapshot.quota_delay
        + snapshot.round_trip * round_trips
        + Duration::from_millis(3) * created_partition_count;
    if plan.strategy.recreates() && plan.strategy.copies_history() {
        pause += snapshot.copy_throughput.unwrap_or_default().estimate_restore_duration(offset_count);
        pause += snapshot.connection_setup_time * RESTORE_CONNECTION_COUNT;
    }
    let replicas = plan.target.replication_factor.map_or(snapshot.source.replication_factor(), u16::from);
    let copied = plan.strategy.partitioner().and(snapshot.sample.as_ref());
    Estimate {
        extra_disk_bytes: copied.map(|sample| sample.bytes.saturating_mul(replicas.into())),
        pause_ms: pause.as_millis() as u64,
        copy_ms: snapshot
            .copy_throughput
            .map(|speed| speed.estimate_copy_duration(offset_count, plan.limits.copy_rate).as_millis() as u64),
    }
}

pub fn check_pause_estimate(plan: &Plan, snapshot: &Snapshot) -> Vec<Finding> {
    let (pause, limit) = (Duration::from_millis(estimate_migration(plan, snapshot).pause_ms), plan.limits.max_pause);
    let message =
        format!("the pause would be about {}, and `max_pause` is {}", format_duration(pause), format_duration(limit));
    Vec::from_iter((pause > limit).then(|| {
        Finding::blocker(
            ErrorCode::PauseTooLong,
            message,
            "raise `max_pause`, or migrate to a new name, which needs no `restore` step",
        )
    }))
}
