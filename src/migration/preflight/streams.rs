//! Kafka Streams applications, whose state is tied to the partition counts of their inputs and internal topics.

use super::{Finding, Snapshot};
use crate::error::ErrorCode;
use crate::format::format_truncated_list;
use crate::inspect::GroupSnapshot;
use crate::plan::Plan;

const INTERNAL_SUFFIXES: [&str; 4] =
    ["-changelog", "-repartition", "-subscription-registration-topic", "-subscription-response-topic"];
/// Parts of the names that Streams generates for unnamed operators.
const GENERATED_INFIXES: [&str; 2] = ["-KSTREAM-", "-KTABLE-"];
const REMEDY: &str = "stop every instance, reset the application with kafka-streams-application-reset, and delete each instance's local state (its directory under `state.dir`) before it starts again; with stale local state, joins and aggregations are silently wrong";

pub fn check_streams(plan: &Plan, snapshot: &Snapshot) -> Vec<Finding> {
    let mut messages = Vec::from_iter(describe_internal_topic(plan, snapshot));
    if messages.is_empty() && plan.partitions != snapshot.source.partition_count() {
        messages.extend(
            snapshot.topic_groups.iter().filter_map(|topic_group| describe_application(snapshot, topic_group.name())),
        );
    }
    let to_finding = |message: String| {
        let note = format!("{message}; its local state must be deleted before it starts again");
        Finding::overridable(ErrorCode::StreamsState, message, REMEDY).with_report_note(note)
    };
    messages.into_iter().map(to_finding).collect()
}

fn has_internal_suffix(topic: &str) -> bool {
    INTERNAL_SUFFIXES.iter().any(|suffix| topic.ends_with(suffix))
}

fn has_application_prefix(topic: &str, application_id: &str) -> bool {
    topic.strip_prefix(application_id).is_some_and(|rest| rest.starts_with('-'))
}

/// The longest group ID that prefixes `topic`: `app-two-counts-changelog` belongs to `app-two` rather than `app`.
fn find_application<'a>(snapshot: &'a Snapshot, topic: &str) -> Option<&'a str> {
    let all_groups = snapshot.group_snapshot.iter().flat_map(GroupSnapshot::groups).map(|group| group.name.as_str());
    let groups = all_groups.chain(snapshot.topic_groups.iter().map(|topic_group| topic_group.name()));
    groups.filter(|group| has_application_prefix(topic, group)).max_by_key(|group| group.len())
}

/// Streams reads changelogs without a group, so only the name and the config identify one. The
/// application's own group can have expired.
fn describe_internal_topic(plan: &Plan, snapshot: &Snapshot) -> Option<String> {
    let topic = Some(&plan.topic).filter(|topic| has_internal_suffix(topic))?;
    let is_recognizable = GENERATED_INFIXES.iter().any(|infix| topic.contains(infix))
        || (topic.ends_with("-changelog") && snapshot.config.is_compacted());
    let identification = match find_application(snapshot, topic) {
        Some(application_id) => format!("is an internal topic of the Kafka Streams application `{application_id}`"),
        None if is_recognizable => "is named like an internal topic of a Kafka Streams application".into(),
        None => return None,
    };
    Some(format!("`{topic}` {identification}, whose inputs and local state depend on its partitions and offsets"))
}

fn describe_application(snapshot: &Snapshot, group: &str) -> Option<String> {
    let prefixed = snapshot.context.topic_names.range(format!("{group}-")..);
    let internal = prefixed
        .take_while(|topic| has_application_prefix(topic, group))
        .filter(|topic| has_internal_suffix(topic) && find_application(snapshot, topic) == Some(group));
    let topics = format_truncated_list(internal.map(|topic| format!("`{topic}`")));
    (!topics.is_empty()).then(|| {
        format!(
            "group `{group}` is a Kafka Streams application, and its state in {topics} depends on the partition count"
        )
    })
}
