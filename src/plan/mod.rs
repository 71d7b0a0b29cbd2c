//! The plan file: TOML in, a typed plan out, in which a wrong combination cannot be expressed.

mod diagnostic;
mod read;
mod set;
mod strategy;
mod table;
#[cfg(test)]
mod tests;
mod value;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::num::{NonZeroU16, NonZeroU32};
use std::path::{Path, PathBuf};
use std::time::Duration;

use wildmatch::WildMatch;

pub use diagnostic::Error;
pub use read::build_schema;
pub use set::PlanSet;
pub use strategy::{Fence, History, Manager, PartitionerChoice, Strategy};
pub use value::{PartitionCount, TopicName, parse_duration};

use crate::error::{CommandError, ErrorCode};
use crate::sizing::DeclaredInputs;

/// Far above any real plan, even one that lists thousands of groups.
const MAX_BYTES: u64 = 1_000_000;

/// The journal's name, unless the plan gives another.
pub const DEFAULT_PREFIX: &str = "_cutover";

/// One topic's migration, as the operator wrote it down.
#[derive(Debug, Clone, PartialEq)]
pub struct Plan {
    /// The file, as the operator named it.
    pub path: PathBuf,
    pub topic: String,
    pub partitions: NonZeroU32,
    pub strategy: Strategy,
    pub fence: Fence,
    /// The principals that an ACL fence denies.
    pub producers: Vec<String>,
    pub managed_by: Option<Manager>,
    /// Codes of the overridable blockers that the operator accepts.
    pub accept: BTreeSet<ErrorCode>,
    /// The codec that copies are written with, in place of the source's.
    pub compression: Option<String>,
    /// How a rollback places the keys that it copies back to the source.
    pub copy_back: PartitionerChoice,
    pub cluster: Cluster,
    pub target: Target,
    pub groups: Groups,
    pub limits: Limits,
    pub hooks: Hooks,
    pub sizing: DeclaredInputs,
}

/// The plan's `[cluster]` table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cluster {
    pub bootstrap_server: Option<String>,
    /// Already resolved against the plan's directory.
    pub command_config: Option<PathBuf>,
    pub id: Option<String>,
    pub prefix: String,
}

/// How the target differs from the source, the count aside.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Target {
    pub replication_factor: Option<NonZeroU16>,
    pub config: BTreeMap<String, String>,
    /// Config keys of the source that the target omits.
    pub omit: BTreeSet<String>,
}

/// The plan's `[groups]` table.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Groups {
    pub expect: Vec<String>,
    /// Names, in which `*` and `?` are wildcards.
    pub ignore: Vec<String>,
}

impl Groups {
    /// Whether the migration goes ahead without waiting for this group.
    pub fn ignores(&self, name: &str) -> bool {
        self.ignore.iter().any(|pattern| WildMatch::new(pattern).matches(name))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Limits {
    /// Producers count as stopped once nothing has been written for this long.
    pub quiet: Duration,
    /// Whether the plan leaves `quiet` out, so that the dry run may raise it to suit the topic.
    pub is_quiet_default: bool,
    pub max_pause: Duration,
    pub hook_timeout: Duration,
    /// Bytes per second.
    pub copy_rate: Option<u64>,
}

/// Shell commands. One of the first four that is left out makes its step manual.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Hooks {
    pub stop_producers: Option<String>,
    pub start_producers: Option<String>,
    pub stop_consumers: Option<String>,
    pub start_consumers: Option<String>,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl Plan {
    /// Reads and validates a plan file, and reports all its errors at once.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, CommandError> {
        let path = path.as_ref();
        let text = read_text(path).map_err(|cause| Error::Unreadable { path: path.into(), cause })?;
        Ok(Self::parse(&text, path)?)
    }

    /// Validates `text` as if it had been read from `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self, Error> {
        // A carriage return left inside a multi-line hook would reach the shell.
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        read::read_plan(&text, path).map_err(|diagnostics| Error::invalid(path, &text, diagnostics))
    }

    /// Whether `accept` lists `code`.
    pub fn accepts(&self, code: ErrorCode) -> bool {
        self.accept.contains(&code)
    }

    /// Where hooks run, and what the plan's paths are relative to.
    pub fn directory(&self) -> &Path {
        get_parent_directory(&self.path)
    }
}

fn get_parent_directory(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other("it is larger than 1 MB, the limit for a plan"));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text; save it as UTF-8"))
}
