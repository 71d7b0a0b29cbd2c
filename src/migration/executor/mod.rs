//! Runs the planner's steps in order, journals each, and ends a run safely after a failure or a signal.

mod abort_pause;

use std::cell::Cell;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::Instant;

use super::model::{Event, Operation, Step, StopReason};
use super::planner::{
    describe_hook_task, describe_step, is_between_delete_and_create, list_steps, plan_rewind, plan_step,
};
use super::steps::rehearsal::{RehearsalInput, clean_up_rehearsal, rehearse_migration};
use super::steps::shared::irreversible;
use super::steps::{self, ExecutionContext, Progress, StepOutcome, TopicContext, reach_fault_point};
use crate::applications::canary::Canary;
use crate::error::{CommandError, ErrorClass, ErrorCode};
use crate::format::{format_duration, format_plural};

/// For the last journal records and the canary's deletion. Neither is needed for safety.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(10);

const RECOVERY_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub struct Executor<'a> {
    pub execution: &'a ExecutionContext<'a>,
    pub topics: &'a [&'a TopicContext<'a>],
    /// One for each topic, or none if the dry run did not run.
    pub rehearsal_inputs: &'a [RehearsalInput],
}

impl Executor<'_> {
    /// `opening` journals the start or the resumption of the operation. `interrupt` resolves on a signal.
    pub async fn run_operation(
        &self,
        opening: impl Future<Output = Result<(), CommandError>>,
        interrupt: impl Future<Output = CommandError>,
    ) -> Result<(), CommandError> {
        let lease = &self.execution.journal.lease;
        // The first poll installs the signal handlers. They stay, so a second signal cannot interrupt an abort.
        let mut interrupt = std::pin::pin!(interrupt);
        let opened = match interrupt.as_mut().now_or_never() {
            Some(error) => Err(error),
            None => opening.await,
        };
        if opened.is_err() {
            self.clean_up(None, true).await;
            return opened;
        }
        let is_rehearsing = Cell::new(!self.rehearsal_inputs.is_empty());
        let run = async {
            if is_rehearsing.get() {
                rehearse_migration(self.topics, self.rehearsal_inputs).await?;
                is_rehearsing.set(false);
            }
            self.run_steps_until_recreated().await
        };
        let result = tokio::select! {
            biased;
            error = lease.wait_for_loss() => Err(error.into()),
            error = interrupt => Err(error),
            result = run => result,
            error = self.wait_for_max_pause() => Err(error),
        };
        // A cancelled copy must stop writing before anything else is done.
        self.topics.iter().for_each(|topic| drop(topic.copier.take()));
        let (stop_reason, result) = match result {
            Ok(until) => (until.map(|step| StopReason::Waiting { step, is_manual: false }), Ok(())),
            Err(error) if lease.is_lost() => return Err(error),
            Err(error) => {
                let (stop_reason, error) = self.handle_failure(error).await;
                (Some(stop_reason), Err(error))
            }
        };
        self.clean_up(stop_reason, is_rehearsing.get()).await;
        result
    }

    /// Between `delete` and the end of `create` there is no topic, and an exit would only leave writes blocked. So a
    /// transient failure there, such as a broker that is down, is waited for.
    async fn run_steps_until_recreated(&self) -> Result<Option<Step>, CommandError> {
        let mut result = self.run_steps().await;
        while let Err(error) = &result
            && error.is_transient
            && is_between_delete_and_create(&self.execution.journal.get_state())
        {
            self.execution.waits.report_wait(format!("the cluster to recover: {}", error.message));
            tokio::time::sleep(RECOVERY_POLL_INTERVAL).await;
            result = async {
                self.execution.journal.flush().await?;
                self.run_steps().await
            }
            .await;
        }
        result
    }

    /// Returns the step that `--until` stopped before, if any.
    async fn run_steps(&self) -> Result<Option<Step>, CommandError> {
        let ExecutionContext { journal, plans, options, .. } = self.execution;
        // The abort is completed where no signal can interrupt it, and a new pause gets a new dry run.
        if journal.get_state().is_aborting_pause {
            let message = "the last run ended while it was aborting the pause, so this one only completes the abort";
            return Err(CommandError::failed(ErrorCode::GaveBack, message));
        }
        if !journal.get_state().timeline.steps.is_empty() || journal.get_state().may_have_scratch_topics {
            irreversible::wait_for_forwarded_requests(self.topics).await?;
        }
        for step_number in 1.. {
            // One record has a step's completion and the next one's start, which saves a round trip.
            let state = journal.get_pending_state()?;
            let planned_steps = list_steps(&state, plans.shared());
            let next = planned_steps.iter().copied().enumerate().find(|&(_, step)| !state.is_completed(step));
            let total =
                (state.operation != Operation::Rollback || state.has_rollback_mode()).then_some(planned_steps.len());
            journal
                .defer_events((state.planned_steps() != planned_steps).then_some(Event::StepsPlanned(planned_steps)));
            let Some((index, name)) = next else {
                // No later command would delete the scratch topics of a rehearsal that was interrupted.
                match clean_up_rehearsal(self.topics).await {
                    Err(error) if error.class != ErrorClass::Refused => return Err(error),
                    _ => {}
                }
                return self.append_progress([Event::OperationEnded]).await.map(|()| None);
            };
            if options.until == Some(name) {
                return self.append_progress([]).await.map(|()| Some(name));
            }
            let step = plan_step(&state, name);
            let topics =
                Vec::from_iter(self.topics.iter().copied().filter(|topic| step.topics.contains(&topic.plan.topic)));
            if let Some(preparation) = step.preparation {
                self.append_progress([]).await?;
                steps::prepare_step(preparation, &topics).await?;
            }
            self.append_progress([Event::StepStarted(name)]).await?;
            reach_fault_point("before", name, step_number);

            let description = describe_step_for_all(name, &topics);
            self.report_progress(Progress::StepStarted { step: name, number: index + 1, total, description });
            let start = Instant::now();
            self.execution.waits.clear();
            self.topics.iter().for_each(|topic| topic.waits.clear());
            let outcome = steps::run_step(&step, &topics).await?;
            match outcome {
                StepOutcome::Done => {
                    reach_fault_point("after", name, step_number);
                    journal.defer_events([Event::StepCompleted(name)]);
                    self.report_progress(Progress::StepCompleted { duration: start.elapsed() });
                }
                StepOutcome::Rewind { cause, mut events } => {
                    events.push(plan_rewind(&journal.get_state(), cause));
                    journal.append_events(events).await?;
                    reach_fault_point("after", name, step_number);
                }
            }
        }
        unreachable!("the range has no end")
    }

    async fn append_progress(&self, events: impl IntoIterator<Item = Event>) -> Result<(), CommandError> {
        self.execution.journal.append_events(events).await?;
        self.report_progress(Progress::WritesBlocked(self.execution.journal.get_state().is_paused()));
        Ok(())
    }

    fn report_progress(&self, progress: Progress) {
        self.execution.listener.report_progress(progress);
    }

    /// Resolves once the pause has exceeded `max_pause` while it can still be aborted.
    async fn wait_for_max_pause(&self) -> CommandError {
        let (journal, limit) = (&self.execution.journal, self.execution.plans.shared().limits.max_pause);
        loop {
            let state = journal.get_state();
            // A rollback cannot abort a pause that it did not start.
            let is_inherited =
                state.operation == Operation::Rollback && state.applications_before_rollback.producers.is_stopped;
            let start_ms = state
                .get_pause_start_ms()
                .filter(|_| state.can_abort_pause() && !state.is_aborting_pause && !is_inherited);
            let Some(start_ms) = start_ms else {
                journal.wait_for_write().await;
                continue;
            };
            let elapsed = Duration::from_millis((journal.lease.get_broker_time_ms() - start_ms).max(0) as u64);
            if elapsed < limit {
                tokio::time::sleep(limit - elapsed).await;
                continue;
            }
            let mut trackers = self.topics.iter().map(|topic| &topic.waits).chain([&self.execution.waits]);
            let context = match (trackers.find_map(|waits| waits.get_description()), state.current_step) {
                (Some(description), _) => format!(" while waiting for {description}"),
                (None, Some(step)) => format!(" at `{step}`"),
                (None, None) => String::new(),
            };
            let message = format!("the pause exceeded `max_pause` ({}){context}", format_duration(limit));
            return CommandError::failed(ErrorCode::MaxPause, message);
        }
    }

    /// Aborts the pause if that is still possible, and adds the outcome to `error`.
    async fn handle_failure(&self, mut error: CommandError) -> (StopReason, CommandError) {
        let stop_reason = match (error.class, self.execution.journal.get_state().current_step) {
            (ErrorClass::Waiting, Some(step)) => return (StopReason::Waiting { step, is_manual: true }, error),
            (ErrorClass::Interrupted, _) => StopReason::Interrupted,
            // Later lines are a hook's output, which may contain anything.
            _ => StopReason::Failed {
                code: error.code.to_string(),
                message: error.message.lines().next().unwrap_or_default().into(),
            },
        };
        // Skip `abort_pause`: it needs the same unreachable broker.
        if error.code == ErrorCode::BrokerMayBeFrozen {
            return (stop_reason, error);
        }
        match abort_pause::abort_if_possible(self.topics).await {
            Ok(Some(state)) => error.state = Some(state),
            Ok(None) => {}
            Err(abort_error) => error.message += &format!("\nAborting the pause failed too: {}", abort_error.message),
        }
        (stop_reason, error)
    }

    /// With `cancels`, a migration that has not started a step is forgotten, so that its plan can be changed freely.
    async fn clean_up(&self, stop_reason: Option<StopReason>, cancels: bool) {
        let (journal, canary) = (&self.execution.journal, &self.execution.shared_names.canary);
        let _ = tokio::time::timeout(CLEANUP_TIMEOUT, async {
            if let Some(reason) = stop_reason {
                self.append_progress([Event::RunStopped(reason)]).await?;
            }
            if !journal.has_migration() {
                return Ok(journal.lease.release().await?);
            }
            if journal.get_state().may_have_scratch_topics && clean_up_rehearsal(self.topics).await.is_ok() {
                journal.flush().await?;
            }
            let result = Canary::remove(self.execution.authorize_change().await?, canary).await;
            if let Some(error) = result.err().filter(|error| !error.is_denied()) {
                self.report_progress(Progress::Note(format!("the empty topic `{canary}` was not deleted: {error}")));
            }
            if cancels && journal.get_state().can_cancel() {
                journal.cancel_migration().await?;
            }
            Ok::<_, CommandError>(journal.lease.release().await?)
        })
        .await;
    }
}

fn describe_step_for_all(step: Step, topics: &[&TopicContext<'_>]) -> String {
    let state = topics[0].get_state();
    if step.hook().is_some() {
        return describe_hook_task(step, &state.migration, &Vec::from_iter(topics.iter().map(|topic| &topic.names)));
    }
    let description = describe_step(step, &state, topics[0].plan, &topics[0].names);
    match topics.len() as u64 - 1 {
        0 => description,
        other_count => format!("{description}; likewise for {}", format_plural(other_count, "other topic")),
    }
}
