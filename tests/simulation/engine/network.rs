//! The connections between processes and brokers. A broker serves one request at a time on each connection.
//!
//! A request that no fault affects is answered right after the poll that sent it, with no timer.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::channel::oneshot;
use futures::future::{BoxFuture, FutureExt};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::VersionRange;
use tokio::time::Instant;
use topic_cutover::KafkaError;
use topic_cutover::test_api::{
    self, ClientConfig, Connection, InMemoryCall, InMemoryConnection, Message, NetworkFailure,
};

use super::{ProcessId, ProcessState, World, trace, with_world};
use crate::cluster::api::{self, DelayedRequest, Reply};
use crate::cluster::{BrokerState, format_broker_address};

/// The product's default `socket.connection.setup.timeout.ms`.
const SETUP_TIMEOUT_MS: u64 = 10_000;
/// The interval at which a connection attempt to an unresponsive broker is repeated.
const CONNECT_RETRY_INTERVAL_MS: u64 = 1_000;

/// What the network does to one request or to its response.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MessageFault {
    DropRequest,
    DropResponse,
    /// The broker serves the request, and the connection is reset before the response arrives.
    Disconnect,
    DelayRequest(u64),
    DelayResponse(u64),
}

/// The request that a connection is serving.
#[derive(Clone, Copy, PartialEq)]
pub struct CallId {
    connection: usize,
    sequence: u64,
}

#[derive(Default)]
pub struct Network {
    connections: Vec<ConnectionState>,
    delayed_requests: Vec<(CallId, DelayedRequest)>,
    /// Applies to the next request that is written.
    pub next_message_fault: Option<MessageFault>,
    /// Brokers that no process can reach, each with the end of the network partition. Packets are dropped.
    pub unreachable_until_ms: [u64; 3],
    /// The percentage of responses that are delayed by a few milliseconds.
    pub jitter_percent: u32,
}

struct ConnectionState {
    process: ProcessId,
    broker: usize,
    is_closed: bool,
    /// The first is being served.
    calls: VecDeque<Call>,
    completed_count: u64,
}

struct Call {
    api_key: i16,
    timeout_ms: u64,
    fault: Option<MessageFault>,
    /// `None` once the call has started.
    request: Option<Message>,
    /// `None` once the connection is closed.
    response: Option<oneshot::Sender<Result<Message, KafkaError>>>,
}

impl Network {
    /// The config with which `process` reaches the simulated cluster.
    pub fn create_client_config(process: ProcessId) -> ClientConfig {
        let broker_count = with_world(|world| world.cluster.brokers.len());
        let addresses = Vec::from_iter((0..broker_count).map(format_broker_address));
        ClientConfig::with_network(&addresses.join(","), Arc::new(Endpoint { process, addresses }))
    }
}

struct Endpoint {
    process: ProcessId,
    addresses: Vec<String>,
}

impl test_api::Network for Endpoint {
    fn connect(self: Arc<Self>, address: Arc<str>) -> BoxFuture<'static, Result<Connection, KafkaError>> {
        let broker = self.addresses.iter().position(|known| **known == *address).expect("the address is a broker's");
        async move {
            for _ in 0..SETUP_TIMEOUT_MS / CONNECT_RETRY_INTERVAL_MS {
                if let Some(result) = with_world(|world| world.try_connect(self.process, broker)) {
                    return Ok((Arc::new(ConnectionHandle(result?)) as Arc<dyn InMemoryConnection>).into());
                }
                tokio::time::sleep(std::time::Duration::from_millis(CONNECT_RETRY_INTERVAL_MS)).await;
            }
            Err(NetworkFailure::SendTimeout.into())
        }
        .boxed()
    }
}

/// An index into `Network::connections`.
struct ConnectionHandle(usize);

impl InMemoryConnection for ConnectionHandle {
    fn get_versions(&self, api_key: i16) -> Option<VersionRange> {
        with_world(|world| api::get_versions(&world.cluster, api_key))
    }

    fn submit_call(&self, call: InMemoryCall) {
        with_world(|world| {
            let ConnectionState { process, broker, .. } = world.network.connections[self.0];
            if world.processes[process].host.is_some() {
                world.faults.observe_request(call.api_key, broker);
            }
            world.processes[process].outbox.push((self.0, call));
        });
    }

    fn is_closed(&self) -> bool {
        with_world(|world| world.network.connections[self.0].is_closed)
    }

    fn close(&self, reason: KafkaError) {
        with_world(|world| world.close_connection(self.0, || reason.clone()));
    }
}

impl World {
    fn is_unreachable(&self, broker: usize) -> bool {
        self.now_ms < self.network.unreachable_until_ms[broker]
    }

    /// `None` if the broker does not respond.
    fn try_connect(&mut self, process: ProcessId, broker: usize) -> Option<Result<usize, NetworkFailure>> {
        match self.cluster.brokers[broker].state {
            _ if self.is_unreachable(broker) => None,
            BrokerState::Frozen => None,
            BrokerState::Dead => Some(Err(NetworkFailure::Unreachable)),
            BrokerState::Running | BrokerState::Isolated => {
                let (connections, calls) = (&mut self.network.connections, VecDeque::new());
                connections.push(ConnectionState { process, broker, is_closed: false, calls, completed_count: 0 });
                Some(Ok(connections.len() - 1))
            }
        }
    }

    pub fn flush_outbox(&mut self, process: ProcessId) {
        for (index, call) in std::mem::take(&mut self.processes[process].outbox) {
            let InMemoryCall { api_key, request, timeout, send_deadline, response, .. } = call;
            let connection = &mut self.network.connections[index];
            if connection.is_closed {
                let _ = response.send(Err(NetworkFailure::Unreachable.into()));
            } else if send_deadline.is_some_and(|deadline| response.is_canceled() || deadline <= Instant::now()) {
                let _ = response.send(Err(NetworkFailure::SendTimeout.into()));
            } else {
                let is_write = api::is_write(api_key, &request);
                let (timeout_ms, fault) = (timeout.as_millis() as u64, self.network.next_message_fault.take());
                let call = Call { api_key, timeout_ms, fault, request: Some(request), response: Some(response) };
                connection.calls.push_back(call);
                self.processes[process].write_request_count += u64::from(is_write);
                self.start_next_call(index);
                if is_write {
                    self.run_applications_at_random();
                }
            }
        }
    }

    fn start_next_call(&mut self, index: usize) {
        let connection = &mut self.network.connections[index];
        let (id, broker) = (CallId { connection: index, sequence: connection.completed_count }, connection.broker);
        let Some(call) = connection.calls.front_mut() else { return };
        let Some(request) = call.request.take() else { return };
        let Call { api_key, timeout_ms, fault, .. } = *call;
        match fault {
            _ if self.is_unreachable(broker) => {}
            Some(MessageFault::DropRequest) => {}
            // The product's proof that no change is still on its way covers only a broker's queue, not the network.
            Some(MessageFault::DelayRequest(delay_ms)) if !api::is_forwarded(api_key) => {
                self.schedule(delay_ms, move |world| world.receive_request(id, api_key, request));
            }
            _ => self.receive_request(id, api_key, request),
        }
        if self.is_pending(id) {
            self.schedule(timeout_ms, move |world| world.expire_call(id));
        }
    }

    fn is_pending(&self, id: CallId) -> bool {
        let connection = &self.network.connections[id.connection];
        connection.completed_count == id.sequence && !connection.calls.is_empty()
    }

    /// Serves the request even if its sender has timed out or exited since.
    fn receive_request(&mut self, id: CallId, api_key: i16, request: Message) {
        let ConnectionState { process, broker, .. } = self.network.connections[id.connection];
        if !self.is_pending(id) {
            return;
        }
        if self.cluster.brokers[broker].state == BrokerState::Frozen {
            return self.defer_until_broker_resumes(broker, move |world| {
                world.receive_request(id, api_key, request);
            });
        }
        trace!(
            self,
            "process {process} to broker {broker}: {}",
            api::describe_request(&self.cluster, api_key, &request)
        );
        if api::is_forwarded(api_key) {
            return self.forward_request(broker, id, api_key, request);
        }
        match api::serve_request(&mut self.cluster, broker, api_key, request) {
            Reply::Ready(response) => self.send_response(id, response),
            Reply::Delayed(delayed) => {
                self.schedule(delayed.max_wait_ms, |world| world.poll_delayed_requests());
                self.network.delayed_requests.push((id, delayed));
            }
        }
    }

    pub fn poll_delayed_requests(&mut self) {
        for (id, mut delayed) in std::mem::take(&mut self.network.delayed_requests) {
            let broker = self.network.connections[id.connection].broker;
            let is_frozen = self.cluster.brokers[broker].state == BrokerState::Frozen;
            if self.is_pending(id) {
                match (!is_frozen).then(|| delayed.poll(&self.cluster)).flatten() {
                    Some(response) => self.send_response(id, response),
                    None => self.network.delayed_requests.push((id, delayed)),
                }
            }
        }
    }

    pub fn send_response(&mut self, id: CallId, response: Message) {
        if !self.is_pending(id) {
            return;
        }
        let connection = &self.network.connections[id.connection];
        let (broker, fault) = (connection.broker, connection.calls[0].fault);
        let delay_ms = match fault {
            _ if self.is_unreachable(broker) => return,
            Some(MessageFault::DropResponse) => return,
            Some(MessageFault::Disconnect) => return self.reset_connection(id.connection),
            Some(MessageFault::DelayResponse(delay_ms)) => delay_ms,
            _ if self.draw_chance(self.network.jitter_percent) => self.rng.u64(1..20),
            _ => return self.complete_call(id, response),
        };
        self.schedule(delay_ms, move |world| world.complete_call(id, response));
    }

    fn complete_call(&mut self, id: CallId, response: Message) {
        if self.is_pending(id) {
            let connection = &mut self.network.connections[id.connection];
            connection.completed_count += 1;
            if let Some(sender) = connection.calls.pop_front().and_then(|call| call.response) {
                let _ = sender.send(Ok(response));
            }
            self.start_next_call(id.connection);
        }
    }

    fn expire_call(&mut self, id: CallId) {
        let ConnectionState { process, broker, is_closed, .. } = self.network.connections[id.connection];
        if !self.is_pending(id) || is_closed {
            return;
        }
        if self.processes[process].state == ProcessState::Frozen {
            return self.processes[process].on_resume.push(Box::new(move |world| world.expire_call(id)));
        }
        trace!(self, "process {process} to broker {broker}: timeout");
        self.close_connection(id.connection, || NetworkFailure::ResponseTimeout.into());
    }

    /// The broker still serves the first request, and the Produce requests that are pipelined behind it.
    fn close_connection(&mut self, index: usize, create_error: impl Fn() -> KafkaError) {
        let connection = &mut self.network.connections[index];
        connection.is_closed = true;
        for sender in connection.calls.iter_mut().filter_map(|call| call.response.take()) {
            let _ = sender.send(Err(create_error()));
        }
        connection.calls.retain(|call| call.request.is_none() || call.api_key == ApiKey::Produce as i16);
    }

    /// The broker serves nothing more on the connection.
    fn reset_connection(&mut self, index: usize) {
        self.close_connection(index, || NetworkFailure::Disconnected.into());
        self.network.connections[index].calls.clear();
    }

    pub(super) fn close_connections_of_process(&mut self, process: ProcessId) {
        for index in 0..self.network.connections.len() {
            if self.network.connections[index].process == process {
                self.close_connection(index, || NetworkFailure::Disconnected.into());
            }
        }
    }

    pub fn reset_connections_of_broker(&mut self, broker: usize) {
        for index in 0..self.network.connections.len() {
            if self.network.connections[index].broker == broker {
                self.reset_connection(index);
            }
        }
    }
}
