//! Waits for a migration's lease, and refuses a takeover that another runner has made, or could make, unsafe.

use super::list_lookups;
use crate::error::{CommandError, ErrorCode};
use crate::format::format_duration;
use crate::journal::LeaseHolder;
use crate::kafka::Cluster;
use crate::migration::model::{Journal, JournalProjection, Operation, Role, Step};
use crate::migration::steps::{Progress, ProgressListener, RunOptions};
use crate::plan::PlanSet;

/// Returns whether the last holder's lease only timed out, so that it may resume.
pub async fn wait_for_lease(
    plans: &PlanSet,
    cluster: &Cluster,
    journal: &mut Journal,
    options: &RunOptions,
    listener: &dyn ProgressListener,
) -> Result<bool, CommandError> {
    let on_wait = |LeaseHolder { process, timeout, .. }: &LeaseHolder| {
        listener.report_progress(Progress::WaitingForLease(format!(
            "a heartbeat from {process} (up to {})",
            format_duration(*timeout)
        )));
    };
    let Some(holder) = journal.wait_for_free_lease(plans.journal_key(), on_wait).await? else { return Ok(false) };
    let projection = journal.get_projection(plans.journal_key());
    let Some(state) = projection.state.current.filter(|_| !options.take_over) else { return Ok(true) };
    // A runner that resumes can send one more request, and a rollback may have kept that topic by then.
    let is_at_delete = state.operation == Operation::Forward && state.current_step == Some(Step::Delete);
    for lookup in list_lookups(cluster, plans, &state) {
        for (&role, instance) in &lookup.state.resources.instances {
            let name = lookup.get_name(role);
            if (instance.is_deleting || (is_at_delete && role == Role::Source))
                && cluster.describe_topic(name).await?.is_some_and(|topic| Some(topic.id) == instance.id)
            {
                let message = format!(
                    "{} stopped sending heartbeats as it was about to delete `{name}`, and may only be suspended. If it resumed later, it could delete the topic after clients had returned to it",
                    holder.process
                );
                return Err(CommandError::refused(ErrorCode::MayBeFrozen, message).with_next(
                    "make sure that its process has exited, then run this command again with `--take-over`",
                ));
            }
        }
    }
    Ok(true)
}

/// An `apply` that was meant to resume the migration in `initial` must not undo a rollback that it has not seen.
pub fn require_no_concurrent_rollback(
    initial: &JournalProjection,
    current: &JournalProjection,
) -> Result<(), CommandError> {
    let is_reverted = match &current.state.current {
        Some(state) => state.get_direction() == Operation::Rollback,
        None => initial.state.current.is_some(),
    };
    if is_reverted && current.last_offset != initial.last_offset {
        let message = "another runner rolled back or cancelled this migration while this command waited for the lease";
        return Err(CommandError::refused(ErrorCode::Held, message)
            .with_next("check `cutover status`; to start the migration again, run this command again"));
    }
    Ok(())
}
