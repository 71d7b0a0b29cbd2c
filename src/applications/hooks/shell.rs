//! Runs hooks through `sh`.

use std::io::{Read, Seek, SeekFrom};
use std::process::Stdio;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use super::{HookCall, HookRunner};
use crate::error::{CommandError, ErrorCode};
use crate::format::format_duration;
use crate::kafka::ClientConfig;
use crate::plan::Plan;

/// How much of a failed hook's output is shown.
const TAIL_BYTES: usize = 2000;
/// How much of it is searched for secrets first, so that truncation cannot leave part of one.
const SEARCHED_BYTES: u64 = 64 << 10;

/// Hooks inherit the environment that the secrets of `client_config` may come from, so their output is redacted.
pub struct ShellHookRunner {
    pub client_config: ClientConfig,
}

impl HookRunner for ShellHookRunner {
    fn run_hook<'a>(
        &'a self,
        call: HookCall<'a>,
        lease_check: LocalBoxFuture<'a, Result<(), CommandError>>,
    ) -> LocalBoxFuture<'a, Result<(), CommandError>> {
        Box::pin(run_command(call, &self.client_config, lease_check))
    }

    fn find_defect<'a>(&'a self, command: &'a str, plan: &'a Plan) -> LocalBoxFuture<'a, Option<&'static str>> {
        Box::pin(find_defect(command, plan))
    }
}

async fn find_defect(command: &str, plan: &Plan) -> Option<&'static str> {
    let exits_with_error = async |arguments: &[&str]| {
        let output = Command::new("sh").args(arguments).current_dir(plan.directory()).output().await;
        output.is_ok_and(|output| !output.status.success())
    };
    if exits_with_error(&["-n", "-c", command]).await {
        return Some("is not valid for `sh`");
    }
    // Anything else may be an assignment, or be expanded.
    let is_plain =
        |word: &&str| word.chars().all(|character| character.is_alphanumeric() || "./_-".contains(character));
    let program = command.split_whitespace().next().filter(is_plain)?;
    let lookup = if program.contains('/') { r#"test -f "$0" && test -x "$0""# } else { r#"command -v -- "$0""# };
    exits_with_error(&["-c", lookup, program])
        .await
        .then_some("starts with a program that is not found on this host, or not executable")
}

/// Dropping the future kills the hook's process group.
/// `lease_check` is awaited last, since the runner may be suspended while it starts the shell.
async fn run_command(
    HookCall { hook, command, plan, environment }: HookCall<'_>,
    client_config: &ClientConfig,
    lease_check: impl Future<Output = Result<(), CommandError>>,
) -> Result<(), CommandError> {
    let create_error =
        |reason: String| CommandError::failed(ErrorCode::HookFailed, format!("the hook `{}` {reason}", hook.key()));
    let create_spawn_error = |error: std::io::Error| create_error(format!("could not be run: {error}"));
    // Not a pipe: an application that the hook leaves running would hold that open, and would
    // be killed for writing to it once this process has exited.
    let mut output = tempfile::Builder::new().append(true).tempfile().map_err(create_spawn_error)?.into_file();
    let mut child = Command::new("sh")
        // It waits for a line, which is sent once its watchdog runs and the lease is checked.
        .args(["-c", r#"read -r _ && exec sh -c "$0" </dev/null"#, command])
        .current_dir(plan.directory())
        .envs(environment)
        .stdin(Stdio::piped())
        .stdout(output.try_clone().map_err(create_spawn_error)?)
        .stderr(output.try_clone().map_err(create_spawn_error)?)
        // So that Ctrl-C reaches the runner alone, and not a hook that aborts the pause.
        .process_group(0)
        .spawn()
        .map_err(create_spawn_error)?;
    let mut group = KillOnDrop(child.id().and_then(|id| Pid::from_raw(id as i32)));
    let mut watchdog = spawn_watchdog(child.id()).map_err(create_spawn_error)?;
    lease_check.await?;
    child.stdin.take().expect("it is piped").write_all(b"\n").await.map_err(create_spawn_error)?;
    let limit = plan.limits.hook_timeout;
    let mut reason = tokio::select! {
        () = tokio::time::sleep(limit) => format!("was still running after `hook_timeout` ({}), and was killed", format_duration(limit)),
        () = wait_for_suspension(group.0) => "was suspended, as happens when it asks for a password, and was killed. It cannot use the terminal".into(),
        _ = child.wait() => String::new(),
    };
    // It may have ended in time even so, if this process was suspended.
    if let Some(status) = child.try_wait().map_err(create_spawn_error)? {
        group.0 = None;
        // Its input stays open until it has exited, or it would kill what the hook leaves running.
        let input = watchdog.stdin.take();
        let _ = watchdog.kill().await;
        drop(input);
        if status.success() {
            return Ok(());
        }
        reason = format!("failed ({status})");
    }
    let error = create_error(reason + &read_last_lines(&mut output, client_config).unwrap_or_default());
    Err(error.with_next("fix the cause; the plan's hooks may be changed at any time"))
}

/// Resolves if the hook is suspended, as a background job is when it reads the terminal.
async fn wait_for_suspension(hook: Option<Pid>) {
    let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    while !hook.is_some_and(|hook| matches!(waitid(WaitId::Pid(hook), options), Ok(Some(_)))) {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Kills the hook if this process is killed, which closes the watchdog's input. Otherwise
/// a slow `stop_producers` could finish after the next runner has started them again.
fn spawn_watchdog(hook: Option<u32>) -> std::io::Result<Child> {
    Command::new("sh")
        .args(["-c", r#"read -r _; kill -s KILL -- "-$0""#, &hook.ok_or(std::io::ErrorKind::NotFound)?.to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
}

struct KillOnDrop(Option<Pid>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

fn read_last_lines(output: &mut std::fs::File, client_config: &ClientConfig) -> std::io::Result<String> {
    output.seek(SeekFrom::Start(output.metadata()?.len().saturating_sub(SEARCHED_BYTES)))?;
    let mut bytes = Vec::new();
    output.take(SEARCHED_BYTES).read_to_end(&mut bytes)?;
    let text = client_config.redact_secrets(&String::from_utf8_lossy(&bytes));
    let tail = &text[text.ceil_char_boundary(text.len().saturating_sub(TAIL_BYTES))..];
    Ok(tail.lines().map(|line| format!("\n | {line}")).collect())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::applications::hooks::Hook;

    fn create_call<'a>(command: &'a str, plan: &'a Plan) -> HookCall<'a> {
        HookCall { hook: Hook::After, command, plan, environment: Vec::new() }
    }

    #[tokio::test]
    async fn invalid_hook_is_found_without_running_it() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("notes"), "").unwrap();
        let text = "topic = 'orders'\npartitions = 2\nstrategy = 'grow'";
        let plan = Plan::parse(text, &directory.path().join("plan.toml")).unwrap();
        let valid =
            ["touch ran", "/bin/sh -c 'touch ran'", "if true; then touch ran; fi", "A=b ./x", "$TOOL up", "cd .."];
        let invalid = ["./hok start", "./notes", "no-such-program", "touch ran; echo 'open", "if true"];
        for command in valid.into_iter().chain(invalid) {
            assert_eq!(find_defect(command, &plan).await.is_some(), invalid.contains(&command), "{command}");
        }
        assert!(!directory.path().join("ran").exists());
    }

    #[tokio::test]
    async fn suspended_hook_is_killed() {
        let text = "topic = 'orders'\npartitions = 2\nstrategy = 'grow'\nlimits.hook_timeout = '1m'";
        let plan = Plan::parse(text, &std::env::temp_dir().join("plan.toml")).unwrap();
        let failure = run_command(create_call("kill -s STOP $$", &plan), &ClientConfig::new([]), async { Ok(()) })
            .await
            .unwrap_err();
        assert!(failure.message.contains("suspended"), "{failure}");
    }

    #[tokio::test]
    async fn lease_is_checked_after_the_shell_starts() {
        for has_lease in [true, false] {
            let root = tempfile::tempdir().unwrap();
            let (directory, moved) = (root.path().join("plans"), root.path().join("moved"));
            std::fs::create_dir(&directory).unwrap();
            let text = "topic = 'orders'\npartitions = 2\nstrategy = 'grow'";
            let plan = Plan::parse(text, &directory.join("plan.toml")).unwrap();
            let lease_check = async {
                // A shell that had yet to start would not find its directory.
                std::fs::rename(&directory, &moved).unwrap();
                tokio::time::sleep(Duration::from_millis(200)).await;
                if has_lease { Ok(()) } else { Err(CommandError::failed(ErrorCode::LeaseLost, "taken over")) }
            };
            let outcome = run_command(create_call("touch ran", &plan), &ClientConfig::new([]), lease_check).await;
            assert_eq!((outcome.is_ok(), moved.join("ran").exists()), (has_lease, has_lease), "{outcome:?}");
        }
    }

    #[test]
    fn truncated_output_shows_no_part_of_a_secret() {
        let client_config = ClientConfig::new([("sasl.password".into(), "xyzzy-xyzzy".into())]);
        for after in TAIL_BYTES - 15..TAIL_BYTES {
            let mut output = tempfile::tempfile().unwrap();
            write!(output, "é xyzzy-xyzzy{}", ".".repeat(after)).unwrap();
            let excerpt = read_last_lines(&mut output, &client_config).unwrap();
            assert!(excerpt.len() > after && !excerpt.contains('y'), "{excerpt}");
        }
    }
}
