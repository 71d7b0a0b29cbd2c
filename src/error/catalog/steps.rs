//! The codes about the steps of a running migration.

use super::Kind::{Error, Obsolete, OverridableError};
use super::{Entry, Section};
use crate::error::ErrorCode;

const NOTES: &str = "\
`broken-seal` and `staging-damaged` stop a run, and not a dry run. Accepting either [gives up a
guarantee](guarantees.md#what-a-plan-can-waive).";

pub(super) const SECTION: Section = Section { title: "Running a migration", entries: ENTRIES, notes: NOTES };

const ENTRIES: &[Entry] = &[
    Entry {
        code: ErrorCode::BrokenSeal,
        kinds: &[OverridableError],
        cause: "Records were written to a fenced topic after its final end offsets were recorded. `accept` \
                applies only when `finish` finds them in the retained topic",
        remedy: "Stop the producer, then run the command again. For `finish`, save the records and accept the code",
    },
    Entry {
        code: ErrorCode::StagingDamaged,
        kinds: &[OverridableError],
        cause: "Another client has deleted staging or some of its records, and the source is deleted",
        remedy: "Accept the code to continue without those records",
    },
    Entry { code: ErrorCode::NoFlush, kinds: &[Obsolete], cause: "No command reports it", remedy: "None" },
    Entry {
        code: ErrorCode::BrokerLag,
        kinds: &[Error],
        cause: "A broker has not applied a change: it is over a minute behind the controller, or still reports \
                the old partition count",
        remedy: "Fix the broker, then run the command again",
    },
    Entry {
        code: ErrorCode::BrokerMayBeFrozen,
        kinds: &[Error],
        cause: "A broker that was sent an irreversible request has left the cluster, and could still forward it",
        remedy: "Restart it, or make sure that its process has exited and pass `--dead-broker`",
    },
    Entry {
        code: ErrorCode::CountChanged,
        kinds: &[Error],
        cause: "Another client has changed the source's partition count",
        remedy: "Roll back, and start again",
    },
    Entry {
        code: ErrorCode::FenceLifted,
        kinds: &[Error],
        cause: "Another client has removed the fence",
        remedy: "Pause the tool that manages the topic, then run the command again",
    },
    Entry {
        code: ErrorCode::GaveBack,
        kinds: &[Error],
        cause: "The previous run ended while it was aborting the pause, so this run only completes the abort",
        remedy: "Run the command again",
    },
    Entry {
        code: ErrorCode::GroupRunning,
        kinds: &[Error],
        cause: "A stopped group has started to read the source again",
        remedy: "Keep it stopped, or add it to `groups.ignore`",
    },
    Entry {
        code: ErrorCode::HookFailed,
        kinds: &[Error],
        cause: "A hook failed, timed out or could not be run",
        remedy: "Fix the hook, then run the command again",
    },
    Entry {
        code: ErrorCode::Interrupted,
        kinds: &[Error],
        cause: "A signal, or the operator at a manual step, stopped the run",
        remedy: "Run the command again to resume",
    },
    Entry {
        code: ErrorCode::ManualStep,
        kinds: &[Error],
        cause: "The step has no hook, and there is no terminal to prompt on",
        remedy: "Perform the step, then pass `--done STEP`",
    },
    Entry {
        code: ErrorCode::MaxPause,
        kinds: &[Error],
        cause: "The pause exceeded `max_pause`",
        remedy: "Fix what the run was waiting for, or raise `max_pause`",
    },
    Entry {
        code: ErrorCode::NoProgress,
        kinds: &[Error],
        cause: "A wait made no progress for `max_pause`",
        remedy: "Fix what the run was waiting for, then run the command again",
    },
    Entry {
        code: ErrorCode::OffsetsOverwritten,
        kinds: &[Error],
        cause: "Another client overwrote the offsets that were set for a group",
        remedy: "Stop that application",
    },
    Entry {
        code: ErrorCode::StagingLost,
        kinds: &[Error],
        cause: "A conflicting topic with the source's name may hold the only copy of its records",
        remedy: "Save them if you need them, delete that topic, and run the command again",
    },
    Entry {
        code: ErrorCode::StrayProducer,
        kinds: &[Error],
        cause: "An unexpected producer or a reconciler has created, or written to, the source's name a second \
                time. Its records were not deleted",
        remedy: "Stop it, then run the command again",
    },
    Entry {
        code: ErrorCode::TopicReplaced,
        kinds: &[Error],
        cause: "A topic's ID has changed: another client has deleted it",
        remedy: "Roll back and start again. If the source is gone, run the command that the message names",
    },
];
