//! Derives, from a migration's plan, the plan that moves each key's records into one partition.

use std::fs;

use toml::{Table, Value};

use crate::error::ErrorCode;
use crate::kafka::ClientConfig;
use crate::migration::model::TopicState;
use crate::migration::planner::is_run_of_plan;
use crate::partitioning::Partitioner;
use crate::plan::{History, PartitionerChoice, Plan, Strategy};

/// Keys that describe the earlier migration. The active topic already has its `[target]`.
const REPLACED_KEYS: [&str; 9] =
    ["topic", "partitions", "strategy", "history", "new_topic", "partitioner", "accept", "target", "sizing"];
/// Accepted codes that describe the cluster, and so still apply.
const CLUSTER_CODES: [ErrorCode; 3] = [ErrorCode::AclFenceOpens, ErrorCode::MissingAcls, ErrorCode::NoFlush];
/// The findings that the misplaced keys themselves cause.
const REPAIR_CODES: [ErrorCode; 2] = [ErrorCode::PartitionerDiffers, ErrorCode::SplitKeys];

/// Returns TOML that recreates `topic` at its current count with `partitioner`, keeping the history.
pub(super) fn write_repair_plan(
    config: &ClientConfig,
    plan: &Plan,
    state: &TopicState,
    topic: &str,
    partitioner: Partitioner,
) -> String {
    let mut table = read_table(plan).unwrap_or_default();
    table.retain(|key, _| !REPLACED_KEYS.contains(&key));
    let partitions = state.get_active_partition_count();
    let accepted = CLUSTER_CODES.into_iter().filter(|code| plan.accepts(*code)).chain(REPAIR_CODES);
    let first_keys: [(&str, Value); 6] = [
        ("topic", topic.into()),
        ("partitions", partitions.get().into()),
        ("strategy", "recreate".into()),
        ("history", "keep".into()),
        ("partitioner", partitioner.name().into()),
        ("accept", Vec::from_iter(accepted.map(ErrorCode::as_str)).into()),
    ];

    // With the same spec in the same journal, `apply` would take the repair for the finished migration.
    let strategy = Strategy::Recreate { history: History::Keep { partitioner: PartitionerChoice::Named(partitioner) } };
    let is_same_spec = topic == plan.topic && is_run_of_plan(state, &Plan { partitions, strategy, ..plan.clone() });
    let prefix = format!("{}{}", plan.cluster.prefix, if is_same_spec { ".repair" } else { "" });
    if let Value::Table(cluster) = table.entry("cluster").or_insert(Table::new().into()) {
        cluster.insert("bootstrap_server".into(), config.bootstrap_servers().into());
        cluster.insert("prefix".into(), prefix.into());
    }
    if let Some(Value::Table(hooks)) = table.get_mut("hooks") {
        for (_, hook) in hooks.iter_mut() {
            if let Value::String(command) = hook {
                *command = config.redact_secrets(command);
            }
        }
    }
    first_keys.map(|(key, value)| format!("{key} = {value}\n")).concat() + "\n" + &table.to_string()
}

/// The plan's file, with its keys in canonical spelling. `None` for a pipe, which cannot be read twice.
fn read_table(plan: &Plan) -> Option<Table> {
    let text = plan.path.is_file().then(|| fs::read_to_string(&plan.path))?.ok()?;
    Some(normalize_keys(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").parse().ok()?))
}

fn normalize_keys(table: Table) -> Table {
    let normalize_entry = |(key, value): (String, Value)| {
        let value = if let Value::Table(inner) = value { normalize_keys(inner).into() } else { value };
        (key.to_lowercase().replace('-', "_"), value)
    };
    table.into_iter().map(normalize_entry).collect()
}
