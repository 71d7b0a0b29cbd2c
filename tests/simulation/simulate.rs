//! Runs one scenario, and checks the promises.

use crate::checker::{Promise, Violation, check_promises};
use crate::commands::Operation;
use crate::engine::{World, run_to_completion};
use crate::operator::{Operator, OperatorSummary};
use crate::scenario::Scenario;

pub struct Outcome {
    pub world: World,
    pub result: Result<(), Violation>,
}

pub fn simulate_scenario(scenario: &Scenario, is_traced: bool) -> Outcome {
    simulate_from(scenario, scenario.create_world(is_traced), Operation::Apply)
}

/// Starts from a `world` in which a migration may already be under way.
pub fn simulate_from(scenario: &Scenario, world: World, first_operation: Operation) -> Outcome {
    let (mut world, summary) = run_operator(scenario, world, first_operation);
    let result = summary.and_then(|summary| check_promises(scenario, &mut world, &summary));
    Outcome { world, result }
}

pub fn run_operator(
    scenario: &Scenario,
    world: World,
    first_operation: Operation,
) -> (World, Result<OperatorSummary, Violation>) {
    let scenario = scenario.clone();
    let (world, result) =
        run_to_completion(world, async move { Operator::new(scenario, first_operation).complete_migration().await });
    (world, result.flatten().map_err(|details| Violation { promise: Promise::Convergence, details }))
}

/// Panics with the trace if `scenario` violates a promise.
pub fn assert_promises(scenario: &Scenario) -> World {
    let Outcome { world, result } = simulate_scenario(scenario, false);
    if let Err(violation) = result {
        let trace = simulate_scenario(scenario, true).world.trace.unwrap_or_default();
        panic!("{}\n{scenario:?}\n{violation}", trace.join("\n"));
    }
    world
}
