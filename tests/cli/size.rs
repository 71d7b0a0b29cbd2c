use serde_json::json;

use crate::{run_cutover, run_cutover_json};

const SIZE_ARGUMENTS: &str = "size --peak 216MB --per-partition 18MB --consumers 9 --keys 12";

#[test]
fn size_reports_bounds_and_costs() {
    let (code, sizing) = run_cutover_json(SIZE_ARGUMENTS);
    assert_eq!((code, &sizing["partitions"]), (0, &json!(12)));
    assert_eq!(sizing["bounds"], json!({ "throughput": 12, "consumers": 9, "keys": 12 }));

    let (_, text, _) = run_cutover(&format!("{SIZE_ARGUMENTS} --current 64 --producers 6"));
    for expected in ["384.0 MB", "72.0 MB", "10.9s", "none (24 > 12)", "illustrative model"] {
        assert!(text.contains(expected), "no {expected:?} in\n{text}");
    }
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
}

#[test]
fn lower_bound_above_upper_bound_has_no_result() {
    let (code, sizing) = run_cutover_json(&SIZE_ARGUMENTS.replace("18MB", "9mb/s"));
    assert_eq!((code, &sizing["partitions"], &sizing["bounds"]["throughput"]), (4, &json!(null), &json!(24)));
}

#[test]
fn single_partition_result_mentions_total_order() {
    assert!(run_cutover("size --peak 1MB --per-partition 18MB --consumers 1").1.contains("total order"));
}

#[test]
fn invalid_size_inputs_are_rejected() {
    for flags in ["", "--peak 216 --per-partition 18", "--peak 1MB --per-partition 0MB", "--peak 1MB --consumers 2"] {
        let (code, rejection) = run_cutover_json(&format!("size {flags}"));
        assert_eq!((code, &rejection["error"]["code"]), (2, &json!("bad-arguments")), "{flags}");
    }
}

#[test]
fn maximum_inputs_do_not_overflow() {
    let max_value_flags = format!("--consumers {0} --producers {0} --brokers {0} --replication-factor {0}", u64::MAX);
    assert_eq!(run_cutover(&format!("size --peak 99EB --per-partition 1B {max_value_flags}")).0, 0);
}
