//! The change that makes a topic's owner, Strimzi or Terraform, match a migration.

use crate::migration::model::TopicSpec;
use crate::plan::{Manager, Plan};

/// What to commit before the owner is resumed. Lines to copy start with a space.
pub fn describe_owner_change(plan: &Plan, source: &TopicSpec) -> Option<String> {
    let (manager, target, old) = (plan.managed_by?, source.to_target(plan), &plan.topic);
    let new = plan.strategy.new_topic();
    // JSON's strings are also YAML's and, but for templates, HCL's.
    let quote = |text: &str| serde_json::Value::from(text).to_string();
    let configs = target.configs.iter().map(|(key, value)| (quote(key), quote(value)));
    let name = quote(new.unwrap_or(old));
    let mut lines = Vec::new();
    match manager {
        Manager::Strimzi => {
            lines.push(match new {
                Some(_) => "add a KafkaTopic with:".into(),
                None => format!("change the KafkaTopic of `{old}` to:"),
            });
            lines.push(format!(" spec:\n   topicName: {name}\n   partitions: {}", target.partitions));
            lines.push(format!("   replicas: {}", target.replication_factor));
            lines.extend((configs.len() > 0).then(|| "   config:".into()));
            lines.extend(configs.map(|(key, value)| format!("     {key}: {value}")));
            lines.extend(new.map(|_| {
                format!("Keep the KafkaTopic of `{old}` paused until `cutover finish` has run, then remove it.")
            }));
        }
        Manager::Terraform => {
            lines.push(match new {
                Some(_) => "add a `kafka_topic` resource, and import the topic into it:".into(),
                None => format!("change the `kafka_topic` resource of `{old}` to:"),
            });
            lines.push(format!(" name               = {name}\n partitions         = {}", target.partitions));
            lines.push(format!(" replication_factor = {}\n config = {{", target.replication_factor));
            let escape_templates = |text: String| text.replace("${", "$${").replace("%{", "%%{");
            lines.extend(configs.map(|(key, value)| escape_templates(format!("   {key} = {value}"))));
            lines.push(" }".into());
            lines.push(match new {
                Some(_) => format!("Once `cutover finish` has run, remove the resource of `{old}` and its state."),
                None => "Then run `terraform apply -refresh-only`. A plan that still replaces the topic would delete \
                         its records: do not apply it."
                    .into(),
            });
        }
    }
    Some(lines.join("\n"))
}
