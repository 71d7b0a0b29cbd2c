//! The config alternatives that the dry run leaves for the rehearsal to choose from.

use std::num::NonZeroU32;

use super::EffectiveConfig;
use crate::applications::fence::{ConfigFence, MAX_ADMITTED_BYTES};
use crate::kafka::Error;
use crate::migration::model::{ConfigPlan, CopyConfig};

/// No list is empty, and each is in order of preference.
#[derive(Clone, Debug)]
pub struct ConfigCandidates {
    /// The parts that have no alternative.
    pub plan: ConfigPlan,
    pub targets: Vec<CopyConfig>,
    pub sources: Vec<CopyConfig>,
    pub fences: Vec<ConfigFence>,
    /// The partition count of scratch topics, or why the cluster would refuse them.
    pub scratch_partitions: Result<NonZeroU32, Error>,
    /// Whether the source has a record that `ConfigFence::SizeOnly` would admit.
    pub has_tiny_records: bool,
    pub expected_target_config: EffectiveConfig,
}

impl ConfigCandidates {
    /// For a migration that copies nothing.
    pub fn new(expected_target_config: EffectiveConfig) -> Self {
        Self {
            plan: ConfigPlan::default(),
            targets: vec![CopyConfig::default()],
            sources: vec![CopyConfig::default()],
            fences: ConfigFence::ALL.into(),
            scratch_partitions: Ok(NonZeroU32::MIN),
            has_tiny_records: false,
            expected_target_config,
        }
    }

    pub fn get_preferred_plan(&self) -> ConfigPlan {
        ConfigPlan {
            target: self.targets[0].clone(),
            source: self.sources[0].clone(),
            fence: self.fences[0],
            ..self.plan.clone()
        }
    }

    /// Says why `fence` is unsafe for `topic`, if it is.
    pub fn describe_unfenced_records(&self, fence: ConfigFence, topic: &str) -> Option<String> {
        (fence == ConfigFence::SizeOnly && self.has_tiny_records).then(|| {
            format!(
                "this cluster does not enforce `compression.type`, so the fence admits records of up to {MAX_ADMITTED_BYTES} bytes, and `{topic}` has such records. One that arrives after the last check would be lost or out of order"
            )
        })
    }
}
