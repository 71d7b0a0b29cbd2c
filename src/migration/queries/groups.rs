//! Which groups a migration moves, and the offsets that it gave them.

use std::collections::BTreeSet;

use crate::inspect::TopicGroup;
use crate::kafka::CommittedOffsets;
use crate::migration::model::{Operation, TopicState};
use crate::plan::Plan;

/// A group with no commit gets no offsets if it is ignored, or is idle and so has stored only sentinels for
/// "no offset". Its `auto.offset.reset` still applies.
pub fn select_moved_groups(plan: &Plan, groups: &[TopicGroup]) -> BTreeSet<String> {
    let is_moved =
        |group: &&TopicGroup| !group.commits.is_empty() || !(group.is_idle() || plan.groups.ignores(group.name()));
    groups.iter().filter(is_moved).map(|group| group.name().to_owned()).collect()
}

/// The offsets that `apply` translated for `group`. They are empty if it starts at the beginning.
pub fn get_forward_offsets(state: &TopicState, group: &str) -> CommittedOffsets {
    let translation = state.get_translation(Operation::Forward, group);
    translation.and_then(|translation| translation.offsets.clone()).unwrap_or_default()
}
