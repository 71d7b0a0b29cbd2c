//! The quota on partition creations and deletions.

use kafka_protocol::messages::AlterClientQuotasRequest;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};

use super::{PLAIN, build_setup};
use crate::support::service::{APACHE_KAFKA, Service};
use crate::support::{Kafka, Scenario, Setup, Strategy, to_str_bytes};

fn set_mutation_rate(kafka: &Kafka, client_id: &str, partitions_per_second: f64) {
    let entity = EntityData::default().with_entity_type("client-id".into());
    let operation = OpData::default().with_key("controller_mutation_rate".into()).with_value(partitions_per_second);
    let entry = EntryData::default()
        .with_entity(vec![entity.with_entity_name(Some(to_str_bytes(client_id)))])
        .with_ops(vec![operation]);
    let response = kafka.send_request(1, &AlterClientQuotasRequest::default().with_entries(vec![entry]));
    assert_eq!(response.entries[0].error_code, 0, "{response:?}");
    kafka.wait_for_metadata_propagation();
}

fn estimate_pause_ms(scenario: &Scenario) -> u64 {
    scenario.build_json_command("plan").run().assert_success().json["estimate"]["pause_ms"].as_u64().unwrap()
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn migration_completes_under_a_mutation_quota_that_the_estimate_includes() {
    let service = Service::start(APACHE_KAFKA);
    let mut scenario = Setup { partition_counts: (12, 8), ..build_setup(&service, Strategy::Discard, PLAIN) }.start();
    let command_config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&command_config, format!("client.id={}", scenario.source)).unwrap();
    scenario.set_plan_key("cluster.command_config", command_config.path().to_str().unwrap());

    let unthrottled_ms = estimate_pause_ms(&scenario);
    set_mutation_rate(&scenario.kafka, &scenario.source, 2.0);
    let throttled_ms = estimate_pause_ms(&scenario);
    scenario.apply_and_verify();

    let report = scenario.build_json_command("report").run().assert_success();
    let pause_ms = &report.json["pauses"][0]["took_ms"];
    println!("estimate without the quota: {unthrottled_ms} ms; with it: {throttled_ms} ms; pause: {pause_ms} ms");
    assert!(throttled_ms > unthrottled_ms, "{throttled_ms} ms with the quota, {unthrottled_ms} ms without");
}
