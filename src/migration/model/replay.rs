//! The transition function: how each event changes a migration. Live runs and recovery both use it.

use std::sync::Arc;
use std::time::Duration;

use super::migration_state::{OperationProgress, Timeline};
use super::topic_state::{Resources, TopicInstance};
use super::{
    Applications, CopyPhase, Event, InDoubtRequest, MigrationHistory, MigrationState, Operation, Period, Role, Step,
    TopicEvent, TopicState, TranslatedOffsets,
};
use crate::kafka::TopicId;

/// An event that the state does not allow.
#[derive(Debug, thiserror::Error)]
#[error("invalid event: {0}")]
pub struct InvalidEvent(String);

fn require(is_valid: bool, describe: impl FnOnce() -> String) -> Result<(), InvalidEvent> {
    if is_valid { Ok(()) } else { Err(InvalidEvent(describe())) }
}

impl MigrationHistory {
    /// Applies the events of one record. `time_ms` is the broker's clock.
    pub fn apply_events(&mut self, events: impl IntoIterator<Item = Event>, time_ms: i64) -> Result<(), InvalidEvent> {
        events.into_iter().try_for_each(|event| self.apply_event(event, time_ms))?;
        require(self.current.as_ref().is_none_or(|state| !state.topics.is_empty()), || {
            "the migration has no topic".into()
        })
    }

    pub(super) fn apply_event(&mut self, event: Event, time_ms: i64) -> Result<(), InvalidEvent> {
        match (event, &mut self.current) {
            (Event::MigrationStarted, current) => {
                require(current.as_ref().is_none_or(|state| state.has_ended(state.operation)), || {
                    "a migration starts before the previous one has ended".into()
                })?;
                let state = MigrationState {
                    // The previous migration's canary may still exist, with its size limit.
                    barrier_count: current
                        .as_ref()
                        .map_or(0, |state| state.barrier_count)
                        .max(self.cancelled_barrier_count),
                    timeline: Timeline { started_ms: time_ms, ..Timeline::default() },
                    ..MigrationState::default()
                };
                self.previous.extend(current.replace(Arc::new(state)));
                Ok(())
            }
            (Event::MigrationCancelled, Some(state)) if state.can_cancel() => {
                (self.cancelled_barrier_count, self.current) = (state.barrier_count, self.previous.pop());
                Ok(())
            }
            (event, Some(state)) => Arc::make_mut(state).apply_event(event, time_ms),
            (_, None) => Err(InvalidEvent("no migration has started".into())),
        }
    }
}

impl MigrationState {
    fn get_progress_mut(&mut self) -> &mut OperationProgress {
        self.operations.entry(self.operation).or_default()
    }

    fn find_next_step(&self) -> Option<Step> {
        self.planned_steps().iter().copied().find(|&step| !self.is_completed(step))
    }

    fn require(&self, is_valid: bool, event: &Event) -> Result<(), InvalidEvent> {
        require(is_valid, || {
            let next_step = self.find_next_step().map_or("none".into(), |step| step.to_string());
            format!("{event:?} during `{}`, whose next step is {next_step}", self.operation.command_name())
        })
    }

    fn apply_event(&mut self, event: Event, time_ms: i64) -> Result<(), InvalidEvent> {
        let is_valid = match event {
            Event::MigrationStarted | Event::MigrationCancelled => false,
            Event::RollbackStarted => self.operation != Operation::Rollback && !self.has_rollback_mode(),
            Event::FinishStarted => self.has_ended(self.operation),
            Event::OperationEnded => !self.planned_steps().is_empty() && self.find_next_step().is_none(),
            Event::StepStarted(step) => !self.is_aborting_pause && self.find_next_step() == Some(step),
            Event::StepCompleted(step) => self.current_step == Some(step),
            Event::AbortingPause => self.can_abort_pause(),
            Event::PauseAborted => self.is_aborting_pause,
            _ => true,
        };
        self.require(is_valid, &event)?;

        match event {
            Event::MigrationStarted | Event::MigrationCancelled => {}
            Event::Rehearsing => self.may_have_scratch_topics = true,
            Event::RehearsalEnded => self.may_have_scratch_topics = false,
            Event::RunResumed { has_preempted_runner } => {
                self.has_preempted_runner |= has_preempted_runner;
                self.stop_reason = None;
            }
            Event::RunStopped(reason) => self.stop_reason = Some(reason),
            Event::RollbackStarted => {
                (self.operation, self.current_step, self.is_aborting_pause) = (Operation::Rollback, None, false);
                self.applications_before_rollback = self.applications;
            }
            Event::FinishStarted => {
                self.operation = Operation::Finish;
                self.rewind_steps(&[Step::Before]);
            }
            Event::OperationEnded => self.get_progress_mut().has_ended = true,
            Event::StepsPlanned(steps) => self.get_progress_mut().planned_steps = steps,
            Event::StepStarted(step) => self.start_step(step, time_ms),
            Event::StepCompleted(step) => self.complete_step(step, time_ms),
            Event::StepsRewound(steps) => self.rewind_steps(&steps),
            Event::Committing => self.is_committed = true,
            Event::CommitReverted => self.is_committed = false,
            Event::AbortingPause => {
                self.is_aborting_pause = true;
                self.timeline.aborts.push(Period { start_ms: time_ms, end_ms: None });
            }
            Event::PauseAborted => self.complete_abort(time_ms),
            Event::BarrierReserved => self.barrier_count += 1,
            Event::NoteAdded(note) if self.notes.contains(&note) => {}
            Event::NoteAdded(note) => self.notes.push(note),
            Event::Topic { name, event } => self.apply_topic_event(name, event)?,
        }
        Ok(())
    }

    fn apply_topic_event(&mut self, name: String, event: TopicEvent) -> Result<(), InvalidEvent> {
        let TopicEvent::Added { spec, source_id, source, mapping, staging_name } = event else {
            let topic = self.topics.get_mut(&name);
            let topic = topic.ok_or_else(|| InvalidEvent("its topic is not part of the migration".into()))?;
            return Arc::make_mut(topic).apply_event(event, self.operation);
        };
        require(self.operations.is_empty() && !self.topics.contains_key(&name), || {
            "a topic is added twice, or after the steps were planned".into()
        })?;
        let instances = [(Role::Source, TopicInstance { id: Some(source_id), ..TopicInstance::default() })].into();
        let topic = TopicState {
            name: name.clone(),
            spec,
            source,
            mapping,
            staging_name,
            derived_quiet: None,
            config_plan: Arc::default(),
            rollback_mode: None,
            resources: Resources { instances, ..Resources::default() },
            checkpoints: Default::default(),
            groups: Default::default(),
            source_final_offsets: None,
            boundary: None,
        };
        self.topics.insert(name, Arc::new(topic));
        Ok(())
    }

    fn rewind_steps(&mut self, steps: &[Step]) {
        self.get_progress_mut().completed_steps.retain(|step| !steps.contains(step));
        self.current_step.take_if(|step| steps.contains(step));
    }

    fn start_step(&mut self, step: Step, time_ms: i64) {
        let period = Period { start_ms: time_ms, end_ms: None };
        if self.current_step.replace(step) != Some(step) {
            self.timeline.steps.push((self.operation, step, period));
        }
        self.applications.apply_step_start(self.operation, step);
        if step == Step::StopProducers && !self.is_paused() {
            self.timeline.pauses.push(period);
        }
    }

    fn complete_step(&mut self, step: Step, time_ms: i64) {
        self.current_step = None;
        self.get_progress_mut().completed_steps.insert(step);
        if let Some((.., period)) = self.timeline.steps.last_mut() {
            period.end_ms = Some(time_ms);
        }
        self.applications.apply_step_completion(self.operation, step);
        match step {
            Step::StartProducers => self.end_pause(time_ms),
            Step::Drain => {
                for topic in self.topics.values_mut().map(Arc::make_mut) {
                    topic.groups.names_at_drain = topic.groups.names.clone();
                }
            }
            _ => {}
        }
    }

    fn complete_abort(&mut self, time_ms: i64) {
        if self.operation == Operation::Rollback {
            (self.operation, self.applications) = (Operation::Forward, self.applications_before_rollback);
        } else {
            self.applications = Applications::default();
            self.topics.values_mut().for_each(|topic| Arc::make_mut(topic).groups.translations.clear());
        }
        self.is_aborting_pause = false;
        if let Some(period) = self.timeline.aborts.last_mut() {
            period.end_ms = Some(time_ms);
        }
        if !self.applications.producers.is_stopped {
            self.end_pause(time_ms);
        }
    }

    fn end_pause(&mut self, time_ms: i64) {
        if let Some(pause) = self.timeline.pauses.last_mut() {
            pause.end_ms.get_or_insert(time_ms);
        }
    }
}

impl TopicState {
    fn get_instance_mut(&mut self, role: Role) -> Result<&mut TopicInstance, InvalidEvent> {
        self.resources.instances.get_mut(&role).ok_or_else(|| InvalidEvent(format!("no topic has the role {role:?}")))
    }

    fn apply_event(&mut self, event: TopicEvent, operation: Operation) -> Result<(), InvalidEvent> {
        match event {
            TopicEvent::Added { .. } => unreachable!("`apply_topic_event` handles it"),
            TopicEvent::QuietDerived { milliseconds } => self.derived_quiet = Some(Duration::from_millis(milliseconds)),
            TopicEvent::ConfigsPlanned(plan) => self.config_plan = plan.into(),
            TopicEvent::RollbackModeChosen(mode) => {
                let is_valid = operation == Operation::Rollback && self.rollback_mode.is_none_or(|old| old == mode);
                require(is_valid, || format!("the rollback mode changes to {mode:?}"))?;
                self.rollback_mode = Some(mode);
            }
            TopicEvent::BoundaryMeasured(counts) => self.boundary = Some(counts),

            TopicEvent::Creating { role, spec, unfence_changes } => {
                require(self.get_topic_id(role).is_none(), || format!("a second topic gets the role {role:?}"))?;
                let instance = TopicInstance { requested_spec: Some(spec), unfence_changes, ..Default::default() };
                self.resources.instances.insert(role, instance);
                self.resources.created_roles.insert(role);
            }
            TopicEvent::Created { role, id } => self.get_instance_mut(role)?.id = Some(id),
            TopicEvent::ConflictFound { id } => self.add_conflicting_topic(id),
            // The first wins, so that a fence is never saved as the config that removes it.
            TopicEvent::Fencing { role, unfence_changes } => {
                self.get_instance_mut(role)?.unfence_changes.get_or_insert(unfence_changes);
            }
            TopicEvent::FencingByAcl { role, fence } => {
                self.resources.acl_fences.entry(role).or_insert(fence);
            }
            TopicEvent::FinalOffsetsRead { role, offsets } => {
                if role == Role::Source {
                    self.source_final_offsets = Some(offsets.clone());
                }
                self.get_instance_mut(role)?.final_offsets = Some(offsets);
            }
            TopicEvent::Opening(role) => self.get_instance_mut(role)?.is_opened = true,
            TopicEvent::Unfenced(role) => {
                self.resources.acl_fences.remove(&role);
                if let Some(instance) = self.resources.instances.get_mut(&role) {
                    (instance.unfence_changes, instance.final_offsets) = (None, None);
                }
            }
            TopicEvent::Deleting(role) => self.get_instance_mut(role)?.is_deleting = true,
            TopicEvent::DeleteCancelled(role) => self.get_instance_mut(role)?.is_deleting = false,
            TopicEvent::Removed(role) => self.remove_instance(role),
            TopicEvent::Forwarding { role, broker_id } => {
                self.resources.in_doubt_request = Some(InDoubtRequest { role, broker_id });
            }
            TopicEvent::ForwardingResolved => self.resources.in_doubt_request = None,
            TopicEvent::GrantingAcls(acls) => self.resources.granted_acls.extend(acls),

            TopicEvent::CheckpointSaved { phase, checkpoint } => {
                self.checkpoints.entry(phase).or_default().push(Arc::new(checkpoint));
            }
            // The history restarts from the same offsets, so that records that have since expired are counted.
            TopicEvent::CopyReset(phase) => {
                self.checkpoints.entry(phase).or_default().truncate(usize::from(phase == CopyPhase::History));
            }

            TopicEvent::GroupsFound(names) => self.groups.names.extend(names),
            TopicEvent::StandaloneGroupsFound(names) => self.groups.standalone_names.extend(names),
            TopicEvent::OffsetsTranslated { group, offsets, redelivered_record_count, skipped_record_count } => {
                let metadata = Default::default();
                let translation =
                    TranslatedOffsets { offsets, redelivered_record_count, skipped_record_count, metadata };
                self.groups.translations.insert((operation, group), Arc::new(translation));
            }
            TopicEvent::CommitMetadataSaved { group, metadata } => {
                Arc::make_mut(self.groups.translations.entry((operation, group)).or_default())
                    .metadata
                    .extend(metadata);
            }
            TopicEvent::DuplicatesCounted { group, role, record_count } => {
                let count = self.groups.duplicate_counts.entry((group, role)).or_default();
                *count = record_count.max(*count);
            }
            TopicEvent::SourceLagsMeasured(lags) => self.groups.source_lags = lags,
        }
        Ok(())
    }

    fn remove_instance(&mut self, role: Role) {
        match self.resources.instances.remove(&role).map(|instance| instance.id) {
            Some(Some(id)) => self.resources.deleted_ids.push(id),
            // The create did not take effect.
            Some(None) => drop(self.resources.created_roles.remove(&role)),
            None => {}
        }
        if role == Role::Conflicting {
            self.checkpoints.remove(&CopyPhase::Backup);
        }
    }

    /// The name must be created again, so the tool's own topic of that name and the copy into it no longer count.
    fn add_conflicting_topic(&mut self, id: TopicId) {
        let mut conflicting = TopicInstance { id: Some(id), ..TopicInstance::default() };
        for (role, phase) in [(Role::Target, CopyPhase::Restore), (Role::Rebuilt, CopyPhase::Rollback)] {
            let instance = self.resources.instances.remove(&role);
            let checkpoint = self.checkpoints.remove(&phase).and_then(|mut checkpoints| checkpoints.pop());
            if let Some(instance) = instance.filter(|instance| instance.id == conflicting.id) {
                conflicting = TopicInstance { copied_by: checkpoint.map(|checkpoint| (phase, checkpoint)), ..instance };
            }
        }
        self.resources.instances.insert(Role::Conflicting, conflicting);
        self.checkpoints.remove(&CopyPhase::Backup);
    }
}
