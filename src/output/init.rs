//! A commented plan, filled in from a live topic.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use super::ToText;
use super::text::{WIDTH, escape_controls, format_bytes, format_duration, format_plural};
use crate::inspect::{CONSOLE_GROUP_PREFIX, GroupSummary, LoadForecast, Recommendation, TopicSummary};
use crate::partitioning::DetectionResult;
use crate::plan::{PartitionerChoice, Strategy};
use crate::sizing::Workload;

/// A `quiet` above this is not suggested, because it would lengthen the pause too much.
const MAX_SUGGESTED_QUIET: Duration = Duration::from_secs(60);

const HOOKS: &str = r#"
[hooks]
# Each of these that is omitted becomes a manual step. start_* means:
# make them run against $CUTOVER_TOPICS. A hook may run twice.
# stop_producers = ""
# start_producers = ""
# stop_consumers = ""
# start_consumers = ""
"#;

pub struct PlanTemplate<'a> {
    pub summary: &'a TopicSummary,
    pub partitions: NonZeroU32,
    pub strategy: Strategy,
    pub recommendation: Recommendation,
    pub bootstrap_server: String,
    pub command_config: Option<PathBuf>,
}

#[derive(Serialize)]
pub struct GeneratedPlan {
    strategy: Strategy,
    recommended: Strategy,
    reason: String,
    pub plan: String,
}

impl ToText for GeneratedPlan {
    fn to_text(&self) -> String {
        self.plan.clone()
    }
}

fn format_comment(text: &str) -> String {
    textwrap::fill(&escape_controls(text), textwrap::Options::new(WIDTH).initial_indent("# ").subsequent_indent("# "))
        + "\n"
}

/// A TOML string on one line. JSON's escapes are all TOML's too, but leave some controls raw.
fn quote_toml_string(text: &str) -> String {
    let escape = |c: char| if c.is_control() { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    serde_json::Value::from(text).to_string().chars().map(escape).collect()
}

impl PlanTemplate<'_> {
    pub fn render_plan(self) -> GeneratedPlan {
        let plan = [
            self.format_header(),
            self.format_cluster(),
            self.format_groups(),
            self.format_limits(),
            HOOKS.into(),
            self.format_sizing(),
        ]
        .concat();
        GeneratedPlan {
            plan,
            strategy: self.strategy,
            recommended: self.recommendation.strategy,
            reason: self.recommendation.reason,
        }
    }

    fn format_header(&self) -> String {
        let TopicSummary { topic, sample, .. } = self.summary;
        let mut out = format_comment(&format!(
            "{} has {} and holds {}{} ({}).",
            topic.name,
            format_plural(topic.partition_count().get().into(), "partition"),
            if sample.is_complete { "" } else { "about " },
            format_plural(sample.records, "record"),
            format_bytes(sample.bytes),
        ));
        out += "# Fill in the hooks, then see what it would do with `cutover plan`.\n";
        out += &format!("topic = {}\npartitions = {}\n\n", quote_toml_string(&topic.name), self.partitions);
        let Recommendation { strategy: recommended_strategy, reason, .. } = &self.recommendation;
        let prefix = if recommended_strategy.to_string() == self.strategy.to_string() {
            "Recommended:"
        } else {
            "As requested. The recommendation would be"
        };
        out += &format_comment(&format!("{prefix} {recommended_strategy}, because {reason}."));
        out += &format!("strategy = \"{}\"\n", self.strategy.name());
        if let Some(history) = self.strategy.history() {
            let loss_comment =
                if self.strategy.partitioner().is_none() { "  # every record is deleted, as you asked" } else { "" };
            out += &format!("history = \"{history}\"{loss_comment}\n");
        }
        out.extend(self.strategy.new_topic().map(|name| format!("new_topic = {}\n", quote_toml_string(name))));
        out + &self.format_partitioner()
    }

    fn format_partitioner(&self) -> String {
        let (sample, is_compacted) = (&self.summary.sample, self.summary.config.is_compacted());
        let suggests_modulo = sample.should_suggest_modulo(self.partitions);
        let modulo_suggestion = format!(
            "{} divides {}, so `partitioner = \"modulo\"` is valid for any partitioner that takes a hash modulo the count",
            self.partitions,
            sample.partition_count()
        );
        let mut out = match (self.strategy.partitioner(), sample.select_partitioner(self.partitions, is_compacted)) {
            (None, _) if suggests_modulo => {
                return format_comment(&format!("To copy the history instead: {modulo_suggestion}."));
            }
            (None, _) => return String::new(),
            (Some(PartitionerChoice::Modulo), _) => {
                format_comment(&format!("{modulo_suggestion}.")) + "partitioner = \"modulo\"\n"
            }
            (_, Ok(Some(found))) if matches!(sample.detection.result, DetectionResult::Matches(_)) => {
                let assumption = sample.detect_partitioner(self.partitions).err();
                let assumption =
                    assumption.map(|reason| format_comment(&format!("\"auto\" assumes {found}: {reason}.")));
                format!("{}partitioner = \"auto\"  # the stored keys match {found}\n", assumption.unwrap_or_default())
            }
            (_, Ok(_)) => String::new(),
            (_, Err(reason)) if suggests_modulo => {
                format_comment(&format!("Set `partitioner`: {reason}. {modulo_suggestion}."))
                    + "# partitioner = \"modulo\"\n"
            }
            (_, Err(reason)) => {
                let lines = sample.detection.candidates().iter().map(|name| format!("# partitioner = \"{name}\"\n"));
                format_comment(&format!("Set `partitioner` to the one that the producers use: {reason}."))
                    + &String::from_iter(lines)
            }
        };
        if sample.may_have_split_keys() && (is_compacted || !sample.is_split_order_confirmed()) {
            out += &format_comment(
                "Some keys are in several partitions, and a copy orders their records by timestamp. To allow that:",
            );
            out += "# accept = [\"split-keys\"]\n";
        }
        out
    }

    fn format_cluster(&self) -> String {
        let mut out = format!("\n[cluster]\nbootstrap_server = {}\n", quote_toml_string(&self.bootstrap_server));
        out.extend(
            self.command_config
                .iter()
                .map(|path| format!("command_config = {}\n", quote_toml_string(&path.to_string_lossy()))),
        );
        out + &format!("id = {}  # any other cluster is refused\n", quote_toml_string(&self.summary.cluster.id))
    }

    fn format_groups(&self) -> String {
        let (console_groups, application_groups): (Vec<_>, Vec<_>) =
            self.summary.groups.iter().partition(|group| group.is_console_consumer());
        let line = |group: &&GroupSummary| {
            let members =
                group.members.map_or("members not visible".into(), |members| format_plural(members, "member"));
            format!("  {},  # {members}, lag {}\n", quote_toml_string(&group.name), group.lag)
        };
        let mut out =
            String::from("\n[groups]\n# The plan is refused if one of these is no longer found on the topic.\n");
        out += &match application_groups.iter().map(line).collect::<String>() {
            lines if lines.is_empty() => "expect = []\n".into(),
            lines => format!("expect = [\n{lines}]\n"),
        };
        let comment_prefix = if console_groups.is_empty() { "# " } else { "" };
        out + &format!("# These are never waited for.\n{comment_prefix}ignore = [\"{CONSOLE_GROUP_PREFIX}*\"]\n")
    }

    fn format_limits(&self) -> String {
        let sample = &self.summary.sample;
        let mut out = String::from("\n[limits]\n");
        let default = self.strategy.default_quiet();
        out += &match sample.median_gap.filter(|gap| *gap * 2 > default && *gap * 2 <= MAX_SUGGESTED_QUIET) {
            Some(gap) => {
                format!(
                    "quiet = \"{}s\"  # writes are usually {} apart\n",
                    (gap * 2).as_secs() + 1,
                    format_duration(gap)
                )
            }
            None => {
                format!(
                    "# quiet = \"{}\"  # this long without writes: producers have stopped\n",
                    format_duration(default)
                )
            }
        };
        let restore = self.recommendation.restore;
        if self.strategy.history() == Some("keep") && restore.as_secs() > 100 {
            out += &format!(
                "max_pause = \"{}m\"  # restoring the history takes about {}\n",
                restore.as_secs() / 20 + 1,
                format_duration(restore)
            );
        } else if self.strategy.pauses() {
            out += "# max_pause = \"5m\"  # after this long, the pause is aborted if that is still possible\n";
        }
        out
    }

    fn format_sizing(&self) -> String {
        let sample = &self.summary.sample;
        let format_input = |key: &str, value: u64, source: &str| {
            format!("{key} = {{ value = {value}, source = {} }}\n", quote_toml_string(source))
        };
        let mut out =
            format!("\n[sizing]\n# Why {}? `cutover plan` compares these with the topic's keys.\n", self.partitions);
        out += "# peak = { value = \"100MB\", source = \"\" }\n# per_partition = { value = \"10MB\", source = \"\" }\n";
        out.extend(
            self.summary
                .find_largest_group()
                .map(|(members, group)| format_input("consumers", members, &format!("members of {group}"))),
        );
        // A large key count soon becomes outdated, and sets no limit.
        let small_key_count = sample.get_key_ceiling().filter(|keys| *keys < 10 * u64::from(self.partitions.get()));
        out.extend(small_key_count.map(|keys| format_input("keys", keys, "counted in the topic")));
        let forecast = LoadForecast::new(sample, self.partitions, None, &Workload::default());
        out.extend(
            forecast
                .filter(|forecast| forecast.empty_partitions > 0)
                .map(|forecast| format_comment(&format!("Note that {}.", forecast.describe_load()))),
        );
        out
    }
}
