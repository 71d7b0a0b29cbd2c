//! The codes about `rollback` and `finish`.

use super::Kind::{Blocker, Error, Note, Overridable, OverridableError, Warning};
use super::{Entry, Section};
use crate::error::ErrorCode;

pub(super) const SECTION: Section = Section { title: "In `rollback` and `finish`", entries: ENTRIES, notes: "" };

const ENTRIES: &[Entry] = &[
    Entry {
        code: ErrorCode::OffsetsRenumbered,
        kinds: &[Warning],
        cause: "The source is rebuilt from staging, so its records get other offsets",
        remedy: "Reset consumers that store offsets outside Kafka",
    },
    Entry {
        code: ErrorCode::HistoryGone,
        kinds: &[Warning],
        cause: "The history was discarded, so the topic is recreated empty",
        remedy: "None",
    },
    Entry {
        code: ErrorCode::TombstonesGone,
        kinds: &[Overridable],
        cause: "Producers have used a compacted new name for longer than its `delete.retention.ms`, so keys that \
                they deleted may be restored",
        remedy: "`finish`, and migrate back with `copy`",
    },
    Entry {
        code: ErrorCode::CopyBackExpires,
        kinds: &[Overridable],
        cause: "The source's retention or compaction would delete, or has deleted, records that \
                the target retains",
        remedy: "Run `finish`, and migrate back with `copy`",
    },
    Entry {
        code: ErrorCode::CopyBackRefused,
        kinds: &[Blocker, Error, OverridableError],
        cause: "The source would refuse a config change that copying back needs, or stays compacted and would refuse a record without a key",
        remedy: "Have that config change allowed, or continue with the migration. `accept` lets `apply` start, and has no effect on `rollback`",
    },
    Entry {
        code: ErrorCode::SettingsChanged,
        kinds: &[Blocker, Error],
        cause: "The source's config was changed during the migration. In a rollback, copying back would undo a \
                change to its retention or another limit",
        remedy: "Restore the original value until afterwards",
    },
    Entry {
        code: ErrorCode::KeysReordered,
        kinds: &[Overridable],
        cause: "In `dual-read`, keys were written to the old topic after the new. Copying back puts the new \
                topic's records last",
        remedy: "Have their latest values written again",
    },
    Entry {
        code: ErrorCode::StillSubscribed,
        kinds: &[Warning],
        cause: "A group still has members on the topic that `finish` deletes",
        remedy: "Unsubscribe them from it first",
    },
    Entry {
        code: ErrorCode::KeysMisplaced,
        kinds: &[Overridable],
        cause: "In `finish`: records written since the cutover are not in the partition that holds their key's \
                history",
        remedy: "Run the plan that `status` prints",
    },
    Entry {
        code: ErrorCode::PlacementUnchecked,
        kinds: &[Warning, Note],
        cause: "`finish` could not check the partitions of new records. It is a note if there is no new keyed \
                record",
        remedy: "Run `status` with Read on the topic",
    },
    Entry {
        code: ErrorCode::Drift,
        kinds: &[Warning],
        cause: "The target's count has changed since the migration, or it is fenced",
        remedy: "Identify the client that changes it",
    },
    Entry {
        code: ErrorCode::LateDuplicates,
        kinds: &[Warning],
        cause: "A runner that was taken over wrote a last batch",
        remedy: "Inform the topic's consumers",
    },
];
