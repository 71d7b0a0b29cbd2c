//! The binary's commands that need no cluster.

mod architecture;
mod check;
mod shell;
mod size;

use std::process::Command;

use serde_json::Value;

/// Runs `cutover` in the repository root, and returns its exit code, stdout and stderr.
fn run_cutover(line: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cutover"));
    let output = command.args(line.split_whitespace()).current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

fn run_cutover_json(line: &str) -> (i32, Value) {
    let (code, stdout, _) = run_cutover(&format!("{line} -o json"));
    (code, serde_json::from_str(&stdout).unwrap())
}
