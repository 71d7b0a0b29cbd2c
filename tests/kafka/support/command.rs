//! Runs the `cutover` binary and asserts on its output.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::Value;
use tempfile::TempDir;

use super::{TEST_TIMEOUT, poll_until};

/// A `cutover` command without a terminal. Its working directory and `HOME` are a new temporary directory, so runs
/// share no local state.
pub fn build_command<A: AsRef<OsStr>>(arguments: impl IntoIterator<Item = A>) -> CutoverCommand {
    let binary = std::env::var_os("CUTOVER_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_cutover").into());
    let mut command = Command::new(binary);
    command.args(arguments).env_remove("CUTOVER_BOOTSTRAP_SERVER").env_remove("CUTOVER_COMMAND_CONFIG");
    // No test may use this machine's AWS identity, or reach its metadata service.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_")) {
        command.env_remove(name);
    }
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    let working_directory = TempDir::with_prefix("cutover-run-").unwrap();
    command.current_dir(&working_directory).env("HOME", working_directory.path());
    CutoverCommand { command, working_directory }
}

pub struct CutoverCommand {
    command: Command,
    working_directory: TempDir,
}

impl CutoverCommand {
    pub fn args<A: AsRef<OsStr>>(mut self, arguments: impl IntoIterator<Item = A>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Creates the file `name` in the command's working directory.
    pub fn with_file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.working_directory.path().join(name), content).unwrap();
        self
    }

    /// The same command, run by release 0.2.0.
    pub fn with_previous_release(self) -> Self {
        let mut command =
            Command::new(std::env::var_os("CUTOVER_TEST_PREVIOUS_BINARY").expect("run scripts/test --long"));
        command.args(self.command.get_args()).current_dir(&self.working_directory);
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        Self { command, ..self }
    }

    pub fn with_json_output(self) -> Self {
        self.args(["-o", "json"])
    }

    /// Makes the runner kill itself at `before:STEP` or `after:STEP`.
    pub fn crash_at(self, crash_point: &str) -> Self {
        self.env("CUTOVER_CRASH_AT", crash_point)
    }

    /// Starts the runner, and waits until it has sent itself SIGSTOP at `crash_point`.
    #[track_caller]
    pub fn spawn_frozen_at(self, crash_point: &str) -> CutoverProcess {
        let running = self.env("CUTOVER_FREEZE_AT", crash_point).spawn();
        poll_until(TEST_TIMEOUT, || running.has_state(WaitIdOptions::STOPPED | WaitIdOptions::EXITED));
        let is_frozen = running.has_state(WaitIdOptions::STOPPED);
        assert!(is_frozen, "not frozen at {crash_point}:\n{}", running.stderr());
        running
    }

    pub fn spawn(mut self) -> CutoverProcess {
        // Files, not pipes: a hook that outlives a killed runner would hold a pipe open.
        let create_file = |name| File::create(self.working_directory.path().join(name)).unwrap();
        let command = self.command.stdin(Stdio::null());
        let child = command.stdout(create_file(".stdout")).stderr(create_file(".stderr"));
        let child = child.spawn().expect("cutover starts");
        let arguments = self.command.get_args().map(OsStr::to_string_lossy);
        CutoverProcess {
            command_line: arguments.collect::<Vec<_>>().join(" "),
            child,
            working_directory: self.working_directory,
        }
    }

    #[track_caller]
    pub fn run(self) -> CommandOutput {
        self.spawn().wait()
    }
}

/// A run in progress, killed when dropped.
pub struct CutoverProcess {
    command_line: String,
    child: Child,
    working_directory: TempDir,
}

impl CutoverProcess {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn resume(self) -> Self {
        self.signal(Signal::CONT);
        self
    }

    pub fn has_exited(&self) -> bool {
        self.has_state(WaitIdOptions::EXITED)
    }

    fn has_state(&self, state: WaitIdOptions) -> bool {
        let child = WaitId::Pid(Pid::from_child(&self.child));
        let options = state | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        matches!(waitid(child, options), Ok(Some(_)))
    }

    pub fn stdout(&self) -> String {
        read_text(&self.working_directory.path().join(".stdout"))
    }

    pub fn stderr(&self) -> String {
        read_text(&self.working_directory.path().join(".stderr"))
    }

    #[track_caller]
    pub fn wait(self) -> CommandOutput {
        self.wait_with_timeout(2 * TEST_TIMEOUT)
    }

    #[track_caller]
    pub fn wait_with_timeout(mut self, timeout: Duration) -> CommandOutput {
        let has_exited = poll_until(timeout, || self.has_exited());
        assert!(has_exited, "`cutover {}` timed out:\n{}", self.command_line, self.stderr());
        let (stdout, stderr) = (self.stdout(), self.stderr());
        let outcome = CommandOutput {
            command_line: self.command_line.clone(),
            status: self.child.wait().unwrap(),
            json: serde_json::from_str(&stdout).unwrap_or_default(),
            stdout,
            stderr,
        };
        // The test harness prints this only on failure, when earlier runs explain the last one.
        println!("{outcome}");
        assert!(!outcome.stderr.contains("panicked at"), "cutover panicked");
        if outcome.status.core_dumped() {
            self.working_directory.disable_cleanup(true);
            panic!("cutover dumped core in {}", self.working_directory.path().display());
        }
        outcome
    }
}

impl Drop for CutoverProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn read_text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
}

pub struct CommandOutput {
    command_line: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    /// Standard output, or null if that is not one JSON document.
    pub json: Value,
}

impl CommandOutput {
    #[track_caller]
    pub fn assert_exit_code(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{self}");
        self
    }

    #[track_caller]
    pub fn assert_success(self) -> Self {
        self.assert_exit_code(0)
    }

    /// Whether the runner was killed, as a crash point does.
    pub fn has_crashed(&self) -> bool {
        self.status.signal() == Some(9)
    }

    #[track_caller]
    pub fn assert_crashed(self) -> Self {
        assert!(self.has_crashed(), "expected a crash: {self}");
        self
    }

    #[track_caller]
    pub fn assert_state(self, state: &str) -> Self {
        assert_eq!(self.json["state"], state, "{self}");
        self
    }

    #[track_caller]
    pub fn assert_writes_blocked(self, is_blocked: bool) -> Self {
        assert_eq!(self.json["writes_blocked"], is_blocked, "{self}");
        self
    }

    /// Asserts that the JSON `error` object contains `fragment`. The log on stderr does not count.
    #[track_caller]
    pub fn assert_error_contains(self, fragment: &str) -> Self {
        let error = &self.json["error"];
        let is_well_formed = error["code"].is_string() && error["message"].is_string();
        assert!(is_well_formed, "expected an error with code and message: {self}");
        assert!(error.to_string().contains(fragment), "no `{fragment}` in {error}");
        self
    }

    #[track_caller]
    pub fn assert_error_code(self, code: &str) -> Self {
        assert_eq!(self.json["error"]["code"], code, "{self}");
        self
    }

    /// The `code` of each entry in a list, such as `blockers` or `warnings`.
    #[track_caller]
    pub fn get_codes(&self, list_name: &str) -> Vec<&str> {
        self.get_field_values(list_name, "code")
    }

    /// One text field of each entry in a list.
    #[track_caller]
    pub fn get_field_values(&self, list_name: &str, field: &str) -> Vec<&str> {
        let Some(entries) = self.json[list_name].as_array() else {
            panic!("no list `{list_name}`: {self}");
        };
        let fields = entries.iter().map(|entry| entry[field].as_str().unwrap());
        fields.collect()
    }
}

impl std::fmt::Display for CommandOutput {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { command_line, status, .. } = self;
        write!(formatter, "$ cutover {command_line} ({status})\n{}", self.stderr)?;
        match &self.json {
            Value::Null => write!(formatter, "{:.4000}", self.stdout),
            json => write!(formatter, "{:.4000}", json.to_string()),
        }
    }
}
