use crate::error::{CommandError, ErrorCode};
use crate::kafka;

/// Why a [`MergedConsumer`](super::MergedConsumer) could not start or continue.
///
/// Lost connections and rebalances are not errors: the consumer recovers from them.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MergeError {
    /// A client property that has no default is missing or empty.
    #[error("the client property `{0}` is required")]
    MissingSetting(&'static str),
    /// The old topic and the new one have the same name.
    #[error("`{0}` was given as both the old topic and the new one")]
    SameTopic(String),
    /// A topic does not exist, or was deleted while it was being read.
    #[error("topic `{0}` does not exist")]
    NoTopic(String),
    /// The new topic was deleted and created again, so positions in it mean nothing.
    #[error("topic `{0}` was deleted and recreated while it was being read")]
    Replaced(String),
    /// A rollback has fenced the new topic. It copies that topic's records to the old topic, named
    /// here, so reading both would repeat them out of order.
    #[error("the migration of `{0}` has been rolled back, or a rollback is in progress")]
    RolledBack(String),
    /// A [`Delivery`](super::Delivery) was dropped unfinished. Nothing after it can be committed,
    /// so the group would wait forever.
    #[error("the record at offset {offset} of `{topic}` partition {partition} was dropped without `finish`")]
    Abandoned {
        /// The record's topic.
        topic: String,
        /// Its partition.
        partition: i32,
        /// Its offset, from which the group will go on.
        offset: i64,
    },
    /// The last commit got no answer, so some finished records may be delivered again.
    #[error("Kafka did not respond to the last commit in time")]
    Unconfirmed,
    /// The consumer's thread ended unexpectedly.
    #[error("the consumer has stopped")]
    Stopped,
    /// Kafka refused a call, or could not be reached at the start.
    #[error(transparent)]
    Kafka(#[from] kafka::Error),
}

impl From<MergeError> for CommandError {
    fn from(error: MergeError) -> Self {
        let message = error.to_string();
        match error {
            MergeError::Kafka(error) => error.into(),
            MergeError::MissingSetting(_) | MergeError::SameTopic(_) => Self::usage(ErrorCode::BadSettings, message),
            MergeError::NoTopic(_) | MergeError::Replaced(_) => Self::failed(ErrorCode::NoTopic, message)
                .with_next("check the migration with `cutover status`; `apply` creates the new topic"),
            MergeError::RolledBack(topic) => Self::refused(ErrorCode::RolledBack, message)
                .with_next(format!("read `{topic}` with an ordinary consumer, in the same group")),
            MergeError::Abandoned { .. } | MergeError::Unconfirmed | MergeError::Stopped => {
                Self::failed(ErrorCode::MergeStopped, message)
                    .with_next("run the same command again; it resumes from its committed offsets")
            }
        }
    }
}
