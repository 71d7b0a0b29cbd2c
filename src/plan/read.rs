//! Every key of a plan, and the rules about which go together.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use toml::de::DeTable;

use super::diagnostic::Diagnostic;
use super::table::Table;
use super::value::{CaseInsensitive, PartitionCount, Principal, TopicConfigValue, TopicName};
use super::{
    Cluster, DEFAULT_PREFIX, Fence, Groups, Hooks, Limits, Manager, PartitionerChoice, Plan, Strategy, Target,
    get_parent_directory,
};
use crate::error::ErrorCode;
use crate::partitioning::Partitioner;
use crate::sizing::{DeclaredInputs, Rate};

pub(super) fn read_plan(text: &str, path: &Path) -> Result<Plan, Vec<Diagnostic>> {
    let (document, errors) = DeTable::parse_recoverable(text);
    if !errors.is_empty() {
        return Err(collect_syntax_errors(text, &errors));
    }
    let mut root = Table::new("", Some(document.get_ref()));
    let plan = read_keys(&mut root, path);
    let diagnostics = root.into_diagnostics();
    plan.filter(|_| diagnostics.is_empty()).ok_or(diagnostics)
}

/// The JSON Schema of a plan, for editors.
pub fn build_schema() -> serde_json::Value {
    let mut root = Table::new("", None);
    read_keys(&mut root, Path::new(""));
    let mut schema = root.build_schema();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "cutover plan".into();
    schema
}

/// The first error of each line: the others on it follow from the parser's recovery.
fn collect_syntax_errors(text: &str, errors: &[toml::de::Error]) -> Vec<Diagnostic> {
    let newline_offsets: Vec<_> = text.match_indices('\n').map(|(index, _)| index).collect();
    let mut lines = BTreeSet::new();
    errors
        .iter()
        .filter(|error| {
            lines.insert(error.span().map(|span| newline_offsets.partition_point(|index| *index < span.start)))
        })
        .map(|error| Diagnostic {
            span: error.span(),
            title: "this is not valid TOML".into(),
            help: Some(error.message().replace(|c: char| c.is_control(), " ")),
        })
        .collect()
}

/// Reads every key before it fails on any, so that all errors are found in one pass.
fn read_keys(root: &mut Table<'_>, path: &Path) -> Option<Plan> {
    let topic = root.read_field::<TopicName>("topic", "The topic whose partition count changes.");
    let topic = root.require_field(&topic, "\"orders\"").map(|name| name.0);
    let partitions = root.read_field::<PartitionCount>("partitions", "The target partition count.");
    let partitions = root.require_field(&partitions, "12");
    let (strategy, copy_back) = read_strategy(root, topic.as_deref()).unzip();
    let (fence, producers) = read_fence(root);
    let managers = [("strimzi", Manager::Strimzi), ("terraform", Manager::Terraform)];
    let managed_by = root.read_enum_field(
        "managed_by",
        "The tool that manages this topic, and would revert changes to it.",
        &managers,
    );
    let accept = read_accept(root);
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"].map(|codec| (codec, codec));
    let compression = root.read_enum_field("compression", "The codec that copies are written with.", &codecs);

    let names = [topic.as_deref(), strategy.as_ref().and_then(Strategy::new_topic)];
    let cluster =
        root.read_table("cluster", "The Kafka cluster that hosts the topic.", |table| read_cluster(table, path, names));
    let target = root
        .read_table("target", "How the target differs from the source.", |table| read_target(table, strategy.as_ref()));
    let groups = root.read_table("groups", "The topic's consumer groups.", read_groups);
    let limits = root.read_table("limits", "Timeouts and rate limits.", |table| read_limits(table, strategy.as_ref()));
    let hooks = root.read_table("hooks", "Shell commands that stop and start applications.", read_hooks);
    let sizing = root.read_table("sizing", "The inputs from which `partitions` was computed.", read_sizing);

    Some(Plan {
        path: path.into(),
        topic: topic?,
        partitions: partitions?.0,
        strategy: strategy?,
        fence,
        producers,
        managed_by: managed_by.value,
        accept,
        compression: compression.value.map(String::from),
        copy_back: copy_back?,
        cluster,
        target,
        groups,
        limits,
        hooks,
        sizing,
    })
}

/// The strategy, and the partitioner for copying back. After an error, the closest valid values.
fn read_strategy(root: &mut Table<'_>, topic: Option<&str>) -> Option<(Strategy, PartitionerChoice)> {
    let names = Vec::from_iter(Strategy::list_names().into_iter().map(|name| (name, name)));
    let name = root.read_enum_field("strategy", "The migration strategy.", &names);
    root.require_field(&name, "\"copy\"");
    let histories = ["discard", "keep"].map(|word| (word, word));
    let history = root.read_enum_field("history", "For `recreate`: whether the records are kept.", &histories);
    let new_topic = root.read_field::<TopicName>("new_topic", "For `dual-read` and `copy`: the target's name.");
    let choices: Vec<_> = [PartitionerChoice::Auto, PartitionerChoice::Modulo]
        .into_iter()
        .chain(Partitioner::ALL.map(PartitionerChoice::Named))
        .map(|choice| (choice.name(), choice))
        .collect();
    let choice = root.read_enum_field("partitioner", "The partitioner that copies use.", &choices);
    let partitioner = choice.value.unwrap_or(PartitionerChoice::Auto);

    let target = new_topic.value.as_ref().map_or("", |name| &name.0);
    let (span, strategy) = (&name.span, Strategy::find_by_name(name.value?, history.value, target, partitioner)?);
    if strategy.history().is_none() {
        root.forbid_field(
            &history,
            "is valid only with strategy = \"recreate\"",
            "remove it: this strategy deletes no history",
        );
    } else if history.span.is_none() {
        root.add_error(
            span.clone(),
            "`recreate` requires a value for `history`".into(),
            "add `history = \"keep\"`, or `history = \"discard\"` to delete it",
        );
    }
    if strategy.new_topic().is_none() {
        root.forbid_field(
            &new_topic,
            "is not valid with a strategy that keeps the name",
            "remove it, or use strategy = \"copy\" or \"dual-read\"",
        );
    } else if new_topic.span.is_none() {
        root.add_error(span.clone(), "this strategy needs a name for the target".into(), "add `new_topic = \"...\"`");
    } else if let (Some(old), Some(TopicName(new))) = (topic, &new_topic.value) {
        if old == new {
            root.forbid_field(
                &new_topic,
                "is the same as `topic`",
                "choose another name, or keep this one with strategy = \"recreate\"",
            );
        } else if old.replace('.', "_") == new.replace('.', "_") {
            root.forbid_field(
                &new_topic,
                "collides with `topic`",
                "Kafka treats '.' and '_' as equal: choose another name",
            );
        }
    }
    if strategy.partitioner().is_none() && strategy.new_topic().is_none() {
        root.forbid_field(&choice, "applies only to copies, and this plan copies nothing", "remove it");
    } else if strategy.partitioner().is_none() && partitioner == PartitionerChoice::Modulo {
        root.forbid_field(
            &choice,
            "applies only to a rollback here, and `modulo` cannot copy back",
            "set it to the producers' partitioner, or remove it",
        );
    }
    Some((strategy, partitioner))
}

fn read_accept(root: &mut Table<'_>) -> BTreeSet<ErrorCode> {
    let field = root.read_field::<Vec<CaseInsensitive>>("accept", "Codes of the overridable blockers to accept.");
    let codes: BTreeSet<_> = field.value.into_iter().flatten().map(|code| code.0.replace('_', "-")).collect();
    // The code of any other finding does nothing here, as the dry run will show.
    for code in &codes {
        let is_similar = |known: &ErrorCode| matches!(strsim::osa_distance(code, known.as_str()), 1 | 2);
        if let Some(suggestion) = ErrorCode::iter_acceptable().find(is_similar) {
            let title = format!("there is no code `{}`", code.escape_debug());
            root.add_error(field.span.clone(), title, format!("did you mean \"{suggestion}\"?"));
        }
    }
    codes.iter().filter_map(|code| code.parse().ok()).collect()
}

fn read_fence(root: &mut Table<'_>) -> (Fence, Vec<String>) {
    let fences = [("config", Fence::Config), ("acl", Fence::Acl), ("none", Fence::None)];
    let field = root.read_enum_field(
        "fence",
        "How writes from a producer that is still running are rejected. Default: config.",
        &fences,
    );
    let producers = root.read_field::<Vec<Principal>>("producers", "For `fence = \"acl\"`: the principals to deny.");
    let fence = field.value.unwrap_or(Fence::Config);
    let misspelt = field.span.is_some() && field.value.is_none();
    if fence != Fence::Acl && !misspelt {
        root.forbid_field(&producers, "is valid only with fence = \"acl\"", "remove it, or add `fence = \"acl\"`");
    }
    (fence, producers.value.into_iter().flatten().map(|principal| principal.0).collect())
}

fn read_cluster(table: &mut Table<'_>, path: &Path, topics: [Option<&str>; 2]) -> Cluster {
    let servers = table.read_field::<Vec<String>>("bootstrap_server", "Brokers, as host:port.");
    let config = table.read_field::<String>("command_config", "A client.properties file, relative to the plan.");
    let id = table.read_field("id", "Refuse any cluster with another ID.");
    let field = table
        .read_field::<TopicName>("prefix", "The journal's name, and the start of the tool's other topics and IDs.");
    let prefix = field.value.map_or_else(|| DEFAULT_PREFIX.into(), |name| name.0);
    if topics.contains(&Some(prefix.as_str())) {
        table.add_error(
            field.span,
            format!("`{prefix}` cannot be both the journal and a topic of the migration"),
            "choose another `prefix` under [cluster]",
        );
    }
    Cluster {
        bootstrap_server: servers.value.filter(|servers| !servers.is_empty()).map(|servers| servers.join(",")),
        command_config: config.value.map(|file| get_parent_directory(path).join(file)),
        id: id.value,
        prefix,
    }
}

fn read_target(table: &mut Table<'_>, strategy: Option<&Strategy>) -> Target {
    let factor = table.read_field("replication_factor", "Default: the source's.");
    let config = table.read_field::<TopicConfigValue>("config", "Topic config that overrides the source's.");
    let omit = table.read_field::<Vec<CaseInsensitive>>("omit", "Config keys of the source to omit.");
    if strategy == Some(&Strategy::Grow) {
        let (reason, help) = (
            "is not valid with `grow`, which creates no topic",
            "remove it, or use strategy = \"recreate\" with history = \"keep\"",
        );
        table.forbid_field(&factor, reason, help);
        table.forbid_field(&config, reason, help);
        table.forbid_field(&omit, reason, help);
    }
    let target = Target {
        replication_factor: factor.value,
        config: config.value.map(|config| config.0).unwrap_or_default(),
        omit: omit.value.into_iter().flatten().map(|name| name.0).collect(),
    };
    for name in target.omit.iter().filter(|name| target.config.contains_key(*name)) {
        table.add_error(
            omit.span.clone(),
            format!("`{}` is both set and omitted", name.escape_debug()),
            "remove it from `omit` or from `config`",
        );
    }
    target
}

fn read_groups(table: &mut Table<'_>) -> Groups {
    let mut names = |key, description| table.read_field(key, description).value.unwrap_or_default();
    Groups {
        expect: names("expect", "Refuse if one of these is not found on the topic."),
        ignore: names("ignore", "Never wait for these. `*` and `?` are wildcards."),
    }
}

fn read_limits(table: &mut Table<'_>, strategy: Option<&Strategy>) -> Limits {
    let quiet =
        table.read_field("quiet", "No writes for this long means that producers have stopped. Default: twice the median gap between writes, and at least 1s, or 30s in dual-read.");
    let max_pause =
        table.read_field("max_pause", "Abort the pause after this long, if that is still possible. Default: 5m.");
    let hook_timeout = table.read_field("hook_timeout", "The longest that one hook may run. Default: 10m.");
    let copy_rate =
        table.read_field::<Rate>("copy_rate", "Bytes copied per second, such as \"100MB\". Default: unlimited.");
    let limits = Limits {
        quiet: quiet.value.or(strategy.map(Strategy::default_quiet)).unwrap_or_default(),
        is_quiet_default: quiet.value.is_none(),
        max_pause: max_pause.value.unwrap_or(Duration::from_mins(5)),
        hook_timeout: hook_timeout.value.unwrap_or(Duration::from_mins(10)),
        copy_rate: copy_rate.value.map(|rate| rate.0.get()),
    };
    // A `max_pause` that is merely too short is for the dry run to refuse, with its estimate.
    if strategy.is_none_or(Strategy::pauses) && max_pause.span.is_none() && limits.quiet >= limits.max_pause {
        table.forbid_field(
            &quiet,
            "is part of the pause, which may last 5 minutes by default",
            "shorten it, or set a longer `max_pause`",
        );
    }
    limits
}

fn read_hooks(table: &mut Table<'_>) -> Hooks {
    let mut command = |key, description| table.read_field(key, description).value;
    Hooks {
        stop_producers: command("stop_producers", "Returns once every producer has stopped."),
        start_producers: command("start_producers", "Makes producers run against $CUTOVER_TOPICS."),
        stop_consumers: command("stop_consumers", "Returns once every consumer has stopped."),
        start_consumers: command("start_consumers", "Makes consumers run against $CUTOVER_TOPICS."),
        before: command("before", "Runs first, for example to pause a reconciler."),
        after: command("after", "Runs last, for example to resume it."),
    }
}

fn read_sizing(table: &mut Table<'_>) -> DeclaredInputs {
    DeclaredInputs {
        peak: table.read_field("peak", "The topic's peak rate, such as \"216MB\".").value,
        per_partition: table
            .read_field("per_partition", "The rate that one partition can be written and read at.")
            .value,
        consumers: table.read_field("consumers", "Members of the largest group, at peak.").value,
        keys: table.read_field("keys", "Distinct keys.").value,
    }
}
