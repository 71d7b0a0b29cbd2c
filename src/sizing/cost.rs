//! What a partition count costs.

use serde::Serialize;

use super::Workload;

/// An illustrative model of what each partition costs the clients. It is not a measurement.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct CostModel {
    pub producers: u64,
    /// What one producer may buffer for one partition, as an upper bound.
    pub buffer_bytes: u64,
    /// What one partition adds to a rebalance.
    pub rebalance_ms: u64,
}

/// The cost of one partition count.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Cost {
    pub partitions: u64,
    pub replicas: Option<u64>,
    /// At least this many: keys that share a partition leave more.
    pub empty_partitions: Option<u64>,
    pub idle_consumers: Option<u64>,
    /// From the model.
    pub producer_memory_bytes: u64,
    /// From the model.
    pub rebalance_ms: u64,
}

impl Cost {
    pub fn new(partitions: u64, workload: &Workload, replication_factor: Option<u64>, model: &CostModel) -> Self {
        Self {
            partitions,
            replicas: replication_factor.map(|factor| partitions.saturating_mul(factor)),
            empty_partitions: workload.keys.map(|keys| partitions.saturating_sub(keys)),
            idle_consumers: workload.consumers.map(|consumers| consumers.saturating_sub(partitions)),
            producer_memory_bytes: partitions.saturating_mul(model.producers).saturating_mul(model.buffer_bytes),
            rebalance_ms: partitions.saturating_mul(model.rebalance_ms),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sixty_four_partitions_cost_more_than_twelve() {
        let model = CostModel { producers: 6, buffer_bytes: 1_000_000, rebalance_ms: 170 };
        let workload = Workload { consumers: Some(9), keys: Some(12), ..Workload::default() };
        let [at_64, at_12, at_6] = [64, 12, 6].map(|count| Cost::new(count, &workload, Some(3), &model));
        assert_eq!((at_64.producer_memory_bytes, at_64.rebalance_ms), (384_000_000, 10_880));
        assert_eq!((at_12.producer_memory_bytes, at_12.rebalance_ms), (72_000_000, 2_040));
        assert_eq!((at_64.replicas, at_64.empty_partitions), (Some(192), Some(52)));
        assert_eq!(at_6.idle_consumers, Some(3));
    }
}
