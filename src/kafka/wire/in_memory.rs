//! A connection that passes requests and responses as Rust values. The simulator implements it.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::oneshot;
use futures::future::{BoxFuture, FutureExt};
use kafka_protocol::protocol::VersionRange;
use tokio::time::Instant;

use super::connection::Backend;
use super::error::CLOSED;
use super::transport::select_version;
use super::{Connection, Request, Versions};
use crate::kafka::{Code, Error};

/// A request or response struct of `kafka_protocol::messages`.
pub type Message = Box<dyn Any + Send>;

/// One request, with the parameters of [`Connection::enqueue`].
pub struct InMemoryCall {
    pub api_key: i16,
    pub version: i16,
    pub request: Message,
    pub timeout: Duration,
    pub send_deadline: Option<Instant>,
    pub response: oneshot::Sender<Result<Message, Error>>,
}

/// An implementation gives the ordering and timeout behaviour that [`Connection`] documents.
pub trait InMemoryConnection: Send + Sync {
    /// `None` if the broker does not support the API.
    fn get_versions(&self, api_key: i16) -> Option<VersionRange>;
    fn submit_call(&self, call: InMemoryCall);
    fn is_closed(&self) -> bool;
    fn close(&self, reason: Error);
}

impl dyn InMemoryConnection {
    pub(super) fn enqueue<R: Request>(
        self: Arc<Self>,
        versions: Versions,
        build_request: impl FnOnce(i16) -> R,
        timeout: Duration,
        send_deadline: Option<Instant>,
    ) -> BoxFuture<'static, Result<R::Response, Error>> {
        let (response, receiver) = oneshot::channel();
        let submitted = select_version::<R>(self.get_versions(R::KEY), versions).map(|version| {
            let request = Box::new(build_request(version));
            self.submit_call(InMemoryCall { api_key: R::KEY, version, request, timeout, send_deadline, response });
        });
        async move {
            // The connection stays open until the response arrives.
            let _connection = self;
            submitted?;
            let response = receiver.await.map_err(|_| NetworkFailure::Disconnected)??;
            Ok(*response.downcast().expect("the response type matches the request type"))
        }
        .boxed()
    }
}

impl From<Arc<dyn InMemoryConnection>> for Connection {
    fn from(connection: Arc<dyn InMemoryConnection>) -> Self {
        Self(Backend::InMemory(connection))
    }
}

/// The failures of a TCP connection. Each converts to the error code that the TCP client gives.
#[derive(Clone, Copy, Debug)]
pub enum NetworkFailure {
    /// The connection was refused, or was closed before the request was written.
    Unreachable,
    /// The connection setup or the `send_deadline` timed out.
    SendTimeout,
    ResponseTimeout,
    /// The connection was closed after the request was written.
    Disconnected,
}

impl From<NetworkFailure> for Error {
    fn from(failure: NetworkFailure) -> Self {
        match failure {
            NetworkFailure::Unreachable => Self::new(Code::AllBrokersDown, "cannot connect"),
            NetworkFailure::SendTimeout => Self::new(Code::TimedOutQueue, "the request could not be sent in time"),
            NetworkFailure::ResponseTimeout => Self::new(Code::OperationTimedOut, "no response within the timeout"),
            NetworkFailure::Disconnected => Self::transport(CLOSED),
        }
    }
}
