//! Raw Produce and Fetch requests, for records that librdkafka can neither write nor read.

use crate::support::Kafka;

fn encode_varint(number: usize) -> Vec<u8> {
    assert!(number < 64, "number must be below 64 to fit in one varint byte");
    vec![number as u8 * 2]
}

/// The bytes of a key, a value or a header's name or value, as a batch holds them.
pub fn encode_field(bytes: &[u8]) -> Vec<u8> {
    [&encode_varint(bytes.len()), bytes].concat()
}

fn crc32c(bytes: &[u8]) -> u32 {
    let shift_bit = |crc: u32, _| (crc >> 1) ^ (0x82f6_3b78 * (crc & 1));
    !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift_bit))
}

fn prefix_length(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as i32).to_be_bytes(), bytes].concat()
}

/// One topic, and its partition 0.
fn encode_topic_partition(topic: &str) -> Vec<u8> {
    let count_one = 1i32.to_be_bytes();
    [&count_one[..], &(topic.len() as i16).to_be_bytes(), topic.as_bytes(), &count_one, &[0; 4]].concat()
}

fn send_request(kafka: &Kafka, api: i16, version: i16, body: &[u8]) -> Vec<u8> {
    // A correlation ID of 0, and an empty client ID.
    kafka.send_frame(&[&api.to_be_bytes()[..], &version.to_be_bytes(), &[0; 6], body].concat())
}

/// Appends to partition 0 a record whose one header has this name and the value `h`.
pub fn produce(kafka: &Kafka, topic: &str, timestamp: i64, value: &[u8], header: &[u8]) {
    let record = [
        &[0, 0, 0][..],
        &encode_field(b"key"),
        &encode_field(value),
        &encode_varint(1),
        &encode_field(header),
        &encode_field(b"h"),
    ]
    .concat();
    // No attributes or offset delta; two timestamps; no producer ID, epoch or sequence; one record.
    let timestamp_bytes = timestamp.to_be_bytes();
    let checksummed =
        [&[0; 6][..], &timestamp_bytes, &timestamp_bytes, &[0xff; 14], &1i32.to_be_bytes(), &encode_field(&record)]
            .concat();
    let batch = [&[0xff, 0xff, 0xff, 0xff, 2][..], &crc32c(&checksummed).to_be_bytes(), &checksummed].concat();
    let batch = prefix_length(&[&[0; 8][..], &prefix_length(&batch)].concat());
    // No transactional ID, and acks from all.
    let response = send_request(
        kafka,
        0,
        3,
        &[&[0xff; 4][..], &10_000i32.to_be_bytes(), &encode_topic_partition(topic), &batch].concat(),
    );
    assert_eq!(response[4 + encode_topic_partition(topic).len()..][..2], [0, 0], "the broker's error code");
}

/// Partition 0's batches.
fn fetch_batches(kafka: &Kafka, topic: &str) -> Vec<u8> {
    let max_bytes = (1i32 << 20).to_be_bytes();
    // Not a replica; no wait and no minimum; uncommitted; from offset 0.
    let response = send_request(
        kafka,
        1,
        4,
        &[&[0xff; 4][..], &[0; 8], &max_bytes, &[0], &encode_topic_partition(topic), &[0; 8], &max_bytes].concat(),
    );
    // Past the correlation ID and throttle time; then an error code, two offsets and two lengths.
    response[8 + encode_topic_partition(topic).len() + 26..].to_vec()
}

/// Whether partition 0 stores these bytes.
pub fn contains_bytes(kafka: &Kafka, topic: &str, bytes: &[u8]) -> bool {
    fetch_batches(kafka, topic).windows(bytes.len()).any(|window| window == bytes)
}

/// The low bits of the first batch's attributes.
pub fn get_first_codec(kafka: &Kafka, topic: &str) -> u8 {
    fetch_batches(kafka, topic)[22] & 7
}

/// The first batch's records, as they are stored.
pub fn get_first_payload(kafka: &Kafka, topic: &str) -> Vec<u8> {
    let batches = fetch_batches(kafka, topic);
    batches[61..12 + u32::from_be_bytes(batches[8..12].try_into().unwrap()) as usize].to_vec()
}
