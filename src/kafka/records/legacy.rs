//! Converts messages of magic 0 and 1, which clients before Kafka 0.11 wrote, into batches.

use bytes::{Buf, Bytes};

use super::batch::{Batch, LOG_APPEND_TIME, ProducerSequence, split_log_entry};
use super::builder::BatchBuilder;
use super::compression::{Codec, decompress};
use super::error::{DecodeError, check_crc, take_bytes};
use super::record::{RecordView, encode_body};

struct Message<'a> {
    offset: i64,
    magic: u8,
    attributes: i16,
    timestamp: i64,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
}

impl<'a> Message<'a> {
    fn read(mut input: &'a [u8]) -> Result<Self, DecodeError> {
        let (offset, _length, crc) = (input.try_get_i64()?, input.try_get_i32()?, input.try_get_u32()?);
        check_crc(crc, crc_fast::crc32_iso_hdlc(input))?;
        if !(0..i64::MAX / 2).contains(&offset) {
            return Err(DecodeError::invalid("offset", offset));
        }
        let (magic, attributes) = (input.try_get_u8()?, input.try_get_u8()?.into());
        let timestamp = match magic {
            0 => -1,
            1 => input.try_get_i64()?,
            _ => return Err(DecodeError::invalid("magic byte", magic)),
        };
        let mut read_field = || match usize::try_from(input.try_get_i32()?) {
            Ok(length) => take_bytes(&mut input, length).map(Some),
            Err(_) => Ok(None),
        };
        Ok(Self { offset, magic, attributes, timestamp, key: read_field()?, value: read_field()? })
    }

    fn append_to(&self, builder: &mut BatchBuilder, offset_delta: i32, timestamp: i64) {
        builder.append_at(offset_delta, &RecordView::new(0, 0, timestamp, &encode_body(self.key, self.value, [])));
    }
}

/// The result has the message's codec, so that it takes about as much memory as was fetched.
pub(super) fn convert_message(bytes: Bytes) -> Result<Batch, DecodeError> {
    let message = Message::read(&bytes)?;
    let codec = Codec::from_attributes(message.attributes)?;
    let builder = if codec == Codec::None {
        let mut builder = BatchBuilder::new(message.offset, 0);
        message.append_to(&mut builder, 0, message.timestamp);
        builder
    } else {
        let compressed = message.value.ok_or(DecodeError::invalid("compressed value length", -1))?;
        convert_inner_messages(&message, decompress(codec, bytes.slice_ref(compressed))?)?
    };
    builder.build(codec, ProducerSequence::NONE).map(|(batch, _)| batch).ok_or(DecodeError::TooLarge)
}

fn convert_inner_messages(wrapper: &Message, message_set: Bytes) -> Result<BatchBuilder, DecodeError> {
    let mut offsets: Option<(i64, i64)> = None;
    visit_messages(message_set.clone(), |message| match offsets {
        Some((first, last)) if message.offset <= last || message.offset - first >= i32::MAX.into() => {
            Err(DecodeError::invalid("inner offset", message.offset))
        }
        _ => {
            offsets = Some((offsets.map_or(message.offset, |(first, _)| first), message.offset));
            Ok(())
        }
    })?;
    let (first, last) = offsets.ok_or(DecodeError::invalid("record count", 0))?;
    // In magic 1, inner offsets are relative, and the wrapper has the last message's absolute offset.
    let base_offset = if wrapper.magic == 0 { first } else { wrapper.offset - (last - first) };
    if base_offset < 0 {
        return Err(DecodeError::invalid("base offset", base_offset));
    }
    let mut builder = BatchBuilder::new(base_offset, 0);
    visit_messages(message_set, |message| {
        let timestamp = if wrapper.attributes & LOG_APPEND_TIME == 0 { message.timestamp } else { wrapper.timestamp };
        message.append_to(&mut builder, (message.offset - first) as i32, timestamp);
        Ok(())
    })?;
    Ok(builder)
}

fn visit_messages(
    mut message_set: Bytes,
    mut visit: impl FnMut(Message) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    while !message_set.is_empty() {
        let bytes = split_log_entry(&mut message_set)?.ok_or(DecodeError::Truncated)?;
        let message = Message::read(&bytes)?;
        if Codec::from_attributes(message.attributes)? != Codec::None {
            return Err(DecodeError::invalid("inner compression type", message.attributes & 7));
        }
        visit(message)?;
    }
    Ok(())
}
