//! The events that change a migration. They contain no secret, record key or command.
//!
//! A name in -ing is an intent, which is journalled before the change that it announces.

use std::collections::{BTreeMap, BTreeSet};

use super::{ConfigPlan, CopyPhase, MigrationSpec, Role, RollbackMode, Step, StopReason, TopicSpec};
use crate::applications::acl_fence::AclFence;
use crate::copy::{Checkpoint, PartitionMapping};
use crate::kafka::{Acl, CommitMetadata, CommittedOffsets, ConfigChanges, EndOffsets, TopicId};
use crate::merge::BoundaryCounts;

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "an event is applied and dropped, and most are topic events")]
pub enum Event {
    /// `TopicEvent::Added` follows in the same record, for each topic.
    MigrationStarted,
    /// The migration ended before its first step, and is forgotten.
    MigrationCancelled,
    /// Scratch topics may exist until `RehearsalEnded`.
    Rehearsing,
    RehearsalEnded,
    /// A runner resumed the migration. One that it preempted may only have been suspended.
    RunResumed {
        has_preempted_runner: bool,
    },
    RunStopped(StopReason),
    RollbackStarted,
    FinishStarted,
    OperationEnded,

    /// The steps of the current operation, completed ones included. Replay validates against this list.
    StepsPlanned(Vec<Step>),
    StepStarted(Step),
    StepCompleted(Step),
    /// These steps of the current operation must run again.
    StepsRewound(Vec<Step>),

    /// The point of no return, for all topics.
    Committing,
    /// No topic was changed after `Committing`.
    CommitReverted,
    AbortingPause,
    PauseAborted,
    /// Reserves the next barrier's number.
    BarrierReserved,
    /// Something that could not be verified, or that a reader of the report must know.
    NoteAdded(String),

    /// `name` is the source's.
    Topic {
        name: String,
        event: TopicEvent,
    },
}

#[derive(Clone, Debug)]
pub enum TopicEvent {
    /// Everything that is needed to recreate the source.
    Added {
        spec: MigrationSpec,
        source_id: TopicId,
        source: TopicSpec,
        mapping: Option<PartitionMapping>,
        /// `None` in a migration that began in format 1 or 2.
        staging_name: Option<String>,
    },
    /// The default `quiet`, derived from the intervals between the source's writes.
    QuietDerived {
        milliseconds: u64,
    },
    ConfigsPlanned(ConfigPlan),
    RollbackModeChosen(RollbackMode),
    BoundaryMeasured(BoundaryCounts),

    /// `unfence_changes` is present if the topic is created fenced.
    Creating {
        role: Role,
        spec: TopicSpec,
        unfence_changes: Option<ConfigChanges>,
    },
    Created {
        role: Role,
        id: TopicId,
    },
    /// The topic with this ID has the source's name, and must be backed up and deleted.
    ConflictFound {
        id: TopicId,
    },
    Fencing {
        role: Role,
        unfence_changes: ConfigChanges,
    },
    FencingByAcl {
        role: Role,
        fence: AclFence,
    },
    FinalOffsetsRead {
        role: Role,
        offsets: EndOffsets,
    },
    Opening(Role),
    Unfenced(Role),
    Deleting(Role),
    /// The delete did not take effect.
    DeleteCancelled(Role),
    /// The topic was deleted, or was never created.
    Removed(Role),
    /// One attempt to delete or grow the topic is sent through `broker_id`.
    Forwarding {
        role: Role,
        broker_id: i32,
    },
    /// That attempt can have no further effect.
    ForwardingResolved,
    GrantingAcls(Vec<Acl>),

    CheckpointSaved {
        phase: CopyPhase,
        checkpoint: Checkpoint,
    },
    CopyReset(CopyPhase),

    GroupsFound(BTreeSet<String>),
    /// Groups that commit without members and may be running, so that their stop cannot be verified.
    StandaloneGroupsFound(BTreeSet<String>),
    /// See [`super::TranslatedOffsets`].
    OffsetsTranslated {
        group: String,
        offsets: Option<CommittedOffsets>,
        redelivered_record_count: u64,
        skipped_record_count: u64,
    },
    /// Part of the commit metadata that belongs to the group's last translated offsets.
    CommitMetadataSaved {
        group: String,
        metadata: CommitMetadata,
    },
    /// An upper bound on the records that `group` read on the topic in `role`, and also receives on another.
    DuplicatesCounted {
        group: String,
        role: Role,
        record_count: u64,
    },
    /// The lag of each group that is behind on the source when it moves to a new name.
    SourceLagsMeasured(BTreeMap<String, u64>),
}

impl TopicEvent {
    pub fn for_topic(self, name: &str) -> Event {
        Event::Topic { name: name.into(), event: self }
    }
}
