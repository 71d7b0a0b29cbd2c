//! A dry run or a report as one page that needs nothing else, for a change ticket.
//!
//! Results are first laid out as a [`Page`] of plain text. Only `page.html` makes markup, and it
//! escapes everything, so no name or key can become any.

mod charts;
mod preview;
mod report;

use askama::Template;
use charts::{BarChart, Timeline};

use super::text::escape_controls;
use crate::format::format_timestamp;
use crate::runtime::get_time_ms;

/// A result that has a page.
pub trait Html {
    fn build_page(&self) -> Page;
}

#[derive(Template)]
#[template(path = "page.html", config = "src/output/html/askama.toml")]
pub struct Page {
    kind: &'static str,
    title: String,
    generated_at: String,
    row_style: Style,
    headline: String,
    sections: Vec<(String, Section)>,
}

#[derive(Clone, Copy)]
enum Style {
    Success,
    Neutral,
    Warning,
    Error,
}

enum Section {
    Facts(Vec<(&'static str, String)>),
    /// Each has a code, what was found, and what to do about it.
    Findings(Style, Vec<[String; 3]>),
    Table(Table),
    /// Charts, and what they count.
    Load(Vec<BarChart>, &'static str),
    Timeline(Timeline),
}

struct Table {
    /// As in the terminal's tables, one that starts with `>` heads a column of numbers.
    headings: &'static [&'static str],
    rows: Vec<(Style, Vec<String>)>,
}

impl Style {
    fn css_class(self) -> &'static str {
        match self {
            Self::Success => "good",
            Self::Neutral => "plain",
            Self::Warning => "care",
            Self::Error => "bad",
        }
    }
}

impl Table {
    fn build_section<Row: Into<Vec<String>>>(
        headings: &'static [&'static str],
        rows: impl Iterator<Item = Row>,
    ) -> Section {
        Section::Table(Self { headings, rows: rows.map(|row| (Style::Neutral, row.into())).collect() })
    }

    fn css_class(&self, column: &usize) -> &'static str {
        if self.headings[*column].starts_with('>') { "number" } else { "text" }
    }
}

impl Page {
    fn new(kind: &'static str, title: String, (row_style, headline): (Style, String)) -> Self {
        Self { kind, title, generated_at: format_timestamp(get_time_ms()), row_style, headline, sections: Vec::new() }
    }

    /// A section with nothing in it is left out.
    fn add_section(&mut self, heading: impl Into<String>, section: Section) {
        let empty = match &section {
            Section::Facts(facts) => facts.is_empty(),
            Section::Findings(_, findings) => findings.is_empty(),
            Section::Table(table) => table.rows.is_empty(),
            Section::Load(charts, _) => charts.is_empty(),
            Section::Timeline(timeline) => timeline.rows.is_empty(),
        };
        if !empty {
            self.sections.push((heading.into(), section));
        }
    }

    pub fn render_html(&self) -> String {
        self.render().expect("writing to a string does not fail")
    }
}

/// Splits `message` at backticks, so that every second segment is code.
fn split_at_backticks(message: &str) -> Vec<String> {
    let message = message.lines().map(escape_controls).collect::<Vec<_>>().join("\n");
    // An unpaired backtick is part of a name, and must be shown.
    if message.matches('`').count() % 2 == 0 { message.split('`').map(String::from).collect() } else { vec![message] }
}
