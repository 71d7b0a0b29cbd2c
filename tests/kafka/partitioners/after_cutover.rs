//! `status` and `finish` check where producers write after the cutover.

use serde_json::Value;

use super::*;
use crate::support::{build_command, for_each_case};

fn get_placement(scenario: &Scenario) -> Value {
    scenario.build_json_command("status").run().assert_success().json["placement"].take()
}

/// Does what `status` prints: finishes the migration, then applies the printed plan.
fn apply_printed_repair(scenario: &mut Scenario, topic: &str) {
    let output_text = scenario.build_text_command("status").run().assert_success().stdout;
    let repair_plan = &output_text[output_text.find("\ntopic = ").expect("status prints a plan") + 1..];
    assert_eq!(get_placement(scenario)["repair_plan"].as_str().unwrap().trim_end(), repair_plan.trim_end());
    assert!(count_split_keys(&scenario.kafka, topic) > 0);

    scenario.set_plan_key("accept", "keys-misplaced");
    scenario.finish().run().assert_success();
    let run_repair = |arguments: &[&str]| {
        build_command(arguments).with_file("repair.toml", repair_plan).with_json_output().run().assert_success()
    };
    run_repair(&["apply", "repair.toml", "--yes"]).assert_state("cut-over");
}

for_strategies!(wrong_assumption_is_found_and_the_printed_plan_repairs_it: keep; long: copy);
fn wrong_assumption_is_found_and_the_printed_plan_repairs_it(strategy: Strategy) {
    let mut scenario = prepare_scenario(strategy, (8, 12), &[]);
    let (kafka, topic) = (scenario.kafka.clone(), scenario.target.clone());
    write_keys(&kafka, &scenario.source, 0, MURMUR2_UNSIGNED);
    scenario.apply().run().assert_success();
    write_keys(&kafka, &topic, 1, MURMUR2_UNSIGNED);

    let placement = get_placement(&scenario);
    assert_eq!(placement["result"], "misplaced");
    assert_eq!(placement["misplaced_keys"], count_split_keys(&kafka, &topic));
    let topics_before = scenario.list_topics();
    scenario.finish().run().assert_exit_code(4).assert_error_contains("keys-misplaced");
    assert_eq!(scenario.list_topics(), topics_before);

    apply_printed_repair(&mut scenario, &topic);
    write_keys(&kafka, &topic, 2, MURMUR2_UNSIGNED);
    assert_keys_in_order(&kafka, &topic, 3);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn check_reports_missing_keyed_records_and_then_passes() {
    let scenario = prepare_scenario(Strategy::Keep, (8, 12), &[]);
    write_keys(&scenario.kafka, &scenario.source, 0, MURMUR2);
    scenario.apply().run().assert_success();
    scenario.kafka.produce(&scenario.target, &[Record { key: None, ..Record::new("", "unkeyed") }]);
    assert_eq!(get_placement(&scenario)["result"], "no-keyed-records");
    assert!(scenario.build_text_command("status").run().stdout.contains("no keyed record"));
    assert!(
        scenario
            .finish()
            .args(["--dry-run"])
            .run()
            .assert_success()
            .get_codes("notes")
            .contains(&"placement-unchecked")
    );

    write_keys(&scenario.kafka, &scenario.target, 1, MURMUR2);
    let placement = get_placement(&scenario);
    assert!(placement["result"] == "ok" && placement["checked_keys"] == KEY_COUNT, "{placement}");
    scenario.finish().run().assert_success().assert_state("finished");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn modulo_copy_is_checked_against_the_copied_keys() {
    let mut scenario = prepare_scenario(Strategy::Copy, (6, 3), &[]);
    write_keys(&scenario.kafka, &scenario.source, 0, CUSTOM);
    scenario.set_plan_key("partitioner", "modulo");
    scenario.apply().run().assert_success();
    write_keys(&scenario.kafka, &scenario.target, 1, CUSTOM);
    assert_eq!(get_placement(&scenario)["result"], "ok");

    write_keys(&scenario.kafka, &scenario.target, 2, CRC32);
    assert_eq!(get_placement(&scenario)["misplaced_keys"], count_split_keys(&scenario.kafka, &scenario.target));
    scenario.finish().run().assert_exit_code(4).assert_error_contains("keys-misplaced");

    scenario.set_plan_key("hooks.before", "login --password s3cr3t-value");
    let output_text =
        scenario.build_text_command("status").args(["-X", "sasl.password=s3cr3t-value"]).run().assert_success().stdout;
    assert!(output_text.contains("login --password") && !output_text.contains("s3cr3t-value"), "{output_text}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn rollback_that_copied_back_is_checked_on_the_source() {
    let mut scenario = prepare_scenario(Strategy::Copy, (5, 3), &[]);
    let (kafka, source) = (scenario.kafka.clone(), scenario.source.to_string());
    write_keys(&kafka, &source, 0, MURMUR2);
    scenario.apply().run().assert_success();
    write_keys(&kafka, &scenario.target, 1, MURMUR2);
    scenario.set_plan_key("partitioner", "fnv1a");
    scenario.rollback().run().assert_exit_code(4).assert_error_contains("partitioner-differs");
    scenario.unset_plan_key("partitioner");
    scenario.rollback().run().assert_success();
    assert_eq!(get_placement(&scenario)["result"], "no-keyed-records");

    write_keys(&kafka, &source, 2, CRC32);
    scenario.finish().run().assert_exit_code(4).assert_error_contains("keys-misplaced");
    apply_printed_repair(&mut scenario, &source);
    write_keys(&kafka, &source, 3, CRC32);
    assert_keys_in_order(&kafka, &source, 4);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn producer_that_still_uses_the_old_count_is_found_and_repaired() {
    for_each_case([Strategy::Keep, Strategy::Grow], |&strategy| {
        let mut scenario = prepare_scenario(strategy, (3, 5), &[]);
        let (kafka, topic) = (scenario.kafka.clone(), scenario.target.clone());
        write_keys(&kafka, &topic, 0, MURMUR2);
        scenario.apply().run().assert_success();
        write_keys(&kafka, &topic, 1, MURMUR2);
        assert_eq!(get_placement(&scenario)["result"], "ok");

        kafka.produce(&topic, &build_records(0..KEY_COUNT, 2, MURMUR2, 3));
        assert!(get_placement(&scenario)["message"].as_str().unwrap().contains("earlier partition count"));
        apply_printed_repair(&mut scenario, &topic);
        assert_keys_in_order(&kafka, &topic, 3);
    });
}
