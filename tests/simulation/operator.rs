//! The simulated operator: runs commands until the migration is over, and does what each error says.

use std::time::Duration;

use futures::StreamExt;
use futures::channel::{mpsc, oneshot};
use serde_json::Value;
use topic_cutover::test_api::PlanSet;

use crate::cluster::BrokerState;
use crate::commands::{self, Command, Failure, Operation};
use crate::engine::{Process, ProcessState, World, trace, with_world};
use crate::faults::OperatorEvent;
use crate::scenario::Scenario;

/// How many commands may fail after the last fault has ended. Each external change can need a remedy of its own.
const MAX_FAILURE_COUNT: u32 = 10;
/// Findings that only inform: accepting one waives no promise that the checker verifies.
const INFORMATIONAL_CODES: [&str; 2] = ["compacted-not-copied", "keys-reordered"];

/// The refusals that a config restriction can cause.
const RESTRICTION_CODES: [&str; 7] = [
    "config-not-kept",
    "copy-back-refused",
    "create-refused",
    "fence-leaks",
    "fence-refused",
    "no-canary",
    "rehearsal-failed",
];

/// What the operator knows when the migration is over.
pub struct OperatorSummary {
    /// `cutover report --json`, for each topic.
    pub reports: Vec<Value>,
    /// The codes that the operator has added under `accept`.
    pub accepted: Vec<&'static str>,
    /// How many requests of dry runs could have changed the cluster.
    pub dry_run_write_count: u64,
}

pub struct Operator {
    scenario: Scenario,
    plans: PlanSet,
    operation: Operation,
    accepted: Vec<&'static str>,
    events: mpsc::UnboundedReceiver<OperatorEvent>,
    host: u32,
    /// Whether the next command has `--take-over`, and its `--dead-broker` values.
    take_over: bool,
    dead_brokers: Vec<i32>,
    /// Whether `rollback` has succeeded, or was refused for good.
    is_direction_final: bool,
    dry_run_write_count: u64,
}

impl Operator {
    pub fn new(scenario: Scenario, first_operation: Operation) -> Self {
        let (sender, events) = mpsc::unbounded();
        with_world(|world| world.faults.operator_events = Some(sender));
        Self {
            plans: commands::parse_plans(&scenario.format_plans(&[])),
            scenario,
            operation: first_operation,
            accepted: Vec::new(),
            events,
            host: 0,
            take_over: false,
            dead_brokers: Vec::new(),
            is_direction_final: false,
            dry_run_write_count: 0,
        }
    }

    /// `None` if the product refuses the plan, for a config restriction or an external change. The error says why the migration did not converge.
    pub async fn complete_migration(mut self) -> Result<Option<OperatorSummary>, String> {
        let mut failure_count = 0;
        loop {
            let get_fault_state =
                || with_world(|world| (world.faults.injected_count, world.faults.end_ms <= world.now_ms));
            let (injected_count, is_healthy) = get_fault_state();
            let count_steps = || with_world(|world| world.faults.started_steps.len());
            let earlier_step_count = count_steps();
            let failure = match self.run_command().await {
                Ok(()) if self.operation == Operation::Finish => break,
                Ok(()) => {
                    self.select_operation_after_success();
                    continue;
                }
                Err(failure) => failure,
            };
            if self.is_refused_by_restriction(&failure) {
                // After an aborted pause, `apply` repeats its dry run, whose sample can differ.
                let is_first_attempt = earlier_step_count == 0 || injected_count == 0;
                if is_first_attempt || count_steps() > earlier_step_count {
                    return Ok(None);
                }
                self.operation = Operation::Rollback;
                continue;
            }
            // An external change has blocked the dry run for good.
            if count_steps() == 0 && failure_count >= 4 && with_world(|world| world.faults.effects.has_changes) {
                return Ok(None);
            }
            failure_count = if is_healthy && get_fault_state().0 == injected_count { failure_count + 1 } else { 0 };
            if failure_count > MAX_FAILURE_COUNT {
                return Err(format!("{:?} keeps failing with no fault: {failure:?}", self.operation));
            }
            if failure.code == "held" {
                wait_for_runners_to_exit().await;
            }
            let delay_ms = with_world(|world| {
                self.apply_remedy(world, &failure, failure_count);
                let remaining_ms = world.faults.end_ms.saturating_sub(world.now_ms);
                [0, 50, remaining_ms / 2, remaining_ms][world.rng.usize(..4)].max(u64::from(failure_count) * 100)
            });
            tokio::time::sleep(Duration::from_millis(delay_ms)).await;
        }
        with_world(|world| {
            world.faults.pending.clear();
            world.applications.producers.iter_mut().for_each(|producer| producer.unexpected_sends = None);
        });
        let remaining_ms = with_world(|world| world.faults.end_ms.saturating_sub(world.now_ms));
        tokio::time::sleep(Duration::from_millis(remaining_ms)).await;
        wait_for_runners_to_exit().await;
        let reports =
            commands::fetch_reports(self.plans).await.map_err(|failure| format!("`report` failed: {failure:?}"))?;
        Ok(Some(OperatorSummary { reports, accepted: self.accepted, dry_run_write_count: self.dry_run_write_count }))
    }

    fn is_refused_by_restriction(&self, failure: &Failure) -> bool {
        !self.scenario.config_restrictions.is_empty()
            && self.operation == Operation::Apply
            && RESTRICTION_CODES.contains(&failure.code)
    }

    fn select_operation_after_success(&mut self) {
        self.is_direction_final |= self.operation == Operation::Rollback;
        let is_rollback_due = std::mem::take(&mut self.scenario.has_late_rollback) && !self.is_direction_final;
        self.operation = if is_rollback_due { Operation::Rollback } else { Operation::Finish };
    }

    async fn run_command(&mut self) -> Result<(), Failure> {
        self.host += u32::from(with_world(|world| world.draw_chance(self.scenario.other_host_percent)));
        let command = Command {
            operation: self.operation,
            plans: self.plans.clone(),
            take_over: std::mem::take(&mut self.take_over),
            dead_brokers: std::mem::take(&mut self.dead_brokers),
            is_dry_run: false,
        };
        if self.scenario.has_dry_run {
            let (process, result) = commands::spawn_command(None, Command { is_dry_run: true, ..command.clone() });
            let _ = result.await;
            self.dry_run_write_count += with_world(|world| world.processes[process].write_request_count);
        }
        let (_, mut result) = commands::spawn_command(Some(self.host), command.clone());
        let mut second_runners = Vec::new();
        let result = loop {
            tokio::select! {
                biased;
                result = &mut result => break result.unwrap_or_else(|oneshot::Canceled| Err(Failure::new("killed"))),
                Some(event) = self.events.next() => match event {
                    OperatorEvent::RunnerFroze => break Err(Failure::new("frozen")),
                    OperatorEvent::SecondRunnerDue => {
                        let command = Command { take_over: false, ..command.clone() };
                        second_runners.push(commands::spawn_command(Some(self.host + 1), command).1);
                    }
                },
            }
        };
        futures::future::join_all(second_runners).await;
        with_world(|world| trace!(world, "{:?} ended with {result:?}", self.operation));
        result
    }

    fn accept_code(&mut self, code: &'static str) {
        if !self.accepted.contains(&code) {
            self.accepted.push(code);
            self.plans = commands::parse_plans(&self.scenario.format_plans(&self.accepted));
        }
    }

    /// A remedy that waives a promise is applied only if an external change justifies it.
    fn apply_remedy(&mut self, world: &mut World, failure: &Failure, failure_count: u32) {
        stop_unexpected_consumers(world);
        let (code, effects) = (failure.code, &world.faults.effects);
        let has_unexpected_records = world.applications.sent_records.iter().any(|record| record.is_unexpected);
        match code {
            _ if INFORMATIONAL_CODES.contains(&code) => self.accept_code(code),
            "may-be-frozen" => {
                for process in 0..world.processes.len() {
                    if world.processes[process].state == ProcessState::Frozen {
                        world.terminate_process(process);
                    }
                }
                self.take_over = true;
            }
            "broker-may-be-frozen" => {
                let brokers = (0..).zip(&world.cluster.brokers);
                self.dead_brokers =
                    brokers.filter(|(_, broker)| broker.state == BrokerState::Dead).map(|(id, _)| id).collect();
            }
            "rolling-back" | "not-cut-over" | "not-started" => {
                let named = [("cutover rollback", Operation::Rollback), ("cutover finish", Operation::Finish)];
                let named = named.into_iter().find(|(command, _)| failure.text.contains(command));
                self.operation = named.map_or(Operation::Apply, |(_, operation)| operation);
                self.is_direction_final &= code != "not-started";
            }
            "name-taken" if !effects.auto_created_logs.is_empty() => delete_auto_created_topics(world),
            "group-uncommitted" => {
                (0..world.applications.consumers.len()).for_each(|index| world.commit_all_positions(index))
            }
            "copy-back-refused" if !self.scenario.config_restrictions.is_empty() => {
                (self.operation, self.is_direction_final) = (Operation::Apply, true);
            }
            "too-late" => (self.operation, self.is_direction_final) = (Operation::Apply, true),
            "stray-producer" => stop_unexpected_producers(world),
            "broken-seal" if self.operation == Operation::Finish && has_unexpected_records => self.accept_code(code),
            "group-behind" if self.operation == Operation::Finish && has_unexpected_records => drain_old_names(world),
            "staging-damaged" if effects.has_staging_loss => self.accept_code(code),
            "keys-misplaced" | "split-keys" if !effects.added_partitions.is_empty() => self.accept_code(code),
            "copy-back-expires" if effects.has_changes => self.accept_code(code),
            "staging-lost" if effects.has_staging_loss => delete_named_sources(world, &failure.text),
            "settings-changed" => {
                revert_config_changes(world);
                self.remove_late_fences(world);
            }
            "already-fenced" => self.remove_late_fences(world),
            // The external change has made one direction impossible.
            _ if effects.has_changes && failure_count >= 2 && self.operation != Operation::Finish => {
                stop_unexpected_producers(world);
                self.switch_direction(failure);
            }
            _ if !self.is_direction_final && world.draw_chance(self.scenario.switch_percent) => {
                self.scenario.switch_percent /= 2;
                self.switch_direction(failure);
            }
            _ => {}
        }
    }

    /// Those that a broker forwarded when it returned to the cluster.
    fn remove_late_fences(&self, world: &mut World) {
        for name in world.faults.effects.late_changed_topics.clone() {
            world.remove_fence(&name);
            if self.scenario.list_topic_names().any(|(source, _)| name == *source) {
                let config = self.scenario.source_config.iter().map(|&(key, value)| (key, Some(value)));
                let _ = world.cluster.alter_config(&name, config, false);
            }
        }
    }

    /// An `apply` after a rollback that has ended would begin a new migration, so it needs the error's advice.
    fn switch_direction(&mut self, failure: &Failure) {
        let may_apply = self.operation == Operation::Rollback && failure.text.contains("cutover apply");
        self.operation = if may_apply { Operation::Apply } else { Operation::Rollback };
    }
}

fn stop_unexpected_producers(world: &mut World) {
    world.applications.producers.iter_mut().for_each(|producer| producer.unexpected_sends = None);
}

/// Only those on a new name. The operator has saved their records.
fn delete_auto_created_topics(world: &mut World) {
    stop_unexpected_producers(world);
    for topic in world.cluster.get_controller_image().topics.clone() {
        let is_source_name = world.applications.producers.iter().any(|producer| producer.source_name == topic.name);
        if !is_source_name && world.faults.effects.auto_created_logs.contains(&topic.log_index) {
            world.delete_topic_externally(&topic);
        }
    }
}

/// Those that `advice` says to delete. The operator has saved their records.
fn delete_named_sources(world: &mut World, advice: &str) {
    stop_unexpected_producers(world);
    for topic in world.cluster.get_controller_image().topics.clone() {
        if advice.contains(&format!("delete `{}`", topic.name)) {
            world.delete_topic_externally(&topic);
        }
    }
}

fn stop_unexpected_consumers(world: &mut World) {
    for index in 0..world.applications.consumers.len() {
        if world.applications.consumers[index].is_unexpected {
            world.stop_consumer(index);
        }
    }
}

fn revert_config_changes(world: &mut World) {
    for (name, key, previous) in world.faults.effects.config_changes.clone().iter().rev() {
        let _ = world.cluster.alter_config(name, [(*key, previous.as_deref())], false);
    }
}

/// The running groups read the old names too, up to their ends.
fn drain_old_names(world: &mut World) {
    let old_names = Vec::from_iter(world.applications.producers.iter().map(|producer| producer.source_name.clone()));
    for index in 0..world.applications.consumers.len() {
        let subscription = world.applications.consumers[index].subscription.clone();
        if !subscription.is_empty() {
            world.start_consumer(index, [&old_names[..], &subscription].concat());
            while world.poll_consumer(index) {}
            world.commit_all_positions(index);
            world.start_consumer(index, subscription);
        }
    }
}

/// Waits for at least a second, in which brokers catch up and transactions end.
async fn wait_for_runners_to_exit() {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let is_running = |process: &Process| process.host.is_some() && process.state != ProcessState::Exited;
        if !with_world(|world| world.processes.iter().any(is_running)) {
            return;
        }
    }
}
