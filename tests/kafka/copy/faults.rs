//! Copies that are killed while in progress, and targets that another client modifies.

use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rustix::process::Signal;

use super::{
    apply_and_compare, assert_same_records, build_records, delete_records, find_copy_destination, prepare_idle_scenario,
};
use crate::support::{
    CommandOutput, CutoverProcess, Record, Rng, Scenario, Strategy, TEST_TIMEOUT, for_each_case, get_env_number,
    get_seed, get_time_ms,
};

/// A scenario whose rate-limited copy takes a few seconds, and its source records.
pub(super) fn prepare_slow_copy(
    strategy: Strategy,
    records: usize,
    config: super::TopicConfig,
) -> (Scenario, Vec<Record>) {
    prepare_rate_limited(strategy, &build_records(0..records, 1000, 200), config)
}

fn prepare_rate_limited(strategy: Strategy, records: &[Record], config: super::TopicConfig) -> (Scenario, Vec<Record>) {
    let mut scenario = prepare_idle_scenario(strategy, (5, 3), config);
    scenario.set_plan_key("limits.copy_rate", format!("{}B", records.len() * 80));
    scenario.kafka.produce(&scenario.source, records);
    let source = scenario.kafka.read_records(&scenario.source);
    scenario.apply().args(["--until", "copy-history"]).run().assert_success();
    (scenario, source)
}

fn count_stored_records(scenario: &Scenario, topic: &str) -> usize {
    scenario.kafka.get_high_watermarks(topic).values().sum::<i64>() as usize
}

/// Starts `apply`, and returns as soon as it has added to `topic`, or has ended.
pub(super) fn spawn_until_first_write(scenario: &Scenario, topic: &str, until: &str) -> CutoverProcess {
    let watermark_client: BaseConsumer = scenario.kafka.client_config().create().unwrap();
    let end = || watermark_client.fetch_watermarks(topic, 0, TEST_TIMEOUT).unwrap().1;
    let (before, start_time) = (end(), Instant::now());
    let running = scenario.apply().args(["--until", until]).spawn();
    while end() == before && !running.has_exited() {
        assert!(start_time.elapsed() < TEST_TIMEOUT, "nothing was copied:\n{}", running.stderr());
        sleep(Duration::from_millis(5));
    }
    running
}

pub fn kill_runner(running: CutoverProcess) -> CommandOutput {
    running.signal(Signal::KILL);
    running.wait()
}

/// Kills the step that writes to `topic` up to `max_kill_count` times. Returns how many kills interrupted the copy.
fn kill_during_copy(
    scenario: &Scenario,
    topic: &str,
    next_step: &str,
    total_count: usize,
    max_kill_count: u64,
    rng: &mut Rng,
) -> u64 {
    // `copy-history` is rate-limited, and writes its first checkpoint after 500 ms.
    let max_delay_ms = if next_step == "stop-producers" { 800 } else { 40 };
    let (mut kill_count, mut copied_count) = (0, 0);
    while kill_count < max_kill_count && copied_count < total_count {
        let running = if copied_count > 0 && rng.next_below(4) == 0 {
            // Kill the runner while it recovers its position.
            let running = scenario.apply().args(["--until", next_step]).spawn();
            sleep(Duration::from_millis(rng.next_below(500)));
            running
        } else {
            let running = spawn_until_first_write(scenario, topic, next_step);
            sleep(Duration::from_millis(rng.next_below(max_delay_ms)));
            running
        };
        let outcome = kill_runner(running);
        assert!(outcome.has_crashed() || outcome.status.success(), "{outcome}");
        let before = std::mem::replace(&mut copied_count, count_stored_records(scenario, topic));
        assert!(
            copied_count >= before && !outcome.stderr.contains("restarting the copy"),
            "the copy restarted from the beginning: {outcome}"
        );
        kill_count += u64::from(outcome.has_crashed() && copied_count < total_count);
    }
    let final_output = scenario.apply().args(["--until", next_step]).run().assert_success();
    assert!(
        !final_output.stderr.contains("restarting the copy"),
        "the copy restarted from the beginning: {final_output}"
    );
    kill_count
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn rollback_during_copy_or_restore_loses_no_record() {
    for_each_case([(Strategy::Copy, "copy-history"), (Strategy::Keep, "restore")], |&(strategy, step)| {
        let (mut scenario, source) = prepare_slow_copy(strategy, 50_000, &[]);
        if step == "restore" {
            scenario.unset_plan_key("limits.copy_rate");
            scenario.apply().args(["--until", step]).run().assert_success();
        }
        kill_runner(spawn_until_first_write(&scenario, &scenario.target, "set-offsets"));
        scenario.rollback().run().assert_success().assert_state("rolled-back");
        assert!(scenario.matches_topic_spec(&scenario.source, 5));
        assert_same_records(&source, &scenario.kafka.read_records(&scenario.source));
    });
}

#[derive(Debug)]
pub(super) enum TargetChange {
    Appended,
    RecordsDeleted,
    /// The broker replaces every timestamp, which only reading back can see.
    LogAppendTime,
    PartitionsAdded,
}

pub(super) fn change_target(scenario: &Scenario, change: &TargetChange) {
    let (kafka, topic) = (&scenario.kafka, find_copy_destination(scenario));
    match change {
        TargetChange::Appended => kafka.produce(&topic, &[Record::new("foreign", "value")]),
        TargetChange::RecordsDeleted => delete_records(kafka, &topic, &[(0, 1)].into()),
        TargetChange::PartitionsAdded => kafka.create_partitions(&topic, scenario.setup.partition_counts.1 + 1),
        TargetChange::LogAppendTime => {
            kafka.replace_topic_config(&topic, &[("message.timestamp.type", "LogAppendTime")])
        }
    }
}

#[track_caller]
fn assert_rejected_with_source_intact(scenario: &Scenario, outcome: CommandOutput, source: &[Record]) {
    let code = outcome.json["error"]["code"].as_str().unwrap_or_default();
    assert!(["verification-failed", "foreign-records"].contains(&code), "{outcome}");
    assert!(scenario.matches_topic_spec(&scenario.source, 5), "the source is deleted or still fenced");
    assert_same_records(source, &scenario.kafka.read_records(&scenario.source));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn target_modified_during_the_copy_fails_verification() {
    for_each_case([TargetChange::Appended, TargetChange::RecordsDeleted, TargetChange::LogAppendTime], |change| {
        let (mut scenario, source) = prepare_slow_copy(Strategy::Keep, 2000, &[]);
        scenario.set_plan_key("limits.copy_rate", "16KB");
        let running = spawn_until_first_write(&scenario, &find_copy_destination(&scenario), "start-consumers");
        running.signal(Signal::STOP);
        change_target(&scenario, change);
        assert_rejected_with_source_intact(&scenario, running.resume().wait(), &source);
    });
}

for_strategies!(target_modified_after_the_copy_fails_verification: keep, copy);
fn target_modified_after_the_copy_fails_verification(strategy: Strategy) {
    for_each_case([TargetChange::Appended, TargetChange::RecordsDeleted], |change| {
        let scenario = prepare_idle_scenario(strategy, (5, 3), &[]);
        scenario.kafka.produce(&scenario.source, &build_records(0..300, 100, 1));
        let source = scenario.kafka.read_records(&scenario.source);
        scenario.apply().args(["--until", "stop-consumers"]).run().assert_success();
        change_target(&scenario, change);
        assert_rejected_with_source_intact(&scenario, scenario.apply().run(), &source);
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn source_expiry_after_a_crash_restarts_the_copy_and_is_counted() {
    assert_expiry_after_crash_is_counted(0..5, None);
    // The next record of that partition is then too recent for the replay to reach it.
    assert_expiry_after_crash_is_counted(0..1, None);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn copies_of_expired_records_with_future_timestamps_are_not_foreign() {
    assert_expiry_after_crash_is_counted(0..5, Some(get_time_ms() + 600_000));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn foreign_record_with_an_old_timestamp_is_detected_after_source_expiry() {
    let (scenario, source) = prepare_slow_copy(Strategy::Copy, 2000, &[]);
    let kafka = &scenario.kafka;
    scenario.apply().crash_at("saving:checkpoint").run().assert_crashed();
    delete_records(kafka, &scenario.source, &kafka.get_high_watermarks(&scenario.source));
    kafka.produce(&scenario.target, &[Record { timestamp: source[0].timestamp, ..Record::new("foreign", "value") }]);
    scenario.apply().run().assert_exit_code(4).assert_error_contains("holds 1 record that the copy did not write");
}

fn assert_expiry_after_crash_is_counted(partitions: Range<i32>, timestamp: Option<i64>) {
    let records = build_records(0..2000, 1000, 200).into_iter().map(|record| Record { timestamp, ..record });
    let (mut scenario, source) = prepare_rate_limited(Strategy::Copy, &Vec::from_iter(records), &[]);
    // Crashes after writing the first copy phase and before its checkpoint.
    scenario.apply().crash_at("saving:checkpoint").run().assert_crashed();
    delete_records(&scenario.kafka, &scenario.source, &partitions.map(|partition| (partition, 300)).collect());
    scenario.unset_plan_key("limits.copy_rate");
    scenario.apply().run().assert_success();

    // What had been copied and checkpointed before it expired may be kept.
    let target = scenario.kafka.read_records(&scenario.target);
    let copied: std::collections::BTreeSet<_> = target.iter().map(|record| &record.value).collect();
    let (retained, expired): (Vec<_>, Vec<_>) = source.into_iter().partition(|record| copied.contains(&record.value));
    assert_same_records(&retained, &target);
    assert!(expired.iter().all(|record| record.offset < Some(300)));
    assert_eq!(scenario.build_json_command("report").run().json["copies"][0]["expired"], expired.len());
}

mod long {
    use super::*;

    /// `CUTOVER_TEST_KILLS` sets the kill count: half in `copy-history` and half in `restore`.
    #[test]
    #[ignore = "needs Kafka: run scripts/test --long"]
    fn copy_killed_at_random_times_resumes_from_its_checkpoint() {
        let kills_per_step = get_env_number("CUTOVER_TEST_KILLS").unwrap_or(4).div_ceil(2);
        let mut rng = Rng::new(get_seed(), "kills");
        let (mut copy_kill_count, mut restore_kill_count) = (0, 0);
        for _ in 0..kills_per_step + 5 {
            let (scenario, source) = prepare_slow_copy(Strategy::Keep, 100_000, &[]);
            let (staging, total_count) = (find_copy_destination(&scenario), source.len());
            copy_kill_count += kill_during_copy(
                &scenario,
                &staging,
                "stop-producers",
                total_count,
                kills_per_step - copy_kill_count,
                &mut rng,
            );
            scenario.apply().args(["--until", "restore"]).run().assert_success();
            let remaining_count = kills_per_step - restore_kill_count;
            restore_kill_count +=
                kill_during_copy(&scenario, &scenario.target, "set-offsets", total_count, remaining_count, &mut rng);
            apply_and_compare(&scenario, &source);
            if copy_kill_count + restore_kill_count == 2 * kills_per_step {
                break;
            }
        }
        println!("killed {copy_kill_count} times in mid-copy and {restore_kill_count} times in mid-restore");
        assert_eq!(
            (copy_kill_count, restore_kill_count),
            (kills_per_step, kills_per_step),
            "too few kills interrupted a copy"
        );
    }
}
