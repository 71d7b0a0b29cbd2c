use std::fmt;
use std::sync::Arc;

use super::delivery_queue::DeliveryId;
use super::shared::SharedState;
use super::{MergeError, Side};
use crate::kafka::ConsumerRecord;

const NO_TIMESTAMP: i64 = -1;

/// A record that the application has been given, and has yet to [`finish`](Self::finish).
///
/// It may be sent to another task, and deliveries may be finished in any order: a partition is
/// committed up to its first unfinished record. Dropping one unfinished leaves it for the group to
/// read again, and ends this consumer with [`MergeError::Abandoned`].
#[must_use = "a record that is not finished is never committed"]
pub struct Delivery {
    record: ConsumerRecord,
    id: DeliveryId,
    shared: Arc<SharedState>,
    is_finished: bool,
}

impl Delivery {
    pub(super) fn new(shared: Arc<SharedState>, id: DeliveryId, record: ConsumerRecord) -> Self {
        Self { record, id, shared, is_finished: false }
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.record.view().size
    }

    /// Whether its partition has been taken from this member since it was delivered. Another member
    /// may then have received it again, and later records of its key, so it should not be applied.
    ///
    /// Calling it counts as polling the consumer. After a second or more with no call of it or of
    /// [`recv`](super::MergedConsumer::recv), the first result can be a stale `false`: the consumer only then
    /// resumes handling rebalances. During long processing, call it several times a second.
    pub fn is_revoked(&self) -> bool {
        self.shared.lock_queue().check_revocation(self.id)
    }

    /// Declares the record's effects durable, so that it may be committed. New records, in every
    /// member of the group, wait for this to be called on the old ones before them.
    pub fn finish(mut self) {
        self.is_finished = true;
    }

    /// The topic that it came from.
    pub fn topic(&self) -> &str {
        self.shared.topic_name(self.id.side)
    }

    /// Whether it came from the old topic.
    pub fn is_old(&self) -> bool {
        self.id.side == Side::Old
    }

    /// Its partition in that topic.
    pub fn partition(&self) -> i32 {
        self.record.view().partition
    }

    /// Its offset in that partition.
    pub fn offset(&self) -> i64 {
        self.record.view().offset
    }

    /// Milliseconds since the Unix epoch, or `None` if the stored timestamp is negative.
    pub fn timestamp(&self) -> Option<i64> {
        self.get_stored_timestamp().filter(|&timestamp| timestamp >= 0)
    }

    /// Includes negative timestamps, except Kafka's -1, which means no timestamp.
    pub(super) fn get_stored_timestamp(&self) -> Option<i64> {
        Some(self.record.view().timestamp).filter(|&timestamp| timestamp != NO_TIMESTAMP)
    }

    /// Its key. A null key is not an empty one.
    pub fn key(&self) -> Option<&[u8]> {
        self.record.view().key()
    }

    /// Its value, or `None` for a tombstone.
    pub fn value(&self) -> Option<&[u8]> {
        self.record.view().value()
    }

    /// Each header's name and value, in stored order, repeats included.
    pub fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.record.view().headers()
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        if self.is_finished {
            self.shared.lock_queue().finish_record(self.id);
        } else if !self.is_revoked() {
            let (topic, partition, offset) = (self.topic().to_owned(), self.partition(), self.offset());
            self.shared.set_failure(MergeError::Abandoned { topic, partition, offset });
        }
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Delivery")
            .field("topic", &self.topic())
            .field("partition", &self.partition())
            .field("offset", &self.offset())
            .finish_non_exhaustive()
    }
}
