//! Which role each Kafka topic has, given the strategy and the rollback mode.

use std::num::NonZeroU32;

use crate::migration::model::{CopyPhase, MigrationState, Operation, Role, RollbackMode, TopicState, TopicView};

/// The request that a migration cannot undo.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IrreversibleChange {
    Delete,
    AddPartitions,
}

impl MigrationState {
    /// Whether no step remains and no topic is retained.
    pub fn is_over(&self) -> bool {
        self.has_ended(self.operation) && self.topics.values().all(|topic| topic.find_retained_role().is_none())
    }

    /// The operation that takes applications to the active topics.
    pub fn get_direction(&self) -> Operation {
        if self.has_rollback_mode() { Operation::Rollback } else { Operation::Forward }
    }
}

impl TopicView {
    /// The topic that applications end up on.
    pub fn get_active_role(&self) -> Role {
        match self.rollback_mode {
            Some(RollbackMode::Rebuild { .. }) => Role::Rebuilt,
            Some(_) => Role::Source,
            None if self.migration.operation == Operation::Rollback || self.spec.strategy.grows() => Role::Source,
            None => Role::Target,
        }
    }
}

impl TopicState {
    pub fn has_new_name(&self) -> bool {
        self.spec.strategy.new_topic().is_some()
    }

    pub fn get_target_name(&self) -> &str {
        self.spec.strategy.new_topic().unwrap_or(&self.name)
    }

    /// Whether the source's name is deleted and created again.
    pub fn is_recreated(&self) -> bool {
        self.spec.strategy.recreates()
    }

    /// Whether groups are given their offsets on the target while their members run.
    pub fn sets_offsets_of_running_groups(&self) -> bool {
        self.spec.strategy.reads_both()
    }

    pub fn is_history_copied(&self) -> bool {
        self.spec.strategy.copies_history()
    }

    pub fn get_irreversible_change(&self) -> IrreversibleChange {
        if self.spec.strategy.grows() { IrreversibleChange::AddPartitions } else { IrreversibleChange::Delete }
    }

    pub fn get_active_partition_count(&self) -> NonZeroU32 {
        if self.rollback_mode.is_some() { self.source.partitions } else { self.spec.partitions }
    }

    /// The topic that `retire` deletes, whether or not it exists.
    pub fn get_retained_role(&self) -> Role {
        match (self.has_new_name(), self.rollback_mode) {
            (false, _) => Role::Staging,
            (true, Some(_)) => Role::Target,
            (true, None) => Role::Source,
        }
    }

    /// The same, while that topic exists.
    pub fn find_retained_role(&self) -> Option<Role> {
        Some(self.get_retained_role()).filter(|&role| self.has_instance(role))
    }

    /// The topic that a copy reads, and the one that it writes.
    pub fn get_copy_route(&self, phase: CopyPhase) -> (Role, Role) {
        match (phase, self.has_new_name()) {
            (CopyPhase::History, true) => (Role::Source, Role::Target),
            (CopyPhase::History, false) => (Role::Source, Role::Staging),
            (CopyPhase::Restore, _) => (Role::Staging, Role::Target),
            (CopyPhase::Rollback, true) => (Role::Target, Role::Source),
            (CopyPhase::Rollback, false) => (Role::Staging, Role::Rebuilt),
            (CopyPhase::Backup, _) => (Role::Conflicting, Role::Staging),
        }
    }

    /// The topic that the history is copied into.
    pub fn get_history_role(&self) -> Role {
        self.get_copy_route(CopyPhase::History).1
    }
}
