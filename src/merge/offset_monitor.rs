//! Requests the topics' end offsets and the whole group's commits, for the barrier and for [`super::Progress`].
//!
//! It does not share the fetchers' connections, where a response would queue behind a long poll.

use std::convert::Infallible;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures::future::try_join;
use tokio::runtime;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};

use super::barrier::{OffsetSnapshot, iter_lags};
use super::shared::{SharedState, ThreadExitGuard};
use super::{MergeError, Side};
use crate::applications::fence::ConfigFence;
use crate::kafka::{self, Cluster, CommittedOffsets, EndOffsets, Offsets, TopicId};

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
const DELETION_CHECK_INTERVAL: Duration = Duration::from_millis(100);
const OUTAGE_REPORT_DELAY: Duration = Duration::from_secs(5);
const RETRY_BACKOFF: Duration = Duration::from_millis(200);

pub(super) struct OffsetRequest {
    /// Whether the new topic has a backlog, which makes its end offsets worth another round trip.
    pub has_backlog: bool,
}

pub(super) enum OffsetResponse {
    Snapshot(OffsetSnapshot),
    OldRetired,
}

pub(super) struct OffsetMonitor {
    pub cluster: Cluster,
    pub shared: Arc<SharedState>,
    pub old_id: Option<TopicId>,
    pub new_id: TopicId,
}

/// A topic's `offsets`, or `None` if every broker agrees that it does not exist.
pub(super) async fn unless_deleted<Kind>(
    cluster: &Cluster,
    topic: &str,
    offsets: impl Future<Output = Result<Offsets<Kind>, kafka::Error>>,
) -> Result<Option<Offsets<Kind>>, kafka::Error> {
    // Listing offsets takes a missing topic for a lagging broker, and would retry for seconds.
    let deleted = async {
        loop {
            sleep(DELETION_CHECK_INTERVAL).await;
            if cluster.describe_topic(topic).await.is_ok_and(|topic_metadata| topic_metadata.is_none()) {
                return;
            }
        }
    };
    tokio::select! {
        offsets = offsets => offsets.map(Some),
        () = deleted => Ok(None),
    }
}

/// The end offsets of `topic` and the valid commits of `group` on it, or `None` if it does not exist.
pub(super) async fn fetch_group_offsets(
    cluster: &Cluster,
    group: &str,
    topic: &str,
) -> Result<Option<(EndOffsets, CommittedOffsets)>, kafka::Error> {
    let list_end_offsets = || unless_deleted(cluster, topic, cluster.fetch_high_watermarks(topic));
    let (high_watermarks, commits) = tokio::join!(list_end_offsets(), cluster.fetch_committed_offsets(group, topic));
    let Some(high_watermarks) = high_watermarks? else { return Ok(None) };
    let mut commits = commits?;
    // A commit that is negative or beyond the end offset proves nothing: its partition is read from the start.
    commits.retain(|_, offset| *offset >= 0);
    if commits.iter().any(|(&partition, &offset)| offset > high_watermarks.get_offset(partition)) {
        // `ends` may be older than `commits`.
        let Some(later_end_offsets) = list_end_offsets().await? else { return Ok(None) };
        commits.retain(|&partition, offset| *offset <= later_end_offsets.get_offset(partition));
    }
    Ok(Some((high_watermarks, commits)))
}

/// Whether `new_topic` is fenced, which during a migration only a rollback does. Without DescribeConfigs
/// on it, which a consumer is not required to have, this cannot be observed.
pub(super) async fn is_rolled_back(cluster: &Cluster, new_topic: &str) -> Result<bool, kafka::Error> {
    match cluster.fetch_topic_config(new_topic).await {
        Err(error) if error.is_denied() || error.is_unknown_topic() => Ok(false),
        config => Ok(ConfigFence::detect(&config?.overrides).is_some()),
    }
}

impl OffsetMonitor {
    /// Responds to each request once, and refreshes the group's lag, until the consumer closes.
    /// On the application's runtime, a task that blocked would keep new records waiting.
    pub(super) fn spawn(self, requests: UnboundedReceiver<OffsetRequest>, responses: mpsc::Sender<OffsetResponse>) {
        std::thread::spawn(move || {
            let _guard = ThreadExitGuard(Arc::clone(&self.shared));
            let Ok(runtime) = runtime::Builder::new_current_thread().enable_time().build() else { return };
            let monitoring = try_join(self.serve_requests(requests, &responses), self.refresh_progress());
            if let Some(Err(error)) = runtime.block_on(self.shared.closing.run_until_cancelled(monitoring)) {
                self.shared.set_failure(error);
            }
        });
    }

    async fn serve_requests(
        &self,
        mut requests: UnboundedReceiver<OffsetRequest>,
        responses: &mpsc::Sender<OffsetResponse>,
    ) -> Result<Infallible, MergeError> {
        loop {
            let OffsetRequest { has_backlog } = requests.recv().await.ok_or(MergeError::Stopped)?;
            // Optional, but valid only if listed before the old topic's end offsets.
            let new_end_offsets = if has_backlog {
                self.cluster.fetch_high_watermarks(self.shared.topic_name(Side::New)).await.ok()
            } else {
                None
            };
            let response = match self.retry_indefinitely(|| self.fetch_offsets(Side::Old)).await? {
                Some((high_watermarks, commits)) => OffsetResponse::Snapshot(OffsetSnapshot {
                    new_end_offsets: new_end_offsets.as_deref().cloned(),
                    old_end_offsets: (*high_watermarks).clone(),
                    old_commits: (*commits).clone(),
                }),
                None => OffsetResponse::OldRetired,
            };
            responses.send(response).map_err(|_| MergeError::Stopped)?;
            self.shared.wake_poll_loop();
        }
    }

    async fn fetch_offsets(&self, side: Side) -> Result<Option<(EndOffsets, CommittedOffsets)>, kafka::Error> {
        let offsets = fetch_group_offsets(&self.cluster, &self.shared.group, self.shared.topic_name(side)).await?;
        if let Some((_, commits)) = offsets.as_ref().filter(|_| side == Side::Old) {
            self.shared.lock_status().record_old_commits(commits);
        }
        Ok(offsets)
    }

    async fn refresh_progress(&self) -> Result<Infallible, MergeError> {
        let (mut old_end_offsets, mut old_id) = (EndOffsets::default(), self.old_id.clone());
        loop {
            self.refresh_new_topic().await?;
            // A remaining client can create it again before anything has seen it missing.
            if let Some(old) =
                self.retry_indefinitely(|| self.cluster.describe_topic(self.shared.topic_name(Side::Old))).await?
            {
                let mut status = self.shared.lock_status();
                if old_id.replace(old.id.clone()).is_some_and(|before| before != old.id) {
                    status.old_recreation_count += 1;
                }
                status.old_topic_id = Some(old.id);
            }
            self.refresh_old_topic(&mut old_end_offsets).await?;
            let is_retired = self.shared.lock_status().progress.old_retired;
            if !is_retired
                && self.retry_indefinitely(|| is_rolled_back(&self.cluster, self.shared.topic_name(Side::New))).await?
            {
                return Err(MergeError::RolledBack(self.shared.topic_name(Side::Old).to_owned()));
            }
            sleep(REFRESH_INTERVAL).await;
        }
    }

    async fn refresh_new_topic(&self) -> Result<(), MergeError> {
        let name = self.shared.topic_name(Side::New);
        let Some((high_watermarks, commits)) = self.retry_indefinitely(|| self.fetch_offsets(Side::New)).await? else {
            return Err(MergeError::NoTopic(name.to_owned()));
        };
        let lag = self.compute_lag(name, &commits, &high_watermarks).await;
        self.shared.lock_status().progress.new_lag = lag;
        match self.retry_indefinitely(|| self.cluster.describe_topic(name)).await? {
            Some(topic) if topic.id != self.new_id => Err(MergeError::Replaced(name.to_owned())),
            _ => Ok(()),
        }
    }

    async fn refresh_old_topic(&self, last_end_offsets: &mut EndOffsets) -> Result<(), MergeError> {
        let offsets = self.retry_indefinitely(|| self.fetch_offsets(Side::Old)).await?;
        let name = self.shared.topic_name(Side::Old);
        let is_retired = offsets.is_none();
        let (high_watermarks, commits) = offsets.unwrap_or_default();
        let lag = self.compute_lag(name, &commits, &high_watermarks).await;
        // Only an explanation of the wait, so it is not worth failing or retrying for.
        let stable = match lag {
            0 => None,
            _ => unless_deleted(&self.cluster, name, self.cluster.fetch_last_stable_offsets(name)).await.ok().flatten(),
        };

        let status = &mut *self.shared.lock_status();
        if is_retired {
            let last_commits = std::mem::take(&mut status.old_commits);
            status.expired_count += iter_lags(last_end_offsets, &last_commits).map(|(_, unread)| unread).sum::<u64>();
        }
        status.progress.old_retired = is_retired;
        status.progress.old_lag = lag;
        status.progress.open_transactions =
            stable.iter().flat_map(|stable| stable.ranges_to(&high_watermarks).into_keys()).collect();
        *last_end_offsets = high_watermarks;
        Ok(())
    }

    /// Excludes offsets that retention has deleted.
    async fn compute_lag(&self, topic: &str, commits: &CommittedOffsets, high_watermarks: &EndOffsets) -> u64 {
        if commits.distance_to(high_watermarks) == 0 {
            return 0;
        }
        match unless_deleted(&self.cluster, topic, self.cluster.fetch_log_start_offsets(topic)).await {
            Ok(Some(log_start_offsets)) => commits.clamp_to_log_start(&log_start_offsets).distance_to(high_watermarks),
            _ => commits.distance_to(high_watermarks),
        }
    }

    /// Retries `call` through any outage. Meanwhile the barrier stays closed.
    async fn retry_indefinitely<T, F>(&self, call: impl Fn() -> F) -> Result<T, kafka::Error>
    where
        F: Future<Output = Result<T, kafka::Error>>,
    {
        loop {
            let mut attempt = std::pin::pin!(call());
            let outcome = match timeout(OUTAGE_REPORT_DELAY, &mut attempt).await {
                Ok(outcome) => outcome,
                Err(_) => {
                    self.shared.lock_status().progress.connection_error = Some("Kafka does not respond".into());
                    attempt.await
                }
            };
            let retriable_error =
                outcome.as_ref().err().filter(|error| error.is_retriable() || error.is_unknown_topic());
            self.shared.lock_status().progress.connection_error = retriable_error.map(ToString::to_string);
            if retriable_error.is_none() {
                return outcome;
            }
            sleep(RETRY_BACKOFF).await;
        }
    }
}
