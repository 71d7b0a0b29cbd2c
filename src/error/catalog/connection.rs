//! The codes about the connection, the journal and the lease.

use super::Kind::Error;
use super::{Entry, Section};
use crate::error::ErrorCode;

pub(super) const SECTION: Section = Section { title: "The connection and the journal", entries: ENTRIES, notes: "" };

const ENTRIES: &[Entry] = &[
    Entry {
        code: ErrorCode::NoBroker,
        kinds: &[Error],
        cause: "No bootstrap address was given",
        remedy: "Pass `-b HOST:PORT`, or set `bootstrap_server` under `[cluster]`",
    },
    Entry {
        code: ErrorCode::BadSettings,
        kinds: &[Error],
        cause: "The client config is invalid, or a file that it names cannot be read",
        remedy: "Fix the property that the message names",
    },
    Entry {
        code: ErrorCode::Unreachable,
        kinds: &[Error],
        cause: "A broker did not respond",
        remedy: "Check its address and the client config, then run the command again",
    },
    Entry {
        code: ErrorCode::Tls,
        kinds: &[Error],
        cause: "The TLS handshake failed",
        remedy: "Check `security.protocol`, the trust store, the key store and the broker's name",
    },
    Entry {
        code: ErrorCode::Login,
        kinds: &[Error],
        cause: "SASL authentication failed, or no token could be obtained",
        remedy: "Check `sasl.mechanism` and its credentials",
    },
    Entry {
        code: ErrorCode::WrongCluster,
        kinds: &[Error],
        cause: "The cluster's ID differs from `id` under `[cluster]`",
        remedy: "Connect to the right cluster, or correct `id`",
    },
    Entry {
        code: ErrorCode::Kafka,
        kinds: &[Error],
        cause: "A broker returned an error that has no code of its own here",
        remedy: "See the broker's message",
    },
    Entry {
        code: ErrorCode::Held,
        kinds: &[Error],
        cause: "Another runner holds the migration's lease",
        remedy: "Follow it with `status --watch`, or stop it",
    },
    Entry {
        code: ErrorCode::LeaseLost,
        kinds: &[Error],
        cause: "This runner has lost its lease, and has started no change since",
        remedy: "Run `status`",
    },
    Entry {
        code: ErrorCode::MayBeFrozen,
        kinds: &[Error],
        cause: "A runner stopped renewing its lease just before a delete, and may only be suspended",
        remedy: "Make sure that its process has exited, then pass `--take-over`",
    },
    Entry {
        code: ErrorCode::JournalDeleted,
        kinds: &[Error],
        cause: "The journal was deleted during the run",
        remedy: "See [a deleted journal](journal.md#a-deleted-journal)",
    },
    Entry {
        code: ErrorCode::JournalForeign,
        kinds: &[Error],
        cause: "The journal holds a record that cutover did not write",
        remedy: "Stop its producer, then pass `--skip-journal-record OFFSET`",
    },
    Entry {
        code: ErrorCode::JournalNewer,
        kinds: &[Error],
        cause: "A newer release of cutover wrote the journal",
        remedy: "Upgrade cutover",
    },
    Entry {
        code: ErrorCode::JournalUnfit,
        kinds: &[Error],
        cause: "The journal needs one partition, `cleanup.policy=delete`, unlimited retention and all its records",
        remedy: "Fix its config, or set another `prefix` under `[cluster]`",
    },
];
