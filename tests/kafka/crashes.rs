//! The runner is killed before and after every step. The module `long` tries a seeded sample
//! of the points, or all of them with `CUTOVER_TEST_WHOLE=1`.

use std::collections::BTreeSet;

use crate::support::{Scenario, Strategy, for_each_case};

fn start_and_crash_at(strategy: Strategy, crash_point: &str) -> Scenario {
    let scenario = Scenario::start(strategy);
    scenario.apply().crash_at(crash_point).run().assert_crashed();
    scenario
}

for_strategies!(apply_completes_after_a_crash_at_every_crash_point: keep, dual_read; long: discard, copy, grow);
fn apply_completes_after_a_crash_at_every_crash_point(strategy: Strategy) {
    let scenario = Scenario::start(strategy);
    for crash_point in strategy.list_crash_points() {
        scenario.apply().crash_at(&crash_point).run().assert_crashed();
    }
    scenario.apply_and_verify();
}

/// Whether a run that stopped at `crash_point` has reached `milestone`.
fn has_reached(strategy: Strategy, crash_point: &str, expected_point: &str) -> bool {
    let crash_points = strategy.list_crash_points();
    let find_index = |expected| crash_points.iter().position(|crash_point| crash_point == expected);
    find_index(expected_point).is_some_and(|expected_point| find_index(crash_point).unwrap() >= expected_point)
}

/// The rows of the rollback table.
#[derive(Clone, Copy, Debug, PartialEq)]
enum RollbackOutcome {
    Reverted,
    CopiedBack,
    RecreatedFromStaging,
    RecreatedEmpty,
    Rejected,
}

fn get_expected_outcome(strategy: Strategy, crash_point: &str) -> RollbackOutcome {
    let has_reached = |expected_point| has_reached(strategy, crash_point, expected_point);
    match strategy {
        Strategy::DualRead if has_reached("after:switch-producers") => RollbackOutcome::CopiedBack,
        Strategy::Copy if has_reached("after:start-producers") => RollbackOutcome::CopiedBack,
        Strategy::Discard | Strategy::Keep if has_reached("after:start-producers") => RollbackOutcome::Rejected,
        Strategy::Grow if has_reached("after:add-partitions") => RollbackOutcome::Rejected,
        Strategy::Discard if has_reached("after:delete") => RollbackOutcome::RecreatedEmpty,
        Strategy::Keep if has_reached("after:delete") => RollbackOutcome::RecreatedFromStaging,
        _ => RollbackOutcome::Reverted,
    }
}

/// A scenario that crashed at `crash_point`, with records on the target if producers have switched.
fn prepare_rollback(strategy: Strategy, crash_point: &str) -> Scenario {
    let scenario = start_and_crash_at(strategy, crash_point);
    wait_for_target_writes(&scenario, crash_point);
    scenario
}

fn wait_for_target_writes(scenario: &Scenario, crash_point: &str) {
    let switch_points = ["after:start-producers", "after:switch-producers"];
    if switch_points.iter().any(|expected_point| has_reached(scenario.setup.strategy, crash_point, expected_point)) {
        scenario.wait_for_writes(&scenario.target);
    }
}

fn assert_rolled_back(scenario: &Scenario, outcome: RollbackOutcome) {
    scenario.assert_source_active();
    scenario.assert_groups_consumed_all(scenario.get_reported_redeliveries());
    if outcome != RollbackOutcome::RecreatedEmpty {
        scenario.assert_records_complete(&scenario.kafka.read_records(&scenario.source));
    }
    match outcome {
        RollbackOutcome::CopiedBack => assert!(scenario.kafka.topic_exists(&scenario.target)),
        RollbackOutcome::RecreatedFromStaging => {}
        _ => scenario.assert_only_topic(&scenario.source),
    }
    delete_retained_topics(scenario);
}

fn delete_retained_topics(scenario: &Scenario) {
    if scenario.list_topics() != BTreeSet::from([scenario.source.to_string()]) {
        // The source has all records of the retained topic, so no history is lost.
        scenario.build_json_command("finish").args(["--yes"]).run().assert_success();
        scenario.assert_only_topic(&scenario.source);
    }
}

fn assert_rollback_from(strategy: Strategy, crash_point: &str) {
    assert_rollback_outcome(&start_and_crash_at(strategy, crash_point), crash_point);
}

/// Rolls back a scenario that crashed at `point`, and checks the outcome against the rollback table.
pub fn assert_rollback_outcome(scenario: &Scenario, crash_point: &str) {
    let strategy = scenario.setup.strategy;
    wait_for_target_writes(scenario, crash_point);
    let hooks_before = scenario.hooks.get_calls().len();
    let rollback = scenario.rollback().run();
    let hooks = scenario.hooks.get_calls().split_off(hooks_before);

    // With only the intent journalled, producers may have been restarted or not.
    let is_in_doubt = crash_point == "before:start-producers" && !strategy.has_new_name();
    if get_expected_outcome(strategy, crash_point) == RollbackOutcome::Rejected
        || (is_in_doubt && !rollback.status.success())
    {
        let reverse_plan_line = format!("partitions = {}", scenario.setup.partition_counts.0);
        rollback.assert_exit_code(4).assert_error_contains(&reverse_plan_line);
        assert_eq!(hooks, [], "a rejected rollback ran a hook");
        scenario.apply_and_verify();
    } else {
        let rollback = rollback.assert_success();
        rollback.assert_state("rolled-back").assert_writes_blocked(false);
        assert!(hooks.iter().all(|call| call.direction == "rollback"));
        assert_rolled_back(scenario, get_expected_outcome(strategy, crash_point));
    }
}

/// The last crash point of each rollback outcome.
fn select_point_per_outcome(strategy: Strategy) -> Vec<String> {
    let mut crash_points = strategy.list_crash_points();
    crash_points.retain(|crash_point| crash_point != "before:start-producers");
    crash_points.reverse();
    crash_points.dedup_by_key(|crash_point| get_expected_outcome(strategy, crash_point));
    crash_points
}

for_strategies!(rollback_outcome_matches_the_documented_table: keep; long: dual_read, discard, copy, grow);
fn rollback_outcome_matches_the_documented_table(strategy: Strategy) {
    for_each_case(select_point_per_outcome(strategy), |crash_point| assert_rollback_from(strategy, crash_point));
}

fn select_reversible_points(strategy: Strategy) -> Vec<String> {
    let mut crash_points = select_point_per_outcome(strategy);
    crash_points.retain(|crash_point| get_expected_outcome(strategy, crash_point) != RollbackOutcome::Rejected);
    crash_points
}

/// In step order.
pub fn list_points_reversible_without_copy_back(strategy: Strategy) -> Vec<String> {
    let crash_points = select_reversible_points(strategy).into_iter().rev();
    crash_points
        .filter(|crash_point| get_expected_outcome(strategy, crash_point) != RollbackOutcome::CopiedBack)
        .collect()
}

for_strategies!(completed_cutover_to_a_new_topic_rolls_back: copy; long: dual_read);
fn completed_cutover_to_a_new_topic_rolls_back(strategy: Strategy) {
    let scenario = Scenario::start(strategy);
    scenario.apply().run().assert_success();
    scenario.assert_traffic_on(&scenario.target);
    scenario.rollback().run().assert_success().assert_state("rolled-back");
    assert_rolled_back(&scenario, RollbackOutcome::CopiedBack);
}

mod long {
    use super::*;
    use crate::support::{Rng, get_seed};

    fn sample_points(strategy: Strategy, stream_name: &str) -> Vec<String> {
        Rng::new(get_seed(), &format!("{stream_name} {strategy:?}")).choose_multiple(strategy.list_crash_points(), 3)
    }

    for_strategies!(apply_resumes);
    fn apply_resumes(strategy: Strategy) {
        for_each_case(sample_points(strategy, "resume"), |crash_point| {
            let scenario = start_and_crash_at(strategy, crash_point);
            let status = scenario.build_json_command("status").run().assert_success();
            assert_eq!(status.json["step"], crash_point.split_once(':').unwrap().1);
            let unblock_point = "after:start-producers";
            if strategy != Strategy::DualRead && has_reached(strategy, crash_point, "after:stop-producers") {
                // At this crash point the journal does not record whether the hook has returned.
                if crash_point != unblock_point {
                    status.assert_writes_blocked(!has_reached(strategy, crash_point, unblock_point));
                }
            } else if crash_point != "before:stop-producers" {
                status.assert_writes_blocked(false);
            }
            scenario.apply_and_verify();
        });
    }

    for_strategies!(rollback_succeeds_from_sampled_points);
    fn rollback_succeeds_from_sampled_points(strategy: Strategy) {
        for_each_case(sample_points(strategy, "rollback"), |crash_point| assert_rollback_from(strategy, crash_point));
    }

    for_strategies!(killed_rollback_resumes);
    fn killed_rollback_resumes(strategy: Strategy) {
        for_each_case(select_reversible_points(strategy), |crash_point| {
            let scenario = prepare_rollback(strategy, crash_point);
            scenario.rollback().crash_at("before:#1").run().assert_crashed();
            let status = scenario.build_json_command("status").run().assert_success();
            status.assert_state("rolling-back");
            scenario.apply().run().assert_exit_code(4).assert_error_contains("rollback");

            // Each pair of runs dies after one step's action, then before the next step's.
            let mut crash_points = ["after:#1", "before:#2"].into_iter().cycle().take(80);
            let last = crash_points.find_map(|crash_point| {
                let run = scenario.rollback().crash_at(crash_point).run();
                (!run.has_crashed()).then_some(run)
            });
            let last = last.expect("the rollback ends").assert_success();
            last.assert_state("rolled-back");
            assert_rolled_back(&scenario, get_expected_outcome(strategy, crash_point));
        });
    }

    for_strategies!(apply_works_again_after_a_rollback);
    fn apply_works_again_after_a_rollback(strategy: Strategy) {
        for_each_case(select_reversible_points(strategy), |crash_point| {
            let scenario = prepare_rollback(strategy, crash_point);
            scenario.rollback().run().assert_success();
            scenario.assert_source_active();
            let redelivered = scenario.get_reported_redeliveries();
            if get_expected_outcome(strategy, crash_point) == RollbackOutcome::CopiedBack {
                scenario.apply().run().assert_exit_code(4).assert_error_contains("finish");
            }
            delete_retained_topics(&scenario);

            let applied = scenario.apply().run().assert_success();
            applied.assert_state(strategy.end_state());
            scenario.assert_topic_active(&scenario.target, scenario.setup.partition_counts.1);
            scenario.assert_groups_consumed_all(redelivered);
            scenario.assert_target_complete();
        });
    }
}
