//! The codes about the copy.

use super::Kind::Error;
use super::{Entry, Section};
use crate::error::ErrorCode;

pub(super) const SECTION: Section = Section { title: "Copying", entries: ENTRIES, notes: "" };

const ENTRIES: &[Entry] = &[
    Entry {
        code: ErrorCode::CopyBackPartitioner,
        kinds: &[Error],
        cause: "A rollback cannot determine the partitioner for copying back",
        remedy: "Set `partitioner` and roll back again, or continue with `apply`",
    },
    Entry {
        code: ErrorCode::CopyDiffers,
        kinds: &[Error],
        cause: "A resumed copy differs from what was already written, or compaction removed uncopied tombstones",
        remedy: "Roll back and apply again. For compaction, raise `copy_rate` or the source's \
                `delete.retention.ms`, and run the command again",
    },
    Entry {
        code: ErrorCode::CopyTooSlow,
        kinds: &[Error],
        cause: "The copy is falling behind the producers",
        remedy: "Raise `copy_rate`, run nearer the brokers, or wait for less traffic",
    },
    Entry {
        code: ErrorCode::ForeignRecords,
        kinds: &[Error],
        cause: "The copy's destination holds records that the copy did not write",
        remedy: "Stop that producer, then roll back",
    },
    Entry {
        code: ErrorCode::KeylessRecord,
        kinds: &[Error],
        cause: "A record has no key, and the copy's destination is compacted from its creation",
        remedy: "Roll back. Set `cleanup.policy` to `delete` in `target.config`, or remove those records",
    },
    Entry {
        code: ErrorCode::UnexpectedKey,
        kinds: &[Error],
        cause: "A record has a key, in a source that is copied as unkeyed",
        remedy: "Roll back, set `partitioner`, and apply again",
    },
    Entry {
        code: ErrorCode::VerificationFailed,
        kinds: &[Error],
        cause: "The copy does not match the source",
        remedy: "Identify the client that changed it, then roll back and apply again",
    },
];
