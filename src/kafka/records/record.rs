//! The encoding of one record inside a batch.
//!
//! A record is a prefix (length, attributes, timestamp delta, offset delta) and a body (key, value, headers). Only the
//! prefix depends on the batch, so a copy moves the body verbatim.

use std::fmt;

use xxhash_rust::xxh3::xxh3_64;

use super::error::{DecodeError, take_bytes};

/// A header's name and value. Kafka does not check that the name is UTF-8.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// What a header adds to a record's size, besides its name and value.
const HEADER_OVERHEAD_BYTES: usize = 8;

/// The most that a record's length, attributes, timestamp delta and offset delta occupy.
pub(super) const MAX_PREFIX_BYTES: usize = 21;

/// A record that borrows its bytes from a decoded batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RecordView<'a> {
    pub partition: i32,
    pub offset: i64,
    /// Milliseconds since 1970. A negative value is not a time: -1 means none, and brokers ignore the others.
    pub timestamp: i64,
    /// Uncompressed bytes of key, value and headers.
    pub size: usize,
    /// Whether its batch has a producer ID.
    pub is_idempotent: bool,
    /// Validated by `measure_body`.
    pub(super) body: &'a [u8],
}

impl<'a> RecordView<'a> {
    /// `body` is the output of [`encode_body`].
    pub fn new(partition: i32, offset: i64, timestamp: i64, body: &'a [u8]) -> Self {
        let size = measure_body(body).expect("encode_body returns a valid body");
        Self { partition, offset, timestamp, size, is_idempotent: false, body }
    }

    #[inline(always)]
    pub fn key(&self) -> Option<&'a [u8]> {
        read_field(&mut { self.body }).ok()?
    }

    pub fn value(&self) -> Option<&'a [u8]> {
        let mut input = self.body;
        read_field(&mut input).and_then(|_| read_field(&mut input)).ok()?
    }

    /// In stored order, repeats included.
    pub fn headers(&self) -> impl Iterator<Item = Header<'a>> + use<'a> {
        let mut input = self.body;
        let count = read_field(&mut input).and_then(|_| read_field(&mut input)).and_then(|_| read_varint(&mut input));
        (0..count.unwrap_or(0)).map_while(move |_| read_header(&mut input).ok())
    }

    /// A hash of timestamp, key, value and headers, independent of where the record is stored.
    #[inline]
    pub fn digest(&self) -> u64 {
        compute_digest(self.timestamp, self.body)
    }

    /// No record supersedes one without a key, so its hash is the record's digest.
    pub fn compute_key_digest(&self) -> KeyDigest {
        let hash = self.key().map_or_else(|| self.digest(), xxh3_64);
        KeyDigest(hash << 1 | u64::from(self.key().is_some() && self.value().is_none()))
    }
}

/// What compaction sees of a record: a 63-bit hash of its key, and whether it is a tombstone.
#[derive(Clone, Copy, Debug)]
pub struct KeyDigest(u64);

impl KeyDigest {
    pub fn get_hash(self) -> u64 {
        self.0 >> 1
    }

    pub fn is_tombstone(self) -> bool {
        self.0 & 1 == 1
    }
}

/// Shows the record's position, and none of the user's data.
impl fmt::Debug for RecordView<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Record({}@{})", self.partition, self.offset)
    }
}

#[inline]
pub(super) fn compute_digest(timestamp: i64, body: &[u8]) -> u64 {
    /// From this size, the hardware CRC is several times faster than XXH3.
    const LARGE_BODY_BYTES: usize = 4096;
    let body_hash = if body.len() < LARGE_BODY_BYTES { xxh3_64(body) } else { crc_fast::crc64_nvme(body) };
    chain_digest(body_hash, timestamp.cast_unsigned())
}

/// Extends an order-sensitive hash of a sequence of records, which starts at 0.
#[inline]
pub fn chain_digest(chain: u64, digest: u64) -> u64 {
    (chain.rotate_left(23) ^ digest).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

pub fn encode_body<'a>(
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: impl IntoIterator<Item = Header<'a>>,
) -> Vec<u8> {
    let mut body = Vec::new();
    let write_field = |body: &mut Vec<u8>, field: Option<&[u8]>| {
        write_varint(body, field.map_or(-1, |bytes| bytes.len() as i64));
        body.extend_from_slice(field.unwrap_or_default());
    };
    write_field(&mut body, key);
    write_field(&mut body, value);
    let headers = Vec::from_iter(headers);
    write_varint(&mut body, headers.len() as i64);
    for (name, value) in headers {
        write_field(&mut body, Some(name));
        write_field(&mut body, value);
    }
    body
}

/// A record as a batch stores it.
pub(super) struct StoredRecord<'a> {
    pub timestamp_delta: i64,
    pub offset_delta: i64,
    pub body: &'a [u8],
}

impl<'a> StoredRecord<'a> {
    /// Splits one record off the front of `input`. Does not validate the body.
    #[inline(always)]
    pub fn read(input: &mut &'a [u8]) -> Result<Self, DecodeError> {
        let Some(mut body) = read_field(input)? else { return Err(DecodeError::invalid("record length", -1)) };
        let _attributes = take_bytes(&mut body, 1)?;
        Ok(Self { timestamp_delta: read_varint(&mut body)?, offset_delta: read_varint(&mut body)?, body })
    }

    #[inline(always)]
    pub fn write(&self, output: &mut Vec<u8>) {
        let length = 1 + varint_length(self.timestamp_delta) + varint_length(self.offset_delta) + self.body.len();
        let (mut prefix, mut prefix_length) = ([0; MAX_PREFIX_BYTES], 0);
        // The attributes are one zero byte, which is also the varint 0.
        for value in [length as i64, 0, self.timestamp_delta, self.offset_delta] {
            encode_varint(value, |byte| {
                prefix[prefix_length] = byte;
                prefix_length += 1;
            });
        }
        // A copy of constant size needs no call to `memcpy`.
        let body_start = output.len() + prefix_length;
        output.extend_from_slice(&prefix);
        output.truncate(body_start);
        output.extend_from_slice(self.body);
    }
}

/// Validates a record's body, and returns its [`RecordView::size`].
#[inline(always)]
pub(super) fn measure_body(mut body: &[u8]) -> Result<usize, DecodeError> {
    let length = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
    let mut size = length(read_field(&mut body)?) + length(read_field(&mut body)?);
    let header_count = read_varint(&mut body)?;
    if header_count < 0 {
        return Err(DecodeError::invalid("header count", header_count));
    }
    for _ in 0..header_count {
        let (name, value) = read_header(&mut body)?;
        size += HEADER_OVERHEAD_BYTES + name.len() + length(value);
    }
    if body.is_empty() { Ok(size) } else { Err(DecodeError::invalid("count of trailing bytes", body.len() as i64)) }
}

#[inline(always)]
fn read_header<'a>(input: &mut &'a [u8]) -> Result<Header<'a>, DecodeError> {
    let Some(name) = read_field(input)? else { return Err(DecodeError::invalid("header name length", -1)) };
    Ok((name, read_field(input)?))
}

/// Any negative length means null, as it does to a broker.
#[inline(always)]
fn read_field<'a>(input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, DecodeError> {
    match usize::try_from(read_varint(input)?) {
        Ok(length) => take_bytes(input, length).map(Some),
        Err(_) => Ok(None),
    }
}

#[inline(always)]
fn read_varint(input: &mut &[u8]) -> Result<i64, DecodeError> {
    let (mut zigzag, mut shift) = (0u64, 0);
    while shift < 64 {
        let Some(&byte) = input.split_off_first() else { return Err(DecodeError::Truncated) };
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
        }
        shift += 7;
    }
    Err(DecodeError::invalid("varint length", 11))
}

#[inline(always)]
fn encode_zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)).cast_unsigned()
}

#[inline(always)]
fn varint_length(value: i64) -> usize {
    (encode_zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline(always)]
fn write_varint(output: &mut Vec<u8>, value: i64) {
    encode_varint(value, |byte| output.push(byte));
}

#[inline(always)]
fn encode_varint(value: i64, mut push_byte: impl FnMut(u8)) {
    let mut zigzag = encode_zigzag(value);
    while zigzag >= 0x80 {
        push_byte(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    push_byte(zigzag as u8);
}
