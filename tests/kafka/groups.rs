//! Groups that are idle or ignored, or whose lag consists of transaction markers.

use std::time::Duration;

use kafka_protocol::messages::OffsetDeleteRequest;
use kafka_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::Producer;

use crate::failures::begin_transaction_with_record;
use crate::support::{Hook, Kafka, Scenario, Setup, Strategy, TEST_TIMEOUT, for_each_case, to_str_bytes, wait_until};

/// Creates a group without members, committed at the log start offsets.
pub fn create_idle_group(scenario: &Scenario) -> String {
    let name = format!("idle-{}", scenario.source);
    let log_start_offsets = scenario.kafka.get_log_start_offsets(&scenario.source);
    scenario.kafka.commit_offsets(&name, &scenario.source, &log_start_offsets);
    name
}

for_strategies!(idle_group_with_lag_blocks_until_ignored: discard; long: grow);
fn idle_group_with_lag_blocks_until_ignored(strategy: Strategy) {
    let mut scenario = Scenario::start(strategy);
    let idle_group = create_idle_group(&scenario);
    assert!(scenario.apply().run().assert_exit_code(4).stdout.contains(&idle_group));
    assert_eq!(scenario.hooks.get_calls(), []);

    scenario.set_plan_key("groups.ignore", vec!["idle-*"]);
    scenario.apply_and_verify();
    let committed_offsets = scenario.kafka.get_committed_offsets(&idle_group, &scenario.target);
    assert_eq!(committed_offsets.len(), scenario.setup.partition_counts.1 as usize);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn records_skipped_by_an_ignored_group_are_reported_after_finish() {
    let mut scenario = Scenario::start(Strategy::DualRead);
    let idle_group = create_idle_group(&scenario);
    scenario.set_plan_key("groups.ignore", vec!["idle-*"]);
    scenario.apply().run().assert_success();
    let unread_count = scenario.kafka.read_records(&scenario.source).len();
    scenario.finish().run().assert_success();
    let report = scenario.build_json_command("report").run().assert_success();
    let group = report.json["groups"].as_array().unwrap().iter().find(|group| group["name"] == *idle_group).unwrap();
    assert_eq!(group["given_up"], unread_count);
}

for_strategies!(offsets_of_an_idle_group_are_translated_if_history_is_copied: keep; long: copy);
fn offsets_of_an_idle_group_are_translated_if_history_is_copied(strategy: Strategy) {
    let scenario = Scenario::start(strategy);
    let idle_group = create_idle_group(&scenario);
    scenario.apply().run().assert_success();
    let committed_offsets = scenario.kafka.get_committed_offsets(&idle_group, &scenario.target);
    assert_eq!(committed_offsets, scenario.kafka.get_log_start_offsets(&scenario.target));
    scenario.assert_migrated();
}

for_strategies!(markers_and_aborted_records_do_not_block_the_drain: discard; long: keep, grow);
fn markers_and_aborted_records_do_not_block_the_drain(strategy: Strategy) {
    let scenario = Scenario::start(strategy);
    let run = scenario.spawn_blocked_in_hook(Hook::StopProducers, scenario.apply());
    // With no member, nothing can commit past the aborted tail.
    scenario.stop_producer_and_drain();
    scenario.apps.apply_hook(Hook::StopConsumers, &[]);
    let transaction = begin_transaction_with_record(&scenario, &scenario.source, "aborted");
    transaction.abort_transaction(TEST_TIMEOUT).unwrap();
    scenario.hooks.release_hanging();
    run.wait().assert_success();
    scenario.assert_migrated();
}

/// 60 s is librdkafka's default, but it rejects an explicit value above `transaction.timeout.ms`.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn offsets_of_a_running_group_are_set_despite_a_long_socket_timeout() {
    let scenario = Scenario::start(Strategy::DualRead);
    scenario.apply().args(["-X", "socket.timeout.ms=60000"]).run().assert_success();
    scenario.assert_migrated();
}

/// A member that reads the topic until it is dropped, and never commits.
fn join_without_committing(scenario: &Scenario, group: &str, topic: &str) -> BaseConsumer {
    let mut config = scenario.kafka.client_config();
    let member: BaseConsumer = config.set("group.id", group).set("enable.auto.commit", "false").create().unwrap();
    member.subscribe(&[topic]).unwrap();
    wait_until("the member receives a record", || matches!(member.poll(Duration::from_millis(100)), Some(Ok(_))));
    member
}

/// With a commit at the log start offset, the group would consume all history after every restart.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn ignored_group_without_commits_gets_no_offsets() {
    let mut scenario = Scenario::start(Strategy::Copy);
    let groups = ["old", "new"].map(|name| format!("tail-{name}-{}", scenario.source));
    let _on_source = join_without_committing(&scenario, &groups[0], &scenario.source);
    scenario.set_plan_key("groups.ignore", "tail-*");
    scenario.apply().run().assert_success();
    assert!(scenario.kafka.get_committed_offsets(&groups[0], &scenario.target).is_empty());
    assert!(scenario.build_json_command("report").run().get_field_values("groups", "name").contains(&&*groups[0]));

    let _on_target = join_without_committing(&scenario, &groups[1], &scenario.target);
    scenario.rollback().run().assert_success();
    assert!(scenario.kafka.get_committed_offsets(&groups[1], &scenario.source).is_empty());
}

/// Has the same effect as the expiry of the committed offset.
fn delete_committed_offset(kafka: &Kafka, group: &str, topic: &str, partition: i32) {
    let partition = OffsetDeleteRequestPartition::default().with_partition_index(partition);
    let topic = OffsetDeleteRequestTopic::default().with_name(to_str_bytes(topic)).with_partitions(vec![partition]);
    let request = OffsetDeleteRequest::default().with_group_id(to_str_bytes(group)).with_topics(vec![topic]);
    assert_eq!(kafka.send_request(0, &request).error_code, 0);
}

for_strategies!(rollback_restores_expired_offsets_of_a_drained_group: dual_read; long: copy);
fn rollback_restores_expired_offsets_of_a_drained_group(strategy: Strategy) {
    for_each_case([false, true], |&copies_back| {
        let mut setup = Setup::new(strategy);
        setup.groups.clear();
        let mut scenario = setup.prepare();
        scenario.disable_hooks();
        let (kafka, source, group) = (&scenario.kafka, &scenario.source, format!("quiet-{}", scenario.source));
        let high_watermarks = kafka.get_high_watermarks(source);
        kafka.commit_offsets(&group, source, &high_watermarks);
        scenario.apply().run().assert_success();
        delete_committed_offset(kafka, &group, source, 0);
        assert!(high_watermarks[&0] > 0 && !kafka.get_committed_offsets(&group, source).contains_key(&0));
        // This group is created after the drain, and has committed on only one partition.
        let late_group = format!("late-{source}");
        kafka.commit_offsets(&late_group, source, &[(1, high_watermarks[&1])].into());
        if copies_back {
            scenario.produce_keys(&scenario.target, ["new".to_owned()]);
        }
        scenario.rollback().run().assert_success();
        assert_eq!(kafka.get_committed_offsets(&group, source), high_watermarks);
        assert_eq!(kafka.get_committed_offsets(&late_group, source).get(&0).unwrap_or(&0), &0);
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn rollback_discovers_a_group_that_exists_only_on_the_target() {
    let scenario = Scenario::start(Strategy::DualRead);
    scenario.apply().run().assert_success();
    let group = format!("newcomer-{}", scenario.source);
    let member = join_without_committing(&scenario, &group, &scenario.target);
    let run = scenario.spawn_blocked_in_hook(Hook::StopConsumers, scenario.rollback());
    drop(member);
    scenario.hooks.release_hanging();
    run.wait().assert_success();
    assert_eq!(
        scenario.kafka.get_committed_offsets(&group, &scenario.source).len() as i32,
        scenario.setup.partition_counts.0
    );
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn grow_with_an_ignored_group_warns_of_reordered_keys() {
    let mut scenario = Scenario::start(Strategy::Grow);
    scenario.set_plan_key("groups.ignore", create_idle_group(&scenario));
    assert!(
        scenario.build_json_command("plan").run().assert_success().get_codes("warnings").contains(&"unread-reordered")
    );
    assert!(scenario.apply().run().assert_success().json["notes"].to_string().contains("moved key"));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn offset_past_the_high_watermark_does_not_count_as_drained() {
    let scenario = Setup::new(Strategy::Discard).prepare();
    let (kafka, source) = (&scenario.kafka, &scenario.source);
    kafka.commit_offsets(
        scenario.group_id(),
        source,
        &kafka.get_high_watermarks(source).into_iter().map(|(partition, end)| (partition, end + 1)).collect(),
    );
    assert_eq!(
        scenario.build_json_command("plan").run().assert_exit_code(4).get_codes("blockers"),
        ["group-out-of-range"]
    );
}
