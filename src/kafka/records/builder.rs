//! Encodes records into a batch, and checks the result against its input.

use super::batch::{Batch, BatchHeader, HEADER_BYTES, ProducerSequence};
use super::compression::{Codec, compress, decompresses_to};
use super::record::{MAX_PREFIX_BYTES, RecordView, StoredRecord, chain_digest, compute_digest};

pub struct BatchBuilder {
    /// Space for the header, then the records.
    bytes: Vec<u8>,
    header: BatchHeader,
    /// The appended records, chained by `chain_prefix`.
    prefix_digest: u64,
}

impl BatchBuilder {
    pub fn new(base_offset: i64, capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity);
        bytes.resize(HEADER_BYTES, 0);
        let header = BatchHeader {
            base_offset,
            attributes: 0,
            last_offset_delta: -1,
            base_timestamp: -1,
            // A broker recomputes this field as the maximum of -1 and the records' timestamps.
            max_timestamp: -1,
            producer: ProducerSequence::NONE,
            record_count: 0,
        };
        Self { bytes, header, prefix_digest: 0 }
    }

    pub fn record_count(&self) -> usize {
        self.header.record_count as usize
    }

    pub fn uncompressed_size(&self) -> usize {
        self.bytes.len()
    }

    /// An upper bound on `uncompressed_size` after appending `record`.
    #[inline]
    pub fn size_with(&self, record: &RecordView) -> usize {
        self.bytes.len() + MAX_PREFIX_BYTES + record.body.len()
    }

    /// Appends `record` at the next offset.
    #[inline]
    pub fn append(&mut self, record: &RecordView) {
        self.append_at(self.header.last_offset_delta + 1, record);
    }

    #[inline]
    pub(super) fn append_at(&mut self, offset_delta: i32, record: &RecordView) {
        let header = &mut self.header;
        if header.record_count == 0 {
            header.base_timestamp = record.timestamp;
        }
        let timestamp_delta = record.timestamp.wrapping_sub(header.base_timestamp);
        StoredRecord { timestamp_delta, offset_delta: offset_delta.into(), body: record.body }.write(&mut self.bytes);
        header.max_timestamp = header.max_timestamp.max(record.timestamp);
        header.last_offset_delta = offset_delta;
        header.record_count += 1;
        self.prefix_digest = chain_prefix(self.prefix_digest, record.timestamp, offset_delta.into(), record.body.len());
    }

    /// Returns the batch and its records' chained digest, or `None` if it does not decode to the appended records.
    pub fn build(self, codec: Codec, producer: ProducerSequence) -> Option<(Batch, u64)> {
        let digest = self.verify_encoding()?;
        let header = BatchHeader { attributes: codec as i16, producer, ..self.header };
        if codec == Codec::None {
            return Some((header.write(self.bytes), digest));
        }
        let (header_space, payload) = self.bytes.split_at(HEADER_BYTES);
        let bytes = compress(codec, header_space, payload);
        (codec.has_content_checksum() || decompresses_to(codec, &bytes[HEADER_BYTES..], payload))
            .then(|| (header.write(bytes), digest))
    }

    /// Parses the records, compares their prefixes with the input, and returns their chained digest.
    fn verify_encoding(&self) -> Option<u64> {
        let (mut input, mut prefix_digest, mut digest) = (&self.bytes[HEADER_BYTES..], 0, 0);
        for _ in 0..self.header.record_count {
            let StoredRecord { timestamp_delta, offset_delta, body } = StoredRecord::read(&mut input).ok()?;
            let timestamp = self.header.base_timestamp.wrapping_add(timestamp_delta);
            prefix_digest = chain_prefix(prefix_digest, timestamp, offset_delta, body.len());
            digest = chain_digest(digest, compute_digest(timestamp, body));
        }
        (input.is_empty() && prefix_digest == self.prefix_digest).then_some(digest)
    }
}

/// Extends `chain` with the fields that are re-encoded. The body is copied verbatim.
#[inline]
fn chain_prefix(chain: u64, timestamp: i64, offset_delta: i64, body_length: usize) -> u64 {
    let chain = chain_digest(chain, timestamp.cast_unsigned());
    chain_digest(chain, offset_delta.cast_unsigned().rotate_left(32) ^ body_length as u64)
}

#[cfg(test)]
mod tests {
    use super::super::record::encode_body;
    use super::*;

    #[test]
    fn build_rejects_an_encoding_that_differs_from_the_input() {
        let body = encode_body(Some(b"key"), Some(b"value"), []);
        let create_builder = || {
            let mut builder = BatchBuilder::new(0, 0);
            [5, 9].into_iter().for_each(|timestamp| builder.append(&RecordView::new(0, 0, timestamp, &body)));
            builder
        };
        assert!(create_builder().build(Codec::Lz4, ProducerSequence::NONE).is_some());
        // The first record's length, its timestamp delta, and its offset delta.
        for index in [0, 2, 3] {
            let mut builder = create_builder();
            builder.bytes[HEADER_BYTES + index] ^= 2;
            assert!(builder.build(Codec::Lz4, ProducerSequence::NONE).is_none(), "byte {index}");
        }
    }
}
