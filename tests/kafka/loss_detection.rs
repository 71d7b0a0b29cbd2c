//! Verifies the test harness: it must detect the records that a migration without offsets loses.

use crate::support::{Client, GroupKind, Hook, Setup, Strategy};

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn recreation_without_committed_offsets_is_reported_as_record_loss() {
    let mut setup = Setup::new(Strategy::Discard);
    setup.producer = Client::Java;
    setup.groups = vec![GroupKind::AllTopics, GroupKind::FirstTopicOnly(Client::Java)];
    let scenario = setup.start();
    let (apps, topic) = (&scenario.apps, [scenario.source.to_string()]);
    scenario.stop_producer_and_drain();
    for group in apps.groups.keys() {
        scenario.tracker.get_group_stats(group).assert_exactly_once_in_order();
    }

    apps.apply_hook(Hook::StopConsumers, &topic);
    scenario.kafka.delete_topic(&scenario.source);
    scenario.kafka.create_topic(&scenario.source, 2, &[]);
    apps.apply_hook(Hook::StartProducers, &topic);
    scenario.wait_for_writes(&scenario.source);
    apps.apply_hook(Hook::StartConsumers, &topic);
    scenario.assert_traffic_on(&scenario.source);

    for group in apps.groups.keys() {
        let lost = scenario.tracker.get_group_stats(group).lost;
        assert!(lost.len() >= 12, "{group} skipped only {lost:?}");
    }
}
