//! The findings about missing ACLs, with the `kafka-acls.sh` commands that add them.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;

use super::MAX_CONCURRENT_REQUESTS;
use crate::applications::acl_command;
use crate::error::ErrorCode;
use crate::kafka::{Acl, AclOperation, Cluster, Error, Permission, Resource, ResourceKind, ignore_denied};
use crate::migration::preflight::{Finding, Severity};

const MISSING: ErrorCode = ErrorCode::MissingAcls;
/// For requirements that no broker has denied, and that a custom authorizer may meet without any ACL.
const ROLE_REMEDY_SUFFIX: &str = "\nor, if a role grants them, add \"missing-acls\" to `accept`";

/// Merges `acl_findings` with `others`. A `missing-acls` finding replaces their `denied` findings.
pub fn merge_findings(mut others: Vec<Finding>, mut acl_findings: Vec<Finding>) -> Vec<Finding> {
    let is_denial = |finding: &Finding| finding.code == ErrorCode::Denied;
    if let Some(missing) = acl_findings.iter_mut().find(|finding| finding.code == MISSING)
        && others.iter().any(is_denial)
    {
        others.retain(|finding| !is_denial(finding));
        *missing = Finding::blocker(MISSING, &missing.message, missing.remedy.trim_end_matches(ROLE_REMEDY_SUFFIX));
    }
    acl_findings.append(&mut others);
    acl_findings
}

/// The DENY ACLs that would still deny these operations after an ALLOW is added.
pub async fn fetch_deny_acls(
    cluster: &Cluster,
    principal: &str,
    denied: &BTreeMap<&Resource, Vec<AclOperation>>,
) -> Result<Vec<Acl>, Error> {
    let mut denials = BTreeSet::new();
    for chunk in Vec::from_iter(denied).chunks(MAX_CONCURRENT_REQUESTS) {
        let found =
            try_join_all(chunk.iter().map(async |(resource, _)| ignore_denied(cluster.describe_acls(resource).await)))
                .await?;
        for (&(resource, operations), acls) in chunk.iter().zip(found) {
            let acls = acls.flatten().unwrap_or_default();
            let rules = operations.iter().flat_map(|&operation| acls.list_matching(principal, operation, resource));
            denials.extend(rules.filter(|acl| acl.permission == Permission::Deny).cloned());
        }
    }
    Ok(Vec::from_iter(denials))
}

pub fn build_findings(
    cluster: &Cluster,
    principal: &str,
    missing: &[Acl],
    denials: &[Acl],
    is_confirmed: bool,
    unknown: &[Acl],
) -> Vec<Finding> {
    let mut findings = Vec::new();
    if !missing.is_empty() {
        let (mut message, mut first) = (format!("{principal} lacks:{}", format_acls_by_resource(missing)), "");
        if !denials.is_empty() {
            message += &format!("\nand these DENY ACLs override any grant:{}", format_acls(denials));
            first = "remove or narrow those denials, and ";
        }
        if missing.iter().any(|acl| {
            (acl.resource.kind, acl.operation) == (ResourceKind::Group, AclOperation::Describe)
                && acl.resource.name != "*"
        }) {
            message += "\nUnless `allow.everyone.if.no.acl.found` is true, grant Describe on group `*`, or a group that appears later stops the run";
        }
        let commands = acl_command::format_add(&cluster.config().format_admin_tool_flags(), missing);
        let remedy = format!("have an administrator {first}run this, then plan again:\n {commands}");
        findings.push(match is_confirmed {
            true => Finding::blocker(MISSING, message, remedy),
            false => Finding {
                severity: Severity::Overridable,
                ..Finding::blocker(MISSING, message, remedy + ROLE_REMEDY_SUFFIX)
            },
        });
    }
    if !unknown.is_empty() {
        let message = format!("the ACLs do not show whether {principal} has:{}", format_acls_by_resource(unknown));
        let remedy = "make sure that it does; if brokers map it to another principal name, set `cutover.principal` in the client config";
        findings.push(Finding::warning(ErrorCode::AclsUnchecked, message, remedy));
    }
    findings
}

pub fn format_acls(acls: &[Acl]) -> String {
    acls.iter().map(|acl| format!("\n- {acl}")).collect()
}

fn format_acls_by_resource(acls: &[Acl]) -> String {
    let line = |acls: &[Acl]| {
        let operations: Vec<_> = acls.iter().map(|acl| format!("{:?}", acl.operation)).collect();
        format!("\n- {} on {}", operations.join(", "), acls[0].resource)
    };
    acls.chunk_by(|one, other| one.resource == other.resource).map(line).collect()
}
