//! The codes about `cutover merge`.

use super::Kind::Error;
use super::{Entry, Section};
use crate::error::ErrorCode;

pub(super) const SECTION: Section = Section { title: "In `merge`", entries: ENTRIES, notes: "" };

const ENTRIES: &[Entry] = &[
    Entry {
        code: ErrorCode::NotDualRead,
        kinds: &[Error],
        cause: "The plan's strategy is not `dual-read`",
        remedy: "Read the topic with an ordinary consumer",
    },
    Entry {
        code: ErrorCode::NoDestination,
        kinds: &[Error],
        cause: "No destination for the records was given",
        remedy: "Add `-- COMMAND`, `--to-topic` or `--commit-on-read`",
    },
    Entry {
        code: ErrorCode::RolledBack,
        kinds: &[Error],
        cause: "The migration has been rolled back, or a rollback is in progress",
        remedy: "Read the old topic with an ordinary consumer, in the same group",
    },
    Entry {
        code: ErrorCode::ChildNotStarted,
        kinds: &[Error],
        cause: "The child process cannot be run",
        remedy: "Specify a program and its arguments after `--`",
    },
    Entry {
        code: ErrorCode::ChildFailed,
        kinds: &[Error],
        cause: "The child failed, or exited before the end offsets with `--exit-at-end`",
        remedy: "Fix the child, then run the command again",
    },
    Entry {
        code: ErrorCode::ChildTimeout,
        kinds: &[Error],
        cause: "The child did not acknowledge records, or exit, within `--ack-timeout`",
        remedy: "Acknowledge each record that has `flush`, or raise `--ack-timeout`",
    },
    Entry {
        code: ErrorCode::BadAcknowledgement,
        kinds: &[Error],
        cause: "The child printed an unknown or out-of-order acknowledgement",
        remedy: "Print each `ack` value unchanged, alone on a line, in order",
    },
    Entry {
        code: ErrorCode::PartitionsLost,
        kinds: &[Error],
        cause: "The group reassigned a partition while the child was processing its records",
        remedy: "Run the command again",
    },
    Entry {
        code: ErrorCode::WriteFailed,
        kinds: &[Error],
        cause: "A write to the topic, the child or standard output failed. Those records were not committed",
        remedy: "Fix the destination, then run the command again",
    },
    Entry {
        code: ErrorCode::MergeStopped,
        kinds: &[Error],
        cause: "The consumer stopped unexpectedly, or its last commit got no response",
        remedy: "Run the command again",
    },
];
