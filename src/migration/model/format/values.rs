//! The stored form of values that every format has. Each `alias` is the spelling in formats 1 and 2.
//!
//! These are `serde` remote definitions: a change to a domain type fails to compile here, and cannot change the format
//! unnoticed.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::copy::PartitionMapping;
use crate::kafka::ConfigOverrides;
use crate::migration::model::{CopyPhase, MigrationSpec, Role, RollbackMode, Step, StopReason, TopicSpec};
use crate::plan::{Fence, Strategy};

#[derive(Serialize, Deserialize)]
#[serde(remote = "MigrationSpec")]
pub struct StoredMigrationSpec {
    strategy: Strategy,
    partitions: NonZeroU32,
    fence: Fence,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "TopicSpec")]
pub struct StoredTopicSpec {
    partitions: NonZeroU32,
    replication_factor: u16,
    #[serde(alias = "settings")]
    configs: ConfigOverrides,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RollbackMode", rename_all = "kebab-case")]
pub enum StoredRollbackMode {
    Undo,
    CopyBack {
        #[serde(alias = "placement")]
        mapping: PartitionMapping,
    },
    Rebuild {
        #[serde(alias = "placement")]
        mapping: PartitionMapping,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Role", rename_all = "kebab-case")]
pub enum StoredRole {
    Source,
    Target,
    Staging,
    Rebuilt,
    #[serde(alias = "stray")]
    Conflicting,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "CopyPhase", rename_all = "kebab-case")]
pub enum StoredCopyPhase {
    History,
    Restore,
    #[serde(alias = "back")]
    Rollback,
    #[serde(alias = "rescue")]
    Backup,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "StopReason", rename_all = "kebab-case")]
pub enum StoredStopReason {
    Waiting {
        step: Step,
        #[serde(rename = "manual")]
        is_manual: bool,
    },
    Interrupted,
    Failed {
        code: String,
        message: String,
    },
}
