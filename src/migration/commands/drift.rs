//! What the cluster shows, and the journal does not account for.

use crate::applications::fence::{self, ConfigFence};
use crate::error::CommandError;
use crate::kafka::{Cluster, ignore_denied};
use crate::migration::model::{Operation, TopicSpec, TopicView};
use crate::migration::queries::TopicLookup;
use crate::plan::Plan;

/// How the active topic differs from what the migration left. Without a migration, how the source is unusable.
pub async fn describe_drift(
    cluster: &Cluster,
    plan: &Plan,
    state: Option<TopicView>,
) -> Result<Option<String>, CommandError> {
    let Some(state) = state else {
        let name = &plan.topic;
        if let Some(None) = ignore_denied(cluster.describe_topic(name).await)? {
            return Ok(Some(format!(
                "there is no topic `{name}`. `cutover status` with no plan lists every migration"
            )));
        }
        return Ok(detect_fence(cluster, name).await?.map(|_| {
            format!("WRITES TO `{name}` FAIL: it is fenced, and not by a migration in this journal. Check `prefix` under [cluster]")
        }));
    };
    let lookup = TopicLookup::new(cluster, plan, state);
    let (state, migration) = (&lookup.state, &lookup.state.migration);
    if migration.operation != Operation::Finish && !migration.has_ended(migration.operation) {
        // This is also the state after an aborted pause.
        let is_writable = migration.is_before_application_changes();
        return if is_writable {
            describe_unexpected_fence(cluster, &plan.topic, &state.source).await
        } else {
            Ok(None)
        };
    }
    let (name, expected_count) = (lookup.get_name(state.get_active_role()), state.get_active_partition_count());
    let remedy = "to run the same migration again, give the plan another `prefix` under [cluster]";
    match lookup.find_topic(state.get_active_role()).await?.map(|topic| topic.partition_count()) {
        None => Ok(Some(format!("`{name}` has since been deleted, or deleted and recreated; {remedy}"))),
        Some(count) if count != expected_count => Ok(Some(format!(
            "`{name}` now has {count} partitions, and not the {expected_count} that the migration set; {remedy}"
        ))),
        Some(_) if state.rollback_mode.is_some() => describe_unexpected_fence(cluster, name, &state.source).await,
        Some(_) => describe_unexpected_fence(cluster, name, &state.source.to_target(plan)).await,
    }
}

async fn describe_unexpected_fence(
    cluster: &Cluster,
    name: &str,
    expected: &TopicSpec,
) -> Result<Option<String>, CommandError> {
    Ok(detect_fence(cluster, name).await?.map(|fence| {
        let command = fence::format_remove_command(
            &cluster.config().format_kafka_tool_flags(),
            name,
            &fence.build_unfence_changes(&expected.configs),
        );
        format!("WRITES TO `{name}` FAIL: it is fenced. Unless another migration did that, remove the fence with:\n {command}")
    }))
}

/// `None` without DescribeConfigs, which `status` does not require.
async fn detect_fence(cluster: &Cluster, name: &str) -> Result<Option<ConfigFence>, CommandError> {
    if ignore_denied(cluster.describe_topic(name).await)?.flatten().is_none() {
        return Ok(None);
    }
    Ok(ignore_denied(cluster.fetch_topic_config(name).await)?.and_then(|config| ConfigFence::detect(&config.overrides)))
}
