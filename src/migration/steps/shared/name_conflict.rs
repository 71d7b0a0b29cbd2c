//! Frees the source's name from a conflicting topic: one that an unexpected producer auto-created, or the tool's own
//! after another client has written to it. The foreign records are first backed up to staging.

use super::{copying, fencing, topics};
use crate::applications::quiescence::wait_for_quiescence;
use crate::copy::{CopyBound, verify_target};
use crate::error::{CommandError, ErrorCode};
use crate::format::format_plural;
use crate::kafka::{EndOffsets, RequestMode, TopicId};
use crate::migration::model::{CopyPhase, Role, TopicEvent};
use crate::migration::queries::copies::{build_copy_job, find_foreign_records};
use crate::migration::queries::staging::{StagingLoss, inspect_staging};
use crate::migration::steps::TopicContext;
use crate::plan::Fence;

/// Returns the event that marks the topic as conflicting. The second time in one run it fails, since the producer is
/// evidently still running.
pub fn mark_for_deletion(topic: &TopicContext<'_>, id: TopicId) -> Result<TopicEvent, CommandError> {
    if topic.conflict_count.replace(topic.conflict_count.get() + 1) == 0 {
        return Ok(TopicEvent::ConflictFound { id });
    }
    let name = &topic.names.source;
    let message = format!("another client has created or written to `{name}` again; its records have not been deleted");
    Err(CommandError::refused(ErrorCode::StrayProducer, message)
        .with_next("find and stop that producer or reconciler, then run the same command again"))
}

/// Backs up and deletes whichever topic has the source's name.
pub async fn reclaim_name(topic: &TopicContext<'_>) -> Result<(), CommandError> {
    let (execution, name) = (topic.execution, &topic.names.source);
    topics::resolve_pending_create(topic, Role::Staging).await?;
    if !topic.get_state().has_instance(Role::Conflicting) {
        topics::resolve_pending_create(topic, Role::Target).await?;
        execution.wait_for_barrier().await?;
        let Some(current) = topic.cluster.describe_topic(name).await? else {
            return topic.append_events([TopicEvent::Removed(Role::Target)]).await;
        };
        topic.append_events([TopicEvent::ConflictFound { id: current.id }]).await?;
    }
    execution.wait_for_barrier().await?;
    if topic.lookup().has_topic(Role::Conflicting).await? {
        if topic.plan.fence != Fence::Config {
            wait_for_quiescence(topic.cluster, name, topic.get_quiet(), topic.wait_observer()).await?;
        }
        let final_offsets = fencing::fence_and_read_final_offsets(topic, Role::Conflicting).await?;
        execution.journal.flush().await?;
        start_backup(topic).await?;
        complete_backup(topic, final_offsets).await?;
        fencing::verify_fence(topic, Role::Conflicting).await?;
        topics::delete_topic(topic, Role::Conflicting, Vec::new()).await?;
    }
    topic.append_events([TopicEvent::Removed(Role::Conflicting)]).await
}

/// Journals the first checkpoint of the backup, if the conflicting topic has records that staging lacks.
async fn start_backup(topic: &TopicContext<'_>) -> Result<(), CommandError> {
    let lookup = topic.lookup();
    let (loss, _) = inspect_staging(&lookup).await?;
    let is_staging_deleted = loss == Some(StagingLoss::Deleted);
    let copied_by = lookup.state.get_instance(Role::Conflicting).and_then(|instance| instance.copied_by.as_ref());
    let copied_by = copied_by.filter(|_| !is_staging_deleted).map(|(phase, checkpoint)| (*phase, checkpoint.as_ref()));
    if let (Some(_), Some(loss)) = (copied_by, &loss) {
        // The topic that is about to be deleted may have the last copy of those records.
        copying::accept_staging_loss(topic, loss).await?;
    }
    if !is_staging_deleted && lookup.state.get_last_checkpoint(CopyPhase::Backup).is_some() {
        return Ok(());
    }
    let Some(selection) = find_foreign_records(&lookup, Role::Conflicting, copied_by).await? else { return Ok(()) };
    if is_staging_deleted {
        let (staging, name) = (&topic.names.staging, &topic.names.source);
        let message = format!("another client has deleted `{staging}`, so `{name}` holds the only copy of its records");
        return Err(CommandError::refused(ErrorCode::StagingLost, message).with_next(format!(
            "save them if you need them, delete `{name}` with Kafka's own tools, and run the same command again"
        )));
    }
    topics::create_staging(topic).await?;
    if topic.cluster.fetch_topic_config(&topic.names.staging).await?.uses_log_append_time() {
        let changes = [("message.timestamp.type".into(), Some("CreateTime".into()))].into();
        let cluster = topic.execution.authorize_change().await?;
        cluster.alter_topic_config(&topic.names.staging, &changes, RequestMode::Apply).await?;
        topic.execution.wait_for_barrier().await?;
    }
    copying::start_appending_copy(topic, CopyPhase::Backup, selection).await
}

async fn complete_backup(topic: &TopicContext<'_>, final_offsets: EndOffsets) -> Result<(), CommandError> {
    if topic.get_state().get_last_checkpoint(CopyPhase::Backup).is_none() {
        return Ok(());
    }
    let get_checkpoint = || topic.get_state().get_last_checkpoint(CopyPhase::Backup).cloned().unwrap_or_default();
    let backup = async {
        copying::resume_copy(topic, CopyPhase::Backup, CopyBound::EndOffsets(final_offsets)).await?;
        verify_target(topic.cluster, &build_copy_job(&topic.lookup(), CopyPhase::Backup), &get_checkpoint()).await
    };
    copying::reset_appending_copy_if_invalid(topic, CopyPhase::Backup, backup.await).await?;
    let (records, name) = (format_plural(get_checkpoint().get_stats().records, "record"), &topic.names.source);
    let note = format!("an unexpected producer wrote {records} to `{name}`; they were saved, and follow the history");
    topic.execution.add_note(note).await
}
