//! Failure modes that need several brokers: leader changes, replica lag and failover.

use std::net::TcpListener;
use std::time::Duration;

use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, BrokerId, ElectLeadersRequest};
use rdkafka::admin::TopicReplication;

use crate::support::{
    Brokers, Client, GroupKind, Hook, Kafka, LONG_QUORUM_FETCH_TIMEOUT, Record, Scenario, Setup, SharedCluster,
    Strategy, TEST_TIMEOUT, Worker, for_each_case, poll_until, retry_until_ok, to_str_bytes, wait_until,
};

/// Produces to `partition` with `acks=1`, and returns whether the records are still above the high watermark.
fn write_above_the_high_watermark(scenario: &Scenario, partition: i32) -> bool {
    let (kafka, source) = (&scenario.kafka, &scenario.source);
    let run = scenario.tracker.allocate_run_id();
    let record = |index| Record { partition: Some(partition), ..Record::new("hidden", format!("{run}.{index}")) };
    let records: Vec<_> = (0..5).map(record).collect();
    let high_watermarks = kafka.get_high_watermarks(source);
    kafka.produce_with_config(&[("acks", "1")], source, &records).unwrap();
    for record in &records {
        scenario.tracker.record_ack(source, &record.value_text());
    }
    kafka.get_high_watermarks(source) == high_watermarks
}

/// Only the source's followers are slow, so nothing else delays the tool. If it relied on high watermarks, it would
/// delete the unreplicated records.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn records_above_the_high_watermark_of_a_slow_follower_are_migrated() {
    let cluster = Brokers::start_two_nodes(&[
        // Each follower fetch waits for the whole `replica.fetch.wait.max.ms`.
        "replica.fetch.min.bytes=100000000",
        "replica.fetch.wait.max.ms=10000",
        "min.insync.replicas=1",
        "offsets.topic.replication.factor=1",
    ]);
    let kafka = cluster.kafka();
    for_each_case([(Strategy::Discard, "none"), (Strategy::Keep, "config")], |&(strategy, fence)| {
        let mut setup = Setup::on_cluster(kafka.clone(), strategy);
        (setup.partition_counts, setup.history_count) = ((1, 2), 12);
        let mut scenario = setup.prepare();
        scenario.set_plan_key("target.replication_factor", 1);
        scenario.set_plan_key("fence", fence);
        if strategy == Strategy::Keep {
            // One partition gives no evidence of a partitioner.
            scenario.set_plan_key("partitioner", "crc32");
        }
        kafka.create_topic_with_replication(
            &scenario.journal,
            1,
            TopicReplication::Fixed(1),
            &[("retention.ms", "-1")],
        );
        let source = [scenario.source.to_string()];
        scenario.apps.apply_hook(Hook::StartConsumers, &source);
        scenario.stop_producer_and_drain();

        let run = scenario.spawn_blocked_in_hook(Hook::StopProducers, scenario.apply());
        wait_until("the followers fall behind", || {
            // Acknowledged by the followers just as their next long wait begins.
            scenario.produce_keys(&scenario.source, ["0".to_owned()]);
            write_above_the_high_watermark(&scenario, 0)
        });
        scenario.hooks.release_hanging();
        run.wait().assert_success();
        scenario.assert_migrated();
    });
}

const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// Reassigns `partition` to `replicas`, and waits until the reassignment is complete.
fn reassign_partition(kafka: &Kafka, topic: &str, partition: i32, replicas: &[i32]) {
    let reassignment = ReassignablePartition::default()
        .with_partition_index(partition)
        .with_replicas(Some(replicas.iter().copied().map(BrokerId).collect()));
    let reassignments = ReassignableTopic::default().with_name(to_str_bytes(topic)).with_partitions(vec![reassignment]);
    let response =
        kafka.send_request(0, &AlterPartitionReassignmentsRequest::default().with_topics(vec![reassignments]));
    assert!(response.error_code == 0 && response.responses[0].partitions[0].error_code == 0, "{response:?}");
    wait_until("the reassignment is complete", || {
        let assignment = &kafka.list_topics(topic)[topic][partition as usize];
        assignment.replicas == replicas && assignment.in_sync.len() == replicas.len()
    });
}

fn elect_preferred_leader(kafka: &Kafka, topic: &str, partition: i32) {
    let partitions = TopicPartitions::default().with_topic(to_str_bytes(topic)).with_partitions(vec![partition]);
    let response = kafka.send_request(1, &ElectLeadersRequest::default().with_topic_partitions(Some(vec![partitions])));
    assert_eq!(response.error_code, 0, "{response:?}");
}

/// The runner's client caches the old coordinator, and must handle its `NOT_COORDINATOR` response.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn drain_continues_after_a_coordinator_change() {
    let cluster = SharedCluster::lock_three_nodes();
    let kafka = cluster.kafka();
    let scenario = Setup::on_cluster(kafka.clone(), Strategy::DualRead).start();
    let run = scenario.spawn_blocked_in_hook(Hook::StartProducers, scenario.apply());
    let coordinator = || kafka.list_topics(OFFSETS_TOPIC)[OFFSETS_TOPIC][0].clone();
    let old = coordinator();
    let new_leader = old.leader % 3 + 1;
    reassign_partition(&kafka, OFFSETS_TOPIC, 0, &[new_leader, new_leader % 3 + 1, old.leader]);
    elect_preferred_leader(&kafka, OFFSETS_TOPIC, 0);
    wait_until("the coordinator has moved", || coordinator().leader != old.leader);

    scenario.hooks.release_hanging();
    run.wait().assert_success();
    scenario.assert_migrated();
}

/// ListGroups returns the groups of the live coordinators, and reports no error for the others.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn offline_partitions_and_groups_are_not_treated_as_empty() {
    let cluster = SharedCluster::lock_three_nodes();
    let kafka = cluster.kafka();
    let mut scenario = Setup::on_cluster(kafka.clone(), Strategy::Discard).prepare();
    kafka.wait_for_metadata_propagation();
    let coordinator = kafka.list_topics(OFFSETS_TOPIC)[OFFSETS_TOPIC][0].leader;
    let unreplicated_topic = format!("{}-unreplicated", scenario.source);
    kafka.create_topic_with_replication(&unreplicated_topic, 1, TopicReplication::Variable(&[&[coordinator]]), &[]);
    reassign_partition(&kafka, OFFSETS_TOPIC, 0, &[coordinator]);
    kafka.wait_for_metadata_propagation();
    cluster.shut_down(coordinator);

    scenario.set_plan_key("accept", "under-replicated");
    let offline_groups_output = scenario.build_json_command("plan").run();
    scenario.set_plan_key("topic", unreplicated_topic);
    let offline = scenario.build_json_command("plan").run();
    cluster.restart(coordinator);
    kafka.wait_for_full_isr();
    reassign_partition(&kafka, OFFSETS_TOPIC, 0, &[1, 2, 3]);
    offline_groups_output.assert_exit_code(1).assert_error_contains("__consumer_offsets");
    assert_eq!(offline.assert_exit_code(4).get_codes("blockers"), ["offline-partitions"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn broker_failure_before_final_end_offsets_does_not_abort_the_pause() {
    let cluster = SharedCluster::lock_three_nodes();
    let kafka = cluster.kafka();
    // Several, so that one loses its leader and others only a follower.
    let frozen_runs = [(); 3].map(|()| {
        let mut setup = Setup::on_cluster(kafka.clone(), Strategy::Discard);
        setup.partition_counts = (1, 2);
        let scenario = setup.prepare();
        kafka.commit_offsets(scenario.group_id(), &scenario.source, &kafka.get_high_watermarks(&scenario.source));
        let run = scenario.apply().spawn_frozen_at("applied:fence");
        (scenario, run)
    });
    let source = &frozen_runs[0].0.source;
    cluster.kill(kafka.list_topics(source)[&**source][0].leader);
    for (_scenario, run) in frozen_runs.map(|(scenario, run)| (scenario, run.resume())) {
        run.wait_with_timeout(2 * TEST_TIMEOUT).assert_success();
    }
}

mod long {
    use super::*;

    /// A new topic has leader epoch 0, as does the recreated one, which would hide a client that reuses an epoch across the
    /// recreation.
    #[test]
    #[ignore = "needs Kafka: run scripts/test --long"]
    fn source_with_nonzero_leader_epochs_is_recreated() {
        let cluster = Brokers::start_three_nodes(&["leader.imbalance.check.interval.seconds=1"]);
        let kafka = cluster.kafka();
        let scenarios = [Strategy::Discard, Strategy::Keep].map(|strategy| {
            let mut setup = Setup::on_cluster(kafka.clone(), strategy);
            setup.partition_counts = (9, 6);
            setup.config.extend([("cleanup.policy", "compact"), ("delete.retention.ms", "0")]);
            setup.groups = vec![GroupKind::FirstTopicOnly(Client::Java)];
            setup.prepare()
        });
        for node in 1..=3 {
            cluster.shut_down(node);
            cluster.restart(node);
            kafka.wait_for_full_isr();
        }
        for scenario in &scenarios {
            scenario.start_apps();
            scenario.apply_and_verify();
            let assignments = &kafka.list_topics(&scenario.target)[&scenario.target];
            assert!(assignments.iter().all(|assignment| assignment.replicas.len() == 3));
        }
    }

    #[test]
    #[ignore = "needs Kafka: run scripts/test --long"]
    fn records_above_the_high_watermark_of_a_frozen_follower_are_migrated() {
        // It must still count as in sync when the records are written, however slow the machine.
        let cluster = Brokers::start_three_nodes(&["broker.session.timeout.ms=90000", "replica.lag.time.max.ms=90000"]);
        let kafka = cluster.kafka();
        let mut setup = Setup::on_cluster(kafka.clone(), Strategy::Discard);
        setup.partition_counts = (1, 2);
        let mut scenario = setup.start();
        let leader = kafka.list_topics(&scenario.source)[&*scenario.source][0].leader;
        let follower = leader % 3 + 1;

        // The test itself must not wait on the frozen broker.
        scenario.kafka = Kafka::connect(cluster.address(leader));
        let run = scenario.spawn_blocked_in_hook(Hook::StopProducers, scenario.apply());
        kafka.wait_for_full_isr();
        // The follower may be the group's coordinator, which would lose a last commit or expel the member.
        let source = &scenario.source;
        wait_until("the group has committed", || {
            kafka.get_committed_offsets(scenario.group_id(), source) == kafka.get_high_watermarks(source)
        });
        scenario.apps.apply_hook(Hook::StopConsumers, &[]);
        cluster.freeze(follower);
        assert!(
            write_above_the_high_watermark(&scenario, 0),
            "the high watermark advanced despite the frozen follower"
        );
        scenario.hooks.release_hanging();
        // The run can wait for the follower or abort the pause. Neither may lose a record.
        poll_until(Duration::from_secs(15), || run.has_exited());
        cluster.resume(follower);
        scenario.apps.apply_hook(Hook::StartConsumers, &[source.to_string()]);
        run.wait();
        kafka.wait_for_full_isr();
        scenario.apply_and_verify();
    }

    /// A broker that is shutting down closes connections, as does a listener with another protocol, or a proxy for a dead
    /// broker.
    #[test]
    #[ignore = "needs Kafka: run scripts/test --long"]
    fn broker_that_closes_connections_does_not_fail_bootstrap() {
        let cluster = Brokers::start_three_nodes(&["broker.session.timeout.ms=15000", LONG_QUORUM_FETCH_TIMEOUT]);
        let scenario = Setup::on_cluster(cluster.kafka(), Strategy::Keep).prepare();
        cluster.kill(3);
        let port = retry_until_ok("bind the port of broker 3", || TcpListener::bind(cluster.address(3)));
        port.set_nonblocking(true).unwrap();
        let _disconnect_worker = Worker::spawn(move |is_running| {
            while is_running() {
                drop(port.accept());
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        // Each run's first call goes to a broker at random.
        for run in Vec::from_iter((0..12).map(|_| scenario.build_json_command("status").spawn())) {
            assert_eq!(run.wait().assert_success().json["state"], "not-started");
        }
    }

    #[test]
    #[ignore = "needs Kafka: run scripts/test --long"]
    fn uneven_or_increased_replication_factor_blocks() {
        let cluster = Brokers::start_three_nodes(&["default.replication.factor=1", "min.insync.replicas=1"]);
        let kafka = cluster.kafka();
        let mut setup = Setup::on_cluster(kafka.clone(), Strategy::Keep);
        setup.partition_counts = (2, 1);
        let scenario = setup.prepare();
        let replicate = |partition: i32| {
            reassign_partition(&kafka, &scenario.source, partition, &[1, 2, 3]);
            kafka.wait_for_metadata_propagation();
            kafka.wait_for_full_isr();
        };
        let run = scenario.apply().spawn_frozen_at("after:copy-history");
        replicate(0);
        assert!(
            scenario
                .build_json_command("plan")
                .run()
                .assert_exit_code(4)
                .get_codes("blockers")
                .contains(&"uneven-replicas")
        );
        replicate(1);
        run.resume().wait().assert_exit_code(4).assert_error_contains("replication_factor");
    }
}
