//! The throughput floor, the consumer floor and the key ceiling, and the partition count between them.

use serde::Serialize;

use super::DeclaredInputs;

/// One input of the sizing calculation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Quantity {
    Peak,
    PerPartition,
    Consumers,
    Keys,
}

/// A topic's workload. An absent input sets no bound.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Workload {
    /// Bytes per second.
    pub peak: Option<u64>,
    /// Bytes per second.
    pub per_partition: Option<u64>,
    pub consumers: Option<u64>,
    pub keys: Option<u64>,
}

/// Partition counts: two floors, and a ceiling.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Bounds {
    pub throughput: Option<u64>,
    pub consumers: Option<u64>,
    pub keys: Option<u64>,
}

/// Counts above the recommended one that allow more consumers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Headroom {
    pub from: u64,
    pub to: u64,
}

impl From<&DeclaredInputs> for Workload {
    fn from(declared: &DeclaredInputs) -> Self {
        Self {
            peak: declared.peak.as_ref().map(|input| input.value.0.get()),
            per_partition: declared.per_partition.as_ref().map(|input| input.value.0.get()),
            consumers: declared.consumers.as_ref().map(|input| input.value.get()),
            keys: declared.keys.as_ref().and_then(|input| input.value.get_ceiling()),
        }
    }
}

impl Workload {
    pub fn bounds(&self) -> Bounds {
        Bounds {
            throughput: self
                .peak
                .zip(self.per_partition)
                .map(|(peak, per_partition)| peak.div_ceil(per_partition.max(1)).max(1)),
            consumers: self.consumers,
            keys: self.keys,
        }
    }

    /// The inputs whose absence leaves both floors unknown. Empty if either floor is known.
    pub fn list_missing_inputs(&self) -> Vec<Quantity> {
        let inputs = [Quantity::Peak, Quantity::PerPartition, Quantity::Consumers].into_iter();
        inputs.filter(|input| self.bounds().floor().is_none() && self.get_input(*input).is_none()).collect()
    }

    /// The share of the peak that one partition can carry.
    pub fn share_per_partition(&self) -> Option<f64> {
        Some(self.per_partition? as f64 / self.peak?.max(1) as f64)
    }

    pub fn get_input(mut self, quantity: Quantity) -> Option<u64> {
        *self.get_input_mut(quantity)
    }

    /// The bounds if `quantity` is half of its declared value, and if it is double.
    pub fn compute_sensitivity(&self, quantity: Quantity) -> [Bounds; 2] {
        let changes: [fn(u64) -> u64; 2] = [|input| input.div_ceil(2), |input| input.saturating_mul(2)];
        changes.map(|change| {
            let mut workload = *self;
            *workload.get_input_mut(quantity) = self.get_input(quantity).map(change);
            workload.bounds()
        })
    }

    pub fn get_input_mut(&mut self, quantity: Quantity) -> &mut Option<u64> {
        match quantity {
            Quantity::Peak => &mut self.peak,
            Quantity::PerPartition => &mut self.per_partition,
            Quantity::Consumers => &mut self.consumers,
            Quantity::Keys => &mut self.keys,
        }
    }
}

impl Bounds {
    /// The higher floor, or `None` if neither is known.
    pub fn floor(&self) -> Option<u64> {
        self.throughput.max(self.consumers).map(|floor| floor.max(1))
    }

    /// The floor, unless there are too few keys to use that many partitions.
    pub fn get_recommended_count(&self) -> Option<u64> {
        self.floor().filter(|floor| self.keys.is_none_or(|keys| *floor <= keys))
    }

    /// Two to three times the consumers, in multiples of the broker count, where that is above
    /// the answer and the keys can fill it.
    pub fn compute_headroom(&self, brokers: u64) -> Option<Headroom> {
        let (recommended, consumers, brokers) = (self.get_recommended_count()?, self.consumers?, brokers.max(1));
        let round = |count: u64| count.checked_next_multiple_of(brokers);
        let from = round(consumers.checked_mul(2)?.max(recommended.checked_add(1)?))?;
        let ceiling = self.keys.unwrap_or(u64::MAX) / brokers * brokers;
        let to = round(consumers.checked_mul(3)?)?.min(ceiling);
        (from <= to).then_some(Headroom { from, to })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn build_workload(peak: u64, per_partition: u64, consumers: u64, keys: Option<u64>) -> Workload {
        Workload { peak: Some(peak), per_partition: Some(per_partition), consumers: Some(consumers), keys }
    }

    #[test]
    fn recommended_count_is_the_higher_floor_unless_keys_are_too_few() {
        for (workload, floor, recommended) in [
            (build_workload(216, 18, 9, Some(12)), 12, Some(12)),
            (build_workload(216, 9, 9, Some(12)), 24, None),
            (build_workload(324, 18, 9, Some(12)), 18, None),
            (build_workload(50, 5, 8, None), 10, Some(10)),
            (build_workload(1, 18, 1, Some(1)), 1, Some(1)),
        ] {
            assert_eq!(
                (workload.bounds().floor(), workload.bounds().get_recommended_count()),
                (Some(floor), recommended)
            );
        }
    }

    #[test]
    fn halving_or_doubling_an_input_can_remove_the_recommendation() {
        let recommendations = |quantity| {
            build_workload(216, 18, 9, Some(12))
                .compute_sensitivity(quantity)
                .map(|bounds| bounds.get_recommended_count())
        };
        assert_eq!(recommendations(Quantity::Peak), [Some(9), None]);
        assert_eq!(recommendations(Quantity::PerPartition), [None, Some(9)]);
    }

    #[test]
    fn no_count_is_recommended_without_a_floor() {
        let workload = Workload { peak: Some(216), keys: Some(12), ..Workload::default() };
        assert_eq!(workload.bounds().get_recommended_count(), None);
        assert_eq!(workload.list_missing_inputs(), [Quantity::PerPartition, Quantity::Consumers]);
        assert_eq!(Workload { consumers: Some(3), ..workload }.list_missing_inputs(), []);
    }

    #[test]
    fn headroom_stays_below_the_key_ceiling() {
        assert_eq!(build_workload(216, 18, 9, Some(12)).bounds().compute_headroom(3), None);
        assert_eq!(build_workload(50, 5, 8, None).bounds().compute_headroom(3), Some(Headroom { from: 18, to: 24 }));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded_config())]

        #[test]
        fn recommended_count_meets_the_workload_and_headroom_stays_in_bounds(
            peak in 1..1000_u64, per_partition in 1..100_u64, consumers in 1..50_u64,
            keys in prop::option::of(1..200_u64), brokers in 1..9_u64,
        ) {
            let bounds = build_workload(peak, per_partition, consumers, keys).bounds();
            let (floor, ceiling) = (bounds.floor().unwrap(), keys.unwrap_or(u64::MAX));
            prop_assert!(floor * per_partition >= peak && floor >= consumers);
            prop_assert!((floor - 1) * per_partition < peak || floor == consumers);
            prop_assert_eq!(bounds.get_recommended_count().is_some(), floor <= ceiling);
            if let Some(Headroom { from, to }) = bounds.compute_headroom(brokers) {
                prop_assert!(floor < from && to <= ceiling && from % brokers == 0 && to % brokers == 0);
            }
        }
    }
}
