//! What the simulator in `tests/simulation` uses. It is not part of the library's API.

pub use crate::applications::hooks::{Hook, HookCall, HookRunner};
pub use crate::error::{CommandError, ErrorClass, ErrorCode};
pub use crate::kafka::Cluster;
pub use crate::kafka::in_memory::{InMemoryCall, InMemoryConnection, Message, NetworkFailure};
pub use crate::kafka::{Client, ClientConfig, Connection, Network, Request};
pub use crate::migration::{
    MigrationStatus, Operation, Prepared, PreparedOperation, Preview, Progress, ProgressListener, Report, RunOptions,
    RunOutcome, Services, Status, Step, build_reports, open_journal,
};
pub use crate::plan::{Plan, PlanSet};
pub use crate::runtime::{ProcessIdentity, Runtime, with_runtime};
