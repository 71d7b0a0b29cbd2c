//! Changes a Kafka topic's partition count safely. Migrations are run by the `cutover` binary.
//!
//! Applications use this library for [`MergedConsumer`], which reads the two topics of a dual-read
//! migration without losing any key's order. With `default-features = false` the crate is that alone: the default
//! feature `cli` adds the binary and its dependencies.

// The merged consumer uses only part of the modules that it shares with the binary. The default build checks them.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

#[cfg(feature = "cli")]
mod applications;
#[cfg(not(feature = "cli"))]
mod applications {
    pub mod fence;
}
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod copy;
mod error;
mod format;
#[cfg(feature = "cli")]
mod inspect;
#[cfg(feature = "cli")]
mod journal;
mod kafka;
mod merge;
#[cfg(feature = "cli")]
mod migration;
#[cfg(feature = "cli")]
mod output;
#[cfg(feature = "cli")]
mod partitioning;
#[cfg(feature = "cli")]
mod plan;
mod runtime;
#[cfg(feature = "cli")]
mod sizing;
#[cfg(feature = "fault-points")]
#[doc(hidden)]
pub mod test_api;
#[cfg(test)]
mod testing;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main;
pub use kafka::Error as KafkaError;
pub use merge::{Boundary, Delivery, MergeError, MergedConsumer, Overlap, Place, Progress, Scope, Window};
