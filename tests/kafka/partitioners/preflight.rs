//! The partitioner findings of `plan`, `init` and `inspect` before a migration.

use serde_json::json;

use super::*;
use crate::support::{CommandOutput, build_command, for_each_case, get_time_ms};

fn run_on_topic(scenario: &Scenario, subcommand: &str, flags: &str) -> CommandOutput {
    build_command([subcommand, &scenario.source, "-b", scenario.kafka.bootstrap()])
        .args(flags.split(' '))
        .run()
        .assert_success()
}

fn preview_plan(plan: &str) -> CommandOutput {
    build_command(["plan", "plan.toml"]).with_file("plan.toml", plan).with_json_output().run()
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn compacted_topic_with_ambiguous_sign_handling_requires_a_partitioner() {
    for_each_case([("murmur2-unsigned", MURMUR2_UNSIGNED), ("crc32-masked", CRC32_MASKED)], |&(name, hash)| {
        let mut scenario = prepare_scenario(Strategy::Keep, (8, 12), COMPACTED);
        write_keys(&scenario.kafka, &scenario.source, 0, hash);
        scenario
            .apply()
            .run()
            .assert_exit_code(4)
            .assert_error_contains("partitioner-unknown")
            .assert_error_contains(name);
        let generated = run_on_topic(&scenario, "init", "--partitions 12").stdout;
        assert!(generated.contains(&format!("\n# partitioner = \"{name}\"")) && !generated.contains("\npartitioner"));

        // The candidates agree at another power of two.
        let dry_run_output = preview_plan(&run_on_topic(&scenario, "init", "--partitions 16").stdout).assert_success();
        assert!(!dry_run_output.get_codes("notes").contains(&"partitioner-assumed"));

        scenario.set_plan_key("partitioner", name);
        scenario.apply().run().assert_success();
        write_keys(&scenario.kafka, &scenario.target, 1, hash);
        assert_eq!(count_split_keys(&scenario.kafka, &scenario.target), 0);
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn uncompacted_topic_gets_the_assumption_as_a_note() {
    let scenario = prepare_scenario(Strategy::Keep, (64, 12), &[]);
    write_keys(&scenario.kafka, &scenario.source, 0, MURMUR2);
    let generated = run_on_topic(&scenario, "init", "--partitions 12").stdout;
    for dry_run_output in
        [scenario.build_json_command("plan").run().assert_success(), preview_plan(&generated).assert_success()]
    {
        assert_eq!(dry_run_output.json["warnings"], json!([]));
        assert!(
            dry_run_output.get_field_values("notes", "message").iter().any(|note| note.contains("assumes murmur2,")),
            "{dry_run_output}"
        );
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn named_partitioner_that_the_keys_contradict_blocks_until_accepted() {
    for_each_case(
        [(Strategy::Keep, CUSTOM), (Strategy::Copy, MURMUR2_UNSIGNED), (Strategy::DualRead, CRC32)],
        |&(strategy, hash)| {
            let mut scenario = prepare_scenario(strategy, (12, 8), &[]);
            write_keys(&scenario.kafka, &scenario.source, 0, hash);
            scenario.set_plan_key("partitioner", "murmur2");
            assert_eq!(
                scenario.build_json_command("plan").run().assert_exit_code(4).get_codes("blockers"),
                ["partitioner-differs"]
            );
            scenario.set_plan_key("accept", "partitioner-differs");
            assert_eq!(
                scenario.build_json_command("plan").run().assert_success().get_codes("warnings"),
                ["partitioner-differs"]
            );
        },
    );
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn modulo_is_offered_only_where_it_keeps_each_key_in_one_partition() {
    let scenario = prepare_scenario(Strategy::Keep, (12, 4), &[]);
    write_keys(&scenario.kafka, &scenario.source, 0, CUSTOM);
    let is_offered = |count: u32| {
        let flags = format!("--partitions {count}");
        ["init", "inspect"].map(|subcommand| run_on_topic(&scenario, subcommand, &flags).stdout.contains("\"modulo\""))
    };
    assert_eq!([is_offered(4), is_offered(8)], [[true; 2], [false; 2]]);

    // A round-robin producer writes the same keys to other partitions.
    let round_robin = (0..).zip(build_records(0..KEY_COUNT, 1, CUSTOM, 12));
    let round_robin = round_robin.map(|(index, record)| Record { partition: Some(index % 12), ..record });
    scenario.kafka.produce(&scenario.source, &Vec::from_iter(round_robin));
    assert_eq!(is_offered(4), [false; 2]);
    let mut scenario = scenario;
    scenario.set_plan_key("partitioner", "modulo");
    assert_eq!(scenario.build_json_command("plan").run().assert_exit_code(4).get_codes("blockers"), ["split-keys"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn init_chooses_modulo_for_a_mix_of_known_partitioners() {
    let scenario = prepare_scenario(Strategy::Keep, (12, 4), &[]);
    let records = [build_records(0..100, 0, MURMUR2, 12), build_records(100..200, 0, CRC32, 12)].concat();
    scenario.kafka.produce(&scenario.source, &records);
    let generated = run_on_topic(&scenario, "init", "--partitions 4").stdout;
    assert!(generated.contains("\npartitioner = \"modulo\""), "{generated}");
    preview_plan(&generated).assert_success();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn modulo_blocks_if_the_new_count_does_not_divide_an_earlier_one() {
    let mut scenario = prepare_scenario(Strategy::Keep, (6, 4), &[]);
    write_keys(&scenario.kafka, &scenario.source, 0, MURMUR2);
    scenario.kafka.create_partitions(&scenario.source, 12);
    scenario.set_plan_key("partitioner", "modulo");
    assert_eq!(
        scenario.build_json_command("plan").run().assert_exit_code(4).get_codes("blockers"),
        ["partitioner-differs"]
    );
    scenario.set_plan_key("partitions", 3);
    scenario.build_json_command("plan").run().assert_success();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn split_keys_block_if_their_timestamps_contradict_the_growth() {
    for_each_case([(1000, 0), (-1000, 4)], |&(clock_offset_ms, expected_exit_code)| {
        let scenario = prepare_scenario(Strategy::Keep, (3, 5), &[]);
        let now_ms = get_time_ms();
        let write_at = |timestamp: i64, version, partition_count| {
            let records = build_records(0..KEY_COUNT, version, MURMUR2, partition_count).into_iter();
            let records = Vec::from_iter(records.map(|record| Record { timestamp: Some(timestamp), ..record }));
            scenario.kafka.produce(&scenario.source, &records);
        };
        write_at(now_ms, 0, 3);
        scenario.kafka.create_partitions(&scenario.source, 7);
        write_at(now_ms + clock_offset_ms, 1, 7);
        let dry_run_output = scenario.build_json_command("plan").run().assert_exit_code(expected_exit_code);
        assert!(
            dry_run_output
                .get_codes(if expected_exit_code == 0 { "warnings" } else { "blockers" })
                .contains(&"split-keys")
        );
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn topic_whose_only_key_is_empty_and_hashed_needs_a_named_partitioner() {
    let scenario = prepare_scenario(Strategy::Keep, (5, 12), &[]);
    let records = vec![Record::new("", "x"); 20];
    scenario.kafka.produce_with_config(&[("partitioner", "murmur2")], &scenario.source, &records).unwrap();
    assert_eq!(
        scenario.build_json_command("plan").run().assert_exit_code(4).get_codes("blockers"),
        ["partitioner-unknown"]
    );
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn init_does_not_advise_grow_if_a_copy_would_keep_the_key_order() {
    let scenario = prepare_scenario(Strategy::Grow, (3, 6), &[]);
    assert!(run_on_topic(&scenario, "init", "--partitions 6").stdout.contains("\nstrategy = \"grow\""));
    write_keys(&scenario.kafka, &scenario.source, 0, MURMUR2);
    assert!(run_on_topic(&scenario, "init", "--partitions 6").stdout.contains("\nhistory = \"keep\""));
    assert!(scenario.build_json_command("plan").run().assert_success().get_codes("notes").contains(&"keys-move"));
}
