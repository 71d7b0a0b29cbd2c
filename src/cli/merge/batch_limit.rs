//! Sizes batches to the speed of the program that reads them.
//!
//! A rebalance or a shutdown waits for every record in flight, and a batch that outlasted
//! `max.poll.interval.ms` would be redelivered indefinitely.

use std::time::Duration;

use crate::merge::Delivery;

/// Starts at one record, and grows only as far as batches have completed within `target_latency`.
pub struct BatchLimit {
    bytes: usize,
    max_bytes: usize,
    target_latency: Duration,
}

impl BatchLimit {
    pub fn new(max_bytes: usize, target_latency: Duration) -> Self {
        Self { bytes: 1, max_bytes, target_latency }
    }

    pub fn get_bytes(&self) -> usize {
        self.bytes
    }

    /// Adjusts the limit for a batch of `batch_bytes` that completed after `latency`.
    pub fn record_latency(&mut self, batch_bytes: usize, latency: Duration) {
        let bytes = if latency < self.target_latency { self.bytes.max(batch_bytes * 2) } else { self.bytes / 2 };
        self.bytes = bytes.clamp(1, self.max_bytes);
    }
}

pub fn sum_bytes(batch: &[Delivery]) -> usize {
    batch.iter().map(Delivery::memory_bytes).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_grows_only_with_completed_batches_and_shrinks_when_they_are_slow() {
        let mut limit = BatchLimit::new(1_000, Duration::from_secs(1));
        (0..10).for_each(|_| limit.record_latency(100, Duration::ZERO));
        assert_eq!(limit.get_bytes(), 200);
        limit.record_latency(900, Duration::ZERO);
        assert_eq!(limit.get_bytes(), 1_000);
        (0..20).for_each(|_| limit.record_latency(100, Duration::from_secs(2)));
        assert_eq!(limit.get_bytes(), 1);
    }
}
