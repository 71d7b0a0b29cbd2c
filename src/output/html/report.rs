//! The report's page.

use super::{Html, Page, Section, Style, Table, charts};
use crate::migration::{BoundaryReport, MigrationStatus, Report, Status};
use crate::output::boundary::{EXAMPLE_HEADINGS, format_example_row, list_boundary_lines};
use crate::output::preview::format_title;
use crate::output::report::{GROUP_HEADINGS, format_copy_line, list_group_rows};
use crate::output::status::{format_state_name, list_status_fields};
use crate::runtime::get_time_ms;

impl Html for Status {
    fn build_page(&self) -> Page {
        let summary = format!("{}: {}.", format_state_name(self.state), self.summary);
        let headline = match self.state {
            _ if self.writes_blocked => (Style::Error, format!("WRITES ARE BLOCKED. {summary}")),
            MigrationStatus::Failed | MigrationStatus::Orphaned => (Style::Error, summary),
            MigrationStatus::Finished | MigrationStatus::CutOver => (Style::Success, summary),
            MigrationStatus::NotStarted | MigrationStatus::RolledBack => (Style::Neutral, summary),
            _ => (Style::Warning, summary),
        };
        let title = format_title(&self.topic, &self.target, &self.strategy, self.from_partitions, self.to_partitions);
        let mut page = Page::new("Report", title, headline);
        let commands = [("next", &self.next), ("undo", &self.undo), ("remove the fence", &self.unfence_command)];
        let commands =
            commands.into_iter().filter_map(|(name, command)| Some((name, format!("`{}`", command.as_ref()?))));
        page.add_section(
            "Status",
            Section::Facts(list_status_fields(self).filter(|(name, _)| *name != "topic").chain(commands).collect()),
        );
        page
    }
}

impl Html for Report {
    fn build_page(&self) -> Page {
        let mut page = self.status.build_page();
        page.add_section("Timeline", charts::build_timeline(self, get_time_ms()));
        if let Some(load) = &self.load {
            let caption = "Offsets written to each partition: the source's up to its final end offsets, and the target's up to now.";
            page.add_section("Partition load", charts::build_load_charts(load, "After", caption));
        }
        page.add_section("Groups", Table::build_section(&GROUP_HEADINGS, list_group_rows(self)));
        page.add_section(
            "Verification",
            Section::Facts(self.copies.iter().map(|copy| ("copied", format_copy_line(copy))).collect()),
        );
        match &self.boundary {
            BoundaryReport::Live(boundary) => {
                page.add_section(
                    "Key order at the boundary",
                    Section::Facts(list_boundary_lines(&boundary.get_counts())),
                );
                page.add_section(
                    "Overlapping keys",
                    Table::build_section(&EXAMPLE_HEADINGS, boundary.examples.iter().map(format_example_row)),
                );
            }
            BoundaryReport::Journalled(counts) => {
                page.add_section(
                    "Key order at the boundary, when the source was deleted",
                    Section::Facts(list_boundary_lines(counts)),
                );
            }
            BoundaryReport::None { .. } => {}
        }
        page
    }
}
