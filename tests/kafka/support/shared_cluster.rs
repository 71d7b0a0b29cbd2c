//! Clusters that are started once per test process. Tests that inject broker faults use them one at a time.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Brokers;

/// Each new controller resets a dead broker's session timeout, so CPU load must not cause controller elections.
pub const LONG_QUORUM_FETCH_TIMEOUT: &str = "controller.quorum.fetch.timeout.ms=8000";

/// Exclusive access to a cluster whose nodes are all running and in sync when it is acquired.
pub struct SharedCluster(MutexGuard<'static, Option<Brokers>>);

impl SharedCluster {
    /// Three nodes. `__consumer_offsets` has one partition, so all groups have the same coordinator.
    pub fn lock_three_nodes() -> Self {
        static CLUSTER: Mutex<Option<Brokers>> = Mutex::new(None);
        let properties = ["offsets.topic.num.partitions=1", LONG_QUORUM_FETCH_TIMEOUT];
        Self::lock(&CLUSTER, || Brokers::start_three_nodes(&properties))
    }

    /// The cluster of [`Brokers::start_with_lagging_broker`].
    pub fn lock_with_lagging_broker() -> Self {
        static CLUSTER: Mutex<Option<Brokers>> = Mutex::new(None);
        Self::lock(&CLUSTER, Brokers::start_with_lagging_broker)
    }

    fn lock(cluster: &'static Mutex<Option<Brokers>>, start_brokers: impl FnOnce() -> Brokers) -> Self {
        // A failed test poisons the lock and can leave any state behind, so its cluster is replaced.
        let mut guard = cluster.lock().unwrap_or_else(PoisonError::into_inner);
        if cluster.is_poisoned() {
            *guard = None;
            cluster.clear_poison();
        }
        match &*guard {
            Some(brokers) => brokers.recover_nodes(),
            None => *guard = Some(start_brokers()),
        }
        Self(guard)
    }
}

impl std::ops::Deref for SharedCluster {
    type Target = Brokers;

    fn deref(&self) -> &Brokers {
        self.0.as_ref().expect("`lock` has started the cluster")
    }
}
