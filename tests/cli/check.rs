use std::fs;
use std::process::Command;

use crate::{run_cutover, run_cutover_json};

#[test]
fn every_example_plan_is_valid() {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/plans")).unwrap();
    let plans: Vec<_> = files.map(|file| format!("plans/{}", file.unwrap().file_name().display())).collect();
    let (code, checked) = run_cutover_json(&format!("check {}", plans.join(" ")));
    assert_eq!((code, checked["plans"].as_array().map(Vec::len)), (0, Some(plans.len())), "{checked}");
}

#[test]
fn every_invalid_plan_is_reported_in_one_run() {
    let directory = tempfile::tempdir().unwrap();
    let file = |name: &str, content: &[u8]| {
        fs::write(directory.path().join(name), content).unwrap();
        directory.path().join(name).display().to_string()
    };
    let typo = file("typo.toml", b"topic = 'a'\npartitons = 2\nstrategy = 'grow'\n");
    let utf16 = file("utf16.toml", b"\xff\xfet\0o\0");
    let line = format!("check {typo} plans/orders-grow.toml {utf16} missing.toml");
    let (code, _, stderr) = run_cutover(&line);
    assert_eq!(code, 2);
    for expected in ["typo.toml:2:1", "did you mean `partitions`?", "UTF-8", "missing.toml"] {
        assert!(stderr.contains(expected), "no {expected:?} in\n{stderr}");
    }
    assert_eq!(run_cutover_json(&line).1["error"]["code"], "bad-plan");
}

#[test]
fn reference_describes_every_key_of_the_schema() {
    let (_, schema) = run_cutover_json("schema");
    let reference = include_str!("../../docs/plan.md");
    for (name, property) in schema["properties"].as_object().unwrap() {
        let inner = property["properties"].as_object().map(|table| table.keys().collect());
        for key in inner.unwrap_or_else(|| vec![name]) {
            assert!(reference.contains(&format!(" `{key}`")), "docs/plan.md lacks `{key}`");
        }
    }
}

#[test]
fn result_that_cannot_be_written_is_a_failure() {
    let full_device = fs::File::create("/dev/full").unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_cutover")).arg("schema").stdout(full_device).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write the result"));
}

#[test]
fn config_argument_without_equals_sign_is_not_echoed() {
    let (code, stdout, stderr) = run_cutover("schema -X sasl.password hunter2 -o json");
    assert_eq!(code, 2);
    assert!([stdout, stderr].iter().all(|text| text.contains("KEY=VALUE") && !text.contains("hunter2")));
}
