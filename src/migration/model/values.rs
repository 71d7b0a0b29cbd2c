//! The values that events and state share.

use std::num::NonZeroU32;

use serde::Serialize;

use super::Step;
use crate::copy::PartitionMapping;
use crate::kafka::ConfigOverrides;
use crate::plan::{Fence, Plan, Strategy};

/// The plan keys that cannot change once a topic's migration has started.
#[derive(Clone, Debug, PartialEq)]
pub struct MigrationSpec {
    pub strategy: Strategy,
    pub partitions: NonZeroU32,
    pub fence: Fence,
}

impl MigrationSpec {
    pub fn from_plan(plan: &Plan) -> Self {
        Self { strategy: plan.strategy.clone(), partitions: plan.partitions, fence: plan.fence }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicSpec {
    pub partitions: NonZeroU32,
    pub replication_factor: u16,
    pub configs: ConfigOverrides,
}

/// The step list that `apply`, `rollback` or `finish` runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Operation {
    #[default]
    Forward,
    Rollback,
    Finish,
}

impl Operation {
    pub fn command_name(self) -> &'static str {
        match self {
            Self::Forward => "apply",
            Self::Rollback => "rollback",
            Self::Finish => "finish",
        }
    }
}

/// How a rollback restores one topic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RollbackMode {
    /// The source is intact, and producers wrote to no other topic.
    Undo,
    /// Producers have written to the new name.
    CopyBack { mapping: PartitionMapping },
    /// The source has been deleted.
    Rebuild { mapping: PartitionMapping },
}

/// The purpose of a Kafka topic in a migration. Topics in different roles can have the same name, one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Source,
    Target,
    Staging,
    /// The source as a rollback recreates it.
    Rebuilt,
    /// A topic with the source's name that must be deleted before the name can be created again.
    Conflicting,
}

/// The copies that a migration can make of one topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CopyPhase {
    /// From the source to staging or to a new name.
    History,
    /// From staging to the target.
    Restore,
    /// From a new name to the source, or from staging to the rebuilt source.
    Rollback,
    /// From a conflicting topic to staging.
    Backup,
}

/// Why the last run ended before its operation did.
#[derive(Clone, Debug, PartialEq)]
pub enum StopReason {
    /// At a manual step, or at the step that `--until` named.
    Waiting {
        step: Step,
        is_manual: bool,
    },
    Interrupted,
    Failed {
        code: String,
        message: String,
    },
}
