//! The error that reaches an operator: what happened, the topic's state, and what to do next.

mod catalog;
mod code;

pub use code::ErrorCode;
use serde::Serialize;

/// What kind of failure it is. Each has its own exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// An operation failed; the same command resumes.
    Failed = 1,
    /// A bad command line or plan.
    Usage = 2,
    /// The operator has a manual step to do.
    Waiting = 3,
    /// A safety check rejected the command.
    Refused = 4,
    Interrupted = 130,
}

#[derive(Clone, Debug, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct CommandError {
    #[serde(skip)]
    pub class: ErrorClass,
    /// Stable, for scripts.
    pub code: ErrorCode,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    /// Whether the cause can end by itself, as when a broker returns.
    #[serde(skip)]
    pub is_transient: bool,
}

impl CommandError {
    pub fn new(class: ErrorClass, code: ErrorCode, message: impl Into<String>) -> Self {
        Self { class, code, message: message.into(), state: None, next: None, is_transient: false }
    }

    pub fn failed(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::new(ErrorClass::Failed, code, message)
    }

    pub fn usage(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::new(ErrorClass::Usage, code, message)
    }

    pub fn refused(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::new(ErrorClass::Refused, code, message)
    }

    pub fn with_state(mut self, state: impl Into<String>) -> Self {
        self.state = Some(state.into());
        self
    }

    pub fn with_next(mut self, next: impl Into<String>) -> Self {
        self.next = Some(next.into());
        self
    }
}
