//! The string that a group commits along with each offset.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};

use super::prepare_scenario;
use super::protocol::{StoredOffsets, commit_offsets, fetch_offsets};
use crate::support::{Kafka, Scenario, Strategy, wait_until};

/// Characters that a C string, JSON or a shell would alter.
const SPECIAL_CHARACTERS: &str = "nul\0 \"quoted\" \\ é🦀\n";

/// Commits the end of every partition of `topic`.
fn commit_at_end(scenario: &Scenario, group: &str, topic: &str, get_metadata: impl Fn(i32) -> String) -> StoredOffsets {
    let high_watermarks = scenario.kafka.get_high_watermarks(topic).into_iter();
    let offsets = high_watermarks.map(|(partition, end)| (partition, (end, get_metadata(partition)))).collect();
    commit_offsets(&scenario.kafka, group, topic, &offsets);
    offsets
}

fn fetch_metadata(scenario: &Scenario, group: &str, topic: &str) -> Vec<String> {
    fetch_offsets(&scenario.kafka, group, topic).into_values().map(|(_, metadata)| metadata).collect()
}

for_strategies!(commit_metadata_is_preserved_unless_merged_partitions_differ: keep; long: discard, copy);
fn commit_metadata_is_preserved_unless_merged_partitions_differ(strategy: Strategy) {
    let scenario = prepare_scenario(Kafka::shared(), strategy, (4, 2));
    let [uniform, mixed] = ["uniform", "mixed"].map(|name| format!("{name}-{}", scenario.source));
    commit_at_end(&scenario, &uniform, &scenario.source, |_| SPECIAL_CHARACTERS.into());
    // Partitions 0 and 2 merge, and so do 1 and 3.
    commit_at_end(&scenario, &mixed, &scenario.source, |partition| {
        ["even", "one", "even", "three"][partition as usize].into()
    });

    let plan = scenario.build_json_command("plan").run().assert_success();
    assert!(plan.get_codes("notes").contains(&"commit-metadata"), "{plan}");
    assert!(plan.get_codes("warnings").contains(&"commit-metadata-dropped"), "{plan}");
    // The process that writes the metadata has only the journal to read it from.
    scenario.apply().crash_at("after:stop-consumers").run().assert_crashed();
    scenario.apply().crash_at("before:set-offsets").run().assert_crashed();
    scenario.apply().run().assert_success();
    assert_eq!(fetch_metadata(&scenario, &uniform, &scenario.target), [SPECIAL_CHARACTERS, SPECIAL_CHARACTERS]);
    assert_eq!(fetch_metadata(&scenario, &mixed, &scenario.target), ["even", ""]);
    let notes = scenario.build_json_command("report").run().assert_success().json["notes"].to_string();
    assert!(notes.contains(&format!("`{uniform}` is kept")), "{notes}");
    assert!(notes.contains(&format!("`{mixed}` (source partition 1, 3) is dropped")), "{notes}");
}

for_strategies!(rollback_restores_the_metadata_of_each_partition: keep; long: dual_read, discard, copy);
fn rollback_restores_the_metadata_of_each_partition(strategy: Strategy) {
    let scenario = prepare_scenario(Kafka::shared(), strategy, (3, 2));
    let group = format!("group-{}", scenario.source);
    commit_at_end(&scenario, &group, &scenario.source, |partition| format!("{SPECIAL_CHARACTERS}{partition}"));
    let before = fetch_metadata(&scenario, &group, &scenario.source);
    let until = if strategy.has_new_name() { &[][..] } else { &["--until", "open"] };
    scenario.apply().args(until).run().assert_success();
    scenario.rollback().run().assert_success().assert_state("rolled-back");
    assert_eq!(fetch_metadata(&scenario, &group, &scenario.source), before);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn rollback_takes_commit_metadata_of_translated_offsets_from_the_target() {
    let scenario = prepare_scenario(Kafka::shared(), Strategy::Copy, (3, 2));
    let group = format!("group-{}", scenario.source);
    let before = commit_at_end(&scenario, &group, &scenario.source, |_| "old".into());
    scenario.apply().run().assert_success();
    scenario.produce_keys(&scenario.target, ["key".to_owned()]);
    commit_at_end(&scenario, &group, &scenario.target, |_| "new".into());
    scenario.rollback().run().assert_success();

    let after = fetch_offsets(&scenario.kafka, &group, &scenario.source);
    let mut changed = after.iter().filter(|(partition, stored)| before[partition] != **stored);
    let (partition, stored) = changed.next().unwrap();
    assert_eq!((stored, changed.next()), (&(before[partition].0 + 1, "new".into()), None));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn running_group_gets_commit_metadata_in_a_transaction() {
    let scenario = prepare_scenario(Kafka::shared(), Strategy::Keep, (3, 2));
    let (group, other) = (format!("group-{}", scenario.source), scenario.kafka.create_unique_topic("other", 1, &[]));
    commit_at_end(&scenario, &group, &scenario.source, |_| SPECIAL_CHARACTERS.into());
    let member: BaseConsumer = scenario.kafka.client_config().set("group.id", &group).create().unwrap();
    member.subscribe(&[&other]).unwrap();
    wait_until("the member has joined", || {
        member.poll(Duration::ZERO).is_none() && member.assignment().unwrap().count() > 0
    });
    scenario.apply().run().assert_success();
    assert_eq!(fetch_metadata(&scenario, &group, &scenario.target), [SPECIAL_CHARACTERS, SPECIAL_CHARACTERS]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn metadata_that_exceeds_a_journal_record_is_kept() {
    let scenario = prepare_scenario(Kafka::shared(), Strategy::Discard, (48, 2));
    // JSON writes each of these as six bytes: 1.2 MB in all.
    let (group, max_length_metadata) = (format!("group-{}", scenario.source), "\u{1}".repeat(4096));
    commit_at_end(&scenario, &group, &scenario.source, |_| max_length_metadata.clone());
    scenario.apply().run().assert_success();
    assert!(fetch_metadata(&scenario, &group, &scenario.target) == [&*max_length_metadata, &*max_length_metadata]);
}
