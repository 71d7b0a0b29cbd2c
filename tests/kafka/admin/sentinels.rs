//! Negative committed offsets. KafkaJS commits -2 for "earliest", and -1 to leave the position to the client's config.

use super::prepare_scenario;
use super::protocol::{commit_offsets, fetch_offsets};
use crate::support::{Kafka, Scenario, Strategy};

fn create_group(scenario: &Scenario, name: &str, offsets: [i64; 3]) -> String {
    let group = format!("{name}-{}", scenario.source);
    let offsets = (0..).zip(offsets.map(|offset| (offset, String::new()))).collect();
    commit_offsets(&scenario.kafka, &group, &scenario.source, &offsets);
    group
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn group_with_only_sentinels_is_listed_and_blocks_a_discard() {
    let scenario = prepare_scenario(Kafka::shared(), Strategy::Discard, (3, 2));
    let groups = [-1, -2, i64::MIN].map(|sentinel| create_group(&scenario, &format!("at{sentinel}"), [sentinel; 3]));
    let plan = scenario.build_json_command("plan").run().assert_exit_code(4);
    assert_eq!(plan.get_codes("blockers"), ["group-behind"]);
    assert_eq!(plan.get_field_values("groups", "name"), groups);
    for group in &groups {
        let expected = format!("`{group}` has {} unread records", scenario.setup.history_count);
        assert!(plan.get_field_values("blockers", "message")[0].contains(&expected), "{plan}");
    }
}

for_strategies!(sentinel_offsets_are_preserved_on_the_target: keep; long: copy);
fn sentinel_offsets_are_preserved_on_the_target(strategy: Strategy) {
    let scenario = prepare_scenario(Kafka::shared(), strategy, (3, 2));
    let (kafka, high_watermarks) = (&scenario.kafka, scenario.kafka.get_high_watermarks(&scenario.source));
    let earliest = create_group(&scenario, "earliest", [-2; 3]);
    let unset = create_group(&scenario, "unset", [-1; 3]);
    let partial = create_group(&scenario, "partial", [-2, high_watermarks[&1], high_watermarks[&2]]);
    let explicit = create_group(&scenario, "explicit", [0, high_watermarks[&1], high_watermarks[&2]]);
    scenario.apply().run().assert_success();

    assert_eq!(kafka.get_committed_offsets(&earliest, &scenario.target), kafka.get_log_start_offsets(&scenario.target));
    assert_eq!(
        kafka.get_committed_offsets(&partial, &scenario.target),
        kafka.get_committed_offsets(&explicit, &scenario.target)
    );
    assert_eq!(fetch_offsets(kafka, &unset, &scenario.target), [].into(), "`auto.offset.reset` must still decide");
}
