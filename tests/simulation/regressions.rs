//! Directed scenarios for the faults that generated ones have found.

use kafka_protocol::messages::ApiKey;

use crate::applications::{ConsumerConfig, GroupKind};
use crate::cluster::config::ConfigRestriction;
use crate::cluster::groups::Commit;
use crate::commands::Operation;
use crate::engine::{MessageFault, World};
use crate::faults::{Action, Condition, ExternalChange, Fault, TopicRole};
use crate::scenario::{Scenario, Strategy};
use crate::simulate::{assert_promises, simulate_from};

const KILL: Action = Action::Kill { sends_requests: true };
const REMOVE_FENCE: Action = Action::External(ExternalChange::RemoveFence);

fn start_unexpected_producer(role: TopicRole, send_count: u32) -> Action {
    Action::External(ExternalChange::UnexpectedProducer { role, send_count })
}

fn set_log_append_time(role: TopicRole) -> Action {
    Action::External(ExternalChange::SetConfig { role, key: "message.timestamp.type", value: "LogAppendTime" })
}

/// Also fails unless every fault was injected.
fn assert_promises_with_faults(scenario: Scenario, faults: Vec<Fault>) {
    let fault_count = faults.len();
    assert_eq!(assert_promises(&Scenario { faults, ..scenario }).faults.injected_count, fault_count);
}

/// `world` must be traced.
fn assert_no_command_fails(scenario: &Scenario, world: World) {
    let outcome = simulate_from(scenario, world, Operation::Apply);
    outcome.result.unwrap();
    assert_eq!(outcome.world.faults.injected_count, scenario.faults.len());
    assert_eq!(outcome.world.trace.unwrap().into_iter().find(|line| line.contains("ended with Err")), None);
}

/// The partitions of an empty source receive their first records while `dual-read` starts, and the group is slow.
#[test]
fn dual_read_waits_for_the_first_commit_on_a_partition() {
    for seed in 0..4 {
        let minimal = Scenario::create_minimal(Strategy::DualRead);
        let consumers = vec![ConsumerConfig { poll_delay_ms: 2_000, ..minimal.consumers[0] }];
        assert_promises(&Scenario {
            seed,
            source_partition_count: 4,
            history_batch_count: 0,
            activity_percent: 12,
            consumers,
            ..minimal
        });
    }
}

/// One of the two CreatePartitions requests is lost, and the fences are removed before the next run.
#[test]
fn a_partly_grown_set_completes_after_a_fence_is_removed() {
    let faults = vec![
        Fault::new(
            [Condition::Step("add-partitions"), Condition::Request(ApiKey::CreatePartitions)],
            [Action::Message(MessageFault::DropRequest)],
        ),
        Fault::new([Condition::PollCount(6)], [REMOVE_FENCE, REMOVE_FENCE, REMOVE_FENCE, REMOVE_FENCE, KILL]),
    ];
    let world = assert_promises(&Scenario { topic_count: 2, faults, ..Scenario::create_minimal(Strategy::Grow) });
    assert_eq!(world.faults.effects.unfenced_logs.len(), 2);
}

/// The group reads a partition's first record between the product's check and its commit.
#[test]
fn dual_read_counts_records_whose_commit_it_may_have_overwritten() {
    let scenario =
        Scenario { history_batch_count: 0, activity_percent: 0, ..Scenario::create_minimal(Strategy::DualRead) };
    let trigger = [Condition::Step("set-offsets"), Condition::Request(ApiKey::TxnOffsetCommit)];
    let freeze = Action::Freeze { duration_ms: 100, is_replaced: false };
    let fault = Fault::new(trigger, [start_unexpected_producer(TopicRole::Source, 1), freeze]);
    assert_promises_with_faults(scenario, vec![fault]);
}

#[test]
fn resumed_rollback_deletes_the_scratch_topics_of_a_killed_rehearsal() {
    let create = Condition::Request(ApiKey::CreateTopics);
    let faults = vec![
        Fault::new(
            [create, create, Condition::Request(ApiKey::DeleteTopics)],
            [Action::Kill { sends_requests: false }],
        ),
        Fault::new([Condition::Step("open")], [KILL]),
    ];
    assert_promises_with_faults(Scenario { switch_percent: 100, ..Scenario::create_minimal(Strategy::Grow) }, faults);
}

/// The group has `auto.offset.reset=latest` and no commit.
#[test]
fn first_record_of_a_partition_is_not_skipped_if_it_arrives_while_groups_are_stopped() {
    let scenario = Scenario { history_batch_count: 0, activity_percent: 0, ..Scenario::create_minimal(Strategy::Copy) };
    let actions = [REMOVE_FENCE, start_unexpected_producer(TopicRole::Source, 1)];
    assert_promises_with_faults(scenario, vec![Fault::new([Condition::Step("set-offsets")], actions)]);
}

#[test]
fn finish_deletes_no_record_that_its_checks_have_seen() {
    for poll_count in 1..20 {
        let trigger = [Condition::Step("retire"), Condition::PollCount(poll_count)];
        let faults = vec![Fault::new(trigger, [REMOVE_FENCE, start_unexpected_producer(TopicRole::Source, 1)])];
        assert_promises(&Scenario { faults, ..Scenario::create_minimal(Strategy::Copy) });
    }
}

#[test]
fn rollback_ends_the_pause_if_the_new_name_is_deleted_during_the_copy_back() {
    for poll_count in [1, 8, 16, 24, 32] {
        let deletion = Action::External(ExternalChange::DeleteTopic(TopicRole::Target));
        let faults = vec![
            Fault::new([Condition::Step("copy-tail")], [start_unexpected_producer(TopicRole::Target, 1)]),
            Fault::new([Condition::Step("copy-back"), Condition::PollCount(poll_count)], [deletion]),
        ];
        assert_promises_with_faults(Scenario::create_minimal(Strategy::Copy), faults);
    }
}

#[test]
fn unexpected_records_are_saved_after_staging_was_set_to_log_append_time() {
    let actions = [set_log_append_time(TopicRole::Staging), start_unexpected_producer(TopicRole::Source, 3)];
    let scenario = Scenario { jitter_percent: 50, ..Scenario::create_minimal(Strategy::RecreateKeep) };
    assert_promises_with_faults(scenario, vec![Fault::new([Condition::Step("create")], actions)]);
}

#[test]
fn unexpected_records_leave_no_retention_override_where_it_cannot_be_removed() {
    let config_restrictions = vec![ConfigRestriction::IgnoresRetentionChanges];
    let scenario = Scenario { config_restrictions, ..Scenario::create_minimal(Strategy::RecreateDiscard) };
    let fault = Fault::new([Condition::Step("create")], [start_unexpected_producer(TopicRole::Source, 1)]);
    assert_promises_with_faults(scenario, vec![fault]);
}

#[test]
fn rollback_reports_a_new_name_that_was_changed_before_its_id_was_journalled() {
    let trigger = [Condition::Step("create-target"), Condition::Request(ApiKey::CreateTopics)];
    let fault = Fault::new(trigger, [Action::SendRequests, set_log_append_time(TopicRole::Target), KILL]);
    let scenario = Scenario { switch_percent: 100, ..Scenario::create_minimal(Strategy::DualRead) };
    assert_promises_with_faults(scenario, vec![fault]);
}

/// `rollback` cannot tell whose request added the partition, and refuses.
#[test]
fn grow_completes_if_another_client_adds_a_partition_while_its_request_is_in_doubt() {
    let trigger = [Condition::Step("add-partitions"), Condition::Request(ApiKey::CreatePartitions)];
    let growth = Action::External(ExternalChange::AddPartition(TopicRole::Source));
    let scenario = Scenario { target_partition_count: 4, ..Scenario::create_minimal(Strategy::Grow) };
    assert_promises_with_faults(scenario, vec![Fault::new(trigger, [growth, Action::Kill { sends_requests: false }])]);
}

/// The idle group is inside the history, so its offsets need a replay of staging.
#[test]
fn rollback_ends_the_pause_if_staging_is_deleted_after_the_copy_back() {
    let minimal = Scenario::create_minimal(Strategy::RecreateKeep);
    let consumers = vec![ConsumerConfig { kind: GroupKind::Idle, ..minimal.consumers[0] }];
    let deletion = Action::External(ExternalChange::DeleteTopic(TopicRole::Staging));
    let faults = vec![
        Fault::new([Condition::Step("restore")], [KILL]),
        Fault::new([Condition::Step("set-offsets")], [deletion]),
    ];
    assert_promises_with_faults(Scenario { consumers, switch_percent: 100, ..minimal }, faults);
}

#[test]
fn apply_gives_a_remedy_if_staging_is_deleted_during_a_backup() {
    let deletion = Action::External(ExternalChange::DeleteTopic(TopicRole::Staging));
    let produce = Condition::Request(ApiKey::Produce);
    let faults = vec![
        Fault::new([Condition::Step("create")], [start_unexpected_producer(TopicRole::Source, 1)]),
        Fault::new([Condition::Request(ApiKey::InitProducerId), produce], [deletion, KILL]),
    ];
    assert_promises_with_faults(Scenario::create_minimal(Strategy::RecreateKeep), faults);
}

#[test]
fn rehearsal_infers_no_restriction_from_one_stale_response() {
    for request_count in 1..8 {
        let requests = [ApiKey::Produce].into_iter().chain(vec![ApiKey::DescribeConfigs; request_count]);
        let fault =
            Fault { trigger: requests.map(Condition::Request).collect(), actions: vec![Action::StaleConfigResponse] };
        let scenario = Scenario { faults: vec![fault], ..Scenario::create_minimal(Strategy::DualRead) };
        assert_no_command_fails(&scenario, scenario.create_world(true));
    }
}

#[test]
fn restore_reports_records_that_staging_loses_just_before_its_first_checkpoint() {
    for poll_count in 1..12 {
        let trigger = [Condition::Step("restore"), Condition::PollCount(poll_count)];
        let fault = Fault::new(trigger, [Action::External(ExternalChange::TrimLog(TopicRole::Staging))]);
        let scenario = Scenario { target_partition_count: 1, ..Scenario::create_minimal(Strategy::RecreateKeep) };
        assert_promises_with_faults(scenario, vec![fault]);
    }
}

/// The second CreateTopics request is for staging, and is never sent.
#[test]
fn staging_that_was_never_created_is_not_restored_from() {
    let create = Condition::Request(ApiKey::CreateTopics);
    let deletion = Action::External(ExternalChange::DeleteTopic(TopicRole::Target));
    let faults = vec![
        Fault::new([Condition::Step("create")], [start_unexpected_producer(TopicRole::Source, 1)]),
        Fault::new([create, create], [deletion, Action::Kill { sends_requests: false }]),
    ];
    assert_promises_with_faults(Scenario::create_minimal(Strategy::RecreateDiscard), faults);
}

/// OffsetFetch returns the group's offsets, and the delayed DescribeGroups finds no group.
#[test]
fn unrelated_group_that_is_deleted_during_the_dry_run_does_not_block() {
    let delay = Action::Message(MessageFault::DelayRequest(30));
    let faults = vec![Fault::new([Condition::Request(ApiKey::DescribeGroups)], [delay])];
    let scenario = Scenario { faults, ..Scenario::create_minimal(Strategy::Grow) };
    let (mut world, name) = (scenario.create_world(true), "unrelated".into());
    let commit = Commit { offset: 1, metadata: Default::default() };
    world.cluster.get_or_create_group(&name).commits.insert(("other".into(), 0), commit);
    world.schedule(10, move |world| drop(world.cluster.groups.remove(&name)));
    assert_no_command_fails(&scenario, world);
}
