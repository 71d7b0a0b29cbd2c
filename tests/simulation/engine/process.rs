//! A simulated process: the product's `Runtime`, and the operations that kill, freeze and signal it.

use std::rc::{Rc, Weak};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::BoxFuture;
use tokio::runtime::EnterGuard;
use topic_cutover::test_api::{InMemoryCall, ProcessIdentity, Runtime};
use uuid::Uuid;

use super::world::Callback;
use super::{World, executor, trace, with_world};

/// An index into `World::processes`.
pub type ProcessId = usize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProcessState {
    Running,
    Frozen,
    Exited,
}

pub struct Process {
    pub state: ProcessState,
    /// `None` for the test's own process, which is not subject to faults.
    pub host: Option<u32>,
    /// The requests that changed the cluster or could have.
    pub write_request_count: u64,
    /// Delivers SIGINT.
    pub signal: Option<oneshot::Sender<()>>,
    /// Requests that are not yet written to their sockets, each with its connection index.
    pub(super) outbox: Vec<(usize, InMemoryCall)>,
    /// Timeouts that expired while the process was frozen.
    pub(super) on_resume: Vec<Callback>,
}

pub(super) struct SimulatedRuntime {
    pub process: ProcessId,
    this: Weak<Self>,
}

/// The process exits when its main future returns. The receiver is cancelled if the process is killed before that.
pub fn spawn_process<F: Future + 'static>(
    host: Option<u32>,
    create_main: impl FnOnce(ProcessId) -> F,
) -> (ProcessId, oneshot::Receiver<F::Output>) {
    let process = with_world(|world| {
        let (state, outbox, on_resume) = (ProcessState::Running, Vec::new(), Vec::new());
        world.processes.push(Process { state, host, write_request_count: 0, signal: None, outbox, on_resume });
        world.processes.len() - 1
    });
    let (sender, receiver) = oneshot::channel();
    let main = create_main(process).map(move |output| {
        let _ = sender.send(output);
        with_world(|world| world.terminate_process(process));
    });
    executor::spawn_task(Rc::new_cyclic(|this| SimulatedRuntime { process, this: this.clone() }), main.boxed_local());
    (process, receiver)
}

impl World {
    /// Injects the faults that are due, and then writes the requests that the poll produced.
    pub(super) fn finish_poll(&mut self, process: ProcessId) {
        if self.processes[process].host.is_some() && self.processes[process].state == ProcessState::Running {
            self.inject_due_faults(process);
        }
        if self.processes[process].state == ProcessState::Running {
            self.flush_outbox(process);
        }
    }

    /// Drops the requests that are still in the outbox.
    pub fn terminate_process(&mut self, process: ProcessId) {
        if std::mem::replace(&mut self.processes[process].state, ProcessState::Exited) != ProcessState::Exited {
            trace!(self, "process {process} has exited");
            self.processes[process].outbox.clear();
            self.close_connections_of_process(process);
            executor::cancel_tasks(process);
        }
    }

    pub fn freeze_process(&mut self, process: ProcessId, duration_ms: u64) {
        if self.processes[process].state == ProcessState::Running {
            self.processes[process].state = ProcessState::Frozen;
            self.schedule(duration_ms, move |world| world.resume_process(process));
        }
    }

    fn resume_process(&mut self, process: ProcessId) {
        if self.processes[process].state == ProcessState::Frozen {
            trace!(self, "process {process} resumes");
            self.processes[process].state = ProcessState::Running;
            std::mem::take(&mut self.processes[process].on_resume).into_iter().for_each(|callback| callback(self));
            self.flush_outbox(process);
            executor::resume_suspended_tasks();
        }
    }
}

impl Runtime for SimulatedRuntime {
    fn spawn_task(&self, task: BoxFuture<'static, ()>) {
        let runtime = self.this.upgrade().expect("the caller holds the runtime");
        // A destructor can spawn a task while the tasks of an exited process are being dropped.
        if with_world(|world| world.processes[self.process].state != ProcessState::Exited) {
            executor::spawn_task(runtime, task);
        }
    }

    fn spawn_thread(&self, task: BoxFuture<'static, ()>) {
        self.spawn_task(task);
    }

    fn spawn_job(&self, job: Box<dyn FnOnce() + Send>) {
        self.spawn_task(async { job() }.boxed());
    }

    fn enter_timer_context(&self) -> Option<EnterGuard<'static>> {
        None
    }

    fn get_time_ms(&self) -> i64 {
        with_world(|world| world.cluster.get_time_ms())
    }

    fn generate_id(&self) -> Uuid {
        with_world(|world| Uuid::from_u128(world.rng.u128(..)))
    }

    fn get_process_identity(&self) -> ProcessIdentity {
        let host = format!("host-{}", with_world(|world| world.processes[self.process].host.unwrap_or(0)));
        ProcessIdentity { namespace: Some(host.clone()), host, pid: self.process as u32, start_time: None }
    }

    fn is_known_dead(&self, other: &ProcessIdentity) -> bool {
        other.namespace == self.get_process_identity().namespace
            && with_world(|world| {
                world.processes.get(other.pid as usize).is_none_or(|process| process.state == ProcessState::Exited)
            })
    }
}
