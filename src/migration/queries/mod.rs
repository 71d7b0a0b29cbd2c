//! Read-only questions about a migration's topics, which the steps, the dry run and the reports share.

pub mod copies;
pub mod copy_back;
pub mod duplicates;
pub mod groups;
mod lookup;
pub mod overlaps;
pub mod retirement;
pub mod rollback;
pub mod source_changes;
pub mod staging;

pub use lookup::{TopicLookup, create_replaced_error};
