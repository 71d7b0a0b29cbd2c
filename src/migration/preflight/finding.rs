use serde::Serialize;

use crate::error::{CommandError, ErrorCode};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Blocker,
    /// A blocker until the plan lists its code under `accept`.
    #[serde(rename = "judgement")]
    Overridable,
    Warning,
    /// Applies to most migrations of its strategy. It is not a warning, because operators learn to ignore constant
    /// warnings.
    Note,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// Stable, and listed in docs/findings.md.
    pub code: ErrorCode,
    pub severity: Severity,
    pub message: String,
    pub remedy: String,
    /// The text that the journal stores for the report. Unlike `message`, it must not contain a record key.
    #[serde(skip)]
    pub report_note: Option<String>,
}

impl Finding {
    pub fn blocker(code: ErrorCode, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { code, severity: Severity::Blocker, message: message.into(), remedy: remedy.into(), report_note: None }
    }

    pub fn overridable(code: ErrorCode, message: impl Into<String>, remedy: &str) -> Self {
        let remedy = format!("{remedy}; or add \"{code}\" to `accept`");
        Self { severity: Severity::Overridable, ..Self::blocker(code, message, remedy) }
    }

    pub fn warning(code: ErrorCode, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::blocker(code, message, remedy) }
    }

    pub fn note(code: ErrorCode, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { severity: Severity::Note, ..Self::blocker(code, message, remedy) }
    }

    pub fn with_report_note(self, note: String) -> Self {
        Self { report_note: Some(note), ..self }
    }
}

impl From<CommandError> for Finding {
    fn from(error: CommandError) -> Self {
        Self::blocker(error.code, error.message, error.next.unwrap_or_default())
    }
}
