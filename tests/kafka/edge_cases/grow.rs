//! Tests specific to the `grow` strategy.

use super::{get_finding, run_dry_run};
use crate::support::{Hook, HookBehavior, Kafka, Scenario, Strategy, wait_until};

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn grow_of_a_compacted_topic_blocks_and_suggests_recreate() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("table", 3, &[("cleanup.policy", "compact,delete")]);
    let dry_run_output =
        run_dry_run(&kafka, &topic, "partitions = 3\nstrategy = 'grow'\naccept = 'grow-compacted'").assert_exit_code(4);
    assert_eq!(dry_run_output.get_codes("blockers"), ["not-growing", "grow-compacted"]);
    assert!(get_finding(&dry_run_output, "blockers", "grow-compacted").contains("keep"));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn no_partition_is_added_until_every_group_has_drained() {
    let scenario = Scenario::start(Strategy::Grow);
    let (kafka, source) = (&scenario.kafka, &scenario.source);
    let run = scenario.spawn_blocked_in_hook(Hook::StopProducers, scenario.apply());
    scenario.apps.apply_hook(Hook::StopConsumers, &[]);
    scenario.produce_keys(source, (0..12).map(|key| key.to_string()));
    scenario.hooks.set_next_behavior(Hook::StopConsumers, HookBehavior::Hang);
    scenario.hooks.release_hanging();
    wait_until("apply waits for the group", || {
        run.stderr().contains("to drain") || run.has_exited() || scenario.hooks.is_hanging()
    });
    assert!(!scenario.hooks.is_hanging() && kafka.get_partition_count(source) == Some(2));

    scenario.apps.apply_hook(Hook::StartConsumers, &[source.to_string()]);
    wait_until("consumers are stopped", || scenario.hooks.is_hanging());
    scenario.hooks.release_hanging();
    run.wait().assert_success();
    scenario.assert_migrated();
    scenario.rollback().run().assert_exit_code(4);
}
