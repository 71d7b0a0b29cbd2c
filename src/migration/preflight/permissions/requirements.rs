//! What a migration, its rollback and `finish` must be allowed to do. docs/permissions.md says the same.

use AclOperation::{Alter, AlterConfigs, Create, Delete, Describe, DescribeConfigs, Read, Write};

use crate::kafka::{AclOperation, Resource, ResourceKind};
use crate::migration::planner::Names;
use crate::plan::{Fence, Plan};

/// On a topic that the tool creates, fills, opens and may have to delete.
const CREATED_TOPIC_OPERATIONS: &[AclOperation] = &[Read, Write, Create, Delete, AlterConfigs];

pub struct Requirement {
    pub operation: AclOperation,
    pub resource: Resource,
    /// The resource of the suggested ACL. One prefix covers the tool's own names in every migration.
    pub grant_resource: Resource,
}

/// The cluster state that the requirements depend on.
pub struct ClusterFacts<'a> {
    pub topic_groups: Vec<&'a str>,
    /// Groups that cannot be described, and so may consume the source.
    pub hidden_groups: Vec<&'a str>,
    /// Whether `allow.everyone.if.no.acl.found` may apply to groups. An ACL on `*` would end that.
    pub may_allow_everyone: bool,
    /// Whether a group will still have members when its offsets are set.
    pub has_running_group: bool,
    pub has_journal: bool,
}

pub fn list_requirements(plan: &Plan, facts: &ClusterFacts) -> Vec<Requirement> {
    let (names, mut requirements) = (Names::new(plan, None), Vec::new());
    let mut require = |operations: &[AclOperation], resource: Resource, grant_resource: Option<&Resource>| {
        let grant_resource = grant_resource.unwrap_or(&resource);
        let to_requirement =
            |&operation| Requirement { operation, resource: resource.clone(), grant_resource: grant_resource.clone() };
        requirements.extend(operations.iter().map(to_requirement));
    };

    require(if plan.fence == Fence::Acl { &[Describe, Alter] } else { &[Describe] }, Resource::cluster(), None);
    let group = |name| Resource::new(ResourceKind::Group, name);
    let wildcard_group = (!facts.may_allow_everyone).then(|| group("*"));
    facts.hidden_groups.iter().for_each(|name| require(&[Describe], group(name), wildcard_group.as_ref()));
    facts.topic_groups.iter().for_each(|name| require(&[Read], group(name), None));

    let source_operations: &[_] = match (plan.strategy.grows(), plan.fence) {
        (true, Fence::Config) => &[Read, Alter, AlterConfigs],
        (true, _) => &[Read, Alter, DescribeConfigs],
        _ if plan.strategy.recreates() => CREATED_TOPIC_OPERATIONS,
        _ => &[Read, Write, Delete, AlterConfigs],
    };
    require(source_operations, Resource::topic(&names.source), None);
    if plan.strategy.new_topic().is_some() {
        require(CREATED_TOPIC_OPERATIONS, Resource::topic(&names.target), None);
    }

    let prefixed = |kind| Resource { prefixed: true, ..Resource::new(kind, &plan.cluster.prefix) };
    let prefixed_topics = Some(&prefixed(ResourceKind::Topic));
    let journal_operations: &[_] = if facts.has_journal { &[Read, Write] } else { &[Read, Write, Create] };
    require(journal_operations, Resource::topic(&plan.cluster.prefix), prefixed_topics);
    require(&[Write, Create, Delete, AlterConfigs], Resource::topic(&names.canary), prefixed_topics);
    // Even with `history = "discard"`, an unexpected producer's records are saved in staging.
    if plan.strategy.recreates() {
        require(CREATED_TOPIC_OPERATIONS, Resource::topic(&names.staging), prefixed_topics);
    }
    // Only a transaction can set the offsets of a group that has members.
    if facts.has_running_group || plan.strategy.reads_both() {
        let id = Resource::new(ResourceKind::TransactionalId, &names.transactional_id);
        require(&[Write], id, Some(&prefixed(ResourceKind::TransactionalId)));
    }
    requirements
}
