//! Terminal, HTML and metrics views of results and progress. No lower module prints.

pub mod boundary;
mod chart;
pub mod check;
mod error;
pub mod html;
pub mod init;
pub mod inspect;
pub mod merge;
pub mod metrics;
pub mod preview;
pub mod progress;
mod report;
pub mod size;
mod status;
pub mod text;

/// A result as an operator reads it. Its JSON view is its `Serialize`.
pub trait ToText {
    /// Whole lines that fit 80 columns, with users' text passed through [`text::escape_controls`].
    fn to_text(&self) -> String;
}
