//! Routes requests to brokers, and caches broker addresses and coordinators.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{FindCoordinatorRequest, MetadataRequest, MetadataResponse, TopicName};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::connector::Connector;
use super::pool::{Pool, Slot};
use super::{ANY_VERSION, Connection, Network, Request, Versions, check_error_code};
use crate::kafka::config::ConnectionConfig;
use crate::kafka::{Code, Error};
use crate::runtime;

/// For Metadata and FindCoordinator.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
/// How long one address may take to connect before the next is tried in parallel.
const CONNECT_STAGGER: Duration = Duration::from_millis(500);
/// Earlier versions of Metadata cannot disable the creation of topics.
const METADATA_VERSIONS: Versions = 4..=i16::MAX;
const BATCHED_COORDINATOR_VERSIONS: Versions = 4..=i16::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CoordinatorKind {
    Group = 0,
    Transaction = 1,
}

/// Clones share connections and caches. It connects on first use.
#[derive(Clone)]
pub struct Client(Arc<State>);

struct State {
    bootstrap_addresses: Vec<Arc<str>>,
    pool: Pool,
    broker_addresses: Mutex<BTreeMap<i32, Arc<str>>>,
    coordinators: Mutex<HashMap<(CoordinatorKind, String), i32>>,
}

impl Client {
    pub(in crate::kafka) fn new(config: Result<Arc<ConnectionConfig>, Error>) -> Self {
        // With an invalid `config`, connecting to any address returns its error.
        let bootstrap_addresses = config.as_ref().map_or(vec!["".into()], |config| config.bootstrap_addresses.clone());
        Self::with_network(bootstrap_addresses, config.map(|config| Arc::new(Connector::new(config)) as _))
    }

    pub(in crate::kafka) fn with_network(
        bootstrap_addresses: Vec<Arc<str>>,
        network: Result<Arc<dyn Network>, Error>,
    ) -> Self {
        Self(Arc::new(State {
            bootstrap_addresses,
            pool: Pool::new(network),
            broker_addresses: Mutex::default(),
            coordinators: Mutex::default(),
        }))
    }

    /// Sends `request` once, in the highest common version. It is written within `timeout` of this call or not at
    /// all, and the broker then has `timeout` to respond.
    pub async fn send<R: Request>(&self, broker_id: i32, request: R, timeout: Duration) -> Result<R::Response, Error> {
        self.send_versioned(broker_id, ANY_VERSION, |_| request, timeout).await
    }

    /// Like `send`, with the request that `build_request` returns for the highest supported of `versions`.
    pub async fn send_versioned<R: Request>(
        &self,
        broker_id: i32,
        versions: Versions,
        build_request: impl FnOnce(i16) -> R,
        timeout: Duration,
    ) -> Result<R::Response, Error> {
        let deadline = Instant::now() + timeout;
        let address = self.resolve_broker(broker_id).await?;
        let acquired = self.acquire_connection(&[address], R::KEY, deadline).await;
        let (slot, connection) = acquired.inspect_err(|_| self.invalidate_broker(broker_id))?;
        let result = connection.enqueue(versions, build_request, timeout, Some(deadline)).await;
        result.inspect_err(|_| self.record_if_closed(&slot, &connection))
    }

    /// Like `send`, to any broker or bootstrap address that accepts a connection. The same broker is used until it
    /// fails or `rotate_broker` is called.
    pub async fn send_any<R: Request>(&self, request: R, timeout: Duration) -> Result<R::Response, Error> {
        self.send_any_versioned(ANY_VERSION, |_| request, timeout).await
    }

    pub async fn send_any_versioned<R: Request>(
        &self,
        versions: Versions,
        build_request: impl FnOnce(i16) -> R,
        timeout: Duration,
    ) -> Result<R::Response, Error> {
        let deadline = Instant::now() + timeout;
        let (slot, connection) = self.acquire_connection(&self.rank_addresses(), R::KEY, deadline).await?;
        let result = connection.enqueue(versions, build_request, timeout, Some(deadline)).await;
        result.inspect_err(|_| self.record_if_closed(&slot, &connection))
    }

    /// Opens a connection that no other call uses.
    pub async fn connect(&self, broker_id: i32) -> Result<Connection, Error> {
        let address = self.resolve_broker(broker_id).await?;
        self.0.pool.connect(address.clone()).await.inspect_err(|_| {
            self.0.pool.record_failure(&address);
            self.invalidate_broker(broker_id);
        })
    }

    /// Moves `send_any` to another broker, for a caller that suspects stale metadata.
    pub fn rotate_broker(&self) {
        if let Some(address) = self.rank_addresses().first() {
            self.0.pool.record_failure(address);
        }
    }

    /// `None` selects all topics. No topic is created. The caller checks each topic's `error_code`.
    pub async fn fetch_metadata(&self, topics: Option<&[&str]>) -> Result<MetadataResponse, Error> {
        let to_topic =
            |name: &&str| MetadataRequestTopic::default().with_name(Some(TopicName(name.to_string().into())));
        let topics = topics.map(|names| names.iter().map(to_topic).collect());
        let request = MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(false);
        let response = self.send_any_versioned(METADATA_VERSIONS, |_| request, LOOKUP_TIMEOUT).await?;
        if let Err(error) = check_error_code(response.error_code, None) {
            self.0.broker_addresses.lock().clear();
            return Err(Error::new(Code::AllBrokersDown, error.reason));
        }
        self.update_brokers(&response);
        Ok(response)
    }

    /// Replaces the broker addresses, for a caller that sent a Metadata request of its own.
    pub fn update_brokers(&self, metadata: &MetadataResponse) {
        let brokers = metadata.brokers.iter();
        *self.0.broker_addresses.lock() =
            brokers.map(|broker| (broker.node_id.0, format_address(&broker.host, broker.port))).collect();
    }

    /// Returns a broker ID, from the cache if possible.
    pub async fn find_coordinator(&self, kind: CoordinatorKind, key: &str) -> Result<i32, Error> {
        self.find_coordinators(kind, &[key]).await?.remove(0)
    }

    /// Returns one result for each of `keys`, in order.
    pub async fn find_coordinators(
        &self,
        kind: CoordinatorKind,
        keys: &[&str],
    ) -> Result<Vec<Result<i32, Error>>, Error> {
        let get_cached = |key: &str| self.0.coordinators.lock().get(&(kind, key.to_owned())).copied();
        let mut results: HashMap<String, Result<i32, Error>> =
            keys.iter().filter_map(|key| Some((key.to_string(), Ok(get_cached(key)?)))).collect();
        let missing = BTreeSet::from_iter(keys.iter().copied().filter(|key| !results.contains_key(*key)));
        for coordinator in self.request_coordinators(kind, missing).await? {
            let (key, broker_id) = (coordinator.key.to_string(), coordinator.node_id.0);
            let result = check_error_code(coordinator.error_code, coordinator.error_message.as_deref());
            if result.is_ok() {
                self.0.broker_addresses.lock().insert(broker_id, format_address(&coordinator.host, coordinator.port));
                self.0.coordinators.lock().insert((kind, key.clone()), broker_id);
            }
            results.insert(key, result.map(|()| broker_id));
        }
        let omitted =
            |key| Err(Error::new(Code::CoordinatorNotAvailable, format!("no coordinator of `{key}` is known")));
        Ok(keys.iter().map(|key| results.get(*key).cloned().unwrap_or_else(|| omitted(key))).collect())
    }

    pub fn invalidate_coordinator(&self, kind: CoordinatorKind, key: &str) {
        self.0.coordinators.lock().remove(&(kind, key.to_owned()));
    }

    async fn request_coordinators(
        &self,
        kind: CoordinatorKind,
        keys: BTreeSet<&str>,
    ) -> Result<Vec<Coordinator>, Error> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let request = FindCoordinatorRequest::default().with_key_type(kind as i8);
        let batch = request.clone().with_coordinator_keys(keys.iter().map(|key| key.to_string().into()).collect());
        match self.send_any_versioned(BATCHED_COORDINATOR_VERSIONS, |_| batch, LOOKUP_TIMEOUT).await {
            Err(error) if error.code == Code::UnsupportedFeature => {}
            result => return result.map(|response| response.coordinators),
        }
        let mut coordinators = Vec::new();
        for key in keys {
            let request = request.clone().with_key(key.to_owned().into());
            let response = self.send_any_versioned(1..=3, |_| request, LOOKUP_TIMEOUT).await?;
            let coordinator = Coordinator::default().with_key(key.to_owned().into()).with_node_id(response.node_id);
            let coordinator = coordinator.with_host(response.host).with_port(response.port);
            coordinators
                .push(coordinator.with_error_code(response.error_code).with_error_message(response.error_message));
        }
        Ok(coordinators)
    }

    async fn resolve_broker(&self, broker_id: i32) -> Result<Arc<str>, Error> {
        let get_address = || self.0.broker_addresses.lock().get(&broker_id).cloned();
        if let Some(address) = get_address() {
            return Ok(address);
        }
        self.fetch_metadata(Some(&[])).await.map_err(Error::into_unsent)?;
        get_address().ok_or_else(|| {
            self.invalidate_broker(broker_id);
            Error::new(Code::AllBrokersDown, format!("broker {broker_id} is not among the cluster's live brokers"))
        })
    }

    /// An unreachable broker may have a new address, and its coordinators may have moved.
    fn invalidate_broker(&self, broker_id: i32) {
        self.0.broker_addresses.lock().remove(&broker_id);
        self.0.coordinators.lock().retain(|_, coordinator| *coordinator != broker_id);
    }

    fn record_if_closed(&self, slot: &Slot, connection: &Connection) {
        if connection.is_closed() {
            self.0.pool.record_failure(&slot.address);
        }
    }

    /// Least recently failed first; then brokers before bootstrap addresses, and connected ones before others.
    fn rank_addresses(&self) -> Vec<Arc<str>> {
        let brokers = Vec::from_iter(self.0.broker_addresses.lock().values().cloned());
        let mut addresses = brokers.clone();
        addresses.extend(self.0.bootstrap_addresses.iter().filter(|address| !brokers.contains(address)).cloned());
        addresses.sort_by_cached_key(|address| {
            let (last_failure, is_connected) = self.0.pool.get_health(address);
            (last_failure, !brokers.contains(address), !is_connected)
        });
        addresses
    }

    /// Returns a pooled connection to the first of `addresses` that accepts one.
    async fn acquire_connection(
        &self,
        addresses: &[Arc<str>],
        api_key: i16,
        deadline: Instant,
    ) -> Result<(Arc<Slot>, Connection), Error> {
        if let Some(slot) = addresses.first().map(|address| self.0.pool.acquire_slot(address, api_key))
            && let Some(connection) = slot.get_open_connection().cloned()
        {
            return Ok((slot, connection));
        }
        let (mut untried, mut attempts) = (addresses.iter(), FuturesUnordered::new());
        let mut failure: Option<Error> = None;
        while Instant::now() < deadline {
            if let Some(address) = untried.next() {
                let slot = self.0.pool.acquire_slot(address, api_key);
                attempts.push(async move { (slot.connection.clone().await, slot) });
            }
            match runtime::timeout_at(deadline.min(Instant::now() + CONNECT_STAGGER), attempts.next()).await {
                Ok(Some((Ok(connection), slot))) => {
                    // Otherwise an unresponsive address would stay first, and delay every request.
                    let slower_addresses = addresses.iter().take_while(|address| **address != slot.address);
                    slower_addresses.for_each(|address| self.0.pool.record_failure(address));
                    return Ok((slot, connection));
                }
                Ok(Some((Err(error), _))) if error.code == Code::Authentication => return Err(error),
                Ok(Some((Err(error), slot))) => {
                    self.0.pool.record_failure(&slot.address);
                    // A TLS failure says more than another broker's refused connection.
                    failure = failure.filter(|failure| failure.code == Code::SSL).or(Some(error));
                }
                Ok(None) => break,
                Err(_) => {}
            }
        }
        Err(failure.unwrap_or_else(|| {
            Error::new(Code::TimedOutQueue, "the connection attempt timed out").with_address(&addresses.join(","))
        }))
    }
}

fn format_address(host: &str, port: i32) -> Arc<str> {
    let is_ipv6 = host.contains(':') && !host.starts_with('[');
    if is_ipv6 { format!("[{host}]:{port}") } else { format!("{host}:{port}") }.into()
}
