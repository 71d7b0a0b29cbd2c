//! Properties of the batch encoding, and its behavior on malformed input.

use std::io::{Read, Write};

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::fetch_response::AbortedTransaction;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

use super::batch::{Batch, BatchHeader, CONTROL, HEADER_BYTES, LOG_APPEND_TIME, ProducerSequence, TRANSACTIONAL};
use super::builder::BatchBuilder;
use super::compression::{MAX_DECODED_BYTES, compress, decompress};
use super::error::DecodeError;
use super::fetch::select_batches;
use super::{Codec, RecordView, WriteError, Writer, WriterConfig, encode_body};

type Field = Option<Vec<u8>>;

#[derive(Clone, Debug, Default, PartialEq)]
struct OwnedRecord {
    offset: i64,
    timestamp: i64,
    key: Field,
    value: Field,
    headers: Vec<(Vec<u8>, Field)>,
}

fn generate_records() -> impl Strategy<Value = Vec<OwnedRecord>> {
    let bytes = || vec(any::<u8>(), 0..20);
    let value = prop_oneof![8 => bytes(), 1 => (bytes(), 0..8000usize).prop_map(|(part, count)| part.repeat(count))];
    let timestamp = prop_oneof![-3..3i64, any::<i64>(), Just(i64::MIN), Just(i64::MAX)];
    let record =
        (0..3i64, timestamp, option::of(bytes()), option::of(value), vec((bytes(), option::of(bytes())), 0..4));
    vec(record, 1..10).prop_map(|records| {
        let mut offset = 99;
        let to_record = |(gap, timestamp, key, value, headers): (i64, _, _, _, _)| {
            offset += 1 + gap / 2;
            OwnedRecord { offset, timestamp, key, value, headers }
        };
        records.into_iter().map(to_record).collect()
    })
}

fn generate_codec() -> impl Strategy<Value = Codec> {
    proptest::sample::select(&Codec::ALL[..])
}

fn create_records(offsets: std::ops::Range<i64>) -> Vec<OwnedRecord> {
    let value = |offset| Some(format!("the value at offset {offset}").repeat(3).into_bytes());
    offsets
        .map(|offset| OwnedRecord { offset, timestamp: offset, value: value(offset), ..Default::default() })
        .collect()
}

fn encode_batch(records: &[OwnedRecord], codec: Codec) -> Batch {
    let mut builder = BatchBuilder::new(records[0].offset, 0);
    for record in records {
        let headers = record.headers.iter().map(|(name, value)| (&name[..], value.as_deref()));
        let body = encode_body(record.key.as_deref(), record.value.as_deref(), headers);
        builder.append_at((record.offset - records[0].offset) as i32, &RecordView::new(0, 0, record.timestamp, &body));
    }
    builder.build(codec, ProducerSequence::NONE).unwrap().0
}

/// Changes the header, and recomputes the CRC.
fn edit_header(batch: &Batch, edit: impl FnOnce(&mut BatchHeader)) -> Batch {
    let mut header = batch.header;
    edit(&mut header);
    header.write(batch.bytes.to_vec())
}

fn decode_log(mut log: Bytes) -> Result<Vec<OwnedRecord>, DecodeError> {
    let mut records = Vec::new();
    while let Some(batch) = Batch::split_from(&mut log)? {
        records.extend(batch.decode(0, &batch.offsets())?.records().map(|record| OwnedRecord {
            offset: record.offset,
            timestamp: record.timestamp,
            key: record.key().map(Vec::from),
            value: record.value().map(Vec::from),
            headers: record.headers().map(|(name, value)| (name.into(), value.map(Vec::from))).collect(),
        }));
    }
    Ok(records)
}

fn encode_legacy_message(record: &OwnedRecord, magic: u8, attributes: i16) -> Vec<u8> {
    let mut checked = vec![magic, attributes as u8];
    if magic == 1 {
        checked.put_i64(record.timestamp);
    }
    for field in [&record.key, &record.value] {
        checked.put_i32(field.as_ref().map_or(-1, |bytes| bytes.len() as i32));
        checked.put_slice(field.as_deref().unwrap_or_default());
    }
    let mut message = record.offset.to_be_bytes().to_vec();
    message.put_i32(4 + checked.len() as i32);
    message.put_u32(crc32fast::hash(&checked));
    [message, checked].concat()
}

/// With `LOG_APPEND_TIME` in `flags`, a wrapper's timestamp is 777.
fn encode_legacy_log(records: &[OwnedRecord], magic: u8, codec: Codec, flags: i16) -> Vec<u8> {
    let base_offset = if magic == 1 && codec != Codec::None { records[0].offset } else { 0 };
    let to_inner = |record: &OwnedRecord| OwnedRecord { offset: record.offset - base_offset, ..record.clone() };
    let messages = Vec::from_iter(records.iter().flat_map(|record| encode_legacy_message(&to_inner(record), magic, 0)));
    if codec == Codec::None {
        return messages;
    }
    let (offset, value) = (records[records.len() - 1].offset, Some(compress(codec, &[], &messages)));
    let wrapper = OwnedRecord { offset, timestamp: 777, value, ..Default::default() };
    encode_legacy_message(&wrapper, magic, codec as i16 | flags)
}

proptest! {
    #![proptest_config(crate::testing::seeded_config())]

    #[test]
    fn a_batch_decodes_to_its_records(records in generate_records(), codec in generate_codec()) {
        let batch = encode_batch(&records, codec);
        prop_assert_eq!(batch.codec(), codec);
        prop_assert_eq!(decode_log(batch.bytes).unwrap(), records);
    }

    #[test]
    fn forwarding_keeps_the_records_and_clears_the_flags(mut records in generate_records(), codec in generate_codec()) {
        const DELETE_HORIZON: i16 = 1 << 6;
        let stored = edit_header(&encode_batch(&records, codec), |header| header.attributes |= TRANSACTIONAL | DELETE_HORIZON);
        let base_offset = records[0].offset;
        records.iter_mut().for_each(|record| record.offset -= base_offset);
        prop_assert_eq!(stored.is_forwardable(), records.iter().zip(0..).all(|(record, index)| record.offset == index));
        let forwarded = stored.with_producer(ProducerSequence { id: 7, epoch: 0, sequence: 5 });
        prop_assert_eq!((forwarded.header.attributes, forwarded.producer_id()), (codec as i16, 7));
        prop_assert_eq!(decode_log(forwarded.bytes).unwrap(), records);
    }

    #[test]
    fn legacy_messages_decode_to_their_records(
        mut records in generate_records(), codec in generate_codec(), magic in 0..2u8, is_append_time: bool,
    ) {
        let is_append_time = is_append_time && magic == 1 && codec != Codec::None;
        let log = encode_legacy_log(&records, magic, codec, if is_append_time { LOG_APPEND_TIME } else { 0 });
        for record in &mut records {
            record.headers.clear();
            record.timestamp = if magic == 0 { -1 } else if is_append_time { 777 } else { record.timestamp };
        }
        prop_assert_eq!(decode_log(log.into()).unwrap(), records);
    }

    #[test]
    fn a_changed_byte_fails_the_crc(records in generate_records(), codec in generate_codec(), seed: usize) {
        let mut bytes = encode_batch(&records, codec).bytes.to_vec();
        let index = 17 + seed % (bytes.len() - 17);
        bytes[index] ^= 0x10;
        prop_assert!(decode_log(bytes.into()).is_err());
    }
}

#[test]
fn append_time_replaces_every_timestamp_and_prevents_forwarding() {
    let batch = encode_batch(&create_records(0..3), Codec::Lz4);
    let batch = edit_header(&batch, |header| (header.attributes, header.max_timestamp) = (3 | LOG_APPEND_TIME, 777));
    assert!(!batch.is_forwardable());
    assert!(decode_log(batch.bytes).unwrap().iter().all(|record| record.timestamp == 777));
}

#[test]
fn other_encoders_framing_is_read() {
    use lz4_flex::frame::{BlockMode, BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
    let input = Vec::from_iter((0..50_000u32).flat_map(|number| (number % 999).to_le_bytes()));
    let frame = FrameInfo::new().block_mode(BlockMode::Linked).block_size(BlockSize::Max64KB).block_checksums(true);
    let frame = frame.content_checksum(true).content_size(Some(input.len() as u64));
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(&input).unwrap();
    assert_eq!(decompress(Codec::Lz4, encoder.finish().unwrap().into()).unwrap(), input);
    let raw_snappy = snap::raw::Encoder::new().compress_vec(&input).unwrap();
    assert_eq!(decompress(Codec::Snappy, raw_snappy.into()).unwrap(), input);

    let mut decoded = Vec::new();
    FrameDecoder::new(&compress(Codec::Lz4, &[], &input)[..]).read_to_end(&mut decoded).unwrap();
    assert_eq!(decoded, input);
}

#[test]
fn a_truncated_payload_is_an_error_and_a_truncated_response_is_not() {
    for codec in Codec::ALL {
        let batch = encode_batch(&create_records(0..3), codec);
        for length in 0..batch.stored_size() {
            assert_eq!(decode_log(batch.bytes.slice(..length)), Ok(Vec::new()));
            if length >= HEADER_BYTES {
                let truncated = batch.header.write(batch.bytes[..length].to_vec());
                assert!(decode_log(truncated.bytes).is_err(), "{codec:?} at {length} bytes");
            }
        }
    }
}

#[test]
fn decompression_stops_at_the_memory_limit() {
    let input = vec![0; MAX_DECODED_BYTES + 1];
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        let result = decompress(codec, compress(codec, &[], &input).into());
        assert_eq!(result.map(|bytes| bytes.len()), Err(DecodeError::TooLarge), "{codec:?}");
    }
    let batch = encode_batch(&create_records(0..1), Codec::None);
    let batch =
        edit_header(&batch, |header| (header.record_count, header.last_offset_delta) = (i32::MAX, i32::MAX - 1));
    assert_eq!(decode_log(batch.bytes), Err(DecodeError::invalid("record count", i32::MAX)));
}

#[test]
fn markers_and_aborted_batches_are_skipped_and_are_not_compaction() {
    let set_producer = |records: &[OwnedRecord], id, flags| {
        edit_header(&encode_batch(records, Codec::None), |header| (header.producer.id, header.attributes) = (id, flags))
    };
    let data = |offsets, id| set_producer(&create_records(offsets), id, TRANSACTIONAL);
    let marker = |offset, id, marker_type| {
        let record = OwnedRecord { offset, key: Some(vec![0, 0, 0, marker_type]), ..Default::default() };
        set_producer(&[record], id, TRANSACTIONAL | CONTROL)
    };
    // Producer 1 commits, aborts and commits. Producer 2 commits meanwhile.
    let log =
        [data(0..2, 1), marker(2, 1, 1), data(3..5, 1), data(5..6, 2), marker(6, 1, 0), data(7..9, 1), data(12..14, 2)];
    let log = Bytes::from_iter(log.iter().flat_map(|batch| batch.bytes.clone()));
    let select = |offsets| {
        let aborted = vec![AbortedTransaction::default().with_producer_id(1.into()).with_first_offset(3)];
        let response = select_batches(0, &offsets, log.clone(), aborted).unwrap();
        let offsets = Vec::from_iter(response.batches.into_iter().flat_map(|batch| batch.offsets));
        (offsets, response.next_offset, response.is_compacted)
    };
    assert_eq!(select(1..8), (vec![1, 5, 7], 8, false));
    assert_eq!(select(0..20), (vec![0, 1, 5, 7, 8, 12, 13], 14, true));
}

/// `BatchBuilder::build` relies on this instead of decompressing those codecs' output.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka: run scripts/test"]
async fn a_broker_verifies_content_checksums() {
    let (cluster, topic) = crate::testing::new_topic().await;
    let forward = async |batch: Batch| {
        let end_offsets = &cluster.fetch_high_watermarks(&topic).await.unwrap();
        let config = WriterConfig {
            topic_id: None,
            topic: &topic,
            end_offsets,
            is_exclusive: true,
            codec: Codec::None,
            max_batch_bytes: 1 << 20,
            reports_records: false,
        };
        let mut writer = Writer::open(cluster.config(), &config).await.unwrap();
        writer.forward_batch(0, batch);
        writer.flush().await
    };
    for (codec, checksum_distance) in [(Codec::Gzip, 8), (Codec::Zstd, 4)] {
        let batch = encode_batch(&create_records(0..3), codec);
        let mut bytes = batch.bytes.to_vec();
        bytes[batch.stored_size() - checksum_distance] ^= 1;
        let result = forward(batch.header.write(bytes)).await;
        assert!(matches!(result, Err(WriteError::Kafka(_))), "{codec:?}: {result:?}");
        forward(batch).await.unwrap();
    }
    assert_eq!(cluster.fetch_high_watermarks(&topic).await.unwrap().get_offset(0), 6);
}

mod long {
    use super::*;

    /// Mutations get a valid CRC, so that they reach the decompressors and the record parser.
    #[test]
    #[ignore = "slow: run scripts/test --long"]
    fn mutated_batches_never_panic_the_decoder() {
        const MUTATION_COUNT: u64 = 300_000;
        let mut records = create_records(100..106);
        records[2].headers = vec![(b"name".into(), None), (Vec::new(), Some(b"value".into()))];
        records[3].key = Some(b"key".into());
        let encode_formats = |codec| {
            let [magic_0, magic_1] = [0, 1].map(|magic| encode_legacy_log(&records, magic, codec, 0));
            [magic_0, magic_1, encode_batch(&records, codec).bytes.to_vec()]
        };
        let corpus = Vec::from_iter(Codec::ALL.into_iter().flat_map(encode_formats));
        let mut counter = 0u64;
        let mut next_random = |limit: usize| {
            counter += 1;
            xxhash_rust::xxh3::xxh3_64(&counter.to_le_bytes()) as usize % limit
        };
        let mut error_count = 0;
        for _ in 0..MUTATION_COUNT {
            let mut bytes = corpus[next_random(corpus.len())].clone();
            for _ in 0..=next_random(3) {
                let index = next_random(bytes.len());
                match next_random(5) {
                    0 => bytes[index] ^= 1 << next_random(8),
                    1 => bytes[index] = next_random(256) as u8,
                    2 => bytes.iter_mut().skip(index).take(next_random(10)).for_each(|byte| *byte = 0xff),
                    3 => bytes.insert(index, next_random(256) as u8),
                    _ => bytes.truncate(index.max(21)),
                }
            }
            let length = bytes.len() as i32 - 12;
            bytes[8..12].copy_from_slice(&length.to_be_bytes());
            let (crc_index, crc) = match bytes[16] {
                2 => (17, crc_fast::crc32_iscsi(&bytes[21..])),
                _ => (12, crc32fast::hash(&bytes[16..])),
            };
            bytes[crc_index..][..4].copy_from_slice(&crc.to_be_bytes());
            error_count += u64::from(decode_log(bytes.into()).is_err());
        }
        assert!((MUTATION_COUNT / 2..MUTATION_COUNT * 99 / 100).contains(&error_count), "{error_count} errors");
    }
}
