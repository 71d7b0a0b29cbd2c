//! `apply` performs the migration's requests on scratch topics before it runs a hook.

use super::{PLAIN, prepare_scenario, start_scenario};
use crate::support::service::{APACHE_KAFKA, CONFLUENT_CLOUD, Profile, REDPANDA, Service};
use crate::support::{Scenario, Strategy, for_each_case};

fn count_rehearsal_creates(service: &Service, scenario: &Scenario) -> usize {
    let prefix = format!("{}.rehearsal.", scenario.journal);
    let requests = service.list_config_requests();
    requests.iter().filter(|request| request.is_create && request.topic.starts_with(&prefix)).count()
}

#[track_caller]
fn assert_not_started(scenario: &Scenario) {
    assert_eq!(scenario.hooks.get_calls(), []);
    scenario.assert_only_topic(&scenario.source);
    assert!(scenario.matches_topic_spec(&scenario.source, scenario.setup.partition_counts.0));
    scenario.build_json_command("status").run().assert_success().assert_state("not-started");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn failed_rehearsal_runs_no_hook_and_leaves_no_topic() {
    let cases = [
        (Profile { allows_override_deletion: false, ..APACHE_KAFKA }, "rehearsal-failed"),
        (Profile { unenforced_keys: &["compression.type", "max.message.bytes"], ..APACHE_KAFKA }, "fence-refused"),
    ];
    for_each_case(cases, |&(profile, expected_code)| {
        // `open` must delete the `retention.ms` override of the copy.
        let (_, mut scenario) = start_scenario(profile, Strategy::Keep, &[("max.message.bytes", "2000000")]);
        // The canary also needs `max.message.bytes`, and would fail first.
        scenario.set_plan_key("accept", "no-canary");
        scenario.build_json_command("plan").run().assert_success();
        scenario.apply().run().assert_exit_code(4).assert_error_contains(expected_code);
        assert_not_started(&scenario);
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn dry_run_changes_nothing_and_mentions_the_rehearsal() {
    let service = Service::start(CONFLUENT_CLOUD);
    let scenario = prepare_scenario(&service, Strategy::Keep, PLAIN);
    scenario.assert_unchanged_by(|| {
        let dry_run = scenario.build_json_command("plan").run().assert_success();
        assert!(dry_run.get_codes("notes").contains(&"rehearsal"), "{dry_run}");
    });
    let mut requests = service.list_config_requests();
    requests.retain(|request| request.topic.contains(&*scenario.source));
    assert_eq!(requests.len(), 1, "expected only the request that created the source: {requests:#?}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn apply_rehearses_until_an_application_has_been_stopped() {
    let (service, scenario) = start_scenario(APACHE_KAFKA, Strategy::Keep, PLAIN);
    let create_counts = ["stop-producers", "fence", "delete"].map(|step| {
        scenario.apply().args(["--until", step]).run().assert_success();
        count_rehearsal_creates(&service, &scenario)
    });
    let [first, second, third] = create_counts;
    assert!(first > 0 && second > first && third == second, "{create_counts:?}");
    scenario.apply_and_verify();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn scratch_topic_of_a_killed_rehearsal_is_deleted_by_the_next_command() {
    let (_, scenario) = start_scenario(CONFLUENT_CLOUD, Strategy::Discard, PLAIN);
    let crash_rehearsal = || {
        scenario.apply().crash_at("rehearsing:created").run().assert_crashed();
        scenario.kafka.wait_for_metadata_propagation();
        assert!(scenario.list_topics().iter().any(|topic| topic.contains(".rehearsal.")));
    };
    crash_rehearsal();
    scenario.rollback().run().assert_success().assert_state("rolled-back");
    scenario.assert_only_topic(&scenario.source);

    crash_rehearsal();
    scenario.apply_and_verify();
    scenario.assert_only_topic(&scenario.source);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn final_config_that_the_cluster_drops_or_clamps_blocks_unless_accepted() {
    const CLAMPS: &[(&str, i64)] = &[("retention.ms", 21_600_000)];
    let cases = [
        (REDPANDA, "segment.jitter.ms", "1234"),
        (Profile { create_clamps: CLAMPS, alter_clamps: CLAMPS, ..APACHE_KAFKA }, "retention.ms", "86400000"),
    ];
    for_each_case(cases, |&(profile, key, value)| {
        let (_, mut scenario) = start_scenario(profile, Strategy::Keep, PLAIN);
        scenario.set_plan_key("target.config", toml::Table::from_iter([(key.into(), value.into())]));
        scenario.apply().run().assert_exit_code(4).assert_error_contains("config-not-kept").assert_error_contains(key);
        assert_not_started(&scenario);

        scenario.set_plan_key("accept", "config-not-kept");
        scenario.apply_and_verify();
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn copy_back_that_the_cluster_would_refuse_blocks_unless_accepted() {
    // A copy back changes the size limit of the source, which the cluster then lowers below the new name's.
    const CLAMPS: &[(&str, i64)] = &[("max.message.bytes", 1_500_000)];
    let (_, mut scenario) = start_scenario(Profile { alter_clamps: CLAMPS, ..APACHE_KAFKA }, Strategy::DualRead, PLAIN);
    scenario.apply().run().assert_exit_code(4).assert_error_code("copy-back-refused");
    assert_not_started(&scenario);

    scenario.set_plan_key("accept", "copy-back-refused");
    scenario.apply_and_verify();
}
