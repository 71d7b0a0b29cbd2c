//! Format 3, as `serde` remote definitions of the domain events. A name that changes there needs a `rename` here.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::values::{
    StoredCopyPhase, StoredMigrationSpec, StoredRole, StoredRollbackMode, StoredStopReason, StoredTopicSpec,
};
use crate::applications::acl_fence::AclFence;
use crate::applications::fence::ConfigFence;
use crate::copy::{Checkpoint, PartitionMapping};
use crate::kafka::{Acl, CommitMetadata, CommittedOffsets, ConfigChanges, EndOffsets, TopicId};
use crate::merge::BoundaryCounts;
use crate::migration::model::{
    Compaction, ConfigPlan, CopyConfig, CopyPhase, Event, MigrationSpec, Role, RollbackMode, Step, StopReason,
    TopicEvent, TopicSpec,
};

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct StoredEvent(#[serde(with = "StoredMigrationEvent")] pub Event);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Event", rename_all = "kebab-case")]
#[expect(clippy::large_enum_variant, reason = "it only describes `Event` to serde")]
enum StoredMigrationEvent {
    MigrationStarted,
    MigrationCancelled,
    Rehearsing,
    RehearsalEnded,
    RunResumed {
        has_preempted_runner: bool,
    },
    RunStopped(#[serde(with = "StoredStopReason")] StopReason),
    RollbackStarted,
    FinishStarted,
    OperationEnded,
    StepsPlanned(Vec<Step>),
    StepStarted(Step),
    StepCompleted(Step),
    StepsRewound(Vec<Step>),
    Committing,
    CommitReverted,
    AbortingPause,
    PauseAborted,
    BarrierReserved,
    NoteAdded(String),
    Topic {
        name: String,
        #[serde(with = "StoredTopicEvent")]
        event: TopicEvent,
    },
}

#[rustfmt::skip]
#[derive(Serialize, Deserialize)]
#[serde(remote = "TopicEvent", rename_all = "kebab-case")]
enum StoredTopicEvent {
    Added {
        #[serde(with = "StoredMigrationSpec")] spec: MigrationSpec,
        source_id: TopicId,
        #[serde(with = "StoredTopicSpec")] source: TopicSpec,
        mapping: Option<PartitionMapping>,
        staging_name: Option<String>,
    },
    QuietDerived { milliseconds: u64 },
    ConfigsPlanned(#[serde(with = "StoredConfigPlan")] ConfigPlan),
    RollbackModeChosen(#[serde(with = "StoredRollbackMode")] RollbackMode),
    BoundaryMeasured(BoundaryCounts),
    Creating {
        #[serde(with = "StoredRole")] role: Role,
        #[serde(with = "StoredTopicSpec")] spec: TopicSpec,
        unfence_changes: Option<ConfigChanges>,
    },
    Created { #[serde(with = "StoredRole")] role: Role, id: TopicId },
    ConflictFound { id: TopicId },
    Fencing { #[serde(with = "StoredRole")] role: Role, unfence_changes: ConfigChanges },
    FencingByAcl { #[serde(with = "StoredRole")] role: Role, fence: AclFence },
    FinalOffsetsRead { #[serde(with = "StoredRole")] role: Role, offsets: EndOffsets },
    Opening(#[serde(with = "StoredRole")] Role),
    Unfenced(#[serde(with = "StoredRole")] Role),
    Deleting(#[serde(with = "StoredRole")] Role),
    DeleteCancelled(#[serde(with = "StoredRole")] Role),
    Removed(#[serde(with = "StoredRole")] Role),
    Forwarding { #[serde(with = "StoredRole")] role: Role, broker_id: i32 },
    ForwardingResolved,
    GrantingAcls(Vec<Acl>),
    CheckpointSaved { #[serde(with = "StoredCopyPhase")] phase: CopyPhase, checkpoint: Checkpoint },
    CopyReset(#[serde(with = "StoredCopyPhase")] CopyPhase),
    GroupsFound(BTreeSet<String>),
    StandaloneGroupsFound(BTreeSet<String>),
    OffsetsTranslated {
        group: String,
        offsets: Option<CommittedOffsets>,
        redelivered_record_count: u64,
        skipped_record_count: u64,
    },
    CommitMetadataSaved { group: String, metadata: CommitMetadata },
    DuplicatesCounted { group: String, #[serde(with = "StoredRole")] role: Role, record_count: u64 },
    SourceLagsMeasured(BTreeMap<String, u64>),
}

#[rustfmt::skip]
#[derive(Serialize, Deserialize)]
#[serde(remote = "ConfigPlan")]
struct StoredConfigPlan {
    omitted_keys: BTreeSet<String>,
    size_limit: u64,
    #[serde(with = "StoredCopyConfig")] staging: CopyConfig,
    #[serde(with = "StoredCopyConfig")] target: CopyConfig,
    #[serde(with = "StoredCopyConfig")] source: CopyConfig,
    #[serde(with = "StoredConfigFence")] fence: ConfigFence,
    adjusted_keys: BTreeSet<String>,
    replication_factor: Option<u16>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "CopyConfig")]
struct StoredCopyConfig {
    changes: ConfigChanges,
    #[serde(with = "StoredCompaction")]
    compaction: Compaction,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Compaction", rename_all = "kebab-case")]
enum StoredCompaction {
    Disabled,
    Postponed,
    Active,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ConfigFence", rename_all = "kebab-case")]
enum StoredConfigFence {
    SizeAndCompression,
    SizeOnly,
}
