//! Brokers for tests that need their own broker config or inject broker faults.

#[path = "../../../benches/helper/latency_proxy.rs"]
mod latency_proxy;

use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use super::{Kafka, retry_until_ok};

/// A command that runs `scripts/kafka`.
pub fn build_kafka_script() -> Command {
    Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka"))
}

/// The version of private brokers and of the Java clients.
pub fn get_kafka_version() -> String {
    std::env::var("CUTOVER_TEST_KAFKA_VERSION").unwrap_or_else(|_| "4.4.0".into())
}

/// The trimmed standard output of a command that must succeed.
#[track_caller]
pub fn capture_stdout(command: &mut Command) -> String {
    let output = command.output().expect("the command starts");
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}\n{stdout}\n{stderr}");
    stdout.trim().to_owned()
}

fn create_data_directory() -> TempDir {
    let parent = std::env::var_os("CUTOVER_TEST_DIR").map_or_else(std::env::temp_dir, Into::into);
    TempDir::with_prefix_in("cutover-kafka-", parent).unwrap()
}

/// Kafka nodes, numbered from 1, that stop when dropped or when the tests end.
pub struct Brokers {
    directory: TempDir,
    bootstrap: String,
}

impl Brokers {
    /// One node with extra `key=value` properties, as `scripts/kafka` takes them.
    pub fn start_single_node(properties: &[&str]) -> Self {
        Self::start(&mut build_kafka_script(), create_data_directory(), 1, properties)
    }

    /// Two nodes; topics default to two replicas.
    pub fn start_two_nodes(properties: &[&str]) -> Self {
        Self::start(&mut build_kafka_script(), create_data_directory(), 2, properties)
    }

    /// Three nodes; topics default to three replicas, two of them in sync.
    pub fn start_three_nodes(properties: &[&str]) -> Self {
        Self::start(&mut build_kafka_script(), create_data_directory(), 3, properties)
    }

    /// Nodes with the directory `classes` on their classpath.
    pub fn start_with_plugins(nodes: u8, classes: &std::path::Path, properties: &[&str]) -> Self {
        Self::start(build_kafka_script().env("KAFKA_PLUGINS", classes), create_data_directory(), nodes, properties)
    }

    /// Two nodes. Broker 2 receives each metadata change about 500 ms after broker 1.
    pub(super) fn start_with_lagging_broker() -> Self {
        let (directory, proxy) = (create_data_directory(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (addresses, proxy_port) =
            (directory.path().join("bootstrap"), proxy.local_addr().unwrap().port().to_string());
        std::thread::spawn(move || {
            let port = retry_until_ok("Kafka's ports are chosen", || {
                let addresses = std::fs::read_to_string(&addresses).unwrap_or_default();
                addresses.split([':', ',']).nth(1).unwrap_or_default().parse::<u16>()
            });
            latency_proxy::serve_connections(&proxy, &format!("127.0.0.1:{}", port + 1), Duration::from_millis(500))
        });
        let [request_timeout, fetch_timeout] =
            ["request", "fetch"].map(|operation| format!("controller.quorum.{operation}.timeout.ms=30000"));
        let timeouts =
            ["broker.heartbeat.interval.ms=3000", "broker.session.timeout.ms=15000", &request_timeout, &fetch_timeout];
        let min_isr_config = ["min.insync.replicas=1", "transaction.state.log.min.isr=1"];
        Self::start(
            &mut build_kafka_script(),
            directory,
            2,
            &[&["--controller-proxy", &proxy_port][..], &timeouts, &min_isr_config].concat(),
        )
    }

    fn start(script: &mut Command, directory: TempDir, nodes: u8, properties: &[&str]) -> Self {
        let bootstrap = capture_stdout(
            script
                .env("KAFKA_RUNTIME", "java")
                .arg("start")
                .arg(directory.path())
                .args(["--version", &get_kafka_version(), "--nodes", &nodes.to_string()])
                .args(["--temporary", "--owner", &std::process::id().to_string()])
                .args(properties),
        );
        Self { directory, bootstrap }
    }

    pub fn kafka(&self) -> Kafka {
        Kafka::connect(&self.bootstrap)
    }

    /// The address of one node.
    pub fn address(&self, node: i32) -> &str {
        let index = usize::try_from(node - 1).unwrap();
        self.bootstrap.split(',').nth(index).unwrap()
    }

    /// SIGKILL.
    pub fn kill(&self, node: i32) {
        self.run_node_command("kill", node);
    }

    /// SIGTERM: a controlled shutdown, which moves partition leadership first.
    pub fn shut_down(&self, node: i32) {
        self.run_node_command("shutdown", node);
    }

    /// Starts `node` unless it is running, and waits until it has started.
    pub fn restart(&self, node: i32) {
        self.run_node_command("restart", node);
    }

    pub fn freeze(&self, node: i32) {
        self.run_node_command("freeze", node);
    }

    pub fn resume(&self, node: i32) {
        self.run_node_command("resume", node);
    }

    /// Restarts dead nodes and resumes frozen ones, then waits until all replicas are in sync.
    pub(super) fn recover_nodes(&self) {
        for (node, _) in (1..).zip(self.bootstrap.split(',')) {
            self.restart(node);
            self.resume(node);
        }
        let kafka = self.kafka();
        kafka.wait_for_full_isr();
        kafka.wait_for_metadata_propagation();
    }

    fn run_node_command(&self, subcommand: &str, node: i32) {
        let node = node.to_string();
        capture_stdout(build_kafka_script().arg(subcommand).arg(self.directory.path()).arg(node));
    }
}

impl Drop for Brokers {
    fn drop(&mut self) {
        let _ = build_kafka_script().arg("stop").arg(self.directory.path()).status();
    }
}
