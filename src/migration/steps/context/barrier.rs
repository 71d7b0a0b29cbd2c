//! Waits until every broker has applied every change so far. Concurrent callers share one barrier.

use std::cell::Cell;

use tokio::sync::Mutex;

use super::ExecutionContext;
use crate::applications::canary::Canary;
use crate::error::{CommandError, ErrorCode};
use crate::format::format_truncated_list;

#[derive(Default)]
pub(super) struct Barrier {
    started_count: Cell<u64>,
    state: Mutex<BarrierState>,
}

#[derive(Default)]
struct BarrierState {
    /// `Some(None)` if the cluster refuses the canary.
    canary: Option<Option<Canary>>,
    /// The `started_count` of the last barrier that completed.
    last_completed: u64,
}

impl ExecutionContext<'_> {
    pub async fn wait_for_barrier(&self) -> Result<(), CommandError> {
        let earlier_count = self.barrier.started_count.get();
        let mut state = self.barrier.state.lock().await;
        // A barrier that started after this call covers the caller's changes.
        if state.last_completed > earlier_count {
            return Ok(());
        }
        if state.canary.is_none() {
            state.canary = Some(self.open_canary().await?);
        }
        let Some(Some(canary)) = &state.canary else { return Ok(()) };
        let number = self.journal.take_barrier_number().await?;
        self.barrier.started_count.update(|count| count + 1);
        let unverified_brokers = canary.wait_for_barrier(self.cluster, number).await?;
        if state.last_completed == 0 && canary.is_limit_ignored(self.cluster, number).await {
            state.canary = None;
            let remedy = "have `max.message.bytes` enforced below 1 KiB".into();
            self.continue_without_canary("it does not enforce a small `max.message.bytes`".into(), remedy).await?;
            state.canary = Some(None);
            return Ok(());
        }
        state.last_completed = self.barrier.started_count.get();
        if unverified_brokers.is_empty() {
            return Ok(());
        }
        self.add_note(format!(
            "broker {} led no partition of the canary, so it was verified to report each change, but not to enforce it",
            format_truncated_list(unverified_brokers)
        ))
        .await
    }

    /// True if the cluster has refused the canary, so that `wait_for_barrier` does not wait.
    pub async fn is_barrier_disabled(&self) -> bool {
        matches!(self.barrier.state.lock().await.canary, Some(None))
    }

    async fn open_canary(&self) -> Result<Option<Canary>, CommandError> {
        let (state, plan, name) = (self.journal.get_state(), self.plans.shared(), &self.shared_names.canary);
        let replication_factor = state.topics[&plan.topic].source.to_target(plan).replication_factor;
        match Canary::open(self.authorize_change().await?, name, replication_factor).await? {
            Ok(canary) => Ok(Some(canary)),
            Err(error) => self
                .continue_without_canary(error.to_string(), format!("allow the topic `{name}`"))
                .await
                .map(|()| None),
        }
    }

    /// Once applications are stopped or a rollback has started, a failure here would prolong the outage.
    async fn continue_without_canary(&self, reason: String, remedy: String) -> Result<(), CommandError> {
        let code = ErrorCode::NoCanary;
        if self.journal.get_state().is_before_application_changes() && !self.plans.shared().accepts(code) {
            return Err(CommandError::refused(code, format!("the cluster refuses the canary: {reason}"))
                .with_next(format!("{remedy}; or add \"{code}\" to `accept`")));
        }
        let consequence = "so a broker that lags behind the controller may go undetected";
        self.add_note(format!("the cluster refuses the canary, {consequence}: {reason}")).await
    }
}
