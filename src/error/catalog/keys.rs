//! The codes about keys, partitioners and sizing.

use super::Kind::{Blocker, Note, Overridable, Warning};
use super::{Entry, Section};
use crate::error::ErrorCode;

const NOTES: &str = "\
A source in which the dry run saw no key is copied as unkeyed. If the copy then finds a key, it stops with
`unexpected-key`.";

pub(super) const SECTION: Section = Section { title: "Keys and size", entries: ENTRIES, notes: NOTES };

const ENTRIES: &[Entry] = &[
    Entry {
        code: ErrorCode::PartitionerUnknown,
        kinds: &[Blocker],
        cause: "The keys match no single [partitioner](partitioners.md), or a compacted topic does not show its \
                [sign handling](partitioners.md#sign-handling)",
        remedy: "Set `partitioner`",
    },
    Entry {
        code: ErrorCode::PartitionerAssumed,
        kinds: &[Note],
        cause: "The count does not show the sign handling, so the copy assumes the most common one",
        remedy: "Set `partitioner`, or check with `status` afterwards",
    },
    Entry {
        code: ErrorCode::ModuloUneven,
        kinds: &[Blocker],
        cause: "`modulo` on a keyed topic, to a count that does not divide the old one",
        remedy: "Choose another count, or set `partitioner`",
    },
    Entry {
        code: ErrorCode::SplitKeys,
        kinds: &[Overridable, Warning],
        cause: "Keys are in several partitions, and only timestamps order them. It is a warning if their order is \
                verified",
        remedy: "Wait until the old records have expired",
    },
    Entry {
        code: ErrorCode::PartitionerDiffers,
        kinds: &[Overridable],
        cause: "The stored keys contradict the named partitioner or `modulo`. A rollback checks this too",
        remedy: "Correct `partitioner`, or reconfigure the producers",
    },
    Entry {
        code: ErrorCode::KeysMove,
        kinds: &[Note],
        cause: "After `grow`, a replay can read a key's records out of order",
        remedy: "Use `recreate` with `history = \"keep\"`",
    },
    Entry {
        code: ErrorCode::UnevenKeys,
        kinds: &[Warning],
        cause: "A partition would be empty, receive 2.5 even shares, or exceed `per_partition`",
        remedy: "Use the count that the message names",
    },
    Entry {
        code: ErrorCode::IdleConsumers,
        kinds: &[Warning],
        cause: "A group has more members than the target has partitions",
        remedy: "Use more partitions, or fewer members",
    },
    Entry {
        code: ErrorCode::SizingTooFew,
        kinds: &[Warning],
        cause: "`[sizing]` requires more partitions than the plan has",
        remedy: "Correct either",
    },
    Entry {
        code: ErrorCode::SizingNoAnswer,
        kinds: &[Warning],
        cause: "The floors of `[sizing]` are above its key ceiling",
        remedy: "Change the key",
    },
    Entry {
        code: ErrorCode::SizingDiffers,
        kinds: &[Warning],
        cause: "The declared key count differs by over 10%, or the topic is above the declared peak",
        remedy: "Correct `[sizing]`",
    },
];
