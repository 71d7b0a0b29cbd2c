//! What several steps have in common.

pub mod copy_subscribers;
pub mod copying;
pub mod fencing;
pub mod group_transfer;
pub mod groups;
pub mod irreversible;
pub mod name_conflict;
pub mod offset_commit;
pub mod rollback_offsets;
mod size_limit;
pub mod topics;
