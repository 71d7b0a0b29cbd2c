//! Finds a migration's Kafka topics by role and ID.

use std::borrow::Cow;

use tokio::time::Instant;

use crate::applications::sleep_with_backoff;
use crate::error::{CommandError, ErrorCode};
use crate::journal::LEASE_TIMEOUT;
use crate::kafka::{Cluster, Topic};
use crate::migration::model::{Role, TopicView};
use crate::migration::planner::Names;
use crate::plan::Plan;

/// One topic's plan and journalled state, and the cluster to compare them with.
#[derive(Clone)]
pub struct TopicLookup<'a> {
    pub cluster: &'a Cluster,
    pub plan: &'a Plan,
    pub names: Cow<'a, Names>,
    pub state: TopicView,
}

impl<'a> TopicLookup<'a> {
    pub fn new(cluster: &'a Cluster, plan: &'a Plan, state: TopicView) -> Self {
        Self { cluster, plan, names: Cow::Owned(Names::new(plan, Some(&state))), state }
    }

    pub fn get_name(&self, role: Role) -> &str {
        self.names.get_name(role)
    }

    /// The topic in `role`, if its name still has the journalled ID.
    pub async fn find_topic(&self, role: Role) -> Result<Option<Topic>, CommandError> {
        let Some(id) = self.state.get_topic_id(role) else { return Ok(None) };
        let start = Instant::now();
        loop {
            match self.cluster.describe_topic(self.get_name(role)).await? {
                // A broker that has missed a barrier can still list the previous topic of that name.
                Some(stale)
                    if self.state.resources.deleted_ids.contains(&stale.id) && start.elapsed() < LEASE_TIMEOUT =>
                {
                    sleep_with_backoff(start).await
                }
                topic => return Ok(topic.filter(|topic| topic.id == *id)),
            }
        }
    }

    pub async fn has_topic(&self, role: Role) -> Result<bool, CommandError> {
        Ok(self.find_topic(role).await?.is_some())
    }

    pub async fn require_topic(&self, role: Role) -> Result<Topic, CommandError> {
        self.find_topic(role).await?.ok_or_else(|| create_replaced_error(self.get_name(role)))
    }
}

pub fn create_replaced_error(name: &str) -> CommandError {
    let message =
        format!("`{name}` no longer has the topic ID that this migration recorded: another client has deleted it");
    CommandError::refused(ErrorCode::TopicReplaced, message)
}
