//! How far one partition may be committed, when records are finished in any order.

use std::collections::VecDeque;

use uuid::Uuid;

/// The delivered records of one partition.
#[derive(Debug, Default)]
pub(super) struct OffsetTracker {
    /// Offsets from the oldest unfinished record on. `None` is one that has been finished.
    pending: VecDeque<Option<i64>>,
    /// How many records have left the front of `pending`.
    popped_count: usize,
    /// The offset after everything that has been delivered or skipped.
    next_offset: Option<i64>,
    topic_id: Uuid,
    /// Records with a lower sequence number came from a topic with another ID.
    first_current_sequence: usize,
}

impl OffsetTracker {
    pub(super) fn get_topic_id(&self) -> Uuid {
        self.topic_id
    }

    /// Sets the topic to which later offsets belong. If it differs, no earlier offset is committable any more.
    pub(super) fn set_topic_id(&mut self, topic_id: Uuid) {
        if topic_id != self.topic_id {
            (self.topic_id, self.next_offset) = (topic_id, None);
            self.first_current_sequence = self.popped_count + self.pending.len();
        }
    }

    /// Returns the sequence number for `finish_record`.
    pub(super) fn add_record(&mut self, offset: i64) -> usize {
        self.pending.push_back(Some(offset));
        self.next_offset = Some(offset + 1);
        self.popped_count + self.pending.len() - 1
    }

    /// No record lies between the last one added and `offset`.
    pub(super) fn skip_to(&mut self, offset: i64) {
        self.next_offset = Some(offset);
    }

    pub(super) fn finish_record(&mut self, sequence: usize) {
        self.pending[sequence - self.popped_count] = None;
        while self.pending.pop_front_if(|offset| offset.is_none()).is_some() {
            self.popped_count += 1;
        }
    }

    pub(super) fn has_unfinished_records(&self) -> bool {
        !self.pending.is_empty()
    }

    /// The offset to commit: the application has finished with everything before it.
    pub(super) fn get_committable_offset(&self) -> Option<i64> {
        if self.popped_count < self.first_current_sequence {
            return None;
        }
        self.pending.front().copied().unwrap_or(self.next_offset)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded_config())]

        #[test]
        fn the_committable_offset_is_the_first_unfinished_record_or_the_end(
            operations in prop::collection::vec((0..3, 0..4i64, any::<Index>()), 1..80),
        ) {
            let mut tracker = OffsetTracker::default();
            let mut unfinished = Vec::new();
            let mut end = None;
            for (kind, gap, index) in operations {
                let next = end.unwrap_or(0) + gap;
                if kind == 0 {
                    unfinished.push((next, tracker.add_record(next)));
                    end = Some(next + 1);
                } else if kind == 1 {
                    tracker.skip_to(next);
                    end = Some(next);
                } else if !unfinished.is_empty() {
                    tracker.finish_record(unfinished.remove(index.index(unfinished.len())).1);
                }
                let first = unfinished.first().map(|&(offset, _)| offset);
                prop_assert_eq!(tracker.get_committable_offset(), first.or(end));
                prop_assert_eq!(tracker.has_unfinished_records(), !unfinished.is_empty());
            }
        }
    }
}
