//! A producer that writes less often than the shortest `quiet`, and that the stop hook misses.

use std::time::Duration;

use crate::edge_cases::{KEEP_PLAN, build_plan_command, get_finding, run_dry_run};
use crate::inspection::build_order_records;
use crate::support::{Kafka, Record, get_time_ms, wait_until};

/// Produces `record_count` records whose timestamps are `interval` apart and end now.
pub fn produce_spaced(kafka: &Kafka, config: &[(&str, &str)], topic: &str, record_count: u32, interval: Duration) {
    let (now, interval_ms) = (get_time_ms(), interval.as_millis() as i64);
    let records = build_order_records(0..record_count).into_iter().zip(1 - i64::from(record_count)..);
    let records = records.map(|(record, index)| Record { timestamp: Some(now + index * interval_ms), ..record });
    kafka.produce_with_config(config, topic, &records.collect::<Vec<_>>()).unwrap();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn acks_0_producer_that_the_hook_misses_loses_no_record() {
    const RECORD_INTERVAL: Duration = Duration::from_secs(3);
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("slow", 3, &[]);
    // The stored gaps are longer than the live ones, so that a stalled test thread cannot miss the quiet period.
    produce_spaced(&kafka, &[], &topic, 30, 3 * RECORD_INTERVAL);
    let plan = format!("{KEEP_PLAN}\n[limits]\nmax_pause = '60s'");
    let running = build_plan_command("apply", &kafka, &topic, &plan).args(["--yes", "--until", "copy-tail"]).spawn();
    wait_until("the pause has begun", || running.stderr().contains("stop the producers"));
    for index in 30..32 {
        std::thread::sleep(RECORD_INTERVAL);
        kafka.produce_with_config(&[("acks", "0")], &topic, &build_order_records(index..index + 1)).unwrap();
    }
    running.wait().assert_success();
    build_plan_command("apply", &kafka, &topic, &plan).args(["--yes"]).run().assert_success();
    assert_eq!(kafka.read_records(&topic).len(), 32);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn produce_intervals_longer_than_max_pause_block_until_accepted() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("slow", 3, &[]);
    produce_spaced(&kafka, &[], &topic, 30, Duration::from_mins(10));
    assert!(
        get_finding(&run_dry_run(&kafka, &topic, KEEP_PLAN).assert_exit_code(4), "blockers", "quiet-too-short")
            .contains("acks=0")
    );
    run_dry_run(&kafka, &topic, &format!("{KEEP_PLAN}\naccept = 'quiet-too-short'")).assert_success();
    let long_pause_output =
        run_dry_run(&kafka, &topic, &format!("{KEEP_PLAN}\n[limits]\nmax_pause = '41m'")).assert_success();
    assert!(long_pause_output.stdout.contains("wait for 20m without writes"), "{long_pause_output}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn slow_idempotent_producer_does_not_block_and_a_fast_one_masks_no_other() {
    const IDEMPOTENT: &[(&str, &str)] = &[("enable.idempotence", "true")];
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("slow", 3, &[]);
    produce_spaced(&kafka, IDEMPOTENT, &topic, 30, Duration::from_mins(10));
    assert_eq!(run_dry_run(&kafka, &topic, KEEP_PLAN).assert_success().get_codes("warnings"), ["quiet-too-short"]);

    let topic = kafka.create_unique_topic("mixed", 3, &[]);
    produce_spaced(&kafka, &[], &topic, 10, Duration::from_secs(10));
    produce_spaced(&kafka, IDEMPOTENT, &topic, 1000, Duration::from_millis(100));
    let dry_run_output = run_dry_run(&kafka, &topic, KEEP_PLAN).assert_success();
    assert!(dry_run_output.stdout.contains("wait for 20s without writes"), "{dry_run_output}");
}
