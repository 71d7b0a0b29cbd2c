//! Tiered storage, which needs a broker with a plugin.

use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};

use super::prepare_scenario;
use crate::support::{Brokers, Kafka, Strategy, compile_java, to_str_bytes, wait_until};

fn fetch_local_log_start_offset(kafka: &Kafka, topic: &str, partition: i32) -> i64 {
    const EARLIEST_LOCAL_TIMESTAMP: i64 = -4;
    let partition =
        ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(EARLIEST_LOCAL_TIMESTAMP);
    let topic = ListOffsetsTopic::default().with_name(to_str_bytes(topic)).with_partitions(vec![partition]);
    let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
    kafka.send_request(8, &request).topics[0].partitions[0].offset
}

#[test]
#[ignore = "needs Kafka: run scripts/test --long"]
fn history_that_is_only_in_tiered_storage_is_counted_and_copied() {
    let plugin = compile_java("admin/SlowRemoteStorage.java");
    let brokers = Brokers::start_with_plugins(
        1,
        plugin.path(),
        &[
            "remote.log.storage.system.enable=true",
            "remote.log.storage.manager.class.name=SlowRemoteStorage",
            "remote.log.metadata.manager.listener.name=PLAINTEXT",
            "rlmm.config.remote.log.metadata.topic.replication.factor=1",
            "rlmm.config.remote.log.metadata.topic.min.isr=1",
            "rlmm.config.remote.log.metadata.topic.num.partitions=1",
            "remote.log.manager.task.interval.ms=200",
            "log.retention.check.interval.ms=200",
            "log.initial.task.delay.ms=0",
        ],
    );
    let kafka = brokers.kafka();
    let mut scenario = prepare_scenario(kafka.clone(), Strategy::Copy, (3, 2));
    // Before Kafka 3.8 a remote read must end within the fetch's wait, which is short in `read_records`.
    scenario.set_plan_key("target.omit", vec!["local.retention.ms", "segment.ms"]);
    let tiered = [
        ("remote.storage.enable", "true"),
        ("local.retention.ms", "1000"),
        ("retention.ms", "21600000"),
        ("segment.ms", "1"),
    ];
    kafka.replace_topic_config(&scenario.source, &tiered);
    let high_watermarks = kafka.get_high_watermarks(&scenario.source);
    // Kafka 3.6 rolls a segment only on a write, and uploads only rolled segments.
    scenario.produce_keys(&scenario.source, (0..scenario.setup.history_count).map(|key| key.to_string()));
    wait_until("the history is no longer on local disk", || {
        high_watermarks
            .iter()
            .all(|(&partition, &end)| fetch_local_log_start_offset(&kafka, &scenario.source, partition) >= end)
    });
    let group = format!("group-{}", scenario.source);
    kafka.commit_offsets(&group, &scenario.source, &kafka.get_log_start_offsets(&scenario.source));

    let plan = scenario.build_json_command("plan").run().assert_success();
    assert_eq!(plan.json["groups"][0]["lag"], 2 * scenario.setup.history_count, "{plan}");
    scenario.apply().run().assert_success();
    scenario.assert_records_complete(&kafka.read_records(&scenario.target));
}
