//! Whether a migration can be rolled back, and by which steps.

use std::num::NonZeroU32;

use crate::migration::model::Step::{self, *};
use crate::migration::model::{
    Applications, MigrationState, Operation, Role, RollbackMode, TopicSide, TopicState, TopicView,
};

/// What the cluster shows of one topic's migration.
#[derive(Clone, Debug, Default)]
pub struct RollbackObservation {
    /// `None` if the source no longer exists.
    pub source_partition_count: Option<NonZeroU32>,
    /// Whether a group has read past the offsets that it was given on the recreated topic.
    pub have_groups_advanced: bool,
    /// How staging was damaged, if the recreated topic has been restored from it.
    pub staging_loss: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RollbackDecision {
    Undo,
    Rebuild,
    /// `seal-target` chooses the mode, once nothing more can be written to the new name.
    DependsOnTarget,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RollbackRefusal {
    #[error("the migration has finished")]
    Finished,
    #[error("partitions have been added, and Kafka cannot remove them")]
    PartitionsAdded,
    #[error("producers may have been restarted on the recreated topic")]
    ProducersRestarted,
    #[error("consumers have been restarted on the recreated topic")]
    ConsumersRestarted,
    #[error("{0}, so the recreated topic may hold the last copy")]
    StagingDamaged(String),
    #[error("the source has been retired")]
    SourceRetired,
    #[error("another client has deleted the source")]
    SourceMissing,
}

/// A migration is rolled back only if no topic's decision is a refusal.
pub fn decide_rollback(topic: &TopicView, observed: &RollbackObservation) -> Result<RollbackDecision, RollbackRefusal> {
    let state = &topic.migration;
    let is_grown =
        state.is_committed && observed.source_partition_count.is_some_and(|count| count != topic.source.partitions);
    if state.is_over() {
        return Err(RollbackRefusal::Finished);
    }
    check_reversibility(topic, state.applications.producers.side, is_grown)?;
    let is_deleted_by_migration = topic.may_be_deleted(Role::Source);
    match observed.source_partition_count {
        None if topic.is_recreated() && observed.have_groups_advanced => Err(RollbackRefusal::ConsumersRestarted),
        None if topic.is_recreated() && is_deleted_by_migration => match &observed.staging_loss {
            Some(loss) => Err(RollbackRefusal::StagingDamaged(loss.clone())),
            None => Ok(RollbackDecision::Rebuild),
        },
        _ if !topic.has_new_name() => Ok(RollbackDecision::Undo),
        Some(_) => Ok(RollbackDecision::DependsOnTarget),
        None if is_deleted_by_migration => Err(RollbackRefusal::SourceRetired),
        None if !state.applications.is_affected() => Ok(RollbackDecision::DependsOnTarget),
        None => Err(RollbackRefusal::SourceMissing),
    }
}

/// The refusals that follow from the forward steps alone.
fn check_reversibility(topic: &TopicState, producer_side: TopicSide, is_grown: bool) -> Result<(), RollbackRefusal> {
    match &topic.spec.strategy {
        strategy if strategy.grows() && is_grown => Err(RollbackRefusal::PartitionsAdded),
        strategy if strategy.recreates() && producer_side == TopicSide::Target => {
            Err(RollbackRefusal::ProducersRestarted)
        }
        _ => Ok(()),
    }
}

/// Whether a rollback could start, if every journalled intent has taken effect and nothing else has changed.
pub fn can_roll_back(topics: &[TopicView]) -> bool {
    topics.iter().all(|topic| {
        let state = &topic.migration;
        let partition_count = if state.is_committed { NonZeroU32::MAX } else { topic.source.partitions };
        let source_partition_count = (!topic.may_be_deleted(Role::Source)).then_some(partition_count);
        let observed = RollbackObservation { source_partition_count, ..RollbackObservation::default() };
        state.operation != Operation::Rollback
            && !state.has_rollback_mode()
            && decide_rollback(topic, &observed).is_ok()
    })
}

/// The first of the forward `steps` from which a rollback is refused.
pub fn find_step_that_ends_rollback(topic: &TopicState, steps: &[Step]) -> Option<Step> {
    let mut applications = Applications::default();
    steps.iter().copied().find(|&step| {
        applications.apply_step_start(Operation::Forward, step);
        check_reversibility(topic, applications.producers.side, step == AddPartitions).is_err()
    })
}

/// Every step of a rollback, each with whether `topic` needs it. Until its mode is chosen, it needs only the first two.
pub(super) fn list_rollback_steps(state: &MigrationState, topic: &TopicState) -> Vec<(Step, bool)> {
    let before = state.applications_before_rollback;
    let stops_producers_first = topic.has_new_name() && before.producers.side == TopicSide::Target;
    let (is_undo, is_copy_back, is_rebuild) = match topic.rollback_mode {
        None => (false, false, false),
        Some(RollbackMode::Undo) => (true, false, false),
        Some(RollbackMode::CopyBack { .. }) => (false, true, false),
        Some(RollbackMode::Rebuild { .. }) => (false, false, true),
    };
    let (moves_groups, has_staging) = (is_copy_back || is_rebuild, topic.has_created_staging());
    vec![
        (StopProducers, stops_producers_first),
        (SealTarget, topic.has_new_name()),
        (StopProducers, moves_groups && !stops_producers_first),
        (StopConsumers, moves_groups),
        (Delete, is_rebuild),
        (Create, is_rebuild),
        (CopyBack, is_copy_back || (is_rebuild && has_staging)),
        (SetOffsets, moves_groups),
        (Open, moves_groups || is_undo),
        (StartProducers, moves_groups || (is_undo && before.producers.is_affected())),
        (StartConsumers, moves_groups || (is_undo && before.consumers.is_affected())),
        (Retire, (is_undo && topic.has_new_name()) || ((is_undo || is_rebuild) && has_staging)),
    ]
}
