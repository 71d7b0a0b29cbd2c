//! Groups that are not plain consumer groups. Older releases fail on them, so they use a private broker.

use bytes::Bytes;
use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::streams_group_heartbeat_request::{Subtopology, Topology};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, JoinGroupRequest, ShareGroupHeartbeatRequest, StreamsGroupHeartbeatRequest,
    SyncGroupRequest,
};
use serde_json::{Value, json};

use super::prepare_scenario;
use super::protocol::{commit_offsets, wait_for_coordinator};
use crate::support::{
    Brokers, Kafka, Offsets, Record, Scenario, Strategy, for_each_case, get_kafka_version, to_str_bytes, wait_until,
};

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn every_group_type_is_described_and_migrated() {
    // The members that the tests create send no further heartbeats.
    let brokers = Brokers::start_single_node(&[
        "group.share.session.timeout.ms=600000",
        "group.share.max.session.timeout.ms=600000",
        "group.streams.session.timeout.ms=600000",
        "group.streams.max.session.timeout.ms=600000",
    ]);
    let mut cases = vec![("classic", check_undecodable_classic_groups as fn(&Kafka))];
    // Kafka 3 has neither share groups nor streams groups.
    if !get_kafka_version().starts_with("3.") {
        cases.push(("idle share", check_share_group_is_drained_and_moved));
        cases.push(("running share", check_running_share_group));
        cases.push(("streams", check_streams_group));
    }
    for_each_case(cases, |(_, check)| check(&brokers.kafka()));
}

/// The name, member count and lag of each group in the dry run, which must exit with `exit_code`.
fn list_planned_groups(scenario: &Scenario, exit_code: i32) -> Value {
    let plan = scenario.build_json_command("plan").run().assert_exit_code(exit_code);
    plan.json["groups"]
        .as_array()
        .unwrap()
        .iter()
        .map(|group| json!([group["name"], group["members"], group["lag"]]))
        .collect()
}

fn commit_at_end(scenario: &Scenario, group: &str) {
    let high_watermarks = scenario
        .kafka
        .get_high_watermarks(&scenario.source)
        .into_iter()
        .map(|(partition, end)| (partition, (end, String::new())));
    commit_offsets(&scenario.kafka, group, &scenario.source, &high_watermarks.collect());
}

/// Adds a member to `group`. It remains until its session times out.
fn join_classic_group(kafka: &Kafka, group: &str, protocol_type: &str, subscription: &[u8], assignment: &[u8]) {
    wait_for_coordinator(kafka, group);
    let protocol = JoinGroupRequestProtocol::default()
        .with_name("range".into())
        .with_metadata(Bytes::copy_from_slice(subscription));
    let join = JoinGroupRequest::default()
        .with_group_id(to_str_bytes(group))
        .with_session_timeout_ms(600_000)
        .with_rebalance_timeout_ms(600_000)
        .with_protocol_type(to_str_bytes(protocol_type))
        .with_protocols(vec![protocol]);
    let joined = kafka.send_request(3, &join);
    let assignment = SyncGroupRequestAssignment::default()
        .with_member_id(joined.member_id.clone())
        .with_assignment(Bytes::copy_from_slice(assignment));
    let sync = SyncGroupRequest::default()
        .with_group_id(to_str_bytes(group))
        .with_generation_id(joined.generation_id)
        .with_member_id(joined.member_id)
        .with_assignments(vec![assignment]);
    assert_eq!(kafka.send_request(2, &sync).error_code, 0);
}

fn check_undecodable_classic_groups(kafka: &Kafka) {
    let invalid_bytes: &[u8] = b"\0\0\x7f\xff\xff\xff not an assignment";
    join_classic_group(kafka, "garbage", "consumer", invalid_bytes, invalid_bytes);
    join_classic_group(kafka, "truncated", "consumer", b"", b"\0");
    join_classic_group(kafka, "custom", "leader-election", b"{}", b"{\"leader\":1}");
    join_classic_group(kafka, "nul\0in-name", "consumer", b"", b"");
    commit_offsets(kafka, "", &kafka.create_unique_topic("unrelated", 1, &[]), &[(0, (0, String::new()))].into());
    let unaffected = prepare_scenario(kafka.clone(), Strategy::Keep, (3, 2));
    assert_eq!(list_planned_groups(&unaffected, 0), json!([]));
    unaffected.apply().run().assert_success();

    // With offsets on the topic, or a subscription to it, such a group counts as running.
    let mut scenario = prepare_scenario(kafka.clone(), Strategy::Keep, (3, 2));
    commit_at_end(&scenario, "committed");
    join_classic_group(kafka, "committed", "own-protocol", invalid_bytes, invalid_bytes);
    let name = scenario.source.as_bytes();
    let subscription = [b"\0\0\0\0\0\x01\0", &[name.len() as u8][..], name, b"\xff\xff\xff\xff"].concat();
    join_classic_group(kafka, "subscribed", "consumer", &subscription, invalid_bytes);
    scenario.set_plan_key("groups.ignore", "subscribed");
    assert_eq!(
        list_planned_groups(&scenario, 0),
        json!([["committed", 1, 0], ["subscribed", 1, scenario.setup.history_count]])
    );
    assert_apply_waits_for(&scenario, "committed");
}

/// Asserts that `apply` waits for the members of `group` to leave, and interrupts it.
fn assert_apply_waits_for(scenario: &Scenario, group: &str) {
    let run = scenario.apply().spawn();
    wait_until("apply waits for the group", || {
        run.stderr().contains(&format!("consumers of group `{group}`")) || run.has_exited()
    });
    run.signal(rustix::process::Signal::INT);
    run.wait().assert_exit_code(130);
    assert_eq!(scenario.kafka.get_partition_count(&scenario.source), Some(scenario.setup.partition_counts.0));
}

fn set_share_offsets(kafka: &Kafka, group: &str, topic: &str, offsets: &Offsets) {
    wait_for_coordinator(kafka, group);
    let partitions = offsets.iter().map(|(&partition, &offset)| {
        AlterShareGroupOffsetsRequestPartition::default().with_partition_index(partition).with_start_offset(offset)
    });
    let topic = AlterShareGroupOffsetsRequestTopic::default()
        .with_topic_name(to_str_bytes(topic))
        .with_partitions(partitions.collect());
    let request = AlterShareGroupOffsetsRequest::default().with_group_id(to_str_bytes(group)).with_topics(vec![topic]);
    wait_until("the share group has its offsets", || {
        let response = kafka.send_request(0, &request);
        response.error_code == 0 && response.responses[0].partitions.iter().all(|partition| partition.error_code == 0)
    });
}

/// Reads and acknowledges `record_count` records with Kafka's own share consumer, and returns their values.
fn consume_as_share_group(kafka: &Kafka, group: &str, topic: &str, record_count: u64) -> Vec<String> {
    let arguments = format!("--group {group} --topic {topic} --max-messages {record_count} --timeout-ms 60000");
    let output = kafka.run_java_tool("consumer.ConsoleShareConsumer", &Vec::from_iter(arguments.split(' ')));
    output.lines().map(String::from).collect()
}

fn check_share_group_is_drained_and_moved(kafka: &Kafka) {
    let unrelated = kafka.create_unique_topic("unrelated", 1, &[]);
    set_share_offsets(kafka, "unrelated-group", &unrelated, &kafka.get_log_start_offsets(&unrelated));
    let mut scenario = prepare_scenario(kafka.clone(), Strategy::Discard, (3, 2));
    let (source, history_count) = (scenario.source.to_string(), scenario.setup.history_count);
    set_share_offsets(kafka, "workers", &source, &kafka.get_log_start_offsets(&source));
    assert_eq!(list_planned_groups(&scenario, 4), json!([["workers", 0, history_count]]));
    consume_as_share_group(kafka, "workers", &source, history_count);
    assert_eq!(list_planned_groups(&scenario, 0), json!([["workers", 0, 0]]));

    scenario.set_plan_key("history", "keep");
    scenario.set_plan_key("partitioner", "crc32");
    scenario.setup.strategy = Strategy::Keep;
    set_share_offsets(kafka, "lagging-group", &source, &kafka.get_log_start_offsets(&source));
    scenario.apply().run().assert_success();
    let status = scenario.build_json_command("status").run().assert_success();
    let high_watermarks = Vec::from_iter(kafka.get_high_watermarks(&source).into_values());
    assert_eq!(
        status.json["board"]["groups"][0],
        json!({"name": "lagging-group", "members": 0, "lag": high_watermarks})
    );
    // A share group defaults to `latest`, so without offsets it would skip this record.
    kafka.produce(&source, &[Record::new("key", "after the cutover")]);
    assert_eq!(consume_as_share_group(kafka, "workers", &source, 1), ["after the cutover"]);
}

fn check_running_share_group(kafka: &Kafka) {
    let mut scenario = prepare_scenario(kafka.clone(), Strategy::DualRead, (3, 2));
    set_share_offsets(kafka, "running", &scenario.source, &kafka.get_high_watermarks(&scenario.source));
    let join = ShareGroupHeartbeatRequest::default()
        .with_group_id(to_str_bytes("running"))
        .with_member_id(to_str_bytes("member"))
        .with_subscribed_topic_names(Some(vec![to_str_bytes(&scenario.source)]));
    assert_eq!(kafka.send_request(1, &join).error_code, 0);
    assert_eq!(
        scenario.build_json_command("plan").run().assert_exit_code(4).get_codes("blockers"),
        ["share-group-running"]
    );
    scenario.set_plan_key("strategy", "copy");
    assert_apply_waits_for(&scenario, "running");
}

fn check_streams_group(kafka: &Kafka) {
    let scenario = prepare_scenario(kafka.clone(), Strategy::Keep, (3, 2));
    commit_at_end(&scenario, "stateless");
    let subtopology =
        Subtopology::default().with_subtopology_id("0".into()).with_source_topics(vec![to_str_bytes(&scenario.source)]);
    let heartbeat = StreamsGroupHeartbeatRequest::default()
        .with_group_id(to_str_bytes("stateless"))
        .with_member_id(to_str_bytes("member"));
    let join = heartbeat
        .clone()
        .with_rebalance_timeout_ms(60_000)
        .with_process_id(Some("process".into()))
        .with_topology(Some(Topology::default().with_subtopologies(vec![subtopology])))
        .with_active_tasks(Some(Vec::new()))
        .with_standby_tasks(Some(Vec::new()))
        .with_warmup_tasks(Some(Vec::new()));
    let mut response = kafka.send_request(0, &join);
    wait_until("the member has its tasks", || {
        assert_eq!(response.error_code, 0, "{response:?}");
        let has_tasks = response.active_tasks.as_ref().is_some_and(|tasks| !tasks.is_empty());
        response = kafka.send_request(0, &heartbeat.clone().with_member_epoch(response.member_epoch));
        has_tasks
    });
    assert_eq!(list_planned_groups(&scenario, 0), json!([["stateless", 1, 0]]));
    assert_apply_waits_for(&scenario, "stateless");

    assert_eq!(kafka.send_request(0, &heartbeat.with_member_epoch(-1)).error_code, 0);
    scenario.apply().run().assert_success();
    assert_eq!(kafka.get_committed_offsets("stateless", &scenario.target), kafka.get_high_watermarks(&scenario.target));
}
