//! A record batch (magic 2) as a broker stores it.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};

use super::compression::{Codec, MAX_DECODED_BYTES, decompress};
use super::error::{DecodeError, check_crc};
use super::legacy;
use super::record::{RecordView, StoredRecord, measure_body};

pub(super) const HEADER_BYTES: usize = 61;
/// The offset and length fields, which every message format starts with.
const LOG_OVERHEAD_BYTES: usize = 12;
const MAGIC_INDEX: usize = 16;
/// The CRC covers everything after it.
const CRC_FIELD: Range<usize> = 17..21;

pub(super) const LOG_APPEND_TIME: i16 = 1 << 3;
pub(super) const TRANSACTIONAL: i16 = 1 << 4;
pub(super) const CONTROL: i16 = 1 << 5;

/// The idempotent producer that writes a batch, and the batch's first sequence number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerSequence {
    pub id: i64,
    pub epoch: i16,
    pub sequence: i32,
}

impl ProducerSequence {
    pub const NONE: Self = Self { id: -1, epoch: -1, sequence: -1 };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BatchHeader {
    pub base_offset: i64,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer: ProducerSequence,
    pub record_count: i32,
}

impl BatchHeader {
    fn read(mut input: &[u8]) -> Result<Self, DecodeError> {
        let base_offset = input.try_get_i64()?;
        input = input.get(CRC_FIELD.end - 8..).ok_or(DecodeError::Truncated)?;
        let header = Self {
            base_offset,
            attributes: input.try_get_i16()?,
            last_offset_delta: input.try_get_i32()?,
            base_timestamp: input.try_get_i64()?,
            max_timestamp: input.try_get_i64()?,
            producer: ProducerSequence {
                id: input.try_get_i64()?,
                epoch: input.try_get_i16()?,
                sequence: input.try_get_i32()?,
            },
            record_count: input.try_get_i32()?,
        };
        if !(0..i64::MAX - i64::from(i32::MAX)).contains(&base_offset) {
            return Err(DecodeError::invalid("base offset", base_offset));
        }
        if header.last_offset_delta < 0 {
            return Err(DecodeError::invalid("last offset delta", header.last_offset_delta));
        }
        if !(0..=i64::from(header.last_offset_delta) + 1).contains(&header.record_count.into()) {
            return Err(DecodeError::invalid("record count", header.record_count));
        }
        Ok(header)
    }

    /// Overwrites the first `HEADER_BYTES` of `bytes`, whose remainder is the payload.
    pub fn write(self, mut bytes: Vec<u8>) -> Batch {
        let length = (bytes.len() - LOG_OVERHEAD_BYTES) as i32;
        let mut output = &mut bytes[..HEADER_BYTES];
        output.put_i64(self.base_offset);
        output.put_i32(length);
        // The partition leader epoch, the magic byte, and space for the CRC.
        output.put_i32(-1);
        output.put_i8(2);
        output.put_u32(0);
        output.put_i16(self.attributes);
        output.put_i32(self.last_offset_delta);
        output.put_i64(self.base_timestamp);
        output.put_i64(self.max_timestamp);
        output.put_i64(self.producer.id);
        output.put_i16(self.producer.epoch);
        output.put_i32(self.producer.sequence);
        output.put_i32(self.record_count);
        let crc = crc_fast::crc32_iscsi(&bytes[CRC_FIELD.end..]);
        bytes[CRC_FIELD].copy_from_slice(&crc.to_be_bytes());
        Batch { header: self, bytes: bytes.into() }
    }
}

/// A batch with a valid header and CRC. Its payload may be compressed.
#[derive(Clone)]
pub struct Batch {
    pub(super) header: BatchHeader,
    pub(super) bytes: Bytes,
}

impl Batch {
    /// Splits the first batch off `input`, converting it from magic 0 or 1 if necessary.
    ///
    /// Returns `None` if `input` holds no complete batch: a broker cuts a fetch response at its size limit.
    pub fn split_from(input: &mut Bytes) -> Result<Option<Self>, DecodeError> {
        let Some(bytes) = split_log_entry(input)? else { return Ok(None) };
        match bytes[MAGIC_INDEX] {
            0 | 1 => legacy::convert_message(bytes).map(Some),
            2 => {
                let batch = Self { header: BatchHeader::read(&bytes)?, bytes };
                check_crc(batch.crc(), crc_fast::crc32_iscsi(&batch.bytes[CRC_FIELD.end..]))?;
                Codec::from_attributes(batch.header.attributes)?;
                Ok(Some(batch))
            }
            magic => Err(DecodeError::invalid("magic byte", magic)),
        }
    }

    /// The offsets that the batch spans, including any that compaction has emptied.
    pub fn offsets(&self) -> Range<i64> {
        self.header.base_offset..self.header.base_offset + i64::from(self.header.last_offset_delta) + 1
    }

    pub fn record_count(&self) -> usize {
        self.header.record_count as usize
    }

    pub fn stored_size(&self) -> usize {
        self.bytes.len()
    }

    pub fn crc(&self) -> u32 {
        (&self.bytes[CRC_FIELD]).get_u32()
    }

    pub fn codec(&self) -> Codec {
        Codec::from_attributes(self.header.attributes).expect("the attributes were validated")
    }

    /// -1 if the producer was not idempotent.
    pub fn producer_id(&self) -> i64 {
        self.header.producer.id
    }

    pub(super) fn has_attribute(&self, flag: i16) -> bool {
        self.header.attributes & flag != 0
    }

    pub(super) fn has_offset_gaps(&self) -> bool {
        self.header.record_count - 1 != self.header.last_offset_delta
    }

    /// Whether a broker stores [`Self::with_producer`]'s result with the same records.
    ///
    /// It rejects or corrupts offset gaps, and replaces append times with the producer's original timestamps.
    pub fn is_forwardable(&self) -> bool {
        !self.has_offset_gaps() && !self.has_attribute(CONTROL | LOG_APPEND_TIME)
    }

    /// The same payload as `producer` would send it, without the transactional and delete-horizon flags.
    pub(super) fn with_producer(&self, producer: ProducerSequence) -> Self {
        BatchHeader { base_offset: 0, attributes: self.codec() as i16, producer, ..self.header }
            .write(self.bytes.to_vec())
    }

    /// Decompresses and validates the records, and keeps those with an offset in `offsets`.
    pub fn decode(&self, partition: i32, offsets: &Range<i64>) -> Result<DecodedBatch, DecodeError> {
        let header = &self.header;
        let payload = decompress(self.codec(), self.bytes.slice(HEADER_BYTES..))?;
        if self.record_count() > payload.len() {
            return Err(DecodeError::invalid("record count", header.record_count));
        }
        if payload.len() + self.record_count() * size_of::<IndexEntry>() > MAX_DECODED_BYTES {
            return Err(DecodeError::TooLarge);
        }
        let (has_gaps, is_append_time) = (self.has_offset_gaps(), self.has_attribute(LOG_APPEND_TIME));
        let mut index = Vec::with_capacity(self.record_count());
        let (mut input, mut next_delta) = (&payload[..], 0);
        for _ in 0..header.record_count {
            let record = StoredRecord::read(&mut input)?;
            // Brokers have stored uncompressed batches in which every offset delta is 0.
            let delta = if has_gaps { record.offset_delta } else { next_delta };
            if !(next_delta..=header.last_offset_delta.into()).contains(&delta) {
                return Err(DecodeError::invalid("offset delta", delta));
            }
            next_delta = delta + 1;
            let size = measure_body(record.body)? as u32;
            if offsets.contains(&(header.base_offset + delta)) {
                let body_end = (payload.len() - input.len()) as u32;
                let timestamp = match is_append_time {
                    true => header.max_timestamp,
                    false => header.base_timestamp.wrapping_add(record.timestamp_delta),
                };
                let body_start = body_end - record.body.len() as u32;
                index.push(IndexEntry { timestamp, offset_delta: delta as u32, body_start, body_end, size });
            }
        }
        if !input.is_empty() {
            return Err(DecodeError::invalid("count of trailing bytes", input.len() as i64));
        }
        Ok(DecodedBatch {
            partition,
            base_offset: header.base_offset,
            is_idempotent: header.producer.id >= 0,
            payload,
            index,
        })
    }
}

/// Splits the first entry, of any message format, off `input`. Returns `None` if it is incomplete.
pub(super) fn split_log_entry(input: &mut Bytes) -> Result<Option<Bytes>, DecodeError> {
    let Some(mut length_field) = input.get(8..LOG_OVERHEAD_BYTES) else { return Ok(None) };
    let length = length_field.get_i32();
    match usize::try_from(length).map(|length| LOG_OVERHEAD_BYTES + length) {
        Ok(size) if size > MAGIC_INDEX => Ok((size <= input.len()).then(|| input.split_to(size))),
        _ => Err(DecodeError::invalid("length", length)),
    }
}

#[derive(Clone, Copy)]
struct IndexEntry {
    timestamp: i64,
    offset_delta: u32,
    body_start: u32,
    body_end: u32,
    size: u32,
}

/// A batch's uncompressed records, with an index of them.
#[derive(Default)]
pub struct DecodedBatch {
    partition: i32,
    base_offset: i64,
    is_idempotent: bool,
    payload: Bytes,
    index: Vec<IndexEntry>,
}

impl DecodedBatch {
    #[inline]
    pub fn record_count(&self) -> usize {
        self.index.len()
    }

    #[inline]
    pub(super) fn get_timestamp(&self, index: usize) -> Option<i64> {
        self.index.get(index).map(|entry| entry.timestamp)
    }

    #[inline]
    pub fn get_record(&self, index: usize) -> RecordView<'_> {
        let entry = &self.index[index];
        RecordView {
            partition: self.partition,
            offset: self.base_offset + i64::from(entry.offset_delta),
            timestamp: entry.timestamp,
            size: entry.size as usize,
            is_idempotent: self.is_idempotent,
            body: &self.payload[entry.body_start as usize..entry.body_end as usize],
        }
    }

    pub fn records(&self) -> impl Iterator<Item = RecordView<'_>> {
        (0..self.index.len()).map(|index| self.get_record(index))
    }

    pub fn memory_size(&self) -> usize {
        size_of::<Self>() + self.payload.len() + self.index.capacity() * size_of::<IndexEntry>()
    }

    /// Copies the records from index `first` on, as far as they fit in `max_bytes` of memory.
    pub(super) fn copy_records(&self, first: usize, max_bytes: usize) -> Self {
        let (mut payload, mut index) = (Vec::new(), Vec::new());
        for entry in &self.index[first..] {
            let body = &self.payload[entry.body_start as usize..entry.body_end as usize];
            if payload.len() + body.len() + (index.len() + 1) * size_of::<IndexEntry>() > max_bytes {
                break;
            }
            let body_start = payload.len() as u32;
            payload.extend_from_slice(body);
            index.push(IndexEntry { body_start, body_end: payload.len() as u32, ..*entry });
        }
        payload.shrink_to_fit();
        index.shrink_to_fit();
        Self { payload: payload.into(), index, ..*self }
    }
}
