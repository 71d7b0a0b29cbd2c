//! Changes to the source since the migration started. Topics are created and opened as the source was then, so such a
//! change would be lost.

use std::fmt::Display;

use super::TopicLookup;
use crate::error::{CommandError, ErrorCode};
use crate::format::format_truncated_list;
use crate::kafka::{ConfigOverrides, Topic};
use crate::migration::model::{Role, TopicState};

const REMEDY: &str = "revert that change, or run `cutover rollback` and start again to include it";

/// The configs that something other than the fence has changed.
pub fn list_changed_keys(state: &TopicState, current: &ConfigOverrides) -> Vec<String> {
    let is_fenced = state.get_unfence_changes(Role::Source).is_some();
    let is_fence_key =
        |key: &str| is_fenced && state.config_plan.fence.configs().iter().any(|(fence_key, _)| key == *fence_key);
    let keys = state.source.diff_configs(current).into_keys();
    keys.filter(|key| {
        !is_fence_key(key)
            && !state.config_plan.omitted_keys.contains(key)
            && !key.ends_with(".replication.throttled.replicas")
    })
    .collect()
}

/// `keys` is not empty.
pub fn create_changed_error(keys: impl IntoIterator<Item = impl Display>, source: &str) -> CommandError {
    let keys = format_truncated_list(keys.into_iter().map(|key| format!("`{key}`")));
    let message = format!("another client has changed {keys} on `{source}` since the migration started");
    CommandError::refused(ErrorCode::SettingsChanged, message)
}

pub async fn verify_source_config(lookup: &TopicLookup<'_>) -> Result<(), CommandError> {
    let source = &lookup.names.source;
    let keys = list_changed_keys(&lookup.state, &lookup.cluster.fetch_topic_config(source).await?.overrides);
    if keys.is_empty() { Ok(()) } else { Err(create_changed_error(keys, source).with_next(REMEDY)) }
}

pub fn verify_source_replicas(
    TopicLookup { plan, state, .. }: &TopicLookup,
    source: &Topic,
) -> Result<(), CommandError> {
    let has_increased = source.replication_factor() > state.source.replication_factor;
    if has_increased && plan.target.replication_factor.is_none() && state.get_active_role() != Role::Source {
        return Err(create_changed_error(["replication_factor"], &source.name).with_next(REMEDY));
    }
    Ok(())
}
