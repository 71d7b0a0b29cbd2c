//! Staging topics that no migration in the journal accounts for, as after the journal was deleted.
//!
//! Such a topic may be the only copy of its source's records, so nothing here advises deleting it outright.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::error::ErrorCode;
use crate::format::format_plural;
use crate::kafka::{Cluster, Error, Topic, ignore_denied};
use crate::migration::model::{Journal, JournalProjection};
use crate::migration::planner::{Names, SIZE_LIMIT_KEY, format_staging_prefix, list_staging_names};
use crate::migration::preflight::Finding;
use crate::plan::Plan;

#[derive(Clone, Debug, Serialize)]
pub struct OrphanedTopic {
    pub name: String,
    /// What it holds, and the state of the source.
    pub message: String,
    pub remedy: String,
    /// The first lines of a plan that copies it to the source's name.
    pub restore_plan: String,
}

impl From<OrphanedTopic> for Finding {
    fn from(OrphanedTopic { message, remedy, restore_plan, .. }: OrphanedTopic) -> Self {
        let indented_plan: String = restore_plan.lines().map(|line| format!("\n  {line}")).collect();
        Self::blocker(ErrorCode::OrphanedStaging, message, format!("{remedy}:{indented_plan}"))
    }
}

/// The staging topic of `plan.topic`, if it holds records and `projection` has no migration for it.
pub async fn find_orphaned_topic(
    cluster: &Cluster,
    plan: &Plan,
    projection: &JournalProjection,
) -> Result<Option<OrphanedTopic>, Error> {
    let state = projection.state.current.as_deref();
    if state.is_some_and(|state| !state.is_over()) {
        return Ok(None);
    }
    for name in list_staging_names(&plan.cluster.prefix, &plan.topic) {
        let Some(staging) = ignore_denied(cluster.describe_topic(&name).await)?.flatten() else { continue };
        // A lagging broker can still list a topic that the last migration deleted.
        if state
            .and_then(|state| state.topics.get(&plan.topic))
            .is_some_and(|topic| topic.resources.deleted_ids.contains(&staging.id))
        {
            continue;
        }
        if let record_count @ 1.. = count_offsets(cluster, &name).await? {
            return describe_orphan(cluster, plan, &staging, record_count).await.map(Some);
        }
    }
    Ok(None)
}

/// The names of all staging topics under `prefix` that no unfinished migration uses.
pub async fn list_orphaned_topics(cluster: &Cluster, journal: &Journal, prefix: &str) -> Result<Vec<String>, Error> {
    let states = journal.projections().values().filter_map(|projection| projection.state.current.as_deref());
    let topics = states.filter(|state| !state.is_over()).flat_map(|state| state.topics.values());
    let used_names =
        BTreeSet::from_iter(topics.flat_map(|topic| [Names::from_state(prefix, topic).staging, topic.name.clone()]));
    let staging_prefix = format_staging_prefix(prefix);
    let names = cluster.list_topics().await?.into_iter();
    Ok(names.filter(|name| name.starts_with(&staging_prefix) && !used_names.contains(name)).collect())
}

async fn count_offsets(cluster: &Cluster, topic: &str) -> Result<u64, Error> {
    let (log_start_offsets, high_watermarks) =
        futures::try_join!(cluster.fetch_log_start_offsets(topic), cluster.fetch_high_watermarks(topic))?;
    Ok(log_start_offsets.distance_to(&high_watermarks))
}

async fn describe_orphan(
    cluster: &Cluster,
    plan: &Plan,
    staging: &Topic,
    record_count: u64,
) -> Result<OrphanedTopic, Error> {
    let (source, name, journal) = (&plan.topic, &staging.name, &plan.cluster.prefix);
    let (source_state, first_action) = match cluster.describe_topic(source).await? {
        None => (format!("`{source}` does not exist, so that is THE ONLY COPY of its history"), String::new()),
        Some(topic) => {
            let (config, staging_config, high_watermarks, offset_count) = futures::try_join!(
                cluster.fetch_topic_config(source),
                cluster.fetch_topic_config(name),
                cluster.fetch_high_watermarks(source),
                count_offsets(cluster, source)
            )?;
            let has_copy_configs = config.effective.get(SIZE_LIMIT_KEY) == staging_config.effective.get(SIZE_LIMIT_KEY)
                && (config.is_compacted() || config.get("retention.ms") == Some(-1));
            let is_unopened = has_copy_configs && high_watermarks.values().sum::<i64>().unsigned_abs() <= record_count;
            let size = format!(
                "{} in {}",
                format_plural(offset_count, "offset"),
                format_plural(topic.partition_count().get().into(), "partition")
            );
            match topic.partition_count() == staging.partition_count() && is_unopened {
                true => (
                    format!(
                        "`{source}` is an unfinished restore, with {size}, so staging may be THE ONLY COMPLETE COPY"
                    ),
                    format!("save anything that producers wrote to `{source}`, delete `{source}`, and "),
                ),
                false => (
                    format!(
                        "`{source}` has {size}. If it was deleted and recreated, staging may be THE ONLY COPY of its history"
                    ),
                    format!(
                        "compare the two. If `{source}` lacks history, save its newer records, delete `{source}`, and "
                    ),
                ),
            }
        }
    };
    Ok(OrphanedTopic {
        message: format!(
            "the staging topic `{name}` holds {}, and the journal `{journal}` has no migration for it. {source_state}",
            format_plural(record_count, "record")
        ),
        remedy: format!(
            "keep `{name}`; {first_action}restore it with a copy of this plan that keeps its tables and starts with these lines (see \"A deleted journal\" in docs/journal.md)"
        ),
        restore_plan: format!(
            "topic = \"{name}\"\npartitions = {}\nstrategy = \"copy\"\nnew_topic = \"{source}\"\npartitioner = \"modulo\"",
            staging.partition_count()
        ),
        name: name.clone(),
    })
}
