//! The services that steps use. Steps get their parameters from the planner, and not from here.

mod barrier;
mod fault_points;
mod journal_writer;
mod progress;
mod waits;

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::time::Duration;

use barrier::Barrier;
pub use fault_points::reach_fault_point;
use journal_writer::JournalWriter;
pub use progress::{Progress, ProgressListener};
use tokio::sync::Mutex;
use waits::WaitTracker;

use crate::applications::WaitObserver;
use crate::applications::drain::LagProbe;
use crate::applications::hooks::HookRunner;
use crate::copy::Copier;
use crate::error::{CommandError, ErrorCode};
use crate::format::format_duration;
use crate::journal::Lease;
use crate::kafka::{Cluster, TransactionalCommitter};
use crate::migration::model::{CopyPhase, Event, MigrationHistory, Step, TopicEvent, TopicView};
use crate::migration::planner::Names;
use crate::migration::queries::TopicLookup;
use crate::plan::{Plan, PlanSet};

#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    pub until: Option<Step>,
    /// Manual steps that the operator confirms are done.
    pub done_steps: Vec<Step>,
    pub take_over: bool,
    /// Brokers that the operator confirms cannot resume.
    pub dead_brokers: Vec<i32>,
    /// Whether somebody will see a manual step that comes up while writes are blocked.
    pub is_attended: bool,
}

/// The services of one run, which all its topics share.
pub struct ExecutionContext<'a> {
    pub plans: &'a PlanSet,
    pub options: &'a RunOptions,
    /// For reading. A change goes through [`Self::authorize_change`].
    pub cluster: &'a Cluster,
    pub hooks: &'a dyn HookRunner,
    pub listener: &'a dyn ProgressListener,
    pub journal: JournalWriter,
    /// For hooks and manual steps.
    pub waits: WaitTracker<'a>,
    /// The first topic's. It names the canary and the transactional ID.
    pub shared_names: Names,
    /// Initialized before the pause if it will be needed.
    pub committer: Mutex<Option<TransactionalCommitter>>,
    barrier: Barrier,
}

impl<'a> ExecutionContext<'a> {
    pub fn new(
        plans: &'a PlanSet,
        shared_names: Names,
        options: &'a RunOptions,
        cluster: &'a Cluster,
        hooks: &'a dyn HookRunner,
        listener: &'a dyn ProgressListener,
        lease: Lease<MigrationHistory>,
    ) -> Self {
        cluster.set_lease_check(lease.create_check());
        let (journal, waits) = (JournalWriter::new(lease), WaitTracker::new(listener));
        let (committer, barrier) = Default::default();
        Self { plans, options, cluster, hooks, listener, journal, waits, shared_names, committer, barrier }
    }

    /// Checks the lease, and returns the cluster.
    pub async fn authorize_change(&self) -> Result<&'a Cluster, CommandError> {
        self.journal.lease.check().await?;
        Ok(self.cluster)
    }

    /// Shows `note` now, and journals it for the report.
    pub async fn add_note(&self, note: String) -> Result<(), CommandError> {
        self.listener.report_progress(Progress::Note(note.clone()));
        self.journal.append_events([Event::NoteAdded(note)]).await
    }
}

/// The same services, for one topic.
pub struct TopicContext<'a> {
    pub execution: &'a ExecutionContext<'a>,
    pub cluster: &'a Cluster,
    pub plan: &'a Plan,
    pub names: Names,
    pub waits: WaitTracker<'a>,
    /// Whether this process has sent an irreversible request and has no response.
    pub has_request_in_flight: Cell<bool>,
    /// How often this process has found a conflicting topic under the source's name.
    pub conflict_count: Cell<u32>,
    /// What `drain` has learned about the fenced source.
    pub lag_probe: RefCell<Option<LagProbe>>,
    /// Kept from `copy-history`, so that `copy-tail` opens no connection inside the pause.
    pub copier: RefCell<Option<(CopyPhase, Copier)>>,
}

impl<'a> TopicContext<'a> {
    pub fn new(execution: &'a ExecutionContext<'a>, plan: &'a Plan, names: Names) -> Self {
        let (has_request_in_flight, conflict_count, lag_probe, copier) = Default::default();
        let (cluster, waits) = (execution.cluster, WaitTracker::new(execution.listener));
        Self { execution, cluster, plan, names, waits, has_request_in_flight, conflict_count, lag_probe, copier }
    }

    pub fn get_state(&self) -> TopicView {
        self.execution.journal.get_state().get_topic_view(&self.plan.topic).expect("the plans match the migration")
    }

    /// On the state as it is now.
    pub fn lookup(&self) -> TopicLookup<'_> {
        TopicLookup {
            cluster: self.cluster,
            plan: self.plan,
            names: Cow::Borrowed(&self.names),
            state: self.get_state(),
        }
    }

    pub fn wrap_events(&self, events: impl IntoIterator<Item = TopicEvent>) -> Vec<Event> {
        events.into_iter().map(|event| event.for_topic(&self.plan.topic)).collect()
    }

    pub async fn append_events(&self, events: impl IntoIterator<Item = TopicEvent>) -> Result<(), CommandError> {
        self.execution.journal.append_events(self.wrap_events(events)).await
    }

    /// For a step's last outcome, which then shares the record that completes the step.
    pub fn defer_event(&self, event: TopicEvent) {
        self.execution.journal.defer_events(self.wrap_events([event]));
    }

    /// How long the end offsets must stay unchanged before producers count as stopped.
    pub fn get_quiet(&self) -> Duration {
        self.get_state().get_quiet(self.plan)
    }

    /// Outside the pause a wait may be long, but it fails if its description stays the same for `max_pause`.
    pub fn observe_wait(&self, description: String) -> Result<(), CommandError> {
        let max_pause = self.plan.limits.max_pause;
        if self.waits.report_wait(description.clone()) <= max_pause + self.get_quiet() {
            return Ok(());
        }
        let limit = format_duration(max_pause);
        let message = format!("nothing has changed for `max_pause` ({limit}) while waiting for {description}");
        Err(CommandError::failed(ErrorCode::NoProgress, message))
    }

    pub fn wait_observer(&self) -> impl WaitObserver {
        |description| self.observe_wait(description)
    }
}
