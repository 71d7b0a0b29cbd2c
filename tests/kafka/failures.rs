//! Failures during the pause. Before the point of no return they abort the pause; after it, the error says how to
//! resume.

use std::net::TcpListener;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rustix::process::Signal;

use crate::support::{
    CommandOutput, Hook, HookBehavior, Scenario, Setup, Strategy, TEST_TIMEOUT, Worker, for_each_case, wait_until,
};

/// Long enough that a busy machine reaches the step under test within it.
const MAX_PAUSE: &str = "20s";

fn start_with_short_max_pause(strategy: Strategy) -> Scenario {
    let mut scenario = Scenario::start(strategy);
    scenario.set_plan_key("limits.max_pause", MAX_PAUSE);
    scenario
}

/// Asserts that clients use the source again, and that a second `apply` loses no record.
#[track_caller]
pub fn assert_pause_aborted_and_retry(mut scenario: Scenario) {
    let status = scenario.build_json_command("status").run().assert_success();
    status.assert_writes_blocked(false);
    scenario.assert_source_active();
    scenario.unset_plan_key("limits.max_pause");
    scenario.unset_plan_key("limits.hook_timeout");
    scenario.apply_and_verify();
    let report = scenario.build_text_command("report").run().assert_success().stdout;
    let (before_abort, after_abort) =
        report.split_once("aborting the pause").expect("the timeline contains the aborted pause");
    assert!(before_abort.contains("stop-producers") && after_abort.contains("stop-producers"), "{report}");
}

for_strategies!(hook_failure_aborts_the_pause: keep; long: discard, copy, grow);
fn hook_failure_aborts_the_pause(strategy: Strategy) {
    for_each_case([Hook::StopProducers, Hook::StopConsumers], |&hook| {
        let scenario = Scenario::start(strategy);
        scenario.hooks.set_next_behavior(hook, HookBehavior::Fail);
        scenario.apply().run().assert_exit_code(1).assert_error_contains(hook.plan_key());
        assert_pause_aborted_and_retry(scenario);
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn before_hook_runs_again_after_an_aborted_pause() {
    let mut scenario = Scenario::start(Strategy::Keep);
    let log = tempfile::NamedTempFile::new().unwrap();
    for hook in ["before", "after"] {
        scenario
            .set_plan_key(&format!("hooks.{hook}"), format!("echo $CUTOVER_COMMAND:{hook} >>{}", log.path().display()));
    }
    scenario.hooks.set_next_behavior(Hook::StopConsumers, HookBehavior::Fail);
    scenario.apply().run().assert_exit_code(1).assert_error_contains("remains paused");
    scenario.apply_and_verify();
    scenario.finish().run().assert_success();
    let calls = std::fs::read_to_string(&log).unwrap().replace('\n', " ");
    assert_eq!(calls.trim(), "apply:before apply:before apply:after finish:before finish:after");
}

for_strategies!(hook_timeout_aborts_the_pause: discard; long: copy);
fn hook_timeout_aborts_the_pause(strategy: Strategy) {
    for_each_case(["hook_timeout", "max_pause"], |limit_key| {
        let mut scenario = Scenario::start(strategy);
        scenario.set_plan_key(&format!("limits.{limit_key}"), MAX_PAUSE);
        scenario.hooks.set_next_behavior(Hook::StopConsumers, HookBehavior::Hang);
        let failed = scenario.apply().run().assert_exit_code(1);
        failed.assert_error_contains(limit_key).assert_error_contains("consumers");
        assert_pause_aborted_and_retry(scenario);
    });
}

for_strategies!(running_producer_aborts_the_pause_before_the_fence: copy; long: discard, keep, grow);
fn running_producer_aborts_the_pause_before_the_fence(strategy: Strategy) {
    let mut scenario = start_with_short_max_pause(strategy);
    // On a busy machine the producer itself can stall for seconds.
    scenario.set_plan_key("limits.quiet", "10s");
    scenario.hooks.set_next_behavior(Hook::StopProducers, HookBehavior::NoOp);
    scenario.apply().run().assert_exit_code(1).assert_error_contains("producers");
    assert_eq!(scenario.tracker.count_send_errors(), 0, "the fence rejected a send");
    scenario.set_plan_key("limits.quiet", "300ms");
    assert_pause_aborted_and_retry(scenario);
}

for_strategies!(running_consumer_aborts_the_pause_and_is_reported: grow; long: discard, keep);
fn running_consumer_aborts_the_pause_and_is_reported(strategy: Strategy) {
    let scenario = start_with_short_max_pause(strategy);
    scenario.hooks.set_next_behavior(Hook::StopConsumers, HookBehavior::NoOp);
    scenario.apply().run().assert_exit_code(1).assert_error_contains(scenario.group_id());
    assert_pause_aborted_and_retry(scenario);
}

/// A group member that replaces the application and never commits.
fn spawn_non_committing_member(scenario: &Scenario) -> Worker {
    let mut config = scenario.kafka.client_config();
    config.set("group.id", scenario.group_id()).set("auto.offset.reset", "earliest").set("enable.auto.commit", "false");
    let member: BaseConsumer = config.create().unwrap();
    member.subscribe(&[&scenario.source]).unwrap();
    wait_until("the non-committing member receives a record", || {
        matches!(member.poll(Duration::from_millis(100)), Some(Ok(_)))
    });
    Worker::spawn(move |is_running| {
        while is_running() {
            member.poll(Duration::from_millis(100));
        }
    })
}

for_strategies!(undrained_group_aborts_the_pause_and_is_reported: keep; long: discard, copy, grow);
fn undrained_group_aborts_the_pause_and_is_reported(strategy: Strategy) {
    let scenario = start_with_short_max_pause(strategy);
    scenario.apps.apply_hook(Hook::StopConsumers, &[]);
    let member = spawn_non_committing_member(&scenario);
    scenario.apply().run().assert_exit_code(1).assert_error_contains(scenario.group_id());

    drop(member);
    // The tool did not stop this group, so the test restarts it.
    let source = [scenario.source.to_string()];
    scenario.apps.apply_hook(Hook::StartConsumers, &source);
    assert_pause_aborted_and_retry(scenario);
}

/// A producer with one record in a transaction that it has not ended.
pub fn begin_transaction_with_record(scenario: &Scenario, topic: &str, value: &str) -> BaseProducer {
    let mut config = scenario.kafka.client_config();
    config.set("transactional.id", &*scenario.source);
    let producer: BaseProducer = config.create().unwrap();
    producer.init_transactions(TEST_TIMEOUT).unwrap();
    producer.begin_transaction().unwrap();
    let record = BaseRecord::to(topic).key("transacted");
    producer.send(record.payload(value)).unwrap();
    producer.flush(TEST_TIMEOUT).unwrap();
    producer
}

for_strategies!(open_transaction_aborts_the_pause: discard; long: keep, copy, grow);
fn open_transaction_aborts_the_pause(strategy: Strategy) {
    let scenario = start_with_short_max_pause(strategy);
    let run = scenario.spawn_blocked_in_hook(Hook::StopProducers, scenario.apply());
    let value = format!("{}.0", scenario.tracker.allocate_run_id());
    let transaction = begin_transaction_with_record(&scenario, &scenario.source, &value);
    scenario.hooks.release_hanging();
    run.wait().assert_exit_code(1).assert_error_contains("transaction");

    transaction.commit_transaction(TEST_TIMEOUT).unwrap();
    scenario.tracker.record_ack(&scenario.source, &value);
    assert_pause_aborted_and_retry(scenario);
}

for_strategies!(signal_aborts_the_pause: copy; long: discard, keep, grow);
fn signal_aborts_the_pause(strategy: Strategy) {
    for_each_case([Signal::INT, Signal::TERM], |&signal| {
        let scenario = Scenario::start(strategy);
        let run = scenario.spawn_blocked_in_hook(Hook::StopConsumers, scenario.apply());
        run.signal(signal);
        run.wait().assert_exit_code(130);
        let status = scenario.build_json_command("status").run().assert_success();
        status.assert_state("interrupted");
        assert_pause_aborted_and_retry(scenario);
    });
}

#[track_caller]
fn assert_resumable(scenario: &Scenario, final_output: CommandOutput, state: &str) {
    final_output.assert_error_contains("cutover apply");
    let status = scenario.build_json_command("status").run().assert_success().assert_state(state);
    status.assert_writes_blocked(scenario.setup.strategy != Strategy::DualRead);
    let partitions = scenario.kafka.get_partition_count(&scenario.target);
    assert_eq!(partitions, Some(scenario.setup.partition_counts.1));
    scenario.apply_and_verify();
}

for_strategies!(hook_failure_past_the_point_of_no_return_is_resumable: keep; long: dual_read, discard, copy, grow);
fn hook_failure_past_the_point_of_no_return_is_resumable(strategy: Strategy) {
    let scenario = Scenario::start(strategy);
    scenario.hooks.set_next_behavior(Hook::StartProducers, HookBehavior::Fail);
    let failed = scenario.apply().run().assert_exit_code(1);
    assert_eq!(failed.stdout.contains("is ready for them"), strategy != Strategy::DualRead);
    assert_resumable(&scenario, failed.assert_error_contains("start_producers"), "failed");
}

for_strategies!(signal_past_the_point_of_no_return_is_resumable: discard; long: dual_read, copy);
fn signal_past_the_point_of_no_return_is_resumable(strategy: Strategy) {
    let scenario = Scenario::start(strategy);
    let run = scenario.spawn_blocked_in_hook(Hook::StartProducers, scenario.apply());
    run.signal(Signal::TERM);
    assert_resumable(&scenario, run.wait().assert_exit_code(130), "interrupted");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn max_pause_no_longer_applies_past_the_point_of_no_return() {
    let scenario = start_with_short_max_pause(Strategy::Discard);
    let run = scenario.spawn_blocked_in_hook(Hook::StartProducers, scenario.apply());
    std::thread::sleep(humantime::parse_duration(MAX_PAUSE).unwrap());
    scenario.hooks.release_hanging();
    run.wait().assert_success();
    scenario.assert_migrated();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn unreachable_broker_error_contains_its_address() {
    let scenario = Setup::new(Strategy::Discard).prepare();
    // The listener accepts connections and never responds.
    let unresponsive_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = unresponsive_listener.local_addr().unwrap().to_string();
    let commands = [
        scenario.build_json_command("plan"),
        scenario.build_json_command("status"),
        scenario.apply(),
        scenario.rollback(),
    ];
    for run in commands.map(|command| command.args(["-b", &address]).spawn()) {
        run.wait().assert_exit_code(1).assert_error_contains(&address);
    }
    assert_eq!(scenario.hooks.get_calls(), []);
}
