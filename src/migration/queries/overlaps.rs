//! Other migrations that use one of a plan's topic names.

use crate::error::{CommandError, ErrorCode};
use crate::migration::model::{MigrationHistory, MigrationState};
use crate::plan::PlanSet;

/// The error for the first of `others` that is not over and has a source or target named in `plans`.
///
/// If `own` has started too, the one that started first has priority.
pub fn find_overlap<'a>(
    plans: &PlanSet,
    own: Option<&MigrationState>,
    others: impl IntoIterator<Item = &'a MigrationHistory>,
) -> Option<CommandError> {
    let names = plans.list_topic_names();
    others.into_iter().find_map(|history| {
        let other =
            history.current.as_deref().filter(|other| !other.is_over() && other.key() != plans.journal_key())?;
        if own.is_some_and(|own| own.timeline.started_ms < other.timeline.started_ms) {
            return None;
        }
        let mut used_names = other.topics.values().flat_map(|topic| [&*topic.name, topic.get_target_name()]);
        let name = used_names.find(|name| names.contains(*name))?;
        let message = format!("`{name}` belongs to the migration of `{}`, which is not finished", other.key());
        Some(CommandError::refused(ErrorCode::Busy, message).with_next("finish that migration, or roll it back"))
    })
}
