//! Finds hooks that cannot be executed. A start hook first runs when the pause can no longer be aborted.

use futures::future::join_all;

use super::Finding;
use crate::applications::hooks::{Hook, HookRunner};
use crate::error::ErrorCode;
use crate::plan::Plan;

pub async fn check_hooks(plan: &Plan, runner: &dyn HookRunner) -> Vec<Finding> {
    let check = async |hook: Hook| {
        let message = format!("the hook `{}` {}", hook.key(), runner.find_defect(hook.command(plan)?, plan).await?);
        Some(Finding::warning(
            ErrorCode::HookBroken,
            message,
            "fix the command. Hooks run through `sh`, in the plan's directory",
        ))
    };
    join_all(Hook::ALL.map(check)).await.into_iter().flatten().collect()
}
