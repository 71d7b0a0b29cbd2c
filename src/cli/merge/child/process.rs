//! A child process that cannot outlive this one.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

/// Reads a process group ID, and kills that group at end of input, which arrives even if this process gets SIGKILL.
const WATCHDOG_SCRIPT: &str = r#"trap '' HUP INT TERM; read -r group || exit; read -r _; kill -s KILL -- "-$group""#;

/// Dropping it kills the child and its descendants.
pub struct ChildProcess {
    child: Child,
    process_group: Option<Pid>,
    watchdog: std::process::Child,
}

impl ChildProcess {
    pub fn spawn(program: &OsString, arguments: &[OsString]) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        let watchdog = std::process::Command::new("/bin/sh")
            .args(["-c", WATCHDOG_SCRIPT])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map_err(|error| io::Error::other(format!("its watchdog needs /bin/sh: {error}")))?;
        // In its own process group the child is not sent Ctrl-C, so it can acknowledge what it has read.
        let mut child = Command::new(program)
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()?;
        let (stdin, stdout) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let pid = child.id().expect("the child has not been awaited");
        let process = Self { child, process_group: Pid::from_raw(pid.cast_signed()), watchdog };
        process.watchdog.stdin.as_ref().expect("it is piped").write_all(format!("{pid}\n").as_bytes())?;
        Ok((process, stdin, stdout))
    }

    /// Waits for the child to exit, then kills any descendant that is left. It is safe to cancel.
    pub async fn wait_for_exit(&mut self) -> io::Result<ExitStatus> {
        let status = self.child.wait().await?;
        self.kill_group();
        Ok(status)
    }

    /// Runs once, since the process group ID may be reused afterwards.
    fn kill_group(&mut self) {
        if let Some(process_group) = self.process_group.take() {
            let _ = kill_process_group(process_group, Signal::KILL);
            let _ = self.watchdog.kill();
            let _ = self.watchdog.wait();
        }
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        self.kill_group();
    }
}
