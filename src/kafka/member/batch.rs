//! Decoded records that a group member owns, so that they can be passed between threads without copying.

use std::sync::Arc;

use uuid::Uuid;

use crate::kafka::records::RecordView;
use crate::kafka::records::batch::DecodedBatch;

/// One record. It keeps its whole batch in memory.
pub struct ConsumerRecord {
    batch: Arc<DecodedBatch>,
    index: usize,
}

impl ConsumerRecord {
    #[inline]
    pub fn view(&self) -> RecordView<'_> {
        self.batch.get_record(self.index)
    }
}

/// All deliverable records of `partition` from the previous batch up to `next_offset`. There may be none:
/// transaction markers, aborted records and deleted records take up offsets too.
pub struct ConsumerBatch {
    /// Nil on a cluster without topic IDs.
    pub topic_id: Uuid,
    pub partition: i32,
    pub next_offset: i64,
    records: Arc<DecodedBatch>,
    next_index: usize,
}

impl ConsumerBatch {
    pub(super) fn new(topic_id: Uuid, partition: i32, next_offset: i64, records: DecodedBatch) -> Self {
        Self { topic_id, partition, next_offset, records: Arc::new(records), next_index: 0 }
    }

    #[inline]
    pub fn pop_record(&mut self) -> Option<ConsumerRecord> {
        if self.is_exhausted() {
            return None;
        }
        self.next_index += 1;
        Some(ConsumerRecord { batch: Arc::clone(&self.records), index: self.next_index - 1 })
    }

    #[inline]
    pub fn is_exhausted(&self) -> bool {
        self.next_index == self.records.record_count()
    }

    /// Includes the records that have been popped.
    pub fn iter_records(&self) -> impl Iterator<Item = RecordView<'_>> {
        self.records.records()
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.records.memory_size()
    }
}

#[cfg(test)]
impl ConsumerBatch {
    pub fn without_records(partition: i32, next_offset: i64) -> Self {
        Self::new(Uuid::nil(), partition, next_offset, DecodedBatch::default())
    }

    /// A record at offset 0.
    pub fn with_one_record(partition: i32) -> Self {
        use crate::kafka::records::batch::ProducerSequence;
        use crate::kafka::records::builder::BatchBuilder;
        use crate::kafka::records::{Codec, encode_body};

        let mut builder = BatchBuilder::new(0, 0);
        builder.append(&RecordView::new(partition, 0, 0, &encode_body(None, None, [])));
        let batch = builder.build(Codec::None, ProducerSequence::NONE).unwrap().0;
        Self::new(Uuid::nil(), partition, 1, batch.decode(partition, &(0..1)).unwrap())
    }
}
