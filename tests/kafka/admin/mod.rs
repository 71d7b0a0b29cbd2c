//! Features that use admin requests: deletion by ID, log end offsets, disk usage and every group type.

mod commit_metadata;
mod disk;
mod group_types;
mod long;
mod protocol;
mod sentinels;

use crate::support::{Kafka, Scenario, Setup, Strategy};

/// A topic with history, no applications or groups, and no-op hooks.
fn prepare_scenario(kafka: Kafka, strategy: Strategy, partition_counts: (i32, i32)) -> Scenario {
    let mut scenario = Setup { groups: Vec::new(), partition_counts, ..Setup::on_cluster(kafka, strategy) }.prepare();
    scenario.disable_hooks();
    if strategy != Strategy::Discard {
        scenario.set_plan_key("partitioner", "crc32");
    }
    scenario
}
