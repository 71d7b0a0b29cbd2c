//! The content of `--html` and `--metrics`, and their escaping of user-supplied text.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;
use std::{fs, thread};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    CommandOutput, CutoverCommand, CutoverProcess, Hook, HookBehavior, Offsets, Scenario, Setup, Strategy, wait_until,
};

const MARKUP: &str = "</td><script>alert('&')</script>";
const ESCAPED: &str = "&#60;/td&#62;&#60;script&#62;alert(&#39;&#38;&#39;)&#60;/script&#62;";

fn run_with_html(command: CutoverCommand) -> (CommandOutput, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let outcome = command.args(["--html"]).args([file.path()]).run();
    let page = fs::read_to_string(&file).unwrap_or_default();
    for forbidden in ["<script", "src=", "href=", "url(", "@import", "\u{1b}", "\u{202e}"] {
        assert!(!page.contains(forbidden), "{forbidden} in {page}");
    }
    (outcome, page)
}

#[track_caller]
fn assert_page_contains(page: &str, expected: &[&str]) {
    for fragment in expected {
        assert!(page.contains(fragment), "no {fragment} in {page}");
    }
}

fn sum_records(records: &Value) -> u64 {
    records.as_array().unwrap().iter().map(|records| records.as_u64().unwrap()).sum()
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn dry_run_html_is_written_despite_blockers_and_escapes_names() {
    let scenario = Setup::new(Strategy::Discard).prepare();
    let (before, after) = scenario.setup.partition_counts;
    let zero_offsets: Offsets = (0..before).map(|partition| (partition, 0)).collect();
    scenario.kafka.commit_offsets(
        &format!("{}{MARKUP}\u{202e}\u{1b}", scenario.source),
        &scenario.source,
        &zero_offsets,
    );

    let (outcome, page) = run_with_html(scenario.build_json_command("plan"));
    let outcome = outcome.assert_exit_code(4);
    assert_page_contains(&page, &["The plan is blocked", "LOST", "point of no return", "no rollback", ESCAPED]);
    assert_page_contains(&page, &outcome.get_codes("blockers"));
    assert_page_contains(&page, &outcome.get_field_values("steps", "name"));
    assert_eq!(page.matches("<rect").count() as i32, before + after);
    assert_eq!(sum_records(&outcome.json["load"]["after"]), scenario.setup.history_count);

    scenario
        .build_json_command("plan")
        .args(["--html", "no/such/directory.html"])
        .run()
        .assert_exit_code(2)
        .assert_error_contains("no/such/directory.html");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn report_html_shows_the_pause_and_the_load_of_the_deleted_source() {
    let scenario = Setup::new(Strategy::Keep).prepare();
    let before = scenario.kafka.get_high_watermarks(&scenario.source);
    scenario.apply().args(["--until", "create"]).run().assert_success();
    assert_page_contains(&run_with_html(scenario.build_json_command("plan")).1, &["WRITES ARE BLOCKED NOW"]);
    scenario.apply().run().assert_success();

    let (outcome, page) = run_with_html(scenario.build_json_command("report"));
    assert_eq!(outcome.assert_success().json["load"]["before"], json!(before.values().collect::<Vec<_>>()));
    assert_page_contains(
        &page,
        &["class=\"pause\"", "writes were blocked", "read back and compared", "After: ", scenario.group_id()],
    );
    assert_page_contains(&page, &Strategy::Keep.list_steps());
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn report_lists_overlapping_keys_and_finish_keeps_only_their_count() {
    let scenario = Scenario::start(Strategy::DualRead);
    scenario.apply().args(["--until", "switch-producers"]).run().assert_success();
    let write = |topic: &str, keys: &[&str]| {
        scenario.produce_keys(topic, keys.iter().map(|&key| key.to_owned()));
        thread::sleep(Duration::from_millis(2));
    };
    write(&scenario.source, &["in turn", "in order"]);
    write(&scenario.target, &["in turn", "in order", MARKUP]);
    write(&scenario.source, &["in turn", MARKUP, "only old"]);
    write(&scenario.target, &["in turn"]);
    scenario.apply().run().assert_success();

    let (outcome, page) = run_with_html(scenario.build_json_command("report"));
    let boundary = &outcome.assert_success().json["boundary"];
    let reported_keys: Vec<_> =
        boundary["examples"].as_array().unwrap().iter().map(|example| &example["key"]).collect();
    assert_eq!((reported_keys, &boundary["keys_overlapping"]), (vec![&json!(MARKUP), &json!("in turn")], &json!(2)));
    assert_page_contains(&page, &["Overlapping keys", ESCAPED, "Writes were never blocked"]);

    scenario.finish().run().assert_success();
    let (outcome, page) = run_with_html(scenario.build_json_command("report"));
    assert_eq!(outcome.assert_success().json["boundary"]["keys_overlapping"], 2);
    assert!(page.contains("2 keys, written to the old topic after") && !page.contains("in turn"), "{page}");
}

/// A command that serves metrics on an ephemeral port.
struct MetricsProcess(CutoverProcess);

impl MetricsProcess {
    fn start(command: CutoverCommand) -> Self {
        let running = command.args(["--metrics", "127.0.0.1:0"]).spawn();
        wait_until("the metrics URL is logged", || running.stderr().contains("/metrics\n"));
        Self(running)
    }

    fn get(&self, path: &str) -> String {
        let stderr = self.0.stderr();
        let address = stderr.split("http://").nth(1).unwrap().split('/').next().unwrap();
        let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    /// The value on the line of `name` that holds `label`.
    fn get_metric(&self, name: &str, label: &str) -> Option<f64> {
        let text = self.get("/metrics");
        let line = text.lines().find(|line| line.starts_with(&format!("cutover_{name}{{")) && line.contains(label))?;
        line.rsplit(' ').next()?.parse().ok()
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn metrics_report_the_current_step_during_the_pause() {
    let scenario = Scenario::start(Strategy::Keep);
    scenario.hooks.set_next_behavior(Hook::StopConsumers, HookBehavior::Hang);
    let run = MetricsProcess::start(scenario.apply());
    wait_until("the current step is stop-consumers", || run.get_metric("step", "step=\"stop-consumers\"") == Some(1.0));

    let steps = Strategy::Keep.list_steps();
    let step_number = steps.iter().position(|&step| step == "stop-consumers").unwrap() + 1;
    assert_eq!(run.get_metric("writes_blocked", &scenario.source), Some(1.0));
    assert_eq!(
        [run.get_metric("step_number", ""), run.get_metric("steps", "")],
        [step_number, steps.len()].map(|number| Some(number as f64))
    );
    assert_eq!(run.get_metric("step", "step=\"fence\""), None);
    assert!(run.get_metric("copied_records", "").unwrap() >= scenario.setup.history_count as f64);
    assert_eq!(run.get_metric("copy_bytes_per_second", ""), Some(0.0));
    assert!(run.get("/").contains(" 404 "));
    run.0.signal(Signal::TERM);
    run.0.wait().assert_exit_code(130);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn metrics_report_drain_lag_and_escape_the_merge_group_name() {
    let scenario = Scenario::start(Strategy::DualRead);
    scenario.apply().args(["--until", "fence"]).run().assert_success();
    scenario.apps.groups[scenario.group_id()].stop();
    scenario.produce_keys(&scenario.source, (0..500).map(|key| key.to_string()));
    let run = MetricsProcess::start(scenario.apply());
    wait_until("the lag metric reaches 500", || run.get_metric("lag_offsets", "") >= Some(500.0));
    assert_eq!(run.get_metric("writes_blocked", ""), Some(0.0));
    drop(run);

    let group = format!("{}\"}} 1\ncutover_forged\\", scenario.source);
    let merge =
        MetricsProcess::start(scenario.build_text_command("merge").args(["--group", &group, "--commit-on-read"]));
    let old_records = scenario.kafka.get_high_watermarks(&scenario.source).values().sum::<i64>() as f64;
    wait_until("merge has consumed the old topic", || {
        merge.get_metric("merge_delivered_records_total", "side=\"old\"") == Some(old_records)
    });
    let text = merge.get("/metrics");
    assert!(text.contains(r#"\"} 1\ncutover_forged\\""#) && !text.contains("\ncutover_forged"), "{text}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn metrics_port_in_use_is_rejected_before_any_change() {
    let scenario = Setup::new(Strategy::DualRead).prepare();
    let occupied_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = occupied_listener.local_addr().unwrap().to_string();
    scenario.apply().args(["--metrics", &address]).run().assert_exit_code(2).assert_error_contains(&address);
    assert!(!scenario.kafka.topic_exists(&scenario.target) && !scenario.kafka.topic_exists(&scenario.journal));
}
