//! The state that all topics of a migration share. Only `replay` changes it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use super::{Applications, Operation, Step, StopReason, TopicState};

/// Every migration under one journal key.
#[derive(Clone, Debug, Default)]
pub struct MigrationHistory {
    pub current: Option<Arc<MigrationState>>,
    /// Oldest first.
    pub previous: Vec<Arc<MigrationState>>,
    /// The `barrier_count` of the last migration that was cancelled.
    pub(super) cancelled_barrier_count: u64,
}

/// One `apply`, however often it is resumed, with its rollback or `finish`.
#[derive(Clone, Debug, Default)]
pub struct MigrationState {
    /// By source name. Never empty.
    pub topics: BTreeMap<String, Arc<TopicState>>,
    pub operation: Operation,
    pub(super) operations: BTreeMap<Operation, OperationProgress>,
    pub current_step: Option<Step>,
    pub stop_reason: Option<StopReason>,
    /// Whether the point of no return may have been passed.
    pub is_committed: bool,
    pub is_aborting_pause: bool,
    /// Whether a runner was replaced that may only have been suspended.
    pub has_preempted_runner: bool,
    pub applications: Applications,
    pub applications_before_rollback: Applications,
    pub barrier_count: u64,
    pub may_have_scratch_topics: bool,
    pub timeline: Timeline,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct OperationProgress {
    pub planned_steps: Vec<Step>,
    pub completed_steps: BTreeSet<Step>,
    pub has_ended: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Timeline {
    pub started_ms: i64,
    pub steps: Vec<(Operation, Step, Period)>,
    pub pauses: Vec<Period>,
    pub aborts: Vec<Period>,
}

/// By the broker's clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Period {
    pub start_ms: i64,
    pub end_ms: Option<i64>,
}

/// One topic's state, together with that of its migration.
#[derive(Clone, Debug)]
pub struct TopicView {
    pub migration: Arc<MigrationState>,
    topic: Arc<TopicState>,
}

impl Deref for TopicView {
    type Target = TopicState;

    fn deref(&self) -> &TopicState {
        &self.topic
    }
}

impl MigrationHistory {
    pub fn from_current(current: Option<Arc<MigrationState>>) -> Self {
        Self { current, ..Self::default() }
    }
}

impl MigrationState {
    /// Whether nothing but the journal shows that it was started.
    pub fn can_cancel(&self) -> bool {
        self.operation == Operation::Forward && self.timeline.steps.is_empty() && !self.may_have_scratch_topics
    }

    pub fn get_topic_view(self: &Arc<Self>, name: &str) -> Option<TopicView> {
        Some(TopicView { migration: self.clone(), topic: self.topics.get(name)?.clone() })
    }

    pub fn list_topic_views(self: &Arc<Self>) -> Vec<TopicView> {
        self.topics.values().map(|topic| TopicView { migration: self.clone(), topic: topic.clone() }).collect()
    }

    /// The journal key: the first of the source names.
    pub fn key(&self) -> &str {
        self.topics.keys().next().map_or("", String::as_str)
    }

    /// The current operation's steps, as last journalled.
    pub fn planned_steps(&self) -> &[Step] {
        self.operations.get(&self.operation).map_or(&[], |progress| &progress.planned_steps)
    }

    /// In the current operation.
    pub fn is_completed(&self, step: Step) -> bool {
        self.is_completed_in(self.operation, step)
    }

    pub fn is_completed_in(&self, operation: Operation, step: Step) -> bool {
        self.operations.get(&operation).is_some_and(|progress| progress.completed_steps.contains(&step))
    }

    pub fn has_ended(&self, operation: Operation) -> bool {
        self.operations.get(&operation).is_some_and(|progress| progress.has_ended)
    }

    /// The modes of all topics are journalled together.
    pub fn has_rollback_mode(&self) -> bool {
        self.topics.values().any(|topic| topic.rollback_mode.is_some())
    }

    /// Whether `apply` has yet to stop or move any application.
    pub fn is_before_application_changes(&self) -> bool {
        self.operation == Operation::Forward && !self.applications.is_affected()
    }

    /// When writes were blocked, if they still are.
    pub fn get_pause_start_ms(&self) -> Option<i64> {
        self.timeline.pauses.last().filter(|pause| pause.end_ms.is_none()).map(|pause| pause.start_ms)
    }

    pub fn is_paused(&self) -> bool {
        self.get_pause_start_ms().is_some()
    }

    /// Whether a failure can still return the applications to their state before this operation.
    pub fn can_abort_pause(&self) -> bool {
        match self.operation {
            Operation::Forward => self.is_paused() && !self.is_committed,
            Operation::Rollback => !self.has_rollback_mode(),
            Operation::Finish => false,
        }
    }
}
