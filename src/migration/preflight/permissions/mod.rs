//! Finds every ACL that the tool lacks, and the ACLs that it would add.
//!
//! It sends its own requests, since it must work when the snapshot or the journal is denied.

mod authorization;
mod findings;
mod requirements;

use std::collections::{BTreeMap, BTreeSet};

use authorization::Authorization;
pub use findings::merge_findings;
use findings::{build_findings, fetch_deny_acls, format_acls};
use futures::future::try_join_all;
use requirements::{ClusterFacts, Requirement};

use super::Finding;
use crate::applications::acl_fence::AclFence;
use crate::applications::{acl_copy, principal};
use crate::error::{CommandError, ErrorCode};
use crate::inspect::GroupSnapshot;
use crate::kafka::{Acl, AclOperation, Cluster, Error, Permission, Resource, ResourceKind, ignore_denied};
use crate::plan::{Fence, Plan};

const MAX_CONCURRENT_REQUESTS: usize = 64;

pub async fn check_permissions(cluster: &Cluster, plan: &Plan) -> Result<Vec<Finding>, CommandError> {
    let cluster_resource = Resource::cluster();
    let has_authorizer = !matches!(cluster.describe_acls(&cluster_resource).await, Ok(None));
    let mut findings = Vec::new();
    if plan.fence == Fence::Acl {
        let fence = AclFence::prepare(cluster, &plan.topic, &plan.producers, plan.strategy.recreates()).await;
        // Unless the tool is a super user, its access to a topic without ACLs proves that everyone has access.
        if fence.as_ref().is_ok_and(AclFence::allows_everyone)
            && cluster.describe_cluster().await?.allowed.contains(&AclOperation::ClusterAction)
        {
            let message = format!(
                "`{}` has no ACL, so the fence would allow everyone but its producers to use it. That changes nothing only if `allow.everyone.if.no.acl.found` is true, and brokers do not show its value",
                plan.topic
            );
            findings.push(Finding::overridable(
                ErrorCode::AclFenceOpens,
                message,
                "unless it is true, use `fence = \"config\"`",
            ));
        }
        findings.push(match fence {
            Ok(fence) => {
                let message =
                    format!("while it is active, the fence adds these ACLs:{}", format_acls(&fence.list_acls()));
                Finding::warning(
                    ErrorCode::AclFenceAdds,
                    message,
                    "check that every producer's principal is listed; no ACL stops a super user",
                )
            }
            Err(error) => error.into(),
        });
    }
    if !has_authorizer {
        return Ok(findings);
    }
    let mut copied_acls = Vec::new();
    if let Some(new) = plan.strategy.new_topic() {
        copied_acls =
            ignore_denied(acl_copy::fetch_uncovered_acls(cluster, &plan.topic, new).await)?.unwrap_or_default();
        findings.extend((!copied_acls.is_empty()).then(|| {
            let message = format!(
                "some ACLs of `{}` do not cover `{new}`, so `apply` adds:{}",
                plan.topic,
                format_acls(&copied_acls)
            );
            Finding::warning(ErrorCode::AclsCarried, message, "if ACLs are managed elsewhere, add them there first")
        }));
    }
    let acl_findings = check_missing_acls(cluster, plan, &copied_acls).await?;
    Ok(merge_findings(findings, acl_findings))
}

async fn check_missing_acls(cluster: &Cluster, plan: &Plan, copied_acls: &[Acl]) -> Result<Vec<Finding>, Error> {
    let (cluster_info, journal, principal, groups) = futures::join!(
        cluster.describe_cluster(),
        cluster.describe_topic(&plan.cluster.prefix),
        principal::detect_principal(cluster, &plan.topic),
        fetch_visible_groups(cluster),
    );
    let (allowed, principal, (group_snapshot, hidden)) =
        (cluster_info?.allowed, ignore_denied(principal)?.flatten(), groups?);
    let topic_groups = group_snapshot.list_topic_groups(&plan.topic);
    let requirements = requirements::list_requirements(
        plan,
        &ClusterFacts {
            topic_groups: topic_groups.iter().map(|group| group.name()).collect(),
            hidden_groups: hidden.iter().map(String::as_str).collect(),
            may_allow_everyone: !hidden.is_empty()
                && !matches!(
                    ignore_denied(Authorization::fetch_default(cluster).await)?,
                    Some(Authorization::Reported(_))
                ),
            has_running_group: topic_groups
                .iter()
                .any(|group| group.needs_transaction(&plan.topic, plan.groups.ignores(group.name()))),
            has_journal: ignore_denied(journal)?.flatten().is_some(),
        },
    );

    let group = |name| Resource::new(ResourceKind::Group, name);
    let mut authorizations = BTreeMap::from([(Resource::cluster(), Authorization::Reported(allowed.clone()))]);
    authorizations.extend(hidden.iter().map(|name| (group(name), Authorization::deny_all())));
    let described = group_snapshot.groups().filter(|found| !found.allowed.is_empty());
    authorizations.extend(described.map(|found| (group(&found.name), Authorization::Reported(found.allowed.clone()))));
    let others: BTreeSet<_> = requirements
        .iter()
        .map(|requirement| &requirement.resource)
        .filter(|&one| !authorizations.contains_key(one))
        .collect();
    let found =
        try_join_all(others.iter().map(|resource| Authorization::fetch(cluster, resource, principal.as_deref())))
            .await?;
    authorizations.extend(others.into_iter().cloned().zip(found));

    let name = principal.or_else(|| cluster.config().detect_principal_name()).unwrap_or("User:NAME".into());
    let (mut missing, mut unknown, mut is_confirmed) = (BTreeSet::new(), BTreeSet::new(), false);
    let cluster_resource = Resource::cluster();
    let mut denied: BTreeMap<&Resource, Vec<AclOperation>> = BTreeMap::new();
    // Create on the cluster allows creating any topic.
    let needs_own_acl = |requirement: &&Requirement| {
        requirement.operation != AclOperation::Create || !allowed.contains(&AclOperation::Create)
    };
    for Requirement { operation, resource, grant_resource } in requirements.iter().filter(needs_own_acl) {
        let grant = Acl::new(Permission::Allow, &name, *operation, grant_resource.clone());
        match authorizations[resource].allows(*operation, resource) {
            Some(true) => {}
            Some(false) => {
                is_confirmed |= matches!(authorizations[resource], Authorization::Reported(_));
                missing.insert(grant);
                denied.entry(resource).or_default().push(*operation);
            }
            None => _ = unknown.insert(grant),
        }
    }
    // AlterConfigs implies DescribeConfigs, so that is not a requirement. A DENY ACL can still remove it.
    let source = Resource::topic(&plan.topic);
    let is_allowed =
        |operation| authorizations.get(&source).and_then(|authorizations| authorizations.allows(operation, &source));
    if is_allowed(AclOperation::AlterConfigs) == Some(true) && is_allowed(AclOperation::DescribeConfigs) == Some(false)
    {
        missing.insert(Acl::new(Permission::Allow, &name, AclOperation::DescribeConfigs, source.clone()));
        denied.entry(&source).or_default().push(AclOperation::DescribeConfigs);
    }
    // An ACL that the administrator must grant anyway need not be copied, which avoids requiring Alter on the cluster.
    if copied_acls.iter().any(|acl| !missing.contains(acl)) && !allowed.contains(&AclOperation::Alter) {
        missing.insert(Acl::new(Permission::Allow, &name, AclOperation::Alter, Resource::cluster()));
        denied.entry(&cluster_resource).or_default().push(AclOperation::Alter);
        is_confirmed = true;
    }
    // Only brokers and super users have ClusterAction.
    if allowed.contains(&AclOperation::ClusterAction) {
        unknown.clear();
    }
    let denials = fetch_deny_acls(cluster, &name, &denied).await?;
    Ok(build_findings(cluster, &name, &Vec::from_iter(missing), &denials, is_confirmed, &Vec::from_iter(unknown)))
}

/// The groups that can be described, and the names of those that are listed but cannot.
async fn fetch_visible_groups(cluster: &Cluster) -> Result<(GroupSnapshot, BTreeSet<String>), Error> {
    let names = cluster.list_groups().await?;
    if let Some(group_snapshot) = ignore_denied(GroupSnapshot::fetch(cluster, &names).await)? {
        return Ok((group_snapshot, BTreeSet::new()));
    }
    let mut hidden = BTreeSet::new();
    for chunk in Vec::from_iter(&names).chunks(MAX_CONCURRENT_REQUESTS) {
        let results =
            try_join_all(chunk.iter().map(async |name| ignore_denied(cluster.describe_group(name).await))).await?;
        hidden.extend(chunk.iter().zip(results).filter(|(_, group)| group.is_none()).map(|(&name, _)| name.clone()));
    }
    Ok((GroupSnapshot::fetch(cluster, &(&names - &hidden)).await?, hidden))
}
