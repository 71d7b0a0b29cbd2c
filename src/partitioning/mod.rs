//! Partitioners, their detection from stored records, and forecasts of skew. No I/O.

mod counter;
mod detect;
mod forecast;
mod hash;
mod load;
mod mismatch;
mod partitioner;
mod regression;
#[cfg(test)]
mod tests;

pub use counter::{Key, KeyCounter, KeyStats};
pub use detect::{Detection, DetectionResult, PartitionerUnknown};
pub use forecast::{CountSearchResult, KeyDistribution, compute_even_count};
pub use load::Load;
pub use mismatch::Comparison;
pub use partitioner::{Partitioner, modulo};
