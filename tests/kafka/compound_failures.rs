//! Combinations of two faults, such as a hook failure while a pause is aborted, or an unexpected producer and a
//! rollback.

use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;

use crate::external_changes::write_after_final_end_offsets;
use crate::groups::create_idle_group;
use crate::support::{Brokers, Hook, HookBehavior, Record, Scenario, Setup, Strategy, for_each_case, wait_until};

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn rollback_resumes_an_aborted_pause_without_running_forward_steps() {
    let scenario = Scenario::start(Strategy::DualRead);
    scenario.apply().args(["--until", "fence"]).run().assert_success();
    scenario.wait_for_writes(&scenario.target);
    scenario.hooks.set_next_behavior(Hook::StopProducers, HookBehavior::Fail);
    scenario.hooks.set_next_behavior(Hook::StartProducers, HookBehavior::Fail);
    scenario.rollback().run().assert_exit_code(1).assert_writes_blocked(true);

    let aborted = scenario.rollback().run().assert_exit_code(1).assert_writes_blocked(false);
    assert_eq!(aborted.json["step"], "fence");
    scenario.rollback().run().assert_success().assert_state("rolled-back");
    scenario.assert_source_active();
    scenario.assert_groups_consumed_all(scenario.get_reported_redeliveries());
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn signal_does_not_interrupt_a_resumed_pause_abort() {
    let scenario = Scenario::start(Strategy::Discard);
    scenario.hooks.set_next_behavior(Hook::StopConsumers, HookBehavior::Fail);
    scenario.hooks.set_next_behavior(Hook::StartProducers, HookBehavior::Fail);
    scenario
        .apply()
        .run()
        .assert_exit_code(1)
        .assert_writes_blocked(true)
        .assert_error_contains("the abort of the pause has not ended");

    let run = scenario.spawn_blocked_in_hook(Hook::StartProducers, scenario.apply());
    run.signal(Signal::INT);
    scenario.hooks.release_hanging();
    run.wait().assert_exit_code(1).assert_writes_blocked(false);
    crate::failures::assert_pause_aborted_and_retry(scenario);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn hook_process_is_killed_with_its_runner() {
    let mut scenario = Scenario::start(Strategy::Discard);
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("pid");
    scenario.set_plan_key("hooks.stop_producers", format!("sleep 600 & echo $! > '{}'; wait", path.display()));
    let run = scenario.apply().spawn();
    let pid = || std::fs::read_to_string(&path).unwrap_or_default();
    wait_until("the hook runs", || pid().ends_with('\n'));
    run.signal(Signal::KILL);
    let command_line = Path::new("/proc").join(pid().trim()).join("cmdline");
    wait_until("the hook process has exited", || std::fs::read(&command_line).unwrap_or_default().is_empty());
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn hook_that_exits_while_the_runner_is_frozen_does_not_time_out() {
    let mut scenario = Setup::new(Strategy::Keep).prepare();
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("frozen");
    scenario.set_plan_key("hooks.before", format!("kill -s STOP $PPID; touch '{}'", path.display()));
    scenario.set_plan_key("limits.hook_timeout", "10s");
    let run = scenario.apply().args(["--until", "stop-producers"]).spawn();
    wait_until("the hook has run", || path.exists() || run.has_exited());
    std::thread::sleep(Duration::from_secs(11));
    run.resume().wait().assert_success();
    assert!(path.exists());
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn copy_back_preserves_the_lag_of_an_unmigrated_group() {
    let scenario = Scenario::start(Strategy::Copy);
    let (kafka, source, idle_group) = (&scenario.kafka, &scenario.source, create_idle_group(&scenario));
    scenario.apply().args(["--until", "copy-history"]).run().assert_success();
    scenario.produce_keys(&scenario.target, ["too-early".to_owned()]);
    scenario.apply().run().assert_exit_code(4).assert_error_code("foreign-records");
    scenario.rollback().run().assert_success();
    let (committed_offsets, log_start_offsets, high_watermarks) = (
        kafka.get_committed_offsets(&idle_group, source),
        kafka.get_log_start_offsets(source),
        kafka.get_high_watermarks(source),
    );
    assert_ne!(log_start_offsets, high_watermarks);
    assert_eq!(committed_offsets, log_start_offsets);
    scenario.assert_groups_consumed_all(scenario.get_reported_redeliveries());
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn copy_back_skips_no_record_past_the_final_end_offsets() {
    let scenario = Scenario::start(Strategy::Copy);
    scenario.apply().run().assert_success();
    scenario.assert_traffic_on(&scenario.target);
    write_after_final_end_offsets(&scenario);
    scenario.rollback().run().assert_success();
    scenario.stop_producer_and_drain();
    let stats = scenario.tracker.get_group_stats(scenario.group_id());
    stats.assert_none_lost();
    assert!(stats.duplicate_count <= scenario.get_reported_redeliveries(), "{stats}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn history_consumed_on_the_target_counts_as_redelivered_after_rollback() {
    let scenario = Scenario::start(Strategy::Copy);
    let (kafka, target, idle_group) = (&scenario.kafka, &scenario.target, create_idle_group(&scenario));
    scenario.apply().args(["--until", "start-producers"]).run().assert_success();
    let copied = kafka.read_records(target).len();
    kafka.commit_offsets(&idle_group, target, &kafka.get_high_watermarks(target));
    scenario.rollback().run().assert_success();
    assert_eq!(scenario.get_reported_redeliveries(), copied);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn new_group_gets_offsets_before_switch_producers() {
    let scenario = Scenario::start(Strategy::DualRead);
    scenario.apply().args(["--until", "switch-producers"]).run().assert_success();
    let late_group = create_idle_group(&scenario);
    scenario.apply().crash_at("after:switch-producers").run().assert_crashed();
    assert_eq!(
        scenario.kafka.get_committed_offsets(&late_group, &scenario.target),
        scenario.kafka.get_log_start_offsets(&scenario.target)
    );
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn set_offsets_waits_for_a_consumer_that_restarted_early() {
    let mut scenario = Scenario::start(Strategy::Keep);
    scenario.apply().args(["--until", "set-offsets"]).run().assert_success();
    scenario.apps.apply_hook(Hook::StartConsumers, std::slice::from_ref(&scenario.target));
    wait_until("the member has joined the group", || {
        let status = scenario.build_json_command("status").run().assert_success();
        status.json["board"]["groups"][0]["members"].as_u64() > Some(0)
    });
    scenario.set_plan_key("limits.max_pause", "1s");
    scenario.apply().run().assert_exit_code(1).assert_error_contains(scenario.group_id());
    scenario.apps.apply_hook(Hook::StopConsumers, &[]);
    scenario.unset_plan_key("limits.max_pause");
    scenario.apply_and_verify();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn externally_added_partitions_stop_apply_and_allow_rollback() {
    let scenario = Scenario::start(Strategy::Grow);
    scenario.apply().args(["--until", "fence"]).run().assert_success();
    scenario.kafka.create_partitions(&scenario.source, scenario.setup.partition_counts.1 + 1);
    scenario.apply().run().assert_exit_code(4).assert_writes_blocked(false).assert_error_code("count-changed");
    scenario.rollback().run().assert_success().assert_state("rolled-back");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn accepting_deleted_staging_unblocks_writes() {
    let mut scenario = Scenario::start(Strategy::Keep);
    scenario.apply().args(["--until", "restore"]).run().assert_success();
    let staging = scenario.list_topics().into_iter().find(|topic| topic.contains("staging")).unwrap();
    scenario.kafka.delete_topic(&staging);
    scenario.apply().run().assert_exit_code(4).assert_writes_blocked(true).assert_error_contains("staging-damaged");
    scenario.set_plan_key("accept", "staging-damaged");
    scenario.apply().run().assert_success().assert_writes_blocked(false);
    scenario.assert_topic_active(&scenario.target, scenario.setup.partition_counts.1);
    scenario.assert_groups_consumed_all(0);
}

/// The fence sets `compression.type=gzip`, and gzip would make this pause several times as long.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn copy_back_ignores_the_compression_type_of_the_fence() {
    let scenario = Scenario::start_and_migrate(Strategy::DualRead);
    scenario.rollback().run().assert_success();
    let events = scenario.kafka.read_records(&scenario.journal);
    let last_event = events.iter().map(|event| event.value_text()).rfind(|event| event.contains("\"codec\"")).unwrap();
    assert!(last_event.contains(r#""codec":"none""#), "{last_event}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn copy_back_admits_records_above_the_limits_that_the_source_had() {
    let mut setup = Setup::new(Strategy::Copy);
    setup.groups.clear();
    let mut scenario = setup.prepare();
    scenario.set_plan_key("partitioner", "crc32");
    let (kafka, source, target) = (&scenario.kafka, &scenario.source, &scenario.target);
    kafka.replace_topic_config(source, &[("message.timestamp.after.max.ms", "3600000")]);
    scenario.apply().run().assert_success();
    let source_config = [("message.timestamp.after.max.ms".to_owned(), "3600000".to_owned())].into();

    let limits = [("max.message.bytes", "6000000"), ("message.timestamp.after.max.ms", "172800000")];
    kafka.replace_topic_config(target, &limits);
    let tomorrow_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 + 86_400_000;
    let records = [
        Record::new("large", vec![7; 5_000_000]),
        Record { timestamp: Some(tomorrow_ms), ..Record::new("future", "") },
    ];
    kafka.produce_with_config(&[("message.max.bytes", "6000000")], target, &records).unwrap();

    scenario.rollback().run().assert_success().assert_state("rolled-back");
    let copied = kafka.read_records(source);
    for record in records {
        assert!(copied.iter().any(|copy| (&copy.key, &copy.value) == (&record.key, &record.value)));
    }
    assert_eq!(kafka.get_topic_config(source), source_config);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn copy_rolls_back_after_its_source_is_deleted_or_recreated() {
    for_each_case([false, true], |&is_replaced| {
        let mut setup = Setup::new(Strategy::Copy);
        setup.groups.clear();
        let scenario = setup.prepare();
        scenario.apply().args(["--until", "stop-producers"]).run().assert_success();
        scenario.kafka.delete_topic(&scenario.source);
        if is_replaced {
            scenario.kafka.create_topic(&scenario.source, 3, &[]);
            scenario.apply().run().assert_exit_code(4).assert_error_contains("rollback");
        }
        scenario.rollback().run().assert_success().assert_state("rolled-back");
        assert!(
            scenario.kafka.topic_exists(&scenario.target),
            "the target is the only copy of the history, and must be retained"
        );
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn rollback_completes_after_partitions_are_added_during_copy_back() {
    let scenario = Scenario::start_and_migrate(Strategy::DualRead);
    scenario.rollback().crash_at("after:copy-back").run().assert_crashed();
    scenario.kafka.create_partitions(&scenario.source, scenario.setup.partition_counts.0 + 1);
    scenario.rollback().run().assert_exit_code(4).assert_error_contains("verification-failed");
    let final_output = scenario.rollback().run().assert_success().assert_writes_blocked(false);
    assert!(final_output.json["notes"].to_string().contains("may hold some twice"), "{final_output}");
    scenario.assert_traffic_on(&scenario.source);
    scenario.stop_producer_and_drain();
    scenario.tracker.get_group_stats(scenario.group_id()).assert_none_lost();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn rollback_reports_reordered_keys() {
    let mut scenario = Scenario::start(Strategy::DualRead);
    scenario.apply().args(["--until", "switch-producers"]).run().assert_success();
    scenario.produce_keys(&scenario.target, ["in-turn".to_owned(), "moved".to_owned()]);
    std::thread::sleep(Duration::from_millis(2));
    scenario.produce_keys(&scenario.source, ["in-turn".to_owned()]);
    let dry_run_output = scenario.rollback().args(["--dry-run"]).run().assert_exit_code(4);
    assert_eq!(dry_run_output.get_codes("blockers"), ["keys-reordered"]);
    scenario.set_plan_key("accept", "keys-reordered");
    assert!(dry_run_output.stdout.contains("in-turn") && !dry_run_output.stdout.contains("moved"), "{dry_run_output}");
    let notes = scenario.rollback().run().assert_success().json["notes"].to_string();
    assert!(notes.contains("1 key out of order") && !notes.contains("in-turn"), "{notes}");
}

/// Deleting the topic would delete their committed offsets.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn rollback_is_rejected_after_commits_on_the_recreated_topic() {
    let scenario = Scenario::start(Strategy::Keep);
    let (kafka, topic, idle_group) = (&scenario.kafka, &scenario.source, create_idle_group(&scenario));
    scenario.apply().args(["--until", "start-producers"]).run().assert_success();
    scenario.rollback().args(["--dry-run"]).run().assert_success();
    kafka.commit_offsets(&idle_group, topic, &kafka.get_high_watermarks(topic));
    scenario.rollback().run().assert_exit_code(4).assert_error_contains("consumers have been restarted");
    scenario.apply_and_verify();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn aborted_rollback_reports_that_writes_are_blocked() {
    let scenario = Scenario::start(Strategy::Copy);
    scenario.apply().crash_at("before:start-producers").run().assert_crashed();
    scenario.hooks.set_next_behavior(Hook::StopProducers, HookBehavior::Fail);
    let aborted = scenario.rollback().run().assert_exit_code(1).assert_writes_blocked(true);
    aborted.assert_error_contains("STILL BLOCKED").assert_error_contains("cutover apply");
    scenario.apply_and_verify();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn disabled_topic_deletion_blocks_recreate_but_not_rollback() {
    let broker = Brokers::start_single_node(&["delete.topic.enable=false"]);
    let [recreate, copy] =
        [Strategy::Keep, Strategy::Copy].map(|strategy| Setup::on_cluster(broker.kafka(), strategy).prepare());
    assert!(
        recreate
            .build_json_command("plan")
            .run()
            .assert_exit_code(4)
            .get_codes("blockers")
            .contains(&"deletes-disabled")
    );
    copy.apply().args(["--until", "stop-producers"]).run().assert_success();
    assert!(
        copy.rollback().run().assert_success().assert_state("rolled-back").json["notes"]
            .to_string()
            .contains("was kept")
    );
    copy.finish().run().assert_exit_code(4).assert_error_contains("deletes-disabled");
}
