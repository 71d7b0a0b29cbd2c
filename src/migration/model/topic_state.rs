//! The state of one topic's migration. Only `replay` changes it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::{ConfigPlan, CopyPhase, MigrationSpec, Operation, Role, RollbackMode, TopicSpec};
use crate::applications::acl_fence::AclFence;
use crate::copy::{Checkpoint, PartitionMapping};
use crate::kafka::{Acl, CommitMetadata, CommittedOffsets, ConfigChanges, EndOffsets, TopicId};
use crate::merge::BoundaryCounts;
use crate::plan::Plan;

#[derive(Clone, Debug)]
pub struct TopicState {
    /// The source's name.
    pub name: String,
    pub spec: MigrationSpec,
    /// The source before the migration changed it.
    pub source: TopicSpec,
    /// How its producers map keys to the new partitions, if that is known.
    pub mapping: Option<PartitionMapping>,
    /// As journalled. `Names` also covers the formats that lack it.
    pub staging_name: Option<String>,
    pub(super) derived_quiet: Option<Duration>,
    pub config_plan: Arc<ConfigPlan>,
    pub rollback_mode: Option<RollbackMode>,
    pub resources: Resources,
    pub(super) checkpoints: BTreeMap<CopyPhase, Vec<Arc<Checkpoint>>>,
    pub groups: Groups,
    /// The last final end offsets of the source, which outlive it and its fence.
    pub source_final_offsets: Option<EndOffsets>,
    /// As measured before the source was retired.
    pub boundary: Option<BoundaryCounts>,
}

/// The Kafka topics and ACLs that belong to one topic's migration.
#[derive(Clone, Debug, Default)]
pub struct Resources {
    pub instances: BTreeMap<Role, TopicInstance>,
    /// The roles in which a topic was created, even if it has since been deleted.
    pub created_roles: BTreeSet<Role>,
    /// A broker with stale metadata can still list these.
    pub deleted_ids: Vec<TopicId>,
    pub in_doubt_request: Option<InDoubtRequest>,
    /// An ACL applies to a name, so it outlives the topic.
    pub acl_fences: BTreeMap<Role, AclFence>,
    /// The ACLs that were copied to a new name.
    pub granted_acls: Vec<Acl>,
}

/// One Kafka topic.
#[derive(Clone, Debug, Default)]
pub struct TopicInstance {
    /// `None` between the intent to create it and the outcome.
    pub id: Option<TopicId>,
    /// What the tool requested, if it created the topic.
    pub requested_spec: Option<TopicSpec>,
    /// Present if it may have a config fence.
    pub unfence_changes: Option<ConfigChanges>,
    pub final_offsets: Option<EndOffsets>,
    /// Whether it may have its final config.
    pub is_opened: bool,
    pub is_deleting: bool,
    /// For a conflicting topic that the tool created: the copy that wrote to it, and its last checkpoint.
    pub copied_by: Option<(CopyPhase, Arc<Checkpoint>)>,
}

/// A delete or partition increase whose outcome is unknown.
#[derive(Clone, Copy, Debug)]
pub struct InDoubtRequest {
    pub role: Role,
    pub broker_id: i32,
}

/// The topic's consumer groups.
#[derive(Clone, Debug, Default)]
pub struct Groups {
    pub names: BTreeSet<String>,
    /// Those that were known when `drain` completed.
    pub names_at_drain: BTreeSet<String>,
    /// See `TopicEvent::StandaloneGroupsFound`.
    pub standalone_names: BTreeSet<String>,
    pub translations: BTreeMap<(Operation, String), Arc<TranslatedOffsets>>,
    /// The highest `TopicEvent::DuplicatesCounted`.
    pub duplicate_counts: BTreeMap<(String, Role), u64>,
    pub source_lags: BTreeMap<String, u64>,
}

/// A group's offsets on the topic that it moves to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TranslatedOffsets {
    /// `None` is the log start offset of every partition.
    pub offsets: Option<CommittedOffsets>,
    /// Records that it has read and receives again.
    pub redelivered_record_count: u64,
    /// Records that an ignored group had not read, and never will.
    pub skipped_record_count: u64,
    /// By source partition.
    pub metadata: CommitMetadata,
}

impl TopicState {
    /// The plan's `quiet` or, if the plan omits it, the value that the last dry run derived.
    pub fn get_quiet(&self, plan: &Plan) -> Duration {
        self.derived_quiet.filter(|_| plan.limits.is_quiet_default).unwrap_or(plan.limits.quiet)
    }

    pub fn get_instance(&self, role: Role) -> Option<&TopicInstance> {
        self.resources.instances.get(&role)
    }

    pub fn has_instance(&self, role: Role) -> bool {
        self.get_instance(role).is_some()
    }

    pub fn get_topic_id(&self, role: Role) -> Option<&TopicId> {
        self.get_instance(role)?.id.as_ref()
    }

    pub fn get_final_offsets(&self, role: Role) -> Option<&EndOffsets> {
        self.get_instance(role)?.final_offsets.as_ref()
    }

    pub fn get_unfence_changes(&self, role: Role) -> Option<&ConfigChanges> {
        self.get_instance(role)?.unfence_changes.as_ref()
    }

    pub fn is_deleting(&self, role: Role) -> bool {
        self.get_instance(role).is_some_and(|instance| instance.is_deleting)
    }

    /// Whether the migration has deleted the topic in `role`, may have, or has none.
    pub fn may_be_deleted(&self, role: Role) -> bool {
        self.get_instance(role).is_none_or(|instance| instance.is_deleting)
    }

    pub fn has_created_staging(&self) -> bool {
        self.resources.created_roles.contains(&Role::Staging)
    }

    pub fn list_checkpoints(&self, phase: CopyPhase) -> &[Arc<Checkpoint>] {
        self.checkpoints.get(&phase).map_or(&[], Vec::as_slice)
    }

    pub fn get_last_checkpoint(&self, phase: CopyPhase) -> Option<&Checkpoint> {
        self.list_checkpoints(phase).last().map(Arc::as_ref)
    }

    pub fn get_translation(&self, operation: Operation, group: &str) -> Option<&TranslatedOffsets> {
        self.groups.translations.get(&(operation, group.to_owned())).map(Arc::as_ref)
    }
}
