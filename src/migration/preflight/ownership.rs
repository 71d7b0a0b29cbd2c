//! Checks for other writers of the source: a tool that manages the topic, and producers when `fence = "none"`.

use super::{Finding, Snapshot};
use crate::error::ErrorCode;
use crate::migration::model::TopicSpec;
use crate::migration::planner::describe_owner_change;
use crate::plan::{Fence, Manager, Plan};

pub fn check_ownership(plan: &Plan, snapshot: &Snapshot) -> Vec<Finding> {
    let topic = &plan.topic;
    let managed =
        describe_owner_change(plan, &TopicSpec::from_topic(&snapshot.source, &snapshot.config)).map(|change| {
            let message = format!("`{topic}` has an owner, which would undo this migration unless `before` pauses it");
            Finding::warning(ErrorCode::Managed, message, format!("before `after` resumes it, {change}"))
        });
    let unfenced = (plan.fence == Fence::None).then(|| {
        let message = format!(
            "with no fence, a producer that is still running can write to `{topic}`. That is detected up to the last \
             check, but a record acknowledged between that check and a delete is lost"
        );
        Finding::warning(ErrorCode::NoFence, message, "make sure that the hooks stop every producer")
    });
    let reverted = (plan.fence == Fence::Acl && plan.managed_by == Some(Manager::Strimzi)).then(|| {
        let message = "Strimzi's User Operator removes every ACL that no KafkaUser declares, within two minutes, and would remove this fence";
        Finding::overridable(ErrorCode::AclFenceReverted, message, "use `fence = \"config\"`, unless no User Operator manages ACLs")
    });
    managed.into_iter().chain(unfenced).chain(reverted).collect()
}
