//! What happened, as an operator reads it.

use std::time::Duration;

use console::style;

use super::ToText;
use super::text::{format_bytes, format_count, format_duration, format_labelled, format_plural, format_table};
use crate::format::format_timestamp;
use crate::migration::{BoundaryReport, CopyReport, Operation, Report, Span};

pub const GROUP_HEADINGS: [&str; 3] = ["name", ">read twice", ">never read"];

pub fn list_group_rows(report: &Report) -> impl Iterator<Item = [String; 3]> {
    report.groups.iter().map(|group| {
        [
            group.name.clone(),
            group.redelivered.map_or("unknown".into(), format_count),
            format_count(group.skipped_record_count),
        ]
    })
}

pub struct TimelineEntry<'a> {
    pub name: String,
    pub span: &'a Span,
    pub in_pause: bool,
}

/// The steps and the aborts of the pause, in order of time.
pub fn list_timeline_entries(report: &Report) -> Vec<TimelineEntry<'_>> {
    let steps = report.timeline.iter().map(|timing| {
        let prefix = if timing.operation == Operation::Rollback { "rollback: " } else { "" };
        TimelineEntry { name: format!("{prefix}{}", timing.step), span: &timing.span, in_pause: timing.in_pause }
    });
    let mut entries: Vec<_> = steps.collect();
    for span in &report.aborts {
        let index = entries.partition_point(|entry| entry.span.started_ms <= span.started_ms);
        let in_pause = report.was_paused_at(span.started_ms);
        entries.insert(index, TimelineEntry { name: "aborting the pause".into(), span, in_pause });
    }
    entries
}

pub fn format_elapsed(period: &Span) -> String {
    period.duration_ms.map_or("not ended".into(), |ms| format_duration(Duration::from_millis(ms)))
}

impl ToText for Report {
    fn to_text(&self) -> String {
        let format_heading = |text| format!("\n{}\n", style(text).bold());
        let mut out = self.status.to_text();
        if !self.timeline.is_empty() {
            let rows = list_timeline_entries(self).into_iter().map(|TimelineEntry { name, span, in_pause }| {
                [
                    format_timestamp(span.started_ms),
                    name,
                    format_elapsed(span),
                    if in_pause { "blocked" } else { "" }.into(),
                ]
            });
            out += &(format_heading("Timeline") + &format_table(&["started", "step", ">took", "writes"], rows));
        }
        if self.pauses.len() > 1 {
            let durations: Vec<_> = self.pauses.iter().map(format_elapsed).collect();
            out += &format_labelled("  ", &format!("{} pauses: {}", durations.len(), durations.join(", ")));
        }
        if !self.groups.is_empty() {
            out += &(format_heading("Groups") + &format_table(&GROUP_HEADINGS, list_group_rows(self)));
        }
        if !self.copies.is_empty() {
            out += &format_heading("Copies");
            out.extend(self.copies.iter().map(|copy| format_labelled("  ", &format_copy_line(copy))));
        }
        match &self.boundary {
            BoundaryReport::Live(boundary) => out + "\n" + &boundary.to_text(),
            BoundaryReport::Journalled(counts) => {
                out + &format_heading("The boundary, when the source was deleted") + &counts.to_text()
            }
            BoundaryReport::None { .. } => out,
        }
    }
}

pub fn format_copy_line(CopyReport { from, into, stats }: &CopyReport) -> String {
    let mut line = format!(
        "`{from}` to `{into}`: {} ({}), every offset checked",
        format_plural(stats.records, "record"),
        format_bytes(stats.bytes)
    );
    if stats.verified > 0 {
        line += &format!(", {} read back and compared", format_count(stats.verified));
    }
    if stats.expired > 0 {
        line += &format!(". Up to {} expired before they could be copied", format_count(stats.expired));
    }
    if stats.zero_timestamps > 0 {
        line += &format!(". {} had timestamp 0, and now have 1", format_count(stats.zero_timestamps));
    }
    line
}
