use rdkafka::error::KafkaError;
pub use rdkafka::types::RDKafkaErrorCode as Code;

use crate::error::{CommandError, ErrorCode};

/// A call that Kafka refused or did not answer. A refusal is never turned into an empty answer.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {action}: {reason}")]
pub struct Error {
    /// What was tried, as a verb phrase: "describe topic `orders`".
    pub(crate) action: String,
    pub(crate) code: Code,
    /// The broker's or the client's error message.
    pub(crate) reason: String,
}

impl Error {
    pub(crate) fn new(code: Code, reason: impl Into<String>) -> Self {
        Self { action: "use Kafka".into(), code, reason: reason.into() }
    }

    pub(crate) fn with_action(mut self, doing: impl Into<String>) -> Self {
        self.action = doing.into();
        self
    }

    /// The remedy for a rejected request. It suggests restarting brokers first, so that nobody lowers the replication
    /// factor because of a temporary outage.
    pub(crate) fn build_remedy(&self, default_remedy: &str) -> String {
        match self.code {
            Code::InvalidReplicationFactor => format!("restart any broker that is down, or else {default_remedy}"),
            _ => default_remedy.into(),
        }
    }

    pub(crate) fn is_denied(&self) -> bool {
        matches!(
            self.code,
            Code::TopicAuthorizationFailed
                | Code::GroupAuthorizationFailed
                | Code::ClusterAuthorizationFailed
                | Code::TransactionalIdAuthorizationFailed
        )
    }

    /// SASL authentication or the TLS handshake failed.
    pub(crate) fn is_authentication_failure(&self) -> bool {
        matches!(self.code, Code::Authentication | Code::SSL)
    }

    /// The broker that was asked does not know the topic or partition, or not yet.
    pub(crate) fn is_unknown_topic(&self) -> bool {
        matches!(
            self.code,
            Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::UnknownPartition | Code::UnknownTopicId
        )
    }

    /// No answer came, so the call may or may not have taken effect.
    pub(crate) fn is_indeterminate(&self) -> bool {
        matches!(
            self.code,
            Code::OperationTimedOut
                | Code::TimedOutQueue
                | Code::MessageTimedOut
                | Code::RequestTimedOut
                | Code::BrokerTransportFailure
                | Code::AllBrokersDown
                | Code::NetworkException
                | Code::BrokerDestroy
                | Code::DestroyBroker
                | Code::Resolve
        )
    }

    /// Leaders and coordinators move, and a retry finds the new one. Authentication that succeeded before can also fail
    /// once, when a token expires in transit.
    pub(crate) fn is_retriable(&self) -> bool {
        self.is_indeterminate()
            || self.is_authentication_failure()
            || matches!(
                self.code,
                Code::LeaderNotAvailable
                    | Code::NotLeaderForPartition
                    | Code::BrokerNotAvailable
                    | Code::ReplicaNotAvailable
                    | Code::OffsetNotAvailable
                    | Code::FencedLeaderEpoch
                    | Code::UnknownLeaderEpoch
                    | Code::KafkaStorageError
                    | Code::NotController
                    | Code::NotCoordinator
                    | Code::CoordinatorNotAvailable
                    | Code::CoordinatorLoadInProgress
                    | Code::WaitingForCoordinator
                    | Code::UnstableOffsetCommit
                    | Code::ConcurrentTransactions
                    | Code::NotEnoughReplicas
                    | Code::NotEnoughReplicasAfterAppend
                    | Code::ThrottlingQuotaExceeded
            )
    }
}

/// `None` for an authorization error, whose consequences the caller handles.
pub fn ignore_denied<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.is_denied() => Ok(None),
        result => result.map(Some),
    }
}

impl From<KafkaError> for Error {
    fn from(error: KafkaError) -> Self {
        match error {
            // The full text repeats the value, which may be a secret.
            KafkaError::ClientConfig(_, _, key, _) => {
                Self::new(Code::InvalidArgument, format!("the client property `{key}` is unknown or has a bad value"))
            }
            KafkaError::Transaction(error) => Self::new(error.code(), error.string()),
            error => Self::new(error.rdkafka_error_code().unwrap_or(Code::Fail), error.to_string()),
        }
    }
}

impl From<Error> for CommandError {
    fn from(error: Error) -> Self {
        let is_transient = error.is_retriable() && !error.is_authentication_failure();
        let converted = if error.is_denied() {
            CommandError::refused(ErrorCode::Denied, error.to_string())
                .with_next("grant this principal the missing ACL; `cutover plan` lists them")
        } else if error.code == Code::Authentication {
            CommandError::failed(ErrorCode::Login, error.to_string())
                .with_next("check `sasl.mechanism` and its credentials")
        } else if error.code == Code::SSL {
            CommandError::failed(ErrorCode::Tls, error.to_string())
                .with_next("check `security.protocol`, the trust store, the key store and the broker's name")
        } else if error.code == Code::TopicDeletionDisabled {
            CommandError::refused(ErrorCode::DeletesDisabled, error.to_string())
                .with_next("have `delete.topic.enable` set to true")
        } else if error.is_indeterminate() {
            CommandError::failed(ErrorCode::Unreachable, error.to_string())
                .with_next("check the broker's address and the client config, then run the same command again")
        } else {
            CommandError::failed(ErrorCode::Kafka, error.to_string())
        };
        Self { is_transient, ..converted }
    }
}
