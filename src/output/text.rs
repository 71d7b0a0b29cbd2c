//! Formatting primitives for terminal output.

use comfy_table::{CellAlignment, ContentArrangement, Table, presets};

pub use crate::format::{format_bytes, format_count, format_duration, format_plural};

pub const WIDTH: usize = 80;

/// Escapes the control characters and bidirectional overrides in untrusted `text`.
pub fn escape_controls(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            out.extend(character.escape_default());
        } else {
            out.push(character);
        }
    }
    out
}

/// `text` after `label`, wrapped and indented under it. A line that starts with a space is a command
/// or a quotation, and is kept whole so that it can be pasted.
pub fn format_labelled(label: &str, text: &str) -> String {
    let indent = " ".repeat(console::measure_text_width(label));
    let mut out = String::new();
    for line in text.lines().map(escape_controls) {
        let lead = if out.is_empty() { label } else { &indent };
        if line.starts_with(' ') {
            out += &format!("{lead}{line}\n");
            continue;
        }
        let options = textwrap::Options::new(WIDTH)
            .initial_indent(lead)
            .subsequent_indent(&indent)
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        out += &(textwrap::fill(&line, options) + "\n");
    }
    out
}

/// An indented table without borders. A heading that starts with `>` marks a column of numbers.
pub fn format_table<Row: IntoIterator<Item = String>>(
    headings: &[&str],
    rows: impl IntoIterator<Item = Row>,
) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_width(WIDTH as u16 - 1)
        .set_header(headings.iter().map(|heading| heading.trim_start_matches('>')));
    for row in rows {
        table.add_row(row.into_iter().map(|cell| escape_controls(&cell)));
    }
    for (column, heading) in table.column_iter_mut().zip(headings) {
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.lines().map(|line| format!(" {}\n", line.trim_end())).collect()
}
