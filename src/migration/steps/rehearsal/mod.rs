//! Before any hook runs, makes each request of the migration and its rollback on scratch topics, reads back what the
//! cluster made of it, and journals the alternatives that work. Nothing is then tried for the first time in the pause.

mod configs;
mod scratch;
mod source;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::time::Duration;

use futures::future::join_all;
use scratch::{Failure, delete_scratch_topics};

use super::{Progress, TopicContext};
use crate::error::{CommandError, ErrorCode};
use crate::format::format_duration;
use crate::kafka::ConfigChanges;
use crate::migration::model::{ConfigPlan, CopyConfig, Event, TopicEvent, TopicSpec};
use crate::migration::planner::ConfigCandidates;
use crate::plan::Fence;

/// What one topic's dry run passes to its rehearsal.
pub struct RehearsalInput {
    pub candidates: ConfigCandidates,
    pub source_size_limit: u64,
    /// Without any wait for the mutation quota.
    pub estimated_pause: Duration,
}

struct Rehearsal<'t, 'a> {
    topic: &'t TopicContext<'a>,
    candidates: &'t ConfigCandidates,
    scratch_partitions: NonZeroU32,
    source_spec: TopicSpec,
    target_spec: TopicSpec,
    source_size_limit: u64,
    adjusted_keys: RefCell<BTreeSet<String>>,
    /// The target's actual replication factor, and each way in which the cluster changed its final spec.
    target_outcome: RefCell<Option<(u16, Vec<String>)>>,
    /// Why a rollback could not copy records from the new name into the source.
    copy_back_refusal: RefCell<Option<String>>,
}

/// `inputs` are in the order of `topics`.
pub async fn rehearse_migration(topics: &[&TopicContext<'_>], inputs: &[RehearsalInput]) -> Result<(), CommandError> {
    let execution = topics[0].execution;
    execution.listener.report_progress(Progress::Rehearsing);
    // A stalled broker fails here once, instead of once for each scratch topic and again in the clean-up.
    execution.wait_for_barrier().await?;
    execution.journal.append_events([Event::Rehearsing]).await?;
    // No rehearsal is cancelled, so that the clean-up finds every scratch topic.
    let results = join_all(topics.iter().zip(inputs).map(|(topic, input)| choose_config_plan(topic, input))).await;
    let deleted = clean_up_rehearsal(topics).await;
    let plans = results.into_iter().collect::<Result<Vec<_>, _>>()?;
    deleted?;
    let events =
        topics.iter().zip(plans).flat_map(|(topic, plan)| topic.wrap_events([TopicEvent::ConfigsPlanned(plan)]));
    execution.journal.append_events(events).await?;
    verify_pause_estimate(topics, inputs)
}

/// Deletes any scratch topics.
pub async fn clean_up_rehearsal(topics: &[&TopicContext<'_>]) -> Result<(), CommandError> {
    let execution = topics[0].execution;
    if !execution.journal.get_state().may_have_scratch_topics {
        return Ok(());
    }
    for topic in topics {
        match delete_scratch_topics(topic).await {
            // A new name needs no delete before `finish`.
            Err(error) if error.code == ErrorCode::DeletesDisabled && !topic.get_state().is_recreated() => {
                let prefix = &topic.names.scratch_prefix;
                execution.add_note(format!("the scratch topics `{prefix}*` remain: {}", error.message)).await?;
            }
            result => result?,
        }
    }
    execution.journal.defer_events([Event::RehearsalEnded]);
    Ok(())
}

async fn choose_config_plan(topic: &TopicContext<'_>, input: &RehearsalInput) -> Result<ConfigPlan, CommandError> {
    let RehearsalInput { candidates, source_size_limit, .. } = input;
    let scratch_partitions = match &candidates.scratch_partitions {
        Ok(count) => *count,
        Err(error) => {
            let note =
                format!("the cluster refuses scratch topics, so requests were validated and not rehearsed: {error}");
            return topic.execution.add_note(note).await.map(|()| candidates.get_preferred_plan());
        }
    };
    let source_spec = topic.get_state().source.without_keys(&candidates.plan.omitted_keys);
    let (target_spec, source_size_limit) = (source_spec.to_target(topic.plan), *source_size_limit);
    let (adjusted_keys, target_outcome, copy_back_refusal) = Default::default();
    let rehearsal = Rehearsal {
        topic,
        candidates,
        scratch_partitions,
        source_spec,
        target_spec,
        source_size_limit,
        adjusted_keys,
        target_outcome,
        copy_back_refusal,
    };
    let plan = rehearsal.run_all().await.map_err(|failure| match failure {
        Failure::Fatal(error) => error,
        Failure::Refused(reason) => {
            let message = format!("the rehearsal for `{}` failed on a scratch topic: {reason}", topic.plan.topic);
            CommandError::refused(ErrorCode::RehearsalFailed, message)
                .with_next("have that request allowed, change `[target]`, or use a strategy that does not need it")
        }
    })?;
    rehearsal.verify_outcome(&plan).await.map(|()| plan)
}

/// For a request that only a rollback or an unexpected producer needs, and whose refusal then loses nothing.
fn ignore_refusal<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(Failure::Refused(_)) => Ok(None),
        result => result.map(Some),
    }
}

impl Rehearsal<'_, '_> {
    async fn run_all(&self) -> Result<ConfigPlan, Failure> {
        let state = self.topic.get_state();
        let (is_copied, is_recreated) = (state.is_history_copied(), state.is_recreated());
        let require_if_copied = |result| if is_copied { Result::map(result, Some) } else { ignore_refusal(result) };
        let rehearse_fence = async {
            let fence = self.rehearse_source_changes().await?;
            // Without a copy, the target is created as it is opened, or fenced.
            if !is_copied && (is_recreated || state.has_new_name()) {
                let is_fenced = is_recreated && self.topic.plan.fence == Fence::Config;
                self.rehearse_target(&if is_fenced { fence.build_fence_changes() } else { ConfigChanges::new() })
                    .await?;
            }
            Ok::<_, Failure>(fence)
        };
        let rehearse_copies = async {
            if is_recreated {
                let (staging, target) = futures::join!(self.rehearse_staging(), self.choose_target_config());
                return require_if_copied(staging.and(target));
            }
            if is_copied { self.choose_target_config().await.map(Some) } else { Ok(None) }
        };
        let is_source_like_target = self.source_spec.configs == self.target_spec.configs;
        let rehearse_rollback = async {
            let result = match (is_recreated, state.has_new_name()) {
                (true, _) if !is_source_like_target => self.choose_rebuild_config().await,
                (_, true) => self.choose_copy_back_config().await,
                _ => return Ok(None::<CopyConfig>),
            };
            match &result {
                Err(Failure::Refused(reason)) if is_recreated => {
                    let note = format!("a rollback may have to recreate the source with `[target]`: {reason}");
                    self.topic.execution.add_note(note).await?;
                }
                Err(Failure::Refused(reason)) => _ = self.copy_back_refusal.replace(Some(reason.clone())),
                _ => {}
            }
            ignore_refusal(result)
        };
        let (fence, target, source) = futures::join!(rehearse_fence, rehearse_copies, rehearse_rollback);
        let (fence, target, source) = (fence?, target?, source?);
        let preferred = self.candidates.get_preferred_plan();
        Ok(ConfigPlan {
            source: source
                .or(target.clone().filter(|_| is_recreated && is_source_like_target))
                .unwrap_or(preferred.source),
            target: target.unwrap_or(preferred.target),
            fence,
            adjusted_keys: &self.adjusted_keys.take() | &state.config_plan.adjusted_keys,
            replication_factor: self.target_outcome.borrow().as_ref().map(|(factor, _)| *factor),
            ..preferred
        })
    }

    /// Fails on what only the rehearsal can find, unless the plan accepts it.
    async fn verify_outcome(&self, config_plan: &ConfigPlan) -> Result<(), CommandError> {
        let (plan, mismatches) = (self.topic.plan, self.target_outcome.take().unwrap_or_default().1);
        let changed = (!mismatches.is_empty())
            .then(|| format!("for `{}`, the cluster would set {}", self.topic.names.target, mismatches.join(", and ")));
        let copy_back_refusal = self.copy_back_refusal.take().map(|reason| {
            format!(
                "once producers write to `{}`, no rollback could copy their records back: {reason}",
                self.topic.names.target
            )
        });
        let findings = [
            (ErrorCode::CopyBackRefused, copy_back_refusal, "have that config change allowed"),
            (
                ErrorCode::FenceLeaks,
                self.candidates.describe_unfenced_records(config_plan.fence, &plan.topic),
                "use `fence = \"acl\"`",
            ),
            (ErrorCode::ConfigNotKept, changed, "set that value under `[target]`, or list its key in `omit`"),
        ];
        for (code, message, remedy) in findings {
            match message {
                Some(message) if plan.accepts(code) => self.topic.execution.add_note(message).await?,
                Some(message) => {
                    return Err(CommandError::refused(code, message)
                        .with_next(format!("{remedy}; or add \"{code}\" to `accept`")));
                }
                None => {}
            }
        }
        Ok(())
    }
}

/// The rehearsal's requests show the mutation quota more exactly than the dry run's.
fn verify_pause_estimate(topics: &[&TopicContext<'_>], inputs: &[RehearsalInput]) -> Result<(), CommandError> {
    let quota_delay = topics[0].cluster.get_mutation_quota().estimate_delay(count_deleted_partitions(topics));
    let pause = quota_delay + inputs.iter().map(|input| input.estimated_pause).max().unwrap_or_default();
    let max_pause = topics[0].plan.limits.max_pause;
    if pause <= max_pause {
        return Ok(());
    }
    let [pause, quota_delay, max_pause] = [pause, quota_delay, max_pause].map(format_duration);
    let message = format!(
        "the pause would be about {pause}, of which {quota_delay} is the partition mutation quota, and `max_pause` is {max_pause}"
    );
    Err(CommandError::refused(ErrorCode::PauseTooLong, message)
        .with_next("raise `max_pause` or the quota, or migrate to a new name"))
}

/// The partitions that are deleted inside the pause, which the next create then waits for.
pub(super) fn count_deleted_partitions(topics: &[&TopicContext<'_>]) -> u32 {
    let states = topics.iter().map(|topic| topic.get_state());
    states.filter(|state| state.is_recreated()).map(|state| state.source.partitions.get()).sum()
}
