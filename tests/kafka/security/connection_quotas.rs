//! Migrations on brokers that limit the rate of new connections.

use std::net::TcpStream;

use super::aws_iam::{format_iam_config, set_credentials, start_cluster};
use super::{Listener, SecureCluster};
use crate::support::{Setup, Strategy};

/// `IamValidator` accepts two connections per second with this key.
const THROTTLED_ACCESS_KEY: &str = "AKIATHROTTLED0000000";

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn migration_completes_when_excess_connections_fail_authentication() {
    let secure_cluster = start_cluster();
    let mut scenario = Setup::on_cluster(secure_cluster.admin(), Strategy::Keep).start();
    secure_cluster.connect(&mut scenario, Listener::Iam, &format_iam_config(""));
    let log = set_credentials(scenario.apply(), THROTTLED_ACCESS_KEY).args(["-v"]).run().assert_success().stderr;
    scenario.assert_migrated();
    let rejected_count = log.matches("connection quota is exceeded").count();
    let accepted_count = log.matches("connected address=").count();
    assert!((1..=5 * accepted_count).contains(&rejected_count), "{rejected_count}, {accepted_count}:\n{log}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn migration_completes_when_the_listener_delays_connections() {
    let secure_cluster = SecureCluster::shared();
    let mut scenario = Setup::on_cluster(secure_cluster.admin(), Strategy::Keep).start();
    let address = secure_cluster.address(Listener::RateLimited);
    scenario.set_plan_key("cluster.bootstrap_server", address.as_str());
    // The broker averages the rate over 10 s, so it accepts this many without a delay.
    for _ in 0..10 {
        TcpStream::connect(&address).unwrap();
    }
    let log = scenario.apply().args(["-v"]).run().assert_success().stderr;
    scenario.assert_migrated();
    let connections = log.lines().filter(|line| line.contains("connected address="));
    let mut setup_seconds =
        connections.filter_map(|line| line.split_once("elapsed=")?.1.strip_suffix('s')?.parse().ok());
    assert!(setup_seconds.any(|seconds: f64| seconds >= 1.0), "no connection was delayed:\n{log}");
    assert!(!log.contains("cannot connect"), "{log}");
}
