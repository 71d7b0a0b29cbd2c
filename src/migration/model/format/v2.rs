//! Formats 1 and 2, under their stored names, and their conversion to today's events. Format 1 is a subset of format 2.
//!
//! These formats have one topic, whose name is the record's key. They store neither step lists nor rewinds, so the rules
//! of releases 0.1.0 and 0.2.0 are frozen here. They must not follow the planner.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::values::{
    StoredCopyPhase, StoredMigrationSpec, StoredRole, StoredRollbackMode, StoredStopReason, StoredTopicSpec,
};
use crate::applications::acl_fence::AclFence;
use crate::copy::{Checkpoint, PartitionMapping};
use crate::kafka::{Acl, CommittedOffsets, ConfigChanges, EndOffsets, TopicId};
use crate::merge::BoundaryCounts;
use crate::migration::model::Step::*;
use crate::migration::model::{
    ConfigPlan, CopyConfig, CopyPhase, Event, MigrationSpec, MigrationState, Operation, Role, RollbackMode, Step,
    StopReason, TopicEvent, TopicSide, TopicSpec, TopicState,
};
use crate::plan::{History, Strategy};

#[rustfmt::skip]
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StoredEvent {
    Began {
        #[serde(with = "StoredMigrationSpec")] goal: MigrationSpec,
        source_id: TopicId,
        #[serde(with = "StoredTopicSpec")] source: TopicSpec,
        placement: Option<PartitionMapping>,
    },
    Resumed { displaced: bool },
    RollingBack { case: Option<StoredMode> },
    Chose(StoredMode),
    Finishing { boundary: Option<BoundaryCounts> },
    Ended,
    Starting(Step),
    Done(Step),
    Halted(#[serde(with = "StoredStopReason")] StopReason),
    Committing,
    Uncommitted,
    GivingBack,
    GaveBack,
    Creating {
        #[serde(with = "StoredRole")] role: Role,
        #[serde(with = "StoredTopicSpec")] shape: TopicSpec,
        lift: Option<ConfigChanges>,
    },
    Created { #[serde(with = "StoredRole")] role: Role, id: TopicId },
    Evicting { id: TopicId },
    Fencing { #[serde(with = "StoredRole")] role: Role, lift: ConfigChanges },
    FencingByAcl { #[serde(with = "StoredRole")] role: Role, fence: AclFence },
    Sealed { #[serde(with = "StoredRole")] role: Role, ends: EndOffsets },
    Opening(#[serde(with = "StoredRole")] Role),
    Unfenced(#[serde(with = "StoredRole")] Role),
    Deleting(#[serde(with = "StoredRole")] Role),
    Relaying { #[serde(with = "StoredRole")] role: Role, via: i32 },
    Relayed,
    Spared(#[serde(with = "StoredRole")] Role),
    Gone(#[serde(with = "StoredRole")] Role),
    Granting(Vec<Acl>),
    Barrier,
    Copied { #[serde(with = "StoredCopyPhase")] leg: CopyPhase, checkpoint: Checkpoint },
    CopyingAfresh(#[serde(with = "StoredCopyPhase")] CopyPhase),
    FoundGroups(BTreeSet<String>),
    HandedOver { group: String, handover: StoredOffsets },
    Noted(String),
}

#[derive(Deserialize)]
#[serde(transparent)]
pub struct StoredMode(#[serde(with = "StoredRollbackMode")] RollbackMode);

#[derive(Deserialize)]
pub struct StoredOffsets {
    offsets: Option<CommittedOffsets>,
    redelivered: u64,
    given_up: u64,
}

impl StoredEvent {
    pub fn get_new_topic(&self) -> Option<&str> {
        if let Self::Began { goal, .. } = self { goal.strategy.new_topic() } else { None }
    }

    /// The equivalent events for the migration of `topic`, which is in `state` before them.
    pub fn upcast(self, topic: &str, state: Option<&MigrationState>) -> Vec<Event> {
        let for_topic = |event: TopicEvent| event.for_topic(topic);
        let choose_mode = |mode: StoredMode| for_topic(TopicEvent::RollbackModeChosen(mode.0));
        let list_steps =
            || state.and_then(|state| Some(list_steps(state, state.topics.get(topic)?))).unwrap_or_default();
        let topic_event = match self {
            Self::Began { goal, source_id, source, placement } => {
                let configs = TopicEvent::ConfigsPlanned(build_config_plan());
                let added = TopicEvent::Added { spec: goal, source_id, source, mapping: placement, staging_name: None };
                return vec![Event::MigrationStarted, for_topic(added), for_topic(configs)];
            }
            Self::Resumed { displaced } => {
                let repeats_copy = state
                    .is_some_and(|state| state.is_completed(CopyHistory) && !state.is_paused() && !state.is_committed);
                let rewind = repeats_copy.then(|| Event::StepsRewound(vec![CopyHistory]));
                return [Event::RunResumed { has_preempted_runner: displaced }].into_iter().chain(rewind).collect();
            }
            Self::RollingBack { case } => {
                return [Event::RollbackStarted].into_iter().chain(case.map(choose_mode)).collect();
            }
            Self::Chose(mode) => return vec![choose_mode(mode)],
            Self::Finishing { boundary } => {
                let measured = boundary.map(TopicEvent::BoundaryMeasured).map(for_topic);
                return [Event::FinishStarted].into_iter().chain(measured).collect();
            }
            Self::Ended => return vec![Event::StepsPlanned(list_steps()), Event::OperationEnded],
            Self::Starting(step) => {
                // `before` and `after` ran if the plan had those hooks, which the journal does not say.
                let (before, after) = ((step == Before).then_some(step), (step == After).then_some(step));
                let steps = before.into_iter().chain(list_steps()).chain(after).collect();
                return vec![Event::StepsPlanned(steps), Event::StepStarted(step)];
            }
            Self::Done(step) => return vec![Event::StepCompleted(step)],
            Self::Halted(reason) => return vec![Event::RunStopped(reason)],
            Self::Committing => return vec![Event::Committing],
            Self::Uncommitted => return vec![Event::CommitReverted],
            Self::GivingBack => return vec![Event::AbortingPause],
            Self::GaveBack => {
                let is_forward = state.is_some_and(|state| state.operation == Operation::Forward);
                let steps = list_steps().into_iter().skip_while(|&step| is_forward && step != StopProducers);
                return vec![Event::StepsRewound(steps.chain([Before, CopyHistory]).collect()), Event::PauseAborted];
            }
            Self::Barrier => return vec![Event::BarrierReserved],
            Self::Noted(note) => return vec![Event::NoteAdded(note)],
            Self::Evicting { id } => {
                let is_creating = state.is_some_and(|state| state.current_step == Some(Create));
                let steps = [Restore, CopyBack, SetOffsets, Open].into_iter().chain((!is_creating).then_some(Create));
                return vec![for_topic(TopicEvent::ConflictFound { id }), Event::StepsRewound(steps.collect())];
            }
            Self::CopyingAfresh(CopyPhase::History) => {
                let rewind = Event::StepsRewound(vec![CreateTarget, CreateStaging, CopyHistory]);
                return vec![for_topic(TopicEvent::CopyReset(CopyPhase::History)), rewind];
            }
            Self::CopyingAfresh(phase) => TopicEvent::CopyReset(phase),
            Self::Creating { role, shape, lift } => TopicEvent::Creating { role, spec: shape, unfence_changes: lift },
            Self::Created { role, id } => TopicEvent::Created { role, id },
            Self::Fencing { role, lift } => TopicEvent::Fencing { role, unfence_changes: lift },
            Self::FencingByAcl { role, fence } => TopicEvent::FencingByAcl { role, fence },
            Self::Sealed { role, ends } => TopicEvent::FinalOffsetsRead { role, offsets: ends },
            Self::Opening(role) => TopicEvent::Opening(role),
            Self::Unfenced(role) => TopicEvent::Unfenced(role),
            Self::Deleting(role) => TopicEvent::Deleting(role),
            Self::Relaying { role, via } => TopicEvent::Forwarding { role, broker_id: via },
            Self::Relayed => TopicEvent::ForwardingResolved,
            Self::Spared(role) => TopicEvent::DeleteCancelled(role),
            Self::Gone(role) => TopicEvent::Removed(role),
            Self::Granting(acls) => TopicEvent::GrantingAcls(acls),
            Self::Copied { leg, checkpoint } => TopicEvent::CheckpointSaved { phase: leg, checkpoint },
            Self::FoundGroups(names) => TopicEvent::GroupsFound(names),
            Self::HandedOver { group, handover } => TopicEvent::OffsetsTranslated {
                group,
                offsets: handover.offsets,
                redelivered_record_count: handover.redelivered,
                skipped_record_count: handover.given_up,
            },
        };
        vec![for_topic(topic_event)]
    }
}

/// Every copy destination had these configs.
fn build_config_plan() -> ConfigPlan {
    const SIZE_LIMIT: u64 = 104_857_600;
    let configs = [
        ("cleanup.policy", "delete"),
        ("retention.ms", "-1"),
        ("retention.bytes", "-1"),
        ("message.timestamp.type", "CreateTime"),
        ("message.timestamp.before.max.ms", "9223372036854775806"),
        ("message.timestamp.after.max.ms", "9223372036854775806"),
        ("max.message.bytes", &SIZE_LIMIT.to_string()),
    ];
    let mut changes = ConfigChanges::from(configs.map(|(key, value)| (key.into(), Some(value.into()))));
    changes.insert("segment.bytes".into(), None);
    let config = CopyConfig { changes, ..CopyConfig::default() };
    ConfigPlan {
        size_limit: SIZE_LIMIT,
        staging: config.clone(),
        target: config.clone(),
        source: config,
        ..ConfigPlan::default()
    }
}

fn list_steps(state: &MigrationState, topic: &TopicState) -> Vec<Step> {
    let steps = match state.operation {
        Operation::Forward => list_forward_steps(topic),
        Operation::Rollback => list_rollback_steps(state, topic),
        Operation::Finish => vec![(Retire, true)],
    };
    steps.into_iter().filter_map(|(step, is_included)| is_included.then_some(step)).collect()
}

#[rustfmt::skip]
fn list_forward_steps(topic: &TopicState) -> Vec<(Step, bool)> {
    let steps: &[Step] = match topic.spec.strategy {
        Strategy::DualRead { .. } => &[CreateTarget, SetOffsets, ReadBoth, SwitchProducers, Fence, Drain, ReadNew],
        Strategy::Recreate { history: History::Discard } => {
            let steps = [
                StopProducers, Fence, Drain, StopConsumers,
                Delete, Create, Restore, SetOffsets, Open, StartProducers, StartConsumers, Retire,
            ];
            return steps.map(|step| (step, topic.has_created_staging() || !matches!(step, Restore | Retire))).into();
        }
        Strategy::Recreate { history: History::Keep { .. } } => &[
            CreateStaging, CopyHistory, StopProducers, Fence, CopyTail, Drain, StopConsumers,
            Delete, Create, Restore, SetOffsets, Open, StartProducers, StartConsumers,
        ],
        Strategy::Copy { .. } => &[
            CreateTarget, CopyHistory, StopProducers, Fence, CopyTail, Drain, StopConsumers,
            SetOffsets, Open, StartProducers, StartConsumers,
        ],
        Strategy::Grow => &[
            StopProducers, Fence, Drain, StopConsumers, AddPartitions, SetOffsets, Open, StartProducers, StartConsumers,
        ],
    };
    steps.iter().map(|&step| (step, true)).collect()
}

#[rustfmt::skip]
fn list_rollback_steps(state: &MigrationState, topic: &TopicState) -> Vec<(Step, bool)> {
    let before = state.applications_before_rollback;
    let (has_new_name, has_staging) = (topic.spec.strategy.new_topic().is_some(), topic.has_created_staging());
    let has_moved_producers = before.producers.side == TopicSide::Target;
    let mut steps = vec![(StopProducers, has_new_name && has_moved_producers), (SealTarget, has_new_name)];
    steps.extend(match topic.rollback_mode {
        None => vec![],
        Some(RollbackMode::Undo) => vec![
            (Open, true), (StartProducers, before.producers.is_affected()),
            (StartConsumers, before.consumers.is_affected()), (Retire, has_new_name || has_staging),
        ],
        Some(RollbackMode::CopyBack { .. }) => vec![
            (StopProducers, !has_moved_producers), (StopConsumers, true), (CopyBack, true), (SetOffsets, true),
            (Open, true), (StartProducers, true), (StartConsumers, true),
        ],
        Some(RollbackMode::Rebuild { .. }) => vec![
            (StopProducers, true), (StopConsumers, true), (Delete, true), (Create, true), (CopyBack, has_staging),
            (SetOffsets, true), (Open, true), (StartProducers, true), (StartConsumers, true), (Retire, has_staging),
        ],
    });
    steps
}
