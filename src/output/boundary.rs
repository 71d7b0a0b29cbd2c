//! The boundary report: each count, and what it means for a consumer.

use std::time::Duration;

use super::ToText;
use super::text::{format_count, format_duration, format_labelled, format_plural, format_table};
use crate::format::{self, format_timestamp};
use crate::merge::{Boundary, BoundaryCounts, Overlap, Place, Scope};

const MAX_EXAMPLE_ROWS: usize = 10;
pub const EXAMPLE_HEADINGS: [&str; 4] = ["key", "first new record", "last old record", ">later by"];

/// A label, and a count with its meaning.
pub type LabelledLine = (&'static str, String);

fn format_key_count(number: u64, estimated: bool) -> String {
    if estimated {
        format!("about {} (an estimate)", format_plural(number, "key"))
    } else {
        format_plural(number, "key")
    }
}

pub fn list_boundary_lines(counts: &BoundaryCounts) -> Vec<LabelledLine> {
    let window = match counts.window {
        Some(window) => format!(
            "both topics were written for {}, from {} to {}",
            format_duration(Duration::from_millis(window.to_ms.abs_diff(window.from_ms))),
            format_timestamp(window.from_ms),
            format_timestamp(window.to_ms),
        ),
        None => "none: by their timestamps, the two topics were never written together".to_owned(),
    };
    let mut in_both = format_key_count(counts.keys_in_both, counts.keys_in_both_estimated);
    if counts.keys_in_both > 0 {
        in_both += ". A consumer that simply subscribed to both topics may have read these out of order. \
                    The merged consumer, and one that read one topic at a time, read their old records first, unless they overlap.";
    }
    let mut overlapping = format_key_count(counts.keys_overlapping, counts.keys_overlapping_estimated);
    if counts.keys_overlapping > 0 {
        overlapping += ", written to the old topic after a first write to the new one. \
                        Any consumer, the merged consumer too, may have read these out of order.";
    }
    let tied = format!(
        "{}, written to both topics in the same millisecond. Timestamps cannot determine their order; \
         a single producer that switched topics wrote the old one first.",
        format_key_count(counts.keys_tied, counts.keys_overlapping_estimated),
    );
    let unkeyed = format!("{} with no key, and so no order to keep", format_plural(counts.unkeyed_records, "record"));
    let undated = format!(
        "{} with no timestamp, which the window and the overlapping keys may omit",
        format_plural(counts.undated_records, "record"),
    );
    let expired =
        format!("up to {} deleted by Kafka before being read", format_plural(counts.expired_offsets, "record"));

    let required_lines = [("window", window), ("in both", in_both), ("overlapping", overlapping)];
    let optional_lines = [
        (counts.keys_tied, ("tied", tied)),
        (counts.unkeyed_records, ("unkeyed", unkeyed)),
        (counts.undated_records, ("undated", undated)),
        (counts.expired_offsets, ("expired", expired)),
    ];
    required_lines
        .into_iter()
        .chain(optional_lines.into_iter().filter(|(number, _)| *number > 0).map(|(_, line)| line))
        .collect()
}

/// The cells under [`EXAMPLE_HEADINGS`].
pub fn format_example_row(Overlap { key, first_new, last_old }: &Overlap) -> [String; 4] {
    let format_position = |position: &Place| format!("partition {} offset {}", position.partition, position.offset);
    let later_by = match u64::try_from(last_old.timestamp.saturating_sub(first_new.timestamp)) {
        Ok(milliseconds @ 1..) if first_new.timestamp >= 0 => format_duration(Duration::from_millis(milliseconds)),
        _ => "unknown".to_owned(),
    };
    [format::format_key(key), format_position(first_new), format_position(last_old), later_by]
}

impl ToText for BoundaryCounts {
    fn to_text(&self) -> String {
        list_boundary_lines(self).iter().map(|(label, text)| format_labelled(&format!("  {label:<13}"), text)).collect()
    }
}

impl ToText for Boundary {
    fn to_text(&self) -> String {
        let mut out = format_labelled("", &format!("Boundary between `{}` and `{}`", self.old_topic, self.new_topic));
        out += &self.get_counts().to_text();
        if !self.examples.is_empty() {
            out += "\n";
            out +=
                &format_table(&EXAMPLE_HEADINGS, self.examples.iter().take(MAX_EXAMPLE_ROWS).map(format_example_row));
        }
        if self.examples.len() > MAX_EXAMPLE_ROWS {
            out += &format!("  `-o json` names {}.\n", format_count(self.examples.len() as u64));
        }
        if self.scope == Scope::Member {
            let scope = "only what this member read since it started. `cutover report` reads all of both topics.";
            out += &format_labelled("  covers       ", scope);
        }
        out
    }
}
