//! The TCP form of `Connection`: encodes requests, and passes them to the driver task.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{BoxFuture, FutureExt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::connector::Session;
use super::driver::{Call, Driver, Responder, Status, Throttle};
use super::transport::{Encoder, Transport};
use super::{Request, Versions, frame};
use crate::kafka::{Code, Error};
use crate::runtime;

#[derive(Clone)]
pub struct TcpConnection {
    calls: mpsc::UnboundedSender<Call>,
    encoder: Arc<Encoder>,
    status: Arc<Status>,
    stop: CancellationToken,
}

impl TcpConnection {
    pub fn start(transport: Transport, address: Arc<str>, session: Option<Session>) -> Self {
        let (calls, receiver) = mpsc::unbounded_channel();
        let stop = CancellationToken::new();
        let connection = Self { calls, encoder: transport.encoder.clone(), status: Arc::default(), stop: stop.clone() };
        let driver = Driver::new(transport, address, session, connection.status.clone());
        runtime::spawn(stop.run_until_cancelled_owned(driver.run(receiver)));
        connection
    }

    pub fn enqueue<R: Request>(
        &self,
        versions: Versions,
        build_request: impl FnOnce(i16) -> R,
        timeout: Duration,
        send_deadline: Option<Instant>,
    ) -> BoxFuture<'static, Result<R::Response, Error>> {
        let (sender, receiver) = oneshot::channel();
        let enqueued = self.encoder.negotiate_version::<R>(versions).and_then(|version| {
            let (correlation_id, chunks) = self.encoder.encode_request(&build_request(version), version)?;
            let responder = Box::new(TypedResponder::<R> { version, correlation_id, sender });
            let call = Call { api_key: R::KEY, version, chunks, timeout, send_deadline, responder };
            self.calls.send(call).map_err(|_| self.get_close_reason().into_unsent())
        });
        let connection = self.clone();
        async move {
            enqueued?;
            receiver.await.unwrap_or_else(|_| Err(connection.get_close_reason()))
        }
        .boxed()
    }

    pub fn is_closed(&self) -> bool {
        self.calls.is_closed() || self.stop.is_cancelled()
    }

    pub fn close(&self, reason: Error) {
        self.status.close_reason.get_or_init(|| reason);
        self.stop.cancel();
    }

    pub fn get_throttle(&self) -> Option<Throttle> {
        self.status.get_throttle()
    }

    fn get_close_reason(&self) -> Error {
        let reason = self.status.close_reason.get().cloned();
        reason.unwrap_or_else(|| Error::new(Code::BrokerTransportFailure, "the connection's task ended"))
    }
}

struct TypedResponder<R: Request> {
    version: i16,
    correlation_id: i32,
    sender: oneshot::Sender<Result<R::Response, Error>>,
}

impl<R: Request> Responder for TypedResponder<R> {
    fn is_cancelled(&self) -> bool {
        self.sender.is_closed()
    }

    fn respond(self: Box<Self>, frame: Bytes, on_decoded: &mut dyn FnMut(Result<Duration, Error>)) {
        let body = frame::decode_header::<R>(frame, self.version, self.correlation_id);
        match body.and_then(|body| frame::decode_body::<R>(body, self.version)) {
            Ok((response, throttle_time)) => {
                on_decoded(Ok(throttle_time));
                let _ = self.sender.send(Ok(response));
            }
            // The caller then reads the connection's close reason.
            Err(error) => on_decoded(Err(error)),
        }
    }

    fn fail(self: Box<Self>, error: Error) {
        let _ = self.sender.send(Err(error));
    }
}
