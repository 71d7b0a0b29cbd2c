//! The client against a mock broker. `tests/kafka/security` covers TLS and SASL on real Kafka.

mod authentication;
mod encoding;
mod mock;

use std::time::{Duration, Instant};

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{
    FindCoordinatorRequest, FindCoordinatorResponse, ListGroupsRequest, ListGroupsResponse, MetadataRequest,
    MetadataResponse,
};
use mock::{BROKER_ID, MAX_METADATA_VERSION, MockBroker, encode_response};
use tokio::io::AsyncWriteExt;
use tokio::join;

use super::frame::MAX_RESPONSE_SIZE;
use super::{Client, CoordinatorKind};
use crate::kafka::{ClientConfig, Code, Error};

const TIMEOUT: Duration = Duration::from_secs(60);
const SHORT_TIMEOUT: Duration = Duration::from_secs(1);

async fn send_metadata(client: &Client, timeout: Duration) -> Result<MetadataResponse, Error> {
    client.send(BROKER_ID, MetadataRequest::default(), timeout).await
}

#[tokio::test]
async fn pipelined_requests_are_written_in_call_order_without_being_polled() {
    let broker = MockBroker::start().await;
    let client = broker.create_client(&[]);
    let (connection, mut peer) = join!(client.connect(BROKER_ID), broker.accept_peer());
    let connection = connection.unwrap();
    let send = |version| connection.send_versioned(0..=version, |_| MetadataRequest::default(), TIMEOUT);
    let responses = [send(5), send(9), send(i16::MAX)];
    let unsupported = connection.send_versioned(13..=13, |_| MetadataRequest::default(), TIMEOUT).await;
    assert_eq!(unsupported.unwrap_err().code, Code::UnsupportedFeature);
    drop(connection);
    let mut headers = Vec::new();
    for _ in &responses {
        headers.push(peer.read_request().await.unwrap().0);
    }
    for header in headers {
        let controller_id = i32::from(header.request_api_version).into();
        peer.write_response(&header, &MetadataResponse::default().with_controller_id(controller_id)).await;
    }
    let responses = futures::future::try_join_all(responses).await.unwrap();
    let versions = Vec::from_iter(responses.iter().map(|response| response.controller_id.0));
    assert_eq!(versions, [5, 9, MAX_METADATA_VERSION.into()]);
    assert!(peer.read_request().await.is_none());
}

#[tokio::test]
async fn one_connection_serves_callers_whose_runtimes_end() {
    let broker = MockBroker::start().await;
    let client = broker.create_client(&[]);
    let callers = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(send_metadata(&client, TIMEOUT)).unwrap();
        drop(runtime);
        futures::executor::block_on(send_metadata(&client, TIMEOUT)).unwrap();
    });
    let mut peer = broker.accept_peer().await;
    peer.serve_request(&MetadataResponse::default()).await;
    peer.serve_request(&MetadataResponse::default()).await;
    callers.await.unwrap();
}

#[tokio::test]
async fn a_timeout_was_sent_without_response_and_closes_the_connection() {
    let broker = MockBroker::start().await;
    let client = broker.create_client(&[]);
    let (connection, mut peer) = join!(client.connect(BROKER_ID), broker.accept_peer());
    let connection = connection.unwrap();
    let error = connection.send(MetadataRequest::default(), Duration::from_millis(10)).await.unwrap_err();
    assert!(error.was_sent_without_response() && error.reason.contains("no response to Metadata"), "{error}");
    assert!(connection.send(MetadataRequest::default(), TIMEOUT).await.unwrap_err().is_unsent());
    assert!(peer.read_request().await.is_some() && peer.read_request().await.is_none());
}

#[tokio::test]
async fn a_failure_during_setup_is_unsent() {
    let broker = MockBroker::start().await;
    let client = broker.create_client(&[("socket.connection.setup.timeout.ms", "10")]);
    let error = send_metadata(&client, TIMEOUT).await.unwrap_err();
    assert!(error.is_unsent() && error.reason.contains(&broker.get_address()), "{error}");
}

#[tokio::test]
async fn an_unresponsive_bootstrap_address_does_not_block_the_next() {
    let (unresponsive, broker) = join!(MockBroker::start(), MockBroker::start());
    let servers = format!("{},{}", unresponsive.get_address(), broker.get_address());
    let properties = [("bootstrap.servers", servers), ("socket.connection.setup.timeout.ms", "600000".into())];
    let client = ClientConfig::new(properties.map(|(key, value)| (key.into(), value))).wire_client();
    let call = tokio::spawn(async move { client.fetch_metadata(Some(&["orders"])).await });
    let mut peer = broker.accept_peer().await;
    let (header, request) = peer.decode_request::<MetadataRequest>().await;
    assert!(!request.allow_auto_topic_creation);
    peer.write_response(&header, &broker.build_metadata()).await;
    call.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_slow_call_does_not_block_another() {
    let broker = MockBroker::start().await;
    let client = broker.create_client(&[]);
    let slow_client = client.clone();
    let slow_call = tokio::spawn(async move { send_metadata(&slow_client, TIMEOUT).await });
    let mut slow_peer = broker.accept_peer().await;
    slow_peer.read_request().await.unwrap();
    let serve = async { broker.accept_peer().await.serve_request(&MetadataResponse::default()).await };
    join!(send_metadata(&client, TIMEOUT), serve).0.unwrap();
    assert!(!slow_call.is_finished());
}

#[tokio::test]
async fn an_invalid_response_is_an_indeterminate_error_that_names_the_defect() {
    type Corruption = fn(&mut Vec<u8>);
    let cases: [(Corruption, &str); 6] = [
        (|frame| frame.truncate(10), "truncated at 6 of"),
        (|frame| frame[..4].copy_from_slice(&(MAX_RESPONSE_SIZE as u32 + 1).to_be_bytes()), "above the limit"),
        (|frame| frame[..4].fill(0xff), "above the limit"),
        (|frame| frame[7] ^= 1, "correlation ID"),
        // The length of the array of brokers.
        (|frame| frame[13..17].copy_from_slice(&[0xff, 0xff, 0xff, 0x7f]), "Metadata v12 response is corrupt"),
        (|frame| (frame[3], _) = (frame[3] + 1, frame.push(0)), "1 bytes follow"),
    ];
    let broker = MockBroker::start().await;
    let client = broker.create_client(&[]);
    for (corrupt_frame, expected) in cases {
        let serve = async {
            let mut peer = broker.accept_peer().await;
            let (header, _) = peer.read_request().await.unwrap();
            let mut frame = encode_response(header.correlation_id, MAX_METADATA_VERSION, &broker.build_metadata());
            corrupt_frame(&mut frame);
            peer.0.write_all(&frame).await.unwrap();
        };
        let error = join!(send_metadata(&client, TIMEOUT), serve).0.unwrap_err();
        assert!(error.was_sent_without_response() && error.reason.contains(expected), "{expected}: {error}");
    }
}

#[tokio::test]
async fn a_throttle_delays_new_requests_and_extends_the_timeout_of_pending_ones() {
    let throttle_time = 2 * SHORT_TIMEOUT;
    let broker = MockBroker::start().await;
    let client = broker.create_client(&[]);
    let (connection, mut peer) = join!(client.connect(BROKER_ID), broker.accept_peer());
    let connection = connection.unwrap();
    let send = |timeout| connection.send(MetadataRequest::default(), timeout);
    let (throttled, pending) = (send(TIMEOUT), send(SHORT_TIMEOUT));
    let (first, second) = (peer.read_request().await.unwrap().0, peer.read_request().await.unwrap().0);
    let (response, start) = (MetadataResponse::default(), Instant::now());
    peer.write_response(&first, &response.clone().with_throttle_time_ms(throttle_time.as_millis() as i32)).await;
    throttled.await.unwrap();
    let delayed = send(TIMEOUT);
    let third = peer.read_request().await.expect("the pending request timed out").0;
    assert!(start.elapsed() >= throttle_time);
    peer.write_response(&second, &response).await;
    peer.write_response(&third, &response).await;
    futures::future::try_join(pending, delayed).await.unwrap();
}

#[tokio::test]
async fn a_pooled_request_is_never_sent_after_its_timeout_and_other_apis_avoid_the_throttle() {
    let broker = MockBroker::start().await;
    let client = broker.create_client(&[]);
    let serve = async {
        let mut peer = broker.accept_peer().await;
        peer.serve_request(&MetadataResponse::default().with_throttle_time_ms(60_000)).await;
        peer
    };
    let (_, mut throttled_peer) = join!(send_metadata(&client, TIMEOUT), serve);
    let error = send_metadata(&client, Duration::from_millis(200)).await.unwrap_err();
    assert!(error.is_unsent() && error.reason.contains("quota"), "{error}");
    let serve = async { broker.accept_peer().await.serve_request(&ListGroupsResponse::default()).await };
    join!(client.send(BROKER_ID, ListGroupsRequest::default(), TIMEOUT), serve).0.unwrap();
    drop(client);
    assert!(throttled_peer.read_request().await.is_none());
}

#[tokio::test]
async fn only_coordinators_that_are_not_cached_are_requested() {
    let broker = MockBroker::start().await;
    let client = broker.create_client(&[]);
    let caller = tokio::spawn(async move {
        let find = async |keys| client.find_coordinators(CoordinatorKind::Group, keys).await.unwrap();
        let first = find(&["a", "denied", "b"]).await;
        client.invalidate_coordinator(CoordinatorKind::Group, "b");
        [first, find(&["a", "denied", "b"]).await]
    });
    let (mut peer, address) = (broker.accept_peer().await, broker.build_metadata().brokers.remove(0));
    for expected_keys in [&["a", "b", "denied"][..], &["b", "denied"]] {
        let (header, request) = peer.decode_request::<FindCoordinatorRequest>().await;
        assert_eq!(Vec::from_iter(request.coordinator_keys.iter().map(|key| key.as_str())), expected_keys);
        let coordinators = request.coordinator_keys.into_iter().map(|key| {
            let coordinator = Coordinator::default().with_error_code(if key == *"denied" { 30 } else { 0 });
            coordinator.with_key(key).with_node_id(7.into()).with_host(address.host.clone()).with_port(address.port)
        });
        peer.write_response(&header, &FindCoordinatorResponse::default().with_coordinators(coordinators.collect()))
            .await;
    }
    for results in caller.await.unwrap() {
        let results = Vec::from_iter(results.into_iter().map(|result| result.map_err(|error| error.code)));
        assert_eq!(results, [Ok(7), Err(Code::GroupAuthorizationFailed), Ok(7)]);
    }
}
