//! The dry run's checks: one read-only snapshot of the cluster, and pure functions over it. Only `backward`,
//! `negotiation`, `permissions` and `validate_requests` send their own requests to the brokers, and only `hooks` runs the shell.

mod applications;
mod context;
mod disk;
mod estimate;
mod finding;
mod groups;
pub mod hooks;
mod negotiation;
mod ownership;
pub mod permissions;
mod placement;
mod quiet_period;
mod rehearsal;
mod retention;
pub mod rollback;
mod sizing;
mod snapshot;
mod streams;
#[cfg(test)]
mod tests;
mod topics;
mod traffic;
mod validate_requests;

pub use applications::list_standalone_groups;
pub use estimate::{Estimate, estimate_migration};
pub use finding::{Finding, Severity};
pub use placement::{choose_partition_mapping, get_named_partitioner};
pub use quiet_period::choose_quiet_period;
pub use snapshot::Snapshot;

use crate::plan::Plan;

/// Runs every check on `snapshot`, and returns all findings.
pub fn run_checks(plan: &Plan, snapshot: &Snapshot) -> Vec<Finding> {
    let checks = [
        topics::check_topics,
        groups::check_groups,
        streams::check_streams,
        applications::check_applications,
        placement::check_partitioner,
        retention::check_retention,
        disk::check_disk_space,
        quiet_period::check_quiet_period,
        traffic::check_traffic,
        sizing::check_sizing,
        estimate::check_pause_estimate,
        ownership::check_ownership,
        rehearsal::check_rehearsal,
    ];
    snapshot.access_findings.iter().cloned().chain(checks.iter().flat_map(|check| check(plan, snapshot))).collect()
}
