//! From a command to a run: read the journal, preview, and only then claim the migration.

use std::sync::Arc;

use super::drift::describe_drift;
use super::takeover::{require_no_concurrent_rollback, wait_for_lease};
use super::{OperationStart, Preview, Status, apply, find_migration, finish, rollback};
use crate::applications::hooks::HookRunner;
use crate::error::{CommandError, ErrorClass, ErrorCode};
use crate::format::format_plural;
use crate::journal;
use crate::kafka::Cluster;
use crate::migration::executor::Executor;
use crate::migration::model::{Event, Journal, JournalProjection, MigrationState, Operation, Step, TopicEvent};
use crate::migration::planner::{Names, plan_resume, require_matching_plans};
use crate::migration::queries::overlaps::find_overlap;
use crate::migration::steps::rehearsal::RehearsalInput;
use crate::migration::steps::{ExecutionContext, Progress, ProgressListener, RunOptions, TopicContext};
use crate::plan::PlanSet;

/// What a command uses outside this process. The simulator replaces each.
#[derive(Clone, Copy)]
pub struct Services<'a> {
    pub cluster: &'a Cluster,
    pub hooks: &'a dyn HookRunner,
    pub listener: &'a dyn ProgressListener,
}

pub enum Prepared<'a> {
    Ready(Box<PreparedOperation<'a>>),
    NothingToDo(Vec<Status>),
}

/// An operation as it would run now. Preparing one changes nothing.
pub struct PreparedOperation<'a> {
    operation: Operation,
    plans: &'a PlanSet,
    services: Services<'a>,
    journal: Journal,
    /// The claim fails if the journal has changed since.
    projection: JournalProjection,
    preempts_runner: bool,
    start_events: Vec<Event>,
    rehearsal_inputs: Vec<RehearsalInput>,
    pub previews: Vec<Preview>,
}

pub struct RunOutcome {
    pub statuses: Vec<Status>,
    pub error: Option<CommandError>,
}

impl<'a> PreparedOperation<'a> {
    /// Without `options` it is a dry run. With them, it first waits to learn whether another runner holds the lease.
    pub async fn prepare(
        operation: Operation,
        plans: &'a PlanSet,
        services: Services<'a>,
        mut journal: Journal,
        options: Option<&RunOptions>,
    ) -> Result<Prepared<'a>, CommandError> {
        let cluster = services.cluster;
        let initial_projection = journal.get_projection(plans.journal_key());
        let preempts_runner = match options {
            Some(options) => wait_for_lease(plans, cluster, &mut journal, options, services.listener).await?,
            None => false,
        };
        let projection = journal.get_projection(plans.journal_key());
        if operation == Operation::Forward {
            require_no_concurrent_rollback(&initial_projection, &projection)?;
        }
        let state = find_migration(&projection, plans);
        if let Some(state) = state.filter(|state| !state.is_over()) {
            require_matching_plans(state, plans, operation)?;
        }
        let start = match operation {
            Operation::Forward => apply::prepare_apply(plans, services, &journal, state).await,
            Operation::Rollback => rollback::prepare_rollback(plans, cluster, state).await,
            Operation::Finish => finish::prepare_finish(plans, cluster, state).await,
        };
        let is_runnable =
            matches!(&start, Ok(Some(start)) if start.previews.iter().all(|preview| preview.blockers.is_empty()));
        if options.is_some() && !is_runnable {
            // The cause may be another runner's work in progress.
            journal.refresh().await?;
            let current = journal.get_projection(plans.journal_key());
            match current.holder {
                _ if current.last_offset == projection.last_offset => {}
                Some(holder) => return Err(journal::Error::LeaseHeld(holder.process.to_string()).into()),
                None if matches!(start, Ok(None)) => {}
                None => return Err(journal::Error::ClaimLost("another runner".into()).into()),
            }
        }
        let Some(OperationStart { events: start_events, previews, rehearsal_inputs }) = start? else {
            let mut statuses = Status::from_journal(&projection, plans, cluster);
            for (status, plan) in statuses.iter_mut().zip(plans.iter()) {
                let drift =
                    describe_drift(cluster, plan, state.and_then(|state| state.get_topic_view(&plan.topic))).await;
                status.drift = drift.unwrap_or_else(|error| Some(format!("unknown: {error}")));
            }
            return Ok(Prepared::NothingToDo(statuses));
        };
        let previews = previews.into_iter().map(|preview| preview.with_cluster(cluster)).collect();
        let prepared = Self {
            operation,
            plans,
            services,
            journal,
            projection,
            preempts_runner,
            start_events,
            rehearsal_inputs,
            previews,
        };
        Ok(Prepared::Ready(Box::new(prepared)))
    }

    /// Fails if a blocker, or `options`, forbid the run.
    pub fn validate_options(&self, options: &RunOptions) -> Result<(), CommandError> {
        let blockers = Vec::from_iter(self.previews.iter().flat_map(|preview| &preview.blockers));
        if let Some(first) = blockers.first() {
            let messages = Vec::from_iter(blockers.iter().map(|blocker| blocker.message.as_str()));
            let remedy = match self.operation {
                _ if blockers.len() == 1 => &first.remedy,
                Operation::Forward => "`cutover plan` gives the remedy for each",
                _ => "the same command with `--dry-run` gives the remedy for each",
            };
            return Err(CommandError::refused(first.code, messages.join("\n")).with_next(remedy));
        }
        let steps = &self.previews[0].steps;
        let mut named_steps = options.until.iter().chain(&options.done_steps);
        if let Some(step) = named_steps.find(|&&name| steps.iter().all(|step| step.name != name)) {
            return Err(CommandError::usage(
                ErrorCode::NoSuchStep,
                format!("`{step}` is not one of this migration's steps"),
            )
            .with_next("`cutover plan` lists them"));
        }
        if let Some(step) = steps.iter().find(|step| step.done && Some(step.name) == options.until) {
            return Err(CommandError::refused(
                ErrorCode::PastUntil,
                format!("`{}` is done, so the run cannot stop before it", step.name),
            )
            .with_next("specify a later step, or omit `--until` to run to the end"));
        }
        let mut remaining = steps.iter().filter(|step| !step.done).take_while(|step| Some(step.name) != options.until);
        match remaining.find(|step| step.manual && step.in_pause) {
            Some(step) if !options.is_attended && !self.previews[0].writes_blocked => {
                let message = format!(
                    "`{}` has no hook, so the run would exit there with writes blocked and no operator present",
                    step.name
                );
                Err(CommandError::refused(ErrorCode::ManualStepInPause, message).with_next(
                    "add the hook to the plan, run this on a terminal, or pass `--manual` if a script continues from there",
                ))
            }
            _ => Ok(()),
        }
    }

    /// `interrupt` resolves when the process receives a signal. It is first polled once the lease is held.
    pub async fn run(
        self,
        mut options: RunOptions,
        interrupt: impl Future<Output = CommandError>,
    ) -> Result<RunOutcome, CommandError> {
        let Self {
            operation,
            plans,
            services,
            mut journal,
            projection,
            preempts_runner,
            start_events,
            rehearsal_inputs,
            previews,
        } = self;
        let Services { cluster, hooks, listener } = services;
        let is_new = matches!(start_events.first(), Some(Event::MigrationStarted));
        let resumed = projection.state.current.as_ref().filter(|_| !is_new);
        // The cluster shows whether applications have stopped. For other steps there is only the operator's
        // confirmation, which counts only at the step that was waiting for it.
        let waiting_step = resumed.filter(|state| state.operation == operation).and_then(|state| state.current_step);
        options
            .done_steps
            .retain(|&step| Some(step) == waiting_step || matches!(step, Step::StopProducers | Step::StopConsumers));

        if is_new {
            journal.create_topic(get_max_replication_factor(plans, &start_events)).await?;
        }
        let lease = journal.claim_lease(plans.journal_key(), &projection).await?;
        let get_names = |plan| Names::new(plan, resumed.map(|state: &Arc<MigrationState>| &*state.topics[&plan.topic]));
        let execution =
            ExecutionContext::new(plans, get_names(plans.shared()), &options, cluster, hooks, listener, lease);
        let topics = Vec::from_iter(plans.iter().map(|plan| TopicContext::new(&execution, plan, get_names(plan))));
        let topics = Vec::from_iter(&topics);
        if let done_count @ 1.. = previews[0].steps.iter().filter(|step| step.done).count() {
            let steps = format_plural(done_count as u64, "step");
            listener.report_progress(Progress::Note(format!("resuming an earlier run, with {steps} done")));
        }
        let opening = async {
            let resume_events = resumed.map(|state| plan_resume(state, preempts_runner)).unwrap_or_default();
            if matches!(start_events.first(), Some(Event::RollbackStarted)) {
                execution.journal.append_events(resume_events).await?;
                return rollback::start_rollback(&topics, start_events).await;
            }
            execution.journal.append_events(resume_events.into_iter().chain(start_events)).await?;
            verify_no_overlap(&execution).await
        };
        let result = Executor { execution: &execution, topics: &topics, rehearsal_inputs: &rehearsal_inputs }
            .run_operation(opening, interrupt)
            .await;
        // A runner that was suspended may have failed only because of its successor's changes.
        if result.is_err() && execution.journal.lease.is_lost() {
            return Err(explain_lost_lease(&execution, &topics).await);
        }
        let history = execution.journal.lease.read_state(Clone::clone);
        let statuses = match &history.current {
            // Even if the plan now names another partitioner.
            Some(state) if result.is_ok() => Status::from_state(state, plans, cluster, None),
            _ => Status::from_journal(&JournalProjection::from_state(history), plans, cluster),
        };
        let arguments = cluster.config().format_plan_arguments(&plans.shared().path);
        Ok(RunOutcome {
            error: result.err().map(|error| add_next_commands(error, &statuses, &arguments, operation)),
            statuses,
        })
    }
}

fn get_max_replication_factor(plans: &PlanSet, start_events: &[Event]) -> u16 {
    let of_sources = start_events.iter().filter_map(|event| match event {
        Event::Topic { event: TopicEvent::Added { source, .. }, .. } => Some(source.replication_factor),
        _ => None,
    });
    of_sources.chain(plans.iter().filter_map(|plan| Some(plan.target.replication_factor?.get()))).max().unwrap_or(1)
}

/// Two plans that share a topic can pass their dry runs at once. Each then sees the other's start in the journal.
async fn verify_no_overlap(execution: &ExecutionContext<'_>) -> Result<(), CommandError> {
    let state = execution.journal.get_state();
    if !state.is_before_application_changes() {
        return Ok(());
    }
    let others = execution.journal.lease.load_related_states().await?;
    find_overlap(execution.plans, Some(&state), &others).map_or(Ok(()), Err)
}

/// If the journal was deleted, this process has the only record of the migration's state, so the error prints it.
async fn explain_lost_lease(execution: &ExecutionContext<'_>, topics: &[&TopicContext<'_>]) -> CommandError {
    let error = CommandError::from(execution.journal.lease.wait_for_loss().await);
    let state = execution.journal.lease.read_state(|history| history.current.clone());
    let Some(state) = state.filter(|_| error.code == ErrorCode::JournalDeleted) else { return error };
    let statuses = Status::from_state(&state, execution.plans, execution.cluster, None);
    let mut next = String::from(
        "delete no topic. Follow \"A deleted journal\" in docs/journal.md; `cutover plan` names any staging topic, and prints the plan that restores from it.",
    );
    for (topic, status) in topics.iter().filter_map(|topic| state.topics.get(&topic.plan.topic)).zip(&statuses) {
        let partitions = format_plural(topic.source.partitions.get().into(), "partition");
        let configs = String::from_iter(topic.source.configs.iter().map(|(key, value)| format!("\n  {key}={value}")));
        next += &format!(
            "\n`{}` had {partitions} and these configs:{}",
            topic.name,
            if configs.is_empty() { " none" } else { &configs }
        );
        next.extend(status.unfence_command.iter().map(|command| format!("\nthis removes the fence:\n  {command}")));
    }
    error.with_state(Status::join_summaries(&statuses)).with_next(next)
}

/// Makes every failure give the state of the topics, and the command to run next.
fn add_next_commands(
    mut error: CommandError,
    statuses: &[Status],
    arguments: &str,
    operation: Operation,
) -> CommandError {
    let status = &statuses[0];
    error.state.get_or_insert_with(|| Status::join_summaries(statuses));
    if let (ErrorClass::Waiting, Some(step)) = (error.class, status.step) {
        return error.with_next(format!("when that is done, run the same command again with `--done {step}`"));
    }
    let mut lines = Vec::from_iter(error.next.take());
    lines.push(if status.writes_blocked { "to end the pause, continue with:" } else { "to try again:" }.into());
    lines.push(format!(" cutover {} {arguments}", operation.command_name()));
    match (operation, &status.undo, &status.next) {
        (Operation::Forward, Some(undo), _) => lines.push(format!("or undo the migration with:\n {undo}")),
        // The rollback was aborted.
        (Operation::Rollback, Some(_), Some(next)) => lines.push(format!("or continue the migration with:\n {next}")),
        _ => {}
    }
    if statuses.iter().any(|status| status.unfence_command.is_some()) {
        lines.push("`cutover status` also gives Kafka's own command to remove the fence".into());
    }
    error.with_next(lines.join("\n"))
}
