//! `cutover merge -- COMMAND`: acknowledgements, and the child's lifetime.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::{TopicPair, create_records, find_reordered_keys, parse_lines};
use crate::support::{CutoverCommand, CutoverProcess, Record, Rng, get_seed, wait_until};

/// Shell functions: `receive` reads a record into `$line` and its token into `$token`.
const SHELL_PRELUDE: &str = r#"receive() { read -r line && token=${line#*:\"} && token=${token%%\"*}; }"#;

fn create_topics(old_count: u64, new_count: u64) -> TopicPair {
    let pair = TopicPair::new(3, 2);
    pair.kafka.produce(&pair.old, &create_records("k", 20, 0..old_count));
    pair.kafka.produce(&pair.new, &create_records("k", 20, old_count..old_count + new_count));
    pair
}

fn with_shell_child(merge: CutoverCommand, script: &str) -> CutoverCommand {
    merge.args(["--", "sh", "-c", &format!("{SHELL_PRELUDE}\n{script}")])
}

fn with_batching_child(
    merge: CutoverCommand,
    log: &NamedTempFile,
    batch_size: u64,
    delay_seconds: &str,
) -> CutoverCommand {
    let arguments = [log.path().to_str().unwrap(), &batch_size.to_string(), delay_seconds];
    merge.with_file("child.py", include_str!("batching_child.py")).args(["--", "python3", "child.py"]).args(arguments)
}

/// Skips an entry that a kill truncated.
fn read_log(log: &NamedTempFile) -> Vec<(String, u64)> {
    let text = fs::read_to_string(log).unwrap();
    let entries = text.lines().filter_map(|line| line.strip_suffix(';')?.split_once(' '));
    entries.map(|(key, number)| (key.to_owned(), number.parse().unwrap())).collect()
}

#[track_caller]
fn assert_complete_and_ordered(entries: &[(String, u64)], old_count: u64, new_count: u64) {
    let numbers: BTreeSet<_> = entries.iter().map(|(_, number)| *number).collect();
    assert_eq!(numbers.len() as u64, old_count + new_count, "records were lost");
    assert_eq!(find_reordered_keys(entries, old_count), BTreeSet::new());
}

/// The process IDs on the child's first line of output.
fn wait_for_pids(running: &CutoverProcess) -> Vec<Pid> {
    wait_until("the child prints its process ID", || running.stdout().contains('\n'));
    let stdout = running.stdout();
    stdout.lines().next().unwrap().split(' ').map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap()).collect()
}

fn is_running(pid: Pid) -> bool {
    let state = Command::new("ps").args(["-o", "stat=", "-p", &pid.as_raw_nonzero().to_string()]).output().unwrap();
    state.stdout.trim_ascii().first().is_some_and(|&state| state != b'Z')
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn python_and_java_examples_cross_the_boundary_in_order() {
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");
    let mut pair = create_topics(1_234, 567);
    for (program, source) in [("python3", "merge_child.py"), ("java", "MergeChild.java")] {
        pair.group = format!("{}.{program}", pair.old);
        let output = NamedTempFile::new().unwrap();
        let command =
            ["--exit-at-end", "--", program, &format!("{examples}/{source}"), output.path().to_str().unwrap()];
        assert_eq!(pair.merge().args(command).run().assert_success().stdout, "");

        let text = fs::read_to_string(&output).unwrap();
        let parse_entry = |key: &str, value: &str| (key.to_owned(), value.parse().unwrap());
        let entries: Vec<_> = if program == "java" {
            let records = parse_lines(&text);
            records
                .iter()
                .map(|line| parse_entry(line["key"].as_str().unwrap(), line["value"].as_str().unwrap()))
                .collect()
        } else {
            text.lines().map(|line| line.split_once(' ').unwrap()).map(|(key, value)| parse_entry(key, value)).collect()
        };
        assert_eq!(entries.len(), 1_234 + 567);
        assert_complete_and_ordered(&entries, 1_234, 567);
        assert!(pair.is_drained(&pair.old) && pair.is_drained(&pair.new));
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn records_that_a_killed_reader_has_buffered_are_not_committed() {
    let pair = create_topics(1_000, 0);
    let rejection = pair.merge().args(["--exit-at-end"]).with_json_output().run().assert_exit_code(2);
    rejection.assert_error_contains("--commit-on-read").assert_error_contains("-- COMMAND");
    assert_eq!(pair.sum_commits(&pair.old), 0);

    let script = "for _ in $(seq 40); do receive; echo $token; done; receive; receive; kill -s KILL $$";
    with_shell_child(pair.merge().with_json_output(), script)
        .run()
        .assert_exit_code(1)
        .assert_error_contains("SIGKILL");
    assert_eq!(pair.sum_commits(&pair.old), 40);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn log_lines_and_invalid_acknowledgements_commit_no_offset() {
    let pair = create_topics(1_000, 0);
    let run_script = |script| {
        with_shell_child(pair.merge().args(["--exit-at-end"]).with_json_output(), script).run().assert_exit_code(1)
    };
    run_script("receive; echo ${token}000; sleep 600").assert_error_contains("never sent");
    run_script("receive; echo cutover-ack:0:1; sleep 600").assert_error_contains("never sent");
    run_script("exit 0").assert_error_contains("exited before");
    run_script("exit 3").assert_error_contains("exit status: 3");
    let script = r#"receive; echo "$line"; echo "got $token"; echo 1; printf %s $token"#;
    let outcome = with_shell_child(pair.merge(), script).run().assert_success();
    assert!(outcome.stdout.lines().count() == 4 && outcome.stderr.contains("without acknowledging"), "{outcome}");
    pair.merge()
        .with_json_output()
        .args(["--", "./missing"])
        .run()
        .assert_exit_code(2)
        .assert_error_contains("./missing");
    assert_eq!(pair.sum_commits(&pair.old), 0);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn child_that_never_flushes_gets_few_records_and_times_out() {
    let pair = create_topics(1_000, 0);
    let merge = pair.merge().args(["--ack-timeout", "1s"]).with_json_output();
    let outcome = with_shell_child(merge, "cat > buffer").run().assert_exit_code(1);
    outcome.assert_error_contains("not acknowledged 1 record ").assert_error_contains("flush standard output");
    assert_eq!(pair.sum_commits(&pair.old), 0);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn child_that_writes_more_than_a_pipe_holds_does_not_deadlock() {
    let pair = TopicPair::new(1, 1);
    pair.kafka.produce(&pair.old, &vec![Record::new("k", "x".repeat(200_000)); 10]);
    let script =
        "import json, sys\nfor line in sys.stdin: print('y' * 200_000); print(json.loads(line)['ack'], flush=True)";
    let outcome = pair.merge().args(["--exit-at-end", "--", "python3", "-c", script]).run().assert_success();
    assert_eq!((outcome.stdout.len(), pair.sum_commits(&pair.old)), (10 * 200_001, 10));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn signal_closes_the_input_and_commits_the_final_acknowledgement() {
    for (signal, exit_code) in [(Signal::TERM, 0), (Signal::INT, 130)] {
        let pair = create_topics(1, 0);
        let running = with_shell_child(pair.merge(), "receive; echo $$; cat; echo $token").spawn();
        wait_for_pids(&running);
        running.signal(signal);
        running.wait().assert_exit_code(exit_code);
        assert_eq!(pair.sum_commits(&pair.old), 1);
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn neither_the_child_nor_its_descendants_outlive_merge() {
    let pair = create_topics(0, 0);
    for signals in [&[Signal::KILL][..], &[Signal::TERM, Signal::INT]] {
        let running = with_shell_child(pair.merge(), "sleep 600 & echo $$ $!; wait").spawn();
        let pids = wait_for_pids(&running);
        assert!(pids.iter().copied().all(is_running));
        signals.iter().for_each(|&signal| running.signal(signal));
        running.wait();
        wait_until("both processes are dead", || !pids.iter().copied().any(is_running));
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn child_is_killed_when_its_records_are_reassigned() {
    // The backlog keeps records queued while the child has its maximum in flight.
    let pair = create_topics(1_000, 0);
    let timeouts = ["-X", "session.timeout.ms=6000", "--ack-timeout", "1h"];
    let running =
        with_shell_child(pair.merge().args(timeouts).with_json_output(), "receive; echo $$ >&2; sleep 600").spawn();
    wait_until("the child has the record", || running.stderr().lines().any(|line| line.parse::<u32>().is_ok()));
    running.signal(Signal::STOP);
    assert_eq!(pair.merge_to_stdout().args(["--exit-at-end"]).run().assert_success().stdout.lines().count(), 1_000);
    running.resume().wait().assert_exit_code(1).assert_error_contains("partitions-lost");
}

/// A member joins and another leaves while both children hold unacknowledged records.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn rebalances_with_records_in_flight_cause_no_duplicate() {
    let (pair, log) = (create_topics(0, 0), NamedTempFile::new().unwrap());
    let (mut old_count, mut members) = (0, Vec::new());
    for _ in 0..2 {
        let member = with_batching_child(pair.merge(), &log, 7, "0.01").spawn();
        wait_for_pids(&member);
        members.push(member);
        let logged_count = read_log(&log).len();
        pair.kafka.produce(&pair.old, &create_records("k", 20, old_count..old_count + 1_500));
        old_count += 1_500;
        wait_until("the backlog is being processed", || read_log(&log).len() > logged_count + 700);
    }
    pair.kafka.produce(&pair.new, &create_records("k", 20, old_count..old_count + 100));
    members[0].signal(Signal::TERM);
    members.remove(0).wait().assert_success();
    wait_until("both topics are drained", || pair.is_drained(&pair.old) && pair.is_drained(&pair.new));

    let entries = read_log(&log);
    assert_complete_and_ordered(&entries, old_count, 100);
    assert_eq!(entries.len() as u64, old_count + 100, "records were duplicated");
}

/// Each child is killed in the middle of a backlog, a random time after it has logged a random number of records.
fn assert_kills_lose_nothing(kill_count: u64) {
    let (pair, log) = (create_topics(0, 0), NamedTempFile::new().unwrap());
    let mut rng = Rng::new(get_seed(), "merge child kills");
    let (mut record_count, mut old_count) = (0, 0);
    let count_processed = || read_log(&log).iter().collect::<BTreeSet<_>>().len() as u64;
    for index in 0..kill_count {
        // Producers switch to the new topic halfway, while the old one still has a backlog.
        let (processed_count, is_old) = (count_processed(), index < kill_count / 2);
        let numbers = record_count..processed_count + 1_000;
        record_count = numbers.end;
        old_count = if is_old { record_count } else { old_count };
        pair.kafka.produce(if is_old { &pair.old } else { &pair.new }, &create_records("k", 20, numbers));

        let running = with_batching_child(pair.merge(), &log, 2 + rng.next_below(20), "0.01").spawn();
        let (child, threshold) = (wait_for_pids(&running)[0], processed_count + rng.next_below(400));
        wait_until("the child reaches the kill point", || count_processed() > threshold);
        sleep(Duration::from_micros(rng.next_below(20_000)));
        kill_process(child, Signal::KILL).unwrap();
        running.wait().assert_exit_code(1);
        let committed = pair.sum_commits(&pair.old) + pair.sum_commits(&pair.new);
        assert!(committed as u64 <= count_processed(), "unprocessed records were committed");
    }
    with_batching_child(pair.merge().args(["--exit-at-end"]), &log, 1_000, "0").run().assert_success();
    assert_complete_and_ordered(&read_log(&log), old_count, record_count - old_count);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn child_killed_4_times_loses_no_record_and_keeps_key_order() {
    assert_kills_lose_nothing(4);
}

mod long {
    #[test]
    #[ignore = "needs Kafka: run scripts/test --long"]
    fn child_killed_100_times_loses_no_record_and_keeps_key_order() {
        super::assert_kills_lose_nothing(100);
    }
}
