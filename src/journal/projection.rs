//! The fold of one key's records: who holds its lease, and the state that the holders' events produce.

use std::collections::BTreeSet;
use std::time::Duration;

use super::record::{Body, Record};
use super::{Events, LEASE_TIMEOUT, Replay};
use crate::runtime::ProcessIdentity;

#[derive(Clone, Debug, Default)]
pub struct JournalProjection<State> {
    pub state: State,
    pub holder: Option<LeaseHolder>,
    /// The offset of the last record that was applied.
    pub last_offset: Option<i64>,
    /// When that record was written, by the broker's clock.
    pub last_time_ms: i64,
    claimants: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub struct LeaseHolder {
    runner: String,
    sequence: u64,
    pub process: ProcessIdentity,
    /// How long it may write nothing before it can be replaced.
    pub timeout: Duration,
}

impl<State: Replay> JournalProjection<State> {
    /// With no lease holder.
    pub fn from_state(state: State) -> Self {
        Self { state, ..Self::default() }
    }

    pub(super) fn is_held_by(&self, runner: &str) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.runner == runner)
    }

    /// An error says why no runner can have written the record.
    pub(super) fn apply_record(
        &mut self,
        key: &str,
        record: Record<Events<State>>,
        offset: i64,
        time_ms: i64,
    ) -> Result<(), String> {
        let Record { runner, sequence, lease_timeout_ms, body, .. } = record;
        let timeout = lease_timeout_ms.map_or(LEASE_TIMEOUT, Duration::from_millis);
        if let Body::Claim { process, after } = body {
            if !self.claimants.insert(runner.clone()) || after != self.last_offset {
                return Ok(());
            }
            self.holder = Some(LeaseHolder { runner, sequence, process, timeout });
        } else {
            if !self.claimants.contains(&runner) {
                return Err("its writer never claimed the migration".into());
            }
            // A runner that has lost its lease may not know it yet, and a retried record may be stored twice.
            let holder = self.holder.as_mut().filter(|holder| holder.runner == runner && holder.sequence < sequence);
            let Some(holder) = holder else { return Ok(()) };
            (holder.sequence, holder.timeout) = (sequence, timeout);
            match body {
                Body::Events(events) => self.state.apply_record(key, events, time_ms)?,
                _ => self.holder = None,
            }
        }
        (self.last_offset, self.last_time_ms) = (Some(offset), time_ms);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::record::FORMAT;
    use super::*;

    type TestRecord = Record<Events<Vec<u8>>>;

    impl Replay for Vec<u8> {
        type Event = u8;
        type LegacyEvent = u8;

        fn apply_record(&mut self, _: &str, events: Events<Self>, _: i64) -> Result<(), String> {
            let (Events::Current(events) | Events::Legacy(events)) = events;
            self.extend(events);
            Ok(())
        }

        fn list_names(_: &Events<Self>) -> Vec<&str> {
            Vec::new()
        }
    }

    fn create_record(runner: u8, sequence: u64, body: Body<Events<Vec<u8>>>) -> TestRecord {
        Record { format: FORMAT, runner: runner.to_string(), sequence, lease_timeout_ms: None, body }
    }

    fn create_claim(runner: u8, after: Option<i64>) -> TestRecord {
        let process = ProcessIdentity { host: "host".into(), pid: 1, namespace: None, start_time: None };
        create_record(runner, 0, Body::Claim { process, after })
    }

    fn create_events(runner: u8, sequence: u64, events: Vec<u8>) -> TestRecord {
        create_record(runner, sequence, Body::Events(Events::Current(events)))
    }

    fn replay_records(records: impl IntoIterator<Item = TestRecord>) -> Result<JournalProjection<Vec<u8>>, String> {
        let mut projection = JournalProjection::default();
        (0..).zip(records).try_for_each(|(offset, record)| projection.apply_record("key", record, offset, 0))?;
        Ok(projection)
    }

    #[test]
    fn holder_that_wrote_after_the_claimants_read_keeps_the_lease() {
        let records = [create_claim(1, None), create_events(1, 1, vec![]), create_claim(2, Some(0))];
        assert!(replay_records(records).unwrap().is_held_by("1"));
    }

    #[test]
    fn preempted_runner_is_ignored_and_unknown_runner_is_an_error() {
        let create_takeover = || {
            let release = create_record(1, 2, Body::Release);
            [create_claim(1, None), create_claim(2, Some(0)), create_events(1, 1, vec![7]), release]
        };
        let projection = replay_records(create_takeover()).unwrap();
        assert!(projection.state.is_empty() && projection.is_held_by("2"));
        assert!(replay_records(create_takeover().into_iter().chain([create_events(3, 1, vec![7])])).is_err());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded_config())]

        #[test]
        fn first_of_concurrent_claims_wins(order in Just(vec![1u8, 2, 3, 4]).prop_shuffle()) {
            let writes = order.iter().map(|&runner| create_events(runner, 1, vec![runner]));
            let projection = replay_records(order.iter().map(|&runner| create_claim(runner, None)).chain(writes));
            prop_assert_eq!(projection.unwrap().state, vec![order[0]]);
        }

        #[test]
        fn duplicate_record_is_applied_once(duplicates in prop::collection::vec(any::<prop::sample::Index>(), 1..30)) {
            let create_write = |index: usize| create_events(1, index as u64 + 1, vec![index as u8]);
            let writes = duplicates.iter().enumerate();
            let writes = writes.flat_map(|(index, earlier)| [create_write(index), create_write(earlier.index(index + 1))]);
            let projection = replay_records([create_claim(1, None)].into_iter().chain(writes));
            prop_assert_eq!(projection.unwrap().state, Vec::from_iter(0..duplicates.len() as u8));
        }
    }
}
