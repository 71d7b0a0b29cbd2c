//! Kills the product after each poll of a small scenario, which is at each of its await points.

use crate::faults::{Action, Condition, Fault};
use crate::scenario::{Scenario, Strategy};
use crate::simulate::assert_promises;

/// With `switch_percent` 100, the operator answers the crash with `rollback`.
fn sweep_crash_points(strategy: Strategy, switch_percent: u32) {
    let crash_after = |poll_count| {
        let faults = vec![Fault::new([Condition::PollCount(poll_count)], [Action::Kill { sends_requests: true }])];
        assert_promises(&Scenario { faults, switch_percent, ..Scenario::create_minimal(strategy) })
    };
    let point_count = (1..).take_while(|&poll_count| crash_after(poll_count).faults.injected_count > 0).count();
    println!("{strategy:?} has {point_count} crash points");
    assert!(point_count > 50);
}

#[test]
fn recreate_resumes_after_a_crash_at_every_await_point() {
    sweep_crash_points(Strategy::RecreateDiscard, 0);
}

mod long {
    use super::*;

    #[test]
    #[ignore = "slow in a debug build: run scripts/test --long"]
    fn every_strategy_survives_a_crash_at_every_await_point() {
        for strategy in Strategy::ALL {
            [0, 100].into_iter().for_each(|switch_percent| sweep_crash_points(strategy, switch_percent));
        }
    }
}
