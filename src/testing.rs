//! What the unit tests share.

use std::num::NonZeroU32;

use proptest::test_runner::{Config, RngSeed};

use crate::kafka::{ClientConfig, Cluster, Code, NewTopic, RequestMode};

/// Property tests that try the same cases on every run, and write no regression files.
pub fn seeded_config() -> Config {
    Config { rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..Config::default() }
}

/// An empty topic of one partition, on the broker that the tests share.
pub async fn new_topic() -> (Cluster, String) {
    create_topic_with_config(&[]).await
}

pub async fn create_topic_with_config(overrides: &[(&str, &str)]) -> (Cluster, String) {
    let config = ClientConfig::new([("bootstrap.servers".into(), std::env::var("CUTOVER_TEST_BOOTSTRAP").unwrap())]);
    let (cluster, name) = (Cluster::open(config).unwrap(), format!("unit-{}", uuid::Uuid::new_v4()));
    let (partitions, placement) = (NonZeroU32::MIN, Vec::new());
    let configs = overrides.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let topic =
        NewTopic { name: name.clone(), partitions, replication_factor: 1, configs, replica_assignment: placement };
    let created = cluster.create_topic(&topic, RequestMode::Apply).await.map_err(|error| error.code);
    assert!(matches!(created, Ok(()) | Err(Code::TopicAlreadyExists)), "{created:?}");
    cluster.wait_for_topic(&name).await.unwrap();
    (cluster, name)
}
