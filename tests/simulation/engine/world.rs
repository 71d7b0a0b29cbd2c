//! All the state of one simulation that is outside the product, and its timers.

use std::cell::RefCell;
use std::collections::BTreeMap;

use fastrand::Rng;

use super::{Network, Process};
use crate::applications::Applications;
use crate::cluster::Cluster;
use crate::faults::FaultInjector;

pub type Callback = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub rng: Rng,
    /// Since the start of the simulation.
    pub now_ms: u64,
    pub cluster: Cluster,
    pub network: Network,
    pub processes: Vec<Process>,
    pub applications: Applications,
    pub faults: FaultInjector,
    /// `None` disables tracing.
    pub trace: Option<Vec<String>>,
    /// By deadline, and then in the order of scheduling.
    timers: BTreeMap<(u64, u64), Callback>,
    timer_count: u64,
}

thread_local! {
    /// The product's futures are `Send`, so they cannot hold an `Rc` to the world.
    pub(super) static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

/// Must not be nested.
pub fn with_world<T>(call: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| call(world.as_mut().expect("a simulation is running on this thread")))
}

/// Appends a line to the trace. The arguments are evaluated only if tracing is enabled.
macro_rules! trace {
    ($world:expr, $($arguments:tt)*) => {
        if $world.trace.is_some() {
            let line = format!("{:>7} {}", $world.now_ms, format_args!($($arguments)*));
            $world.trace.get_or_insert_default().push(line);
        }
    };
}
pub(crate) use trace;

impl World {
    pub fn new(seed: u64, cluster: Cluster) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            now_ms: 0,
            cluster,
            network: Network::default(),
            processes: Vec::new(),
            applications: Applications::default(),
            faults: FaultInjector::default(),
            trace: None,
            timers: BTreeMap::new(),
            timer_count: 0,
        }
    }

    /// For another simulation on the same cluster, whose clock starts at 0.
    pub fn restart_clock(mut self) -> Self {
        self.cluster.start_time_ms = self.cluster.get_time_ms();
        self.timers.clear();
        Self { now_ms: 0, ..self }
    }

    pub fn schedule(&mut self, delay_ms: u64, callback: impl FnOnce(&mut World) + 'static) {
        self.timer_count += 1;
        self.timers.insert((self.now_ms + delay_ms, self.timer_count), Box::new(callback));
    }

    pub fn draw_chance(&mut self, percent: u32) -> bool {
        percent > 0 && self.rng.u32(..100) < percent
    }

    /// Runs the timers that are due at `now_ms`, and returns the deadline of the next one.
    pub(super) fn run_due_timers(&mut self, now_ms: u64) -> Option<u64> {
        (self.now_ms, self.cluster.elapsed_ms) = (now_ms, now_ms);
        self.propagate_changes();
        while let Some(timer) = self.timers.first_entry().filter(|timer| timer.key().0 <= now_ms) {
            timer.remove()(self);
            self.propagate_changes();
        }
        self.timers.first_key_value().map(|((deadline_ms, _), _)| *deadline_ms)
    }

    /// Passes new metadata to the brokers, and new records to delayed requests and to consumers.
    pub fn propagate_changes(&mut self) {
        loop {
            self.replicate_metadata();
            if !std::mem::take(&mut self.cluster.has_log_changes) {
                return;
            }
            self.poll_delayed_requests();
            self.wake_consumers();
        }
    }
}
