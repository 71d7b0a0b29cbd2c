//! The state of a migration, the events that change it, and their stored forms. This module does no I/O, and knows no
//! strategy's steps.

mod applications;
mod config_plan;
mod event;
mod format;
mod migration_state;
mod replay;
mod step;
mod topic_state;
mod values;

pub use applications::{Applications, TopicSide};
pub use config_plan::{Compaction, ConfigPlan, CopyConfig};
pub use event::{Event, TopicEvent};
pub use format::StoredEvent;
pub use migration_state::{MigrationHistory, MigrationState, Period, TopicView};
pub use step::Step;
pub use topic_state::{InDoubtRequest, TopicState, TranslatedOffsets};
pub use values::{CopyPhase, MigrationSpec, Operation, Role, RollbackMode, StopReason, TopicSpec};

pub type Journal = crate::journal::Journal<MigrationHistory>;
pub type JournalProjection = crate::journal::JournalProjection<MigrationHistory>;
