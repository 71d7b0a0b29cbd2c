//! Whether the source can take the records of the new name, and with which config.

use super::TopicLookup;
use super::copies::{RecordSelection, find_uncopied_records};
use crate::applications::drain::find_first_matching_records;
use crate::error::{CommandError, ErrorCode};
use crate::kafka::{ConfigChanges, RequestMode};
use crate::migration::model::{Compaction, ConfigPlan, Role, TopicState};
use crate::migration::planner::EffectiveConfig;

/// The config changes that remove the source's fence and make it a copy destination.
pub fn list_copy_back_changes(state: &TopicState, config_plan: &ConfigPlan) -> ConfigChanges {
    let mut changes = state.get_unfence_changes(Role::Source).cloned().unwrap_or_default();
    changes.extend(config_plan.source.changes.clone());
    changes
}

/// The config plan for a copy back from the new name as it is now. The pause cannot be aborted once the rollback's mode is
/// chosen, so this fails if the source would refuse a config change or a record.
pub async fn plan_copy_back(lookup: &TopicLookup<'_>) -> Result<ConfigPlan, CommandError> {
    let TopicLookup { cluster, names, state, .. } = lookup;
    let mut config_plan = ConfigPlan::clone(&state.config_plan);
    let validation = async {
        let (source, target) =
            futures::try_join!(cluster.fetch_topic_config(&names.source), cluster.fetch_topic_config(&names.target))?;
        let [source_config, target_config] = [&source, &target].map(EffectiveConfig::from_source);
        config_plan.source.changes.extend(source_config.build_future_limit_changes(&target_config));
        let changes = list_copy_back_changes(state, &config_plan);
        cluster.alter_topic_config(&names.source, &changes, RequestMode::Validate).await.map(|_| target)
    };
    match validation.await {
        Ok(target) if config_plan.source.compaction != Compaction::Disabled && !target.is_compacted() => {
            verify_records_have_keys(lookup).await?
        }
        Ok(_) => {}
        // The delete of an interrupted `finish` has arrived. Callers check for the source before they continue.
        Err(error) if error.is_unknown_topic() => {}
        Err(error) if error.is_retriable() || error.is_denied() => return Err(error.into()),
        Err(error) => {
            let message = format!(
                "nothing can be copied back, since the limits of `{}` cannot be removed: {error}",
                names.source
            );
            return Err(CommandError::refused(ErrorCode::CopyBackRefused, message)
                .with_next("have that change allowed, or continue with the migration"));
        }
    }
    Ok(config_plan)
}

async fn verify_records_have_keys(lookup: &TopicLookup<'_>) -> Result<(), CommandError> {
    let (cluster, source, target) = (lookup.cluster, &lookup.names.source, &lookup.names.target);
    let positions = match find_uncopied_records(lookup, Role::Target).await? {
        None => return Ok(()),
        Some(RecordSelection::From(positions)) => positions,
        Some(RecordSelection::Only(_)) => cluster.fetch_log_start_offsets(target).await?.cast(),
    };
    let ranges = positions.ranges_to(&cluster.fetch_last_stable_offsets(target).await?);
    let keyless = find_first_matching_records(cluster, target, ranges, |record| record.key().is_none()).await?;
    let Some((partition, offset)) = keyless.first_key_value() else { return Ok(()) };
    let message = format!(
        "`{target}` has a record without a key in partition {partition} at offset {offset}, which `{source}` would refuse, since the cluster keeps it compacted"
    );
    Err(CommandError::refused(ErrorCode::CopyBackRefused, message).with_next("continue with the migration"))
}
