//! A broker's replacement, as in a service's rolling maintenance. `scripts/test` runs modules of this name serially.

mod long {
    use std::time::Duration;

    use kafka_protocol::messages::UnregisterBrokerRequest;

    use crate::support::{Setup, SharedCluster, Strategy, poll_until};

    #[test]
    #[ignore = "needs Kafka: run scripts/test --long"]
    fn create_waits_for_a_broker_that_stopped_after_the_delete() {
        let cluster = SharedCluster::lock_three_nodes();
        let scenario = Setup::on_cluster(cluster.kafka(), Strategy::Keep).start();
        let running = scenario.apply().spawn_frozen_at("after:delete");
        cluster.shut_down(3);
        // The controller can assign replicas to a stopped broker for as long as that broker is registered.
        let request = UnregisterBrokerRequest::default().with_broker_id(3.into());
        assert_eq!(scenario.kafka.send_request(0, &request).error_code, 0);

        let running = running.resume();
        // Two brokers cannot hold the target's three replicas.
        assert!(!poll_until(Duration::from_secs(10), || running.has_exited()), "{}", running.wait());
        cluster.restart(3);
        running.wait().assert_success().assert_writes_blocked(false);
        scenario.assert_migrated();
        let partitions = &scenario.kafka.list_topics(&scenario.target)[&scenario.target];
        assert!(partitions.iter().all(|partition| partition.replicas.len() == 3), "{partitions:?}");
    }
}
