//! The operator's commands that stop and start applications.

mod shell;

use futures::future::LocalBoxFuture;
pub use shell::ShellHookRunner;

use crate::error::CommandError;
use crate::plan::Plan;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Before,
    StopProducers,
    StartProducers,
    StopConsumers,
    StartConsumers,
    After,
}

impl Hook {
    pub const ALL: [Self; 6] = [
        Self::Before,
        Self::StopProducers,
        Self::StopConsumers,
        Self::StartProducers,
        Self::StartConsumers,
        Self::After,
    ];

    /// Its key under `[hooks]`.
    pub fn key(self) -> &'static str {
        match self {
            Self::Before => "before",
            Self::StopProducers => "stop_producers",
            Self::StartProducers => "start_producers",
            Self::StopConsumers => "stop_consumers",
            Self::StartConsumers => "start_consumers",
            Self::After => "after",
        }
    }

    pub fn command(self, plan: &Plan) -> Option<&str> {
        let hooks = &plan.hooks;
        match self {
            Self::Before => &hooks.before,
            Self::StopProducers => &hooks.stop_producers,
            Self::StartProducers => &hooks.start_producers,
            Self::StopConsumers => &hooks.stop_consumers,
            Self::StartConsumers => &hooks.start_consumers,
            Self::After => &hooks.after,
        }
        .as_deref()
    }
}

pub struct HookCall<'a> {
    pub hook: Hook,
    pub command: &'a str,
    pub plan: &'a Plan,
    pub environment: Vec<(&'static str, String)>,
}

pub trait HookRunner {
    /// Dropping the future stops the hook. `lease_check` is awaited just before the hook starts.
    fn run_hook<'a>(
        &'a self,
        call: HookCall<'a>,
        lease_check: LocalBoxFuture<'a, Result<(), CommandError>>,
    ) -> LocalBoxFuture<'a, Result<(), CommandError>>;

    /// What would prevent `command` from starting, as far as that is known without running it.
    fn find_defect<'a>(&'a self, command: &'a str, plan: &'a Plan) -> LocalBoxFuture<'a, Option<&'static str>>;
}
