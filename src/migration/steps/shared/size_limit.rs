//! Raises the size limit of a copy destination. A topic can hold a record above the planned limit if its own limit has
//! changed, or if the record compresses better there.

use crate::error::CommandError;
use crate::kafka::RequestMode;
use crate::migration::model::{ConfigPlan, Role, TopicEvent};
use crate::migration::planner::list_higher_size_limits;
use crate::migration::steps::TopicContext;

/// Returns whether the cluster accepts a higher limit for the topic in `role`.
pub async fn raise_size_limit(topic: &TopicContext<'_>, role: Role) -> Result<bool, CommandError> {
    let (state, name) = (topic.get_state(), topic.names.get_name(role));
    let specs = [state.get_source_spec(), state.get_target_spec(topic.plan)];
    let min_segment_bytes =
        specs.iter().filter_map(|spec| spec.configs.get("segment.bytes")?.parse::<u64>().ok()).min();
    for size_limit in list_higher_size_limits(state.config_plan.size_limit) {
        let has_small_segments = min_segment_bytes.is_some_and(|bytes| bytes < size_limit);
        let changes = ConfigPlan::default().with_size_limit(size_limit, has_small_segments).target.changes;
        match topic.cluster.alter_topic_config(name, &changes, RequestMode::Validate).await {
            Err(error) if error.is_retriable() => return Err(error.into()),
            Err(_) => continue,
            Ok(_) => {}
        }
        let config_plan = state.config_plan.with_size_limit(size_limit, has_small_segments);
        topic.append_events([TopicEvent::ConfigsPlanned(config_plan)]).await?;
        topic.execution.authorize_change().await?.alter_topic_config(name, &changes, RequestMode::Apply).await?;
        return topic.execution.wait_for_barrier().await.map(|()| true);
    }
    Ok(false)
}
