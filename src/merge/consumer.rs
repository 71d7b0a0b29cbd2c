use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fmt, thread};

use futures::Stream;
use tokio::runtime;
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::oneshot;
use tokio::task::coop;
use tokio::time::{sleep, timeout};

use super::barrier::iter_lags;
use super::offset_monitor::{OffsetMonitor, fetch_group_offsets, is_rolled_back, unless_deleted};
use super::poll_loop::{MAX_QUEUE_BYTES, PollLoop};
use super::shared::{SharedState, ThreadExitGuard};
use super::{Boundary, Delivery, MergeError, Progress, Side};
use crate::kafka::{ClientConfig, Cluster, GroupMember};

/// librdkafka would wait out the whole session for a coordinator that is down.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
const COMMIT_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Reads an old topic and its successor as one stream, in which each key keeps its order.
///
/// It is a member of an ordinary consumer group, which may have any number of members, all of
/// them merged consumers. A record of the new topic is held back until the whole group has
/// committed everything that the old topic held when that record was written. No clocks are
/// involved, and nothing is needed but the two names.
///
/// Delivery is at least once: only records that were [finished](Delivery::finish) are committed.
/// A group with no commits starts at the beginning of both topics. Once the old topic has been
/// deleted, this is a plain consumer of the new one.
///
/// No reader can order a key that is written to the old topic *after* the new one.
/// [`boundary`](Self::boundary) names such keys.
///
/// ```no_run
/// use topic_cutover::{MergeError, MergedConsumer};
///
/// # async fn example() -> Result<(), MergeError> {
/// let config = [("bootstrap.servers", "localhost:9092"), ("group.id", "billing")];
/// let consumer = MergedConsumer::connect("orders", "orders_v2", config).await?;
/// loop {
///     let record = consumer.recv().await?;
///     println!("{:?} from {}", record.key(), record.topic());
///     record.finish();
/// }
/// # }
/// ```
pub struct MergedConsumer {
    shared: Arc<SharedState>,
    cluster: Cluster,
    committed: oneshot::Receiver<Result<(), MergeError>>,
    leave_receiver: oneshot::Receiver<()>,
}

impl MergedConsumer {
    /// Joins the group. It must be called within a Tokio runtime that has timers.
    ///
    /// `config` holds librdkafka properties, and must include `bootstrap.servers` and `group.id`. The
    /// consumer decides for itself when to commit and where to start, so `enable.auto.commit`,
    /// `enable.auto.offset.store`, `enable.partition.eof` and `auto.offset.reset` have no effect.
    /// Nor have fetch properties or `client.rack`: it reads from partition leaders. It reads only committed records,
    /// unless `isolation.level` is `read_uncommitted`.
    ///
    /// An old topic that does not exist is taken to have been retired, so that applications can
    /// restart after the migration. [`Progress::old_retired`] tells, at once.
    ///
    /// # Errors
    ///
    /// If a property is missing or wrong, Kafka cannot be reached, the new topic does not exist, or the
    /// migration has been [rolled back](MergeError::RolledBack).
    pub async fn connect<K: Into<String>, V: Into<String>>(
        old_topic: &str,
        new_topic: &str,
        config: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self, MergeError> {
        let pairs: Vec<(String, String)> = config.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        let required = |name: &'static str| {
            let value = pairs.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.clone());
            value.filter(|value| !value.is_empty()).ok_or(MergeError::MissingSetting(name))
        };
        required("bootstrap.servers")?;
        let group = required("group.id")?;
        Self::join(Cluster::connect(ClientConfig::new(pairs)).await?, &group, old_topic, new_topic).await
    }

    pub(crate) async fn join(cluster: Cluster, group: &str, old: &str, new: &str) -> Result<Self, MergeError> {
        if old == new {
            return Err(MergeError::SameTopic(old.to_owned()));
        }
        let topic_metadata = cluster.describe_topic(new).await?;
        let new_id = topic_metadata.ok_or_else(|| MergeError::NoTopic(new.to_owned()))?.id;
        let shared = Arc::new(SharedState::new(group, old, new));
        let old_id = cluster.describe_topic(old).await?.map(|topic| topic.id);
        shared.lock_status().progress.old_retired = old_id.is_none();

        if old_id.is_some() && is_rolled_back(&cluster, new).await? {
            return Err(MergeError::RolledBack(old.to_owned()));
        }

        let ((request_sender, requests), (response_sender, responses)) = (unbounded_channel(), mpsc::channel());
        let monitor = OffsetMonitor { cluster: cluster.clone(), shared: Arc::clone(&shared), old_id, new_id };
        monitor.spawn(requests, response_sender);
        let (joined_sender, joined) = oneshot::channel();
        let (committed_sender, committed) = oneshot::channel();
        let (leave_sender, leave_receiver) = oneshot::channel();
        let (config, guard) = (cluster.config().clone(), ThreadExitGuard(Arc::clone(&shared)));
        thread::spawn(move || {
            let shared = &guard.0;
            let Ok(runtime) = runtime::Builder::new_current_thread().enable_time().build() else { return };
            let member = match GroupMember::join(&config, &shared.group, &shared.topics) {
                Ok(member) => member,
                Err(error) => return shared.set_failure(error.into()),
            };
            let _ = joined_sender.send(());
            let mut poll_loop = PollLoop::new(member, Arc::clone(shared), request_sender, responses);
            let _ = committed_sender.send(runtime.block_on(poll_loop.run()));
            drop(poll_loop);
            let _ = leave_sender.send(());
        });

        let consumer = Self { shared, cluster, committed, leave_receiver };
        let _ = joined.await;
        consumer.shared.check_failure()?;
        Ok(consumer)
    }

    /// Waits for the next record. It is safe to cancel, as in `select!`.
    ///
    /// Finish records without waiting for more: those that would fill a batch may be held back
    /// until the batch is finished. [`try_recv`](Self::try_recv) shows when to flush.
    ///
    /// # Errors
    ///
    /// An error is final: the consumer commits what was finished, and leaves the group.
    pub async fn recv(&self) -> Result<Delivery, MergeError> {
        // With a backlog this would otherwise never yield to the runtime's other tasks.
        coop::consume_budget().await;
        loop {
            if let Some(delivery) = self.try_recv()? {
                return Ok(delivery);
            }
            let notified = pin!(self.shared.records_ready.notified());
            if let Some(delivery) = self.try_recv()? {
                return Ok(delivery);
            }
            notified.await;
        }
    }

    /// The next record, if one is ready now.
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv).
    pub fn try_recv(&self) -> Result<Option<Delivery>, MergeError> {
        self.shared.check_failure()?;
        let mut queue = self.shared.lock_queue();
        let before = queue.queued_bytes();
        let delivery = queue.pop_record();
        let is_below_half = before >= MAX_QUEUE_BYTES / 2 && queue.queued_bytes() < MAX_QUEUE_BYTES / 2;
        drop(queue);
        if is_below_half {
            self.shared.wake_poll_loop();
        }
        Ok(delivery.map(|(id, record)| Delivery::new(Arc::clone(&self.shared), id, record)))
    }

    /// The error that has stopped the consumer, if any.
    pub(crate) fn check_failure(&self) -> Result<(), MergeError> {
        self.shared.check_failure()
    }

    /// `first` and the records that are ready after it, until they reach `max_bytes`.
    pub(crate) fn collect_batch(&self, first: Delivery, max_bytes: usize) -> Result<Vec<Delivery>, MergeError> {
        let (mut total, mut batch) = (first.memory_bytes(), vec![first]);
        while total < max_bytes
            && let Some(next) = self.try_recv()?
        {
            total += next.memory_bytes();
            batch.push(next);
        }
        Ok(batch)
    }

    /// [`recv`](Self::recv) as a stream, which ends after its first error.
    pub fn stream(&self) -> impl Stream<Item = Result<Delivery, MergeError>> + Send + Unpin {
        Box::pin(futures::stream::try_unfold(self, |this| async move { Ok(Some((this.recv().await?, this))) }))
    }

    /// Lists both topics' end offsets, and returns once the whole group has committed that far.
    /// Records must be received meanwhile, and some may lie beyond those ends.
    ///
    /// # Errors
    ///
    /// If Kafka does not answer for a minute.
    pub async fn caught_up(&self) -> Result<(), MergeError> {
        let (mut end_offsets, recreation_count) = (Vec::new(), self.shared.lock_status().old_recreation_count);
        let is_old_deleted = || {
            let status = self.shared.lock_status();
            status.progress.old_retired || status.old_recreation_count != recreation_count
        };
        for topic in &self.shared.topics {
            // What a transaction has yet to commit is not there to be read.
            let topic_end_offsets = self.cluster.fetch_last_stable_offsets(topic);
            end_offsets.extend(
                unless_deleted(&self.cluster, topic, topic_end_offsets)
                    .await?
                    .map(|topic_end_offsets| (topic, topic_end_offsets)),
            );
        }
        for (topic, topic_end_offsets) in end_offsets {
            loop {
                let offsets = fetch_group_offsets(&self.cluster, &self.shared.group, topic).await?;
                if offsets.is_some_and(|(_, commits)| iter_lags(&topic_end_offsets, &commits).next().is_none()) {
                    break;
                }
                self.shared.check_failure()?;
                if topic == self.shared.topic_name(Side::Old) && is_old_deleted() {
                    break;
                }
                sleep(COMMIT_POLL_INTERVAL).await;
            }
        }
        Ok(())
    }

    /// What has been delivered, what is left, and what new records are waiting for.
    pub fn progress(&self) -> Progress {
        let progress = self.shared.lock_status().progress.clone();
        let queue = self.shared.lock_queue();
        let ([old_partitions, new_partitions], [old_delivered, new_delivered]) =
            (queue.count_partitions(), queue.delivered_counts());
        Progress { old_partitions, new_partitions, old_delivered, new_delivered, ..progress }
    }

    /// What could not be promised, among the records that this member has read. A key whose old
    /// and new records went to different members is not seen: `cutover report` covers them all.
    ///
    /// It takes some milliseconds, in which nothing is fetched.
    pub fn boundary(&self) -> Boundary {
        let boundary = self
            .shared
            .lock_overlap_counter()
            .create_report(self.shared.topic_name(Side::Old), self.shared.topic_name(Side::New));
        Boundary { expired_offsets: self.shared.lock_status().expired_count, ..boundary }
    }

    /// Commits what has been finished, and leaves the group. Dropping the consumer does the same
    /// in the background, if the process lives long enough.
    ///
    /// # Errors
    ///
    /// If that commit fails, or gets no answer in ten seconds. Nothing is lost: the records since
    /// the commit before it are delivered again.
    pub async fn close(mut self) -> Result<(), MergeError> {
        self.shared.close();
        let committed = timeout(CLOSE_TIMEOUT, &mut self.committed).await.map_err(|_| MergeError::Unconfirmed)?;
        let _ = timeout(CLOSE_TIMEOUT / 2, &mut self.leave_receiver).await;
        committed.map_err(|_| MergeError::Stopped)?
    }
}

impl Drop for MergedConsumer {
    fn drop(&mut self) {
        self.shared.close();
    }
}

impl fmt::Debug for MergedConsumer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("MergedConsumer")
            .field("group", &self.shared.group)
            .field("topics", &self.shared.topics)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checked by the compiler: no future is polled.
    #[test]
    fn public_futures_are_send() {
        fn assert_send(_: impl Future + Send) {}

        assert_send(MergedConsumer::connect("old", "new", [("group.id", "group")]));
        let _ = |consumer: &MergedConsumer| {
            assert_send(consumer.recv());
            assert_send(consumer.caught_up());
        };
    }
}
