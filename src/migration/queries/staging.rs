//! Whether staging still has all its records. It is the only copy once the source is deleted.

use super::TopicLookup;
use crate::error::CommandError;
use crate::format::format_plural;
use crate::kafka::EndOffsets;
use crate::migration::model::Role;

#[derive(PartialEq)]
pub enum StagingLoss {
    Deleted,
    Truncated { record_count: u64 },
}

impl StagingLoss {
    pub fn describe(&self, staging: &str) -> String {
        match self {
            Self::Deleted => format!("another client has deleted `{staging}`"),
            Self::Truncated { record_count } => {
                format!("another client has deleted {} from `{staging}`", format_plural(*record_count, "record"))
            }
        }
    }
}

/// Also returns staging's high watermarks, which are empty if it does not exist.
pub async fn inspect_staging(lookup: &TopicLookup<'_>) -> Result<(Option<StagingLoss>, EndOffsets), CommandError> {
    if !lookup.has_topic(Role::Staging).await? {
        return Ok((lookup.state.get_topic_id(Role::Staging).map(|_| StagingLoss::Deleted), EndOffsets::default()));
    }
    let (cluster, name) = (lookup.cluster, &lookup.names.staging);
    let (log_start_offsets, high_watermarks) =
        futures::try_join!(cluster.fetch_log_start_offsets(name), cluster.fetch_high_watermarks(name))?;
    let record_count = log_start_offsets.values().sum::<i64>() as u64;
    Ok(((record_count > 0).then_some(StagingLoss::Truncated { record_count }), high_watermarks))
}
