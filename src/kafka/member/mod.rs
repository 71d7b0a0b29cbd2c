//! A member of a consumer group that reads each of its topics at an independent rate.
//!
//! librdkafka handles membership and commits, with every partition paused. Records come from the wire
//! client: rdkafka's safe API panics on a header name that is not UTF-8, does not report the offset after a
//! transaction marker, and cannot bound the memory of one topic's queue.

mod batch;
mod fetcher;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use batch::{ConsumerBatch, ConsumerRecord};
use fetcher::TopicFetcher;
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{Offset, TopicPartitionList};
use uuid::Uuid;

use super::cluster::REQUEST_TIMEOUT;
use super::{ClientConfig, Code, CommittedOffsets, Context, Error, Isolation, TopicId};

/// How soon the group learns of a topic's deletion, or of new partitions. The user's config overrides it.
const METADATA_REFRESH_INTERVAL: (&str, &str) = ("topic.metadata.refresh.interval.ms", "10000");
const REQUIRED_CONFIG: [(&str, &str); 3] =
    [("enable.auto.commit", "false"), ("enable.auto.offset.store", "false"), ("auto.offset.reset", "latest")];
/// One poll serves one event, and returns `None` after a log line as it does for an empty queue.
const POLLS_PER_CALL: usize = 64;

/// Partitions, for each topic in the order given to [`GroupMember::join`].
pub type Assignment = Vec<BTreeSet<i32>>;

pub enum Rebalance {
    Assigned(Assignment),
    /// The group waits for [`GroupMember::complete_revocation`], so there is time to finish and commit.
    Revoked(Assignment),
    /// Another member may already own these. It is too late to commit, but `complete_revocation` is still required.
    Lost(Assignment),
}

/// Blocks, so it belongs on a thread of its own.
pub struct GroupMember {
    group: String,
    fetchers: Vec<TopicFetcher>,
    consumer: BaseConsumer<Context<DeferredRebalance>>,
    pending_revocation: Option<TopicPartitionList>,
    max_poll_interval: Duration,
}

/// Stores a rebalance for the member to apply once the poll has returned.
#[derive(Default)]
struct DeferredRebalance {
    pending: Mutex<Option<(RebalanceKind, TopicPartitionList)>>,
    is_closing: AtomicBool,
}

#[derive(Clone, Copy)]
enum RebalanceKind {
    Assign,
    Revoke,
}

impl ConsumerContext for Context<DeferredRebalance> {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, event: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let is_assign = event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        let kind = if is_assign { RebalanceKind::Assign } else { RebalanceKind::Revoke };
        if self.role.is_closing.load(Ordering::Relaxed) {
            let _ = apply_rebalance(consumer, kind, list);
        } else {
            *self.role.pending.lock() = Some((kind, list.clone()));
        }
    }
}

fn apply_rebalance(
    consumer: &BaseConsumer<Context<DeferredRebalance>>,
    kind: RebalanceKind,
    list: &TopicPartitionList,
) -> Result<(), KafkaError> {
    match (kind, consumer.rebalance_protocol()) {
        (RebalanceKind::Assign, RebalanceProtocol::Cooperative) => consumer.incremental_assign(list),
        (RebalanceKind::Revoke, RebalanceProtocol::Cooperative) => consumer.incremental_unassign(list),
        (RebalanceKind::Assign, _) => consumer.assign(list),
        (RebalanceKind::Revoke, _) => consumer.unassign(),
    }
}

impl GroupMember {
    /// Returns at once: partitions are assigned through [`Self::poll_rebalance`].
    pub fn join(client_config: &ClientConfig, group: &str, topics: &[String]) -> Result<Self, Error> {
        let add_context = |error: KafkaError| Error::from(error).with_action(format!("join group `{group}`"));
        let mut config = client_config.member_config();
        let default = Some(METADATA_REFRESH_INTERVAL).filter(|(key, _)| config.get(key).is_none());
        for (key, value) in REQUIRED_CONFIG.into_iter().chain(default).chain([("group.id", group)]) {
            config.set(key, value);
        }
        let max_poll_ms = config.create_native_config().and_then(|native| native.get("max.poll.interval.ms"));
        let max_poll_ms = max_poll_ms.map_err(add_context)?.parse().expect("librdkafka validated the integer");
        // Only a library caller can set it: `ClientConfig::load` removes `isolation.level`.
        let is_uncommitted =
            config.get("isolation.level").is_some_and(|level| level.eq_ignore_ascii_case("read_uncommitted"));
        let isolation = if is_uncommitted { Isolation::Uncommitted } else { Isolation::Committed };
        let context = client_config.context().with_role(DeferredRebalance::default());
        let consumer: BaseConsumer<_> = config.create_with_context(context).map_err(add_context)?;
        consumer.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>()).map_err(add_context)?;
        Ok(Self {
            group: group.to_owned(),
            fetchers: topics
                .iter()
                .map(|topic| TopicFetcher::new(client_config.wire_client(), topic, isolation))
                .collect(),
            consumer,
            pending_revocation: None,
            max_poll_interval: Duration::from_millis(max_poll_ms),
        })
    }

    /// Also how long the group waits for this member during a rebalance.
    pub fn max_poll_interval(&self) -> Duration {
        self.max_poll_interval
    }

    /// Serves librdkafka's events. A member that stops calling this leaves the group after `max.poll.interval.ms`.
    pub fn poll_rebalance(&mut self) -> Result<Option<Rebalance>, Error> {
        self.serve_events().map_err(|error| error.with_action(format!("participate in group `{}`", self.group)))
    }

    fn serve_events(&mut self) -> Result<Option<Rebalance>, Error> {
        // A record that librdkafka fetched before its partition was paused is discarded.
        for error in (0..POLLS_PER_CALL).filter_map(|_| self.consumer.poll(Duration::ZERO)?.err()) {
            let is_fatal = matches!(error, KafkaError::MessageConsumptionFatal(_));
            let error = Error::from(error);
            if is_fatal || prevents_membership(&error) {
                return Err(error);
            }
        }
        let pending = self.consumer.context().role.pending.lock().take();
        let Some((kind, mut list)) = pending else { return Ok(None) };
        let assignment = self.convert_assignment(&list);
        if let RebalanceKind::Revoke = kind {
            self.pending_revocation = Some(list);
            let is_lost = self.consumer.assignment_lost();
            return Ok(Some(if is_lost { Rebalance::Lost(assignment) } else { Rebalance::Revoked(assignment) }));
        }
        let commits = match self.fetch_commits(&list) {
            Ok(commits) => commits,
            Err(error) => {
                *self.consumer.context().role.pending.lock() = Some((kind, list));
                return if prevents_membership(&error) { Err(error) } else { Ok(None) };
            }
        };
        for fetcher in &mut self.fetchers {
            for element in commits.elements_for_topic(fetcher.topic()) {
                // As in the Java client, every negative commit counts as none. KafkaJS commits -1 and -2.
                fetcher.assign_partition(element.partition(), element.offset().to_raw().filter(|&offset| offset >= 0));
            }
        }
        list.set_all_offsets(Offset::End)?;
        apply_rebalance(&self.consumer, kind, &list)?;
        self.consumer.pause(&list)?;
        Ok(Some(Rebalance::Assigned(assignment)))
    }

    fn convert_assignment(&self, list: &TopicPartitionList) -> Assignment {
        let get_partitions = |topic| list.elements_for_topic(topic).iter().map(|element| element.partition()).collect();
        self.fetchers.iter().map(TopicFetcher::topic).map(get_partitions).collect()
    }

    /// Fails while a transaction has a pending commit for the group. Never call `metadata` on the result: it
    /// panics on bytes that are not UTF-8.
    fn fetch_commits(&self, list: &TopicPartitionList) -> Result<TopicPartitionList, Error> {
        let commits = self.consumer.committed_offsets(list.clone(), REQUEST_TIMEOUT)?;
        let errors = commits.elements().into_iter().filter_map(|element| element.error().err());
        let error = errors.map(Error::from).find(|error| !error.is_unknown_topic());
        error.map_or(Ok(commits), Err)
    }

    /// Releases the partitions of the last `Revoked` or `Lost`.
    pub fn complete_revocation(&mut self) -> Result<(), Error> {
        let Some(list) = self.pending_revocation.take() else { return Ok(()) };
        let revoked = self.convert_assignment(&list);
        self.fetchers.iter_mut().zip(&revoked).for_each(|(fetcher, partitions)| fetcher.revoke_partitions(partitions));
        apply_rebalance(&self.consumer, RebalanceKind::Revoke, &list)
            .map_err(|error| Error::from(error).with_action(format!("release partitions to group `{}`", self.group)))
    }

    /// Returns about `max_bytes` of one topic's batches, or fewer without waiting. `context` is woken when more arrive.
    pub fn poll_batches(
        &mut self,
        topic_index: usize,
        max_bytes: usize,
        context: &mut std::task::Context,
    ) -> Result<Vec<ConsumerBatch>, Error> {
        let fetcher = &mut self.fetchers[topic_index];
        fetcher
            .poll_batches(max_bytes, context)
            .map_err(|error| error.with_action(format!("read `{}`", fetcher.topic())))
    }

    /// How many offsets were skipped, since the last call, because Kafka had deleted them.
    pub fn take_expired_count(&mut self) -> u64 {
        self.fetchers.iter_mut().map(TopicFetcher::take_expired_count).sum()
    }

    /// The ID of the topic that is being fetched, or `None` if it differs from `expected_id`.
    pub fn get_confirmed_topic_id(&self, topic_index: usize, expected_id: Option<&TopicId>) -> Option<Uuid> {
        let topic_id = self.fetchers[topic_index].get_topic_id();
        let expected_id = expected_id.and_then(|id| id.to_uuid().ok());
        expected_id.is_none_or(|id| id == topic_id).then_some(topic_id)
    }

    /// Waits for the coordinator's response.
    pub fn commit_offsets(&self, topic_index: usize, offsets: &CommittedOffsets) -> Result<(), Error> {
        let topic = self.fetchers[topic_index].topic();
        let mut list = TopicPartitionList::with_capacity(offsets.len());
        for (&partition, &offset) in offsets.iter() {
            list.add_partition_offset(topic, partition, Offset::Offset(offset))?;
        }
        self.consumer
            .commit(&list, CommitMode::Sync)
            .map_err(|error| Error::from(error).with_action(format!("commit group `{}` on `{topic}`", self.group)))
    }
}

/// librdkafka retries a join indefinitely, and recovers from every error but these.
fn prevents_membership(error: &Error) -> bool {
    error.is_denied()
        || matches!(
            error.code,
            Code::InconsistentGroupProtocol
                | Code::InvalidGroupId
                | Code::InvalidSessionTimeout
                | Code::GroupMaxSizeReached
                | Code::UnsupportedFeature
        )
}

impl Drop for GroupMember {
    /// Closing never ends while a rebalance is pending.
    fn drop(&mut self) {
        self.consumer.context().role.is_closing.store(true, Ordering::Relaxed);
        let _ = self.complete_revocation();
        let pending = self.consumer.context().role.pending.lock().take();
        if let Some((kind, list)) = pending {
            let _ = apply_rebalance(&self.consumer, kind, &list);
        }
    }
}
