//! The ACLs that a topic's clients would lose by moving to a new name.

use std::collections::BTreeSet;

use crate::kafka::{Acl, AclOperation, Acls, Cluster, Error, Resource};

/// The ACLs on `old` that `new` lacks, rewritten as literal ACLs on `new`. Includes DENY ACLs, so that the new name
/// does not bypass them. Empty on a cluster with no authorizer.
pub async fn fetch_uncovered_acls(cluster: &Cluster, old: &str, new: &str) -> Result<Vec<Acl>, Error> {
    let (old, new) = (Resource::topic(old), Resource::topic(new));
    let (old_acls, new_acls) = futures::try_join!(cluster.describe_acls(&old), cluster.describe_acls(&new))?;
    Ok(list_missing_acls(&old_acls.unwrap_or_default(), &new_acls.unwrap_or_default(), &new))
}

fn list_missing_acls(old_acls: &Acls, new_acls: &Acls, new: &Resource) -> Vec<Acl> {
    let rebind = |acl: &Acl| Acl { resource: new.clone(), ..acl.clone() };
    let existing: BTreeSet<Acl> = new_acls.0.iter().map(rebind).collect();
    let expected: BTreeSet<Acl> = old_acls.0.iter().map(rebind).collect();
    let exists =
        |acl: &Acl| existing.contains(acl) || existing.contains(&Acl { operation: AclOperation::All, ..acl.clone() });
    expected.into_iter().filter(|acl| !exists(acl)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::kafka::Permission;

    const PRINCIPALS: &[&str] = &["User:a", "User:b", "User:*"];
    const OPERATIONS: &[AclOperation] =
        &[AclOperation::Read, AclOperation::Write, AclOperation::Describe, AclOperation::All];

    /// Each applies to `orders`, and some to `orders-v2` as well.
    fn generate_acl() -> impl Strategy<Value = Acl> {
        let patterns = vec![("orders", false), ("orders", true), ("ord", true), ("*", false)];
        let permissions = vec![Permission::Allow, Permission::Deny];
        (select(patterns), select(permissions), select(PRINCIPALS), select(OPERATIONS)).prop_map(
            |((name, prefixed), permission, principal, operation)| {
                Acl::new(permission, principal, operation, Resource { prefixed, ..Resource::topic(name) })
            },
        )
    }

    proptest! {
        #![proptest_config(crate::testing::seeded_config())]

        #[test]
        fn every_principal_keeps_its_permissions_on_the_new_name(acls in prop::collection::btree_set(generate_acl(), 0..8)) {
            let (old, new) = (Resource::topic("orders"), Resource::topic("orders-v2"));
            let old_acls = Acls(acls);
            let mut new_acls = Acls(old_acls.filter_by_resource(&new).cloned().collect());
            new_acls.0.extend(list_missing_acls(&old_acls, &new_acls, &new));
            for principal in PRINCIPALS {
                for &operation in OPERATIONS {
                    prop_assert_eq!(new_acls.is_allowed(principal, operation, &new), old_acls.is_allowed(principal, operation, &old));
                }
            }
            prop_assert_eq!(list_missing_acls(&old_acls, &new_acls, &new), []);
        }
    }
}
