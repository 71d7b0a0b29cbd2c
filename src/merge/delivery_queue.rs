//! Records that are ready for the application, and the offsets of those that it has not finished.

use std::collections::{BTreeMap, VecDeque};

use uuid::Uuid;

use super::Side;
use super::offset_tracker::OffsetTracker;
use crate::kafka::{CommittedOffsets, ConsumerBatch, ConsumerRecord};

/// Identifies one delivery while its partition stays assigned to this member.
#[derive(Clone, Copy, Debug)]
pub(super) struct DeliveryId {
    pub side: Side,
    partition: i32,
    assignment_epoch: u64,
    sequence: usize,
}

struct AssignedPartition {
    /// Changes when the partition is revoked and assigned again, which invalidates earlier [`DeliveryId`]s.
    assignment_epoch: u64,
    tracker: OffsetTracker,
}

#[derive(Default)]
pub(super) struct DeliveryQueue {
    batches: VecDeque<(Side, ConsumerBatch)>,
    queued_bytes: usize,
    partitions: [BTreeMap<i32, AssignedPartition>; 2],
    last_assignment_epoch: u64,
    delivered_counts: [u64; 2],
    revocation_check_count: u64,
}

impl DeliveryQueue {
    pub(super) fn assign_partition(&mut self, side: Side, partition: i32) {
        self.last_assignment_epoch += 1;
        let (assignment_epoch, tracker) = (self.last_assignment_epoch, OffsetTracker::default());
        self.partitions[side as usize].insert(partition, AssignedPartition { assignment_epoch, tracker });
    }

    pub(super) fn revoke_partition(&mut self, side: Side, partition: i32) {
        self.partitions[side as usize].remove(&partition);
    }

    pub(super) fn push_batches(&mut self, side: Side, batches: Vec<ConsumerBatch>) {
        self.queued_bytes += sum_bytes(&batches);
        self.batches.extend(batches.into_iter().map(|batch| (side, batch)));
        self.pop_exhausted_batches();
    }

    /// Discards the undelivered records of partitions that are being revoked.
    pub(super) fn discard_batches(&mut self, is_revoked: impl Fn(Side, i32) -> bool) {
        self.batches.retain(|(side, batch)| !is_revoked(*side, batch.partition));
        self.queued_bytes = self.batches.iter().map(|(_, batch)| batch.memory_bytes()).sum();
        self.pop_exhausted_batches();
    }

    pub(super) fn pop_record(&mut self) -> Option<(DeliveryId, ConsumerRecord)> {
        loop {
            let (side, batch) = self.batches.front_mut()?;
            let (side, topic_id, partition) = (*side, batch.topic_id, batch.partition);
            let delivery = batch.pop_record().zip(self.partitions[side as usize].get_mut(&partition));
            let delivery = delivery.map(|(record, AssignedPartition { assignment_epoch, tracker })| {
                tracker.set_topic_id(topic_id);
                let sequence = tracker.add_record(record.view().offset);
                (DeliveryId { side, partition, assignment_epoch: *assignment_epoch, sequence }, record)
            });
            self.pop_exhausted_batches();
            if delivery.is_some() {
                self.delivered_counts[side as usize] += 1;
                return delivery;
            }
        }
    }

    /// Offsets without records, such as transaction markers, become committable with no further call
    /// from the application: other members may be waiting for that commit.
    fn pop_exhausted_batches(&mut self) {
        while let Some((side, batch)) = self.batches.pop_front_if(|(_, batch)| batch.is_exhausted()) {
            self.queued_bytes -= batch.memory_bytes();
            if let Some(assigned) = self.partitions[side as usize].get_mut(&batch.partition) {
                assigned.tracker.set_topic_id(batch.topic_id);
                assigned.tracker.skip_to(batch.next_offset);
            }
        }
    }

    /// `None` if the partition has been revoked since `id` was issued.
    fn find_tracker(&mut self, id: DeliveryId) -> Option<&mut OffsetTracker> {
        let assigned = self.partitions[id.side as usize].get_mut(&id.partition)?;
        (assigned.assignment_epoch == id.assignment_epoch).then_some(&mut assigned.tracker)
    }

    /// Counts as application activity.
    pub(super) fn check_revocation(&mut self, id: DeliveryId) -> bool {
        self.revocation_check_count += 1;
        let assigned = self.partitions[id.side as usize].get(&id.partition);
        assigned.is_none_or(|assigned| assigned.assignment_epoch != id.assignment_epoch)
    }

    pub(super) fn finish_record(&mut self, id: DeliveryId) {
        if let Some(tracker) = self.find_tracker(id) {
            tracker.finish_record(id.sequence);
        }
    }

    pub(super) fn has_unfinished_records(&self, side: Side, partition: i32) -> bool {
        self.partitions[side as usize].get(&partition).is_some_and(|assigned| assigned.tracker.has_unfinished_records())
    }

    /// Omits offsets that belong to another topic than `topic_id`: commits identify a topic only by name.
    pub(super) fn get_committable_offsets(&self, side: Side, topic_id: Uuid) -> CommittedOffsets {
        let partitions = self.partitions[side as usize].iter();
        partitions
            .filter(|(_, assigned)| assigned.tracker.get_topic_id() == topic_id)
            .filter_map(|(&partition, assigned)| Some((partition, assigned.tracker.get_committable_offset()?)))
            .collect()
    }

    pub(super) fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    pub(super) fn delivered_counts(&self) -> [u64; 2] {
        self.delivered_counts
    }

    /// Increases whenever the application receives a record or checks one for revocation.
    pub(super) fn get_activity_count(&self) -> u64 {
        self.delivered_counts.iter().sum::<u64>() + self.revocation_check_count
    }

    pub(super) fn count_partitions(&self) -> [usize; 2] {
        self.partitions.each_ref().map(BTreeMap::len)
    }
}

pub(super) fn sum_bytes(batches: &[ConsumerBatch]) -> usize {
    batches.iter().map(ConsumerBatch::memory_bytes).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_is_committed_only_once_the_records_before_it_are_finished() {
        let mut queue = DeliveryQueue::default();
        queue.assign_partition(Side::Old, 0);
        queue.push_batches(Side::Old, vec![ConsumerBatch::with_one_record(0), ConsumerBatch::without_records(0, 6)]);
        assert!(queue.get_committable_offsets(Side::Old, Uuid::nil()).is_empty());
        let (id, _) = queue.pop_record().unwrap();
        assert_eq!(queue.get_committable_offsets(Side::Old, Uuid::nil()).get(&0), Some(&0));
        queue.finish_record(id);
        assert_eq!((queue.get_committable_offsets(Side::Old, Uuid::nil()).get_offset(0), queue.queued_bytes()), (6, 0));
    }

    #[test]
    fn offsets_of_a_deleted_topic_are_not_committable_on_the_recreated_topic() {
        let (mut queue, recreated_id) = (DeliveryQueue::default(), Uuid::from_u128(1));
        queue.assign_partition(Side::Old, 0);
        queue.push_batches(Side::Old, vec![ConsumerBatch::with_one_record(0), ConsumerBatch::without_records(0, 6)]);
        let (id, _) = queue.pop_record().unwrap();
        assert!(queue.get_committable_offsets(Side::Old, recreated_id).is_empty());

        let mut batch = ConsumerBatch::without_records(0, 2);
        batch.topic_id = recreated_id;
        queue.push_batches(Side::Old, vec![batch]);
        assert!(queue.get_committable_offsets(Side::Old, recreated_id).is_empty());
        queue.finish_record(id);
        assert_eq!(queue.get_committable_offsets(Side::Old, recreated_id).get(&0), Some(&2));
    }

    #[test]
    fn a_record_from_before_a_rebalance_does_not_finish_its_redelivery() {
        let mut queue = DeliveryQueue::default();
        let deliver_record = |queue: &mut DeliveryQueue| {
            queue.assign_partition(Side::Old, 0);
            queue.push_batches(Side::Old, vec![ConsumerBatch::with_one_record(0)]);
            queue.pop_record().unwrap().0
        };
        let stale_id = deliver_record(&mut queue);
        queue.revoke_partition(Side::Old, 0);
        deliver_record(&mut queue);
        queue.finish_record(stale_id);
        assert_eq!(queue.get_committable_offsets(Side::Old, Uuid::nil()).get(&0), Some(&0));
    }
}
