//! The parameters with which a step runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::sequence::list_topic_steps;
use crate::migration::model::{CopyPhase, MigrationState, Operation, Role, RollbackMode, Step, TopicSide, TopicView};

#[derive(Clone, Debug)]
pub struct PlannedStep {
    pub name: Step,
    /// The sources that it applies to. A step with a hook applies to all.
    pub topics: Vec<String>,
    pub preparation: Option<Preparation>,
    pub action: Action,
}

/// What precedes a step that stops or moves applications, while a failure still costs nothing.
#[derive(Clone, Copy, Debug)]
pub struct Preparation {
    /// That the source's config and replicas are unchanged, and that no group reads the copy.
    pub verifies_source: bool,
    pub copies_acls: bool,
    pub initializes_transactions: bool,
    /// A barrier creates the canary, and opens the connections that the pause needs.
    pub starts_pause: bool,
}

#[derive(Clone, Debug)]
pub enum Action {
    RunHook(TopicSide),
    /// Gives new groups their offsets on the target, then runs the hook.
    MoveApplications(TopicSide),
    /// `finds_groups_first` is for groups that started on the target, and cannot be found once they have stopped.
    StopConsumers {
        side: TopicSide,
        finds_groups_first: bool,
    },
    CreateTarget {
        is_copy_destination: bool,
    },
    CreateStaging,
    CopyHistory,
    Fence,
    SealTarget,
    CopyTail,
    /// An idle group loses nothing if its offsets are translated.
    Drain {
        skips_idle_groups: bool,
    },
    DeleteSource(GroupTransfer),
    /// Deletes whatever has the source's name, after backing up an unexpected producer's records.
    ReclaimName,
    Recreate,
    /// Copies staging into the recreated topic.
    Restore(CopyPhase),
    /// Copies producers' records from a new name to the source.
    CopyBack,
    AddPartitions(GroupTransfer),
    SetOffsets(OffsetAssignment),
    /// By source name.
    Open(BTreeMap<String, OpenMode>),
    Retire,
}

/// What happens to groups that leave the source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GroupTransfer {
    /// Their offsets are translated to the copy of the history.
    Translate,
    /// They start at the beginning of an empty topic, so unread records are lost.
    Reset,
    /// They keep their offsets and commit metadata.
    Keep,
}

/// How `set-offsets` determines each group's offsets.
#[derive(Clone, Copy, Debug)]
pub enum OffsetAssignment {
    /// The log start offsets of a new name that groups read beside the source.
    TargetStart,
    /// Translated in this step, to a new name.
    Translated,
    /// Those that `delete` journalled.
    Journalled(GroupTransfer),
    /// The log start offsets of the added partitions.
    AddedPartitions,
    /// Translated in this step, back to the source or the rebuilt source.
    Returned { did_read_both: bool },
}

#[derive(Clone, Copy, Debug)]
pub enum OpenMode {
    NewName,
    /// The topic was created again under the source's name, and this copy wrote to it.
    Recreated(CopyPhase),
    /// `restores_limits` undoes the config change of `copy-back`.
    Source {
        restores_limits: bool,
        repair: Option<GroupRepair>,
    },
}

/// The offsets that groups may lack on the source when a rollback restarts them there.
#[derive(Clone, Copy, Debug)]
pub enum GroupRepair {
    /// Commits that expired while the group read the target.
    ExpiredCommits,
    /// Partitions that have never held a record.
    EmptyPartitions,
}

/// Returns the parameters of `step`, which is one of the current operation's.
pub fn plan_step(state: &Arc<MigrationState>, step: Step) -> PlannedStep {
    let mut topics = state.list_topic_views();
    let first = topics[0].clone();
    topics.retain(|topic| step.hook().is_some() || list_topic_steps(state, topic).contains(&(step, true)));
    let (strategy, is_rollback) = (&first.spec.strategy, state.operation == Operation::Rollback);
    let transfer = match strategy {
        strategy if strategy.copies_history() => GroupTransfer::Translate,
        strategy if strategy.grows() => GroupTransfer::Keep,
        _ => GroupTransfer::Reset,
    };
    let side = get_hook_side(state, step);
    let action = match step {
        Step::Before | Step::StopProducers | Step::StartProducers | Step::StartConsumers | Step::After => {
            Action::RunHook(side)
        }
        Step::ReadBoth | Step::SwitchProducers | Step::ReadNew => Action::MoveApplications(side),
        Step::StopConsumers => Action::StopConsumers { side, finds_groups_first: is_rollback },
        Step::CreateTarget => Action::CreateTarget { is_copy_destination: strategy.copies_history() },
        Step::CreateStaging => Action::CreateStaging,
        Step::CopyHistory => Action::CopyHistory,
        Step::Fence => Action::Fence,
        Step::SealTarget => Action::SealTarget,
        Step::CopyTail => Action::CopyTail,
        Step::Drain => Action::Drain { skips_idle_groups: transfer == GroupTransfer::Translate },
        Step::Delete if is_rollback => Action::ReclaimName,
        Step::Delete => Action::DeleteSource(transfer),
        Step::Create => Action::Recreate,
        Step::Restore => Action::Restore(CopyPhase::Restore),
        Step::CopyBack if strategy.recreates() => Action::Restore(CopyPhase::Rollback),
        Step::CopyBack => Action::CopyBack,
        Step::AddPartitions => Action::AddPartitions(transfer),
        Step::SetOffsets => Action::SetOffsets(match strategy {
            _ if is_rollback => OffsetAssignment::Returned { did_read_both: strategy.reads_both() },
            strategy if strategy.recreates() => OffsetAssignment::Journalled(transfer),
            strategy if strategy.grows() => OffsetAssignment::AddedPartitions,
            strategy if strategy.reads_both() => OffsetAssignment::TargetStart,
            _ => OffsetAssignment::Translated,
        }),
        Step::Open => Action::Open(topics.iter().map(|topic| (topic.name.clone(), choose_open_mode(topic))).collect()),
        Step::Retire => Action::Retire,
    };
    let topics = topics.iter().map(|topic| topic.name.clone()).collect();
    PlannedStep { name: step, topics, preparation: plan_preparation(&first, step), action }
}

/// Where a hook sends applications, or stops them.
pub(super) fn get_hook_side(state: &MigrationState, step: Step) -> TopicSide {
    match step {
        Step::Before | Step::StopProducers => state.applications.producers.side,
        Step::StopConsumers => state.applications.consumers.side,
        Step::ReadBoth => TopicSide::Both,
        _ if state.operation == Operation::Rollback || state.has_rollback_mode() => TopicSide::Source,
        _ => TopicSide::Target,
    }
}

fn plan_preparation(topic: &TopicView, step: Step) -> Option<Preparation> {
    let state = &topic.migration;
    let is_needed = match step {
        Step::StopProducers => !state.is_paused(),
        Step::ReadBoth | Step::SwitchProducers => state.current_step != Some(step),
        _ => false,
    };
    let (is_forward, starts_pause) = (state.operation == Operation::Forward, step == Step::StopProducers);
    is_needed.then_some(Preparation {
        verifies_source: is_forward && step != Step::SwitchProducers,
        copies_acls: is_forward && topic.has_new_name(),
        // In a rollback, members that read the target are about to be stopped.
        initializes_transactions: is_forward && starts_pause,
        starts_pause,
    })
}

fn choose_open_mode(topic: &TopicView) -> OpenMode {
    let (state, mode) = (&topic.migration, topic.rollback_mode);
    let consumers = state.applications.consumers;
    match topic.get_active_role() {
        Role::Source => OpenMode::Source {
            restores_limits: matches!(mode, Some(RollbackMode::CopyBack { .. })),
            repair: match mode {
                Some(RollbackMode::Undo) if consumers.side == TopicSide::Target => Some(GroupRepair::ExpiredCommits),
                Some(_) if consumers.is_affected() => Some(GroupRepair::EmptyPartitions),
                _ => None,
            },
        },
        Role::Rebuilt => OpenMode::Recreated(CopyPhase::Rollback),
        _ if topic.has_new_name() => OpenMode::NewName,
        _ => OpenMode::Recreated(CopyPhase::Restore),
    }
}
