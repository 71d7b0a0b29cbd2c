//! The codes about a command's arguments and preconditions.

use super::Kind::Error;
use super::{Entry, Section};
use crate::error::ErrorCode;

pub(super) const SECTION: Section = Section { title: "Starting a command", entries: ENTRIES, notes: "" };

const ENTRIES: &[Entry] = &[
    Entry {
        code: ErrorCode::BadArguments,
        kinds: &[Error],
        cause: "The command line is invalid",
        remedy: "See `cutover COMMAND --help`",
    },
    Entry {
        code: ErrorCode::BadPlan,
        kinds: &[Error],
        cause: "The plan cannot be read, or is invalid",
        remedy: "Fix the lines that the message shows",
    },
    Entry {
        code: ErrorCode::BadHtmlFile,
        kinds: &[Error],
        cause: "The `--html` file cannot be written, or is the plan",
        remedy: "Specify another file, in a directory that exists",
    },
    Entry {
        code: ErrorCode::BadMetricsAddress,
        kinds: &[Error],
        cause: "The `--metrics` address cannot be bound",
        remedy: "Set `--metrics` to a host and an unused port",
    },
    Entry {
        code: ErrorCode::HistoryLossUnconfirmed,
        kinds: &[Error],
        cause: "The command deletes records, and that was not confirmed by topic name",
        remedy: "Pass `--confirm-history-loss TOPIC`",
    },
    Entry {
        code: ErrorCode::Unconfirmed,
        kinds: &[Error],
        cause: "The operator did not confirm, or there is no terminal to prompt on",
        remedy: "Preview with `--dry-run`, then pass `--yes`",
    },
    Entry {
        code: ErrorCode::ManualStepInPause,
        kinds: &[Error],
        cause: "A step inside the pause has no hook, so an unattended run would exit with writes blocked",
        remedy: "Add the hook, use a terminal, or pass `--manual`",
    },
    Entry {
        code: ErrorCode::NoSuchStep,
        kinds: &[Error],
        cause: "`--until` or `--done` names a step that this migration does not have",
        remedy: "Use a step that `cutover plan` lists",
    },
    Entry {
        code: ErrorCode::PastUntil,
        kinds: &[Error],
        cause: "The step that `--until` names is already done",
        remedy: "Specify a later step, or omit `--until`",
    },
    Entry {
        code: ErrorCode::PlanChanged,
        kinds: &[Error],
        cause: "The plan differs from that of the topic's unfinished migration",
        remedy: "Use a plan with the lines that the message shows",
    },
    Entry {
        code: ErrorCode::RollingBack,
        kinds: &[Error],
        cause: "`apply` was run before a rollback had ended",
        remedy: "First run the command that the message names",
    },
    Entry {
        code: ErrorCode::NotStarted,
        kinds: &[Error],
        cause: "`finish` found no migration of the topic",
        remedy: "Run `apply`",
    },
    Entry {
        code: ErrorCode::NotCutOver,
        kinds: &[Error],
        cause: "`finish` was run before `apply` or `rollback` had completed",
        remedy: "Complete that command first",
    },
    Entry {
        code: ErrorCode::TooLate,
        kinds: &[Error],
        cause: "The migration can no longer be rolled back",
        remedy: "Complete it, then migrate back with the plan that the message shows",
    },
    Entry {
        code: ErrorCode::System,
        kinds: &[Error],
        cause: "An operating system call failed: threads, signals or an output file",
        remedy: "Fix the cause that the message names",
    },
    Entry {
        code: ErrorCode::Internal,
        kinds: &[Error],
        cause: "An invariant of cutover does not hold",
        remedy: "Report it as a bug",
    },
];
