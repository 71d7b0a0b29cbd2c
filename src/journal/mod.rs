//! An append-only log in the cluster, and the lease that lets one runner at a time write to a migration.
//!
//! One topic holds every migration, keyed by source name. This module does not interpret events: it passes those of the
//! lease holder to a [`Replay`].

mod error;
mod index;
mod lease;
mod log;
mod projection;
mod record;

pub use error::Error;
pub use lease::{LEASE_TIMEOUT, Lease};
pub use log::{Journal, Selection};
pub use projection::{JournalProjection, LeaseHolder};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// State that is built by applying events in order.
pub trait Replay: Clone + Default + Send + Sync + 'static {
    /// An event of the current format.
    type Event: Serialize + DeserializeOwned + Send + Sync + 'static;
    /// An event of formats 1 and 2.
    type LegacyEvent: DeserializeOwned + Send + 'static;

    /// `time_ms` is the broker's clock. An error says why the events are invalid in this state.
    fn apply_record(&mut self, key: &str, events: Events<Self>, time_ms: i64) -> Result<(), String>;

    /// The topic names that `events` add to their migration.
    fn list_names(events: &Events<Self>) -> Vec<&str>;
}

/// The events of one record.
pub enum Events<State: Replay> {
    Current(Vec<State::Event>),
    Legacy(Vec<State::LegacyEvent>),
}
