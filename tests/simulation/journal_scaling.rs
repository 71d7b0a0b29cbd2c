//! The journal's cost as it grows, the extended lease of a long copy, and plans that overlap.

use crate::cluster::NewTopic;
use crate::cluster::batch::{Batch, ProducerStamp, Record};
use crate::cluster::log::PartitionLog;
use crate::commands::{Command, Operation, fetch_reports, parse_plans, spawn_command};
use crate::engine::{World, run_to_completion};
use crate::faults::{Action, Condition, Fault};
use crate::scenario::{JOURNAL_TOPIC, Scenario, Strategy};
use crate::simulate::{assert_promises, simulate_from};

fn get_journal_log(world: &mut World) -> &mut PartitionLog {
    let log_index = world.cluster.find_topic(JOURNAL_TOPIC).unwrap().log_index;
    &mut world.cluster.logs[log_index][0]
}

/// How many journal records `report` fetches after a migration that followed `other_record_count` records.
fn count_fetched_records(other_record_count: usize) -> u64 {
    let scenario = Scenario::create_minimal(Strategy::Grow);
    let mut world = scenario.create_world(false);
    let mut journal = NewTopic::new(JOURNAL_TOPIC, 1, 1);
    journal.overrides.insert("retention.ms".into(), "-1".into());
    world.cluster.create_topic(journal, false).unwrap();
    for sequence in 0..other_record_count {
        let value = format!(r#"{{"format":2,"runner":"other","sequence":{sequence},"body":{{"events":[]}}}}"#).into();
        let record = Record { offset: 0, timestamp_ms: 0, key: Some("other-topic".into()), value };
        get_journal_log(&mut world)
            .append_batch(&Batch::encode(&[record], ProducerStamp::NON_IDEMPOTENT), None)
            .unwrap();
    }
    let mut outcome = simulate_from(&scenario, world, Operation::Apply);
    outcome.result.unwrap();
    get_journal_log(&mut outcome.world).fetched_batch_count.set(0);
    let (mut world, reports) =
        run_to_completion(outcome.world.restart_clock(), fetch_reports(parse_plans(&scenario.format_plans(&[]))));
    assert_eq!(reports.unwrap().unwrap()[0]["state"], "finished");
    get_journal_log(&mut world).fetched_batch_count.get()
}

#[test]
fn records_of_other_migrations_do_not_add_to_what_a_command_fetches() {
    let (few, many) = (count_fetched_records(1_500), count_fetched_records(6_000));
    println!("`report` fetches {few} journal records after 1,500 of other migrations, and {many} after 6,000");
    assert!(few > 0 && many == few && many < 1_500);
}

fn create_slow_copy() -> Scenario {
    Scenario {
        copy_rate: Some("3B/s"),
        history_batch_count: 800,
        activity_percent: 0,
        consumers: Vec::new(),
        ..Scenario::create_minimal(Strategy::Copy)
    }
}

#[test]
fn a_long_copy_writes_few_journal_records() {
    let mut world = assert_promises(&create_slow_copy());
    let (duration_s, record_count) = (world.now_ms / 1000, get_journal_log(&mut world).get_end_offset());
    println!("a copy of {duration_s} s writes {record_count} journal records");
    assert!(duration_s > 3_000 && record_count < duration_s as i64 / 5);
}

#[test]
fn two_plans_that_share_a_topic_name_never_both_proceed() {
    let mut single_start_count = 0;
    for seed in 0..12 {
        let scenario = Scenario {
            seed,
            topic_count: 2,
            jitter_percent: 30,
            consumers: Vec::new(),
            ..Scenario::create_minimal(Strategy::Copy)
        };
        let plans =
            scenario.format_plans(&[]).into_iter().map(|plan| parse_plans(&[plan.replace("payments-v2", "orders-v2")]));
        let commands = Vec::from_iter(plans.map(|plans| Command::new(Operation::Apply, plans)));
        let run_both = async {
            futures::future::join_all(commands.into_iter().map(|command| spawn_command(Some(0), command).1)).await
        };
        let (world, results) = run_to_completion(scenario.create_world(false), run_both);
        let start_count = world.faults.started_steps.iter().filter(|step| *step == "create-target").count();
        assert!(start_count <= 1, "seed {seed}: {results:?}");
        single_start_count += start_count;
    }
    assert!(single_start_count > 0, "no plan ever started");
}

mod long {
    use super::*;

    #[test]
    #[ignore = "slow in a debug build: run scripts/test --long"]
    fn a_takeover_during_a_long_copy_keeps_every_promise() {
        // Shorter than the extended lease, about as long, and longer than its limit.
        for duration_ms in [30_000, 121_000, 600_000] {
            let trigger = [Condition::Step("copy-history"), Condition::Time { after_ms: 900_000 }];
            let faults = vec![Fault::new(trigger, [Action::Freeze { duration_ms, is_replaced: true }])];
            assert_eq!(assert_promises(&Scenario { faults, ..create_slow_copy() }).faults.injected_count, 1);
        }
    }
}
