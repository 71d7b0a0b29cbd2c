//! Named points at which a test build kills or suspends itself. See docs/testing.md.

use std::fmt::Display;

/// The point is named `moment:subject`, and `moment:#step_number`. `step_number` counts this process's steps.
#[cfg(feature = "fault-points")]
pub fn reach_fault_point(moment: &str, subject: impl Display, step_number: usize) {
    use std::sync::{LazyLock, Once};

    use rustix::process::{Signal, getpid, kill_process};

    static FAULTS: LazyLock<Vec<(String, Signal)>> = LazyLock::new(|| {
        let variables = [("CUTOVER_CRASH_AT", Signal::KILL), ("CUTOVER_FREEZE_AT", Signal::STOP)].into_iter();
        variables.filter_map(|(name, signal)| Some((std::env::var(name).ok()?, signal))).collect()
    });
    // A runner that resumes may run the same step again.
    static ONCE: Once = Once::new();
    for (point, signal) in FAULTS.iter() {
        if [format!("{moment}:{subject}"), format!("{moment}:#{step_number}")].contains(point) {
            ONCE.call_once(|| kill_process(getpid(), *signal).expect("a process may signal itself"));
        }
    }
}

#[cfg(not(feature = "fault-points"))]
pub fn reach_fault_point(_: &str, _: impl Display, _: usize) {}
