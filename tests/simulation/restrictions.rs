//! Random combinations of a managed service's config restrictions, with no faults.

use crate::cluster::config::ConfigRestriction;
use crate::scenario::Scenario;
use crate::seeds::read_variable;
use crate::simulate::simulate_scenario;

#[test]
fn a_restricted_migration_completes_or_stops_before_its_first_step() {
    let (first_seed, run_count) = (read_variable("CUTOVER_TEST_SEED", 0), read_variable("CUTOVER_SIMULATION_RUNS", 40));
    let (mut refused_count, mut violations) = (0, Vec::new());
    for seed in first_seed..first_seed + run_count {
        let config_restrictions = ConfigRestriction::generate_combination(&mut fastrand::Rng::with_seed(!seed));
        let scenario = Scenario { config_restrictions, faults: Vec::new(), topic_count: 1, ..Scenario::generate(seed) };
        let outcome = simulate_scenario(&scenario, false);
        refused_count += u64::from(outcome.world.faults.started_steps.is_empty());
        let Scenario { strategy, config_restrictions, .. } = scenario;
        let describe = |violation| format!("seed {seed}, {strategy:?}, {config_restrictions:?}: {violation}");
        violations.extend(outcome.result.err().map(describe));
    }
    println!("{refused_count} of {run_count} runs stopped before the first step");
    assert!(violations.is_empty(), "{}", violations.join("\n"));
    assert!(refused_count < run_count, "no migration completed");
}
