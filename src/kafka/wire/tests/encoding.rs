//! Frames and error codes.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::metadata_response::{MetadataResponsePartition, MetadataResponseTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, Message, decode_request_header_from_buffer};
use proptest::prelude::*;

use super::mock::encode_response;
use crate::kafka::wire::frame::{self, FrameReader};
use crate::kafka::wire::{Request, check_error_code};
use crate::kafka::{Code, Error};

fn decode_stream<R: Request>(stream: &[u8], version: i16) -> Result<(R::Response, Duration), Error> {
    let frame = futures::executor::block_on(FrameReader::new(stream).read_frame(1 << 16))?;
    frame::decode_body::<R>(frame::decode_header::<R>(frame, version, 0)?, version)
}

proptest! {
    #![proptest_config(crate::testing::seeded_config())]

    #[test]
    fn a_vectored_produce_request_equals_the_crates_encoding(
        version in ProduceRequest::VERSIONS.min..=ProduceRequest::VERSIONS.max,
        transactional_id in prop::option::of("[a-z]{0,200}"),
        batch_sizes in prop::collection::vec(prop::collection::vec(prop::option::of(0..40_000usize), 0..4), 0..3),
    ) {
        let topics = batch_sizes.iter().map(|sizes| {
            let partitions = sizes.iter().zip(0..).map(|(size, index)| {
                let records = size.map(|size| Bytes::from(vec![index as u8; size]));
                PartitionProduceData::default().with_index(index).with_records(records)
            });
            let topic = TopicProduceData::default().with_name(TopicName("orders".into()));
            topic.with_topic_id(uuid::Uuid::from_u128(7)).with_partition_data(partitions.collect())
        });
        let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(1234).with_topic_data(topics.collect());
        let request = request.with_transactional_id(transactional_id.map(|id| TransactionalId(id.into())));

        let chunks = frame::encode_request(&request, version, 0, &"client".into()).unwrap();
        let mut actual = Bytes::from(Vec::from(chunks.clone()).concat());
        prop_assert_eq!(actual.get_u32() as usize, actual.len());
        decode_request_header_from_buffer(&mut actual).unwrap();
        let mut expected = BytesMut::new();
        request.encode(&mut expected, version).unwrap();
        prop_assert!(actual == expected);
        let batches = request.topic_data.iter().flat_map(|topic| &topic.partition_data).flat_map(|data| &data.records);
        for batch in batches.filter(|batch| version >= 9 && batch.len() > 20_000) {
            prop_assert!(chunks.iter().any(|chunk| chunk.as_ptr() == batch.as_ptr()), "the batch was copied");
        }
    }
}

#[test]
fn the_throttle_time_is_found_in_every_version() {
    macro_rules! check_apis {
        ($($request:ty => $response:ty),*) => {$(
            for version in <$request>::VERSIONS.min..=<$request>::VERSIONS.max {
                let stream = encode_response(0, version, &<$response>::default().with_throttle_time_ms(250));
                let (response, throttle_time) = decode_stream::<$request>(&stream, version).unwrap();
                assert_eq!(throttle_time.as_millis(), response.throttle_time_ms as u128, "{response:?} v{version}");
            }
        )*};
    }
    check_apis!(
        ProduceRequest => ProduceResponse, FetchRequest => FetchResponse, MetadataRequest => MetadataResponse,
        ListOffsetsRequest => ListOffsetsResponse, OffsetFetchRequest => OffsetFetchResponse,
        OffsetDeleteRequest => OffsetDeleteResponse, CreateTopicsRequest => CreateTopicsResponse,
        FindCoordinatorRequest => FindCoordinatorResponse, ListGroupsRequest => ListGroupsResponse
    );
}

#[test]
fn no_error_code_of_a_broker_is_taken_for_success_or_for_a_client_error() {
    assert!(check_error_code(0, Some("ignored")).is_ok());
    assert_eq!(check_error_code(3, None).unwrap_err().code, Code::UnknownTopicOrPartition);
    for error_code in (i16::MIN..=i16::MAX).filter(|&error_code| error_code != 0) {
        let error = check_error_code(error_code, None).unwrap_err();
        assert!(
            error.code == Code::Unknown || (error_code > 0 && error.code as i32 == i32::from(error_code)),
            "{error}"
        );
    }
}

mod long {
    use super::*;
    use crate::kafka::wire::fuzz::fuzz_bytes;

    fn fuzz_response<R: Request>(version: i16, response: &R::Response) {
        fuzz_bytes(&encode_response(0, version, response), 250_000, |stream| {
            let result = decode_stream::<R>(stream, version);
            assert!(result.as_ref().err().is_none_or(Error::was_sent_without_response));
            result.is_ok()
        });
    }

    #[test]
    #[ignore = "fuzzes for about 10 s: run scripts/test --long"]
    fn mutated_responses_cause_no_panic() {
        let name = TopicName("orders".into());
        let partition = MetadataResponsePartition::default().with_replica_nodes(vec![1.into(), 2.into()]);
        let topic = MetadataResponseTopic::default().with_name(Some(name.clone())).with_partitions(vec![partition; 2]);
        let metadata = MetadataResponse::default().with_topics(vec![topic]);
        let partition = PartitionData::default().with_records(Some(vec![7; 40].into()));
        let topic = FetchableTopicResponse::default().with_topic(name.clone()).with_partitions(vec![partition; 2]);
        let fetch = FetchResponse::default().with_responses(vec![topic]);
        let partitions = vec![PartitionProduceResponse::default(); 2];
        let topic = TopicProduceResponse::default().with_name(name).with_partition_responses(partitions);
        let produce = ProduceResponse::default().with_responses(vec![topic]);
        // One version with fixed-width lengths, and one flexible version.
        for version in [8, 13] {
            fuzz_response::<MetadataRequest>(version, &metadata);
            fuzz_response::<FetchRequest>(version, &fetch);
            fuzz_response::<ProduceRequest>(version, &produce);
        }
    }
}
