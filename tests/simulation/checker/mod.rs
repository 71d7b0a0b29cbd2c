//! Verifies the product's promises after a run. It reads the simulated cluster, the sent records and the JSON
//! of `cutover report`, and shares no code with the product.

mod final_state;
mod groups;
mod records;
mod tests;

use std::fmt;
use std::rc::Rc;

use crate::cluster::Topic;
use crate::engine::World;
use crate::operator::OperatorSummary;
use crate::scenario::Scenario;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    /// No acknowledged record is lost, and a copy changes no record.
    NoLoss,
    NoSkip,
    /// The report counts every redelivery.
    DuplicatesCounted,
    KeyOrder,
    /// The migration ends, with writes unblocked and the expected topics and configs.
    Convergence,
    DryRunChangesNothing,
}

#[derive(Debug)]
pub struct Violation {
    pub promise: Promise,
    pub details: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}: {}", self.promise, self.details)
    }
}

/// Returns from the enclosing function with a violation of `promise` unless `condition` holds.
macro_rules! require {
    ($condition:expr, $promise:ident, $($details:tt)*) => {
        if !$condition {
            return Err($crate::checker::Violation {
                promise: $crate::checker::Promise::$promise,
                details: format!($($details)*),
            });
        }
    };
}
use require;

/// A run that has ended, after each producer has sent every key once more and each group has read to the end.
struct CompletedRun<'a> {
    scenario: &'a Scenario,
    world: &'a World,
    summary: &'a OperatorSummary,
    /// For each topic of the plan, the one that applications use now.
    active_topics: Vec<Rc<Topic>>,
}

impl OperatorSummary {
    fn is_rolled_back(&self) -> bool {
        self.reports[0]["state"] == "rolled-back"
    }

    /// Whether a note of the report contains one of `phrases`.
    fn has_note(&self, phrases: &[&str]) -> bool {
        let mut notes = self
            .reports
            .iter()
            .filter_map(|report| report["notes"].as_array())
            .flatten()
            .filter_map(|note| note.as_str());
        notes.any(|note| phrases.iter().any(|phrase| note.contains(phrase)))
    }
}

/// A plan may be refused for good only before its first step, and so before any hook.
pub fn check_refusal(world: &World) -> Result<(), Violation> {
    let steps = &world.faults.started_steps;
    require!(steps.is_empty(), Convergence, "the plan was refused after the steps {steps:?}");
    Ok(())
}

pub fn check_promises(scenario: &Scenario, world: &mut World, summary: &OperatorSummary) -> Result<(), Violation> {
    let write_count = summary.dry_run_write_count;
    require!(write_count == 0, DryRunChangesNothing, "dry runs sent {write_count} requests that change the cluster");
    let active_topics = final_state::check_final_state(scenario, world, summary)?;
    let run = CompletedRun { scenario, world, summary, active_topics };
    records::check_stored_records(&run)?;
    for consumer in &world.applications.consumers {
        (0..scenario.topic_count).try_for_each(|topic_index| groups::check_deliveries(&run, consumer, topic_index))?;
    }
    Ok(())
}
