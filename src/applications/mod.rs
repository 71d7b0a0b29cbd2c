//! Operations on, and observations of, a topic's client applications: fences, hooks, drains and offset commits.

pub mod acl_command;
pub mod acl_copy;
pub mod acl_fence;
pub mod canary;
pub mod commit_metadata;
pub mod drain;
pub mod fence;
pub mod hooks;
pub mod offsets;
pub mod principal;
pub mod quiescence;

use crate::error::CommandError;

/// Called on each poll with a description of what is being waited for. Returning an error ends the wait.
pub trait WaitObserver: Fn(String) -> Result<(), CommandError> {}
impl<F: Fn(String) -> Result<(), CommandError>> WaitObserver for F {}

/// Sleeps between polls for a twentieth of the time elapsed `since` the wait began, from 3 ms to 500 ms. Most waits are
/// short and inside the pause.
pub async fn sleep_with_backoff(since: tokio::time::Instant) {
    use std::time::Duration;
    tokio::time::sleep((since.elapsed() / 20).clamp(Duration::from_millis(3), Duration::from_millis(500))).await;
}
