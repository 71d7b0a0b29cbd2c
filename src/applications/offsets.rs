//! Writes groups' offsets, whether or not they are running, and reads them back.

use std::time::Duration;

use tokio::time::Instant;

use super::sleep_with_backoff;
use crate::error::{CommandError, ErrorCode};
use crate::kafka::{Cluster, Code, CommitMetadata, CommittedOffsets, TransactionalCommitter};

/// A transactional commit shows only once its marker has been written.
const READ_BACK_TIMEOUT: Duration = Duration::from_secs(30);

/// The offsets that one group is to have on one topic.
#[derive(Clone, Copy)]
pub struct OffsetUpdate<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub offsets: &'a CommittedOffsets,
    pub metadata: &'a CommitMetadata,
}

#[derive(Clone, Copy, PartialEq)]
pub enum CommitOutcome {
    Committed,
    /// Only a transaction can commit for it.
    HasMembers,
    /// Nothing can commit for it.
    HasShareMembers,
}

impl OffsetUpdate<'_> {
    /// Kafka takes a plain commit from a client that is no member only while the group has no members.
    pub async fn commit_if_empty(self, cluster: &Cluster) -> Result<CommitOutcome, CommandError> {
        let Err(error) = cluster.commit_offsets(self.group, self.topic, self.offsets, self.metadata).await else {
            return self.verify_offsets(cluster, i64::eq).await.map(|()| CommitOutcome::Committed);
        };
        match error.code {
            Code::UnknownMemberId | Code::RebalanceInProgress | Code::IllegalGeneration | Code::StaleMemberEpoch => {
                Ok(CommitOutcome::HasMembers)
            }
            Code::NonEmptyGroup => Ok(CommitOutcome::HasShareMembers),
            _ => Err(error.into()),
        }
    }

    /// For a group that has members. It does not affect them until they are assigned the topic.
    pub async fn commit_in_transaction(
        self,
        cluster: &Cluster,
        committer: &mut TransactionalCommitter,
    ) -> Result<(), CommandError> {
        committer.commit(cluster, self.group, self.topic, self.offsets, self.metadata).await?;
        // A member that is already assigned the topic may have committed higher offsets.
        self.verify_offsets(cluster, i64::ge).await
    }

    async fn verify_offsets(self, cluster: &Cluster, matches: fn(&i64, &i64) -> bool) -> Result<(), CommandError> {
        let Self { group, topic, offsets, .. } = self;
        let (names, started) = ([group.to_owned()].into(), Instant::now());
        while started.elapsed() < READ_BACK_TIMEOUT {
            let stored = cluster.fetch_groups(&names).await?.pop().and_then(|(_, mut topics)| topics.remove(topic));
            let actual = stored.unwrap_or_default().commits;
            if offsets
                .iter()
                .all(|(partition, expected)| actual.get(partition).is_some_and(|actual| matches(actual, expected)))
            {
                return Ok(());
            }
            sleep_with_backoff(started).await;
        }
        let message = format!(
            "the offsets set for group `{group}` on `{topic}` were overwritten: another client commits for that group"
        );
        Err(CommandError::failed(ErrorCode::OffsetsOverwritten, message).with_next("stop that application"))
    }
}
