//! Tests of the checks on synthetic snapshots. `tests/kafka` runs the same checks against real brokers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::context::Context;
use super::{Severity, Snapshot, run_checks};
use crate::inspect::{RecordSizes, Sample, TopicGroup};
use crate::kafka::{Config, DiskUsage, Group, Member, Membership, Offsets, Partition, Topic};
use crate::partitioning::{Detection, KeyCounter, Load, Partitioner};
use crate::plan::Plan;

const STRATEGIES: [&str; 5] = [
    "partitions = 2\nstrategy = 'dual-read'\nnew_topic = 'u'",
    "partitions = 2\nstrategy = 'recreate'\nhistory = 'discard'",
    "partitions = 2\nstrategy = 'recreate'\nhistory = 'keep'",
    "partitions = 3\nstrategy = 'copy'\nnew_topic = 'u'",
    "partitions = 6\nstrategy = 'grow'",
];
const KEEP: &str = STRATEGIES[2];

fn parse_plan(lines: &str) -> Plan {
    Plan::parse(&format!("topic = 't'\n{lines}"), Path::new("plan.toml")).unwrap()
}

fn uniform_offsets<Kind>(offset: i64) -> Offsets<Kind> {
    (0..4).map(|partition| (partition, offset)).collect()
}

/// Four partitions of 100 offsets, with 400 keys of 100 bytes and no groups.
fn healthy_snapshot() -> Snapshot {
    let (count, mut counter) = (4.try_into().unwrap(), KeyCounter::default());
    for key in (0..400).map(|i| format!("order-{i}")) {
        let key = Some(key.as_bytes());
        counter.add_record(key, Partitioner::Murmur2.partition(key, count).unwrap(), 0, 0, 100);
    }
    let keys = counter.finish(|_| 1.0);
    let sample = Sample {
        is_complete: true,
        started_ms: 0,
        log_start_offsets: uniform_offsets(0),
        end_offsets: uniform_offsets(100),
        records: 400,
        bytes: 40_000,
        timestamp_range: Some((0, 0)),
        partitions: (0..4).map(|partition| (partition, Load::record(100) * 100.0)).collect(),
        recent: Default::default(),
        median_gap: None,
        non_idempotent_gap: None,
        sizes: None,
        detection: Detection::detect(&keys, count),
        read: keys.total(),
        keys,
        has_registry_keys: false,
        has_registry_values: false,
    };
    let partitions = (0..4).map(|id| Partition { id, leader: Some(1), replicas: vec![1], in_sync: vec![1] }).collect();
    let id = serde_json::from_str("\"q1Sh-9_ISia_zwGINzRvyQ\"").unwrap();
    Snapshot {
        source: Topic { name: "t".into(), id, partitions, allowed: BTreeSet::new() },
        config: Config::default(),
        log_start_offsets: uniform_offsets(0),
        end_offsets: uniform_offsets(100),
        sample: Some(sample),
        copy_throughput: None,
        disk_usage: None,
        copied_disk_bytes: 0,
        group_snapshot: Some(Default::default()),
        topic_groups: Vec::new(),
        unread: BTreeMap::new(),
        conflicting_topics: Vec::new(),
        connection_setup_time: Default::default(),
        quota_delay: Default::default(),
        config_candidates: crate::migration::planner::ConfigCandidates::new(Default::default()),
        round_trip: Duration::ZERO,
        context: Context { recent_start_offsets: uniform_offsets(0), ..Context::default() },
        access_findings: Vec::new(),
    }
}

fn add_idle_group<'s>(snapshot: &'s mut Snapshot, name: &str, commit: i64) -> &'s mut TopicGroup {
    let group = Group { name: name.into(), ..Group::default() };
    snapshot.unread.insert(name.into(), 4 * commit.abs_diff(100));
    snapshot.topic_groups.push_mut(TopicGroup { group, commits: uniform_offsets(commit), ..TopicGroup::default() })
}

fn set_config(snapshot: &mut Snapshot, key: &str, value: impl ToString) {
    snapshot.config.effective.insert(key.into(), value.to_string());
    snapshot.config.overrides.insert(key.into(), value.to_string());
}

/// The codes of all but notes.
fn list_codes(plan: &Plan, snapshot: &Snapshot) -> BTreeSet<&'static str> {
    run_checks(plan, snapshot)
        .iter()
        .filter(|finding| finding.severity != Severity::Note)
        .map(|finding| finding.code.as_str())
        .collect()
}

/// Independent faults, each with its expected code.
type Fault = (&'static str, fn(&mut Snapshot));
const FAULTS: [Fault; 6] = [
    ("under-replicated", |snapshot| snapshot.source.partitions[2].in_sync.clear()),
    ("name-taken", |snapshot| snapshot.conflicting_topics.push("u".into())),
    ("quiet-too-short", |snapshot| snapshot.sample.as_mut().unwrap().median_gap = Some(Duration::from_mins(10))),
    ("group-unseen", |snapshot| add_idle_group(snapshot, "hidden", 100).group.membership = Membership::Unknown),
    ("streams-state", |snapshot| {
        add_idle_group(snapshot, "counter", 100);
        snapshot.context.topic_names.insert("counter-totals-changelog".into());
    }),
    ("co-partitioned", |snapshot| {
        add_idle_group(snapshot, "joiner", 100).other_topics.insert("v".into());
        snapshot.context.other_partition_counts.insert("v".into(), snapshot.source.partition_count());
    }),
];

proptest! {
    #![proptest_config(crate::testing::seeded_config())]

    #[test]
    fn every_fault_is_found_in_one_pass_and_nothing_else_is(strategy in select(&STRATEGIES[..]), faults in subsequence(&FAULTS[..], 0..=FAULTS.len())) {
        let mut snapshot = healthy_snapshot();
        faults.iter().for_each(|(_, fault)| fault(&mut snapshot));
        prop_assert_eq!(list_codes(&parse_plan(strategy), &snapshot), faults.iter().map(|(code, _)| *code).collect());
    }

    /// The promise that no group skips a record: unread ones are copied, or waited for, or block.
    #[test]
    fn an_idle_group_blocks_exactly_when_it_would_lose_records(
        strategy in select(&STRATEGIES[..]), commit in 90..=100_i64, expires_below in prop::option::of(88..=100_i64), ignored: bool,
    ) {
        let plan = parse_plan(&format!("{strategy}\n[groups]\nignore = '{}'", if ignored { "idl*" } else { "other" }));
        let mut snapshot = healthy_snapshot();
        add_idle_group(&mut snapshot, "idle", commit);
        set_config(&mut snapshot, "retention.ms", 1000);
        snapshot.context.retained = expires_below.map(uniform_offsets);
        let lost_below = if plan.strategy.partitioner().is_some() { expires_below.unwrap_or(0) } else { 100 };
        let blocked = run_checks(&plan, &snapshot).iter().any(|finding| finding.severity == Severity::Blocker);
        prop_assert_eq!(blocked, commit < lost_below && !ignored);
    }

    #[test]
    fn old_records_block_exactly_when_the_source_would_keep_them_longer(source in -1..4_i64, target in -1..4_i64, compacted: bool) {
        let plan = parse_plan(&format!("{KEEP}\n[target.config]\nretention.ms = {target}\ncleanup.policy = 'delete'"));
        let mut snapshot = healthy_snapshot();
        set_config(&mut snapshot, "retention.ms", source);
        set_config(&mut snapshot, "cleanup.policy", if compacted { "compact" } else { "delete" });
        snapshot.context.retained = Some(uniform_offsets(50));
        let shorter = target >= 0 && (compacted || source < 0 || target < source);
        prop_assert_eq!(list_codes(&plan, &snapshot).contains("history-expires"), shorter);
    }
}

#[test]
fn fewer_partitions_reduce_total_retention_bytes() {
    for (limit, expires) in [(15_000, true), (25_000, false), (-1, false)] {
        let mut snapshot = healthy_snapshot();
        set_config(&mut snapshot, "retention.bytes", limit);
        assert_eq!(list_codes(&parse_plan(KEEP), &snapshot).contains("history-expires"), expires, "{limit}");
    }
}

#[test]
fn omitted_retention_falls_back_to_the_broker_default() {
    let mut snapshot = healthy_snapshot();
    set_config(&mut snapshot, "retention.ms", -1);
    snapshot.context.retained = Some(uniform_offsets(50));
    assert_eq!(list_codes(&parse_plan(KEEP), &snapshot), [].into());
    assert_eq!(
        list_codes(&parse_plan(&format!("{KEEP}\n[target]\nomit = 'retention.ms'")), &snapshot),
        ["history-expires"].into()
    );
}

#[test]
fn repartitioned_topic_with_sampled_keys_reports_split_keys() {
    let mut snapshot = healthy_snapshot();
    set_config(&mut snapshot, "cleanup.policy", "compact");
    snapshot.sample.as_mut().unwrap().detection.changed = true;
    assert!(!list_codes(&parse_plan(KEEP), &snapshot).contains("split-keys"));
    snapshot.sample.as_mut().unwrap().keys.is_subsampled = true;
    assert!(list_codes(&parse_plan(KEEP), &snapshot).contains("split-keys"));
}

#[test]
fn mismatched_plan_reports_the_expected_code() {
    for (lines, code) in [
        ("partitioner = 'crc32'", "partitioner-differs"),
        ("[sizing]\nconsumers = 3", "sizing-too-few"),
        ("[sizing]\nkeys = 12", "sizing-differs"),
        ("[sizing]\nkeys = 400\nconsumers = 401", "sizing-no-answer"),
        ("[target.config]\ncleanup.policy = 'compact'", "history-compacted"),
        ("[target]\nreplication_factor = 1\nconfig.min.insync.replicas = 2", "too-few-replicas"),
        ("[limits]\nmax_pause = '1ms'", "pause-too-long"),
        ("[target]\nomit = 'retenton.ms'", "omit-unused"),
    ] {
        assert_eq!(list_codes(&parse_plan(&format!("{KEEP}\n{lines}")), &healthy_snapshot()), [code].into(), "{lines}");
    }
    assert_eq!(
        list_codes(&parse_plan(&format!("{}\npartitioner = 'modulo'", STRATEGIES[3])), &healthy_snapshot()),
        ["modulo-uneven"].into()
    );
}

#[test]
fn limits_are_compared_with_traffic() {
    let mut snapshot = healthy_snapshot();
    set_config(&mut snapshot, "max.message.bytes", 1_000_000);
    let sample = snapshot.sample.as_mut().unwrap();
    sample.recent.partitions.insert(0, Load::record(2_000_000));
    sample.sizes = Some(RecordSizes { smallest: 100, median: 100, p99: 100, largest: 450_000 });
    for (lines, code) in [
        ("[limits]\ncopy_rate = '1MB'", Some("copy-rate-too-low")),
        ("[limits]\ncopy_rate = '3MB'", None),
        ("[sizing]\npeak = '1MB'", Some("sizing-differs")),
        ("[target.config]\nmax.message.bytes = '400KB'", Some("records-too-large")),
        ("[target.config]\nmax.message.bytes = '500KB'", None),
    ] {
        assert_eq!(
            list_codes(&parse_plan(&format!("{KEEP}\n{lines}")), &snapshot),
            code.into_iter().collect(),
            "{lines}"
        );
    }
}

#[test]
fn a_running_group_may_be_too_large_or_too_far_behind() {
    for (members, old_end, expected) in
        [(2, 100, None), (3, 100, Some("idle-consumers")), (2, 9000, Some("group-far-behind"))]
    {
        let mut snapshot = healthy_snapshot();
        let member = Member::default();
        add_idle_group(&mut snapshot, "running", 100).members_on_topic = vec![member; members];
        snapshot.context.recent_start_offsets = uniform_offsets(old_end);
        assert_eq!(list_codes(&parse_plan(KEEP), &snapshot), expected.into_iter().collect());
    }
}

#[test]
fn every_broker_needs_free_space_for_its_replicas() {
    // 4,000 bytes on one replica, and two brokers: `keep` adds two copies of one of two partitions to each.
    for (strategy, free_bytes, copied_bytes, expected) in [
        (KEEP, Some(4000), 0, None),
        (KEEP, Some(3999), 0, Some("disk-space")),
        (KEEP, Some(2000), 4000, None),
        (KEEP, None, 0, None),
        (STRATEGIES[3], Some(2666), 0, None),
        (STRATEGIES[3], Some(2665), 0, Some("disk-space")),
        (STRATEGIES[1], Some(0), 0, None),
    ] {
        let mut snapshot = healthy_snapshot();
        let partition_bytes = (0..4).map(|partition| (partition, 1000)).collect();
        snapshot.disk_usage =
            Some(DiskUsage { partition_bytes, free_bytes: [(1, Some(1 << 40)), (2, free_bytes)].into() });
        snapshot.copied_disk_bytes = copied_bytes;
        assert_eq!(
            list_codes(&parse_plan(strategy), &snapshot),
            expected.into_iter().collect(),
            "{strategy} {free_bytes:?}"
        );
    }
}

#[test]
fn an_ignored_group_must_not_run_through_a_recreation() {
    let mut snapshot = healthy_snapshot();
    let member = Member::default();
    add_idle_group(&mut snapshot, "running", 100).members_on_topic = vec![member];
    for strategy in STRATEGIES {
        let found = list_codes(&parse_plan(&format!("{strategy}\n[groups]\nignore = 'run*'")), &snapshot);
        assert_eq!(found.contains("ignored-running"), strategy.contains("recreate"), "{strategy}");
    }
}
