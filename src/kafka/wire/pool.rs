//! The connections that short calls share, by broker address.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Connection, Network};
use crate::kafka::Error;
use crate::runtime;

/// A broker serves one request at a time on each connection. Concurrent calls beyond this count are pipelined.
const MAX_CONNECTIONS_PER_BROKER: usize = 4;
/// Load balancers drop idle connections without notice, Azure's after four minutes.
pub const MAX_IDLE_TIME: Duration = Duration::from_secs(180);

pub struct Pool {
    network: Result<Arc<dyn Network>, Error>,
    endpoints: Mutex<HashMap<Arc<str>, Endpoint>>,
}

#[derive(Default)]
struct Endpoint {
    slots: Vec<Arc<Slot>>,
    last_failure: Option<Instant>,
}

/// A connection that is open or being opened. Each call that uses it holds a reference.
pub struct Slot {
    pub address: Arc<str>,
    pub connection: Shared<BoxFuture<'static, Result<Connection, Error>>>,
    last_use: Mutex<Instant>,
}

impl Slot {
    pub fn get_open_connection(&self) -> Option<&Connection> {
        self.connection.peek()?.as_ref().ok().filter(|connection| !connection.is_closed())
    }

    fn is_usable(&self) -> bool {
        let is_opening = self.connection.peek().is_none();
        is_opening || (self.get_open_connection().is_some() && self.last_use.lock().elapsed() < MAX_IDLE_TIME)
    }

    fn get_throttled_api(&self) -> Option<i16> {
        Some(self.get_open_connection()?.get_throttle()?.api_key)
    }
}

impl Pool {
    pub fn new(network: Result<Arc<dyn Network>, Error>) -> Self {
        Self { network, endpoints: Mutex::default() }
    }

    /// Opens a connection outside the pool.
    pub fn connect(&self, address: Arc<str>) -> BoxFuture<'static, Result<Connection, Error>> {
        let network = self.network.clone();
        runtime::spawn_with_handle(async move { network?.connect(address).await }).boxed()
    }

    /// A call waits for a throttle on its own API, and avoids a connection that is throttled for another.
    pub fn acquire_slot(&self, address: &Arc<str>, api_key: i16) -> Arc<Slot> {
        let mut endpoints = self.endpoints.lock();
        let slots = &mut endpoints.entry(address.clone()).or_default().slots;
        slots.retain(|slot| slot.is_usable());
        let is_full = slots.len() >= MAX_CONNECTIONS_PER_BROKER;
        let get_load = |slot: &&Arc<Slot>| (slot.get_throttled_api().is_some(), Arc::strong_count(slot) - 1);
        let throttled = slots.iter().find(|slot| slot.get_throttled_api() == Some(api_key));
        let least_loaded = slots.iter().min_by_key(get_load).filter(|slot| is_full || get_load(slot) == (false, 0));
        if let Some(slot) = throttled.or(least_loaded) {
            *slot.last_use.lock() = Instant::now();
            return slot.clone();
        }
        let connection = self.connect(address.clone()).shared();
        // Completes the slot even if its caller times out.
        runtime::spawn(connection.clone().map(drop));
        slots.push_mut(Arc::new(Slot { address: address.clone(), connection, last_use: Instant::now().into() })).clone()
    }

    pub fn record_failure(&self, address: &Arc<str>) {
        self.endpoints.lock().entry(address.clone()).or_default().last_failure = Some(Instant::now());
    }

    /// When `address` last failed, and whether it has an open connection.
    pub fn get_health(&self, address: &str) -> (Option<Instant>, bool) {
        self.endpoints.lock().get(address).map_or((None, false), |endpoint| {
            (endpoint.last_failure, endpoint.slots.iter().any(|slot| slot.get_open_connection().is_some()))
        })
    }
}
