//! A migration's status. If writes are blocked, that comes first.

use std::time::Duration;

use console::style;

use super::ToText;
use super::preview::format_title;
use super::text::{WIDTH, escape_controls, format_count, format_duration, format_labelled, format_plural};
use crate::migration::{LagReport, MigrationStatus, Status, Statuses};

/// The lag report shows the groups with the highest lag.
const MAX_GROUP_ROWS: usize = 8;
const MAX_PARTITION_CELLS: usize = 64;

pub(super) fn format_state_name(state: MigrationStatus) -> String {
    serde_json::to_value(state).ok().and_then(|name| name.as_str().map(String::from)).unwrap_or_default()
}

pub(super) fn list_status_fields(status: &Status) -> impl Iterator<Item = (&'static str, String)> {
    let pause = format_duration(Duration::from_millis(status.pause_ms));
    // After the pause is aborted, the step to resume from precedes the step that failed.
    let step_prefix = if matches!(status.state, MigrationStatus::Interrupted | MigrationStatus::Failed) {
        ", and resumes from"
    } else {
        " at"
    };
    let step = status.step.map_or(String::new(), |step| format!("{step_prefix} `{step}`"));
    let runner = status.runner.as_ref().map_or(String::new(), |runner| format!(", by {runner}"));
    let rollback_count = status
        .from_partitions
        .filter(|_| matches!(status.state, MigrationStatus::RollingBack | MigrationStatus::RolledBack));
    let rollback_count =
        rollback_count.map_or(String::new(), |count| format!(" to {}", format_plural(count.into(), "partition")));
    let lines = [
        ("state", Some(format!("{}{rollback_count}{step}{runner}", format_state_name(status.state)))),
        ("topic", Some(status.summary.clone())),
        ("cause", status.failure.clone()),
        (
            "pause",
            (status.pause_ms > 0 && !status.writes_blocked)
                .then(|| format!("{pause}, plus the time that producers took to connect again")),
        ),
        ("drift", status.drift.clone()),
        ("keys", status.placement.as_ref().map(|check| check.message.clone())),
    ];
    let notes = status.notes.iter().map(|note| ("note", Some(note.clone())));
    lines.into_iter().chain(notes).filter_map(|(name, text)| Some((name, text?)))
}

impl ToText for Status {
    fn to_text(&self) -> String {
        let pause = format_duration(Duration::from_millis(self.pause_ms));
        let mut out = String::new();
        if self.writes_blocked {
            out += &format!(
                "{}\n",
                style(format!("WRITES ARE BLOCKED on {}, for {pause} so far", escape_controls(&self.topic)))
                    .red()
                    .bold()
            );
        }
        out += &format_labelled(
            "",
            &format_title(&self.topic, &self.target, &self.strategy, self.from_partitions, self.to_partitions),
        );
        out.extend(
            list_status_fields(self)
                .map(|(name, text)| format_labelled(&format!("  {:<7}", format!("{name}:")), &text)),
        );
        // A leading space keeps a command on one line.
        for (label, command) in [("  next: ", &self.next), ("  undo: ", &self.undo)] {
            out.extend(command.iter().map(|command| format_labelled(label, &format!(" {command}"))));
        }
        if let Some(command) = &self.unfence_command {
            let explanation = "The fence is what makes writes fail. If cutover cannot be run, this command removes it by restoring what it changed; then start the producers yourself. Groups that have no offsets yet may then skip records.";
            out += &format!("\n{}{}", format_labelled("", explanation), format_labelled(" ", &format!(" {command}")));
        }
        out + &self.lag_report.as_ref().map_or(String::new(), format_lag_report)
            + &format_repair(self).unwrap_or_default()
    }
}

/// The plan comes last and is not wrapped, so that it can be pasted into a file.
fn format_repair(status: &Status) -> Option<String> {
    let check = status.placement.as_ref()?;
    let finish_first = match status.next {
        Some(_) => {
            "First add \"keys-misplaced\" to `accept` and run `cutover finish`: the repair does not need the retained topic. Then save"
        }
        None => "Save",
    };
    let steps = format!(
        "{finish_first} the plan below in the same directory as this one, and run `cutover apply` on it with the same flags. It merges each key's records by timestamp, so the producers' clocks must agree."
    );
    let plan: String = check.repair_plan.as_ref()?.lines().map(|line| escape_controls(line) + "\n").collect();
    let heading =
        style(format!("KEYS ARE MISPLACED, such as {}", escape_controls(&check.examples.join(", ")))).red().bold();
    Some(format!("\n{heading}\n{}\n{plan}", format_labelled("", &steps)))
}

fn format_lag_report(report: &LagReport) -> String {
    if report.groups.is_empty() {
        return String::new();
    }
    let mut groups: Vec<_> = report.groups.iter().map(|group| (group.lag.iter().sum::<u64>(), group)).collect();
    groups.sort_by_key(|(total, _)| std::cmp::Reverse(*total));
    let mut out = format!(
        "\n{}\n",
        style(format!("Lag on {} (partition:offsets behind)", escape_controls(&report.topic))).bold()
    );
    for (total, group) in groups.iter().take(MAX_GROUP_ROWS) {
        let behind = if *total == 0 { "caught up".into() } else { format!("{} behind", format_count(*total)) };
        out += &format_labelled(
            "  ",
            &format!("{}: {}, {behind}", group.name, format_plural(group.members as u64, "member")),
        );
        let mut lagging: Vec<_> = group.lag.iter().enumerate().filter(|(_, lag)| **lag > 0).collect();
        lagging.sort_by_key(|(_, lag)| std::cmp::Reverse(**lag));
        lagging.truncate(MAX_PARTITION_CELLS);
        lagging.sort();
        let cells: Vec<_> =
            lagging.iter().map(|(partition, lag)| format!("{partition:>3}:{}", format_count(**lag))).collect();
        let width = cells.iter().map(String::len).max().unwrap_or(0) + 1;
        for row in cells.chunks((WIDTH - 3) / width) {
            out += &format!("   {}\n", row.iter().map(|cell| format!("{cell:<width$}")).collect::<String>().trim_end());
        }
    }
    if groups.len() > MAX_GROUP_ROWS {
        out += &format!("  and {} more, with no more lag\n", groups.len() - MAX_GROUP_ROWS);
    }
    out
}

impl ToText for Statuses {
    fn to_text(&self) -> String {
        let mut sections: Vec<_> = self.migrations.iter().map(ToText::to_text).collect();
        if sections.is_empty() {
            sections.push("The journal holds no migration.\n".into());
        }
        sections.extend(self.orphaned_topics.iter().map(|name| {
            let message = format!(
                "`{name}` is a staging topic that no migration uses. It may be the only copy of a topic: keep it, and run `cutover plan` with that topic's plan"
            );
            format_labelled("orphaned: ", &message)
        }));
        sections.join("\n")
    }
}
