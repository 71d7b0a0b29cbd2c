//! The config fence.
//!
//! A transaction marker takes 78 bytes, and the smallest gzipped record takes 88. So with both config values the broker
//! rejects every record, while open transactions can still end. A lower limit would leave them hanging.

use crate::format::quote_shell_word;
use crate::kafka::{ConfigChanges, ConfigOverrides};

const SIZE_LIMIT: (&str, &str) = ("max.message.bytes", "78");
const COMPRESSION: (&str, &str) = ("compression.type", "gzip");

/// The most bytes of key, value and headers that the size limit alone admits.
pub const MAX_ADMITTED_BYTES: u64 = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ConfigFence {
    #[default]
    SizeAndCompression,
    /// For a cluster that refuses, drops or ignores `compression.type`. It admits `MAX_ADMITTED_BYTES`.
    SizeOnly,
}

impl ConfigFence {
    /// The strongest first.
    pub const ALL: [Self; 2] = [Self::SizeAndCompression, Self::SizeOnly];

    /// The strongest fence that `overrides` contain.
    pub fn detect(overrides: &ConfigOverrides) -> Option<Self> {
        Self::ALL.into_iter().find(|fence| fence.is_active(overrides))
    }

    pub fn configs(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::SizeAndCompression => &[COMPRESSION, SIZE_LIMIT],
            Self::SizeOnly => &[SIZE_LIMIT],
        }
    }

    pub fn is_active(self, overrides: &ConfigOverrides) -> bool {
        self.configs().iter().all(|&(key, value)| overrides.get(key).is_some_and(|actual| actual == value))
    }

    pub fn build_fence_changes(self) -> ConfigChanges {
        self.configs().iter().map(|&(key, value)| (key.into(), Some(value.into()))).collect()
    }

    /// The changes that remove the fence from a topic whose original overrides are `unfenced`.
    pub fn build_unfence_changes(self, unfenced: &ConfigOverrides) -> ConfigChanges {
        self.configs().iter().map(|&(key, _)| (key.into(), unfenced.get(key).cloned())).collect()
    }
}

/// The `kafka-configs.sh` command that applies `changes`.
pub fn format_remove_command(flags: &str, topic: &str, changes: &ConfigChanges) -> String {
    let topic = quote_shell_word(topic);
    let mut command = format!("kafka-configs.sh {flags} --alter --topic {topic}");
    let added: Vec<_> = changes.iter().filter_map(|(key, value)| Some(format!("{key}={}", value.as_ref()?))).collect();
    let deleted: Vec<_> = changes.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| key.clone()).collect();
    for (flag, entries) in [("--add-config", added), ("--delete-config", deleted)] {
        if !entries.is_empty() {
            command += &format!(" {flag} {}", quote_shell_word(&entries.join(",")));
        }
    }
    command
}
