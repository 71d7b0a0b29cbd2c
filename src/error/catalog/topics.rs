//! The codes about the source topic and the cluster.

use super::Kind::{Blocker, Error, Note, Overridable, OverridableError, Warning};
use super::{Entry, Section};
use crate::error::ErrorCode;

pub(super) const SECTION: Section = Section { title: "The topic and the cluster", entries: ENTRIES, notes: "" };

const ENTRIES: &[Entry] = &[
    Entry {
        code: ErrorCode::NoTopic,
        kinds: &[Blocker, Error],
        cause: "The source does not exist",
        remedy: "Check the name and the cluster",
    },
    Entry {
        code: ErrorCode::NoTopicId,
        kinds: &[Blocker],
        cause: "The brokers give topics no IDs",
        remedy: "Upgrade to Kafka 2.8 or later",
    },
    Entry {
        code: ErrorCode::Denied,
        kinds: &[Blocker, Error],
        cause: "This principal lacks an ACL. A denied request never counts as an empty result",
        remedy: "Grant the ACL",
    },
    Entry {
        code: ErrorCode::OfflinePartitions,
        kinds: &[Blocker, Error],
        cause: "A partition has no leader. The checks that need its records wait for the next `plan`",
        remedy: "Restart its brokers",
    },
    Entry {
        code: ErrorCode::UnderReplicated,
        kinds: &[Overridable],
        cause: "A replica is out of sync",
        remedy: "Wait until it has caught up",
    },
    Entry {
        code: ErrorCode::UnevenReplicas,
        kinds: &[Blocker],
        cause: "The source's partitions have different numbers of replicas",
        remedy: "Set `replication_factor` under `[target]`",
    },
    Entry {
        code: ErrorCode::DeletesDisabled,
        kinds: &[Blocker, Warning, Error],
        cause: "Topic deletion is disabled: a blocker for `recreate`, and a warning for a new name. The dry run \
                detects it only with DescribeConfigs on the cluster",
        remedy: "Set `delete.topic.enable=true`",
    },
    Entry {
        code: ErrorCode::AlreadyFenced,
        kinds: &[Blocker],
        cause: "The source has the fence's config, so its original values are unknown",
        remedy: "End the other migration, or restore the original values",
    },
    Entry {
        code: ErrorCode::NameTaken,
        kinds: &[Blocker, Error],
        cause: "The target's or staging's name is in use",
        remedy: "Use another name",
    },
    Entry {
        code: ErrorCode::OrphanedStaging,
        kinds: &[Blocker],
        cause: "A staging topic holds records, and the journal has no migration for it. It may be the only copy",
        remedy: "See [a deleted journal](journal.md#a-deleted-journal)",
    },
    Entry {
        code: ErrorCode::Busy,
        kinds: &[Blocker],
        cause: "An unfinished migration uses the source's or the target's name",
        remedy: "Finish that one, or roll it back",
    },
    Entry {
        code: ErrorCode::CreateRefused,
        kinds: &[Blocker],
        cause: "The broker would reject a CreateTopics request: a policy, a config value, or too few brokers",
        remedy: "Fix `[target]`; `omit` removes a config key",
    },
    Entry {
        code: ErrorCode::TargetMade,
        kinds: &[Blocker, Warning],
        cause: "`[target]` was edited too late to take effect. It is a warning once clients have been affected",
        remedy: "Revert the edit, or roll back",
    },
    Entry {
        code: ErrorCode::FenceRefused,
        kinds: &[Blocker],
        cause: "The broker would reject the fence's config",
        remedy: "Use `fence = \"acl\"`, or else `\"none\"`",
    },
    Entry {
        code: ErrorCode::GrowRefused,
        kinds: &[Blocker],
        cause: "The broker would reject the CreatePartitions request",
        remedy: "Set `partitions` to a count that it allows",
    },
    Entry {
        code: ErrorCode::NotGrowing,
        kinds: &[Blocker],
        cause: "`grow` to no more partitions than there are",
        remedy: "Use `recreate` or `copy`",
    },
    Entry {
        code: ErrorCode::GrowCompacted,
        kinds: &[Blocker],
        cause: "A key that moved would retain its old value in its old partition",
        remedy: "Use `recreate` with `history = \"keep\"`",
    },
    Entry {
        code: ErrorCode::CompactedNotCopied,
        kinds: &[Overridable, Warning],
        cause: "The source holds each key's current value, and the target starts empty. It is a warning with \
                `history = \"discard\"`, which is confirmed by topic name",
        remedy: "Use a strategy that copies",
    },
    Entry {
        code: ErrorCode::SameCount,
        kinds: &[Warning],
        cause: "The topic has this count already",
        remedy: "Check that the plan was not applied before",
    },
    Entry {
        code: ErrorCode::OmitUnused,
        kinds: &[Warning],
        cause: "`omit` lists a config key that the source does not have",
        remedy: "Correct its spelling",
    },
    Entry {
        code: ErrorCode::TooFewReplicas,
        kinds: &[Warning],
        cause: "The plan's replication factor is below `min.insync.replicas`",
        remedy: "Raise `replication_factor`, or lower `min.insync.replicas`",
    },
    Entry {
        code: ErrorCode::DiskSpace,
        kinds: &[Overridable],
        cause: "A broker has less free space than the copy would add",
        remedy: "Add space, or shorten the topic's retention",
    },
    Entry {
        code: ErrorCode::DiskUsage,
        kinds: &[Note],
        cause: "The source's size on disk, what the copy adds to each broker, and the least free space",
        remedy: "Leave space for new writes",
    },
    Entry {
        code: ErrorCode::DiskUnknown,
        kinds: &[Note],
        cause: "DescribeLogDirs is denied, or a broker does not report its free space",
        remedy: "Check the free space yourself",
    },
    Entry {
        code: ErrorCode::Rehearsal,
        kinds: &[Note],
        cause: "Some behaviour of the cluster is detected only in the [rehearsal](managed.md#the-rehearsal), which `apply` runs before any hook",
        remedy: "None",
    },
    Entry {
        code: ErrorCode::RehearsalFailed,
        kinds: &[Error],
        cause: "The cluster refused or ignored a request on a scratch topic. Nothing was changed",
        remedy: "Have the request allowed, change `[target]`, or use another strategy",
    },
    Entry {
        code: ErrorCode::ConfigNotKept,
        kinds: &[OverridableError],
        cause: "The cluster would give the target another config value or replication factor than the source or `[target]` has",
        remedy: "Set that value under `[target]`, or list its key in `omit`",
    },
    Entry {
        code: ErrorCode::FenceLeaks,
        kinds: &[Overridable, OverridableError],
        cause: "The cluster does not enforce `compression.type`, so the fence admits records of up to 10 bytes, and the topic has such records",
        remedy: "Use `fence = \"acl\"`",
    },
    Entry {
        code: ErrorCode::NoCanary,
        kinds: &[Overridable],
        cause: "The canary would be refused, so a lagging broker could acknowledge writes that are then lost; or the \
                rehearsal's scratch topics would be, so a request could fail for the first time inside the pause",
        remedy: "Allow the topics under `PREFIX`",
    },
    Entry {
        code: ErrorCode::AutoCreate,
        kinds: &[Note],
        cause: "A producer that is still running can auto-create the topic between `delete` and `create`",
        remedy: "Stop every producer",
    },
    Entry {
        code: ErrorCode::FenceFailsSends,
        kinds: &[Note],
        cause: "Fenced sends fail; with `acks=0`, silently",
        remedy: "Stop every producer",
    },
];
