//! How long the source must be free of writes before the fence, given the gaps between its writes.
//!
//! The fence rejects the writes of a producer that the stop hook missed. With `acks=0` that producer
//! is not told, so only a `quiet` longer than its gaps prevents the loss of its records.

use std::time::Duration;

use super::{Finding, Snapshot};
use crate::error::ErrorCode;
use crate::format::format_duration;
use crate::plan::Plan;

const CODE: ErrorCode = ErrorCode::QuietTooShort;
/// The default `quiet`, as a multiple of the median gap between writes.
const QUIET_GAP_COUNT: u32 = 2;

/// The median gap between all writes, and between those of non-idempotent producers, which faster producers can mask.
fn get_gaps(snapshot: &Snapshot) -> [Option<Duration>; 2] {
    snapshot.sample.as_ref().map_or([None; 2], |sample| [sample.get_active_gap(), sample.non_idempotent_gap])
}

/// The plan's `quiet` if it sets one. The default grows with the gaps, as long as it leaves half
/// of `max_pause` for the hooks and the drain.
pub fn choose_quiet_period(plan: &Plan, snapshot: &Snapshot) -> Duration {
    let derived = get_gaps(snapshot).into_iter().flatten().map(|gap| gap.saturating_mul(QUIET_GAP_COUNT));
    let derived = derived.filter(|derived| plan.limits.is_quiet_default && *derived <= plan.limits.max_pause / 2);
    derived.fold(plan.limits.quiet, Duration::max)
}

pub fn check_quiet_period(plan: &Plan, snapshot: &Snapshot) -> Vec<Finding> {
    let quiet = choose_quiet_period(plan, snapshot);
    let [median_gap, non_idempotent_gap] = get_gaps(snapshot).map(|gap| gap.filter(|gap| *gap > quiet));
    let Some(gap) = non_idempotent_gap.or(median_gap) else { return Vec::new() };
    let consequence = format!("so a `quiet` of {} cannot verify that producers have stopped", format_duration(quiet));
    let message = match non_idempotent_gap {
        Some(_) => format!(
            "non-idempotent writes are usually {} apart, {consequence}. One that uses acks=0 and is missed by the stop hook loses records without an error",
            format_duration(gap)
        ),
        None => format!("writes are usually {} apart, {consequence}", format_duration(gap)),
    };
    if non_idempotent_gap.is_some() && plan.limits.is_quiet_default {
        let needed_pause = format_duration(gap.saturating_mul(2 * QUIET_GAP_COUNT));
        let remedy = format!(
            "raise `max_pause` under [limits] above {needed_pause}, so that the default `quiet` can exceed that gap"
        );
        return vec![Finding::overridable(CODE, message, &remedy)];
    }
    let remedy = format!("set `quiet` under [limits] above {}, or verify it in the stop hook", format_duration(gap));
    vec![Finding::warning(CODE, message, remedy)]
}
