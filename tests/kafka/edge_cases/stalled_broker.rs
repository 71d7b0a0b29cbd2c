//! A broker that responds to requests but applies no metadata change, as when its disk stalls.

use std::thread::sleep;
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use tempfile::NamedTempFile;

use crate::support::{Brokers, Setup, Strategy, TEST_TIMEOUT, compile_java, wait_until};

/// The barrier exists for such a broker, so the delay must not be treated as a policy that rejects the canary.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn delayed_canary_is_awaited_and_never_skipped() {
    let (plugin, stall_file) = (compile_java("edge_cases/Stall.java"), NamedTempFile::new().unwrap());
    let file = format!("stall.file={}", stall_file.path().display());
    let broker = Brokers::start_with_plugins(1, plugin.path(), &["create.topic.policy.class.name=Stall", &file]);
    let scenario = Setup::on_cluster(broker.kafka(), Strategy::Discard).start();
    scenario.apply().args(["--until", "stop-producers"]).run().assert_success();

    let admin: AdminClient<_> = scenario.kafka.client_config().create().unwrap();
    let options = AdminOptions::new().request_timeout(Some(TEST_TIMEOUT));
    let trigger = NewTopic::new("stall", 1, TopicReplication::Fixed(1));
    block_on(admin.create_topics([&trigger], &options)).unwrap().remove(0).unwrap();
    wait_until("the broker has stalled", || scenario.kafka.topic_exists("stall"));

    let stopped = scenario.apply().run();
    assert!(scenario.hooks.get_calls().is_empty(), "a hook ran: {stopped}");
    stopped.assert_exit_code(1).assert_writes_blocked(false).assert_error_contains("behind the controller");

    let run = scenario.apply().spawn();
    sleep(Duration::from_secs(25));
    drop(stall_file);
    let run = run.wait().assert_success();
    assert!(!run.stderr.contains("refuses the canary"), "{run}");
    scenario.assert_migrated();
}
