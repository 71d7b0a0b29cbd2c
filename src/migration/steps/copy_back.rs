//! `copy-back` from a new name: appends to the source what producers wrote there.

use super::TopicContext;
use super::shared::{copying, fencing};
use crate::applications::quiescence::{wait_for_final_end_offsets, wait_for_quiescence};
use crate::copy::CopyBound;
use crate::error::CommandError;
use crate::kafka::RequestMode;
use crate::migration::model::{CopyPhase, Role};
use crate::migration::queries::copies::find_uncopied_records;
use crate::migration::queries::copy_back::list_copy_back_changes;

pub async fn copy_back(topic: &TopicContext<'_>) -> Result<(), CommandError> {
    let (lookup, source) = (topic.lookup(), &topic.names.source);
    lookup.require_topic(Role::Source).await?;
    // Nothing can recover its records, so `set-offsets` notes the loss, and the pause ends.
    if !lookup.has_topic(Role::Target).await? {
        return Ok(());
    }
    if lookup.state.get_last_checkpoint(CopyPhase::Rollback).is_none() {
        if lookup.state.get_final_offsets(Role::Source).is_none() {
            wait_for_quiescence(topic.cluster, source, topic.get_quiet(), topic.wait_observer()).await?;
            wait_for_final_end_offsets(topic.cluster, source, topic.wait_observer()).await?;
        }
        let Some(selection) = find_uncopied_records(&lookup, Role::Target).await? else { return Ok(()) };
        copying::start_appending_copy(topic, CopyPhase::Rollback, selection).await?;
    }
    let cluster = topic.execution.authorize_change().await?;
    let changes = list_copy_back_changes(&lookup.state, &lookup.state.config_plan);
    cluster.alter_topic_config(source, &changes, RequestMode::Apply).await?;
    topic.execution.wait_for_barrier().await?;

    let bound = CopyBound::EndOffsets(fencing::get_final_offsets(topic, Role::Target)?);
    let result = copying::resume_copy(topic, CopyPhase::Rollback, bound).await;
    copying::reset_appending_copy_if_invalid(topic, CopyPhase::Rollback, result).await
}
