//! The output of `check`: one line for each valid plan.

use serde::Serialize;

use super::ToText;
use super::text::{format_labelled, format_plural};
use crate::plan::{Plan, Strategy};

#[derive(Serialize)]
pub struct CheckResult {
    plans: Vec<ValidPlan>,
}

#[derive(Serialize)]
struct ValidPlan {
    path: String,
    topic: String,
    partitions: u32,
    strategy: Strategy,
}

impl From<&[Plan]> for CheckResult {
    fn from(plans: &[Plan]) -> Self {
        let valid = |plan: &Plan| ValidPlan {
            path: plan.path.display().to_string(),
            topic: plan.topic.clone(),
            partitions: plan.partitions.get(),
            strategy: plan.strategy.clone(),
        };
        Self { plans: plans.iter().map(valid).collect() }
    }
}

impl ToText for CheckResult {
    fn to_text(&self) -> String {
        let line = |ValidPlan { path, topic, partitions, strategy }: &ValidPlan| {
            let name = strategy.new_topic().map(|name| format!(" as {name}")).unwrap_or_default();
            let count = format_plural((*partitions).into(), "partition");
            format_labelled("ok  ", &format!("{path}: {topic} to {count}{name} ({strategy})"))
        };
        self.plans.iter().map(line).collect()
    }
}
