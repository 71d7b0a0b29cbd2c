//! The caller's handle to a pipelined connection.

#[cfg(feature = "fault-points")]
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::Instant;

use super::driver::Throttle;
#[cfg(feature = "fault-points")]
use super::in_memory::InMemoryConnection;
use super::tcp_connection::TcpConnection;
use super::{ANY_VERSION, Request, Versions};
use crate::kafka::Error;

/// Requests are written in the order of the calls to `send`. The first timeout, I/O error or corrupt response closes
/// the connection and fails every pending request. It also closes when all clones and response futures are dropped.
#[derive(Clone)]
pub struct Connection(pub(super) Backend);

#[derive(Clone)]
pub(super) enum Backend {
    Tcp(TcpConnection),
    #[cfg(feature = "fault-points")]
    InMemory(Arc<dyn InMemoryConnection>),
}

impl Connection {
    /// Enqueues `request` before it returns. `timeout` starts when the responses to all earlier requests have arrived
    /// and the broker's throttle time has passed.
    pub fn send<R: Request>(&self, request: R, timeout: Duration) -> BoxFuture<'static, Result<R::Response, Error>> {
        self.send_versioned(ANY_VERSION, |_| request, timeout)
    }

    /// Like `send`, with the request that `build_request` returns for the highest supported of `versions`.
    pub fn send_versioned<R: Request>(
        &self,
        versions: Versions,
        build_request: impl FnOnce(i16) -> R,
        timeout: Duration,
    ) -> BoxFuture<'static, Result<R::Response, Error>> {
        self.enqueue(versions, build_request, timeout, None)
    }

    /// With a `send_deadline`, the request is not written after that instant, nor after its future is dropped.
    pub fn enqueue<R: Request>(
        &self,
        versions: Versions,
        build_request: impl FnOnce(i16) -> R,
        timeout: Duration,
        send_deadline: Option<Instant>,
    ) -> BoxFuture<'static, Result<R::Response, Error>> {
        match &self.0 {
            Backend::Tcp(connection) => connection.enqueue(versions, build_request, timeout, send_deadline),
            #[cfg(feature = "fault-points")]
            Backend::InMemory(connection) => {
                connection.clone().enqueue(versions, build_request, timeout, send_deadline)
            }
        }
    }

    pub fn is_closed(&self) -> bool {
        match &self.0 {
            Backend::Tcp(connection) => connection.is_closed(),
            #[cfg(feature = "fault-points")]
            Backend::InMemory(connection) => connection.is_closed(),
        }
    }

    /// Closes the socket, and fails every pending request with `reason`.
    pub fn close(&self, reason: Error) {
        match &self.0 {
            Backend::Tcp(connection) => connection.close(reason),
            #[cfg(feature = "fault-points")]
            Backend::InMemory(connection) => connection.close(reason),
        }
    }

    pub(super) fn get_throttle(&self) -> Option<Throttle> {
        match &self.0 {
            Backend::Tcp(connection) => connection.get_throttle(),
            #[cfg(feature = "fault-points")]
            Backend::InMemory(_) => None,
        }
    }
}
