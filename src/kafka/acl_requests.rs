//! Reads and changes ACLs.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};

use super::cluster::{check_result_count, encode_string};
use super::wire::check_error_code;
use super::{Acl, AclOperation, Acls, Cluster, Code, Error, Permission, Resource, ResourceKind};

const OPERATIONS: &[(AclOperation, i8)] = &[
    (AclOperation::All, 2),
    (AclOperation::Read, 3),
    (AclOperation::Write, 4),
    (AclOperation::Create, 5),
    (AclOperation::Delete, 6),
    (AclOperation::Alter, 7),
    (AclOperation::Describe, 8),
    (AclOperation::ClusterAction, 9),
    (AclOperation::DescribeConfigs, 10),
    (AclOperation::AlterConfigs, 11),
    (AclOperation::IdempotentWrite, 12),
];
const RESOURCE_TYPES: &[(ResourceKind, i8)] = &[
    (ResourceKind::Topic, 2),
    (ResourceKind::Group, 3),
    (ResourceKind::Cluster, 4),
    (ResourceKind::TransactionalId, 5),
];
const PERMISSIONS: &[(Permission, i8)] = &[(Permission::Deny, 2), (Permission::Allow, 3)];
/// In a filter: any operation, or any permission.
const ANY: i8 = 1;
/// In a filter: the literal, prefixed and wildcard patterns that match a name.
const MATCH_PATTERN: i8 = 2;
const LITERAL_PATTERN: i8 = 3;
const PREFIXED_PATTERN: i8 = 4;

fn encode_enum<T: PartialEq>(table: &[(T, i8)], value: T) -> i8 {
    table.iter().find(|(variant, _)| *variant == value).expect("each table lists every variant").1
}

fn decode_enum<T: Copy>(table: &[(T, i8)], code: i8) -> Option<T> {
    table.iter().find(|(_, candidate)| *candidate == code).map(|(variant, _)| *variant)
}

fn encode_pattern_type(resource: &Resource) -> i8 {
    if resource.prefixed { PREFIXED_PATTERN } else { LITERAL_PATTERN }
}

/// Some compatible services send this in place of authorized operations. It is no denial: a request shows that.
pub(super) const OPERATIONS_OMITTED: i32 = i32::MIN;

/// The `authorized_operations` of a response, in which each operation's code is the index of a bit.
pub(super) fn decode_operations(bits: i32) -> BTreeSet<AclOperation> {
    OPERATIONS
        .iter()
        .filter(|(_, code)| bits == OPERATIONS_OMITTED || bits & (1 << code) != 0)
        .map(|(operation, _)| *operation)
        .collect()
}

impl Cluster {
    /// Every ACL that applies to `resource`. `None` means that the cluster has no authorizer.
    pub async fn describe_acls(&self, resource: &Resource) -> Result<Option<Acls>, Error> {
        match self.retry_request(format!("read the ACLs of {resource}"), || self.request_acls(None, resource)).await {
            Err(error) if error.code == Code::SecurityDisabled => Ok(None),
            acls => Ok(Some(Acls(acls?))),
        }
    }

    async fn request_acls(&self, broker: Option<i32>, resource: &Resource) -> Result<BTreeSet<Acl>, Error> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(encode_enum(RESOURCE_TYPES, resource.kind))
            .with_resource_name_filter(Some(encode_string(&resource.name)))
            .with_pattern_type_filter(MATCH_PATTERN)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY);
        let response = self.send(broker, request).await?;
        check_error_code(response.error_code, response.error_message.as_deref())?;
        let bindings = response.resources.iter().flat_map(|pattern| pattern.acls.iter().map(move |acl| (pattern, acl)));
        // The operations that `AclOperation` lacks are ones that this program never needs.
        let acls = bindings.filter_map(|(pattern, acl)| {
            Some(Acl {
                resource: Resource {
                    kind: decode_enum(RESOURCE_TYPES, pattern.resource_type)?,
                    name: pattern.resource_name.to_string(),
                    prefixed: pattern.pattern_type == PREFIXED_PATTERN,
                },
                permission: decode_enum(PERMISSIONS, acl.permission_type)?,
                principal: acl.principal.to_string(),
                host: acl.host.to_string(),
                operation: decode_enum(OPERATIONS, acl.operation)?,
            })
        });
        Ok(acls.collect())
    }

    /// Returns once every live broker enforces them. Those that exist already are no error.
    pub async fn create_acls(&self, acls: &[Acl]) -> Result<(), Error> {
        if acls.is_empty() {
            return Ok(());
        }
        let creations = acls.iter().map(|acl| {
            AclCreation::default()
                .with_resource_type(encode_enum(RESOURCE_TYPES, acl.resource.kind))
                .with_resource_name(encode_string(&acl.resource.name))
                .with_resource_pattern_type(encode_pattern_type(&acl.resource))
                .with_principal(encode_string(&acl.principal))
                .with_host(encode_string(&acl.host))
                .with_operation(encode_enum(OPERATIONS, acl.operation))
                .with_permission_type(encode_enum(PERMISSIONS, acl.permission))
        });
        let request = &CreateAclsRequest::default().with_creations(creations.collect());
        let create = |controller| async move {
            let results = self.send(Some(controller), request.clone()).await?.results;
            results
                .iter()
                .try_for_each(|result| check_error_code(result.error_code, result.error_message.as_deref()))?;
            check_result_count(results.len(), acls.len())
        };
        self.retry_change("create ACLs", create).await?;
        self.wait_for_acls(acls, true).await
    }

    /// Deletes exactly these, and returns once no live broker has any of them.
    pub async fn delete_acls(&self, acls: &[Acl]) -> Result<(), Error> {
        if acls.is_empty() {
            return Ok(());
        }
        let filters = acls.iter().map(|acl| {
            DeleteAclsFilter::default()
                .with_resource_type_filter(encode_enum(RESOURCE_TYPES, acl.resource.kind))
                .with_resource_name_filter(Some(encode_string(&acl.resource.name)))
                .with_pattern_type_filter(encode_pattern_type(&acl.resource))
                .with_principal_filter(Some(encode_string(&acl.principal)))
                .with_host_filter(Some(encode_string(&acl.host)))
                .with_operation(encode_enum(OPERATIONS, acl.operation))
                .with_permission_type(encode_enum(PERMISSIONS, acl.permission))
        });
        let request = &DeleteAclsRequest::default().with_filters(filters.collect());
        let delete = |controller| async move {
            let results = self.send(Some(controller), request.clone()).await?.filter_results;
            for result in &results {
                check_error_code(result.error_code, result.error_message.as_deref())?;
                result
                    .matching_acls
                    .iter()
                    .try_for_each(|acl| check_error_code(acl.error_code, acl.error_message.as_deref()))?;
            }
            check_result_count(results.len(), acls.len())
        };
        self.retry_change("delete ACLs", delete).await?;
        self.wait_for_acls(acls, false).await
    }

    /// Each broker answers DescribeAcls from the very rules that it enforces.
    async fn wait_for_acls(&self, acls: &[Acl], should_exist: bool) -> Result<(), Error> {
        let resources: &BTreeSet<_> = &acls.iter().map(|acl| &acl.resource).collect();
        let check_broker = |broker| async move {
            let requests = Vec::from_iter(resources.iter().map(|resource| self.request_acls(Some(broker), resource)));
            let existing: BTreeSet<Acl> = try_join_all(requests).await?.into_iter().flatten().collect();
            match acls.iter().all(|acl| existing.contains(acl) == should_exist) {
                true => Ok(()),
                false => Err(Error::new(Code::BrokerNotAvailable, format!("broker {broker} has not applied it"))),
            }
        };
        self.retry_request("confirm a change of ACLs", || async move {
            try_join_all(self.request_cluster_info().await?.brokers.into_iter().map(check_broker)).await.map(drop)
        })
        .await
    }
}
