//! Each group's lag by partition, on the topic that consumers are reading.

use serde::Serialize;

use crate::error::CommandError;
use crate::inspect::GroupSnapshot;
use crate::kafka::Cluster;
use crate::migration::model::{Operation, Step, TopicSide, TopicView};
use crate::migration::planner::Names;
use crate::plan::Plan;

#[derive(Clone, Debug, Serialize)]
pub struct LagReport {
    pub topic: String,
    pub groups: Vec<GroupLag>,
}

#[derive(Clone, Debug, Serialize)]
pub struct GroupLag {
    pub name: String,
    pub members: usize,
    /// Offsets, by partition. Transaction markers count, so a drained group can show a small lag.
    pub lag: Vec<u64>,
}

impl LagReport {
    /// Returns `None` while the topic does not exist.
    pub(super) async fn fetch(
        cluster: &Cluster,
        plan: &Plan,
        state: Option<&TopicView>,
    ) -> Result<Option<Self>, CommandError> {
        let is_on_target = state.map(|state| &state.migration).is_some_and(|migration| {
            let is_drained = migration.operation != Operation::Forward || migration.is_completed(Step::Drain);
            is_drained && migration.applications.consumers.side != TopicSide::Source
        });
        let Names { source, target, .. } = Names::new(plan, state.map(|state| &**state));
        let topic = if is_on_target { target } else { source };
        if cluster.describe_topic(&topic).await?.is_none() {
            return Ok(None);
        }
        let fetch_groups = async {
            match state {
                Some(state) => GroupSnapshot::fetch(cluster, &state.groups.names).await,
                None => GroupSnapshot::fetch_all(cluster).await,
            }
        };
        let (snapshot, log_start_offsets, high_watermarks) = futures::try_join!(
            fetch_groups,
            cluster.fetch_log_start_offsets(&topic),
            cluster.fetch_high_watermarks(&topic)
        )?;
        let groups = snapshot.list_topic_groups(&topic).into_iter().map(|group| {
            let positions = group.commits.clamp_to_log_start(&log_start_offsets);
            let lag =
                high_watermarks.iter().map(|(&partition, &end)| (end - positions.get_offset(partition)).max(0) as u64);
            GroupLag { members: group.members_on_topic.len(), name: group.group.name, lag: lag.collect() }
        });
        Ok(Some(Self { groups: groups.collect(), topic }))
    }
}
