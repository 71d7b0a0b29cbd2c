//! Shell completions, manual pages, colour, and redaction of mistyped secrets.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::run_cutover;

#[test]
fn bash_completes_a_command_and_its_options() {
    let (_, script, _) = run_cutover("completions bash");
    let complete_words = |command_line: &str, word_index: usize| {
        let completion_script = format!(
            "COMP_WORDS=({command_line}) COMP_CWORD={word_index}; _cutover cutover ${{COMP_WORDS[{word_index}]}} x; echo ${{COMPREPLY[*]}}"
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, format!("{script}\n{completion_script}")).unwrap();
        String::from_utf8(Command::new("bash").arg(file.path()).output().unwrap().stdout).unwrap()
    };
    assert_eq!(complete_words("cutover roll", 1), "rollback\n");
    assert_eq!(complete_words("cutover apply --take", 2), "--take-over\n");
}

#[test]
fn each_command_has_a_manual_page_with_its_example() {
    let directory = tempfile::tempdir().unwrap();
    assert_eq!(run_cutover(&format!("man {}/man1", directory.path().display())).0, 0);
    for command in
        ["size", "inspect", "init", "check", "plan", "apply", "status", "rollback", "finish", "report", "merge"]
    {
        let page = fs::read_to_string(directory.path().join(format!("man1/cutover-{command}.1"))).unwrap();
        assert!(page.contains("Example"), "{page}");
    }
}

/// Runs `cutover` on a pseudoterminal, and returns its output.
fn run_on_terminal(line: &str, environment: &[(&str, &str)]) -> String {
    let pty_master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    grantpt(&pty_master).and_then(|()| unlockpt(&pty_master)).unwrap();
    let name = ptsname(&pty_master, []).unwrap();
    let open_pty_slave = || File::options().write(true).open(OsStr::from_bytes(name.as_bytes())).unwrap();
    let mut child = Command::new(env!("CARGO_BIN_EXE_cutover"))
        .args(line.split(' '))
        .env_clear()
        .envs([("TERM", "xterm")].iter().chain(environment).copied())
        .stdout(open_pty_slave())
        .stderr(open_pty_slave())
        .spawn()
        .unwrap();
    let mut output_text = Vec::new();
    // On Linux the read fails with EIO once the slave side is closed.
    File::from(pty_master).read_to_end(&mut output_text).ok();
    child.wait().unwrap();
    String::from_utf8(output_text).unwrap()
}

#[test]
fn no_color_disables_escape_sequences() {
    for line in ["--help", "check missing.toml"] {
        assert!(run_on_terminal(line, &[]).contains('\u{1b}'), "{line}");
        let plain = run_on_terminal(line, &[("NO_COLOR", "1")]);
        assert!(!plain.is_empty() && !plain.contains('\u{1b}'), "{plain}");
    }
}

#[test]
fn no_command_echoes_a_config_argument_without_equals_sign() {
    for command in ["status", "plan", "plan plans/orders-grow.toml", "check plans/orders-grow.toml", "inspect"] {
        let (code, stdout, stderr) = run_cutover(&format!("{command} -X sasl.password hunter2 -o json"));
        assert_eq!(code, 2);
        assert!(stderr.contains("KEY=VALUE") && !(stdout + &stderr).contains("hunter2"), "{stderr}");
    }
}
