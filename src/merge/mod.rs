//! Reads a topic and its successor as one stream, and reports the keys whose order could not be kept.
//!
//! Records pass from the `poll_loop`, through the `barrier` if they are new, to the `delivery_queue`, from which the
//! `consumer` returns them. The `offset_monitor` requests the offsets that the barrier needs.

mod barrier;
mod boundary;
mod consumer;
mod delivery;
mod delivery_queue;
mod error;
mod json;
mod offset_monitor;
mod offset_tracker;
mod overlap_counter;
mod poll_loop;
mod scan;
mod shared;
#[cfg(feature = "cli")]
mod topic_sink;

pub use boundary::{Boundary, BoundaryCounts, Overlap, Place, Scope, Window};
pub use consumer::MergedConsumer;
pub use delivery::Delivery;
pub use error::MergeError;
pub use json::Line;
pub use scan::{compute_boundary, compute_overlaps};
pub use shared::Progress;
#[cfg(feature = "cli")]
pub use topic_sink::TopicSink;

/// One of the two topics. As a number, it is the topic's index in every pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Side {
    Old,
    New,
}

impl Side {
    const BOTH: [Self; 2] = [Self::Old, Self::New];
}
