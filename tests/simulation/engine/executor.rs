//! Polls the tasks of all processes, in an order that the seed selects.

use std::cell::RefCell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::time::Instant;
use topic_cutover::test_api::with_runtime;

use super::process::SimulatedRuntime;
use super::world::WORLD;
use super::{ProcessId, ProcessState, World, spawn_process, with_world};

/// A simulation that exceeds either limit has stalled.
const MAX_DURATION: Duration = Duration::from_hours(4);
const MAX_POLL_COUNT: u64 = 3_000_000;

struct Task {
    runtime: Rc<SimulatedRuntime>,
    future: LocalBoxFuture<'static, ()>,
    waker: Waker,
}

#[derive(Default)]
struct Executor {
    /// By task index. `None` for a task that has ended or is being polled.
    tasks: Vec<Option<Task>>,
    /// Sorted, so that the order of wake-ups has no effect: Tokio randomizes it in `watch`.
    ready: Vec<usize>,
    /// Tasks that were woken while their process was frozen.
    suspended: Vec<usize>,
    exited_processes: Vec<ProcessId>,
    /// Present while Tokio advances its clock.
    root_waker: Option<Waker>,
}

thread_local! {
    static EXECUTOR: RefCell<Executor> = RefCell::default();
}

struct TaskWaker(usize);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        EXECUTOR.with_borrow_mut(|executor| executor.mark_ready(self.0));
    }
}

impl Executor {
    fn mark_ready(&mut self, task_index: usize) {
        if let Err(position) = self.ready.binary_search(&task_index) {
            self.ready.insert(position, task_index);
        }
        if let Some(root_waker) = self.root_waker.take() {
            root_waker.wake();
        }
    }
}

pub(super) fn spawn_task(runtime: Rc<SimulatedRuntime>, future: LocalBoxFuture<'static, ()>) {
    EXECUTOR.with_borrow_mut(|executor| {
        let task_index = executor.tasks.len();
        executor.tasks.push(Some(Task { runtime, future, waker: Arc::new(TaskWaker(task_index)).into() }));
        executor.mark_ready(task_index);
    });
}

pub(super) fn resume_suspended_tasks() {
    EXECUTOR.with_borrow_mut(|executor| {
        std::mem::take(&mut executor.suspended).into_iter().for_each(|task_index| executor.mark_ready(task_index));
    });
}

/// The tasks are dropped before the next poll, when the world is not borrowed.
pub(super) fn cancel_tasks(process: ProcessId) {
    EXECUTOR.with_borrow_mut(|executor| executor.exited_processes.push(process));
}

fn drop_cancelled_tasks() {
    while let Some(process) = EXECUTOR.with_borrow_mut(|executor| executor.exited_processes.pop()) {
        let tasks = EXECUTOR.with_borrow_mut(|executor| {
            let slots = executor.tasks.iter_mut();
            Vec::from_iter(slots.filter_map(|slot| slot.take_if(|task| task.runtime.process == process)))
        });
        for task in tasks {
            with_runtime(task.runtime.clone(), || drop(task));
        }
    }
}

/// Polls one ready task. Returns false if none is ready.
fn poll_next_task() -> bool {
    let selected = with_world(|world| {
        EXECUTOR.with_borrow_mut(|executor| {
            while !executor.ready.is_empty() {
                let task_index = executor.ready.remove(world.rng.usize(..executor.ready.len()));
                let Some(task) = &executor.tasks[task_index] else { continue };
                match world.processes[task.runtime.process].state {
                    ProcessState::Running => return Some((task_index, executor.tasks[task_index].take()?)),
                    ProcessState::Frozen => executor.suspended.push(task_index),
                    ProcessState::Exited => executor.exited_processes.push(task.runtime.process),
                }
            }
            None
        })
    });
    let Some((task_index, mut task)) = selected else { return false };
    let process = task.runtime.process;
    let pending_task = with_runtime(task.runtime.clone(), || {
        task.future.poll_unpin(&mut Context::from_waker(&task.waker)).is_pending().then_some(task)
    });
    EXECUTOR.with_borrow_mut(|executor| executor.tasks[task_index] = pending_task);
    with_world(|world| world.finish_poll(process));
    true
}

/// Runs `main` as a process that no fault affects. The error is the message of a panic or a stall.
pub fn run_to_completion<T: 'static>(
    world: World,
    main: impl Future<Output = T> + 'static,
) -> (World, Result<T, String>) {
    let tokio_runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let _context = tokio_runtime.enter();
    WORLD.set(Some(world));
    let simulation = std::panic::AssertUnwindSafe(drive_tasks(main)).catch_unwind();
    // Tokio's cooperative budget would make the product's channels yield at points that depend on other tasks.
    let result = tokio_runtime.block_on(tokio::task::coop::unconstrained(simulation)).unwrap_or_else(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
        Err(format!("panic: {}", message.unwrap_or("no message")))
    });
    with_world(|world| (0..world.processes.len()).for_each(|process| world.terminate_process(process)));
    drop_cancelled_tasks();
    let world = WORLD.take().expect("the world was set above");
    drop(EXECUTOR.take());
    (world, result)
}

async fn drive_tasks<T: 'static>(main: impl Future<Output = T> + 'static) -> Result<T, String> {
    let start = Instant::now();
    let (_, mut output) = spawn_process(None, |_| main);
    let (mut timer, mut poll_count) = (pin!(tokio::time::sleep(MAX_DURATION)), 0);
    std::future::poll_fn(|context| {
        let elapsed = start.elapsed();
        loop {
            let next_timer_ms = with_world(|world| world.run_due_timers(elapsed.as_millis() as u64));
            drop_cancelled_tasks();
            if let Ok(Some(output)) = output.try_recv() {
                return Poll::Ready(Ok(output));
            }
            if poll_count > MAX_POLL_COUNT || elapsed >= MAX_DURATION {
                return Poll::Ready(Err(format!("stalled: still running after {elapsed:?} and {poll_count} polls")));
            }
            poll_count += 1;
            if poll_next_task() {
                continue;
            }
            let deadline = start + next_timer_ms.map_or(MAX_DURATION, Duration::from_millis);
            if deadline != timer.deadline() {
                timer.as_mut().reset(deadline);
            }
            assert!(timer.poll_unpin(context).is_pending(), "the timers that were due have run");
            EXECUTOR.with_borrow_mut(|executor| executor.root_waker = Some(context.waker().clone()));
            return Poll::Pending;
        }
    })
    .await
}
