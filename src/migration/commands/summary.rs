//! A topic's state in one sentence, and the Kafka command that removes its fence.

use crate::applications::fence;
use crate::format::format_plural;
use crate::migration::model::{Applications, Operation, Role, Step, TopicSide, TopicView};
use crate::migration::planner::{IrreversibleChange, Names};

pub fn summarize_state(topic: &TopicView, names: &Names) -> String {
    let (state, source, active) = (&topic.migration, &names.source, names.get_name(topic.get_active_role()));
    let partitions = format_plural(topic.get_active_partition_count().get().into(), "partition");
    let Applications { producers, consumers } = state.applications;
    if state.has_ended(state.operation) || state.operation == Operation::Finish {
        let retained =
            topic.find_retained_role().map(|role| format!("; `{}` is kept until `finish`", names.get_name(role)));
        return format!("clients are on `{active}`, with {partitions}{}", retained.unwrap_or_default());
    }
    if state.is_aborting_pause {
        return "the abort of the pause has not ended, so WRITES MAY BE BLOCKED and consumers stopped; nothing has been deleted".into();
    }
    if state.is_completed(Step::Open) && producers.is_stopped {
        return format!(
            "WRITES ARE BLOCKED until the clients are started; `{active}` is ready for them, with {partitions}"
        );
    }
    let applications = match (producers.is_stopped, consumers.is_stopped, producers.side) {
        (true, true, _) => "WRITES ARE BLOCKED and consumers have been told to stop".into(),
        (true, false, _) => "WRITES ARE BLOCKED".into(),
        (false, true, _) => "producers are running, but CONSUMERS ARE STOPPED".into(),
        (false, false, TopicSide::Target) => format!("producers have been told to write to `{}`", names.target),
        (false, false, _) => format!("producers can write to `{source}`"),
    };
    format!("{applications}; {}", describe_source(topic, names))
}

fn describe_source(topic: &TopicView, Names { source, staging, .. }: &Names) -> String {
    match topic.get_instance(Role::Source) {
        Some(instance) if instance.is_deleting => format!("`{source}` may have been deleted"),
        Some(_)
            if topic.migration.is_committed && topic.get_irreversible_change() == IrreversibleChange::AddPartitions =>
        {
            format!("`{source}` may have its new partitions")
        }
        Some(_) => "nothing has been deleted".into(),
        None => {
            let negation = if topic.get_topic_id(topic.get_active_role()).is_some() { "" } else { "not " };
            let history =
                if topic.is_history_copied() { format!("; its history is in `{staging}`") } else { String::new() };
            format!("`{source}` was deleted, and has {negation}been recreated{history}")
        }
    }
}

/// For the topic that producers would use if the operator ended the pause manually. `flags` connect Kafka's tools.
pub fn format_unfence_command(topic: &TopicView, names: &Names, flags: &str) -> Option<String> {
    let (state, resources) = (&topic.migration, &topic.resources);
    // A delete that has yet to arrive would delete their records, and a partition increase would move their keys.
    if resources.in_doubt_request.is_some() {
        return None;
    }
    let name = names.get_name(match state.operation {
        Operation::Forward if state.can_abort_pause() => Role::Source,
        Operation::Rollback
            if topic.rollback_mode.is_none() && state.applications.producers.side == TopicSide::Target =>
        {
            Role::Target
        }
        _ => topic.get_active_role(),
    });
    let mut instances = resources.instances.iter().filter(|(role, _)| names.get_name(**role) == name);
    match instances.find_map(|(_, instance)| instance.unfence_changes.as_ref()) {
        Some(changes) => Some(fence::format_remove_command(flags, name, changes)),
        None => Some(
            resources
                .acl_fences
                .iter()
                .find(|(role, _)| names.get_name(**role) == name)?
                .1
                .format_remove_command(flags),
        ),
    }
}
