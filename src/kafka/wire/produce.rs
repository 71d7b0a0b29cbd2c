//! Encodes a Produce request without copying its record batches, which `kafka-protocol` would do.

use bytes::{BufMut, BytesMut};
use kafka_protocol::messages::ProduceRequest;

use super::Versions;
use super::frame::Chunks;

/// The flexible versions. None defines a tagged field.
pub const VERSIONS: Versions = 9..=13;
const FIRST_VERSION_WITH_TOPIC_ID: i16 = 13;
/// A smaller batch is cheaper to copy than to send as a TLS record of its own.
const MIN_CHUNK_SIZE: usize = 16 << 10;
const NO_TAGGED_FIELDS: u8 = 0;

/// `buffer` holds the start of the frame.
pub fn encode_chunks(request: &ProduceRequest, version: i16, mut buffer: BytesMut) -> Chunks {
    let mut chunks = Chunks::new();
    put_string(&mut buffer, request.transactional_id.as_ref().map(|id| id.as_str()));
    buffer.put_i16(request.acks);
    buffer.put_i32(request.timeout_ms);
    put_length(&mut buffer, Some(request.topic_data.len()));
    for topic in &request.topic_data {
        match version >= FIRST_VERSION_WITH_TOPIC_ID {
            true => buffer.put_slice(topic.topic_id.as_bytes()),
            false => put_string(&mut buffer, Some(topic.name.as_str())),
        }
        put_length(&mut buffer, Some(topic.partition_data.len()));
        for partition in &topic.partition_data {
            buffer.put_i32(partition.index);
            put_length(&mut buffer, partition.records.as_ref().map(|records| records.len()));
            match &partition.records {
                Some(records) if records.len() >= MIN_CHUNK_SIZE => {
                    chunks.extend([buffer.split().freeze(), records.clone()]);
                }
                records => buffer.put_slice(records.as_deref().unwrap_or_default()),
            }
            buffer.put_u8(NO_TAGGED_FIELDS);
        }
        buffer.put_u8(NO_TAGGED_FIELDS);
    }
    buffer.put_u8(NO_TAGGED_FIELDS);
    chunks.push_back(buffer.freeze());
    chunks
}

fn put_string(buffer: &mut BytesMut, text: Option<&str>) {
    put_length(buffer, text.map(str::len));
    buffer.put_slice(text.unwrap_or_default().as_bytes());
}

/// A compact length is an unsigned varint of the length plus one, and zero for null.
fn put_length(buffer: &mut BytesMut, length: Option<usize>) {
    let mut value = length.map_or(0, |length| length + 1);
    while value >= 0x80 {
        buffer.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    buffer.put_u8(value as u8);
}
