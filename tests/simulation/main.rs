//! Runs the product's commands against an in-memory cluster, on one thread and a paused clock, with injected faults.
//! A run is a function of its seed. docs/testing.md describes the model and its limits.

mod applications;
mod checker;
mod cluster;
mod commands;
mod contract;
mod crash_points;
mod engine;
mod faults;
mod journal_compat;
mod journal_scaling;
mod operator;
mod regressions;
mod scenario;
mod seeds;
mod simulate;

/// A debug build does not optimize mimalloc, which makes it slower than the system's allocator.
#[cfg(not(debug_assertions))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
