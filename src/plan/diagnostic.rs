//! What is wrong with a plan file, and how that is shown.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::error::{CommandError, ErrorCode};
use crate::format::format_plural;

/// A file with more errors than this is probably not a plan, so the rest are omitted.
const MAX_DIAGNOSTIC_COUNT: usize = 30;
const REDACTION_NOTE: &str = "asterisks replace text that may be a secret";

/// Why a file gave no plan.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the plan {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} has {}", path.display(), format_plural(*count as u64, "error"))]
    Invalid {
        path: PathBuf,
        count: usize,
        /// Each error, with its line of the file.
        report: String,
    },
}

/// One error in a plan file.
#[derive(Debug, Clone)]
pub(super) struct Diagnostic {
    /// Absent for something that is missing from the whole file.
    pub span: Option<Range<usize>>,
    pub title: String,
    pub help: Option<String>,
}

impl Error {
    pub(super) fn invalid(path: &Path, text: &str, mut diagnostics: Vec<Diagnostic>) -> Self {
        diagnostics.sort_by_key(|diagnostic| diagnostic.span.as_ref().map_or(usize::MAX, |span| span.start));
        let (original, text) = (text, redact_secrets(text));
        let is_redacted = |span: &Range<usize>| {
            let line =
                original.as_bytes()[..span.start.min(original.len())].iter().filter(|&&byte| byte == b'\n').count();
            original.lines().nth(line) != text.lines().nth(line)
        };
        let name = path.to_string_lossy();
        let rendered = diagnostics.iter().take(MAX_DIAGNOSTIC_COUNT).map(|diagnostic| {
            let snippet = diagnostic.span.clone().map(|span| {
                let span = text.floor_char_boundary(span.start)..text.ceil_char_boundary(span.end);
                Snippet::source(&text).path(&*name).annotation(AnnotationKind::Primary.span(span))
            });
            let group = Level::ERROR
                .no_name()
                .primary_title(&diagnostic.title)
                .elements(snippet)
                .elements(diagnostic.help.iter().map(|help| Level::HELP.message(help)))
                .elements(diagnostic.span.clone().filter(is_redacted).map(|_| Level::NOTE.message(REDACTION_NOTE)));
            Renderer::plain().term_width(70).render(&[group])
        });
        Self::Invalid { path: path.into(), count: diagnostics.len(), report: rendered.collect::<Vec<_>>().join("\n\n") }
    }
}

impl From<Error> for CommandError {
    fn from(error: Error) -> Self {
        let mut command_error = Self::usage(ErrorCode::BadPlan, error.to_string());
        match &error {
            // Indented lines are printed as they are, not wrapped.
            Error::Invalid { report, .. } => {
                command_error.message.extend(report.lines().map(|line| format!("\n {line}")))
            }
            Error::Unreadable { cause, .. } if cause.kind() == io::ErrorKind::NotFound => {
                command_error = command_error.with_next("specify the path of a plan's TOML file. `cutover init TOPIC` writes one, and `cutover status` needs none");
            }
            Error::Unreadable { .. } => {}
        }
        command_error
    }
}

/// Blanks the values of lines that may hold a secret, keeping every offset. The file may be a
/// `client.properties` given by mistake, and a hook may hold anything.
fn redact_secrets(text: &str) -> String {
    const SECRET_MARKERS: [&str; 11] = [
        "pass",
        "secret",
        "token",
        "jaas",
        "bearer",
        "ssl.",
        "user.info",
        "://",
        "authorization",
        "api_key",
        "api-key",
    ];
    const HOOKS: [&str; 5] = ["hooks", "before", "after", "start", "stop"];
    let (mut rendered, mut in_hooks) = (String::with_capacity(text.len()), false);
    for line in text.split_inclusive('\n') {
        let lower = line.to_ascii_lowercase();
        // The inside of a PEM key is one long word, or at its end a short one with padding.
        let is_key = |word: &str| word.len() >= 60 || (word.ends_with('=') && word.len().is_multiple_of(4));
        let is_pem = matches!(line.split_whitespace().collect::<Vec<_>>()[..], [word] | [word, "\\"] if is_key(word));
        let name = line.find(['=', ':']).filter(|&end| line[..end].split_whitespace().count() == 1);
        let table = lower.trim().strip_prefix('[').and_then(|rest| rest.split_once(']')).map(|(name, _)| name.trim());
        // A script's `[ -f x ]` is no table.
        let table = table.filter(|name| name.chars().all(|letter| letter.is_alphabetic() || letter == '.'));
        in_hooks = table.map_or(in_hooks, |name| name == "hooks");
        let is_hook = table.is_none() && (in_hooks || HOOKS.iter().any(|key| lower.trim_start().starts_with(key)));
        let kept = match name {
            _ if is_pem || (!line.contains(['=', ':']) && line.split_whitespace().any(is_key)) => 0,
            _ if !is_hook && !SECRET_MARKERS.iter().any(|sign| lower.contains(sign)) => line.len(),
            name => name.map_or(0, |end| end + 1),
        };
        rendered.push_str(&line[..kept]);
        rendered
            .extend(line[kept..].bytes().map(|byte| if byte.is_ascii_whitespace() { char::from(byte) } else { '*' }));
    }
    rendered
}
