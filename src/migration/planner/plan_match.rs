//! Whether a plan describes the migration that the journal has.

use crate::copy::PartitionMapping;
use crate::error::{CommandError, ErrorCode};
use crate::migration::model::{MigrationSpec, MigrationState, Operation, TopicState};
use crate::plan::{PartitionerChoice, Plan, PlanSet};

fn is_equal_except_partitioner(left: &MigrationSpec, right: &MigrationSpec) -> bool {
    let identify = |MigrationSpec { partitions, strategy, .. }: &'_ MigrationSpec| {
        (*partitions, strategy.name(), strategy.history(), strategy.new_topic().map(String::from))
    };
    identify(left) == identify(right)
}

fn do_all_topics_match(state: &MigrationState, plans: &PlanSet, is_match: impl Fn(&TopicState, &Plan) -> bool) -> bool {
    state.topics.len() == plans.len()
        && plans.iter().all(|plan| state.topics.get(&plan.topic).is_some_and(|topic| is_match(topic, plan)))
}

/// Whether `plans` can run `operation` on the migration. A rollback may need another `partitioner`.
pub fn matches_plans(state: &MigrationState, plans: &PlanSet, operation: Operation) -> bool {
    let is_history_final =
        state.is_committed || operation == Operation::Rollback || state.operation != Operation::Forward;
    do_all_topics_match(state, plans, |topic, plan| {
        let spec = MigrationSpec::from_plan(plan);
        topic.spec == spec
            || (is_history_final && topic.spec.fence == spec.fence && is_equal_except_partitioner(&topic.spec, &spec))
    })
}

/// Whether a migration that is over ran `plan`. Its rollback may have required another `partitioner`.
pub fn is_run_of_plan(topic: &TopicState, plan: &Plan) -> bool {
    let names_detected_partitioner = matches!(
        plan.strategy.partitioner(),
        Some(PartitionerChoice::Named(named)) if topic.mapping == Some(PartitionMapping::Key(named))
    );
    is_equal_except_partitioner(&topic.spec, &MigrationSpec::from_plan(plan))
        && (topic.rollback_mode.is_some() || topic.spec.strategy == plan.strategy || names_detected_partitioner)
}

pub fn is_run_of_plans(state: &MigrationState, plans: &PlanSet) -> bool {
    do_all_topics_match(state, plans, is_run_of_plan)
}

/// `spec` as the lines of a plan, each indented so that it is not wrapped.
pub fn format_spec_lines(MigrationSpec { strategy, partitions, fence }: &MigrationSpec) -> String {
    let fence_name = format!("{fence:?}").to_lowercase();
    let values = [
        ("strategy", Some(strategy.name())),
        ("history", strategy.history()),
        ("new_topic", strategy.new_topic()),
        ("partitioner", strategy.partitioner().map(PartitionerChoice::name)),
        ("fence", Some(&*fence_name)),
    ];
    let lines = values.into_iter().filter_map(|(key, value)| Some(format!("\n {key} = \"{}\"", value?)));
    format!("\n partitions = {partitions}{}", String::from_iter(lines))
}

pub fn require_matching_plans(
    state: &MigrationState,
    plans: &PlanSet,
    operation: Operation,
) -> Result<(), CommandError> {
    if matches_plans(state, plans, operation) {
        return Ok(());
    }
    let commands = match state.operation {
        current if current == Operation::Finish || state.has_ended(current) => "`cutover finish`",
        Operation::Rollback => "`cutover rollback`",
        _ => "`cutover apply` or `cutover rollback`",
    };
    let lines = state.topics.values().map(|topic| match state.topics.len() {
        1 => format_spec_lines(&topic.spec),
        _ => format!("\n name = \"{}\"{}", topic.name, format_spec_lines(&topic.spec)),
    });
    let (key, lines) = (state.key(), String::from_iter(lines));
    let message = format!("another migration of `{key}` is not finished. This plan differs from its own:{lines}");
    Err(CommandError::refused(ErrorCode::PlanChanged, message)
        .with_next(format!("run {commands} on a plan with those lines")))
}
