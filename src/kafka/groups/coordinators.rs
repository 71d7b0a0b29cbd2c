//! Finds the broker that coordinates each group.

use std::collections::BTreeMap;

use futures::future::try_join_all;

use super::add_group_name;
use crate::kafka::wire::CoordinatorKind;
use crate::kafka::{Cluster, Error};

impl Cluster {
    /// Runs `call` once for each coordinator, with the `groups` that it has. An error drops them from the cache.
    pub(super) async fn call_coordinators<'a, T, F>(
        &self,
        groups: &[&'a str],
        call: impl Fn(i32, Vec<&'a str>) -> F,
    ) -> Result<Vec<T>, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let calls =
            self.find_group_coordinators(groups).await?.into_iter().map(|(broker, groups)| call(broker, groups));
        try_join_all(Vec::from_iter(calls)).await.inspect_err(|_| self.evict_coordinators(groups))
    }

    /// The same, for one group.
    pub(in crate::kafka) async fn call_coordinator<T, F>(
        &self,
        group: &str,
        call: impl FnOnce(i32) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let coordinator = self.client.find_coordinator(CoordinatorKind::Group, group).await?;
        call(coordinator).await.inspect_err(|_| self.evict_coordinators(&[group]))
    }

    fn evict_coordinators(&self, groups: &[&str]) {
        groups.iter().for_each(|group| self.client.invalidate_coordinator(CoordinatorKind::Group, group));
    }

    async fn find_group_coordinators<'a>(&self, groups: &[&'a str]) -> Result<BTreeMap<i32, Vec<&'a str>>, Error> {
        let mut by_coordinator = BTreeMap::<i32, Vec<_>>::new();
        for (&group, coordinator) in
            groups.iter().zip(self.client.find_coordinators(CoordinatorKind::Group, groups).await?)
        {
            by_coordinator.entry(coordinator.map_err(|error| add_group_name(group, error))?).or_default().push(group);
        }
        Ok(by_coordinator)
    }
}
