//! The task that owns a connection's socket: it writes requests in order, matches responses and enforces timeouts.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep_until};

use super::connector::Session;
use super::error::get_api_name;
use super::frame::{Chunks, MAX_RESPONSE_SIZE};
use super::transport::{Transport, write_chunks};
use crate::kafka::{Code, Error};

/// Bounds the delay that a corrupt `throttle_time_ms` can cause.
const MAX_THROTTLE_TIME: Duration = Duration::from_secs(300);

/// Decodes a response and passes it to the caller.
pub trait Responder: Send {
    fn is_cancelled(&self) -> bool;
    /// Calls `on_decoded` with the throttle time or the decoding error, before it wakes the caller.
    fn respond(self: Box<Self>, frame: Bytes, on_decoded: &mut dyn FnMut(Result<Duration, Error>));
    fn fail(self: Box<Self>, error: Error);
}

pub struct Call {
    pub api_key: i16,
    pub version: i16,
    pub chunks: Chunks,
    pub timeout: Duration,
    pub send_deadline: Option<Instant>,
    pub responder: Box<dyn Responder>,
}

/// The broker reads nothing from the connection before `end`.
#[derive(Clone, Copy)]
pub struct Throttle {
    /// The API whose response reported it.
    pub api_key: i16,
    pub end: Instant,
}

#[derive(Default)]
pub struct Status {
    throttle: Mutex<Option<Throttle>>,
    pub close_reason: OnceLock<Error>,
}

impl Status {
    pub fn get_throttle(&self) -> Option<Throttle> {
        self.throttle.lock().filter(|throttle| Instant::now() < throttle.end)
    }
}

pub struct Driver {
    transport: Transport,
    address: Arc<str>,
    /// `None` if the authentication does not expire.
    session: Option<Session>,
    has_response: bool,
    status: Arc<Status>,
    queued: VecDeque<Call>,
    in_flight: VecDeque<Call>,
    /// The rest of the frame of the last call in `in_flight`.
    unwritten: Chunks,
    /// When the broker could start on the first call in `in_flight`.
    service_start: Instant,
}

impl Driver {
    pub fn new(transport: Transport, address: Arc<str>, session: Option<Session>, status: Arc<Status>) -> Self {
        let (queued, in_flight, unwritten) = Default::default();
        Self {
            transport,
            address,
            session,
            has_response: false,
            status,
            queued,
            in_flight,
            unwritten,
            service_start: Instant::now(),
        }
    }

    pub async fn run(mut self, mut calls: UnboundedReceiver<Call>) {
        let Err(error) = self.serve_calls(&mut calls).await else {
            return tracing::debug!(address = %self.address, "closed the connection");
        };
        let error = self.close(&mut calls, if self.has_response { error } else { error.with_protocol_hint() });
        tracing::info!(reason = %error.reason, in_flight = self.in_flight.len(), "lost a connection");
        self.in_flight.drain(..).for_each(|call| call.responder.fail(error.clone()));
        while let Some(call) = calls.recv().await {
            self.queued.push_back(call);
        }
        self.queued.drain(..).for_each(|call| call.responder.fail(error.clone().into_unsent()));
    }

    /// Must precede waking any caller, whose retry would otherwise select this connection again.
    fn close(&self, calls: &mut UnboundedReceiver<Call>, error: Error) -> Error {
        let error = self.status.close_reason.get_or_init(|| error.with_address(&self.address)).clone();
        calls.close();
        error
    }

    async fn serve_calls(&mut self, calls: &mut UnboundedReceiver<Call>) -> Result<(), Error> {
        loop {
            let throttle = self.status.get_throttle();
            self.expire_queued_calls(throttle);
            if !self.queued.is_empty() && self.unwritten.is_empty() && throttle.is_none() {
                match self.session.as_ref().filter(|session| session.needs_reauthentication()) {
                    None => self.start_next_call(),
                    Some(session) if self.in_flight.is_empty() => {
                        self.session = session.reauthenticate(&mut self.transport, &self.address).await?;
                        continue;
                    }
                    // The SASL exchange cannot be interleaved with other responses.
                    Some(_) => {}
                }
            }
            let response_deadline = self.in_flight.front().map(|call| self.service_start + call.timeout);
            let send_deadline = self.queued.front().and_then(|call| call.send_deadline);
            let wake_time = throttle.map(|throttle| throttle.end).into_iter().chain(send_deadline).min();
            tokio::select! {
                // A response that has arrived is not a timeout, however late this task runs.
                biased;
                frame = self.transport.reader.read_frame(MAX_RESPONSE_SIZE) => self.dispatch_response(frame?, calls)?,
                result = write_chunks(&mut self.transport.writer, &mut self.unwritten), if !self.unwritten.is_empty() => {
                    result?;
                }
                call = calls.recv() => match call {
                    Some(call) => self.queued.push_back(call),
                    None => return Ok(()),
                },
                Some(()) = sleep_until_some(response_deadline) => return Err(self.describe_timeout()),
                Some(()) = sleep_until_some(wake_time) => {}
            }
        }
    }

    /// A caller may hold a lease that covers only its timeout, so a process that was suspended must not send late.
    fn expire_queued_calls(&mut self, throttle: Option<Throttle>) {
        let is_expired = |call: &mut Call| {
            call.send_deadline.is_some_and(|deadline| deadline <= Instant::now() || call.responder.is_cancelled())
        };
        while let Some(call) = self.queued.pop_front_if(is_expired) {
            let api_name = get_api_name(call.api_key);
            let reason = match throttle {
                Some(Throttle { end, .. }) => {
                    format!("{api_name} was not sent: a quota throttles this client for {:.1?}", end - Instant::now())
                }
                None => format!("{api_name} could not be sent within {:?}", call.timeout),
            };
            call.responder.fail(Error::new(Code::TimedOutQueue, reason).with_address(&self.address));
        }
    }

    fn start_next_call(&mut self) {
        let Some(mut call) = self.queued.pop_front() else { return };
        self.unwritten = std::mem::take(&mut call.chunks);
        tracing::trace!(
            address = %self.address,
            api = %get_api_name(call.api_key),
            version = call.version,
            size = self.unwritten.iter().map(Bytes::len).sum::<usize>(),
            "request"
        );
        if self.in_flight.is_empty() {
            self.service_start = Instant::now();
        }
        self.in_flight.push_back(call);
    }

    fn dispatch_response(&mut self, frame: Bytes, calls: &mut UnboundedReceiver<Call>) -> Result<(), Error> {
        let Call { api_key, version, responder, .. } =
            self.in_flight.pop_front().ok_or_else(|| Error::transport("a response arrived without a request"))?;
        let (address, size, elapsed) = (self.address.clone(), frame.len(), self.service_start.elapsed());
        tracing::debug!(%address, api = %get_api_name(api_key), version, size, ?elapsed, "response");
        self.has_response = true;
        let mut result = Ok(());
        responder.respond(frame, &mut |decoded| match decoded {
            Ok(throttle_time) => {
                self.service_start = Instant::now() + throttle_time.min(MAX_THROTTLE_TIME);
                if !throttle_time.is_zero() {
                    tracing::info!(%address, api = %get_api_name(api_key), ?throttle_time, "throttled by a quota");
                    *self.status.throttle.lock() = Some(Throttle { api_key, end: self.service_start });
                }
            }
            Err(error) => result = Err(self.close(calls, error)),
        });
        result
    }

    fn describe_timeout(&self) -> Error {
        let call = &self.in_flight[0];
        let reason = format!("no response to {} within {:?}", get_api_name(call.api_key), call.timeout);
        Error::new(Code::OperationTimedOut, reason)
    }
}

async fn sleep_until_some(deadline: Option<Instant>) -> Option<()> {
    sleep_until(deadline?).await;
    Some(())
}
