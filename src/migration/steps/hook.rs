//! The steps that a hook, or else the operator, does.

use super::{Progress, TopicContext};
use crate::applications::hooks::HookCall;
use crate::error::{CommandError, ErrorClass, ErrorCode};
use crate::migration::model::{Operation, Step, TopicSide};
use crate::migration::planner::{describe_hook_task, describe_owner_change};

pub(super) async fn run_hook_step(
    topics: &[&TopicContext<'_>],
    step: Step,
    side: TopicSide,
) -> Result<(), CommandError> {
    let execution = topics[0].execution;
    let state = execution.journal.get_state();
    if step == Step::After && state.operation == Operation::Forward {
        for change in topics.iter().filter_map(|topic| describe_owner_change(topic.plan, &topic.get_state().source)) {
            execution.listener.report_progress(Progress::Note(format!("for the topic's owner, {change}")));
        }
    }
    if call_hook(topics, step, side).await? || execution.options.done_steps.contains(&step) {
        return Ok(());
    }
    let task = describe_hook_task(step, &state, &Vec::from_iter(topics.iter().map(|topic| &topic.names)));
    execution.waits.report_wait(format!("the operator to {task}"));
    let Some(confirmation) = execution.listener.confirm_manual_step(&task) else {
        return Err(CommandError::new(
            ErrorClass::Waiting,
            ErrorCode::ManualStep,
            format!("`{step}` is a manual step: {task}"),
        ));
    };
    if confirmation.await {
        return Ok(());
    }
    Err(CommandError::new(
        ErrorClass::Interrupted,
        ErrorCode::Interrupted,
        format!("stopped by the operator at `{step}`"),
    ))
}

/// Runs the step's hook for the topics on `side`. Returns whether the plan has that hook.
pub async fn call_hook(topics: &[&TopicContext<'_>], step: Step, side: TopicSide) -> Result<bool, CommandError> {
    let execution = topics[0].execution;
    let plan = execution.plans.shared();
    let Some((hook, command)) = step.hook().and_then(|hook| Some((hook, hook.command(plan)?))) else {
        return Ok(false);
    };
    execution.waits.report_wait(format!("the hook `{}`", hook.key()));
    let call = HookCall { hook, command, plan, environment: build_environment(topics, step, side) };
    let lease_check = Box::pin(async { execution.authorize_change().await.map(drop) });
    execution.hooks.run_hook(call, lease_check).await.map(|()| true)
}

fn build_environment(topics: &[&TopicContext<'_>], step: Step, side: TopicSide) -> Vec<(&'static str, String)> {
    let state = topics[0].execution.journal.get_state();
    let is_rollback = state.operation == Operation::Rollback || state.has_rollback_mode() || state.is_aborting_pause;
    let names = Vec::from_iter(topics.iter().flat_map(|topic| topic.names.list_names_on(side)));
    let partition_counts = state.topics.values().map(|topic| match side {
        TopicSide::Source => topic.source.partitions.to_string(),
        _ => topic.spec.partitions.to_string(),
    });
    let mut groups = Vec::from_iter(state.topics.values().flat_map(|topic| &topic.groups.names).map(String::as_str));
    groups.retain(|group| !topics[0].plan.groups.ignores(group));
    groups.sort();
    groups.dedup();
    vec![
        ("CUTOVER_TOPICS", names.join(",")),
        ("CUTOVER_STEP", step.to_string()),
        ("CUTOVER_PARTITIONS", Vec::from_iter(partition_counts).join(",")),
        ("CUTOVER_GROUPS", groups.join(",")),
        ("CUTOVER_DIRECTION", if is_rollback { "rollback" } else { "forward" }.into()),
        ("CUTOVER_COMMAND", state.operation.command_name().into()),
    ]
}
