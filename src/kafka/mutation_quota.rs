//! What throttled responses show of `controller_mutation_rate`, which only an administrator may read directly.
//!
//! The controller accepts a request while the client's token bucket is not negative, and takes one token for each
//! partition that it creates, deletes or validates. It refuses later requests until the deficit is refilled.

use std::time::Duration;

use tokio::time::Instant;

/// How long an empty bucket takes to fill, with Kafka's default `controller.quota.window.*`.
const REFILL_TIME: Duration = Duration::from_secs(11);

#[derive(Clone, Copy, Debug, Default)]
pub struct MutationQuota {
    /// The largest request that was accepted since the last throttled one. The deficit cannot be larger.
    max_deficit: u32,
    /// A lower bound. It is exact once a single request was accepted between two throttled ones.
    delay_per_partition: Duration,
    /// When the client has no token deficit at the latest, if it was ever throttled.
    throttle_end_time: Option<Instant>,
}

impl MutationQuota {
    /// `is_throttled` means that the request was refused with THROTTLING_QUOTA_EXCEEDED.
    pub(super) fn record_response(&mut self, partition_count: u32, is_throttled: bool, throttle_time_ms: i32) {
        let throttle_time = Duration::from_millis(throttle_time_ms.max(0) as u64);
        let remaining_time = if is_throttled {
            let delay = throttle_time.checked_div(std::mem::take(&mut self.max_deficit));
            self.delay_per_partition = self.delay_per_partition.max(delay.unwrap_or_default());
            throttle_time
        } else {
            self.max_deficit = self.max_deficit.max(partition_count);
            self.estimate_delay(partition_count)
        };
        if is_throttled || self.throttle_end_time.is_some() {
            self.throttle_end_time = self.throttle_end_time.max(Some(Instant::now() + remaining_time));
        }
    }

    /// How long a request waits after one with `partition_count` partitions has emptied the bucket.
    pub fn estimate_delay(&self, partition_count: u32) -> Duration {
        self.delay_per_partition.saturating_mul(partition_count)
    }

    pub(super) fn throttle_end_time(&self) -> Option<Instant> {
        self.throttle_end_time
    }

    /// When the bucket has tokens for `partition_count` partitions, or is full. `None` if no request was throttled.
    pub fn get_refill_time(&self, partition_count: u32) -> Option<Instant> {
        Some(self.throttle_end_time? + self.estimate_delay(partition_count).min(REFILL_TIME))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded_config())]

        /// The bucket gains one token in 100 ms, and each throttled request is retried when the deficit is refilled.
        #[test]
        fn delay_is_a_lower_bound_that_becomes_exact(mut tokens in 0..100i32, counts in prop::collection::vec(1..40u32, 1..20)) {
            let (mut quota, mut throttle_count) = (MutationQuota::default(), 0);
            for count in counts {
                if tokens < 0 {
                    quota.record_response(count, true, -100 * std::mem::take(&mut tokens));
                    throttle_count += 1;
                }
                quota.record_response(count, false, 0);
                tokens -= count as i32;
            }
            let (actual, exact) = (quota.estimate_delay(10), Duration::from_secs(1));
            prop_assert!(actual <= exact && (throttle_count < 2 || actual == exact), "{actual:?}");
            prop_assert_eq!(quota.get_refill_time(10).is_some(), throttle_count > 0);
        }
    }
}
