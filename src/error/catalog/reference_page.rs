//! Renders docs/findings.md, and fails when that page is stale.

use std::path::Path;
use std::{env, fs};

use super::{Entry, Kind, SECTIONS, Section};

const UPDATE_VARIABLE: &str = "CUTOVER_UPDATE_DOCS";

const INTRODUCTION: &str = "\
# Finding and error codes

`cutover plan` changes nothing, and reports all its findings in one pass. `apply` makes the same checks before it affects
any client. Each finding and each error has a stable code.

| Kind | In JSON | Effect |
|---|---|---|
| Blocker | `blockers` | `plan` exits 4, and `apply` refuses |
| Overridable blocker | `blockers`, then `warnings`, with the severity `judgement` | A blocker until the plan's `accept` lists its code |
| Warning | `warnings` | A risk that is specific to this topic. A healthy topic has none |
| Note | `notes` | Applies to most migrations with this strategy |
| Error | `error` | The command stops, and says what to do next |
| Overridable error | `error` | An error until the plan's `accept` lists its code |
| Obsolete | Never | Allowed under `accept`, with no effect |
";

fn format_kind(kind: &Kind) -> &'static str {
    match kind {
        Kind::Blocker => "blocker",
        Kind::Overridable => "overridable blocker",
        Kind::Warning => "warning",
        Kind::Note => "note",
        Kind::Error => "error",
        Kind::OverridableError => "overridable error",
        Kind::Obsolete => "obsolete",
    }
}

fn render_row(Entry { code, kinds, cause, remedy }: &Entry) -> String {
    let kinds = Vec::from_iter(kinds.iter().map(format_kind)).join(", ");
    format!("| `{code}` | {kinds} | {cause} | {remedy} |\n")
}

fn render_section(Section { title, entries, notes }: &Section) -> String {
    let rows = String::from_iter(entries.iter().map(render_row));
    let notes = if notes.is_empty() { String::new() } else { format!("\n{notes}\n") };
    format!("\n## {title}\n\n| Code | Kind | Cause | Remedy |\n|---|---|---|---|\n{rows}{notes}")
}

#[test]
fn reference_page_matches_the_catalog() {
    let command = format!("{UPDATE_VARIABLE}=1 cargo test --lib reference_page");
    let sections = String::from_iter(SECTIONS.iter().map(render_section));
    let expected =
        format!("{INTRODUCTION}{sections}\nThis page is generated from `src/error/catalog/` by `{command}`.\n");
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/findings.md");
    if env::var_os(UPDATE_VARIABLE).is_some() {
        fs::write(&path, &expected).unwrap();
    }
    assert!(fs::read_to_string(&path).unwrap() == expected, "docs/findings.md is stale: run `{command}`");
}
