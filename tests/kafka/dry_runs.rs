//! Read-only commands and rejected commands change no cluster state.

use crate::support::{Scenario, Strategy};

for_strategies!(read_only_and_rejected_commands_change_no_state: keep; long: dual_read, discard, copy, grow);
fn read_only_and_rejected_commands_change_no_state(strategy: Strategy) {
    let mut scenario = Scenario::start(strategy);
    scenario.wait_for_quiescence();
    scenario.assert_unchanged_by(|| {
        let dry_run_output = scenario.build_json_command("plan").run().assert_success();
        assert_eq!(dry_run_output.get_codes("blockers"), [""; 0]);
        scenario.build_text_command("plan").run().assert_success();
        scenario.apply().args(["--dry-run"]).run().assert_success();
        let status = scenario.build_json_command("status").run().assert_success();
        status.assert_state("not-started").assert_writes_blocked(false);

        let unconfirmed = scenario.build_json_command("apply").run();
        assert!(!unconfirmed.assert_error_contains("--yes").status.success());
        // No migration exists, so the exit codes of these commands are irrelevant here.
        scenario.rollback().run();
        scenario.finish().run();
    });

    scenario.set_plan_key("groups.expect", vec!["missing-group"]);
    scenario.assert_unchanged_by(|| {
        let dry_run_output = scenario.build_json_command("plan").run().assert_exit_code(4);
        assert!(dry_run_output.json["blockers"].to_string().contains("missing-group"));
        scenario.apply().run().assert_exit_code(4);
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn history_is_discarded_only_when_confirmed_by_name() {
    let scenario = Scenario::start(Strategy::Discard);
    scenario.wait_for_quiescence();
    let dry_run_output = scenario.build_json_command("plan").run().assert_success();
    let acked_count = scenario.tracker.count_acked_records(&scenario.source);
    assert_eq!(dry_run_output.json["history"]["records"], acked_count);

    let flag = "--confirm-history-loss";
    scenario.assert_unchanged_by(|| {
        for flags in [&["--yes"][..], &["--yes", flag, "another-topic"]] {
            let rejection = scenario.build_json_command("apply").args(flags).run().assert_error_contains(flag);
            assert!(matches!(rejection.status.code(), Some(2 | 4)), "{rejection}");
        }
    });
}

for_strategies!(dry_runs_of_a_migration_in_progress_change_no_state: keep; long: dual_read, copy);
fn dry_runs_of_a_migration_in_progress_change_no_state(strategy: Strategy) {
    let scenario = Scenario::start(strategy);
    let until = ["--until", strategy.list_steps()[2]];
    scenario.apply().args(until).run().assert_success();
    scenario.wait_for_quiescence();
    scenario.assert_unchanged_by(|| {
        scenario.build_json_command("plan").run().assert_success();
        scenario.apply().args(["--dry-run"]).run().assert_success();
        scenario.rollback().args(["--dry-run"]).run().assert_success();
        scenario.build_json_command("report").run().assert_success();
    });

    scenario.apply().run().assert_success();
    scenario.assert_traffic_on(&scenario.target);
    scenario.wait_for_quiescence();
    scenario.assert_unchanged_by(|| {
        scenario.finish().args(["--dry-run"]).run().assert_success();
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn mistyped_topic_is_not_created() {
    let mut scenario = Scenario::start(Strategy::Keep);
    scenario.wait_for_quiescence();
    let mistyped = format!("{}-typo", scenario.source);
    scenario.set_plan_key("topic", mistyped.as_str());
    scenario.assert_unchanged_by(|| {
        for run in [scenario.build_json_command("plan").run(), scenario.apply().run()] {
            assert!(run.assert_exit_code(4).stdout.contains(&mistyped));
        }
        for run in [scenario.build_json_command("status").run(), scenario.rollback().run()] {
            assert!(run.assert_success().json["drift"].to_string().contains("there is no topic"));
        }
    });
}
