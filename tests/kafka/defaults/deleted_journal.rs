//! The journal is deleted while staging is the only copy of the topic.

use crate::inspection::build_order_records;
use crate::support::{Record, Scenario, Setup, Strategy, build_command};

fn prepare_scenario() -> Scenario {
    let mut scenario = Setup { groups: Vec::new(), history_count: 0, ..Setup::new(Strategy::Keep) }.prepare();
    scenario.disable_hooks();
    scenario.kafka.produce(&scenario.source, &build_order_records(0..200));
    scenario
}

fn find_staging(scenario: &Scenario) -> String {
    scenario.list_topics().into_iter().find(|name| name.contains(".staging.")).expect("staging exists")
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn deletion_during_restore_is_an_error_and_the_printed_plan_restores_the_topic() {
    let mut scenario = prepare_scenario();
    let kafka = scenario.kafka.clone();
    let running = scenario.apply().spawn_frozen_at("before:restore");
    kafka.delete_topic(&scenario.journal);
    let failure = running.resume().wait().assert_exit_code(1).assert_error_contains("journal-deleted");
    let staging = find_staging(&scenario);
    failure
        .assert_error_contains(&staging)
        .assert_error_contains("WRITES ARE BLOCKED")
        .assert_error_contains("retention.ms=21600000");

    let status = scenario.build_json_command("status").run().assert_success().assert_state("orphaned");
    assert_eq!(status.json["orphaned_topic"]["name"], staging);
    let overview = build_command(["status", "--prefix", &scenario.journal, "-b", kafka.bootstrap()])
        .with_json_output()
        .run()
        .assert_success();
    assert_eq!(overview.json["orphaned_topics"], serde_json::json!([staging]));
    let dry_run_output = scenario.build_json_command("plan").run().assert_exit_code(4);
    assert_eq!(dry_run_output.get_codes("blockers"), ["orphaned-staging"]);
    assert!(
        dry_run_output.stdout.contains("unfinished restore")
            && dry_run_output.stdout.contains(&format!("keep `{staging}`"))
    );

    // The procedure in docs/journal.md.
    kafka.delete_topic(&staging.replace(".staging.", ".canary."));
    kafka.delete_topic(&scenario.source);
    assert!(scenario.build_json_command("plan").run().assert_exit_code(4).stdout.contains("THE ONLY COPY"));
    let expected = kafka.read_records(&staging);
    assert_eq!(expected.len(), 200);
    let restore_plan: toml::Table = status.json["orphaned_topic"]["restore_plan"].as_str().unwrap().parse().unwrap();
    scenario.unset_plan_key("history");
    restore_plan.into_iter().for_each(|(key, value)| scenario.set_plan_key(&key, value));
    scenario.apply().run().assert_success();
    scenario.finish().run().assert_success();
    assert_eq!(kafka.read_records(&scenario.source), expected);
    scenario.assert_only_topic(&scenario.source);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn journal_that_is_deleted_and_created_again_stops_the_run() {
    let scenario = prepare_scenario();
    let running = scenario.apply().spawn_frozen_at("before:delete");
    scenario.kafka.delete_topic(&scenario.journal);
    scenario.kafka.create_topic(&scenario.journal, 1, &[("retention.ms", "-1")]);
    running
        .resume()
        .wait()
        .assert_exit_code(1)
        .assert_error_contains("journal-deleted")
        .assert_error_contains("max.message.bytes=2000000");
    assert_eq!(scenario.kafka.get_partition_count(&scenario.source), Some(scenario.setup.partition_counts.0));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn orphaned_staging_of_release_0_2_is_found() {
    let scenario = prepare_scenario();
    let staging = format!("{}.staging.{}", scenario.journal, scenario.source);
    scenario.kafka.create_topic(&staging, 2, &[]);
    scenario.kafka.produce(&staging, &[Record::new("key", "value")]);
    scenario
        .apply()
        .run()
        .assert_exit_code(4)
        .assert_error_contains("orphaned-staging")
        .assert_error_contains(&staging);
}
