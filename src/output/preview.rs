//! The dry run, as an operator reads it.

use std::time::Duration;

use console::style;

use super::ToText;
use super::text::{format_bytes, format_count, format_duration, format_labelled, format_plural, format_table};
use crate::format::format_timestamp;
use crate::migration::preflight::Finding;
use crate::migration::{Operation, Preview, PreviewStep};

/// More are in the JSON.
const MAX_GROUP_ROWS: usize = 12;

/// `orders: 64 → 12 partitions (copy, to orders_v2)`
pub fn format_title(topic: &str, target: &str, strategy: &str, from: Option<u32>, to: u32) -> String {
    let from = from.map_or("to".into(), |from| format!("{from} →"));
    let name = if topic == target { String::new() } else { format!(", to {target}") };
    format!("{topic}: {from} {} ({strategy}{name})", format_plural(to.into(), "partition"))
}

fn format_heading(text: &str) -> String {
    format!("\n{}\n", style(text).bold())
}

impl ToText for Preview {
    fn to_text(&self) -> String {
        let title = format_title(&self.topic, &self.target, &self.strategy, self.from_partitions, self.to_partitions);
        let mut out = format_labelled(if self.operation == Operation::Rollback { "Rolling back " } else { "" }, &title);
        out += &format_labelled("on ", &self.cluster);
        if !self.steps.is_empty() {
            let title = match self.operation {
                Operation::Forward => "Steps",
                Operation::Rollback => "Steps of the rollback",
                Operation::Finish => "Steps to finish",
            };
            let paused = self.steps.iter().any(|step| step.in_pause);
            out += &format_heading(&if paused { format!("{title} (┃ writes are blocked)") } else { title.into() });
            out.extend(self.steps.iter().map(format_step));
        }
        if self.steps.iter().any(|step| step.undo.is_some()) {
            out += &format_heading("What a rollback does about each");
            let rollback_lines = self
                .steps
                .iter()
                .filter_map(|step| Some(format_labelled(&format!("    {:<17}", step.name), step.undo?)));
            out.extend(rollback_lines);
        }
        if self.groups_known {
            out += &format_groups(self);
        }
        out += &format_costs(self);
        if !self.notes.is_empty() {
            out += &format_heading("Notes");
            out.extend(
                self.notes.iter().map(|note| format_labelled("  - ", &format!("{} [{}]", note.message, note.code))),
            );
        }
        out += &format_warnings(self);
        if !self.blockers.is_empty() {
            out += &format_heading(&format_plural(self.blockers.len() as u64, "blocker"));
            out.extend(self.blockers.iter().map(|blocker| format_finding(&style("  ✗ ").red().to_string(), blocker)));
        }
        let headline = if self.blockers.is_empty() { "No blockers." } else { "The plan is blocked." };
        let blocked = if self.writes_blocked { " WRITES ARE BLOCKED NOW." } else { "" };
        out + &format!("\n{headline} This preview changed nothing.{blocked}\n")
    }
}

fn format_step(step: &PreviewStep) -> String {
    let margin = if step.done {
        '✓'
    } else if step.in_pause {
        '┃'
    } else {
        ' '
    };
    let line = format_labelled(
        &format!("  {margin} {:<17}", step.name),
        &format!("{}{}", if step.manual { "MANUAL: " } else { "" }, step.description),
    );
    list_warnings(step).map(|mark| format!("  ┣━ {}\n", style(mark).bold())).chain([line]).collect()
}

/// The warnings for a step whose start is irreversible.
pub(super) fn list_warnings(step: &PreviewStep) -> impl Iterator<Item = &'static str> {
    let irreversible_warning = match step.ends_rollback {
        true => "point of no return: a failure blocks writes until you resume",
        false => "point of no return: a failure blocks writes until you resume or roll back",
    };
    let marks =
        [(step.point_of_no_return, irreversible_warning), (step.ends_rollback, "from here there is no rollback")];
    marks.into_iter().filter(|(applies, _)| *applies && !step.done).map(|(_, mark)| mark)
}

/// Those furthest behind first.
pub(super) fn list_group_rows(preview: &Preview) -> impl Iterator<Item = [String; 3]> {
    let mut groups: Vec<_> = preview.groups.iter().collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.lag));
    groups.into_iter().map(|group| {
        let members = group.members.map_or("unknown".into(), |members| format_count(members as u64));
        [format!("{}{}", group.name, if group.ignored { " (ignored)" } else { "" }), members, format_count(group.lag)]
    })
}

fn format_groups(preview: &Preview) -> String {
    if preview.groups.is_empty() {
        return format_heading("Groups") + "  none has offsets or members on this topic\n";
    }
    let rows = list_group_rows(preview).take(MAX_GROUP_ROWS);
    let more = preview.groups.len().saturating_sub(MAX_GROUP_ROWS);
    format_heading("Groups")
        + &format_table(&["name", ">members", ">lag"], rows)
        + &if more > 0 { format!("  and {more} more, with no more lag\n") } else { String::new() }
}

pub(super) fn list_costs(preview: &Preview) -> Vec<(&'static str, String)> {
    let mut lines = Vec::new();
    if let Some(history) = &preview.history {
        let about = if history.exact { "" } else { "about " };
        let times = history.oldest_ms.zip(history.newest_ms).map_or(String::new(), |(oldest, newest)| {
            format!(
                ", over {} from {}",
                format_duration(Duration::from_millis(newest.abs_diff(oldest))),
                format_timestamp(oldest)
            )
        });
        let outcome = match (preview.loses_history, preview.leaves_history) {
            (true, _) => "LOST: ",
            (false, true) => "not copied, and lost at `finish`: ",
            (false, false) => "kept: ",
        };
        lines.push((
            "history",
            format!(
                "{outcome}{about}{} ({}){times}",
                format_plural(history.records, "record"),
                format_bytes(history.bytes)
            ),
        ));
    }
    if let Some(estimate) = preview.estimate {
        lines.extend(estimate.copy_ms.map(|copy_ms| {
            ("copy", format!("about {}, before the pause", format_duration(Duration::from_millis(copy_ms))))
        }));
        lines.extend(
            estimate
                .extra_disk_bytes
                .map(|disk| ("disk", format!("up to {} more until `finish`, replicas included", format_bytes(disk)))),
        );
        lines.push(match estimate.pause_ms {
            0 => ("pause", "none".into()),
            pause_ms => (
                "pause",
                format!(
                    "about {}, plus your hooks and the groups' last commits",
                    format_duration(Duration::from_millis(pause_ms))
                ),
            ),
        });
    }
    lines
}

fn format_costs(preview: &Preview) -> String {
    let lines = list_costs(preview);
    match lines.is_empty() {
        true => String::new(),
        false => {
            format_heading("Cost")
                + &lines.iter().map(|(name, text)| format_labelled(&format!("  {name:<9}"), text)).collect::<String>()
        }
    }
}

/// What the operator must see even when `--yes` skips the rest of the preview.
pub fn format_warnings(preview: &Preview) -> String {
    let mut out = preview.boundary.as_ref().map_or(String::new(), |boundary| format!("\n{}", boundary.to_text()));
    if !preview.warnings.is_empty() {
        out += &format_heading(&format_plural(preview.warnings.len() as u64, "warning"));
        out.extend(preview.warnings.iter().map(|warning| format_finding(&style("  ! ").yellow().to_string(), warning)));
    }
    out
}

fn format_finding(mark: &str, finding: &Finding) -> String {
    let (first, rest) = finding.message.split_once('\n').unwrap_or((&finding.message, ""));
    format_labelled(mark, &format!("{first} [{}]\n{rest}", finding.code)) + &format_labelled("    → ", &finding.remedy)
}
