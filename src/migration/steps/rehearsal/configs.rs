//! Rehearses the creation and the opening of each topic that the migration and its rollback create.

use super::Rehearsal;
use super::scratch::{Failure, ScratchTopic};
use crate::kafka::{Config, ConfigChanges};
use crate::migration::model::{CopyConfig, Role, TopicSpec};
use crate::migration::planner::{SIZE_LIMIT_KEY, is_huge_duration, is_same_config_value};

/// Returns the first of `alternatives` for which `rehearse` succeeds, or else the last refusal.
pub async fn find_working<T: Clone>(
    alternatives: &[T],
    mut rehearse: impl AsyncFnMut(&T) -> Result<(), Failure>,
) -> Result<T, Failure> {
    let mut refusal = String::new();
    for alternative in alternatives {
        match rehearse(alternative).await {
            Err(Failure::Refused(reason)) => refusal = reason,
            result => return result.map(|()| alternative.clone()),
        }
    }
    Err(Failure::Refused(refusal))
}

fn describe_mismatch(key: &str, expected: &str, config: &Config) -> Option<String> {
    let actual = config.effective.get(key).map_or("nothing", String::as_str);
    let is_same = is_same_config_value(expected, actual) || (is_huge_duration(expected) && is_huge_duration(actual));
    (!is_same).then(|| format!("`{key}` to {actual} instead of {expected}"))
}

impl<'t, 'a> Rehearsal<'t, 'a> {
    pub(super) async fn create_scratch_topic(&self, spec: &TopicSpec) -> Result<ScratchTopic<'t, 'a>, Failure> {
        let scratch = ScratchTopic::create(self.topic, spec, self.scratch_partitions).await?;
        self.adjusted_keys.borrow_mut().extend(spec.list_adjusted_keys(&scratch.config.overrides));
        Ok(scratch)
    }

    /// Fails unless `config` has each of `changes`. A size limit may be clamped, down to the source's own.
    pub(super) fn verify_copy_changes(&self, changes: &ConfigChanges, config: &Config) -> Result<(), Failure> {
        let required_size = self.candidates.expected_target_config.get_size_limit().max(self.source_size_limit);
        let is_size_sufficient = config.get(SIZE_LIMIT_KEY).is_some_and(|limit: u64| limit >= required_size);
        let mut checked = changes.iter().filter(|(key, _)| *key != SIZE_LIMIT_KEY || !is_size_sufficient);
        match checked.find_map(|(key, value)| describe_mismatch(key, value.as_ref()?, config)) {
            Some(mismatch) => Err(Failure::Refused(format!("the cluster sets {mismatch}"))),
            None => Ok(()),
        }
    }

    /// Gives `scratch` the values that `spec` has for `keys`, and fails if any of them keeps its temporary value.
    pub(super) async fn revert_changes(
        &self,
        scratch: &mut ScratchTopic<'_, '_>,
        spec: &TopicSpec,
        temporary: &ConfigChanges,
    ) -> Result<(), Failure> {
        scratch.alter_config(&spec.select_configs(temporary.keys())).await?;
        let is_change_ignored = |(key, value): &(&String, &Option<String>)| {
            value.is_some()
                && scratch.config.overrides.get(*key) == value.as_ref()
                && spec.configs.get(*key) != value.as_ref()
        };
        match temporary.iter().find(is_change_ignored) {
            Some((key, _)) => Err(Failure::Refused(format!("the cluster ignores a change of `{key}`"))),
            None => Ok(()),
        }
    }

    /// Creates a topic with `temporary` applied to `spec`, and opens it.
    async fn create_and_open(
        &self,
        spec: &TopicSpec,
        temporary: &ConfigChanges,
    ) -> Result<ScratchTopic<'t, 'a>, Failure> {
        let mut scratch = self.create_scratch_topic(&spec.with_changes(temporary)).await?;
        self.verify_copy_changes(temporary, &scratch.config)?;
        self.revert_changes(&mut scratch, spec, temporary).await?;
        Ok(scratch)
    }

    pub(super) async fn rehearse_staging(&self) -> Result<(), Failure> {
        let changes = &self.candidates.plan.staging.changes;
        self.verify_copy_changes(
            changes,
            &self.create_scratch_topic(&self.target_spec.with_changes(changes)).await?.config,
        )
    }

    /// Also records what the cluster makes of the target's final config.
    pub(super) async fn rehearse_target(&self, temporary: &ConfigChanges) -> Result<(), Failure> {
        let scratch = self.create_and_open(&self.target_spec, temporary).await?;
        // The vendor keys that are not requested must come back by themselves.
        let mut expected = self.topic.get_state().source.to_target(self.topic.plan).configs;
        expected.retain(|key, _| !scratch.config.read_only_keys.contains(key));
        let mut mismatches =
            Vec::from_iter(expected.iter().filter_map(|(key, value)| describe_mismatch(key, value, &scratch.config)));
        let (actual_factor, expected_factor) =
            (scratch.topic.replication_factor(), self.target_spec.replication_factor);
        mismatches.extend(
            (actual_factor != expected_factor)
                .then(|| format!("the replication factor to {actual_factor} instead of {expected_factor}")),
        );
        self.target_outcome.replace(Some((actual_factor, mismatches)));
        Ok(())
    }

    /// A target that exists must be opened from the config that it has.
    pub(super) async fn choose_target_config(&self) -> Result<CopyConfig, Failure> {
        let state = self.topic.get_state();
        let created = state.get_instance(Role::Target).and_then(|target| target.requested_spec.as_ref());
        let alternatives = match created.filter(|_| state.is_history_copied()) {
            Some(created) => {
                let mut changes = created.diff_configs(&self.target_spec.configs);
                changes.extend(state.config_plan.target.changes.clone());
                vec![CopyConfig { changes, compaction: state.config_plan.target.compaction }]
            }
            None => self.candidates.targets.clone(),
        };
        find_working(&alternatives, async |config| self.rehearse_target(&config.changes).await).await
    }

    /// For a rollback after the delete.
    pub(super) async fn choose_rebuild_config(&self) -> Result<CopyConfig, Failure> {
        let rehearse =
            async |config: &CopyConfig| self.create_and_open(&self.source_spec, &config.changes).await.map(drop);
        find_working(&self.candidates.sources, rehearse).await
    }

    /// For a rollback from a new name, which changes the config of the existing source.
    pub(super) async fn choose_copy_back_config(&self) -> Result<CopyConfig, Failure> {
        find_working(&self.candidates.sources, async |config| {
            let mut scratch = self.create_source_scratch_topic().await?;
            scratch.alter_config(&config.changes).await?;
            self.verify_copy_changes(&config.changes, &scratch.config)?;
            self.revert_changes(&mut scratch, &self.source_spec, &config.changes).await
        })
        .await
    }

    /// With the target's spec, if the cluster no longer creates topics like the source.
    pub(super) async fn create_source_scratch_topic(&self) -> Result<ScratchTopic<'t, 'a>, Failure> {
        match self.create_scratch_topic(&self.source_spec).await {
            Err(Failure::Refused(_)) => self.create_scratch_topic(&self.target_spec).await,
            result => result,
        }
    }
}
