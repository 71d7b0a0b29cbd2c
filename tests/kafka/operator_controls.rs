//! The operator's controls: manual steps, `--until`, `status` and `finish`.

use std::net::TcpListener;
use std::time::Instant;

use crate::support::{Hook, Record, Scenario, Setup, Strategy, build_command, wait_until};

fn start_without_hooks(strategy: Strategy) -> Scenario {
    let mut scenario = Scenario::start(strategy);
    scenario.unset_plan_key("hooks");
    scenario
}

for_strategies!(manual_steps_wait_for_the_operator: keep; long: dual_read, discard, copy, grow);
fn manual_steps_wait_for_the_operator(strategy: Strategy) {
    let scenario = start_without_hooks(strategy);
    let manual_steps = match strategy {
        Strategy::DualRead => vec![
            ("read-both", Hook::StartConsumers),
            ("switch-producers", Hook::StartProducers),
            ("read-new", Hook::StartConsumers),
        ],
        _ => vec![
            ("stop-producers", Hook::StopProducers),
            ("stop-consumers", Hook::StopConsumers),
            ("start-producers", Hook::StartProducers),
            ("start-consumers", Hook::StartConsumers),
        ],
    };
    let apply = || scenario.apply().args(["--manual"]);
    let mut run = apply().run();
    for (step, hook) in manual_steps {
        let waiting = run.assert_exit_code(3);
        assert!(waiting.stdout.contains(&format!("--done {step}")));
        let status = scenario.build_json_command("status").run().assert_success().assert_state("waiting");
        assert_eq!(status.json["step"], step);
        // Running `apply` again without `--done` does not complete the step.
        apply().run().assert_exit_code(3);

        let mut topics = vec![scenario.target.clone()];
        if step == "read-both" {
            topics.insert(0, scenario.source.to_string());
        }
        scenario.apps.apply_hook(hook, &topics);
        run = apply().args(["--done", step]).run();
    }
    run.assert_success().assert_state(strategy.end_state());
    scenario.assert_migrated();
}

for_strategies!(unattended_manual_step_in_the_pause_is_rejected: discard; long: copy);
fn unattended_manual_step_in_the_pause_is_rejected(strategy: Strategy) {
    let mut scenario = Scenario::start(strategy);
    scenario.unset_plan_key("hooks.stop_consumers");
    scenario.wait_for_quiescence();
    scenario.assert_unchanged_by(|| {
        scenario.apply().run().assert_exit_code(4).assert_error_contains("--manual");
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn done_flag_is_verified_against_the_cluster() {
    let mut scenario = Scenario::start(Strategy::Discard);
    scenario.unset_plan_key("hooks.stop_consumers");
    let start_time = Instant::now();
    scenario.apply().args(["--manual"]).run().assert_exit_code(3);
    scenario.set_plan_key("limits.max_pause", format!("{}s", start_time.elapsed().as_secs() + 15));
    let false_done_flags = ["--manual", "--done", "stop-consumers"];
    let failed = scenario.apply().args(false_done_flags).run().assert_exit_code(1);
    failed.assert_error_contains(scenario.group_id());
    scenario.assert_records_complete(&{
        scenario.stop_producer_and_drain();
        scenario.kafka.read_records(&scenario.source)
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn status_reports_blocked_writes_first_and_prints_the_unfence_command() {
    let scenario = Scenario::start(Strategy::Discard);
    let until = ["--until", "drain"];
    scenario.apply().args(until).run().assert_success();
    let write = || {
        let record = [Record::default()];
        scenario.kafka.produce_with_config(&[], &scenario.source, &record)
    };
    assert!(write().is_err(), "the fence must reject an empty record");

    let status = scenario.build_text_command("status").run().assert_success().stdout;
    let first = status.lines().next().unwrap().to_lowercase();
    assert!(first.contains("blocked"), "{status}");
    assert!(status.contains("kafka-configs"), "{status}");
    assert!(status.contains("max.message.bytes=2000000"), "{status}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn migration_spec_cannot_change_after_start() {
    let mut scenario = Scenario::start(Strategy::Discard);
    scenario.apply().crash_at("before:delete").run().assert_crashed();
    scenario.set_plan_key("partitions", 1);
    scenario.assert_only_journal_changed_by(|| {
        scenario
            .apply()
            .run()
            .assert_exit_code(4)
            .assert_error_contains("partitions = 2")
            .assert_error_contains("fence = ");
        let status = scenario.build_json_command("status").run().assert_success().json;
        assert!(status["notes"][0].as_str().unwrap().contains("partitions = 2"), "{status}");
        assert_eq!(status["next"], "cutover apply PLAN");
    });
    scenario.set_plan_key("partitions", scenario.setup.partition_counts.1);
    scenario.apply_and_verify();
}

for_strategies!(finish_deletes_retained_topics_and_is_idempotent: keep; long: dual_read, copy, discard, grow);
fn finish_deletes_retained_topics_and_is_idempotent(strategy: Strategy) {
    let scenario = Scenario::start(strategy);
    let last = *strategy.list_steps().last().unwrap();
    scenario.apply().args(["--until", last]).run().assert_success();
    let topics = scenario.list_topics();
    scenario.finish().run().assert_exit_code(4);
    scenario.apply().run().assert_success();
    if strategy == Strategy::DualRead {
        let unconfirmed = scenario.build_json_command("finish").args(["--yes"]).run();
        unconfirmed.assert_error_contains("--confirm-history-loss");
    }
    if strategy.end_state() == "cut-over" {
        assert!(scenario.list_topics().len() > 1, "{topics:?} were not kept");
    }

    scenario.finish().run().assert_success().assert_state("finished");
    scenario.assert_only_topic(&scenario.target);
    scenario.assert_topic_active(&scenario.target, scenario.setup.partition_counts.1);
    scenario.wait_for_quiescence();
    scenario.assert_groups_consumed_all(0);
    scenario.assert_only_journal_changed_by(|| {
        scenario.apply().run().assert_success().assert_state("finished");
        scenario.finish().run().assert_success().assert_state("finished");
        scenario.rollback().run().assert_exit_code(4);
    });
}

for_strategies!(killed_finish_resumes: keep; long: dual_read, copy);
fn killed_finish_resumes(strategy: Strategy) {
    let scenario = Scenario::start(strategy);
    scenario.apply().run().assert_success();
    scenario.finish().crash_at("before:#1").run().assert_crashed();
    scenario.finish().crash_at("after:#1").run().assert_crashed();
    scenario.finish().run().assert_success().assert_state("finished");
    scenario.assert_only_topic(&scenario.target);
    scenario.assert_traffic_on(&scenario.target);
    scenario.assert_groups_consumed_all(0);
}

for_strategies!(finish_retains_a_source_with_records_past_its_final_end_offsets: dual_read; long: copy);
fn finish_retains_a_source_with_records_past_its_final_end_offsets(strategy: Strategy) {
    let scenario = Scenario::start(strategy);
    scenario.apply().run().assert_success();
    crate::external_changes::write_after_final_end_offsets(&scenario);
    scenario.finish().run().assert_exit_code(4);
    assert!(scenario.kafka.topic_exists(&scenario.source));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn until_a_completed_step_is_rejected() {
    let scenario = Scenario::start(Strategy::Discard);
    scenario.apply().crash_at("before:stop-consumers").run().assert_crashed();
    let rejection =
        scenario.apply().args(["--until", "drain"]).run().assert_exit_code(4).assert_error_contains("past-until");
    // The error must state that writes are still blocked.
    rejection.assert_error_contains("WRITES ARE BLOCKED");
    assert_eq!(scenario.kafka.get_partition_count(&scenario.source), Some(scenario.setup.partition_counts.0));
    scenario.apply_and_verify();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn every_command_matches_a_plan_to_the_same_finished_migration() {
    let mut scenario = Scenario::start(Strategy::Discard);
    scenario.apply_and_verify();
    scenario.apps.apply_hook(Hook::StopConsumers, &[]);
    scenario.set_plan_key("fence", "none");
    scenario.kafka.create_partitions(&scenario.source, 5);
    scenario.assert_only_journal_changed_by(|| {
        let repeated = scenario.apply().run().assert_success().assert_state("finished");
        assert!(repeated.json["drift"].to_string().contains("5 partitions"), "{repeated}");
    });
    scenario.set_plan_key("partitions", 1);
    scenario.build_json_command("status").run().assert_success().assert_state("not-started");
    scenario.rollback().run().assert_success().assert_state("not-started");
    scenario.finish().run().assert_exit_code(4).assert_error_contains("not-started");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn report_remains_available_after_a_later_migration() {
    let mut scenario = Scenario::start(Strategy::Grow);
    scenario.apply_and_verify();
    let first = scenario.build_json_command("report").run().assert_success().json;
    let partition_count = scenario.setup.partition_counts.1;
    scenario.set_plan_key("partitions", partition_count + 1);
    scenario.apply().run().assert_success().assert_state("finished");

    scenario.set_plan_key("partitions", partition_count);
    let repeated = scenario.build_json_command("report").run().assert_success().assert_state("finished").json;
    assert_eq!((&repeated["timeline"], &repeated["groups"]), (&first["timeline"], &first["groups"]));
    let status = scenario.build_json_command("status").run().assert_success().assert_state("not-started").json;
    for summary in [&repeated["summary"], &status["summary"]] {
        assert!(summary.to_string().contains("has followed"), "{summary}");
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn unexpected_records_in_staging_require_confirm_history_loss() {
    let mut scenario = Scenario::start(Strategy::Keep);
    scenario.set_plan_key("accept", "broken-seal");
    scenario.apply().args(["--until", "stop-producers"]).run().assert_success();
    let staging = scenario.list_topics().into_iter().find(|topic| topic.contains("staging")).unwrap();
    scenario.kafka.produce(&staging, &[Record::new("unexpected", "unexpected")]);
    scenario.rollback().run().assert_success();
    assert!(scenario.kafka.topic_exists(&staging));
    scenario.finish().run().assert_exit_code(4).assert_error_contains(&format!("records of `{staging}`"));
    scenario.finish().args(["--confirm-history-loss", &scenario.source]).run().assert_success();
    scenario.assert_only_topic(&scenario.source);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn bootstrap_server_on_the_command_line_overrides_the_plan() {
    let mut scenario = Setup::new(Strategy::Keep).prepare();
    let unresponsive_listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    scenario.set_plan_key("cluster.bootstrap_server", unresponsive_listener.local_addr().unwrap().to_string());
    let broker = format!("bootstrap.servers={}", scenario.kafka.bootstrap());
    scenario.build_json_command("status").args(["-X", &broker]).run().assert_success();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn recreated_source_has_the_source_config() {
    let mut setup = Setup::new(Strategy::Discard);
    // The fence has this value too, so it does not show as a difference.
    setup.config.push(("compression.type", "gzip"));
    let mut scenario = setup.start();
    scenario.set_plan_key("target.config", toml::toml! { "compression.type" = "zstd" });
    scenario.apply().args(["--until", "create"]).run().assert_success();
    scenario.rollback().run().assert_success();
    scenario.assert_topic_active(&scenario.source, scenario.setup.partition_counts.0);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn flags_override_the_environment_and_appear_in_the_printed_command() {
    let mut scenario = Scenario::start(Strategy::Discard);
    let broker = scenario.kafka.bootstrap().to_owned();
    let unresponsive_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let unresponsive_address = unresponsive_listener.local_addr().unwrap().to_string();
    scenario.set_plan_key("cluster.bootstrap_server", &*unresponsive_address);
    let command_with_override =
        scenario.build_text_command("plan").args(["-X", &format!("bootstrap.servers={broker}")]);
    let dry_run_output = command_with_override
        .env("CUTOVER_BOOTSTRAP_SERVER", &unresponsive_address)
        .env("CUTOVER_COMMAND_CONFIG", "")
        .run();
    assert!(dry_run_output.assert_success().stdout.contains(&format!("on {broker} (cluster ")));

    let stopped = scenario.apply().args(["-b", &broker, "--until", "drain"]).run().assert_success();
    let undo = shlex::split(stopped.json["undo"].as_str().unwrap()).unwrap();
    build_command(&undo[1..]).args(["--yes"]).with_json_output().run().assert_success().assert_state("rolled-back");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn fence_missing_from_the_journal_is_reported_as_drift() {
    let mut scenario = Scenario::start(Strategy::Discard);
    let reports_fence = |scenario: &Scenario, subcommand| {
        scenario.build_json_command(subcommand).run().json["drift"].to_string().contains("FAIL")
    };
    assert!(!reports_fence(&scenario, "status"));
    scenario.apply().args(["--until", "drain"]).run().assert_success();
    scenario.set_plan_key("cluster.prefix", format!("{}-other", scenario.journal));
    assert!(reports_fence(&scenario, "status") && reports_fence(&scenario, "rollback"));

    scenario.set_plan_key("cluster.prefix", scenario.journal.clone());
    scenario.apply_and_verify();
    scenario.stop_producer_and_drain();
    assert!(!reports_fence(&scenario, "status"));
    scenario.kafka.replace_topic_config(&scenario.source, &[("max.message.bytes", "78"), ("compression.type", "gzip")]);
    wait_until("status shows the late fence", || reports_fence(&scenario, "status"));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn config_change_after_dual_read_creates_the_target_is_rejected() {
    let mut scenario = Scenario::start(Strategy::DualRead);
    scenario.apply().args(["--until", "read-both"]).run().assert_success();
    scenario.set_plan_key("target.config", toml::toml! { "retention.ms" = 1234567 });
    scenario.apply().run().assert_exit_code(4).assert_error_contains("target-made");
    scenario.unset_plan_key("target");
    scenario.kafka.replace_topic_config(&scenario.source, &[("retention.ms", "1234567")]);
    scenario.apply().run().assert_exit_code(4).assert_error_contains("settings-changed");
    scenario.rollback().run().assert_success();
    assert!(scenario.hooks.get_calls().is_empty());
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn finish_accepts_a_partitioner_added_after_the_cutover() {
    for (partitioner, expected_state) in [("crc32", "finished"), ("fnv1a", "not-started")] {
        let mut scenario = Scenario::start(Strategy::Keep);
        scenario.apply_and_verify();
        scenario.set_plan_key("partitioner", partitioner);
        scenario.finish().run().assert_success().assert_state("finished");
        scenario.build_json_command("status").run().assert_success().assert_state(expected_state);
    }
}

mod long {
    use super::*;

    for_strategies!(until_stops_before_each_step);
    fn until_stops_before_each_step(strategy: Strategy) {
        let scenario = Scenario::start(strategy);
        let (kafka, (old, new)) = (&scenario.kafka, scenario.setup.partition_counts);
        for (step_index, step) in strategy.list_steps().into_iter().enumerate() {
            let stopped = scenario.apply().args(["--until", step]).run().assert_success();
            assert_eq!(stopped.json["step"], step);
            assert_eq!(stopped.stderr.contains("resuming an earlier run"), step_index > 1, "{stopped}");
            let partitions = kafka.get_partition_count(&scenario.source);
            match step {
                "stop-producers" | "switch-producers" => scenario.wait_for_writes(&scenario.source),
                "delete" | "add-partitions" => assert_eq!(partitions, Some(old)),
                "create" => scenario.wait_for_source_deletion(),
                "open" => assert_eq!(kafka.get_partition_count(&scenario.target), Some(new)),
                _ => {}
            }
        }
        scenario.apply_and_verify();
    }
}
