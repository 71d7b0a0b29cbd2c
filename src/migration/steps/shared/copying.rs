//! Runs the copy engine with its checkpoints in the journal.

use super::fencing;
use super::size_limit::raise_size_limit;
use crate::copy::{self, Checkpoint, CheckpointStore, Copier, CopyBound, Error, verify_target};
use crate::error::{CommandError, ErrorCode};
use crate::kafka::Code;
use crate::migration::model::{CopyPhase, Role, TopicEvent};
use crate::migration::queries::copies::{RecordSelection, build_copy_job};
use crate::migration::queries::staging::StagingLoss;
use crate::migration::steps::{Progress, TopicContext, reach_fault_point};

/// Copies all of a topic into one that the tool has just created.
pub async fn copy_whole_topic(topic: &TopicContext<'_>, phase: CopyPhase, bound: CopyBound) -> Result<(), Error> {
    let state = topic.get_state();
    if state.get_last_checkpoint(phase).is_none() {
        let (source_role, target_role) = state.get_copy_route(phase);
        let (log_start_offsets, target_offsets) = futures::try_join!(
            topic.cluster.fetch_log_start_offsets(topic.names.get_name(source_role)),
            topic.cluster.fetch_high_watermarks(topic.names.get_name(target_role))
        )?;
        // Any record that the destination already has is foreign.
        let empty = target_offsets.keys().map(|&partition| (partition, 0)).collect();
        let checkpoint = Checkpoint::new(log_start_offsets.cast(), empty);
        topic
            .append_events([TopicEvent::CheckpointSaved { phase, checkpoint }])
            .await
            .map_err(Error::CheckpointStore)?;
    }
    reach_fault_point("copying", "topic", 0);
    resume_copy(topic, phase, bound).await
}

/// Journals the start of a copy that appends `selection` to a topic that has records.
pub async fn start_appending_copy(
    topic: &TopicContext<'_>,
    phase: CopyPhase,
    selection: RecordSelection,
) -> Result<(), CommandError> {
    let (source_role, target_role) = topic.get_state().get_copy_route(phase);
    let target_offsets = topic.cluster.fetch_high_watermarks(topic.names.get_name(target_role)).await?;
    let checkpoint = match selection {
        RecordSelection::From(positions) => Checkpoint::new(positions, target_offsets),
        RecordSelection::Only(ranges) => {
            Checkpoint::only(ranges, &fencing::get_final_offsets(topic, source_role)?, target_offsets)
        }
    };
    topic.append_events([TopicEvent::CheckpointSaved { phase, checkpoint }]).await
}

/// The destination of an appending copy cannot be emptied. A second copy after its current records loses nothing, and no
/// group is then moved past a record that it has not read.
pub async fn reset_appending_copy_if_invalid(
    topic: &TopicContext<'_>,
    phase: CopyPhase,
    result: Result<(), Error>,
) -> Result<(), CommandError> {
    match result {
        Err(error) if is_destination_invalid(&error) => {
            topic.append_events([TopicEvent::CopyReset(phase)]).await?;
            let name = topic.names.get_name(topic.get_state().get_copy_route(phase).1);
            let note = format!("`{name}` changed while records were appended to it, so it may hold some twice");
            topic.execution.add_note(note).await?;
            Err(CommandError::from(error)
                .with_next("stop the client that writes to it or changes it, then run the same command again"))
        }
        result => Ok(result?),
    }
}

/// Continues from the last checkpoint, and raises the destination's size limit if a record needs it.
pub async fn resume_copy(topic: &TopicContext<'_>, phase: CopyPhase, bound: CopyBound) -> Result<(), Error> {
    let (_, target_role) = topic.get_state().get_copy_route(phase);
    loop {
        let result = run_copier(topic, phase, bound.clone()).await;
        let is_too_large = matches!(&result, Err(Error::Kafka(error)) if error.code == Code::MessageSizeTooLarge);
        if !is_too_large || !raise_size_limit(topic, target_role).await.map_err(Error::CheckpointStore)? {
            return result;
        }
    }
}

async fn run_copier(topic: &TopicContext<'_>, phase: CopyPhase, bound: CopyBound) -> Result<(), Error> {
    let mut copier = match topic.copier.take().filter(|(cached_phase, _)| *cached_phase == phase) {
        Some((_, copier)) => copier,
        None => {
            let lookup = topic.lookup();
            let checkpoint = lookup.state.get_last_checkpoint(phase).cloned().unwrap_or_default();
            Copier::open(topic.cluster, build_copy_job(&lookup, phase), checkpoint).await?
        }
    };
    let is_source_live = matches!(bound, CopyBound::NearEnd);
    copier.run(bound, &mut JournalCheckpointStore { topic, phase }).await?;
    topic.copier.replace(is_source_live.then_some((phase, copier)));
    Ok(())
}

struct JournalCheckpointStore<'t, 'a> {
    topic: &'t TopicContext<'a>,
    phase: CopyPhase,
}

impl CheckpointStore for JournalCheckpointStore<'_, '_> {
    async fn save_checkpoint(&mut self, checkpoint: &Checkpoint) -> Result<(), CommandError> {
        if checkpoint.get_stats().records > 0 {
            reach_fault_point("saving", "checkpoint", 0);
        }
        self.topic
            .append_events([TopicEvent::CheckpointSaved { phase: self.phase, checkpoint: checkpoint.clone() }])
            .await
    }

    fn report_progress(&mut self, progress: copy::Progress) {
        self.topic.execution.listener.report_progress(Progress::Copying(progress));
    }
}

/// Whether `error` means that the destination has records other than the copy's, or lacks some.
pub fn is_destination_invalid(error: &Error) -> bool {
    matches!(error, Error::Foreign { .. } | Error::CheckpointMismatch { .. } | Error::Verification { .. })
}

/// Fails unless the copy of the history reached the source's final end offsets, and is unchanged.
pub async fn verify_history(topic: &TopicContext<'_>) -> Result<(), CommandError> {
    let lookup = topic.lookup();
    let name = lookup.require_topic(lookup.state.get_history_role()).await?.name;
    let checkpoint = lookup.state.get_last_checkpoint(CopyPhase::History).cloned().unwrap_or_default();
    if checkpoint.positions().distance_to(&fencing::get_final_offsets(topic, Role::Source)?) > 0 {
        return Err(CommandError::refused(
            ErrorCode::VerificationFailed,
            format!("`{name}` does not hold all of the source"),
        ));
    }
    Ok(verify_target(topic.cluster, &build_copy_job(&lookup, CopyPhase::History), &checkpoint).await?)
}

/// Fails unless the plan accepts the loss of those records.
pub async fn accept_staging_loss(topic: &TopicContext<'_>, loss: &StagingLoss) -> Result<(), CommandError> {
    let (description, code) = (loss.describe(&topic.names.staging), ErrorCode::StagingDamaged);
    if topic.plan.accepts(code) {
        return topic
            .execution
            .add_note(format!("{description}: those records are lost, and groups may read the rest again"))
            .await;
    }
    Err(CommandError::refused(code, format!("{description}, which the history is restored from"))
        .with_next(format!("to continue with the remaining records, add \"{code}\" to `accept`")))
}
