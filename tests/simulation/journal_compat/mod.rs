//! Migrations that release 0.2.0 began on real Kafka, resumed and rolled back in the simulator by today's code.
//!
//! Each file in `tests/journal_compat` follows one migration through a crash before and after each of its steps.

mod capture;
mod fixture;

use std::path::PathBuf;

use fixture::Entry;

use crate::applications::{ConsumerConfig, GroupKind};
use crate::commands::Operation;
use crate::scenario::{Scenario, Strategy};
use crate::simulate::simulate_from;

/// One fixture file.
#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    strategy: Strategy,
    /// The crash point of `apply` at which `rollback` begins, or `COMPLETED`. `None` for a migration that goes forward.
    rollback_point: Option<&'static str>,
}

/// `apply` has succeeded, and producers have written to the new name.
const COMPLETED: &str = "completed";

impl Case {
    fn get_path(self) -> PathBuf {
        PathBuf::from_iter([env!("CARGO_MANIFEST_DIR"), "tests/journal_compat/0.2.0", &format!("{}.jsonl", self.name)])
    }

    /// A copy also has an idle group that is behind, whose offsets must be translated.
    fn create_scenario(self) -> Scenario {
        let mut scenario =
            Scenario { source_config: &[("retention.ms", "-1")], ..Scenario::create_minimal(self.strategy) };
        let idle = ConsumerConfig { group: "search", kind: GroupKind::Idle, ..scenario.consumers[0] };
        scenario.consumers.extend(self.strategy.copies_history().then_some(idle));
        scenario
    }

    /// Continues from each crash in `entries`: with the command that crashed, and separately with `rollback`.
    fn assert_recovery(self, entries: &[Entry]) {
        let (scenario, mut crash_count) = (self.create_scenario(), 0);
        for (index, entry) in entries.iter().enumerate() {
            let Entry::Crash { operation, point } = entry else { continue };
            crash_count += 1;
            for operation in
                [*operation].into_iter().chain(self.rollback_point.is_none().then_some(Operation::Rollback))
            {
                let simulate = |is_traced| {
                    simulate_from(&scenario, fixture::load_world(&scenario, &entries[..index], is_traced), operation)
                };
                if let Err(violation) = simulate(false).result {
                    let trace = simulate(true).world.trace.unwrap_or_default().join("\n");
                    panic!("{trace}\n{}, {operation:?} after the crash at {point}: {violation}", self.name);
                }
            }
        }
        assert!(crash_count >= 4, "{} has only {crash_count} crashes", self.name);
    }
}

macro_rules! declare_cases {
    ($($name:ident: $strategy:ident, $rollback_point:expr;)*) => {$(
        mod $name {
            use super::*;

            const CASE: Case = Case { name: stringify!($name), strategy: Strategy::$strategy, rollback_point: $rollback_point };

            #[test]
            fn stored_states_recover() {
                CASE.assert_recovery(&fixture::read_entries(&CASE.get_path()));
            }

            mod long {
                #[tokio::test]
                #[ignore = "needs Kafka and release 0.2.0: run scripts/test --long"]
                async fn captured_states_recover() {
                    super::capture::capture_and_verify(super::CASE).await;
                }
            }
        }
    )*};
}

declare_cases! {
    dual_read: DualRead, None;
    dual_read_undo: DualRead, Some("after:read-both");
    dual_read_copy_back: DualRead, Some(COMPLETED);
    recreate_discard: RecreateDiscard, None;
    recreate_discard_undo: RecreateDiscard, Some("after:stop-consumers");
    recreate_discard_rebuild: RecreateDiscard, Some("after:create");
    recreate_keep: RecreateKeep, None;
    recreate_keep_undo: RecreateKeep, Some("after:stop-consumers");
    recreate_keep_rebuild: RecreateKeep, Some("after:restore");
    copy: Copy, None;
    copy_undo: Copy, Some("after:set-offsets");
    copy_copy_back: Copy, Some(COMPLETED);
    grow: Grow, None;
    grow_undo: Grow, Some("after:stop-consumers");
}
