//! The recommended partition count of a topic, with the inputs that it depends on.

use serde::Serialize;

use super::LoadForecast;
use crate::sizing::{Bounds, Cost, CostModel, Headroom, Quantity, Workload};

/// What was declared and what was measured.
pub struct SizingInputs {
    pub workload: Workload,
    /// The source of the declared values.
    pub source: String,
    pub measured: Vec<Measurement>,
    pub current: Option<u64>,
    pub brokers: Option<u64>,
    pub replication_factor: Option<u64>,
    pub model: CostModel,
    pub forecast: Option<LoadForecast>,
}

#[derive(Serialize)]
pub struct Measurement {
    pub name: Quantity,
    pub value: u64,
    #[serde(rename = "how")]
    pub method: String,
    /// A declared value overrides a measured one.
    pub used: bool,
}

#[derive(Serialize)]
pub struct Assumption {
    pub name: Quantity,
    pub value: u64,
    pub source: String,
    /// The answer in each case; null for none.
    pub if_half: Option<u64>,
    pub if_double: Option<u64>,
    #[serde(skip)]
    pub sensitivity: [Bounds; 2],
}

#[derive(Serialize)]
pub struct Sizing {
    pub partitions: Option<u64>,
    /// The inputs that are needed for an answer, if neither floor is known.
    pub missing: Vec<Quantity>,
    pub bounds: Bounds,
    pub headroom: Option<Headroom>,
    pub assumptions: Vec<Assumption>,
    pub measured: Vec<Measurement>,
    #[serde(rename = "price_before")]
    pub cost_before: Option<Cost>,
    #[serde(rename = "price_after")]
    pub cost_after: Option<Cost>,
    pub model: CostModel,
    pub forecast: Option<LoadForecast>,
    #[serde(skip)]
    pub workload: Workload,
    #[serde(skip)]
    pub brokers: Option<u64>,
}

impl From<SizingInputs> for Sizing {
    fn from(inputs: SizingInputs) -> Self {
        let SizingInputs { workload, measured, model, brokers, .. } = inputs;
        let bounds = workload.bounds();
        let assumption = |name| {
            let declared = !measured.iter().any(|measurement| measurement.name == name && measurement.used);
            let value = workload.get_input(name).filter(|_| declared)?;
            let sensitivity = workload.compute_sensitivity(name);
            let [if_half, if_double] = sensitivity.map(|bounds| bounds.get_recommended_count());
            Some(Assumption { name, value, source: inputs.source.clone(), if_half, if_double, sensitivity })
        };
        let compute_cost = |partitions| Cost::new(partitions, &workload, inputs.replication_factor, &model);
        Self {
            partitions: bounds.get_recommended_count(),
            missing: workload.list_missing_inputs(),
            headroom: bounds.compute_headroom(brokers.unwrap_or(1)),
            assumptions: [Quantity::Peak, Quantity::PerPartition, Quantity::Consumers, Quantity::Keys]
                .into_iter()
                .filter_map(assumption)
                .collect(),
            cost_before: inputs.current.map(compute_cost),
            cost_after: bounds.get_recommended_count().map(compute_cost),
            forecast: inputs.forecast,
            bounds,
            measured,
            model,
            workload,
            brokers,
        }
    }
}
