//! Edge cases of topics, groups and clusters, and how the dry run or the migration handles them.

mod drain;
mod dry_run;
mod grow;
mod policies;
mod stalled_broker;

use serde_json::Value;

use crate::support::{CommandOutput, CutoverCommand, Kafka, build_command};

/// `cutover SUBCOMMAND` with a plan for `topic` that contains `plan_lines`.
pub fn build_plan_command(subcommand: &str, kafka: &Kafka, topic: &str, plan_lines: &str) -> CutoverCommand {
    let hooks = ["stop_producers", "start_producers", "stop_consumers", "start_consumers"]
        .map(|hook| format!("{hook} = 'true'"));
    let plan = format!(
        "topic = '{topic}'\n{plan_lines}\n[cluster]\nprefix = '_cutover-{topic}'\n[hooks]\n{}",
        hooks.join("\n")
    );
    build_command([subcommand, "plan.toml", "-b", kafka.bootstrap()]).with_file("plan.toml", plan).with_json_output()
}

pub fn run_dry_run(kafka: &Kafka, topic: &str, plan_lines: &str) -> CommandOutput {
    build_plan_command("plan", kafka, topic, plan_lines).run()
}

/// The finding with this code in `list`, as text.
#[track_caller]
pub fn get_finding(dry_run_output: &CommandOutput, list: &str, code: &str) -> String {
    let found = dry_run_output.json[list].as_array().into_iter().flatten().find(|finding| finding["code"] == code);
    found.map(Value::to_string).unwrap_or_else(|| panic!("no `{code}` among the {list}: {dry_run_output}"))
}

pub const DISCARD_PLAN: &str = "partitions = 2\nstrategy = 'recreate'\nhistory = 'discard'";
pub const KEEP_PLAN: &str = "partitions = 2\nstrategy = 'recreate'\nhistory = 'keep'";
pub const NO_CODES: [&str; 0] = [];

pub fn format_copy_plan(topic: &str) -> String {
    format!("partitions = 2\nstrategy = 'copy'\nnew_topic = '{topic}-v2'")
}
