//! The decision: when may a record of the new topic be delivered?
//!
//! Only once the group's commits on the old topic have reached high watermarks that were listed
//! after the record was fetched. Whatever was acknowledged on the old topic before the record
//! was written lies below those, so every member has finished with it.
//!
//! Fetching a record only proves that it has been written, and so do the new topic's end offsets.
//! A snapshot that lists those first clears a whole backlog, which then needs no more requests.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

/// An offset for each partition of a topic.
pub(super) type OffsetMap = BTreeMap<i32, i64>;

/// Each batch keeps an end offset for every old partition, so their number is bounded.
const MAX_BATCH_COUNT: usize = 64;

/// A range of offsets in the new topic.
pub(super) trait BarrierItem {
    /// Whether it lies below `end_offsets` of that topic.
    fn is_below(&self, end_offsets: &OffsetMap) -> bool;
}

/// The response to one offset request.
#[derive(Debug, Default)]
pub(super) struct OffsetSnapshot {
    /// Listed, if at all, before `old_end_offsets`.
    pub new_end_offsets: Option<OffsetMap>,
    pub old_end_offsets: OffsetMap,
    pub old_commits: OffsetMap,
}

/// It waits for the end offsets of its own snapshot, and never for later ones: otherwise a producer that
/// kept writing to the old topic would block it indefinitely.
#[derive(Debug)]
struct Batch<T> {
    old_end_offsets: OffsetMap,
    new_end_offsets: Option<OffsetMap>,
    items: Vec<T>,
}

/// Holds records of the new topic, and releases them in fetch order.
#[derive(Debug)]
pub(super) struct Barrier<T> {
    /// Fetched since the last request, whose snapshot may be older than they are.
    unrequested: Vec<T>,
    /// Fetched before the request that is in flight.
    requested: Vec<T>,
    waiting: VecDeque<Batch<T>>,
    commits: OffsetMap,
    /// Items below these offsets of the new topic can be released at once.
    releasable_below: OffsetMap,
}

impl<T: BarrierItem> Barrier<T> {
    pub(super) fn new() -> Self {
        let (commits, releasable_below) = Default::default();
        Self { unrequested: Vec::new(), requested: Vec::new(), waiting: VecDeque::new(), commits, releasable_below }
    }

    pub(super) fn add_items(&mut self, items: Vec<T>) {
        if self.unrequested.is_empty() { self.unrequested = items } else { self.unrequested.extend(items) }
    }

    /// Call just before requesting a snapshot, with no other request in flight.
    pub(super) fn begin_request(&mut self) {
        self.requested.append(&mut self.unrequested);
    }

    /// Applies the response to the last request.
    pub(super) fn apply_snapshot(
        &mut self,
        OffsetSnapshot { new_end_offsets, old_end_offsets, old_commits }: OffsetSnapshot,
    ) {
        self.commits = old_commits;
        let mut items = mem::take(&mut self.requested);
        if items.is_empty() {
            return;
        }
        let is_full = self.waiting.len() >= MAX_BATCH_COUNT;
        match self.waiting.back_mut() {
            Some(last) if is_full || last.old_end_offsets == old_end_offsets => {
                last.old_end_offsets = old_end_offsets;
                last.new_end_offsets = new_end_offsets.or(last.new_end_offsets.take());
                last.items.append(&mut items);
            }
            _ => self.waiting.push_back(Batch { old_end_offsets, new_end_offsets, items }),
        }
    }

    /// Makes every item releasable, for when the old topic has been deleted.
    pub(super) fn unblock_all(&mut self) {
        self.begin_request();
        self.apply_snapshot(OffsetSnapshot::default());
        self.waiting.iter_mut().for_each(|batch| batch.old_end_offsets.clear());
    }

    /// Whether `release_items` would return items.
    pub(super) fn is_open(&self) -> bool {
        match self.requested.first().or(self.unrequested.first()) {
            _ if !self.waiting.is_empty() => self.iter_blocking_partitions().next().is_none(),
            next => next.is_some_and(|item| item.is_below(&self.releasable_below)),
        }
    }

    /// The next records that may be delivered.
    pub(super) fn release_items(&mut self) -> Option<Vec<T>> {
        if !self.is_open() {
            return None;
        }
        if let Some(Batch { new_end_offsets, items, .. }) = self.waiting.pop_front() {
            self.releasable_below.extend(new_end_offsets.into_iter().flatten());
            return Some(items);
        }
        let next = if self.requested.is_empty() { &mut self.unrequested } else { &mut self.requested };
        let rest = next.split_off(next.iter().take_while(|item| item.is_below(&self.releasable_below)).count());
        Some(mem::replace(next, rest))
    }

    /// Discards the items of revoked partitions.
    pub(super) fn retain_items(&mut self, mut keep: impl FnMut(&T) -> bool) {
        let waiting = self.waiting.iter_mut().map(|batch| &mut batch.items);
        for items in waiting.chain([&mut self.requested, &mut self.unrequested]) {
            items.retain(&mut keep);
        }
        self.waiting.retain(|batch| !batch.items.is_empty());
    }

    pub(super) fn needs_snapshot(&self) -> bool {
        self.unrequested.first().is_some_and(|item| !item.is_below(&self.releasable_below))
    }

    /// The old partitions that the oldest batch is waiting for.
    pub(super) fn iter_blocking_partitions(&self) -> impl Iterator<Item = i32> {
        let oldest = self.waiting.front().into_iter();
        oldest.flat_map(|batch| iter_lags(&batch.old_end_offsets, &self.commits).map(|(partition, _)| partition))
    }
}

/// The partitions whose commit is short of their end, and by how many offsets.
pub(super) fn iter_lags(high_watermarks: &OffsetMap, commits: &OffsetMap) -> impl Iterator<Item = (i32, u64)> {
    high_watermarks.iter().filter_map(|(&partition, &end)| {
        let commit = commits.get(&partition).copied().unwrap_or(0);
        (commit < end).then(|| (partition, end.abs_diff(commit)))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// An offset in the new topic's one partition.
    impl BarrierItem for usize {
        fn is_below(&self, high_watermarks: &OffsetMap) -> bool {
            high_watermarks.get(&0).is_some_and(|&end| (*self as i64) < end)
        }
    }

    #[derive(Clone, Debug)]
    enum Event {
        WriteOld(i32),
        Commit(i32),
        WriteNew,
        FetchNew,
        /// The next phase of a request, and whether it lists the new topic's end offsets.
        Advance(bool),
    }

    fn generate_event() -> impl Strategy<Value = Event> {
        prop_oneof![
            2 => (0..3).prop_map(Event::WriteOld),
            3 => (0..3).prop_map(Event::Commit),
            2 => Just(Event::WriteNew),
            2 => Just(Event::FetchNew),
            5 => any::<bool>().prop_map(Event::Advance),
        ]
    }

    /// Any event may occur between two phases.
    enum RequestPhase {
        None,
        Sent,
        ListedNew(Option<OffsetMap>),
        ListedOld(Option<OffsetMap>, OffsetMap),
    }

    struct Model {
        barrier: Barrier<usize>,
        high_watermarks: OffsetMap,
        commits: OffsetMap,
        /// For each new record, the old topic's ends at the moment it was written.
        written: Vec<OffsetMap>,
        request: RequestPhase,
        fetched: usize,
        delivered: usize,
    }

    impl Model {
        fn new() -> Self {
            let high_watermarks: OffsetMap = (0..3).map(|partition| (partition, 0)).collect();
            let (barrier, commits, written) = (Barrier::new(), OffsetMap::new(), Vec::new());
            Self { barrier, high_watermarks, commits, written, request: RequestPhase::None, fetched: 0, delivered: 0 }
        }

        fn advance_request(&mut self, lists_new: bool) -> RequestPhase {
            match mem::replace(&mut self.request, RequestPhase::None) {
                RequestPhase::None => {
                    self.barrier.begin_request();
                    RequestPhase::Sent
                }
                RequestPhase::Sent => {
                    RequestPhase::ListedNew(lists_new.then(|| OffsetMap::from([(0, self.written.len() as i64)])))
                }
                RequestPhase::ListedNew(new_end_offsets) => {
                    RequestPhase::ListedOld(new_end_offsets, self.high_watermarks.clone())
                }
                RequestPhase::ListedOld(new_end_offsets, old_end_offsets) => {
                    self.barrier.apply_snapshot(OffsetSnapshot {
                        new_end_offsets,
                        old_end_offsets,
                        old_commits: self.commits.clone(),
                    });
                    RequestPhase::None
                }
            }
        }

        fn apply_event(&mut self, event: &Event) {
            match *event {
                Event::WriteOld(partition) => *self.high_watermarks.entry(partition).or_default() += 1,
                Event::Commit(partition) => {
                    let commit = self.commits.entry(partition).or_default();
                    *commit = self.high_watermarks[&partition].min(*commit + 1);
                }
                Event::WriteNew => self.written.push(self.high_watermarks.clone()),
                Event::FetchNew if self.fetched < self.written.len() => {
                    self.barrier.add_items(vec![self.fetched]);
                    self.fetched += 1;
                }
                Event::FetchNew => {}
                Event::Advance(lists_new) => self.request = self.advance_request(lists_new),
            }
            for offset in std::iter::from_fn(|| self.barrier.release_items()).flatten() {
                assert_eq!(offset, self.delivered, "new records keep their own order");
                for (partition, &end) in &self.written[offset] {
                    let finished = self.commits.get(partition).copied().unwrap_or(0);
                    assert!(finished >= end, "a new record overtook an old one");
                }
                self.delivered += 1;
            }
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded_config())]

        #[test]
        fn no_record_is_reordered_or_blocked_indefinitely(history in prop::collection::vec(generate_event(), 0..400)) {
            let mut model = Model::new();
            history.iter().for_each(|event| model.apply_event(event));

            // A producer keeps writing to the old topic, so the group's lag never reaches 0.
            for _ in 0..12 {
                model.commits = model.high_watermarks.clone();
                model.apply_event(&Event::WriteOld(0));
                model.apply_event(&Event::Advance(false));
            }
            prop_assert_eq!(model.delivered, model.fetched);
        }
    }

    fn add_blocked_item(barrier: &mut Barrier<usize>, offset: usize, old_end: i64) {
        barrier.add_items(vec![offset]);
        barrier.begin_request();
        barrier.apply_snapshot(OffsetSnapshot {
            old_end_offsets: OffsetMap::from([(0, old_end)]),
            ..OffsetSnapshot::default()
        });
    }

    #[test]
    fn batches_are_bounded_and_unblocking_releases_everything_in_order() {
        let mut barrier = Barrier::new();
        (0..100).for_each(|offset| add_blocked_item(&mut barrier, offset, offset as i64 + 1));
        barrier.add_items(vec![100]);
        assert_eq!((barrier.release_items(), barrier.waiting.len()), (None, MAX_BATCH_COUNT));
        assert_eq!(barrier.iter_blocking_partitions().collect::<Vec<_>>(), [0]);

        barrier.unblock_all();
        assert!(std::iter::from_fn(|| barrier.release_items()).flatten().eq(0..=100));
    }

    #[test]
    fn one_snapshot_clears_a_backlog_and_nothing_beyond_it() {
        let mut barrier = Barrier::new();
        barrier.add_items(vec![0]);
        barrier.begin_request();
        barrier.apply_snapshot(OffsetSnapshot {
            new_end_offsets: Some(OffsetMap::from([(0, 3)])),
            ..OffsetSnapshot::default()
        });
        barrier.add_items(vec![1, 2, 3]);
        assert!(std::iter::from_fn(|| barrier.release_items()).flatten().eq(0..3));
        assert!(barrier.needs_snapshot());
    }
}
