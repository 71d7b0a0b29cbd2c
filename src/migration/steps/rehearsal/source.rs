//! Rehearses what the migration does to the source: the fence, the partition increase and transactional commits.

use super::Rehearsal;
use super::configs::find_working;
use super::scratch::{Failure, ScratchTopic, build_scratch_acl};
use crate::applications::fence::{ConfigFence, MAX_ADMITTED_BYTES};
use crate::applications::offsets::OffsetUpdate;
use crate::error::{CommandError, ErrorCode};
use crate::kafka::ignore_denied;
use crate::migration::planner::IrreversibleChange;
use crate::migration::steps::shared::offset_commit::{commit_in_transaction, find_group_needing_transaction};
use crate::plan::Fence;

impl Rehearsal<'_, '_> {
    /// Returns the strongest config fence that the cluster enforces.
    pub(super) async fn rehearse_source_changes(&self) -> Result<ConfigFence, Failure> {
        let mut scratch = self.create_source_scratch_topic().await?;
        self.rehearse_transaction(&scratch).await?;
        let fence = match self.topic.plan.fence {
            Fence::Config => self.choose_config_fence(&mut scratch).await?,
            Fence::Acl | Fence::None => ConfigFence::default(),
        };
        if self.topic.get_state().get_irreversible_change() == IrreversibleChange::AddPartitions {
            self.rehearse_partition_increase(&scratch).await?;
        }
        if self.topic.plan.fence == Fence::Acl {
            self.rehearse_acl_fence().await?;
        }
        Ok(fence)
    }

    async fn choose_config_fence(&self, scratch: &mut ScratchTopic<'_, '_>) -> Result<ConfigFence, Failure> {
        let result = find_working(&self.candidates.fences, async |&fence| {
            let changes = fence.build_fence_changes();
            scratch.alter_config(&changes).await?;
            let smallest_rejected = if fence == ConfigFence::SizeOnly { MAX_ADMITTED_BYTES as usize + 1 } else { 0 };
            let is_enforced = fence.is_active(&scratch.config.overrides)
                && scratch.verify_size_check(smallest_rejected, true).await?;
            self.revert_changes(scratch, &self.source_spec, &changes).await?;
            match is_enforced {
                true if scratch.verify_size_check(smallest_rejected, false).await? => Ok(()),
                true => Err(Failure::Refused("a topic still rejects records after its fence is removed".into())),
                false => Err(Failure::Refused("a topic with `max.message.bytes=78` accepts larger records".into())),
            }
        });
        result.await.map_err(|failure| match failure {
            Failure::Refused(reason) => {
                let message = format!("this cluster does not enforce a config fence: {reason}");
                let error = CommandError::refused(ErrorCode::FenceRefused, message);
                Failure::Fatal(error.with_next("use `fence = \"acl\"`, or else `fence = \"none\"`"))
            }
            fatal => fatal,
        })
    }

    /// The documented ACLs allow Alter only on the source, where the dry run has validated the request.
    async fn rehearse_partition_increase(&self, scratch: &ScratchTopic<'_, '_>) -> Result<(), Failure> {
        let (cluster, count) =
            (self.topic.execution.authorize_change().await?, self.scratch_partitions.saturating_add(1));
        Ok(ignore_denied(cluster.add_scratch_partitions(&scratch.topic.name, count).await).map(drop)?)
    }

    async fn rehearse_acl_fence(&self) -> Result<(), Failure> {
        let acls = [build_scratch_acl(&self.topic.names)];
        self.topic.execution.authorize_change().await?.create_acls(&acls).await?;
        Ok(self.topic.execution.authorize_change().await?.delete_acls(&acls).await?)
    }

    /// Kafka deletes the commit with the scratch topic.
    async fn rehearse_transaction(&self, scratch: &ScratchTopic<'_, '_>) -> Result<(), Failure> {
        let Some(group) = find_group_needing_transaction(self.topic).await? else { return Ok(()) };
        let (offsets, metadata) = ([(0, 0)].into_iter().collect(), Default::default());
        let update = OffsetUpdate { group: &group, topic: &scratch.topic.name, offsets: &offsets, metadata: &metadata };
        Ok(commit_in_transaction(self.topic.execution, update).await?)
    }
}
