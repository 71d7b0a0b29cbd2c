//! Runs the product's commands as simulated processes. It does what `src/cli` does after parsing the arguments.

use std::path::Path;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{BoxFuture, LocalBoxFuture};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use topic_cutover::test_api::{
    self, Cluster, CommandError, ErrorClass, ErrorCode, HookCall, HookRunner, Plan, PlanSet, Prepared,
    PreparedOperation, Progress, ProgressListener, RunOptions, Services, build_reports, open_journal,
};

use crate::applications::run_hook;
use crate::engine::{Network, ProcessId, spawn_process, trace, with_world};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Apply,
    Rollback,
    Finish,
}

/// Always with `--yes` and `--confirm-history-loss`.
#[derive(Clone)]
pub struct Command {
    pub operation: Operation,
    pub plans: PlanSet,
    pub take_over: bool,
    pub dead_brokers: Vec<i32>,
    pub is_dry_run: bool,
}

#[derive(Debug)]
pub struct Failure {
    /// The error code, or `killed` or `frozen` for a process that gave none.
    pub code: &'static str,
    /// The message and the advice on what to run next.
    pub text: String,
}

impl Command {
    pub fn new(operation: Operation, plans: PlanSet) -> Self {
        Self { operation, plans, take_over: false, dead_brokers: Vec::new(), is_dry_run: false }
    }
}

impl Failure {
    pub fn new(code: &'static str) -> Self {
        Self { code, text: String::new() }
    }
}

impl From<CommandError> for Failure {
    fn from(error: CommandError) -> Self {
        Self { code: error.code.as_str(), text: format!("{}; {}", error.message, error.next.unwrap_or_default()) }
    }
}

pub fn parse_plans(texts: &[String]) -> PlanSet {
    let mut plans = texts.iter().map(|text| Plan::parse(text, Path::new("plan.toml")).expect("the plan is valid"));
    PlanSet::new(plans.next().expect("there is a plan"), plans)
}

/// `host` is `None` for a command that no fault affects.
pub fn spawn_command(host: Option<u32>, command: Command) -> (ProcessId, oneshot::Receiver<Result<(), Failure>>) {
    spawn_process(host, async |process| Ok(run_command(process, command).await?))
}

async fn run_command(process: ProcessId, command: Command) -> Result<(), CommandError> {
    let Command { operation, plans, take_over, dead_brokers, is_dry_run } = command;
    with_world(|world| {
        trace!(
            world,
            "process {process} runs {operation:?}, is_dry_run={is_dry_run} take_over={take_over} dead_brokers={dead_brokers:?}"
        )
    });
    let operation = match operation {
        Operation::Apply => test_api::Operation::Forward,
        Operation::Rollback => test_api::Operation::Rollback,
        Operation::Finish => test_api::Operation::Finish,
    };
    let cluster = Cluster::connect(Network::create_client_config(process)).await?;
    let journal = open_journal(&cluster, &plans, &[]).await?;
    let services = Services { cluster: &cluster, hooks: &SimulatedHooks, listener: &Listener(process) };
    let options = RunOptions { take_over, dead_brokers, ..RunOptions::default() };
    let prepared = PreparedOperation::prepare(operation, &plans, services, journal, (!is_dry_run).then_some(&options));
    let Prepared::Ready(prepared) = prepared.await? else { return Ok(()) };
    prepared.validate_options(&options)?;
    if is_dry_run {
        return Ok(());
    }
    prepared.run(options, wait_for_signal(process)).await?.error.map_or(Ok(()), Err)
}

/// Installs the signal handler when it is first polled.
async fn wait_for_signal(process: ProcessId) -> CommandError {
    let (sender, receiver) = oneshot::channel();
    with_world(|world| world.processes[process].signal = Some(sender));
    receiver.await.expect("the process keeps the sender until it sends");
    CommandError::new(ErrorClass::Interrupted, ErrorCode::Interrupted, "interrupted by SIGINT")
}

/// `cutover report --json`, for each topic.
pub async fn fetch_reports(plans: PlanSet) -> Result<Vec<Value>, Failure> {
    let (_, reports) = spawn_process(None, async move |process| {
        let cluster = Cluster::connect(Network::create_client_config(process)).await?;
        build_reports(&open_journal(&cluster, &plans, &[]).await?, &plans, &cluster).await
    });
    let reports = reports.await.expect("no fault affects the process")?;
    Ok(reports.iter().map(|report| serde_json::to_value(report).expect("a report is JSON")).collect())
}

struct SimulatedHooks;

impl HookRunner for SimulatedHooks {
    fn run_hook<'a>(
        &'a self,
        call: HookCall<'a>,
        lease_check: LocalBoxFuture<'a, Result<(), CommandError>>,
    ) -> LocalBoxFuture<'a, Result<(), CommandError>> {
        async move {
            lease_check.await?;
            let (_, topics) =
                call.environment.iter().find(|(name, _)| *name == "CUTOVER_TOPICS").expect("it is always set");
            let has_succeeded = run_hook(call.hook.key(), topics).await;
            has_succeeded.ok_or_else(|| CommandError::failed(ErrorCode::HookFailed, "the hook failed"))
        }
        .boxed_local()
    }

    fn find_defect<'a>(&'a self, _: &'a str, _: &'a Plan) -> LocalBoxFuture<'a, Option<&'static str>> {
        std::future::ready(None).boxed_local()
    }
}

struct Listener(ProcessId);

impl ProgressListener for Listener {
    fn report_progress(&self, progress: Progress) {
        with_world(|world| match progress {
            Progress::StepStarted { step, .. } => {
                trace!(world, "process {} starts STEP {step}", self.0);
                world.faults.observe_step(self.0, step.to_string());
            }
            Progress::Waiting(_) | Progress::Note(_) => trace!(world, "process {}: {progress:?}", self.0),
            _ => {}
        });
    }

    fn confirm_manual_step(&self, _: &str) -> Option<BoxFuture<'static, bool>> {
        None
    }
}
