//! An asynchronous Kafka client at the level of requests and responses. Every call is one attempt: callers retry.
//!
//! All sockets and timers belong to a runtime of this module, so the futures here can be polled from any executor.

mod client;
mod connection;
mod connection_limiter;
mod connector;
mod driver;
mod error;
mod frame;
#[cfg(test)]
pub(super) mod fuzz;
#[cfg(feature = "kerberos")]
mod gssapi;
#[cfg(feature = "fault-points")]
pub mod in_memory;
mod pool;
mod produce;
mod sasl;
mod tcp_connection;
#[cfg(test)]
mod tests;
mod transport;

use std::sync::Arc;

pub use client::{Client, CoordinatorKind};
pub use connection::Connection;
pub use error::check_error_code;
pub(super) use error::{CLOSED, PROTOCOL_HINT};
use futures::future::BoxFuture;
pub(super) use pool::MAX_IDLE_TIME;

/// Opens connections to brokers: over TCP, or to the simulator.
pub trait Network: Send + Sync {
    /// `address` is `host:port`. An error must be one for which `Error::is_unsent` is true.
    fn connect(self: Arc<Self>, address: Arc<str>) -> BoxFuture<'static, Result<Connection, super::Error>>;
}

/// The versions of a request that a caller accepts.
pub type Versions = std::ops::RangeInclusive<i16>;
pub const ANY_VERSION: Versions = 0..=i16::MAX;

/// Any request of `kafka_protocol::messages`.
pub trait Request: kafka_protocol::protocol::Request<Response: Send + 'static> + Send + 'static {}

impl<R: kafka_protocol::protocol::Request<Response: Send + 'static> + Send + 'static> Request for R {}
