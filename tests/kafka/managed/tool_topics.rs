//! The topics that the tool creates, on a cluster that changes or ignores their configs.

use super::{PLAIN, start_scenario};
use crate::support::service::{AIVEN, CONFLUENT_CLOUD, MSK_SERVERLESS, REDPANDA};
use crate::support::{Strategy, for_each_case};

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn canary_that_accepts_keyless_records_works_and_is_deleted() {
    let (_, scenario) = start_scenario(REDPANDA, Strategy::Discard, PLAIN);
    let running = scenario.apply().spawn_frozen_at("after:fence");
    let canary = scenario.list_topics().into_iter().find(|topic| topic.contains(".canary.")).unwrap();
    assert!(!scenario.kafka.read_records(&canary).is_empty(), "the barrier stored no record in {canary}");
    running.resume().wait().assert_success();
    scenario.assert_migrated();
    scenario.assert_only_topic(&scenario.source);
}

for_strategies!(topic_that_the_cluster_changed_is_recognized_after_a_crash: keep; long: copy, discard, dual_read);
fn topic_that_the_cluster_changed_is_recognized_after_a_crash(strategy: Strategy) {
    // The profiles add a config, drop a config, and force the replication factor.
    let cases = [
        (AIVEN, "target.omit", toml::Value::from(vec!["remote.storage.enable"])),
        (CONFLUENT_CLOUD, "target.config", toml::toml! { "flush.ms" = 1000 }.into()),
        (MSK_SERVERLESS, "target.replication_factor", 2.into()),
    ];
    for_each_case(cases, |(profile, plan_key, value)| {
        let (_, mut scenario) = start_scenario(*profile, strategy, PLAIN);
        scenario.set_plan_key(plan_key, value.clone());
        scenario.set_plan_key("accept", "config-not-kept");
        for step in strategy.list_steps().into_iter().filter(|step| step.starts_with("create")) {
            if step == "create" {
                scenario.apply().args(["--until", step]).run().assert_success();
            }
            scenario.apply().crash_at("created:topic").run().assert_crashed();
        }
        scenario.apply_and_verify();
    });
}
