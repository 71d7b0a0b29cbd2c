//! Failures to read the journal or to hold its lease.

use crate::error::{CommandError, ErrorCode};
use crate::kafka;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kafka(#[from] kafka::Error),
    #[error("record {offset} of the journal `{journal}` was not written by cutover: {reason}")]
    ForeignRecord { journal: String, offset: i64, reason: String },
    #[error("record {offset} of the journal `{journal}` has format {format}, which is newer than this release reads")]
    NewerFormat { journal: String, offset: i64, format: u64 },
    #[error("the topic `{journal}` cannot be used as the journal: {reason}")]
    InvalidTopic { journal: String, reason: &'static str },
    #[error("the journal `{0}` was deleted during the run, so this migration can be neither resumed nor rolled back")]
    Deleted(String),
    #[error("this migration is being run by {0}")]
    LeaseHeld(String),
    #[error("{0} has claimed this migration since it was previewed")]
    ClaimLost(String),
    #[error("{0} has taken this migration over")]
    LeaseLost(String),
}

impl From<Error> for CommandError {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::Kafka(error) => error.into(),
            Error::ForeignRecord { offset, .. } => Self::refused(ErrorCode::JournalForeign, message).with_next(format!(
                "stop the producer that writes to that topic; then add `--skip-journal-record {offset}` to skip the record"
            )),
            Error::NewerFormat { .. } => Self::refused(ErrorCode::JournalNewer, message).with_next("upgrade cutover"),
            Error::InvalidTopic { .. } => Self::refused(ErrorCode::JournalUnfit, message).with_next(
                "the journal needs one partition, `cleanup.policy=delete`, unlimited retention and all its records; \
                 fix the topic, or set another `prefix` under [cluster]",
            ),
            Error::Deleted(_) => Self::failed(ErrorCode::JournalDeleted, message),
            Error::LeaseHeld(_) | Error::ClaimLost(_) => Self::refused(ErrorCode::Held, message)
                .with_next("follow that run with `cutover status --watch`, or stop it and run this command again"),
            Error::LeaseLost(_) => Self::failed(ErrorCode::LeaseLost, message)
                .with_state("this process has started no change since the takeover")
                .with_next("`cutover status` shows the state of the migration"),
        }
    }
}
