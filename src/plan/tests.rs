use proptest::prelude::*;

use super::*;

const FULL: &str = r#"
topic = "signal_raw"
partitions = 12
strategy = "recreate"
history = "keep"
partitioner = "fnv1a-reference"
fence = "acl"
producers = ["User:feed"]
managed_by = "strimzi"
accept = ["split-keys"]

[cluster]
bootstrap_server = "localhost:9092"
command_config = "client.properties"

[target]
replication_factor = 3
config = { "retention.ms" = 21600000 }

[groups]
ignore = ["console-consumer-*"]

[limits]
max_pause = "6h"
copy_rate = "100MB"

[hooks]
stop_producers = """
one
two"""

[sizing]
peak = { value = "216MB", source = "a request" }
keys = 12
"#;

const GROW: &str = "topic = 'a'\npartitions = 2\nstrategy = 'grow'\n";

fn parse(text: &str) -> Result<Plan, Error> {
    Plan::parse(text, Path::new("ops/plan.toml"))
}

fn get_error_report(text: &str) -> String {
    match parse(text) {
        Err(Error::Invalid { report, .. }) => report,
        other => panic!("expected errors, got {other:?}"),
    }
}

#[test]
fn a_full_plan_is_read() {
    let plan = parse(FULL).unwrap();
    let partitioner = PartitionerChoice::Named(crate::partitioning::Partitioner::Fnv1aReference);
    assert_eq!(plan.strategy, super::Strategy::Recreate { history: History::Keep { partitioner } });
    assert_eq!(plan.cluster.command_config.unwrap(), Path::new("ops/client.properties"));
    assert_eq!(plan.target.config["retention.ms"], "21600000");
    assert_eq!(plan.limits.copy_rate, Some(100_000_000));
    assert_eq!(plan.limits.quiet, Duration::from_secs(1));
    assert!(plan.groups.ignores("console-consumer-7") && !plan.groups.ignores("billing"));
}

#[test]
fn dual_read_has_a_longer_default_quiet_period() {
    let plan = parse("topic='a'\npartitions=2\nstrategy='dual-read'\nnew_topic='b'").unwrap();
    assert_eq!(plan.limits.quiet, Duration::from_secs(30));
}

#[test]
fn bom_crlf_and_letter_case_are_normalized() {
    let unnormalized = format!("\u{feff}{FULL}")
        .replace('\n', "\r\n")
        .replace("strategy = \"recreate\"", "Strategy=\" RECREATE \"")
        .replace("partitions = 12", "partitions = '12'")
        .replace("[limits]", "[ Limits ]")
        .replace("max_pause = \"6h\"", "max-pause = \"6 Hours\"")
        .replace("100MB", "100 mb/s")
        .replace("[\"User:feed\"]", "'user:feed'")
        .replace("\"retention.ms\" = 21600000", "retention.ms = '6 hours'");
    assert_eq!(parse(&unnormalized).unwrap(), parse(FULL).unwrap());
}

#[test]
fn all_errors_are_reported_with_their_lines() {
    let report = get_error_report(
        "topic = 'a b'\npartitions = 0\nstrategy = 'recreate'\n[limits]\nqiuet = '1s'\nmax_pause = 30\nfence = 'acl'\n",
    );
    for expected in [
        "plan.toml:1:9",
        "plan.toml:2:14",
        "plan.toml:3:12",
        "plan.toml:5:1",
        "plan.toml:6:13",
        "did you mean `quiet`?",
        "`fence` belongs above the first [table]",
    ] {
        assert!(report.contains(expected), "no {expected:?} in\n{report}");
    }
}

#[test]
fn wrong_combinations_are_refused() {
    let copy = "topic = 'a.b'\npartitions = 2\nstrategy = 'copy'\n";
    for (base, extra, expected) in [
        (GROW, "history = 'keep'", "is valid only with"),
        (GROW, "new_topic = 'b'", "keeps the name"),
        (GROW, "partitioner = 'crc32'", "copies nothing"),
        (GROW, "producers = ['User:a']", "is valid only with"),
        (GROW, "Topic = 'b'", "given twice"),
        (GROW, "[target]\nreplication_factor = 2", "creates no topic"),
        (GROW, "[cluster]\nprefix = 'a'", "both the journal"),
        (GROW, "[limits]\nquiet = '6m'", "part of the pause"),
        (GROW, "[limits]\ncopy_rate = 100", "needs its unit"),
        (GROW, "[limits]\ncopy_rate = '100Mb/s'", "bits"),
        (GROW, "accept = ['splitkeys']", "did you mean \"split-keys\""),
        (GROW, "[hooks]\nbefore = ' '", "empty"),
        (copy, "", "needs a name"),
        (copy, "new_topic = 'a.b'", "the same as"),
        (copy, "new_topic = 'a_b'", "collides"),
        (copy, "new_topic = '__consumer_offsets'", "internal to Kafka"),
        (copy, "[target.config]\nretention.ms = '1M'", "minutes or months"),
        (copy, "[target]\nconfig = { a = 1 }\nomit = 'a'", "both set and omitted"),
        ("", "", "`topic` is missing"),
    ] {
        let report = get_error_report(&format!("{base}{extra}"));
        assert!(report.contains(expected), "no {expected:?} in\n{report}");
    }
}

#[test]
fn a_properties_file_given_as_a_plan_shows_no_secret() {
    let report =
        get_error_report("sasl.jaas.config=x required \\\n  password=\"hunter2\";\nssl.key.password: hunter2\n");
    assert!(!report.contains("hunter2"), "{report}");
}

#[test]
fn an_error_beside_a_hook_shows_no_secret() {
    for line in [
        "curl --pass hunter2 https://example.org",
        "before = curl https://ops:hunter2@example.org",
        "before = curl -H 'Authorization: Basic hunter2'",
        "before = deploy api_key=hunter2",
        "hunter2AbC==",
        "stop_producers = mysql -phunter2",
        "[hooks]\nstrat_producers = 'curl -u admin:hunter2'",
        "[Hooks]\nbefor = '''mysql -phunter2\n[ -f x ]\nmysql -phunter2''' x",
    ] {
        let report = get_error_report(line);
        assert!(report.contains("***") && !report.contains("hunter2"), "{report}");
    }
}

#[test]
fn an_oversized_file_is_rejected() {
    assert!(read_text(Path::new("/dev/zero")).unwrap_err().to_string().contains("1 MB"));
}

#[test]
fn the_schema_includes_nested_tables() {
    let schema = build_schema();
    assert_eq!(schema["required"], serde_json::json!(["topic", "partitions", "strategy"]));
    assert_eq!(schema["properties"]["limits"]["properties"]["quiet"]["type"], "string");
}

proptest! {
    #![proptest_config(crate::testing::seeded_config())]

    #[test]
    fn no_edit_panics_or_emits_control_characters(index in 0..FULL.len(), cut in 0..20_usize, text in "[\\PC\\x00-\\x1f]{0,6}") {
        let edited = format!("{}{text}{}", &FULL[..index], &FULL[(index + cut).min(FULL.len())..]);
        if let Err(Error::Invalid { count, report, .. }) = parse(&edited) {
            prop_assert!(count > 0);
            prop_assert!(!report.contains(|c: char| c.is_control() && c != '\n'), "{report:?}");
        }
    }
}
