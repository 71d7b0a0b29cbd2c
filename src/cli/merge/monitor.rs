//! Progress messages and metrics while `merge` runs.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use tokio::time::sleep;

use crate::cli::common::print_stderr;
use crate::format::{self, format_truncated_list};
use crate::merge::MergedConsumer;
use crate::output::merge::format_progress;
use crate::output::metrics::MergeMetrics;
use crate::output::text::{format_labelled, format_plural};

const METRICS_INTERVAL: Duration = Duration::from_millis(500);
const METRICS_UPDATES_PER_MESSAGE: usize = 10;

/// Logs the member's progress whenever it changes, and overlapping keys as they appear.
pub async fn report_progress(consumer: &MergedConsumer, metrics: Option<&MergeMetrics>) -> Infallible {
    let (mut last_message, mut reported_keys) = (String::new(), HashSet::new());
    loop {
        for _ in 0..METRICS_UPDATES_PER_MESSAGE {
            sleep(METRICS_INTERVAL).await;
            metrics.inspect(|metrics| metrics.record_progress(&consumer.progress()));
        }
        let message = format_progress(&consumer.progress());
        if message != last_message {
            log_message(&message);
            last_message = message;
        }
        let boundary = consumer.boundary();
        metrics.inspect(|metrics| metrics.show_boundary(&boundary));
        let keys = boundary.examples.into_iter().map(|example| example.key);
        let new_keys: Vec<_> = keys.filter(|key| reported_keys.insert(key.clone())).collect();
        if !new_keys.is_empty() {
            log_message(&format!(
                "{} written to the old topic after the new one, and may be out of order: {}",
                format_plural(new_keys.len() as u64, "key"),
                format_truncated_list(new_keys.iter().map(|key| format::format_key(key))),
            ));
        }
    }
}

pub fn log_message(message: &str) {
    let now = humantime::format_rfc3339_seconds(SystemTime::now());
    print_stderr(&format_labelled(&format!("{now} "), message));
}
