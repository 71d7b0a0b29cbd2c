//! A run as it happens, on standard error: a live line on a terminal, and timestamped lines in a pipe.

use std::io::Write;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use console::{Term, style};
use futures::FutureExt;
use futures::future::BoxFuture;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use parking_lot::Mutex;

use super::text::{WIDTH, escape_controls, format_bytes, format_count, format_duration, format_labelled};
use crate::copy;
use crate::migration::{Progress, ProgressListener};

/// In a pipe, what keeps changing is logged no more often than this.
const LOG_INTERVAL: Duration = Duration::from_secs(2);

/// There is one terminal, and so one live line.
static PROGRESS_BAR: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);

pub struct TerminalProgress {
    is_interactive: bool,
    live: bool,
    state: Mutex<DisplayState>,
}

#[derive(Default)]
struct DisplayState {
    /// The step that is running, as `3/10 drain`, and what it does.
    step: (String, String),
    logged: Option<(String, Instant)>,
    blocked: bool,
}

impl TerminalProgress {
    pub fn new(is_interactive: bool) -> Self {
        Self { is_interactive, live: Term::stderr().is_term(), state: Mutex::default() }
    }

    /// Clears the progress line. Call it before anything else is printed.
    pub fn clear_line() {
        PROGRESS_BAR.disable_steady_tick();
        PROGRESS_BAR.finish_and_clear();
        PROGRESS_BAR.set_draw_target(ProgressDrawTarget::hidden());
    }

    /// Shows the step, and under it `detail` in full: the end of it names whom the step waits for.
    fn update_bar(&self, template: &str, (step, does): &(String, String), detail: &str) {
        PROGRESS_BAR.set_style(ProgressStyle::with_template(template).expect("the templates are constants"));
        let heading = format!("{step} {:>6}  {}", "", escape_controls(does));
        PROGRESS_BAR.set_prefix(console::truncate_str(&heading, WIDTH - 3, "…").into_owned());
        PROGRESS_BAR.set_message(if template == BAR {
            escape_controls(detail)
        } else {
            format!("\n{}", format_labelled("        ", detail)).trim_end().into()
        });
        if PROGRESS_BAR.is_hidden() {
            PROGRESS_BAR.reset();
            PROGRESS_BAR.set_draw_target(ProgressDrawTarget::stderr());
            PROGRESS_BAR.enable_steady_tick(Duration::from_millis(100));
        }
    }

    fn start_step(&self, state: &mut DisplayState, label: String, description: String) {
        (state.step, state.logged) = ((label, description), None);
        match self.live {
            true => self.update_bar(SPINNER, &state.step, ""),
            false => self.print_line(&state.step.0, &state.step.1),
        }
    }

    fn print_line(&self, label: &str, text: &str) {
        let lines = match self.live {
            true => format_labelled(label, text),
            false => {
                let (time, label) = (humantime::format_rfc3339_millis(SystemTime::now()), label.trim());
                format!("{time} {label}{} {}\n", if label.contains(':') { "" } else { ":" }, escape_controls(text))
            }
        };
        PROGRESS_BAR.suspend(|| drop(std::io::stderr().write_all(lines.as_bytes())));
    }

    fn report_ongoing(&self, state: &mut DisplayState, template: &str, message: &str) {
        if self.live {
            self.update_bar(template, &state.step, message);
            return;
        }
        // Only the numbers in a line change quickly. A line with different text is always logged.
        let kind: String = message
            .chars()
            .filter(|character| character.is_alphabetic())
            .take(if template == BAR { 0 } else { 24 })
            .collect();
        if state.logged.as_ref().is_none_or(|(last, at)| *last != kind || at.elapsed() > LOG_INTERVAL) {
            state.logged = Some((kind, Instant::now()));
            self.print_line(&state.step.0, message);
        }
    }
}

const SPINNER: &str = "{spinner} {prefix}{msg}";
const BAR: &str = "{spinner} {prefix}\n        {bar:20} {wide_msg}";

impl ProgressListener for TerminalProgress {
    fn report_progress(&self, progress: Progress) {
        let state = &mut *self.state.lock();
        match progress {
            Progress::WaitingForLease(subject) => {
                self.start_step(state, "lease".into(), format!("waiting for {subject}"))
            }
            Progress::Rehearsing => {
                self.start_step(state, "rehearsal".into(), "send each request for scratch topics".into())
            }
            Progress::StepStarted { step, number, total, description } => {
                let total = total.map_or("?".into(), |total| total.to_string());
                self.start_step(state, format!("{number:>2}/{total} {step:<16}"), description);
            }
            Progress::StepCompleted { duration } if self.live => {
                self.print_line(
                    &format!("{} {} {:>6}  ", style("✓").green().for_stderr(), state.step.0, format_duration(duration)),
                    &state.step.1,
                );
            }
            Progress::StepCompleted { duration } => {
                self.print_line(&state.step.0, &format!("done in {}", format_duration(duration)))
            }
            Progress::Waiting(subject) => self.report_ongoing(state, SPINNER, &format!("waiting for {subject}")),
            Progress::Copying(copying) => {
                PROGRESS_BAR.set_length(copying.records + copying.remaining);
                PROGRESS_BAR.set_position(copying.records);
                self.report_ongoing(state, BAR, &format_copy_line(&copying));
            }
            Progress::WritesBlocked(blocked) if blocked != state.blocked => {
                state.blocked = blocked;
                let mark = if blocked { style("■").red() } else { style("▶").green() };
                let label = if self.live { format!("{} ", mark.for_stderr()) } else { "pause:".into() };
                self.print_line(&label, if blocked { "writes are blocked" } else { "writes are no longer blocked" });
            }
            Progress::Note(note) => self.print_line(&style("note: ").yellow().for_stderr().to_string(), &note),
            Progress::WritesBlocked(_) | Progress::Lag(_) => {}
        }
    }

    fn confirm_manual_step(&self, instruction: &str) -> Option<BoxFuture<'static, bool>> {
        if !self.is_interactive {
            return None;
        }
        Self::clear_line();
        self.print_line(&style("manual step: ").yellow().bold().for_stderr().to_string(), instruction);
        let answer = async {
            loop {
                match prompt_for_line("Type yes once that is done, or no to stop here: ")
                    .await
                    .map(|answer| answer.to_lowercase())
                    .as_deref()
                {
                    Some("yes" | "y") => return true,
                    Some("no" | "n") | None => return false,
                    Some(_) => {}
                }
            }
        };
        Some(answer.boxed())
    }
}

fn format_copy_line(copying: &copy::Progress) -> String {
    let left = copying.time_left.map_or(String::new(), |left| format!(", {} left", format_duration(left)));
    format!("{} records, {}/s{left}", format_count(copying.records), format_bytes(copying.rate))
}

/// One line of input, or `None` at its end. The terminal stays in its ordinary mode, so that a run
/// which ends while it waits here leaves nothing to reset.
pub async fn prompt_for_line(question: &str) -> Option<String> {
    let _ = std::io::stderr().write_all(format!("{} ", format_labelled("", question).trim_end()).as_bytes());
    let newline_guard = NewlineGuard;
    let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()?.ok()).await.ok()??;
    std::mem::forget(newline_guard);
    Some(line.trim().to_owned())
}

/// Keeps what is printed next off the line of a question that was never answered.
struct NewlineGuard;

impl Drop for NewlineGuard {
    fn drop(&mut self) {
        let _ = std::io::stderr().write_all(b"\n");
    }
}
