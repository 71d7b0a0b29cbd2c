//! Checks that the source's consumer groups can be drained, and that their stop can be verified.

use super::context::MAX_LAG_AGE;
use super::{Finding, Snapshot};
use crate::applications::commit_metadata::map_metadata;
use crate::error::ErrorCode;
use crate::format::{format_duration, format_plural, format_truncated_list};
use crate::inspect::TopicGroup;
use crate::kafka::{Member, Membership};
use crate::plan::Plan;

/// A running group with at most this many old unread offsets catches up quickly.
const MAX_OLD_UNREAD_COUNT: u64 = 10_000;

pub fn check_groups(plan: &Plan, snapshot: &Snapshot) -> Vec<Finding> {
    let (topic, Some(group_snapshot)) = (&plan.topic, &snapshot.group_snapshot) else { return Vec::new() };
    let missing = plan
        .groups
        .expect
        .iter()
        .filter(|&name| snapshot.topic_groups.iter().all(|topic_group| topic_group.name() != name));
    let mut findings = Vec::from_iter(missing.map(|expected| {
        let message =
            format!("group `{expected}` has no offsets or members on `{topic}`; its offsets may have expired");
        Finding::blocker(ErrorCode::GroupMissing, message, "start it, or remove it from `groups.expect`")
    }));
    if !plan.strategy.copies_history() {
        findings.extend(check_stopped_groups(plan, snapshot));
    }
    findings.extend(format_group_names(group_snapshot.find_opaque_groups(topic).filter(|group| !plan.groups.ignores(group))).map(|groups| {
        Finding::blocker(
            ErrorCode::GroupOpaque,
            format!("group {groups} may be reading `{topic}`: Kafka does not return its members to a principal that may not describe all of its topics"),
            "grant Describe on its topics; or, once you know that it does not read this one, add it to `groups.ignore`",
        )
    }));
    findings.extend(check_share_groups(plan, snapshot));
    findings.extend(check_commit_metadata(plan, snapshot));
    let out_of_range = snapshot.topic_groups.iter().filter(|topic_group| {
        topic_group.is_idle()
            && !plan.groups.ignores(topic_group.name())
            && snapshot.end_offsets.distance_to(&topic_group.commits.clone().cast()) > 0
    });
    findings.extend(format_group_names(out_of_range.map(TopicGroup::name)).map(|groups| {
        let message = format!("group {groups} has an offset past the end of `{topic}`, so what it has read is unknown");
        Finding::blocker(
            ErrorCode::GroupOutOfRange,
            message,
            "start it, reset its offsets, or add it to `groups.ignore`",
        )
    }));
    findings.extend(check_running_groups(plan, snapshot));
    let ignored_running = snapshot.topic_groups.iter().filter(|topic_group| {
        plan.strategy.recreates() && plan.groups.ignores(topic_group.name()) && !topic_group.members_on_topic.is_empty()
    });
    findings.extend(format_group_names(ignored_running.map(TopicGroup::name)).map(|groups| {
        let message = format!(
            "the ignored group {groups} is running. If it stays subscribed while `{topic}` is recreated, it can skip records"
        );
        Finding::warning(ErrorCode::IgnoredRunning, message, "stop it, or remove it from `groups.ignore`")
    }));
    findings
}

/// Kafka sets a share group's offsets only while it has no members, not even in a transaction.
fn check_share_groups(plan: &Plan, snapshot: &Snapshot) -> Option<Finding> {
    let uses_other_topics = |member: &Member| !member.subscribed_topics.contains(&plan.topic);
    let running = snapshot.topic_groups.iter().filter(|topic_group| {
        let members = &topic_group.group.members;
        topic_group.group.is_share_group
            && !plan.groups.ignores(topic_group.name())
            && members.iter().any(|member| plan.strategy.reads_both() || uses_other_topics(member))
    });
    let groups = format_group_names(running.map(TopicGroup::name))?;
    Some(match plan.strategy.reads_both() {
        true => Finding::blocker(
            ErrorCode::ShareGroupRunning,
            format!("share group {groups} has members, so `dual-read` cannot give it offsets on the new topic"),
            "stop it until `set-offsets` has run (`--until read-both`), or choose a strategy that stops consumers",
        ),
        false => Finding::warning(
            ErrorCode::ShareGroupRunning,
            format!(
                "share group {groups} has members on other topics, and Kafka sets its offsets only while it has no member"
            ),
            "make `stop_consumers` stop those members too",
        ),
    })
}

fn check_commit_metadata(plan: &Plan, snapshot: &Snapshot) -> Vec<Finding> {
    let (topic, strategy) = (&plan.topic, &plan.strategy);
    let is_kept = |topic_group: &&TopicGroup| {
        let map = || map_metadata(&topic_group.metadata, snapshot.source.partition_count(), plan.partitions);
        strategy.grows() || (!strategy.reads_both() && map().dropped_partitions.is_empty())
    };
    let (kept, dropped): (Vec<_>, Vec<_>) =
        snapshot.topic_groups.iter().filter(|topic_group| !topic_group.metadata.is_empty()).partition(is_kept);
    let kept = format_group_names(kept.into_iter().map(TopicGroup::name)).map(|groups| {
        let message = format!("group {groups} has commit metadata on `{topic}`, which is kept unchanged");
        let finding = Finding::note(
            ErrorCode::CommitMetadata,
            &message,
            "if it names offsets or partitions, check that the application tolerates the change",
        );
        // Other strategies report what they wrote.
        if strategy.grows() { finding.with_report_note(message) } else { finding }
    });
    let dropped = format_group_names(dropped.into_iter().map(TopicGroup::name)).map(|groups| {
        let reason = match strategy.reads_both() {
            true => "`dual-read` starts the group on the new topic without it",
            false => "it is dropped where partitions with different strings merge",
        };
        let message = format!("group {groups} has commit metadata on `{topic}`, and {reason}");
        let finding = Finding::warning(
            ErrorCode::CommitMetadataDropped,
            &message,
            "check that the application can start without it",
        );
        if strategy.reads_both() { finding.with_report_note(message) } else { finding }
    });
    kept.into_iter().chain(dropped).collect()
}

fn format_group_names<'a>(groups: impl Iterator<Item = &'a str>) -> Option<String> {
    Some(format_truncated_list(groups.map(|group| format!("`{group}`")))).filter(|names| !names.is_empty())
}

/// Finds stopped groups with unread records, for strategies that do not translate offsets.
fn check_stopped_groups(plan: &Plan, snapshot: &Snapshot) -> Vec<Finding> {
    let stopped = snapshot
        .unread
        .iter()
        .filter(|(group, unread)| **unread > 0 && !snapshot.context.memberless_groups.contains(*group));
    let (ignored, required): (Vec<_>, Vec<_>) = stopped.partition(|(group, _)| plan.groups.ignores(group));
    let unread = |groups: &[(&String, &u64)]| {
        format_truncated_list(
            groups.iter().map(|(group, unread)| format!("`{group}` has {}", format_plural(**unread, "unread record"))),
        )
    };
    let mut findings = Vec::new();
    if !required.is_empty() {
        let message = format!("group {} on `{}` and no running member", unread(&required), plan.topic);
        let loss = if plan.strategy.grows() { "their order" } else { "those records" };
        findings.push(Finding::blocker(
            ErrorCode::GroupBehind,
            message,
            format!("start it, or add it to `groups.ignore` to accept the loss of {loss}"),
        ));
    }
    if !ignored.is_empty() && plan.strategy.grows() {
        let message =
            format!("the ignored group {}, and may read a moved key's newer records before those", unread(&ignored));
        findings.push(
            Finding::warning(ErrorCode::UnreadReordered, &message, "let it catch up first").with_report_note(message),
        );
    } else if !ignored.is_empty() {
        let message = format!("the ignored group {}, which will not be waited for", unread(&ignored));
        findings.push(Finding::note(
            ErrorCode::UnreadGivenUp,
            message,
            "remove it from `groups.ignore` if they are needed",
        ));
    }
    findings
}

fn check_running_groups(plan: &Plan, snapshot: &Snapshot) -> Vec<Finding> {
    let list_matching = |predicate: &dyn Fn(&TopicGroup) -> bool| {
        format_group_names(
            snapshot
                .topic_groups
                .iter()
                .filter(|topic_group| !plan.groups.ignores(topic_group.name()) && predicate(topic_group))
                .map(TopicGroup::name),
        )
    };
    let count_old_unread = |topic_group: &TopicGroup| {
        snapshot.sample.as_ref().map_or(0, |sample| snapshot.context.count_old_unread(topic_group, sample))
    };
    let findings = [
        list_matching(&|topic_group| snapshot.context.memberless_groups.contains(topic_group.name())).map(|groups| {
            let message = format!("group {groups} commits without having members, as consumers that assign partitions to themselves do. Its stop cannot be verified");
            Finding::warning(ErrorCode::GroupMemberless, message, "make `stop_consumers` return only once it has exited")
        }),
        list_matching(&|topic_group| topic_group.group.membership == Membership::Unknown).map(|groups| {
            let message = format!("Kafka does not return the members of group {groups}, since this principal may not describe all of its topics. It counts as running until they have unsubscribed from those");
            Finding::warning(ErrorCode::GroupUnseen, message, "grant Describe on its topics, or make `stop_consumers` stop all its members")
        }),
        list_matching(&|topic_group| !topic_group.members_on_topic.is_empty() && topic_group.commits.is_empty() && count_old_unread(topic_group) > 0).map(|groups| {
            let message = format!("group {groups} has members and has never committed, so `drain` would never complete");
            Finding::warning(ErrorCode::GroupNeverCommits, message, "make it commit, or add it to `groups.ignore`")
        }),
        list_matching(&|topic_group| !topic_group.is_idle() && !topic_group.commits.is_empty() && count_old_unread(topic_group) > MAX_OLD_UNREAD_COUNT).map(|groups| {
            let message = format!("group {groups} is more than {} behind, and `drain` waits for it", format_duration(MAX_LAG_AGE));
            Finding::warning(ErrorCode::GroupFarBehind, message, "let it catch up first")
        }),
    ];
    findings.into_iter().flatten().collect()
}
