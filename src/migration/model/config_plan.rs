//! The config requests that this cluster accepts for one topic's migration, as the dry run and the rehearsal found.

use std::collections::BTreeSet;

use crate::applications::fence::ConfigFence;
use crate::kafka::ConfigChanges;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConfigPlan {
    /// The source's overrides that no client may set.
    pub omitted_keys: BTreeSet<String>,
    /// The `max.message.bytes` of every copy destination.
    pub size_limit: u64,
    /// Applied to the target's final config.
    pub staging: CopyConfig,
    /// Applied to the target's final config, until `open`.
    pub target: CopyConfig,
    /// Applied to the source's config, while a rollback copies into it.
    pub source: CopyConfig,
    pub fence: ConfigFence,
    /// The keys that the cluster adds, drops or changes when it creates a topic.
    pub adjusted_keys: BTreeSet<String>,
    /// The replication factor that the cluster gave the target's scratch topic, whatever was requested.
    pub replication_factor: Option<u16>,
}

/// What lets a topic accept every copied record, and keep it unchanged.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CopyConfig {
    pub changes: ConfigChanges,
    pub compaction: Compaction,
}

/// The state of compaction during a copy.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Compaction {
    /// `cleanup.policy` is `delete`.
    #[default]
    Disabled,
    /// The topic is compacted, and a huge `min.compaction.lag.ms` postpones that.
    Postponed,
    /// The cleaner may remove superseded records during the copy.
    Active,
}
