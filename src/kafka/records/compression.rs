//! Kafka's five codecs, with per-thread contexts and buffers.

use std::cell::RefCell;

use bytes::{Buf, Bytes};
use zstd::zstd_safe::{self, CCtx, CParameter, DCtx};

use super::error::{DecodeError, take_bytes};

/// The most memory that one decoded batch may use. It exceeds a broker's default request limit of 100 MiB.
pub const MAX_DECODED_BYTES: usize = 128 << 20;
/// A per-thread buffer that grew beyond this is freed after use.
const MAX_RETAINED_BYTES: usize = 4 << 20;
/// The zstd and gzip level.
const LEVEL: i32 = 1;
/// Below 65,535, so that the LZ4 encoder uses its smaller hash table.
const BLOCK_BYTES: usize = 65_000;

const LZ4_MAGIC: u32 = 0x184d_2204;
/// The magic number; independent blocks of up to 64 KiB, without checksums; and the checksum of that descriptor.
const LZ4_HEADER: [u8; 7] = [0x04, 0x22, 0x4d, 0x18, 0x60, 0x40, 0x82];
const LZ4_UNCOMPRESSED_BLOCK: u32 = 1 << 31;
/// snappy-java's magic number, format version and minimum compatible version.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";

/// The discriminant is the codec's ID in a batch's attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// Its name in a producer's `compression.type`.
    pub fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }

    /// Parses a producer's or a topic's `compression.type`. `producer` names no codec.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|codec| codec.name() == name).or((name == "uncompressed").then_some(Self::None))
    }

    pub(super) fn from_attributes(attributes: i16) -> Result<Self, DecodeError> {
        let id = attributes & 7;
        Self::ALL.get(id as usize).copied().ok_or(DecodeError::invalid("compression type", id))
    }

    /// Whether the output has a checksum of the input that a broker verifies before it appends the batch.
    pub(super) fn has_content_checksum(self) -> bool {
        matches!(self, Self::Gzip | Self::Zstd)
    }

    fn corrupt(self, reason: impl ToString) -> DecodeError {
        DecodeError::Decompression { codec: self.name(), reason: reason.to_string() }
    }
}

/// An output buffer that is initialized only when it grows.
#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    length: usize,
}

impl Buffer {
    /// Returns the written bytes, and at least `additional` bytes after them.
    fn reserve(&mut self, additional: usize) -> (&[u8], &mut [u8]) {
        let required = self.length + additional;
        if self.length == 0 && self.bytes.len() < required {
            self.bytes = Vec::new();
            self.bytes = vec![0; required];
        } else if self.bytes.len() < required {
            self.bytes.resize(required, 0);
        }
        let (written, unused) = self.bytes.split_at_mut(self.length);
        (written, unused)
    }

    fn push(&mut self, bytes: &[u8]) {
        self.reserve(bytes.len()).1[..bytes.len()].copy_from_slice(bytes);
        self.length += bytes.len();
    }

    fn as_slice(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    fn clear(&mut self) {
        self.length = 0;
        if self.bytes.len() > MAX_RETAINED_BYTES {
            self.bytes = Vec::new();
        }
    }

    fn take(&mut self) -> Bytes {
        if self.bytes.len() <= MAX_RETAINED_BYTES {
            return Bytes::copy_from_slice(self.as_slice());
        }
        self.bytes.truncate(self.length);
        self.bytes.shrink_to_fit();
        self.length = 0;
        std::mem::take(&mut self.bytes).into()
    }
}

#[derive(Default)]
struct Contexts {
    output: Buffer,
    gzip_encoder: Option<libdeflater::Compressor>,
    gzip_decoder: Option<libdeflater::Decompressor>,
    snappy_encoder: Option<snap::raw::Encoder>,
    lz4_table: lz4_flex::block::CompressTable,
    zstd_encoder: Option<CCtx<'static>>,
    zstd_decoder: Option<DCtx<'static>>,
}

thread_local!(static CONTEXTS: RefCell<Contexts> = RefCell::default());

fn with_contexts<T>(operation: impl FnOnce(&mut Contexts) -> T) -> T {
    CONTEXTS.with_borrow_mut(|contexts| {
        let result = operation(contexts);
        contexts.output.clear();
        result
    })
}

/// Returns `prefix` followed by the compressed `input`.
pub fn compress(codec: Codec, prefix: &[u8], input: &[u8]) -> Vec<u8> {
    with_contexts(|contexts| {
        contexts.compress(codec, input);
        [prefix, contexts.output.as_slice()].concat()
    })
}

pub fn decompress(codec: Codec, input: Bytes) -> Result<Bytes, DecodeError> {
    if codec == Codec::None {
        return Ok(input);
    }
    with_contexts(|contexts| contexts.decompress(codec, &input).map(|()| contexts.output.take()))
}

/// Whether `compressed` decompresses to `expected`.
pub fn decompresses_to(codec: Codec, compressed: &[u8], expected: &[u8]) -> bool {
    with_contexts(|contexts| contexts.decompress(codec, compressed).is_ok() && contexts.output.as_slice() == expected)
}

impl Contexts {
    fn compress(&mut self, codec: Codec, input: &[u8]) {
        const SIZED: &str = "the output buffer has the codec's worst-case size";
        let output = &mut self.output;
        match codec {
            Codec::None => output.push(input),
            Codec::Gzip => {
                let level = libdeflater::CompressionLvl::new(LEVEL).expect("LEVEL is a gzip level");
                let encoder = self.gzip_encoder.get_or_insert_with(|| libdeflater::Compressor::new(level));
                let unused = output.reserve(encoder.gzip_compress_bound(input.len())).1;
                output.length += encoder.gzip_compress(input, unused).expect(SIZED);
            }
            Codec::Snappy => {
                let encoder = self.snappy_encoder.get_or_insert_with(snap::raw::Encoder::new);
                output.push(XERIAL_HEADER);
                for block in input.chunks(BLOCK_BYTES) {
                    let unused = output.reserve(4 + snap::raw::max_compress_len(block.len())).1;
                    let length = encoder.compress(block, &mut unused[4..]).expect(SIZED);
                    unused[..4].copy_from_slice(&(length as u32).to_be_bytes());
                    output.length += 4 + length;
                }
            }
            Codec::Lz4 => {
                output.push(&LZ4_HEADER);
                for block in input.chunks(BLOCK_BYTES) {
                    let unused = output.reserve(4 + lz4_flex::block::get_maximum_output_size(block.len())).1;
                    let length =
                        lz4_flex::block::compress_into_with_table(block, &mut unused[4..], &mut self.lz4_table)
                            .expect(SIZED);
                    if length < block.len() {
                        unused[..4].copy_from_slice(&(length as u32).to_le_bytes());
                        output.length += 4 + length;
                    } else {
                        output.push(&(block.len() as u32 | LZ4_UNCOMPRESSED_BLOCK).to_le_bytes());
                        output.push(block);
                    }
                }
                output.push(&[0; 4]);
            }
            Codec::Zstd => {
                let encoder = self.zstd_encoder.get_or_insert_with(|| {
                    let mut encoder = CCtx::create();
                    for parameter in [CParameter::CompressionLevel(LEVEL), CParameter::ChecksumFlag(true)] {
                        encoder.set_parameter(parameter).expect("the zstd parameters are in range");
                    }
                    encoder
                });
                let unused = output.reserve(zstd_safe::compress_bound(input.len())).1;
                output.length += encoder.compress2(unused, input).expect(SIZED);
            }
        }
    }

    fn decompress(&mut self, codec: Codec, input: &[u8]) -> Result<(), DecodeError> {
        let output = &mut self.output;
        match codec {
            Codec::None => output.push(input),
            Codec::Gzip => {
                let decoder = self.gzip_decoder.get_or_insert_with(libdeflater::Decompressor::new);
                decompress_with_growth(output, input.len(), |unused| match decoder.gzip_decompress(input, unused) {
                    Ok(length) => Ok(Some(length)),
                    Err(libdeflater::DecompressionError::InsufficientSpace) => Ok(None),
                    Err(libdeflater::DecompressionError::BadData) => Err(codec.corrupt("invalid stream or checksum")),
                })?;
            }
            Codec::Snappy => decompress_snappy(input, output)?,
            Codec::Lz4 => decompress_lz4(input, output)?,
            Codec::Zstd => {
                /// `ZSTD_error_dstSize_tooSmall`, negated as zstd returns it. The value is part of its stable API.
                const OUTPUT_TOO_SMALL: usize = 70usize.wrapping_neg();
                let decoder = self.zstd_decoder.get_or_insert_with(DCtx::create);
                decompress_with_growth(output, input.len(), |unused| match decoder.decompress(unused, input) {
                    Ok(length) => Ok(Some(length)),
                    Err(OUTPUT_TOO_SMALL) => Ok(None),
                    Err(code) => Err(codec.corrupt(zstd_safe::get_error_name(code))),
                })?;
            }
        }
        Ok(())
    }
}

/// Calls `decode` with a larger buffer each time it returns `None`, up to `MAX_DECODED_BYTES`.
fn decompress_with_growth(
    output: &mut Buffer,
    input_length: usize,
    mut decode: impl FnMut(&mut [u8]) -> Result<Option<usize>, DecodeError>,
) -> Result<(), DecodeError> {
    let mut capacity = (input_length * 2).max(1 << 20);
    loop {
        let unused = output.reserve(capacity.min(MAX_DECODED_BYTES)).1;
        capacity = unused.len();
        match decode(unused)? {
            Some(length) => {
                output.length = length;
                return Ok(());
            }
            None if capacity >= MAX_DECODED_BYTES => break Err(DecodeError::TooLarge),
            None => capacity *= 2,
        }
    }
}

/// Java clients write xerial's framing, and librdkafka writes one raw block.
fn decompress_snappy(mut input: &[u8], output: &mut Buffer) -> Result<(), DecodeError> {
    let mut decompress_block = |block: &[u8]| {
        let corrupt = |error| Codec::Snappy.corrupt(error);
        let length = snap::raw::decompress_len(block).map_err(corrupt)?;
        if output.length + length > MAX_DECODED_BYTES {
            return Err(DecodeError::TooLarge);
        }
        output.length += snap::raw::Decoder::new().decompress(block, output.reserve(length).1).map_err(corrupt)?;
        Ok(())
    };
    let magic = &XERIAL_HEADER[..8];
    if !input.starts_with(magic) {
        return decompress_block(input);
    }
    while !input.is_empty() {
        if input.starts_with(magic) {
            take_bytes(&mut input, XERIAL_HEADER.len())?;
        } else {
            let length = input.try_get_u32()?;
            decompress_block(take_bytes(&mut input, length as usize)?)?;
        }
    }
    Ok(())
}

/// Skips the frame's checksums: the batch's CRC covers the same bytes, and magic 0 has a wrong header checksum.
fn decompress_lz4(mut input: &[u8], output: &mut Buffer) -> Result<(), DecodeError> {
    if input.try_get_u32_le()? != LZ4_MAGIC {
        return Err(Codec::Lz4.corrupt("invalid magic number"));
    }
    let (flags, block_size_id) = (input.try_get_u8()?, input.try_get_u8()? >> 4 & 7);
    let has_flag = |bit: u8| flags >> bit & 1 == 1;
    let (is_independent, has_block_checksums, has_content_size) = (has_flag(5), has_flag(4), has_flag(3));
    if flags >> 6 != 1 || has_flag(0) || block_size_id < 4 {
        return Err(Codec::Lz4.corrupt("unsupported frame descriptor"));
    }
    take_bytes(&mut input, if has_content_size { 9 } else { 1 })?;
    let max_block_bytes = 1usize << (8 + 2 * block_size_id);
    while let block_header @ 1.. = input.try_get_u32_le()? {
        let block = take_bytes(&mut input, (block_header & !LZ4_UNCOMPRESSED_BLOCK) as usize)?;
        take_bytes(&mut input, if has_block_checksums { 4 } else { 0 })?;
        if block_header & LZ4_UNCOMPRESSED_BLOCK != 0 {
            output.push(block);
        } else {
            // One input byte encodes at most 255 output bytes.
            let capacity = max_block_bytes.min(block.len() * 255);
            let (written, unused) = output.reserve(capacity);
            let decoded = if is_independent {
                lz4_flex::block::decompress_into(block, &mut unused[..capacity])
            } else {
                let window = &written[written.len().saturating_sub(64 << 10)..];
                lz4_flex::block::decompress_into_with_dict(block, &mut unused[..capacity], window)
            };
            output.length += decoded.map_err(|error| Codec::Lz4.corrupt(error))?;
        }
        if output.length > MAX_DECODED_BYTES {
            return Err(DecodeError::TooLarge);
        }
    }
    Ok(())
}
