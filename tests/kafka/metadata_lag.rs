//! A broker that receives metadata changes late, and serves stale metadata until then.

use std::panic::resume_unwind;
use std::sync::mpsc;
use std::thread::sleep;
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};

use crate::support::{
    CutoverCommand, CutoverProcess, Kafka, Record, Scenario, Setup, SharedCluster, Strategy, TEST_TIMEOUT, wait_until,
};

fn map_in_parallel<T: Send, U: Send>(inputs: impl IntoIterator<Item = T>, work: impl Fn(T) -> U + Sync) -> Vec<U> {
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(inputs.into_iter().map(|item| scope.spawn(|| work(item))));
        threads.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
    })
}

/// A client chooses a broker at random, so several concurrent migrations raise the chance of a stale read.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn every_strategy_waits_for_metadata_propagation() {
    let cluster = SharedCluster::lock_with_lagging_broker();
    let kafka = &cluster.kafka();
    map_in_parallel(Strategy::ALL, |strategy| {
        let scenario = Setup::on_cluster(kafka.clone(), strategy).start();
        let partition =
            kafka.list_topics(&scenario.source)[&*scenario.source].iter().position(|assignment| assignment.leader == 2);
        let late_record = [Record { partition: Some(partition.unwrap() as i32), ..Record::new("late", "late") }];
        // The journal topic is new too, and stale metadata must not make it appear missing.
        scenario.apply().crash_at("after:fence").run().assert_crashed();
        assert!(
            kafka.produce_with_config(&[], &scenario.source, &late_record).is_err(),
            "the fence did not reject a record"
        );
        scenario.apply_and_verify();
    });
}

/// Sends broker 2 `request_count` requests to forward to the controller, each on its own connection and taking 500 ms.
/// Returns after the first response; the channel reports the others.
fn fill_forwarding_queue(kafka: &Kafka, request_count: usize) -> mpsc::Receiver<()> {
    let (forwarded, responses) = mpsc::channel();
    for admin in Vec::from_iter((0..request_count).map(|_| kafka.client_config().create::<AdminClient<_>>().unwrap())) {
        let forwarded = forwarded.clone();
        std::thread::spawn(move || {
            let options = AdminOptions::new().validate_only(true).broker_id(2).request_timeout(Some(TEST_TIMEOUT));
            block_on(admin.create_topics([&NewTopic::new("validate-only", 1, TopicReplication::Fixed(1))], &options))
                .ok();
            forwarded.send(()).ok();
        });
    }
    responses.recv().unwrap();
    responses
}

/// The ID of the forwarding broker of each DeleteTopics or CreatePartitions attempt.
fn list_forwarding_brokers(scenario: &Scenario) -> Vec<char> {
    let journal = String::from_iter(scenario.kafka.read_records(&scenario.journal).iter().map(Record::value_text));
    journal.split(r#""broker_id":"#).skip(1).flat_map(|suffix| suffix.chars().next()).collect()
}

/// A runner frozen before it sends DeleteTopics or CreatePartitions through broker 2.
fn prepare_forwarded_request(kafka: &Kafka, strategy: Strategy) -> (Scenario, CutoverProcess) {
    let scenario = Setup::on_cluster(kafka.clone(), strategy).start();
    let run = freeze_before_forwarding(&scenario, Scenario::apply);
    (scenario, run)
}

fn freeze_before_forwarding(scenario: &Scenario, command: fn(&Scenario) -> CutoverCommand) -> CutoverProcess {
    // Each run picks a broker at random.
    loop {
        // On a busy machine broker 2 can leave the ISR, which is a blocker.
        scenario.kafka.wait_for_full_isr();
        let run = command(scenario).spawn_frozen_at("sending:change");
        if list_forwarding_brokers(scenario).ends_with(&['2']) {
            return run;
        }
    }
}

/// If a delete were sent again through the other broker, by the same runner or the next, the first
/// would later delete the recreated topic.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn queued_delete_request_does_not_delete_the_recreated_topic() {
    let cluster = SharedCluster::lock_with_lagging_broker();
    let kafka = &cluster.kafka();
    let (scenarios, runs): (Vec<_>, Vec<_>) =
        map_in_parallel(0..4, |_| prepare_forwarded_request(kafka, Strategy::Discard)).into_iter().unzip();
    let forwarding_brokers = Vec::from_iter(scenarios.iter().map(list_forwarding_brokers));
    let forwarded = fill_forwarding_queue(kafka, 36);
    let mut runs = Vec::from_iter(runs.into_iter().map(CutoverProcess::resume));
    sleep(Duration::from_secs(2));
    // All but one are killed, and run again.
    runs.truncate(1);
    runs.extend(scenarios[1..].iter().map(|scenario| scenario.apply().spawn()));
    forwarded.iter().take(25).count();
    assert_eq!(
        map_in_parallel(&scenarios, list_forwarding_brokers),
        forwarding_brokers,
        "DeleteTopics was sent again while the first request was in doubt"
    );
    for run in runs {
        run.wait().assert_success();
    }
    // This request is queued behind every request that broker 2 has yet to forward.
    fill_forwarding_queue(kafka, 1);
    map_in_parallel(&scenarios, Scenario::assert_migrated);
}

mod long {
    use super::*;

    /// On resuming, the broker would forward a request that deletes the recreated topic, or that deletes or grows the
    /// source after the pause was aborted.
    #[test]
    #[ignore = "needs Kafka: run scripts/test --long"]
    fn in_doubt_request_on_a_frozen_broker_blocks_until_it_is_dead_or_restarted() {
        let cluster = SharedCluster::lock_with_lagging_broker();
        let kafka = &cluster.kafka();
        let frozen_runs =
            map_in_parallel([Strategy::Discard, Strategy::Grow], |strategy| prepare_forwarded_request(kafka, strategy));
        cluster.freeze(2);
        let live_broker_flags = ["-b", cluster.address(1)];
        let stopped = map_in_parallel(frozen_runs, |(scenario, run)| {
            let assert_stops = |run: CutoverProcess| {
                let run =
                    run.wait().assert_exit_code(1).assert_writes_blocked(true).assert_error_contains("--dead-broker 2");
                assert_eq!(run.stderr.matches("broker 2 received").count(), 1, "{run}");
                assert!(run.json["lift_command"].is_null(), "{run}");
            };
            assert_stops(run.resume());
            assert_stops(scenario.apply().args(live_broker_flags).spawn());
            assert_stops(scenario.rollback().args(live_broker_flags).spawn());
            scenario
        });

        cluster.kill(2);
        stopped[0]
            .apply()
            .args(live_broker_flags)
            .args(["--dead-broker", "2"])
            .run()
            .assert_success()
            .assert_state("finished");
        // A restarted broker has no queued request, and responds again.
        cluster.restart(2);
        kafka.wait_for_full_isr();
        // Broker 2 is the last to receive the metadata of its own restart.
        kafka.wait_for_metadata_propagation();
        stopped[1].apply().run().assert_success().assert_state("finished");
    }

    /// This happens when a broker rejoins during a run. Its stale partition count would leave the new partition without
    /// offsets, and a group with `auto.offset.reset=latest` would skip records.
    #[test]
    #[ignore = "needs Kafka: run scripts/test --long"]
    fn barrier_waits_for_a_broker_that_leads_no_canary_partition() {
        let cluster = SharedCluster::lock_with_lagging_broker();
        let kafka = &cluster.kafka();
        map_in_parallel(0..4, |_| {
            let scenario = Setup::on_cluster(kafka.clone(), Strategy::Grow).start();
            let name =
                format!("{}.canary.{:020}", scenario.journal, xxhash_rust::xxh3::xxh3_64(scenario.source.as_bytes()));
            let canary = NewTopic::new(&name, 1, TopicReplication::Variable(&[&[1]])).set("cleanup.policy", "compact");
            let admin: AdminClient<_> = kafka.client_config().create().unwrap();
            let options = AdminOptions::new().request_timeout(Some(TEST_TIMEOUT));
            block_on(admin.create_topics([&canary], &options)).unwrap().remove(0).unwrap();

            let run = scenario.apply().crash_at("after:set-offsets").run().assert_crashed();
            assert!(run.stderr.contains("broker 2 led no partition"));
            assert_eq!(kafka.get_committed_offsets(scenario.group_id(), &scenario.source).len(), 3);
            scenario.apply_and_verify();
        });
    }

    /// Otherwise the rollback would stop every client, and then find the source deleted.
    #[test]
    #[ignore = "needs Kafka: run scripts/test --long"]
    fn rollback_waits_for_the_delete_of_an_interrupted_finish() {
        let cluster = SharedCluster::lock_with_lagging_broker();
        let kafka = &cluster.kafka();
        let scenario = Setup::on_cluster(kafka.clone(), Strategy::Copy).start();
        scenario.apply_and_verify();
        let finish = freeze_before_forwarding(&scenario, Scenario::finish);
        let _forwarded = fill_forwarding_queue(kafka, 16);
        let finish = finish.resume();
        sleep(Duration::from_secs(2));
        drop(finish);
        let calls = scenario.hooks.get_calls().len();
        let rollback = scenario.rollback().run();
        // After a stall, the delete may never have been sent.
        if !rollback.status.success() {
            // The deletion can complete during any read of the dry run, so only the next attempt is certain to report it.
            assert!(!rollback.stdout.contains("copy-back-refused"), "{rollback}");
            wait_until("the source is deleted", || !kafka.topic_exists(&scenario.source));
            kafka.wait_for_metadata_propagation();
            scenario.rollback().run().assert_exit_code(4).assert_error_contains("has been retired");
            assert_eq!(scenario.hooks.get_calls().len(), calls, "a hook ran");
        }
        scenario.finish().run().assert_success();
    }
}
