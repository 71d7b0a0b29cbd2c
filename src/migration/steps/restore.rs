//! `restore`, and `copy-back` under the same name: copies staging into the recreated topic.

use super::shared::{copying, name_conflict};
use super::{StepOutcome, TopicContext};
use crate::copy::{CopyBound, Error, verify_target};
use crate::error::CommandError;
use crate::migration::model::{CopyPhase, TopicEvent};
use crate::migration::planner::RewindCause;
use crate::migration::queries::copies::build_copy_job;
use crate::migration::queries::create_replaced_error;
use crate::migration::queries::staging::{StagingLoss, inspect_staging};

pub async fn restore_topic(topic: &TopicContext<'_>, phase: CopyPhase) -> Result<StepOutcome, CommandError> {
    if let Some(rewind) = rewind_if_replaced(topic).await? {
        return Ok(rewind);
    }
    let (loss, end_offsets) = inspect_staging(&topic.lookup()).await?;
    if let Some(loss) = &loss {
        copying::accept_staging_loss(topic, loss).await?;
    }
    if loss == Some(StagingLoss::Deleted) {
        return topic.append_events([TopicEvent::CopyReset(phase)]).await.map(Into::into);
    }
    let result = copying::copy_whole_topic(topic, phase, CopyBound::EndOffsets(end_offsets)).await;
    let outcome = rewind_if_invalid(topic, result).await?;
    // Staging can be truncated after `inspect_staging`: before the first checkpoint, or during the copy.
    let state = topic.get_state();
    let checkpoints = state.list_checkpoints(phase);
    let record_count = checkpoints.first().map_or(0, |first| first.positions().values().sum::<i64>().unsigned_abs())
        + checkpoints.last().map_or(0, |last| last.get_stats().expired);
    if matches!(outcome, StepOutcome::Done) && loss.is_none() && record_count > 0 {
        copying::accept_staging_loss(topic, &StagingLoss::Truncated { record_count }).await?;
    }
    Ok(outcome)
}

/// Rewinds unless the recreated topic holds what `phase` restored and nothing else.
pub async fn verify_restored_topic(topic: &TopicContext<'_>, phase: CopyPhase) -> Result<StepOutcome, CommandError> {
    if let Some(rewind) = rewind_if_replaced(topic).await? {
        return Ok(rewind);
    }
    let lookup = topic.lookup();
    let Some(checkpoint) = lookup.state.get_last_checkpoint(phase) else { return Ok(StepOutcome::Done) };
    rewind_if_invalid(topic, verify_target(topic.cluster, &build_copy_job(&lookup, phase), checkpoint).await).await
}

/// The rewind to `create`, if another client has deleted the recreated topic.
pub async fn rewind_if_replaced(topic: &TopicContext<'_>) -> Result<Option<StepOutcome>, CommandError> {
    let lookup = topic.lookup();
    if lookup.has_topic(lookup.state.get_active_role()).await? { Ok(None) } else { rewind_to_create(topic).map(Some) }
}

/// Staging still has every record, so a topic that fails verification is created again.
async fn rewind_if_invalid(topic: &TopicContext<'_>, result: Result<(), Error>) -> Result<StepOutcome, CommandError> {
    match result {
        Err(error) if copying::is_destination_invalid(&error) => {
            topic.execution.add_note(error.to_string()).await?;
            rewind_to_create(topic)
        }
        result => Ok(result?.into()),
    }
}

fn rewind_to_create(topic: &TopicContext<'_>) -> Result<StepOutcome, CommandError> {
    let state = topic.get_state();
    let id = state.get_topic_id(state.get_active_role()).ok_or_else(|| create_replaced_error(&topic.names.source))?;
    let events = topic.wrap_events([name_conflict::mark_for_deletion(topic, id.clone())?]);
    Ok(StepOutcome::Rewind { cause: RewindCause::ConflictingTopic, events })
}
