//! Faults, and the points of a run at which they are injected.

mod external_changes;

use std::collections::VecDeque;

pub use external_changes::{ExternalChange, ExternalEffects, TopicRole};
use futures::channel::mpsc::UnboundedSender;
use kafka_protocol::messages::ApiKey;

use crate::cluster::BrokerState;
use crate::engine::{MessageFault, ProcessId, World, trace};

/// Faults form a sequence: the trigger of each is counted from the injection of the one before it.
#[derive(Clone, Debug)]
pub struct Fault {
    /// Its conditions are awaited in order.
    pub trigger: VecDeque<Condition>,
    pub actions: Vec<Action>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    /// A step of this name starts.
    Step(&'static str),
    /// This many steps start.
    StepCount(u32),
    /// A request of this API is about to be written.
    Request(ApiKey),
    /// Tasks of the product are polled this many times. Each poll ends at an await point.
    PollCount(u32),
    /// A task of the product is polled this long after the start of the run.
    Time { after_ms: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HookFailure {
    BeforeEffect,
    AfterEffect,
}

/// An action on a broker applies to the one that was last sent a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// SIGKILL, before or after the requests of the last poll are written.
    Kill {
        sends_requests: bool,
    },
    /// SIGINT. It kills a process that has not installed its handler, and a second one is ignored.
    Interrupt,
    /// With `is_replaced`, the operator starts another runner without waiting for this one.
    Freeze {
        duration_ms: u64,
        is_replaced: bool,
    },
    StartSecondRunner,
    FailNextHook(HookFailure),
    Message(MessageFault),
    MetadataLag {
        lag_ms: u64,
        duration_ms: u64,
    },
    /// One response from a broker that no barrier has covered, such as one that is rejoining. It is never generated.
    StaleConfigResponse,
    StallForwarding {
        duration_ms: u64,
    },
    /// Writes the requests of the last poll, so that a later action finds them in the broker.
    SendRequests,
    BrokerOutage {
        state: BrokerState,
        duration_ms: u64,
    },
    /// Between the broker and all runners.
    NetworkPartition {
        duration_ms: u64,
    },
    /// On the sources and the targets.
    StallReplication {
        duration_ms: u64,
    },
    External(ExternalChange),
}

pub enum OperatorEvent {
    RunnerFroze,
    SecondRunnerDue,
}

#[derive(Default)]
pub struct FaultInjector {
    pub pending: VecDeque<Fault>,
    pub injected_count: usize,
    /// When the last of the injected faults ends.
    pub end_ms: u64,
    pub next_hook_failure: Option<HookFailure>,
    pub operator_events: Option<UnboundedSender<OperatorEvent>>,
    pub effects: ExternalEffects,
    /// Every step that has started, in order.
    pub started_steps: Vec<String>,
    /// The process that started the last step.
    runner: Option<ProcessId>,
    last_broker: usize,
}

impl Fault {
    pub fn new<const N: usize>(trigger: [Condition; N], actions: impl Into<Vec<Action>>) -> Self {
        Self { trigger: trigger.into(), actions: actions.into() }
    }
}

impl FaultInjector {
    /// `is_met` may decrement a count.
    fn advance_trigger(&mut self, is_met: impl FnOnce(&mut Condition) -> bool) {
        if let Some(fault) = self.pending.front_mut() {
            fault.trigger.pop_front_if(is_met);
        }
    }

    pub fn observe_step(&mut self, process: ProcessId, step: String) {
        self.advance_trigger(|condition| match condition {
            Condition::Step(name) => *name == step,
            Condition::StepCount(count) => decrement_count(count),
            _ => false,
        });
        self.runner = Some(process);
        self.started_steps.push(step);
    }

    pub fn observe_request(&mut self, api_key: i16, broker: usize) {
        if self.pending.front().is_some_and(|fault| !fault.trigger.is_empty()) {
            self.last_broker = broker;
            self.advance_trigger(|condition| matches!(condition, Condition::Request(api) if *api as i16 == api_key));
        }
    }

    fn notify_operator(&self, event: OperatorEvent) {
        if let Some(events) = &self.operator_events {
            let _ = events.unbounded_send(event);
        }
    }
}

/// Returns whether `count` has reached zero.
fn decrement_count(count: &mut u32) -> bool {
    *count = count.saturating_sub(1);
    *count == 0
}

impl World {
    /// Called after each poll of a task of the product.
    pub fn inject_due_faults(&mut self, process: ProcessId) {
        self.faults.advance_trigger(|condition| match condition {
            Condition::PollCount(count) => decrement_count(count),
            Condition::Time { after_ms } => *after_ms <= self.now_ms,
            _ => false,
        });
        if let Some(fault) = self.faults.pending.pop_front_if(|fault| fault.trigger.is_empty()) {
            self.faults.injected_count += 1;
            fault.actions.into_iter().for_each(|action| self.apply_action(process, action));
        }
    }

    pub fn extend_fault_period(&mut self, duration_ms: u64) {
        self.faults.end_ms = self.faults.end_ms.max(self.now_ms + duration_ms);
    }

    fn apply_action(&mut self, process: ProcessId, action: Action) {
        let (broker, holds_lease) = (self.faults.last_broker, self.faults.runner == Some(process));
        trace!(self, "FAULT on process {process} or broker {broker}: {action:?}");
        self.extend_fault_period(action.get_duration_ms());
        match action {
            Action::Kill { sends_requests } => {
                if sends_requests {
                    self.flush_outbox(process);
                }
                self.terminate_process(process);
            }
            Action::Interrupt => match self.processes[process].signal.take() {
                Some(signal) => drop(signal.send(())),
                None if holds_lease => {}
                None => self.terminate_process(process),
            },
            // A command that froze before it read the journal would rightly begin a new attempt on waking.
            Action::Freeze { .. } | Action::StartSecondRunner if !holds_lease => {}
            Action::Freeze { duration_ms, is_replaced } => {
                self.freeze_process(process, duration_ms);
                if is_replaced {
                    self.faults.notify_operator(OperatorEvent::RunnerFroze);
                }
            }
            Action::StartSecondRunner => self.faults.notify_operator(OperatorEvent::SecondRunnerDue),
            Action::FailNextHook(failure) => self.faults.next_hook_failure = Some(failure),
            Action::Message(fault) => self.network.next_message_fault = Some(fault),
            Action::MetadataLag { lag_ms, duration_ms } => {
                let previous_lag_ms = std::mem::replace(&mut self.cluster.brokers[broker].metadata_lag_ms, lag_ms);
                self.schedule(duration_ms, move |world| {
                    let lag_ms = &mut world.cluster.brokers[broker].metadata_lag_ms;
                    *lag_ms = previous_lag_ms.min(*lag_ms);
                });
            }
            Action::StaleConfigResponse => self.cluster.has_stale_config_response = true,
            Action::StallForwarding { duration_ms } => self.stall_forwarding(broker, duration_ms),
            Action::SendRequests => self.flush_outbox(process),
            Action::BrokerOutage { state, duration_ms } => self.start_broker_outage(broker, state, duration_ms),
            Action::NetworkPartition { duration_ms } => {
                self.network.unreachable_until_ms[broker] = self.now_ms + duration_ms;
            }
            Action::StallReplication { duration_ms } => self.stall_replication(duration_ms),
            Action::External(change) => self.apply_external_change(change),
        }
    }

    fn stall_replication(&mut self, duration_ms: u64) {
        let names =
            self.applications.producers.iter().flat_map(|producer| [&producer.source_name, &producer.target_name]);
        for log_index in Vec::from_iter(names.filter_map(|name| Some(self.cluster.find_topic(name)?.log_index))) {
            let set_stalled = move |world: &mut World, is_stalled| {
                world.cluster.logs[log_index].iter_mut().for_each(|log| log.set_replication_stalled(is_stalled));
                world.cluster.has_log_changes = true;
            };
            set_stalled(self, true);
            self.schedule(duration_ms, move |world| set_stalled(world, false));
        }
        (0..self.applications.producers.len()).for_each(|topic_index| self.send_next_batch(topic_index));
    }
}

impl Action {
    fn get_duration_ms(self) -> u64 {
        match self {
            Self::MetadataLag { lag_ms, duration_ms } => lag_ms + duration_ms,
            Self::Freeze { duration_ms, .. }
            | Self::StallForwarding { duration_ms }
            | Self::BrokerOutage { duration_ms, .. }
            | Self::NetworkPartition { duration_ms }
            | Self::StallReplication { duration_ms }
            | Self::Message(MessageFault::DelayRequest(duration_ms) | MessageFault::DelayResponse(duration_ms)) => {
                duration_ms
            }
            _ => 0,
        }
    }
}
