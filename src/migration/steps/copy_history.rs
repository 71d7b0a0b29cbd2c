//! `copy-history` follows the live source until little is left. `copy-tail` copies the rest, inside the pause.

use super::shared::{copy_subscribers, copying, fencing, topics};
use super::{StepOutcome, TopicContext};
use crate::copy::{CopyBound, Error};
use crate::error::{CommandError, ErrorCode};
use crate::migration::model::{CopyPhase, Role, TopicEvent};
use crate::migration::planner::RewindCause;
use crate::migration::queries::copies::find_uncopied_records;

pub async fn copy_history(topic: &TopicContext<'_>) -> Result<StepOutcome, CommandError> {
    copy_subscribers::run_monitored(topic, async || copy_or_reset(topic).await).await
}

async fn copy_or_reset(topic: &TopicContext<'_>) -> Result<StepOutcome, CommandError> {
    let lookup = topic.lookup();
    let role = lookup.state.get_history_role();
    if !lookup.state.may_be_deleted(role) {
        lookup.require_topic(Role::Source).await?;
        lookup.require_topic(role).await?;
        match copying::copy_whole_topic(topic, CopyPhase::History, CopyBound::NearEnd).await {
            Err(error @ Error::CheckpointMismatch { only_copies: true, .. }) => {
                topic.execution.add_note(format!("{error}; restarting the copy")).await?
            }
            result => return Ok(result?.into()),
        }
    }
    let lookup = topic.lookup();
    if lookup.has_topic(role).await? && find_uncopied_records(&lookup, role).await?.is_some() {
        topic.append_events([TopicEvent::DeleteCancelled(role)]).await?;
        let message = format!("`{}` holds records that the copy did not write", lookup.get_name(role));
        return Err(CommandError::refused(ErrorCode::ForeignRecords, message)
            .with_next("stop that producer, then run `cutover rollback`"));
    }
    if lookup.state.has_instance(role) {
        topics::delete_topic(topic, role, Vec::new()).await?;
    }
    let events = topic.wrap_events([TopicEvent::Removed(role), TopicEvent::CopyReset(CopyPhase::History)]);
    Ok(StepOutcome::Rewind { cause: RewindCause::HistoryReset, events })
}

pub async fn copy_tail(topic: &TopicContext<'_>) -> Result<(), CommandError> {
    let bound = CopyBound::EndOffsets(fencing::get_final_offsets(topic, Role::Source)?);
    Ok(copying::copy_whole_topic(topic, CopyPhase::History, bound).await?)
}
