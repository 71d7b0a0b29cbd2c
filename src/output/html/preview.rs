//! The dry run's page.

use super::{Html, Page, Section, Style, Table, charts};
use crate::format::format_plural;
use crate::migration::preflight::Finding;
use crate::migration::{Preview, PreviewStep};
use crate::output::preview::{format_title, list_costs, list_group_rows};

impl Html for Preview {
    fn build_page(&self) -> Page {
        let warnings = format_plural(self.warnings.len() as u64, "warning");
        let headline = match (self.blockers.len() as u64, self.loses_history) {
            (0, true) => (
                Style::Warning,
                format!("No blockers, {warnings}. It deletes the history of `{}` permanently.", self.topic),
            ),
            (0, false) => (
                if self.warnings.is_empty() { Style::Success } else { Style::Warning },
                format!("No blockers, {warnings}."),
            ),
            (blockers, _) => {
                (Style::Error, format!("The plan is blocked: {}, {warnings}.", format_plural(blockers, "blocker")))
            }
        };
        let headline = match self.writes_blocked {
            true => (Style::Error, format!("WRITES ARE BLOCKED NOW. {}", headline.1)),
            false => headline,
        };
        let title = format_title(&self.topic, &self.target, &self.strategy, self.from_partitions, self.to_partitions);
        let mut page = Page::new("Dry run, which changed nothing", title, headline);
        page.add_section("Cluster", Section::Facts(vec![("brokers", self.cluster.clone())]));
        page.add_section("Blockers", build_findings_section(Style::Error, &self.blockers));
        page.add_section("Warnings", build_findings_section(Style::Warning, &self.warnings));
        page.add_section("Cost", Section::Facts(list_costs(self)));
        if let Some(load) = &self.load {
            let caption = match load.after {
                Some(_) => "The records that the topic holds now, and their keys' target partitions.",
                None => {
                    "The records that the topic holds now. There is no forecast: it is empty, or no known partitioner matches its keys."
                }
            };
            page.add_section("Partition load", charts::build_load_charts(load, "Forecast", caption));
        }
        let headings = &["step", "does", "writes", "what a rollback does about it"];
        page.add_section(
            "Steps",
            Section::Table(Table { headings, rows: self.steps.iter().flat_map(list_step_rows).collect() }),
        );
        if self.groups_known && self.groups.is_empty() {
            page.add_section(
                "Groups",
                Section::Facts(vec![("none", "no group has offsets or members on this topic".into())]),
            );
        }
        page.add_section("Groups", Table::build_section(&["name", ">members", ">lag"], list_group_rows(self)));
        page.add_section("Notes", build_findings_section(Style::Neutral, &self.notes));
        page
    }
}

fn build_findings_section(row_style: Style, findings: &[Finding]) -> Section {
    let each =
        findings.iter().map(|finding| [finding.code.to_string(), finding.message.clone(), finding.remedy.clone()]);
    Section::Findings(row_style, each.collect())
}

fn list_step_rows(step: &PreviewStep) -> impl Iterator<Item = (Style, Vec<String>)> {
    let row = vec![
        format!("{}{}", step.name, if step.done { " (done)" } else { "" }),
        format!("{}{}", if step.manual { "MANUAL: " } else { "" }, step.description.replace('`', "")),
        if step.in_pause { "blocked" } else { "" }.into(),
        step.undo.unwrap_or_default().into(),
    ];
    let before = crate::output::preview::list_warnings(step).map(|mark| (Style::Error, vec![mark.to_owned()]));
    before.chain([(if step.in_pause { Style::Warning } else { Style::Neutral }, row)])
}
