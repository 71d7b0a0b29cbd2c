//! Runs the shell commands that obtain credentials.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncReadExt;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_OUTPUT_SIZE: u64 = 1 << 20;

/// Blocks, and returns the standard output. An error completes the sentence "the command ...".
pub(super) fn run_command(line: &str, directory: &Path) -> Result<Vec<u8>, String> {
    // The caller may be on a runtime's thread, where another runtime cannot block.
    std::thread::scope(|scope| {
        let result = scope.spawn(|| collect_output(line, directory)).join();
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// The command's standard error is dropped, as it may trace a secret.
#[tokio::main(flavor = "current_thread")]
async fn collect_output(line: &str, directory: &Path) -> Result<Vec<u8>, String> {
    let finished = async {
        let mut child = tokio::process::Command::new("sh")
            .args(["-c", line])
            .current_dir(Path::new(".").join(directory))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        let mut output = Vec::new();
        if let Some(stdout) = child.stdout.take() {
            stdout.take(MAX_OUTPUT_SIZE).read_to_end(&mut output).await?;
        }
        std::io::Result::Ok((child.wait().await?, output))
    };
    match tokio::time::timeout(COMMAND_TIMEOUT, finished).await {
        Ok(Ok((status, output))) if status.success() => Ok(output),
        Ok(Ok((status, _))) => Err(format!("failed ({status}); run it manually to find the cause")),
        Ok(Err(error)) => Err(format!("could not be run: {error}")),
        Err(_) => Err(format!("took more than {} s", COMMAND_TIMEOUT.as_secs())),
    }
}
