//! Tests that need a real Kafka, one module for each family of scenarios. `scripts/test` starts a broker and runs them;
//! see `docs/testing.md`.

#[macro_use]
mod support;

mod admin;
mod chaos;
mod compound_failures;
mod copy;
mod crashes;
mod defaults;
mod dry_runs;
mod edge_cases;
mod end_to_end;
mod external_changes;
mod failures;
mod groups;
mod html_and_metrics;
mod inspection;
mod journal;
mod leases;
mod loss_detection;
mod managed;
mod merge;
mod metadata_lag;
mod operator_controls;
mod partitioners;
mod replication;
mod security;
mod upgrade;
