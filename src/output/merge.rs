//! The progress messages that `merge` prints on standard error.

use super::text::{format_count, format_plural};
use crate::format::format_truncated_list;
use crate::merge::Progress;

/// One line with the member's counts, and the old partitions that new records are waiting for.
pub fn format_progress(progress: &Progress) -> String {
    let delivered = format!(
        "delivered {} old and {} new",
        format_count(progress.old_delivered),
        format_count(progress.new_delivered)
    );
    let state = if let Some(error) = &progress.connection_error {
        format!("retrying: {error}")
    } else if progress.old_partitions + progress.new_partitions == 0 {
        "this member has no assigned partitions".to_owned()
    } else if progress.old_retired {
        "the old topic does not exist, so no record is deferred".to_owned()
    } else if progress.waiting_for.is_empty() {
        format!("the group has {} remaining", format_plural(progress.old_lag + progress.new_lag, "offset"))
    } else {
        let open = match progress.open_transactions.as_slice() {
            [] => String::new(),
            partitions => format!("; a transaction is open in {}", format_truncated_list(partitions)),
        };
        let plural_s = if progress.waiting_for.len() == 1 { "" } else { "s" };
        format!(
            "new records wait for the group to commit old partition{plural_s} {} ({} remaining){open}",
            format_truncated_list(&progress.waiting_for),
            format_plural(progress.old_lag, "offset"),
        )
    };
    format!("{delivered}; {state}")
}
