//! Finds, by validate-only requests, which of the planner's config alternatives the cluster accepts.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use crate::applications::fence::{ConfigFence, MAX_ADMITTED_BYTES};
use crate::inspect::Sample;
use crate::kafka::{Cluster, Code, Config, ConfigChanges, Error, RequestMode};
use crate::migration::model::{ConfigPlan, CopyConfig, TopicSpec, TopicState};
use crate::migration::planner::{ConfigCandidates, EffectiveConfig, Names, is_vendor_key, list_size_limits};
use crate::plan::{Fence, Plan};
use crate::runtime::get_time_ms;

pub struct Negotiation<'a> {
    pub cluster: &'a Cluster,
    pub plan: &'a Plan,
    pub names: &'a Names,
    pub source: &'a TopicSpec,
    pub config: &'a Config,
    pub sample: Option<&'a Sample>,
    pub resumed: Option<&'a TopicState>,
}

/// Where config alternatives are validated.
struct Probe {
    name: String,
    partitions: NonZeroU32,
}

/// The inner error is the cluster's refusal.
fn classify_result<T>(result: Result<T, Error>) -> Result<Result<(), Error>, Error> {
    match result {
        Err(error) if error.is_retriable() => Err(error),
        Err(error) if error.code == Code::TopicAlreadyExists => Ok(Ok(())),
        result => Ok(result.map(drop)),
    }
}

impl Negotiation<'_> {
    /// If the cluster refuses every alternative, the first is returned, and `validate_requests` reports why.
    pub async fn find_candidates(&self) -> Result<ConfigCandidates, Error> {
        let (probe, scratch_refusal) = self.find_probe().await?;
        let omitted_keys = self.find_omitted_keys(&probe).await?;
        let (source, target) =
            (EffectiveConfig::from_source(self.config), EffectiveConfig::from_target(self.config, self.plan));
        let sizes = self.sample.and_then(|sample| sample.sizes);
        let mut candidates = ConfigCandidates {
            plan: ConfigPlan { omitted_keys, ..ConfigPlan::default() },
            fences: self.find_fences().await?,
            scratch_partitions: scratch_refusal.map_or(Ok(probe.partitions), Err),
            has_tiny_records: sizes.is_some_and(|sizes| sizes.smallest <= MAX_ADMITTED_BYTES),
            ..ConfigCandidates::new(target.clone())
        };
        if self.plan.strategy.grows() {
            return Ok(candidates);
        }

        let source_spec = self.source.without_keys(&candidates.plan.omitted_keys);
        let target_spec = source_spec.to_target(self.plan);
        // A copy that has started may have written batches up to its own limit.
        let started_limit =
            self.resumed.filter(|state| state.has_instance(state.get_history_role()) && state.is_history_copied());
        let required = source.get_size_limit().max(target.get_size_limit());
        let limits = match started_limit.map(|state| state.config_plan.size_limit).filter(|&limit| limit >= required) {
            Some(limit) => vec![limit],
            None => list_size_limits(required, sizes.map_or(0, |sizes| sizes.largest)),
        };
        let size_changes = Vec::from_iter(limits.iter().map(|&limit| target.build_size_changes(limit)));
        candidates.plan.size_limit = limits[self.find_accepted_create(&probe, &target_spec, &size_changes).await?];

        let removes_future_limit = self.needs_future_timestamps(&source, &target).await?;
        let (size_limit, fence) = (candidates.plan.size_limit, candidates.fences[0]);
        let find_configs = async |spec, config| {
            let (unopened, mut alternatives) =
                self.find_copy_configs(&probe, spec, config, size_limit, removes_future_limit).await?;
            for (key, value) in self.find_fence_key_overrides(&probe, spec, config, fence).await? {
                alternatives
                    .iter_mut()
                    .for_each(|config| _ = config.changes.entry(key.clone()).or_insert(value.clone()));
            }
            Ok::<_, Error>((unopened, alternatives))
        };
        let (staging, targets) = find_configs(&target_spec, &target).await?;
        let sources = if source == target { targets.clone() } else { find_configs(&source_spec, &source).await?.1 };
        (candidates.plan.staging, candidates.targets, candidates.sources) = (staging, targets, sources);
        // A vendor's key, such as schema validation, could make staging refuse records.
        let vendor_keys = target_spec.configs.into_keys().filter(|key| is_vendor_key(key));
        candidates.plan.staging.changes.extend(vendor_keys.map(|key| (key, None)));
        Ok(candidates)
    }

    async fn validate_create(&self, probe: &Probe, spec: &TopicSpec) -> Result<Result<(), Error>, Error> {
        let new_topic = TopicSpec { partitions: probe.partitions, ..spec.clone() }.to_new_topic(&probe.name);
        classify_result(self.cluster.create_topic(&new_topic, RequestMode::Validate).await)
    }

    async fn is_source_change_accepted(&self, changes: &ConfigChanges) -> Result<bool, Error> {
        let result = self.cluster.alter_topic_config(&self.plan.topic, changes, RequestMode::Validate).await;
        Ok(classify_result(result)?.is_ok())
    }

    /// One partition costs the least quota, but a policy may require more. Also returns why scratch topics are refused.
    async fn find_probe(&self) -> Result<(Probe, Option<Error>), Error> {
        let mut spec = self.source.to_target(self.plan);
        spec.configs.retain(|key, _| !is_vendor_key(key) && !self.config.read_only_keys.contains(key));
        let mut refusal = None;
        for partitions in [NonZeroU32::MIN, self.plan.partitions] {
            let probe = Probe { name: self.names.format_scratch_name(0), partitions };
            match self.validate_create(&probe, &spec).await? {
                Ok(()) => return Ok((probe, None)),
                Err(error) => refusal = Some(error),
            }
        }
        let name = if self.plan.strategy.new_topic().is_some() {
            self.names.target.clone()
        } else {
            self.names.format_validation_name()
        };
        Ok((Probe { name, partitions: self.plan.partitions }, refusal))
    }

    /// The source's read-only overrides, and its vendor keys that the cluster refuses in CreateTopics.
    async fn find_omitted_keys(&self, probe: &Probe) -> Result<BTreeSet<String>, Error> {
        let mut omitted_keys = self.config.read_only_keys.clone();
        let spec = self.source.without_keys(&omitted_keys).to_target(self.plan);
        let vendor_keys = Vec::from_iter(
            spec.configs.keys().filter(|key| is_vendor_key(key) && !self.plan.target.config.contains_key(*key)),
        );
        if vendor_keys.is_empty() || self.validate_create(probe, &spec).await?.is_ok() {
            return Ok(omitted_keys);
        }
        let base = spec.without_keys(vendor_keys.iter().copied());
        for key in vendor_keys {
            if self.validate_create(probe, &base.with_changes(&spec.select_configs([key]))).await?.is_err() {
                omitted_keys.insert(key.clone());
            }
        }
        Ok(omitted_keys)
    }

    async fn find_fences(&self) -> Result<Vec<ConfigFence>, Error> {
        let mut fences = Vec::from(ConfigFence::ALL);
        if self.plan.fence == Fence::Config && !self.is_source_change_accepted(&fences[0].build_fence_changes()).await?
        {
            fences.remove(0);
        }
        Ok(fences)
    }

    /// For a topic that is created under the name of a fenced one. Empty if the cluster refuses them.
    async fn find_fence_key_overrides(
        &self,
        probe: &Probe,
        spec: &TopicSpec,
        config: &EffectiveConfig,
        fence: ConfigFence,
    ) -> Result<ConfigChanges, Error> {
        let mut changes = config.build_fence_key_overrides(fence);
        let is_needed = self.plan.strategy.recreates() && self.plan.fence == Fence::Config;
        changes.retain(|key, _| is_needed && !spec.configs.contains_key(key));
        let mut alternatives = [changes, ConfigChanges::new()];
        let index = self.find_accepted_create(probe, spec, &alternatives).await?;
        Ok(std::mem::take(&mut alternatives[index]))
    }

    /// The index of the first of `alternatives` with which the cluster would create `spec`, or 0.
    async fn find_accepted_create(
        &self,
        probe: &Probe,
        spec: &TopicSpec,
        alternatives: &[ConfigChanges],
    ) -> Result<usize, Error> {
        for (index, changes) in alternatives.iter().enumerate().filter(|_| alternatives.len() > 1) {
            if changes.is_empty() || self.validate_create(probe, &spec.with_changes(changes)).await?.is_ok() {
                return Ok(index);
            }
        }
        Ok(0)
    }

    /// A record that one topic's limit admitted stays within that limit, unless the limit was lowered since.
    async fn needs_future_timestamps(&self, source: &EffectiveConfig, target: &EffectiveConfig) -> Result<bool, Error> {
        match source.get_future_limit_ms() {
            limit_ms if limit_ms != target.get_future_limit_ms() => Ok(true),
            None => Ok(true),
            Some(limit_ms) => {
                let time_ms = get_time_ms().saturating_add(limit_ms);
                Ok(!self.cluster.fetch_offsets_for_timestamp(&self.plan.topic, time_ms).await?.is_empty())
            }
        }
    }

    /// Returns the config for a topic that is never opened, and the alternatives for one that is.
    async fn find_copy_configs(
        &self,
        probe: &Probe,
        spec: &TopicSpec,
        config: &EffectiveConfig,
        size_limit: u64,
        removes_future_limit: bool,
    ) -> Result<(CopyConfig, Vec<CopyConfig>), Error> {
        let mut timestamp_changes = config.list_timestamp_changes(removes_future_limit);
        let mut limit_changes =
            timestamp_changes.swap_remove(self.find_accepted_create(probe, spec, &timestamp_changes).await?);
        limit_changes.extend(config.build_size_changes(size_limit));
        let mut alternatives = config.list_cleanup_configs();
        let mut unopened = alternatives[0].clone();
        while let [CopyConfig { changes, .. }, _, ..] = &alternatives[..] {
            if self.validate_create(probe, &spec.with_changes(changes)).await?.is_ok()
                && self.is_source_change_accepted(changes).await?
            {
                break;
            }
            alternatives.remove(0);
        }
        // The only records to copy are those that an unexpected producer has just written.
        if self.plan.strategy.discards_history() {
            let mut with_retention = alternatives.clone();
            with_retention.iter_mut().for_each(|config| config.changes.retain(|key, _| !key.starts_with("retention.")));
            alternatives.extend(with_retention);
        }
        for config in alternatives.iter_mut().chain([&mut unopened]) {
            config.changes.extend(limit_changes.clone());
        }
        Ok((unopened, alternatives))
    }
}
