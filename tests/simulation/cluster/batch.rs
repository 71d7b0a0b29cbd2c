//! Record batches in Kafka's format v2. This codec shares no code with the product's.

use std::io::Read;

use bytes::{Buf, BufMut, Bytes};

const BASE_OFFSET: usize = 0;
const LENGTH: usize = 8;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const RECORD_COUNT: usize = 57;
const HEADER_SIZE: usize = 61;

const LOG_APPEND_TIME_FLAG: u8 = 0x08;
const TRANSACTIONAL_FLAG: u8 = 0x10;
const CONTROL_FLAG: u8 = 0x20;

#[derive(Clone, Copy, PartialEq)]
pub enum Compression {
    None,
    Gzip,
    Lz4,
    Zstd,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// Ignored when encoding.
    pub offset: i64,
    pub timestamp_ms: i64,
    pub key: Option<Bytes>,
    pub value: Bytes,
}

/// The producer fields of a batch header.
#[derive(Clone, Copy)]
pub struct ProducerStamp {
    pub id: i64,
    pub epoch: i16,
    pub base_sequence: i32,
    pub is_transactional: bool,
}

impl ProducerStamp {
    pub const NON_IDEMPOTENT: Self = Self { id: -1, epoch: -1, base_sequence: -1, is_transactional: false };
}

#[derive(Clone)]
pub struct Batch {
    pub bytes: Bytes,
}

impl Batch {
    /// Uncompressed. `records` must not be empty.
    pub fn encode(records: &[Record], producer: ProducerStamp) -> Self {
        Self::encode_with_flags(records, producer, if producer.is_transactional { TRANSACTIONAL_FLAG } else { 0 })
    }

    pub fn encode_marker(producer_id: i64, epoch: i16, is_commit: bool, timestamp_ms: i64) -> Self {
        let key = Some(Bytes::from_static(if is_commit { &[0, 0, 0, 1] } else { &[0; 4] }));
        let record = Record { offset: 0, timestamp_ms, key, value: Bytes::from_static(&[0; 6]) };
        let producer = ProducerStamp { id: producer_id, epoch, ..ProducerStamp::NON_IDEMPOTENT };
        Self::encode_with_flags(&[record], producer, TRANSACTIONAL_FLAG | CONTROL_FLAG)
    }

    fn encode_with_flags(records: &[Record], producer: ProducerStamp, flags: u8) -> Self {
        let base_timestamp_ms = records[0].timestamp_ms;
        let mut bytes = Vec::with_capacity(HEADER_SIZE + 32 * records.len());
        // The base offset, length and leader epoch; the magic byte; the CRC and the attributes.
        bytes.put_bytes(0, 16);
        bytes.put_slice(&[2, 0, 0, 0, 0, 0, flags]);
        bytes.put_i32(records.len() as i32 - 1);
        bytes.put_i64(base_timestamp_ms);
        bytes.put_i64(records.iter().map(|record| record.timestamp_ms).fold(base_timestamp_ms, i64::max));
        bytes.put_i64(producer.id);
        bytes.put_i16(producer.epoch);
        bytes.put_i32(producer.base_sequence);
        bytes.put_i32(records.len() as i32);
        for (offset_delta, record) in (0..).zip(records) {
            let mut body = vec![0];
            put_varint(&mut body, record.timestamp_ms - base_timestamp_ms);
            put_varint(&mut body, offset_delta);
            for field in [record.key.as_ref(), Some(&record.value)] {
                put_varint(&mut body, field.map_or(-1, |field| field.len() as i64));
                body.extend(field.into_iter().flatten());
            }
            put_varint(&mut body, 0);
            put_varint(&mut bytes, body.len() as i64);
            bytes.extend(body);
        }
        let length = (bytes.len() - LENGTH - 4) as i32;
        (&mut bytes[LENGTH..]).put_i32(length);
        Self::with_checksum(bytes)
    }

    fn with_checksum(mut bytes: Vec<u8>) -> Self {
        let checksum = compute_checksum(&bytes);
        (&mut bytes[CRC..]).put_u32(checksum);
        Self { bytes: bytes.into() }
    }

    /// The batches of a Fetch response or a Produce request.
    pub fn split_all(mut bytes: Bytes) -> Vec<Self> {
        let mut batches = Vec::new();
        while !bytes.is_empty() {
            let size = LENGTH + 4 + (&bytes[LENGTH..]).get_u32() as usize;
            batches.push(Self { bytes: bytes.split_to(size) });
        }
        batches
    }

    /// The batch as a leader stores it.
    pub fn assign_offsets(&self, base_offset: i64, log_append_time_ms: Option<i64>) -> Self {
        let mut bytes = self.bytes.to_vec();
        (&mut bytes[BASE_OFFSET..]).put_i64(base_offset);
        let Some(timestamp_ms) = log_append_time_ms else { return Self { bytes: bytes.into() } };
        bytes[ATTRIBUTES + 1] |= LOG_APPEND_TIME_FLAG;
        (&mut bytes[MAX_TIMESTAMP..]).put_i64(timestamp_ms);
        Self::with_checksum(bytes)
    }

    fn read_at(&self, position: usize) -> &[u8] {
        &self.bytes[position..]
    }

    fn has_flag(&self, flag: u8) -> bool {
        self.bytes[ATTRIBUTES + 1] & flag != 0
    }

    pub fn has_valid_checksum(&self) -> bool {
        self.read_at(CRC).get_u32() == compute_checksum(&self.bytes)
    }

    pub fn is_control(&self) -> bool {
        self.has_flag(CONTROL_FLAG)
    }

    pub fn get_compression(&self) -> Compression {
        match self.bytes[ATTRIBUTES + 1] & 7 {
            0 => Compression::None,
            1 => Compression::Gzip,
            3 => Compression::Lz4,
            4 => Compression::Zstd,
            codec => panic!("the simulator does not model compression codec {codec}"),
        }
    }

    pub fn get_base_offset(&self) -> i64 {
        self.read_at(BASE_OFFSET).get_i64()
    }

    pub fn get_offset_count(&self) -> i32 {
        self.read_at(LAST_OFFSET_DELTA).get_i32() + 1
    }

    pub fn get_end_offset(&self) -> i64 {
        self.get_base_offset() + i64::from(self.get_offset_count())
    }

    pub fn get_producer(&self) -> ProducerStamp {
        ProducerStamp {
            id: self.read_at(PRODUCER_ID).get_i64(),
            epoch: self.read_at(PRODUCER_EPOCH).get_i16(),
            base_sequence: self.read_at(BASE_SEQUENCE).get_i32(),
            is_transactional: self.has_flag(TRANSACTIONAL_FLAG),
        }
    }

    /// Drops the headers, and reads a null value as an empty one.
    pub fn decode_records(&self) -> Vec<Record> {
        let mut body = self.decompress_body();
        let decode_record = |_| {
            let length = take_varint(&mut body) as usize;
            let mut record = body.split_to(length).split_off(1);
            let create_time_ms = self.read_at(BASE_TIMESTAMP).get_i64() + take_varint(&mut record);
            let offset = self.get_base_offset() + take_varint(&mut record);
            let [key, value] =
                [(); 2].map(|()| take_varint(&mut record).try_into().ok().map(|size| record.split_to(size)));
            let is_append_time = self.has_flag(LOG_APPEND_TIME_FLAG);
            let timestamp_ms = if is_append_time { self.read_at(MAX_TIMESTAMP).get_i64() } else { create_time_ms };
            Record { offset, timestamp_ms, key, value: value.unwrap_or_default() }
        };
        (0..self.read_at(RECORD_COUNT).get_i32()).map(decode_record).collect()
    }

    fn decompress_body(&self) -> Bytes {
        let (body, mut output) = (self.bytes.slice(HEADER_SIZE..), Vec::new());
        match self.get_compression() {
            Compression::None => return body,
            Compression::Gzip => {
                output.resize((&body[body.len() - 4..]).get_u32_le() as usize, 0);
                libdeflater::Decompressor::new().gzip_decompress(&body, &mut output).expect("valid gzip")
            }
            Compression::Lz4 => lz4_flex::frame::FrameDecoder::new(&*body).read_to_end(&mut output).expect("valid LZ4"),
            Compression::Zstd => return zstd::decode_all(&*body).expect("valid zstd").into(),
        };
        output.into()
    }
}

fn compute_checksum(batch: &[u8]) -> u32 {
    crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, &batch[ATTRIBUTES..]) as u32
}

fn put_varint(bytes: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        bytes.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    bytes.push(zigzag as u8);
}

fn take_varint(bytes: &mut Bytes) -> i64 {
    let (mut zigzag, mut shift) = (0, 0);
    loop {
        let byte = bytes.get_u8();
        zigzag |= u64::from(byte & 0x7f) << shift;
        shift += 7;
        if byte < 0x80 {
            return (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64);
        }
    }
}
