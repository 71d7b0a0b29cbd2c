//! Detects the tool's own principal. No Kafka API returns it, so the authorized operations are compared with the ACLs.

use std::collections::BTreeSet;

use crate::kafka::{AclOperation, Acls, Cluster, EVERYONE, Error, Resource};

/// The authorized operations that a broker reports for one resource, and the ACLs on that resource.
struct AuthorizationSample {
    resource: Resource,
    acls: Acls,
    allowed: BTreeSet<AclOperation>,
}

impl AuthorizationSample {
    fn matches_principal(&self, principal: &str) -> bool {
        [
            AclOperation::Create,
            AclOperation::Alter,
            AclOperation::Describe,
            AclOperation::DescribeConfigs,
            AclOperation::AlterConfigs,
        ]
        .into_iter()
        .all(|operation| {
            let predicted = self.acls.is_allowed(principal, operation, &self.resource);
            predicted.is_none_or(|predicted| predicted == self.allowed.contains(&operation))
        })
    }
}

/// The principal whose ACLs explain the tool's authorized operations on the cluster and on `topic`. `None` if there is
/// none: for a super user, under role-based authorization, or with no authorizer.
pub async fn detect_principal(cluster: &Cluster, topic: &str) -> Result<Option<String>, Error> {
    let fetch_sample = async |resource: Resource, allowed| {
        let acls = cluster.describe_acls(&resource).await?.unwrap_or_default();
        Ok::<_, Error>(AuthorizationSample { resource, acls, allowed })
    };
    let cluster_operations = cluster.describe_cluster().await?.allowed;
    // With every operation authorized, the tool would match any administrator's ACLs.
    let has_cluster_action = cluster_operations.contains(&AclOperation::ClusterAction);
    let mut samples = vec![fetch_sample(Resource::cluster(), cluster_operations).await?];
    match cluster.describe_topic(topic).await {
        Ok(Some(found)) => samples.push(fetch_sample(Resource::topic(topic), found.allowed).await?),
        Err(error) if !error.is_denied() => return Err(error),
        _ => {}
    }
    let matches_principal = |principal: &String| samples.iter().all(|sample| sample.matches_principal(principal));
    if let Some(expected) = cluster.config().detect_principal_name().filter(matches_principal) {
        return Ok(Some(expected));
    }
    let acl_principals = samples.iter().flat_map(|sample| &sample.acls.0).map(|acl| acl.principal.clone());
    let mut candidates: BTreeSet<String> =
        acl_principals.filter(|name| name != EVERYONE && matches_principal(name)).collect();
    Ok(candidates.pop_first().filter(|_| candidates.is_empty() && !has_cluster_action))
}
