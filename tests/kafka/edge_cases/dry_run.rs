//! Dry-run findings that need only a topic and some groups.

use super::{DISCARD_PLAN, KEEP_PLAN, NO_CODES, build_plan_command, format_copy_plan, get_finding, run_dry_run};
use crate::inspection::{build_order_records, build_topic_command, create_grown_topic};
use crate::support::{Kafka, Record, Scenario, Setup, Strategy, build_command, for_each_case, get_time_ms};

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn healthy_topic_gets_no_warning() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("healthy", 6, &[]);
    kafka.produce(&topic, &build_order_records(0..500));
    kafka.commit_offsets(&format!("billing-{topic}"), &topic, &kafka.get_high_watermarks(&topic));
    let dual_read = format_copy_plan(&topic).replace("'copy'", "'dual-read'");
    for_each_case(
        [DISCARD_PLAN, KEEP_PLAN, &format_copy_plan(&topic), &dual_read, "partitions = 8\nstrategy = 'grow'"],
        |plan_lines| {
            let dry_run_output = run_dry_run(&kafka, &topic, plan_lines).assert_success();
            assert_eq!(dry_run_output.get_codes("warnings"), NO_CODES);
            let same_name = !plan_lines.contains("new_topic");
            assert_eq!(dry_run_output.get_codes("notes").contains(&"unseen-readers"), same_name);
            assert_eq!(dry_run_output.get_codes("notes").contains(&"auto-create"), plan_lines.contains("recreate"));
        },
    );
    let dry_run_output = run_dry_run(&kafka, &topic, KEEP_PLAN);
    assert_eq!(dry_run_output.json["estimate"]["extra_disk_bytes"], dry_run_output.json["history"]["bytes"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn one_dry_run_reports_five_blockers() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("blocked", 4, &[]);
    kafka.produce(&topic, &build_order_records(0..100));
    kafka.commit_offsets(&format!("stopped-{topic}"), &topic, &kafka.get_log_start_offsets(&topic));
    kafka.commit_offsets(&format!("counter-{topic}"), &topic, &kafka.get_high_watermarks(&topic));
    kafka.create_topic(&format!("counter-{topic}-totals-changelog"), 4, &[]);
    let plan_lines = format!(
        "{DISCARD_PLAN}\n[groups]\nexpect = 'expired'\n[target]\nreplication_factor = 3\n[limits]\nmax_pause = '10ms'"
    );
    let dry_run_output = run_dry_run(&kafka, &topic, &plan_lines).assert_exit_code(4);
    let mut codes = dry_run_output.get_codes("blockers");
    codes.sort_unstable();
    codes.dedup();
    assert_eq!(codes, ["create-refused", "group-behind", "group-missing", "pause-too-long", "streams-state"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn key_skew_is_checked_against_the_declared_partition_throughput() {
    let kafka = Kafka::shared();
    let topic = create_grown_topic(&kafka);
    let sizing = "[sizing]\npeak = '216MB'\nper_partition = '18MB'\nconsumers = 9\nkeys = 12";
    let dry_run_output =
        run_dry_run(&kafka, &topic, &format!("{}\n{sizing}", KEEP_PLAN.replace("= 2", "= 12"))).assert_success();
    assert_eq!(dry_run_output.get_codes("warnings"), ["split-keys", "uneven-keys"]);
    let uneven_keys_warning = get_finding(&dry_run_output, "warnings", "uneven-keys");
    for expected in
        ["12 keys will be distributed unevenly over 12 partitions", "36.0 MB/s", "declared 18.0 MB/s", "declared is 25"]
    {
        assert!(uneven_keys_warning.contains(expected), "no {expected:?} in {uneven_keys_warning}");
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn split_keys_block_a_compacted_topic_until_accepted() {
    let kafka = Kafka::shared();
    let topic = create_grown_topic(&kafka);
    kafka.replace_topic_config(&topic, &[("cleanup.policy", "compact")]);
    assert_eq!(run_dry_run(&kafka, &topic, KEEP_PLAN).assert_exit_code(4).get_codes("blockers"), ["split-keys"]);
    let accepted = run_dry_run(&kafka, &topic, &format!("{KEEP_PLAN}\naccept = ['split-keys']")).assert_success();
    assert!(get_finding(&accepted, "warnings", "split-keys").contains("antenna-"));
    get_finding(&run_dry_run(&kafka, &topic, DISCARD_PLAN), "warnings", "compacted-not-copied");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn records_that_expire_at_open_are_counted_and_block_if_unconsumed() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("aged", 3, &[]);
    let set_day_old_timestamp = |record| Record { timestamp: Some(get_time_ms() - 86_400_000), ..record };
    kafka.produce(&topic, &build_order_records(0..70).into_iter().map(set_day_old_timestamp).collect::<Vec<_>>());
    let (group, old_ends) = (format!("slow-{topic}"), kafka.get_high_watermarks(&topic));
    kafka.produce(&topic, &build_order_records(0..30));
    kafka.commit_offsets(&group, &topic, &kafka.get_log_start_offsets(&topic));
    run_dry_run(&kafka, &topic, KEEP_PLAN).assert_success();

    let format_one_hour_plan = |accept| format!("{KEEP_PLAN}\n{accept}\n[target.config]\n'retention.ms' = '1h'");
    let dry_run_output = run_dry_run(&kafka, &topic, &format_one_hour_plan("")).assert_exit_code(4);
    assert!(get_finding(&dry_run_output, "blockers", "history-expires").contains("70 records"));
    let accepted = format_one_hour_plan("accept = ['history-expires', 'unread-expires']");
    assert_eq!(run_dry_run(&kafka, &topic, &accepted).assert_exit_code(4).get_codes("blockers"), ["unread-expires"]);
    kafka.commit_offsets(&group, &topic, &old_ends);
    run_dry_run(&kafka, &topic, &accepted).assert_success();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn dry_run_warns_of_co_partitioning_connect_sinks_and_schema_subjects() {
    let kafka = Kafka::shared();
    let (topic, joined, other) = (
        kafka.create_unique_topic("framed", 4, &[]),
        kafka.create_unique_topic("joined", 4, &[]),
        kafka.create_unique_topic("other", 5, &[]),
    );
    let add_schema_id = |record| Record { value: Some(b"\0\0\0\0\x2aavro".to_vec()), ..record };
    kafka.produce(&topic, &build_order_records(0..200).into_iter().map(add_schema_id).collect::<Vec<_>>());
    for read in [&topic, &joined, &other] {
        kafka.commit_offsets(&format!("connect-{topic}"), read, &kafka.get_high_watermarks(read));
    }
    let same_name = run_dry_run(&kafka, &topic, KEEP_PLAN).assert_success();
    assert_eq!(same_name.get_codes("warnings"), ["co-partitioned", "connect-sink"]);
    let join = get_finding(&same_name, "warnings", "co-partitioned");
    assert!(join.contains(&*joined) && !join.contains(&*other));

    let new_name = run_dry_run(&kafka, &topic, &format_copy_plan(&topic)).assert_success();
    assert_eq!(new_name.get_codes("warnings"), ["co-partitioned", "schema-subjects"]);
    let subjects = get_finding(&new_name, "warnings", "schema-subjects");
    assert!(subjects.contains(&format!("{topic}-v2-value")) && !subjects.contains("-key"));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn quiet_period_shorter_than_the_produce_interval_gets_a_warning() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("slow", 3, &[]);
    let now = get_time_ms();
    let spaced_records = build_order_records(0..60)
        .into_iter()
        .zip(-59..)
        .map(|(record, index)| Record { timestamp: Some(now + index * 10_000), ..record });
    kafka.produce(&topic, &spaced_records.collect::<Vec<_>>());
    let dry_run_output = run_dry_run(&kafka, &topic, DISCARD_PLAN).assert_success();
    assert!(
        dry_run_output.get_codes("warnings").is_empty()
            && dry_run_output.stdout.contains("wait for 20s without writes"),
        "{dry_run_output}"
    );
    let dry_run_output =
        run_dry_run(&kafka, &topic, &format!("{DISCARD_PLAN}\n[limits]\nquiet = '2s'")).assert_success();
    assert!(get_finding(&dry_run_output, "warnings", "quiet-too-short").contains("10s apart"));
    assert_eq!(
        run_dry_run(&kafka, &topic, &format!("{DISCARD_PLAN}\n[limits]\nquiet = '15s'")).get_codes("warnings"),
        NO_CODES
    );
    assert!(build_topic_command(&kafka, "init", &topic, "--partitions 2").run().stdout.contains("\nquiet = \"21s\""));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn keyed_record_in_an_unkeyed_source_stops_the_copy() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("unkeyed", 3, &[]);
    let apply = |plan_lines: &str, flags: &[&str]| {
        build_plan_command("apply", &kafka, &topic, plan_lines).args(["--yes"]).args(flags).run()
    };
    apply(KEEP_PLAN, &["--until", "copy-history"]).assert_success();
    kafka.produce(&topic, &build_order_records(0..50));
    apply(KEEP_PLAN, &[]).assert_exit_code(4).assert_error_contains("unexpected-key");
    assert_eq!(kafka.get_partition_count(&topic), Some(3));

    build_plan_command("rollback", &kafka, &topic, KEEP_PLAN).args(["--yes"]).run().assert_success();
    apply(&format!("{KEEP_PLAN}\npartitioner = 'crc32'"), &[]).assert_success();
    assert_eq!(
        build_topic_command(&kafka, "inspect", &topic, "").with_json_output().run().json["partitioner"],
        "crc32"
    );
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn generated_plan_passes_check_and_plan() {
    let scenario = Scenario::start(Strategy::Keep);
    let (kafka, live_topic) = (&scenario.kafka, &scenario.source);
    let (randomly_partitioned, compacted) = (
        kafka.create_unique_topic("random", 4, &[]),
        kafka.create_unique_topic("table", 5, &[("cleanup.policy", "compact")]),
    );
    kafka
        .produce_with_config(&[("partitioner", "random")], &randomly_partitioned, &build_order_records(0..200))
        .unwrap();
    kafka.produce(&compacted, &build_order_records(0..200));
    let cases = [
        (live_topic, "--partitions 2", "history = \"keep\""),
        (live_topic, "--partitions 6", "history = \"keep\""),
        (&randomly_partitioned, "--partitions 6", "strategy = \"grow\""),
        (live_topic, "--partitions 2 --strategy copy", "_v2\""),
        (live_topic, "--partitions 2 --strategy recreate", "history = \"keep\""),
        (live_topic, "--partitions 2 --strategy recreate --history discard", "history = \"discard\""),
        (&randomly_partitioned, "--partitions 2", "strategy = \"dual-read\""),
        (&compacted, "--partitions 6", "history = \"keep\""),
    ];
    for_each_case(cases.map(|(topic, flags, expected)| (&**topic, flags, expected)), |(topic, flags, expected)| {
        let plan = build_topic_command(kafka, "init", topic, flags).run().assert_success().stdout;
        assert!(
            plan.contains(expected)
                && plan.contains("\nid = ")
                && plan.contains(scenario.group_id()) == (*topic == &**live_topic)
        );
        for subcommand in ["check", "plan"] {
            build_command([subcommand, "plan.toml"]).with_file("plan.toml", &plan).run().assert_success();
        }
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn dry_run_warns_of_a_missing_hook_executable() {
    let mut scenario = Setup::new(Strategy::Keep).prepare();
    scenario.set_plan_key("hooks.start_producers", "./no-such-script start");
    assert!(
        get_finding(&scenario.build_json_command("plan").run().assert_success(), "warnings", "hook-broken")
            .contains("start_producers")
    );
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn replication_factor_blocker_mentions_offline_brokers() {
    let kafka = Kafka::shared();
    let topic = kafka.create_unique_topic("replication", 3, &[]);
    let dry_run_output =
        run_dry_run(&kafka, &topic, &format!("{DISCARD_PLAN}\n[target]\nreplication_factor = 3")).assert_exit_code(4);
    assert!(
        get_finding(&dry_run_output, "blockers", "create-refused").contains("any broker that is down"),
        "{dry_run_output}"
    );
}
