//! Complete migrations under traffic. The long tier also runs them on the oldest supported Kafka.

use crate::support::{Client, GroupKind, Hook, Scenario, Setup, Strategy};

fn build_large_setup(strategy: Strategy) -> Setup {
    let mut setup = Setup::new(strategy);
    setup.partition_counts = match strategy {
        Strategy::Grow => (12, 64),
        _ => (64, 12),
    };
    setup
}

/// Records reach the target before consumers do, so a group without offsets there would skip them.
fn migrate_with_delayed_consumers(scenario: &Scenario) {
    let run = scenario.spawn_blocked_in_hook(Hook::StartProducers, scenario.apply());
    scenario.wait_for_writes(&scenario.target);
    scenario.hooks.release_hanging();
    run.wait().assert_success().assert_state(scenario.setup.strategy.end_state()).assert_writes_blocked(false);
    scenario.assert_migrated();
}

for_strategies!(librdkafka_clients_lose_no_record);
fn librdkafka_clients_lose_no_record(strategy: Strategy) {
    let mut setup = build_large_setup(strategy);
    setup.groups.push(GroupKind::AllTopics);
    let scenario = setup.start();

    let dry_run_output = scenario.build_json_command("plan").run().assert_success();
    assert_eq!(dry_run_output.get_field_values("steps", "name"), strategy.list_steps());
    let mut groups = dry_run_output.get_field_values("groups", "name");
    groups.sort_unstable();
    assert!(groups.iter().eq(scenario.apps.groups.keys()), "{groups:?}");

    migrate_with_delayed_consumers(&scenario);
    assert_eq!(scenario.tracker.count_send_errors(), 0, "the fence rejected a send");
    assert_eq!(scenario.get_reported_redeliveries(), 0);
    let status = scenario.build_json_command("status").run().assert_success();
    let status = status.assert_state(strategy.end_state()).assert_writes_blocked(false);
    let was_paused = status.json["pause_ms"].as_u64().unwrap_or(0) > 0;
    assert_eq!(was_paused, strategy != Strategy::DualRead, "{status}");
    assert_hook_environment(&scenario);
}

for_strategies!(java_clients_lose_no_record: keep; long: dual_read, discard, copy, grow);
fn java_clients_lose_no_record(strategy: Strategy) {
    let mut setup = build_large_setup(strategy);
    setup.producer = Client::Java;
    setup.groups = vec![GroupKind::FirstTopicOnly(Client::Java)];
    migrate_with_delayed_consumers(&setup.start());
}

fn assert_hook_environment(scenario: &Scenario) {
    let (source, target) = (scenario.source.to_string(), scenario.target.clone());
    let calls = scenario.hooks.get_calls();
    for call in &calls {
        assert_eq!(call.direction, "forward");
        assert!(scenario.setup.strategy.list_steps().contains(&&*call.step));
        let mut groups: Vec<_> = call.groups.split(',').collect();
        groups.sort_unstable();
        assert!(groups.iter().eq(scenario.apps.groups.keys()), "{call:?}");
    }
    let filter_calls = |hook| calls.iter().filter(move |call| call.hook == hook);
    let started: Vec<_> = filter_calls(Hook::StartConsumers).map(|call| call.topics.join(",")).collect();
    match scenario.setup.strategy {
        Strategy::DualRead => assert_eq!(started, [format!("{source},{target}"), target]),
        _ => assert_eq!(started, [target]),
    }
    let partitions: Vec<_> = filter_calls(Hook::StartProducers).map(|call| &call.partitions).collect();
    assert_eq!(partitions, [&scenario.setup.partition_counts.1.to_string()]);
}

for_strategies!(empty_topic_with_no_clients_migrates: keep; long: dual_read, discard, copy, grow);
fn empty_topic_with_no_clients_migrates(strategy: Strategy) {
    let mut setup = Setup::new(strategy);
    (setup.history_count, setup.groups) = (0, Vec::new());
    setup.prepare().apply_and_verify();
}
