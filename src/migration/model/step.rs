//! The documented names of the steps. The planner orders them, and `steps/` implements them.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::applications::hooks::Hook;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    Before,
    CreateTarget,
    CreateStaging,
    CopyHistory,
    ReadBoth,
    SwitchProducers,
    StopProducers,
    Fence,
    SealTarget,
    CopyTail,
    Drain,
    ReadNew,
    StopConsumers,
    Delete,
    Create,
    Restore,
    CopyBack,
    AddPartitions,
    SetOffsets,
    Open,
    StartProducers,
    StartConsumers,
    Retire,
    After,
}

impl Step {
    /// The hook that the step runs. If the plan lacks it, the step is manual.
    pub fn hook(self) -> Option<Hook> {
        match self {
            Self::Before => Some(Hook::Before),
            Self::StopProducers => Some(Hook::StopProducers),
            Self::StopConsumers => Some(Hook::StopConsumers),
            Self::SwitchProducers | Self::StartProducers => Some(Hook::StartProducers),
            Self::ReadBoth | Self::ReadNew | Self::StartConsumers => Some(Hook::StartConsumers),
            Self::After => Some(Hook::After),
            _ => None,
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
