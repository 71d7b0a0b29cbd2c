//! The codes about retention and time limits.

use super::Kind::{Blocker, Note, Overridable, Warning};
use super::{Entry, Section};
use crate::error::ErrorCode;

const NOTES: &str = "\
Sizes are before compression, so `history-expires` can be reported for a `retention.bytes` that would have been
enough.";

pub(super) const SECTION: Section = Section { title: "History and time", entries: ENTRIES, notes: NOTES };

const ENTRIES: &[Entry] = &[
    Entry {
        code: ErrorCode::UnreadExpires,
        kinds: &[Blocker],
        cause: "`open` would expire records that a stopped group has not read",
        remedy: "Start the group, raise retention under `[target]`, or add it to `groups.ignore`",
    },
    Entry {
        code: ErrorCode::HistoryExpires,
        kinds: &[Overridable],
        cause: "`open` would expire records that the source retains. `retention.bytes` is per partition, so fewer \
                partitions retain less",
        remedy: "Raise retention under `[target]`",
    },
    Entry {
        code: ErrorCode::HistoryCompacted,
        kinds: &[Overridable],
        cause: "The target is compacted and the source is not",
        remedy: "Remove `cleanup.policy` from `[target]`",
    },
    Entry {
        code: ErrorCode::HistoryOverdue,
        kinds: &[Note],
        cause: "`open` may expire records that are older than the source's `retention.ms` too",
        remedy: "Raise `retention.ms` under `[target]` to retain them",
    },
    Entry {
        code: ErrorCode::PauseTooLong,
        kinds: &[Blocker],
        cause: "The estimated pause is above `max_pause`",
        remedy: "Raise `max_pause`, or set `new_topic`",
    },
    Entry {
        code: ErrorCode::QuietTooShort,
        kinds: &[Overridable, Warning],
        cause: "Writes are usually further apart than `quiet`, whose default follows the gaps only up to half of \
                `max_pause`. It is overridable if `quiet` is the default and a producer is not idempotent, and \
                otherwise a warning",
        remedy: "Raise `max_pause`, or `quiet` if the plan sets it",
    },
    Entry {
        code: ErrorCode::CopyRateTooLow,
        kinds: &[Warning],
        cause: "The topic is written faster than `copy_rate`",
        remedy: "Raise it",
    },
    Entry {
        code: ErrorCode::RecordsTooLarge,
        kinds: &[Warning],
        cause: "The plan lowers `max.message.bytes` below records that producers write",
        remedy: "Raise it",
    },
];
