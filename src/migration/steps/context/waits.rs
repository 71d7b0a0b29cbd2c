//! Reports what a step is waiting for, and ends a wait that makes no progress.

use std::cell::RefCell;
use std::time::Duration;

use tokio::time::Instant;

use super::{Progress, ProgressListener};

pub struct WaitTracker<'a> {
    listener: &'a dyn ProgressListener,
    /// The condition's description, and when that last changed.
    current: RefCell<Option<(String, Instant)>>,
}

impl<'a> WaitTracker<'a> {
    pub(super) fn new(listener: &'a dyn ProgressListener) -> Self {
        Self { listener, current: RefCell::default() }
    }

    /// Returns how long `description` has been unchanged.
    pub fn report_wait(&self, description: String) -> Duration {
        match &mut *self.current.borrow_mut() {
            Some((current, start)) if *current == description => start.elapsed(),
            current => {
                self.listener.report_progress(Progress::Waiting(description.clone()));
                *current = Some((description, Instant::now()));
                Duration::ZERO
            }
        }
    }

    pub fn get_description(&self) -> Option<String> {
        self.current.borrow().as_ref().map(|(description, _)| description.clone())
    }

    pub fn clear(&self) {
        self.current.take();
    }
}
