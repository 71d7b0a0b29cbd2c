//! Each test falsifies one fact of a correct run, and expects the checker to report it.

use super::{Promise, check_promises};
use crate::applications::Delivery;
use crate::commands::Operation;
use crate::engine::World;
use crate::operator::OperatorSummary;
use crate::scenario::{Scenario, Strategy};
use crate::simulate::run_operator;

fn find_violated_promise(falsify: impl FnOnce(&mut World, &mut OperatorSummary)) -> Option<Promise> {
    let scenario = Scenario { history_batch_count: 8, ..Scenario::create_minimal(Strategy::RecreateKeep) };
    let (mut world, summary) = run_operator(&scenario, scenario.create_world(false), Operation::Apply);
    let mut summary = summary.unwrap();
    falsify(&mut world, &mut summary);
    check_promises(&scenario, &mut world, &summary).err().map(|violation| violation.promise)
}

fn repeat_first_delivery(world: &mut World) {
    let deliveries = &mut world.applications.consumers[0].deliveries;
    deliveries.push(Delivery { ..deliveries[0] });
}

#[test]
fn a_lost_record_is_reported() {
    let violated = find_violated_promise(|world, _| {
        let log_index = world.cluster.find_topic("orders").unwrap().log_index;
        world.cluster.logs[log_index].iter_mut().find(|log| log.get_end_offset() > 0).unwrap().start_offset = 1;
    });
    assert_eq!(violated, Some(Promise::NoLoss));
}

#[test]
fn a_skipped_record_is_reported() {
    let violated = find_violated_promise(|world, _| drop(world.applications.consumers[0].deliveries.drain(..1)));
    assert_eq!(violated, Some(Promise::NoSkip));
}

#[test]
fn a_duplicate_is_reported_unless_the_report_counts_it() {
    assert_eq!(find_violated_promise(|world, _| repeat_first_delivery(world)), Some(Promise::DuplicatesCounted));
    let violated = find_violated_promise(|world, summary| {
        repeat_first_delivery(world);
        summary.reports[0]["groups"][0]["redelivered"] = 1.into();
    });
    assert_eq!(violated, None);
}

#[test]
fn a_reordered_key_is_reported() {
    let violated = find_violated_promise(|world, _| world.applications.consumers[0].deliveries.reverse());
    assert_eq!(violated, Some(Promise::KeyOrder));
}

#[test]
fn a_changed_config_is_reported() {
    let violated = find_violated_promise(|world, _| {
        world.cluster.alter_config("orders", [("flush.ms", Some("1"))], false).unwrap()
    });
    assert_eq!(violated, Some(Promise::Convergence));
}

#[test]
fn a_write_of_a_dry_run_is_reported() {
    let violated =
        find_violated_promise(|world, summary| summary.dry_run_write_count = world.processes[1].write_request_count);
    assert_eq!(violated, Some(Promise::DryRunChangesNothing));
}
