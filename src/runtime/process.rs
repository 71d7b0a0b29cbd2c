//! The identity of a process, and whether this machine can prove that it has exited.

use std::{fmt, fs, io};

use serde::{Deserialize, Serialize};

/// Stored in the journal's claims, under the names that `serde` gives.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessIdentity {
    pub host: String,
    pub pid: u32,
    /// The boot ID and the PID namespace, where the system has them. Two containers share a boot ID, and often a host
    /// name, but cannot see each other's processes.
    #[serde(rename = "space")]
    pub namespace: Option<String>,
    /// In clock ticks since boot. It distinguishes processes that reuse a PID.
    #[serde(rename = "started")]
    pub start_time: Option<u64>,
}

impl ProcessIdentity {
    pub(super) fn current() -> Self {
        let pid = std::process::id();
        Self {
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            pid,
            namespace: read_namespace(),
            start_time: read_start_time(pid).ok().flatten(),
        }
    }

    /// False for any process in another namespace.
    pub(super) fn has_exited(&self) -> bool {
        if self.namespace.is_none() || self.namespace != read_namespace() {
            return false;
        }
        // Another user's processes can be hidden from /proc, but not from the null signal.
        let pid = i32::try_from(self.pid).ok().and_then(rustix::process::Pid::from_raw);
        let is_absent = pid.is_some_and(|pid| rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH));
        is_absent || read_start_time(self.pid).is_ok_and(|time| self.start_time.is_some() && time != self.start_time)
    }
}

fn read_namespace() -> Option<String> {
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = fs::read_link("/proc/self/ns/pid").ok()?;
    Some(format!("{} {}", boot_id.trim(), namespace.display()))
}

/// `None` for a zombie.
fn read_start_time(pid: u32) -> io::Result<Option<u64>> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    // The command name precedes the fields, in parentheses, and may contain any character.
    let fields: Vec<_> = stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
    match (fields.first(), fields.get(19).and_then(|ticks| ticks.parse().ok())) {
        (Some(&("Z" | "X")), _) => Ok(None),
        (_, Some(ticks)) => Ok(Some(ticks)),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

impl fmt::Display for ProcessIdentity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "process {} on {}", self.pid, self.host)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn has_exited_only_with_proof() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let start_time = read_start_time(child.id()).unwrap();
        let process = ProcessIdentity { pid: child.id(), start_time, ..ProcessIdentity::current() };
        assert!(!process.has_exited());
        assert!(ProcessIdentity { start_time: Some(1), ..process.clone() }.has_exited(), "its PID was reused");
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(process.has_exited());
        assert!(!ProcessIdentity { namespace: Some("another container".into()), ..process }.has_exited());
    }
}
