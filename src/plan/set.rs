//! The topics that migrate together.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::path::Path;

use super::Plan;
use crate::error::CommandError;

/// One plan for each topic, in order of name. They have the same strategy, fence, cluster, limits and hooks.
#[derive(Debug, Clone, PartialEq)]
pub struct PlanSet(Vec<Plan>);

impl PlanSet {
    pub fn new(first: Plan, others: impl IntoIterator<Item = Plan>) -> Self {
        let mut plans = Vec::from_iter([first].into_iter().chain(others));
        plans.sort_by(|left, right| left.topic.cmp(&right.topic));
        Self(plans)
    }

    pub fn load(path: impl AsRef<Path>) -> Result<Self, CommandError> {
        Plan::load(path).map(Self::from)
    }

    /// A plan to read the shared keys from.
    pub fn shared(&self) -> &Plan {
        &self.0[0]
    }

    /// The key of the migration's journal records.
    pub fn journal_key(&self) -> &str {
        &self.shared().topic
    }

    /// The names of all sources and targets.
    pub fn list_topic_names(&self) -> BTreeSet<String> {
        let names = self.iter().flat_map(|plan| [Some(plan.topic.as_str()), plan.strategy.new_topic()]);
        names.flatten().map(String::from).collect()
    }
}

impl From<Plan> for PlanSet {
    fn from(plan: Plan) -> Self {
        Self::new(plan, [])
    }
}

impl Deref for PlanSet {
    type Target = [Plan];

    fn deref(&self) -> &[Plan] {
        &self.0
    }
}
