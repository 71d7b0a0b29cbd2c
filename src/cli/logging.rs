//! Prints the library's `tracing` events on standard error.

use std::io::{self, Write};

use tracing_subscriber::EnvFilter;

use super::common::print_stderr;
use crate::output::text::escape_controls;

/// `verbosity` is the count of `-v` flags.
pub fn install_subscriber(verbosity: u8) {
    let level = ["off", "info", "debug"].get(usize::from(verbosity)).unwrap_or(&"trace");
    let directives = std::env::var(EnvFilter::DEFAULT_ENV).ok().filter(|directives| !directives.is_empty());
    let filter = EnvFilter::new(directives.unwrap_or_else(|| format!("{}={level}", env!("CARGO_CRATE_NAME"))));
    // A program that calls `main` may have installed its own subscriber.
    let _ =
        tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(|| EscapingWriter).try_init();
}

/// Escapes control characters, since an event may quote a broker. Each write is one event.
struct EscapingWriter;

impl Write for EscapingWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        print_stderr(&(escape_controls(String::from_utf8_lossy(event).trim_end()) + "\n"));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
