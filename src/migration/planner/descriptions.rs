//! What each step does, and what a rollback does about it, in words.

use super::Names;
use super::action::get_hook_side;
use crate::format::{format_duration, format_plural};
use crate::migration::model::{MigrationState, Operation, Role, Step, TopicState, TopicView};
use crate::plan::{Fence, Plan};

pub fn describe_step(step: Step, topic: &TopicView, plan: &Plan, names: &Names) -> String {
    let active_role = topic.get_active_role();
    let (source, target, active) = (&names.source, &names.target, names.get_name(active_role));
    let partitions = || format_plural(topic.get_active_partition_count().get().into(), "partition");
    let describe_fence = |name| match plan.fence {
        Fence::None => format!("read the final end offsets of `{name}`, with no fence"),
        _ => format!("make writes to `{name}` fail"),
    };
    match step {
        Step::CreateTarget => format!("create `{target}` with {}", partitions()),
        Step::CreateStaging => format!("create `{}` with {}", names.staging, partitions()),
        Step::CopyHistory => "copy and verify the history while producers run".into(),
        Step::Fence => {
            format!(
                "wait for {} without writes, then {}",
                format_duration(topic.get_quiet(plan)),
                describe_fence(source)
            )
        }
        Step::SealTarget => format!("{}, and check for producers' records", describe_fence(target)),
        Step::CopyTail => "copy and verify the last records".into(),
        Step::Drain => format!("wait until groups have read all of `{source}`"),
        Step::Delete if active_role == Role::Rebuilt => {
            format!("delete the new `{source}`, after backing up producers' records")
        }
        Step::Delete if !topic.is_history_copied() => format!("delete `{source}` AND ITS HISTORY"),
        Step::Delete => format!("delete `{source}`, now that staging has all its records"),
        Step::Create => format!("create `{source}` with {}", partitions()),
        Step::Restore => format!("copy staging into `{source}`"),
        Step::CopyBack if active_role == Role::Rebuilt => format!("copy staging back into `{source}`"),
        Step::CopyBack => format!("copy what producers wrote to `{target}` into `{source}`"),
        Step::AddPartitions => format!("grow `{source}` to {}", partitions()),
        Step::SetOffsets => format!("set every group's offsets on `{active}`"),
        Step::Open if active_role == Role::Source => format!("restore the config of `{active}`"),
        Step::Open => format!("apply the final config to `{active}`"),
        Step::Retire => {
            format!("delete `{}`; clients stay on `{active}`", names.get_name(topic.get_retained_role()))
        }
        Step::Before
        | Step::ReadBoth
        | Step::SwitchProducers
        | Step::StopProducers
        | Step::ReadNew
        | Step::StopConsumers
        | Step::StartProducers
        | Step::StartConsumers
        | Step::After => describe_hook_task(step, &topic.migration, &[names]),
    }
}

/// What the hook, or the operator, must do for the topics in `names`.
pub fn describe_hook_task(step: Step, state: &MigrationState, names: &[&Names]) -> String {
    let quote = |names: Vec<&str>| format!("`{}`", names.join("` and `"));
    let side = get_hook_side(state, step);
    let topics = quote(names.iter().flat_map(|names| names.list_names_on(side)).collect());
    let sources = quote(names.iter().map(|names| names.source.as_str()).collect());
    let retains_source = state.topics.values().any(|topic| topic.get_retained_role() == Role::Source);
    match step {
        Step::Before => "pause the tool that manages the topic".into(),
        // It would create the source again.
        Step::After if retains_source && state.operation == Operation::Finish => {
            format!("remove {sources} from the tool that manages the topic, and resume it")
        }
        // It would remove the fence of the retained source.
        Step::After if retains_source => {
            format!("update the tool that manages the topic, and resume it for all but {sources}")
        }
        Step::After => "update the tool that manages the topic, and resume it".into(),
        Step::StopProducers => format!("stop the producers of {topics}"),
        Step::StopConsumers => format!("stop the consumers of {topics}"),
        Step::SwitchProducers | Step::StartProducers => format!("run the producers against {topics}"),
        Step::ReadNew => format!("run the consumers against {topics} alone"),
        _ => format!("run the consumers against {topics}"),
    }
}

/// For a forward step that does not end the possibility of a rollback.
pub fn describe_undo(step: Step, topic: &TopicState) -> Option<&'static str> {
    Some(match step {
        Step::CreateTarget | Step::CreateStaging | Step::Create => "it is deleted",
        Step::StopProducers | Step::StopConsumers => "they are started again",
        Step::ReadBoth | Step::ReadNew => "they return to the source",
        Step::Fence => "the fence is removed",
        Step::Delete if topic.is_history_copied() => "it is rebuilt from staging",
        Step::Delete => "it is recreated, but empty",
        Step::SwitchProducers | Step::StartProducers if topic.has_new_name() => "what they wrote is copied back",
        _ => return None,
    })
}
