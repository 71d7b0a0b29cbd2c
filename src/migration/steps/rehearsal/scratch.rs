//! A scratch topic, on which the rehearsal makes real requests and reads back their effect.

use std::num::NonZeroU32;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::Instant;

use crate::applications::sleep_with_backoff;
use crate::error::CommandError;
use crate::kafka::{self, Acl, AclOperation, Code, Config, ConfigChanges, Permission, RequestMode, Resource, Topic};
use crate::migration::model::TopicSpec;
use crate::migration::planner::Names;
use crate::migration::steps::{TopicContext, reach_fault_point};
use crate::plan::Fence;
use crate::runtime::generate_id;

/// A broker that the controller has fenced still responds from stale metadata, and no barrier waits for it. So one
/// response does not show that the cluster ignores a change.
const ATTEMPT_COUNT: u32 = 3;
/// Without a barrier, a change that no broker shows within this time counts as ignored.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(3);

/// Why a rehearsed request failed.
pub enum Failure {
    /// The cluster refuses the request, or does not apply it. An alternative may work.
    Refused(String),
    Fatal(CommandError),
}

impl From<CommandError> for Failure {
    fn from(error: CommandError) -> Self {
        Self::Fatal(error)
    }
}

impl From<kafka::Error> for Failure {
    fn from(error: kafka::Error) -> Self {
        match error.is_retriable() || error.code == Code::Fenced {
            true => Self::Fatal(error.into()),
            false if error.code == Code::InvalidReplicationFactor => {
                Self::Refused(format!("{error} (a broker may be down)"))
            }
            false => Self::Refused(error.to_string()),
        }
    }
}

pub struct ScratchTopic<'t, 'a> {
    context: &'t TopicContext<'a>,
    pub topic: Topic,
    /// As last read back.
    pub config: Config,
}

impl<'t, 'a> ScratchTopic<'t, 'a> {
    /// Each has a new name, so that no broker can confuse it with an earlier one.
    pub async fn create(
        context: &'t TopicContext<'a>,
        spec: &TopicSpec,
        partitions: NonZeroU32,
    ) -> Result<Self, Failure> {
        let (execution, name) = (context.execution, context.names.format_scratch_name(generate_id().as_fields().0));
        let new_topic = TopicSpec { partitions, ..spec.clone() }.to_new_topic(&name);
        match execution.authorize_change().await?.create_topic(&new_topic, RequestMode::Apply).await {
            Err(error) if error.code != Code::TopicAlreadyExists => return Err(error.into()),
            _ => reach_fault_point("rehearsing", "created", 0),
        }
        execution.wait_for_barrier().await?;
        let (topic, config) =
            futures::try_join!(context.cluster.wait_for_topic(&name), context.cluster.fetch_topic_config(&name))?;
        Ok(Self { context, topic, config })
    }

    pub async fn alter_config(&mut self, changes: &ConfigChanges) -> Result<(), Failure> {
        if changes.is_empty() {
            return Ok(());
        }
        let (execution, name) = (self.context.execution, &self.topic.name);
        execution.authorize_change().await?.alter_topic_config(name, changes, RequestMode::Apply).await?;
        execution.wait_for_barrier().await?;
        let has_barrier = !execution.is_barrier_disabled().await;
        let start = Instant::now();
        for attempt in 1.. {
            self.config = execution.cluster.fetch_topic_config(name).await?;
            let is_visible = changes.iter().all(|(key, value)| self.config.overrides.get(key) == value.as_ref());
            if is_visible || (attempt >= ATTEMPT_COUNT && (has_barrier || start.elapsed() > PROPAGATION_TIMEOUT)) {
                break;
            }
            execution.cluster.rotate_broker();
            sleep_with_backoff(start).await;
        }
        Ok(())
    }

    /// Whether [`Self::is_record_too_large`] is `expected` in any of `ATTEMPT_COUNT` attempts.
    pub async fn verify_size_check(&mut self, value_size: usize, expected: bool) -> Result<bool, Failure> {
        for attempt in 0..ATTEMPT_COUNT {
            if attempt > 0 {
                self.context.cluster.rotate_broker();
                self.context.execution.wait_for_barrier().await?;
                self.topic = self.context.cluster.wait_for_topic(&self.topic.name).await?;
            }
            if self.is_record_too_large(value_size).await? == expected {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the leader rejects, as too large, a record with an empty key and a value of `value_size` bytes.
    async fn is_record_too_large(&mut self, value_size: usize) -> Result<bool, Failure> {
        let (cluster, start) = (self.context.cluster, Instant::now());
        loop {
            let result = match self.topic.partitions[0].leader {
                Some(leader) => cluster.send_probe_record(leader, &self.topic, 0, Some(&[]), value_size).await,
                None => Err(kafka::Error::new(Code::LeaderNotAvailable, "it has no leader")),
            };
            match result {
                Err(error) if error.code == Code::MessageSizeTooLarge => return Ok(true),
                // A vendor's record validation refuses it only after the size check has passed.
                Ok(()) | Err(kafka::Error { code: Code::InvalidRecord, .. }) => return Ok(false),
                Err(error) if !error.is_retriable() && !error.is_unknown_topic() => {
                    return Err(error.with_action(format!("write to `{}`", self.topic.name)).into());
                }
                Err(_) => self.context.observe_wait(format!("the leader of `{}`", self.topic.name))?,
            }
            sleep_with_backoff(start).await;
            self.topic = cluster.wait_for_topic(&self.topic.name).await?;
        }
    }
}

/// It names no client and no topic, since a topic's first ACL could lock the tool out of it.
pub fn build_scratch_acl(names: &Names) -> Acl {
    let resource = Resource::topic(&format!("{}acl", names.scratch_prefix));
    Acl::new(Permission::Deny, "User:cutover-rehearsal", AclOperation::Write, resource)
}

/// Deletes the scratch topics and the scratch ACL of this run, and of any that was killed.
pub async fn delete_scratch_topics(context: &TopicContext<'_>) -> Result<(), CommandError> {
    let (execution, prefix) = (context.execution, &context.names.scratch_prefix);
    execution.wait_for_barrier().await?;
    if context.plan.fence == Fence::Acl {
        match execution.authorize_change().await?.delete_acls(&[build_scratch_acl(&context.names)]).await {
            Err(error) if error.is_retriable() => return Err(error.into()),
            // A cluster that refuses this request has also failed the rehearsal, with that reason.
            _ => {}
        }
    }
    let names = context.cluster.list_topics().await?.into_iter().filter(|name| name.starts_with(prefix));
    try_join_all(names.map(async |name| {
        let Some(topic) = context.cluster.describe_topic(&name).await? else { return Ok(()) };
        Ok::<_, CommandError>(execution.authorize_change().await?.delete_scratch_topic(&topic).await?)
    }))
    .await
    .map(drop)
}
