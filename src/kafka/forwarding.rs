//! Requests that a broker has received, and has not yet forwarded to the controller.
//!
//! A broker forwards requests in order, and does so even if their sender has timed out or exited. A request that
//! arrived late could fence a topic that is open again, or delete a source that a rollback has kept.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::time::Duration;

use futures::TryFutureExt;
use futures::future::try_join_all;
use parking_lot::Mutex;

use super::cluster::{RETRY_TIMEOUT, take_single};
use super::topics::ignore_missing;
use super::wire::check_error_code;
use super::{Cluster, Code, Error, NewTopic, RequestMode, Topic};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// One broker, for changes that must not be made twice. Each call is one attempt.
pub struct ForwardingBroker {
    pub broker: i32,
    cluster: Cluster,
}

impl ForwardingBroker {
    /// As this broker knows it.
    pub async fn describe_topic(&self, name: &str) -> Result<Option<Topic>, Error> {
        let topic = ignore_missing(self.cluster.request_topic(name, Some(self.broker)).await);
        topic.map_err(|error| error.with_action(format!("describe topic `{name}`")))
    }

    /// By ID.
    pub async fn delete_topic(&self, topic: &Topic) -> Result<(), Error> {
        let deleted = self.cluster.request_deletion(self.broker, topic).await;
        deleted.map_err(|error| error.with_action(format!("delete topic `{}`", topic.name)))
    }

    pub async fn add_partitions(&self, name: &str, total: NonZeroU32) -> Result<(), Error> {
        let added = self.cluster.request_partitions(self.broker, name, total, RequestMode::Apply).await;
        added.map_err(|error| error.with_action(format!("add partitions to `{name}`")))
    }
}

impl Cluster {
    /// The broker that the cluster last named, which saves a request. A second call asks again.
    pub async fn select_forwarding_broker(&self) -> Result<ForwardingBroker, Error> {
        let broker = self.retry_request("reach the controller", || self.find_controller()).await?;
        self.evict_controller();
        Ok(ForwardingBroker { broker, cluster: self.clone() })
    }

    /// The broker that takes changes: the controller, or under KRaft a broker that forwards to it.
    async fn find_controller(&self) -> Result<i32, Error> {
        let cached = self.cache.lock().cluster.as_ref().and_then(|info| info.controller);
        let controller = if cached.is_some() { cached } else { self.request_cluster_info().await?.controller };
        controller.ok_or_else(|| Error::new(Code::NotController, "no controller is available"))
    }

    fn evict_controller(&self) {
        if let Some(info) = &mut self.cache.lock().cluster {
            info.controller = None;
        }
    }

    /// Runs `call` once, with the broker that takes changes.
    pub(super) async fn call_controller<T, F>(&self, call: impl FnOnce(i32) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        call(self.find_controller().await?).await.inspect_err(|_| self.evict_controller())
    }

    /// Retries `call` with the forwarding broker. If the outcome of an attempt is unknown, it then flushes every
    /// broker's forwarded requests, and returns the brokers that were sent such an attempt and have left the cluster:
    /// they may still forward it.
    pub(super) async fn retry_change<F>(
        &self,
        action: impl Into<String>,
        call: impl Fn(i32) -> F,
    ) -> Result<BTreeSet<i32>, Error>
    where
        F: Future<Output = Result<(), Error>>,
    {
        let in_doubt = &Mutex::new(BTreeSet::new());
        let attempt = |broker| {
            self.run_if_permitted(call(broker).inspect_err(move |error| {
                if error.is_indeterminate() && !error.is_unsent() {
                    in_doubt.lock().insert(broker);
                }
            }))
        };
        let outcome = self.retry_request(action, || self.call_controller(attempt)).await;
        let in_doubt = std::mem::take(&mut *in_doubt.lock());
        if in_doubt.is_empty() || outcome.as_ref().is_err_and(Error::is_indeterminate) {
            return outcome.map(|()| BTreeSet::new());
        }
        let deregistered = &in_doubt - &self.flush_forwarded_requests().await?;
        outcome.map(|()| deregistered)
    }

    /// Sends a no-op through each live broker, whose response proves that the broker has forwarded every earlier
    /// request. Returns the brokers that responded: the others have left the cluster.
    pub async fn flush_forwarded_requests(&self) -> Result<BTreeSet<i32>, Error> {
        let flush = |broker| async move {
            let action = format!("reach the controller through broker {broker}");
            tokio::select! {
                biased;
                forwarded = self.retry_request(action, || self.forward_no_op(broker)) => forwarded.map(|()| Some(broker)),
                deregistered = self.wait_for_deregistration(broker) => deregistered.map(|()| None),
            }
        };
        Ok(try_join_all(self.describe_cluster().await?.brokers.into_iter().map(flush))
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    async fn forward_no_op(&self, broker: i32) -> Result<(), Error> {
        // No topic can have this name. Any response of the controller will do, a denial too.
        let (partitions, configs, replica_assignment) = (NonZeroU32::MIN, [].into(), Vec::new());
        let invalid = NewTopic { name: ".".into(), partitions, replication_factor: 1, configs, replica_assignment };
        // A connection serves one request at a time, so this wait must not hold up a shared one.
        let connection = self.client.connect(broker).await?;
        let result =
            take_single(connection.send(invalid.build_request(RequestMode::Validate), RETRY_TIMEOUT).await?.topics)?;
        match check_error_code(result.error_code, result.error_message.as_deref()) {
            Err(error) if error.is_indeterminate() => Err(error),
            _ => Ok(()),
        }
    }

    async fn wait_for_deregistration(&self, broker: i32) -> Result<(), Error> {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            self.rotate_broker();
            if !self.describe_cluster().await?.brokers.contains(&broker) {
                return Ok(());
            }
        }
    }
}
