//! Client config errors. No variant holds a property's value, unless that value is a path or an enumerated constant.

use std::path::PathBuf;

use crate::error::{CommandError, ErrorCode};

/// An invalid client config, and its remedy.
#[derive(Debug, thiserror::Error)]
pub(super) enum ConfigError {
    /// A file that the config refers to is missing, too large or malformed.
    #[error("cannot read {}: {reason}", path.display())]
    Unreadable { path: PathBuf, reason: String, remedy: String },
    /// A property is unknown, malformed or unsupported.
    #[error("client property `{key}`: {reason}")]
    Invalid { key: String, reason: String, remedy: String },
}

impl ConfigError {
    pub(super) fn invalid(key: &str, reason: impl ToString, remedy: impl ToString) -> Self {
        Self::Invalid { key: key.to_owned(), reason: reason.to_string(), remedy: remedy.to_string() }
    }

    pub(super) fn unreadable(path: impl Into<PathBuf>, reason: impl ToString, remedy: impl ToString) -> Self {
        Self::Unreadable { path: path.into(), reason: reason.to_string(), remedy: remedy.to_string() }
    }
}

impl From<ConfigError> for CommandError {
    fn from(error: ConfigError) -> Self {
        let (ConfigError::Unreadable { remedy, .. } | ConfigError::Invalid { remedy, .. }) = &error;
        CommandError::usage(ErrorCode::BadSettings, error.to_string()).with_next(remedy.as_str())
    }
}
