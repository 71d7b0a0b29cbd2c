//! Release 0.2.0 is killed during a migration, and the current build resumes it or rolls it back.

mod long {
    use crate::crashes::assert_rollback_outcome;
    use crate::support::{Rng, Scenario, Strategy, for_each_case, get_seed};

    /// A sample of the crash points, plus the one after which staging is the only copy.
    fn sample_points(strategy: Strategy, stream_name: &str) -> Vec<String> {
        let (mut crash_points, others): (Vec<_>, Vec<_>) =
            strategy.list_crash_points().into_iter().partition(|crash_point| crash_point == "after:delete");
        crash_points
            .extend(Rng::new(get_seed(), &format!("upgrade {stream_name} {strategy:?}")).choose_multiple(others, 2));
        crash_points
    }

    fn crash_previous_release(strategy: Strategy, crash_point: &str) -> Scenario {
        let scenario = Scenario::start(strategy);
        scenario.apply().with_previous_release().crash_at(crash_point).run().assert_crashed();
        scenario
    }

    for_strategies!(migration_resumes);
    fn migration_resumes(strategy: Strategy) {
        for_each_case(sample_points(strategy, "resume"), |crash_point| {
            crash_previous_release(strategy, crash_point).apply_and_verify()
        });
    }

    for_strategies!(migration_rolls_back);
    fn migration_rolls_back(strategy: Strategy) {
        for_each_case(sample_points(strategy, "rollback"), |crash_point| {
            assert_rollback_outcome(&crash_previous_release(strategy, crash_point), crash_point);
        });
    }
}
