//! The connection to a cluster, and the retries that carry a request through a change of leader.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use futures::future::BoxFuture;
use kafka_protocol::messages::DescribeClusterRequest;
use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::acl_requests::{OPERATIONS_OMITTED, decode_operations};
use super::wire::{self, Request, Versions, check_error_code};
use super::{AclOperation, ClientConfig, Code, Error, MutationQuota};

/// How long one request may go unanswered before it is retried.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a call is retried: enough for the controller to notice a dead broker and replace it.
pub(super) const RETRY_TIMEOUT: Duration = Duration::from_secs(60);
/// A cluster that has never answered is more likely a wrong address than a failover.
const BOOTSTRAP_TIMEOUT: Duration = Duration::from_secs(9);
/// A broker that is shutting down can break a handshake too.
const TLS_RETRY_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a broker may take to learn of a topic that the controller has.
const METADATA_PROPAGATION_TIMEOUT: Duration = Duration::from_secs(9);

#[derive(Clone, Debug)]
pub struct ClusterInfo {
    pub id: String,
    /// The brokers that are up.
    pub brokers: BTreeSet<i32>,
    /// The broker to send changes to. With KRaft it is any of them, picked anew for each response.
    pub controller: Option<i32>,
    /// What this principal may do to the cluster itself.
    pub allowed: BTreeSet<AclOperation>,
    /// If the cluster does not report authorized operations, every one counts as allowed.
    pub reports_operations: bool,
}

#[derive(Clone)]
pub struct Cluster {
    config: ClientConfig,
    pub(super) client: wire::Client,
    pub(super) cache: Arc<Mutex<Cache>>,
    pub(super) mutation_quota: Arc<Mutex<MutationQuota>>,
    lease_check: Arc<Mutex<Option<LeaseCheck>>>,
}

/// What earlier responses said. It saves round trips, and is never trusted without a check.
#[derive(Default)]
pub(super) struct Cache {
    pub cluster: Option<ClusterInfo>,
    /// Each topic's leaders when its offsets were last listed.
    pub leaders: HashMap<String, Arc<[super::list_offsets::Leader]>>,
}

/// Fails unless this process may still change the cluster.
pub type LeaseCheck = Box<dyn Fn() -> BoxFuture<'static, Result<(), Error>> + Send>;

impl Cluster {
    /// Makes a client without waiting for a broker to answer it.
    pub fn open(config: ClientConfig) -> Result<Self, Error> {
        let client = config.wire_client();
        Ok(Self { config, client, cache: Arc::default(), mutation_quota: Arc::default(), lease_check: Arc::default() })
    }

    pub async fn connect(config: ClientConfig) -> Result<Self, Error> {
        let (cluster, started) = (Self::open(config)?, Instant::now());
        let should_retry = |error: &Error| match error.code {
            // A wrong password, tried again, can lock an account.
            Code::Authentication => false,
            Code::SSL => started.elapsed() < TLS_RETRY_TIMEOUT,
            _ => error.is_retriable() && started.elapsed() < BOOTSTRAP_TIMEOUT,
        };
        let action = format!("reach Kafka at {}", cluster.config.bootstrap_servers());
        cluster.retry_while(action, || cluster.request_cluster_info(), should_retry).await?;
        Ok(cluster)
    }

    /// Sends the next requests that any broker can answer to another one, in case this one's metadata is stale.
    pub fn rotate_broker(&self) {
        self.client.rotate_broker();
    }

    pub fn config(&self) -> &ClientConfig {
        &self.config
    }

    /// As observed so far.
    pub fn get_mutation_quota(&self) -> MutationQuota {
        *self.mutation_quota.lock()
    }

    /// As a broker has given it, if one has.
    pub fn id(&self) -> Option<String> {
        self.cache.lock().cluster.as_ref().map(|info| info.id.clone())
    }

    pub async fn describe_cluster(&self) -> Result<ClusterInfo, Error> {
        self.retry_request("describe the cluster", || self.request_cluster_info()).await
    }

    pub(super) async fn request_cluster_info(&self) -> Result<ClusterInfo, Error> {
        let request = DescribeClusterRequest::default().with_include_cluster_authorized_operations(true);
        let response = self.send(None, request).await?;
        check_error_code(response.error_code, response.error_message.as_deref())?;
        let info = ClusterInfo {
            id: response.cluster_id.to_string(),
            brokers: response.brokers.iter().map(|broker| broker.broker_id.0).collect(),
            controller: Some(response.controller_id.0).filter(|&id| id >= 0),
            allowed: decode_operations(response.cluster_authorized_operations),
            reports_operations: response.cluster_authorized_operations != OPERATIONS_OMITTED,
        };
        if info.brokers.is_empty() {
            return Err(Error::new(Code::BrokerNotAvailable, "no broker is available"));
        }
        self.cache.lock().cluster = Some(info.clone());
        Ok(info)
    }

    /// Makes each attempt at a change wait for `lease_check` first, here and in every clone. An attempt that a
    /// suspended process had begun fails when it resumes, and its retry could undo another runner's work.
    pub fn set_lease_check(&self, lease_check: LeaseCheck) {
        *self.lease_check.lock() = Some(lease_check);
    }

    pub(super) async fn run_if_permitted<T>(&self, change: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let check = self.lease_check.lock().as_ref().map(|lease_check| lease_check());
        if let Some(check) = check {
            check.await?;
        }
        change.await
    }

    /// Sends `request` once: to `broker`, or without one to any broker.
    pub(super) async fn send<R: Request>(&self, broker: Option<i32>, request: R) -> Result<R::Response, Error> {
        self.send_versioned(broker, wire::ANY_VERSION, request).await
    }

    /// The same, in the highest of `versions` that the broker supports.
    pub(super) async fn send_versioned<R: Request>(
        &self,
        broker: Option<i32>,
        versions: Versions,
        request: R,
    ) -> Result<R::Response, Error> {
        let started = Instant::now();
        let response = match broker {
            Some(broker) => self.client.send_versioned(broker, versions, |_| request, REQUEST_TIMEOUT).await?,
            None => self.client.send_any_versioned(versions, |_| request, REQUEST_TIMEOUT).await?,
        };
        self.config.record_round_trip(started.elapsed());
        Ok(response)
    }

    /// Retries the idempotent `call` on retriable errors until `RETRY_TIMEOUT`. `action` goes into the error.
    pub(super) async fn retry_request<T, F>(&self, action: impl Into<String>, call: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        self.retry_while(action.into(), call, Error::is_retriable).await
    }

    /// The same, for a topic that is known to exist: a broker may not have learnt of it yet.
    pub(super) async fn retry_topic_request<T, F>(&self, action: String, call: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let started = Instant::now();
        let may_lag = move |error: &Error| error.is_unknown_topic() && started.elapsed() < METADATA_PROPAGATION_TIMEOUT;
        self.retry_while(action, call, move |error| error.is_retriable() || may_lag(error)).await
    }

    pub(super) async fn retry_while<T, F>(
        &self,
        action: String,
        call: impl Fn() -> F,
        should_retry: impl Fn(&Error) -> bool,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let started = Instant::now();
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(2))
            .with_factor(1.5)
            .with_max_delay(Duration::from_millis(500))
            .without_max_times();
        // Time that a quota imposes does not count.
        let get_deadline =
            || self.get_mutation_quota().throttle_end_time().map_or(started, |time| time.max(started)) + RETRY_TIMEOUT;
        call.retry(backoff)
            .when(|error| should_retry(error) && Instant::now() < get_deadline())
            .notify(|error, _| {
                // The broker that answered may have stale metadata. The client moves off one that did not answer.
                if !error.is_indeterminate() {
                    self.client.rotate_broker();
                }
            })
            .await
            .map_err(|error| error.with_action(action))
    }
}

/// `text` as one of the protocol's string types.
pub(super) fn encode_string<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

/// The result of a request about one resource.
pub(super) fn take_single<T>(results: Vec<T>) -> Result<T, Error> {
    check_result_count(results.len(), 1)?;
    Ok(results.into_iter().next().expect("there is one result"))
}

/// A response that leaves something out must not be read as saying that it is empty.
pub(super) fn check_result_count(actual: usize, expected: usize) -> Result<(), Error> {
    match actual == expected {
        true => Ok(()),
        false => Err(Error::new(Code::BadMessage, format!("the broker sent {actual} results, expected {expected}"))),
    }
}
