//! The codes about consumer groups and applications.

use super::Kind::{Blocker, Error, Note, Overridable, Warning};
use super::{Entry, Section};
use crate::error::ErrorCode;

const NOTES: &str = "\
To distinguish a running group without members from a stopped one, `plan` polls for up to 6 s. It does so only
while the topic is being written and such a group is within a minute of the log end. A group that has never had
members and has caught up may be running too, and gets `group-standalone`.

With the classic group protocol a subscription pattern stays in the client, so the dry run cannot see it.
`copy-history` checks the source's groups each second, and stops with `group-on-copy` as soon as one subscribes to the
copy.";

pub(super) const SECTION: Section = Section { title: "Groups and applications", entries: ENTRIES, notes: NOTES };

const ENTRIES: &[Entry] = &[
    Entry {
        code: ErrorCode::GroupMissing,
        kinds: &[Blocker],
        cause: "A group in `expect` has no offsets or members; they may have expired",
        remedy: "Start the group, or remove it from `groups.expect`",
    },
    Entry {
        code: ErrorCode::GroupBehind,
        kinds: &[Blocker, Error],
        cause: "A stopped group has unread records, and history is not copied",
        remedy: "Start the group, or add it to `groups.ignore`",
    },
    Entry {
        code: ErrorCode::GroupOutOfRange,
        kinds: &[Blocker],
        cause: "A stopped group has an offset past the end of its partition",
        remedy: "Start the group, reset its offsets, or add it to `groups.ignore`",
    },
    Entry {
        code: ErrorCode::GroupOpaque,
        kinds: &[Blocker],
        cause: "Kafka does not return a group's members, because this principal may not describe all of its topics",
        remedy: "Grant Describe on them, or add the group to `groups.ignore`",
    },
    Entry {
        code: ErrorCode::GroupOnCopy,
        kinds: &[Blocker, Error],
        cause: "A group's pattern matches the new name, so it would read every copied record twice",
        remedy: "Narrow the pattern, or choose another name",
    },
    Entry {
        code: ErrorCode::GroupUncommitted,
        kinds: &[Overridable],
        cause: "In `dual-read`, a running group has no commit on a partition with old records. With `latest`, a \
                restart skips records there",
        remedy: "Commit an offset on every partition",
    },
    Entry {
        code: ErrorCode::ShareGroupRunning,
        kinds: &[Blocker, Warning, Error],
        cause: "Kafka sets a share group's offsets only while it has no member. The dry run reports a blocker in \
                `dual-read`, and otherwise a warning",
        remedy: "Stop all its members",
    },
    Entry {
        code: ErrorCode::StreamsState,
        kinds: &[Overridable],
        cause: "The topic is an input or an internal topic of a Kafka Streams application with state",
        remedy: "Stop every instance, reset the application, and delete its local state",
    },
    Entry {
        code: ErrorCode::GroupUnseen,
        kinds: &[Warning],
        cause: "A group has commits on the topic, and Kafka does not return its members. It counts as running until they \
                leave",
        remedy: "Grant Describe on its topics",
    },
    Entry {
        code: ErrorCode::GroupMemberless,
        kinds: &[Warning],
        cause: "A group commits without members, as `assign()` consumers do, and is running",
        remedy: "Make the hook wait for its exit",
    },
    Entry {
        code: ErrorCode::GroupStandalone,
        kinds: &[Note],
        cause: "A group without members may be running, and the topic is recreated. `report` gives its \
                redeliveries as unknown",
        remedy: "Make the hook wait for its exit",
    },
    Entry {
        code: ErrorCode::CommitMetadata,
        kinds: &[Note],
        cause: "A group's commits have metadata, which is kept",
        remedy: "Check it, if it names offsets or partitions",
    },
    Entry {
        code: ErrorCode::CommitMetadataDropped,
        kinds: &[Warning],
        cause: "Some commit metadata has no corresponding target offset. The report lists it",
        remedy: "Check that the application can start without it",
    },
    Entry {
        code: ErrorCode::GroupNeverCommits,
        kinds: &[Warning],
        cause: "A running group has no commits, and so never counts as drained",
        remedy: "Make the group commit, or add it to `groups.ignore`",
    },
    Entry {
        code: ErrorCode::GroupFarBehind,
        kinds: &[Warning],
        cause: "A running group has over 10,000 offsets to read that are over a minute old",
        remedy: "Wait until the group's lag decreases",
    },
    Entry {
        code: ErrorCode::IgnoredRunning,
        kinds: &[Warning],
        cause: "An ignored group has members, and the topic is recreated while they are subscribed",
        remedy: "Stop the group, or remove it from `groups.ignore`",
    },
    Entry {
        code: ErrorCode::CoPartitioned,
        kinds: &[Warning],
        cause: "The topic has keys, and a group reads another topic with the same count, perhaps for a join",
        remedy: "Migrate both while it is stopped",
    },
    Entry {
        code: ErrorCode::ConnectSink,
        kinds: &[Warning],
        cause: "A `connect-*` group may store offsets itself, and the topic is recreated",
        remedy: "Use a new name",
    },
    Entry {
        code: ErrorCode::SchemaSubjects,
        kinds: &[Warning],
        cause: "Records are framed for the Schema Registry, and the name changes",
        remedy: "Register the listed subjects",
    },
    Entry {
        code: ErrorCode::UnreadReordered,
        kinds: &[Warning],
        cause: "In `grow`, an ignored group has unread records, which newer ones of a moved key can precede",
        remedy: "Wait until the group's lag decreases",
    },
    Entry {
        code: ErrorCode::UnreadGivenUp,
        kinds: &[Note],
        cause: "An ignored group has unread records",
        remedy: "Remove it from `groups.ignore` if the records are needed",
    },
    Entry {
        code: ErrorCode::NewName,
        kinds: &[Note],
        cause: "Only the start hooks move applications to the new name",
        remedy: "Make sure that they use `$CUTOVER_TOPICS`",
    },
    Entry {
        code: ErrorCode::UnseenReaders,
        kinds: &[Note],
        cause: "Consumers with offsets outside Kafka cannot be detected, and the topic keeps its name",
        remedy: "Reset them, or use a new name",
    },
];
