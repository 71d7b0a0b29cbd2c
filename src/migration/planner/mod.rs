//! Pure functions from a plan and a migration's state to the steps that remain. This is the only module that has the
//! rules of each strategy and of rollback.

mod action;
mod config_candidates;
mod copy_configs;
mod descriptions;
mod names;
mod owner;
mod plan_match;
mod roles;
mod rollback;
mod sequence;
mod strategy;
#[cfg(test)]
mod tests;
mod topic_specs;

pub use action::{Action, GroupRepair, GroupTransfer, OffsetAssignment, OpenMode, PlannedStep, Preparation, plan_step};
pub use config_candidates::ConfigCandidates;
pub use copy_configs::{
    EffectiveConfig, SIZE_LIMIT_KEY, is_huge_duration, is_vendor_key, list_higher_size_limits, list_size_limits,
};
pub use descriptions::{describe_hook_task, describe_step, describe_undo};
pub use names::{Names, format_staging_prefix, list_staging_names};
pub use owner::describe_owner_change;
pub use plan_match::{format_spec_lines, is_run_of_plan, is_run_of_plans, matches_plans, require_matching_plans};
pub use roles::IrreversibleChange;
pub use rollback::{
    RollbackDecision, RollbackObservation, RollbackRefusal, can_roll_back, decide_rollback,
    find_step_that_ends_rollback,
};
pub use sequence::{
    RewindCause, is_between_delete_and_create, list_pause_steps, list_required_steps, list_steps, plan_resume,
    plan_rewind,
};
pub use topic_specs::is_same_config_value;
