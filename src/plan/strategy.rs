//! The choices in a plan that a migration is bound to once it has started.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::partitioning::Partitioner;

/// How a migration reaches the target partition count.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "kebab-case")]
pub enum Strategy {
    /// A new name, with no pause: consumers read both topics until the old one is drained.
    DualRead { new_topic: String },
    /// The same name, deleted and created again.
    Recreate { history: History },
    /// A new name, with the history copied into it.
    Copy { new_topic: String, partitioner: PartitionerChoice },
    /// More partitions, in place.
    Grow,
}

/// What a plan says about one strategy. Its steps are listed in `migration/strategy.rs`.
struct StrategyProperties<'a> {
    name: &'static str,
    history: Option<&'static str>,
    new_topic: Option<&'a str>,
    partitioner: Option<PartitionerChoice>,
    pauses: bool,
}

impl Strategy {
    /// Each strategy, with these values wherever it takes them. Plans, their schema and `init` offer these.
    pub fn list_strategies(new_topic: &str, partitioner: PartitionerChoice) -> Vec<Self> {
        vec![
            Self::DualRead { new_topic: new_topic.into() },
            Self::Recreate { history: History::Keep { partitioner } },
            Self::Recreate { history: History::Discard },
            Self::Copy { new_topic: new_topic.into(), partitioner },
            Self::Grow,
        ]
    }

    fn get_properties(&self) -> StrategyProperties<'_> {
        let plain = |name| StrategyProperties { name, history: None, new_topic: None, partitioner: None, pauses: true };
        match self {
            Self::DualRead { new_topic } => {
                StrategyProperties { new_topic: Some(new_topic), pauses: false, ..plain("dual-read") }
            }
            Self::Recreate { history: History::Keep { partitioner } } => {
                StrategyProperties { history: Some("keep"), partitioner: Some(*partitioner), ..plain("recreate") }
            }
            Self::Recreate { history: History::Discard } => {
                StrategyProperties { history: Some("discard"), ..plain("recreate") }
            }
            Self::Copy { new_topic, partitioner } => {
                StrategyProperties { new_topic: Some(new_topic), partitioner: Some(*partitioner), ..plain("copy") }
            }
            Self::Grow => plain("grow"),
        }
    }

    /// The words that `strategy` can have in a plan.
    pub fn list_names() -> Vec<&'static str> {
        let mut names: Vec<_> = Self::list_strategies("", PartitionerChoice::Auto).iter().map(Self::name).collect();
        names.dedup();
        names
    }

    /// The strategy called `name`. If several share it, `history` selects one; without `history`, the one that keeps
    /// it.
    pub fn find_by_name(
        name: &str,
        history: Option<&str>,
        new_topic: &str,
        partitioner: PartitionerChoice,
    ) -> Option<Self> {
        let history_matches =
            |strategy: &Self| strategy.history().zip(history).is_none_or(|(actual, expected)| actual == expected);
        Self::list_strategies(new_topic, partitioner)
            .into_iter()
            .find(|strategy| strategy.name() == name && history_matches(strategy))
    }

    pub fn name(&self) -> &'static str {
        self.get_properties().name
    }

    /// Its `history` in a plan, where it has to say.
    pub fn history(&self) -> Option<&'static str> {
        self.get_properties().history
    }

    /// The target's name, where it is not the source's.
    pub fn new_topic(&self) -> Option<&str> {
        self.get_properties().new_topic
    }

    /// How keys are placed, for the strategies that copy the history.
    pub fn partitioner(&self) -> Option<PartitionerChoice> {
        self.get_properties().partitioner
    }

    pub fn pauses(&self) -> bool {
        self.get_properties().pauses
    }

    /// Without a pause, waiting costs nothing and producers move one by one.
    pub fn default_quiet(&self) -> Duration {
        Duration::from_secs(if self.pauses() { 1 } else { 30 })
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        self.history().map_or(Ok(()), |history| write!(f, ", {history}ing history"))
    }
}

/// What becomes of the records of a topic that is recreated.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum History {
    Discard,
    Keep { partitioner: PartitionerChoice },
}

/// How a copy places keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PartitionerChoice {
    /// With the partitioner that the source's recent records fit.
    Auto,
    /// By source partition, modulo the new count.
    Modulo,
    Named(Partitioner),
}

impl PartitionerChoice {
    /// Its name in a plan.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Modulo => "modulo",
            Self::Named(partitioner) => partitioner.name(),
        }
    }
}

/// How writes from a producer that is still running are rejected.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fence {
    /// Topic config that rejects every record as too large.
    Config,
    /// ACLs that deny the producers' principals.
    Acl,
    None,
}

/// A tool that manages the topic, and would revert changes to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Manager {
    Strimzi,
    Terraform,
}
