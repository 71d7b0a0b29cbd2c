//! When to save a checkpoint, and when the copy has caught up with a live source.

use std::time::Duration;

/// No chunk is longer, which bounds the time and memory that replaying one takes.
pub const MAX_CHUNK_RECORDS: u64 = 4_000_000;

/// Chunks get longer with the `elapsed` time of the copy, so that a long one does not fill the journal.
pub fn compute_chunk_duration(elapsed: Duration, is_rate_limited: bool) -> Duration {
    // A checkpoint drains the pipeline for several round trips, which matters only at full speed.
    let min_duration = Duration::from_millis(if is_rate_limited { 500 } else { 2000 });
    let early = elapsed.clamp(min_duration, Duration::from_secs(4));
    early.max(elapsed / 20).min(Duration::from_secs(30))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CatchUpStatus {
    Continue,
    CaughtUp,
    FallingBehind,
}

/// Tracks the lag behind a live source across rounds.
#[derive(Default)]
pub struct CatchUp {
    stalled_round_count: u32,
    constant_lag_round_count: u32,
}

impl CatchUp {
    /// After a round this short, the lag is too small to justify another.
    const MAX_FINAL_ROUND: Duration = Duration::from_millis(100);
    /// A round this short that does not reduce the lag consists mostly of request latency.
    const MAX_LATENCY_BOUND_ROUND: Duration = Duration::from_secs(2);
    /// On a slow cluster request latency alone can take this long, so several such rounds count as caught up.
    const MAX_CONSTANT_LAG_ROUND: Duration = Duration::from_secs(10);
    const MAX_STALLED_ROUNDS: u32 = 5;

    /// A round of `copied_count` offsets took `duration`, during which `remaining_count` more were written.
    pub fn evaluate_round(&mut self, copied_count: u64, duration: Duration, remaining_count: u64) -> CatchUpStatus {
        self.stalled_round_count = if remaining_count >= copied_count { self.stalled_round_count + 1 } else { 0 };
        let is_lag_constant = remaining_count * 4 > copied_count * 3;
        self.constant_lag_round_count += u32::from(is_lag_constant && duration <= Self::MAX_CONSTANT_LAG_ROUND);
        let is_caught_up = remaining_count == 0
            || duration <= Self::MAX_FINAL_ROUND
            || (is_lag_constant && duration <= Self::MAX_LATENCY_BOUND_ROUND)
            || self.constant_lag_round_count >= Self::MAX_STALLED_ROUNDS;
        match self.stalled_round_count {
            _ if is_caught_up => CatchUpStatus::CaughtUp,
            Self::MAX_STALLED_ROUNDS.. => CatchUpStatus::FallingBehind,
            _ => CatchUpStatus::Continue,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evaluate_rounds(rounds: &[u64], seconds_per_round: u64) -> CatchUpStatus {
        let mut catch_up = CatchUp::default();
        let duration = Duration::from_secs(seconds_per_round);
        let mut statuses = rounds
            .array_windows()
            .map(|&[copied_count, remaining_count]| catch_up.evaluate_round(copied_count, duration, remaining_count));
        statuses.find(|&status| status != CatchUpStatus::Continue).unwrap_or(CatchUpStatus::Continue)
    }

    #[test]
    fn catching_up_with_a_low_write_rate_terminates_on_a_slow_cluster() {
        assert_eq!(evaluate_rounds(&[957, 111, 113, 119, 105, 118, 68, 119], 3), CatchUpStatus::CaughtUp);
        assert_eq!(evaluate_rounds(&[100, 101, 102, 103, 104, 105], 3), CatchUpStatus::CaughtUp);
        assert_eq!(evaluate_rounds(&[100, 101, 102, 103, 104, 105], 60), CatchUpStatus::FallingBehind);
    }
}
