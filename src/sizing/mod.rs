//! Computes the partition count that a topic needs: bounds, sensitivity and costs. No I/O.

mod bounds;
mod cost;
mod inputs;

pub use bounds::{Bounds, Headroom, Quantity, Workload};
pub use cost::{Cost, CostModel};
pub use inputs::{DeclaredInputs, DeclaredValue, Keys, Rate};
