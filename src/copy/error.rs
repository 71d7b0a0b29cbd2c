use super::OffsetRanges;
use crate::error::{CommandError, ErrorCode};
use crate::{format, kafka};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kafka(#[from] kafka::Error),
    /// The error from [`CheckpointStore::save_checkpoint`](super::CheckpointStore::save_checkpoint).
    #[error(transparent)]
    CheckpointStore(CommandError),
    /// No other producer has written to the target, but the copy cannot resume: it must restart.
    #[error("the copy into `{target}` cannot resume from its checkpoint: {reason}")]
    CheckpointMismatch {
        target: String,
        reason: &'static str,
        /// The target was empty when the copy began, so emptying it loses nothing.
        only_copies: bool,
    },
    /// Another producer has written to the target. [`Checkpoint::only`](super::Checkpoint::only)
    /// copies just those records.
    #[error("`{target}` holds {} that the copy did not write", format::format_plural(.ranges.count_offsets(), "record"))]
    Foreign { target: String, ranges: OffsetRanges },
    #[error("`{target}` failed verification: {reason}")]
    Verification { target: String, reason: String },
    /// As `CheckpointMismatch`, but the copy was not interrupted, so a restart would likely fail again.
    #[error("compaction of `{topic}` removed the tombstones of {} before the copy read them", format::format_plural(*.key_count, "key"))]
    TombstonesCompacted { topic: String, key_count: u64 },
    #[error("`{topic}` is being written faster than it can be copied")]
    FallingBehind { topic: String },
    #[error("the source showed no keys at the start, but offset {offset} of partition {partition} has one")]
    UnexpectedKey { partition: i32, offset: i64 },
    #[error(
        "offset {offset} of partition {partition} of `{topic}` has no key, which the compacted target would reject"
    )]
    KeylessRecord { topic: String, partition: i32, offset: i64 },
}

impl From<Error> for CommandError {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::Kafka(error) => error.into(),
            Error::CheckpointStore(error) => error,
            Error::CheckpointMismatch { .. } => CommandError::failed(ErrorCode::CopyDiffers, message)
                .with_next("run `cutover rollback`, then `cutover apply` to restart the copy"),
            Error::TombstonesCompacted { .. } => CommandError::failed(ErrorCode::CopyDiffers, message).with_next(
                "raise `copy_rate`, or set the source's `delete.retention.ms` above the copy's duration, then run the same command again to restart the copy",
            ),
            Error::Foreign { .. } => CommandError::refused(ErrorCode::ForeignRecords, message)
                .with_next("find and stop the producer that writes to it, then run `cutover rollback`"),
            Error::Verification { .. } => CommandError::refused(ErrorCode::VerificationFailed, message)
                .with_next("identify the client that changed it, then run `cutover rollback` and `cutover apply` to restart the copy"),
            Error::UnexpectedKey { .. } => CommandError::refused(ErrorCode::UnexpectedKey, message)
                .with_next("run `cutover rollback`, set `partitioner` in the plan to the producers' partitioner, and apply it again"),
            Error::KeylessRecord { .. } => CommandError::refused(ErrorCode::KeylessRecord, message).with_next(
                "run `cutover rollback`, set `cleanup.policy` to `delete` in `target.config` or remove the records without a key, and apply again",
            ),
            Error::FallingBehind { .. } => CommandError::failed(ErrorCode::CopyTooSlow, message).with_next(
                "raise `copy_rate`, run nearer the brokers or wait for a lower write rate, then run the same command again",
            ),
        }
    }
}
