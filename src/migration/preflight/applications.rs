//! Checks the migration's effects on client applications.

use std::collections::BTreeSet;

use regex_lite::Regex;

use super::{Finding, Snapshot};
use crate::error::ErrorCode;
use crate::format::format_truncated_list;
use crate::inspect::CONNECT_GROUP_PREFIX;
use crate::migration::queries::duplicates::is_stop_unverifiable;
use crate::plan::{Fence, Plan};

pub fn check_applications(plan: &Plan, snapshot: &Snapshot) -> Vec<Finding> {
    let mut findings = Vec::new();
    if plan.partitions != snapshot.source.partition_count() {
        findings.extend(check_copartitioning(plan, snapshot));
    }
    findings.extend(check_uncommitted_partitions(plan, snapshot));
    match plan.strategy.new_topic() {
        Some(target) => {
            findings.extend(check_schema_subjects(snapshot, target));
            findings.extend(check_patterns(plan, snapshot, target));
            let message = format!(
                "only the start hooks can move applications to `{target}`: a producer that is restarted on `{}` cannot be detected",
                plan.topic
            );
            findings.push(Finding::note(ErrorCode::NewName, message, "make sure that they use $CUTOVER_TOPICS"));
        }
        None => findings.extend(check_name_reuse(plan, snapshot)),
    }
    if plan.fence != Fence::None {
        let message = "the fence rejects writes: a producer that is still running gets an error, or none with acks=0";
        findings.push(Finding::note(ErrorCode::FenceFailsSends, message, "stop every producer"));
    }
    findings
}

fn check_copartitioning(plan: &Plan, snapshot: &Snapshot) -> Option<Finding> {
    // A join matches records by key.
    if snapshot.sample.as_ref().is_some_and(|sample| sample.records > 0 && sample.keys.count_distinct() == 0) {
        return None;
    }
    let count = snapshot.source.partition_count();
    let matches = |topic: &&String| {
        snapshot.context.other_partition_counts.get(*topic) == Some(&count) && plan.strategy.new_topic() != Some(topic)
    };
    let (mut groups, mut topics) = (BTreeSet::new(), BTreeSet::new());
    for topic_group in snapshot.topic_groups.iter().filter(|topic_group| !plan.groups.ignores(topic_group.name())) {
        for topic in topic_group.other_topics.iter().filter(matches) {
            groups.insert(format!("`{}`", topic_group.name()));
            topics.insert(format!("`{topic}`"));
        }
    }
    (!groups.is_empty()).then(|| {
        let message = format!(
            "group {} also reads {}, with the same partition count of {count}; a join may need the counts to match",
            format_truncated_list(groups),
            format_truncated_list(topics)
        );
        Finding::warning(
            ErrorCode::CoPartitioned,
            message,
            "if it joins them, keep it stopped until each has the new count",
        )
    })
}

fn check_schema_subjects(snapshot: &Snapshot, target: &str) -> Option<Finding> {
    let sample = snapshot.sample.as_ref()?;
    let uses_registry = [(sample.has_registry_keys, "key"), (sample.has_registry_values, "value")];
    let subjects = format_truncated_list(
        uses_registry.iter().filter(|(uses_registry, _)| *uses_registry).map(|(_, part)| format!("`{target}-{part}`")),
    );
    (!subjects.is_empty()).then(|| {
        let message = format!("records start with the Schema Registry's magic byte, and subjects are named after the topic: the target needs {subjects}");
        Finding::warning(ErrorCode::SchemaSubjects, message, "register the source's schemas and compatibility level under those subjects first")
    })
}

fn check_name_reuse(plan: &Plan, snapshot: &Snapshot) -> Vec<Finding> {
    let recreates = plan.strategy.recreates();
    let new_name = "use a new name, with `strategy = \"copy\"`";
    let (effect, remedy) = match recreates {
        true => (
            "their offsets would be wrong on the new topic",
            format!("reset their offsets while they are stopped, or {new_name}"),
        ),
        false => ("they are not waited for", "let them catch up before they are assigned the new partitions".into()),
    };
    let message = format!(
        "consumers that keep their offsets outside Kafka, as Flink, Spark and some sinks do, cannot be detected; {effect}"
    );
    let mut findings = vec![Finding::note(ErrorCode::UnseenReaders, message, remedy)];

    let standalone_groups =
        format_truncated_list(list_standalone_groups(plan, snapshot).iter().map(|group| format!("`{group}`")));
    if !standalone_groups.is_empty() {
        let message = format!(
            "group {standalone_groups} commits without members, so Kafka cannot show that it has stopped, and `report` will give its redeliveries as unknown"
        );
        findings.push(Finding::note(
            ErrorCode::GroupStandalone,
            message,
            "make `stop_consumers` return only once it has exited",
        ));
    }

    let sinks = snapshot.topic_groups.iter().filter(|topic_group| topic_group.name().starts_with(CONNECT_GROUP_PREFIX));
    let sinks = format_truncated_list(sinks.map(|topic_group| format!("`{}`", topic_group.name())));
    if recreates && !sinks.is_empty() {
        let message = format!(
            "group {sinks} is named like a Kafka Connect sink. One that stores offsets itself, as S3 and HDFS sinks do, would skip or overwrite records of the new topic"
        );
        findings.push(Finding::warning(ErrorCode::ConnectSink, message, new_name));
    }
    if recreates
        && snapshot.context.broker.as_ref().and_then(|broker| broker.get("auto.create.topics.enable")) == Some(true)
    {
        let message = "the brokers auto-create topics, so a producer that is still running can create the topic between `delete` and `create`; its records would be recovered, which lengthens the pause";
        findings.push(Finding::note(ErrorCode::AutoCreate, message, "stop every producer"));
    }
    findings
}

/// `dual-read` restarts consumers while producers write. Without a commit on a partition, a group with
/// `auto.offset.reset=latest` skips what is written there during the restart.
fn check_uncommitted_partitions(plan: &Plan, snapshot: &Snapshot) -> Option<Finding> {
    // `set-offsets` commits on empty partitions, and a running group commits on recently written ones by itself.
    let has_old_records = |partition: &i32| {
        let first_recent = snapshot
            .context
            .recent_start_offsets
            .get(partition)
            .copied()
            .unwrap_or(snapshot.end_offsets.get_offset(*partition));
        first_recent > snapshot.log_start_offsets.get_offset(*partition)
    };
    let affected_groups = snapshot.topic_groups.iter().filter(|topic_group| {
        let lacks_commit = |partition| !topic_group.commits.contains_key(partition) && has_old_records(partition);
        !topic_group.is_idle()
            && !plan.groups.ignores(topic_group.name())
            && snapshot.end_offsets.keys().any(lacks_commit)
    });
    let groups = format_truncated_list(affected_groups.map(|topic_group| format!("`{}`", topic_group.name())));
    (plan.strategy.reads_both() && !groups.is_empty()).then(|| {
        let message = format!(
            "group {groups} has no commit on a partition that holds records. With auto.offset.reset=latest, it skips what is written there while `read-both` restarts it"
        );
        Finding::overridable(ErrorCode::GroupUncommitted, message, "commit an offset for it on every partition")
    })
}

/// The groups that could keep their old positions, unnoticed, while the source is recreated.
pub fn list_standalone_groups(plan: &Plan, snapshot: &Snapshot) -> BTreeSet<String> {
    let groups = snapshot.topic_groups.iter().filter(|topic_group| {
        snapshot.context.memberless_groups.contains(topic_group.name())
            || is_stop_unverifiable(topic_group, &snapshot.end_offsets)
    });
    groups.filter(|_| plan.strategy.recreates()).map(|topic_group| topic_group.name().to_owned()).collect()
}

/// Brokers know a member's pattern only under the consumer group protocol. `copy-history` finds the others.
fn check_patterns(plan: &Plan, snapshot: &Snapshot, target: &str) -> Option<Finding> {
    // The broker matches the whole name.
    let matches_target =
        |pattern: &str| Regex::new(&format!("^(?:{pattern})$")).is_ok_and(|regex| regex.is_match(target));
    let subscribed = snapshot.topic_groups.iter().filter(|topic_group| {
        let mut patterns = topic_group.group.members.iter().filter_map(|member| member.subscribed_regex.as_deref());
        !plan.groups.ignores(topic_group.name()) && patterns.any(matches_target)
    });
    let groups = format_truncated_list(subscribed.map(|topic_group| format!("`{}`", topic_group.name())));
    (plan.strategy.copies_history() && !groups.is_empty()).then(|| {
        let message =
            format!("the pattern of group {groups} matches `{target}`, so it would receive every copied record twice");
        Finding::blocker(ErrorCode::GroupOnCopy, message, "narrow its subscription, or choose another `new_topic`")
    })
}
