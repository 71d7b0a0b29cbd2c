//! The kinds, cause and remedy of every [`ErrorCode`], by subject. docs/findings.md is generated from it.

mod commands;
mod connection;
mod copy;
mod groups;
mod history;
mod keys;
mod merge;
mod permissions;
#[cfg(test)]
mod reference_page;
mod rollback;
mod steps;
mod topics;

use super::ErrorCode;

const SECTIONS: &[Section] = &[
    topics::SECTION,
    permissions::SECTION,
    groups::SECTION,
    keys::SECTION,
    history::SECTION,
    rollback::SECTION,
    steps::SECTION,
    copy::SECTION,
    commands::SECTION,
    connection::SECTION,
    merge::SECTION,
];

/// How a code can be reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Blocker,
    /// A blocker until the plan's `accept` lists the code.
    Overridable,
    Warning,
    Note,
    Error,
    /// An error until the plan's `accept` lists the code.
    OverridableError,
    /// Never reported, but still valid under `accept`.
    Obsolete,
}

#[cfg_attr(not(test), expect(dead_code, reason = "only the reference page reads the text"))]
struct Entry {
    code: ErrorCode,
    kinds: &'static [Kind],
    cause: &'static str,
    remedy: &'static str,
}

#[cfg_attr(not(test), expect(dead_code, reason = "only the reference page reads the text"))]
struct Section {
    title: &'static str,
    entries: &'static [Entry],
    /// Markdown paragraphs that follow the section's table.
    notes: &'static str,
}

fn iter_entries() -> impl Iterator<Item = &'static Entry> {
    SECTIONS.iter().flat_map(|section| section.entries)
}

impl Entry {
    fn is_acceptable(&self) -> bool {
        self.kinds.iter().any(|kind| matches!(kind, Kind::Overridable | Kind::OverridableError | Kind::Obsolete))
    }
}

impl ErrorCode {
    /// The codes that a plan's `accept` takes.
    pub fn iter_acceptable() -> impl Iterator<Item = Self> {
        iter_entries().filter(|entry| entry.is_acceptable()).map(|entry| entry.code)
    }
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn every_code_has_exactly_one_entry() {
        for code in ErrorCode::iter() {
            assert_eq!(iter_entries().filter(|entry| entry.code == code).count(), 1, "entries for `{code}`");
        }
    }

    #[test]
    fn accept_takes_the_documented_codes() {
        let mut codes = Vec::from_iter(ErrorCode::iter_acceptable().map(ErrorCode::as_str));
        codes.sort_unstable();
        let expected = [
            "acl-fence-opens",
            "acl-fence-reverted",
            "broken-seal",
            "compacted-not-copied",
            "config-not-kept",
            "copy-back-expires",
            "copy-back-refused",
            "disk-space",
            "fence-leaks",
            "group-uncommitted",
            "history-compacted",
            "history-expires",
            "keys-misplaced",
            "keys-reordered",
            "missing-acls",
            "no-canary",
            "no-flush",
            "partitioner-differs",
            "quiet-too-short",
            "split-keys",
            "staging-damaged",
            "streams-state",
            "tombstones-gone",
            "under-replicated",
        ];
        assert_eq!(codes, expected);
    }
}
