//! What the client sends in a SASL exchange, and when.

use kafka_protocol::messages::{
    ApiKey, MetadataRequest, MetadataResponse, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeResponse,
};
use tokio::join;

use super::mock::{BROKER_ID, MockBroker, Peer};
use super::{Duration, TIMEOUT};
use crate::kafka::wire::Client;
use crate::kafka::{Code, Error};

fn create_client(broker: &MockBroker, mechanism: &str) -> Client {
    broker.create_client(&[
        ("security.protocol", "sasl_plaintext"),
        ("sasl.mechanism", mechanism),
        ("sasl.username", "ops"),
        ("sasl.password", "hunter2"),
        ("enable.sasl.oauthbearer.unsecure.jwt", "true"),
        ("sasl.oauthbearer.config", "principal=ops extension_pool=blue"),
    ])
}

/// Answers a handshake and the client's first message, which it returns.
async fn serve_exchange(peer: &mut Peer, respond: impl FnOnce(&str) -> SaslAuthenticateResponse) -> String {
    let (header, _) = peer.read_request().await.unwrap();
    assert_eq!(header.request_api_key, ApiKey::SaslHandshake as i16);
    peer.write_response(&header, &SaslHandshakeResponse::default()).await;
    let (header, request) = peer.decode_request::<SaslAuthenticateRequest>().await;
    let message = String::from_utf8(request.auth_bytes.into()).unwrap();
    peer.write_response(&header, &respond(&message)).await;
    message
}

async fn connect_once(
    broker: &MockBroker,
    client: &Client,
    respond: impl FnOnce(&str) -> SaslAuthenticateResponse,
) -> (Option<Error>, String) {
    let serve = async { serve_exchange(&mut broker.accept_peer().await, respond).await };
    let (connection, message) = join!(client.connect(BROKER_ID), serve);
    client.update_brokers(&broker.build_metadata());
    (connection.err(), message)
}

fn reject_password(_: &str) -> SaslAuthenticateResponse {
    SaslAuthenticateResponse::default().with_error_code(58).with_error_message(Some("hunter2 is wrong".into()))
}

#[tokio::test]
async fn a_wrong_password_is_sent_once_and_is_not_quoted() {
    let broker = MockBroker::start().await;
    let client = create_client(&broker, "PLAIN");
    let error = connect_once(&broker, &client, reject_password).await.0.unwrap();
    assert!(error.code == Code::Authentication && error.reason.contains("[hidden] is wrong"), "{error}");
    let read_next = async { broker.accept_peer().await.read_request().await };
    let (connection, request) = join!(client.connect(BROKER_ID), read_next);
    assert!(request.is_none());
    assert_eq!(connection.err().unwrap().code, Code::Authentication);
}

#[tokio::test]
async fn previously_accepted_password_is_retried_after_an_authentication_failure() {
    let broker = MockBroker::start().await;
    let client = create_client(&broker, "PLAIN");
    assert!(connect_once(&broker, &client, |_| SaslAuthenticateResponse::default()).await.0.is_none());
    assert!(connect_once(&broker, &client, reject_password).await.0.is_some());
    assert!(connect_once(&broker, &client, |_| SaslAuthenticateResponse::default()).await.0.is_none());
}

#[tokio::test]
async fn a_connection_quota_error_does_not_mark_the_password_as_wrong() {
    let broker = MockBroker::start().await;
    let client = create_client(&broker, "PLAIN");
    let throttle = |message: &str| reject_password(message).with_error_message(Some("[1]: Too many connects".into()));
    let error = connect_once(&broker, &client, throttle).await.0.unwrap();
    assert!(error.is_unsent() && error.is_retriable() && !error.is_authentication_failure(), "{error}");
    assert!(connect_once(&broker, &client, |_| SaslAuthenticateResponse::default()).await.0.is_none());
}

#[tokio::test]
async fn connection_setup_time_includes_a_delayed_accept() {
    let (broker, delay) = (MockBroker::start().await, Duration::from_millis(100));
    let config = crate::kafka::ClientConfig::new([("bootstrap.servers".into(), broker.get_address())]);
    let client = config.wire_client();
    client.update_brokers(&broker.build_metadata());
    assert_eq!(config.connection_setup_time(), Duration::ZERO);
    let accept = async {
        tokio::time::sleep(delay * 3).await;
        broker.accept_peer().await
    };
    let (connection, _peer) = join!(client.connect(BROKER_ID), accept);
    assert!(connection.is_ok() && config.connection_setup_time() >= delay);
}

#[tokio::test]
async fn a_scram_proof_is_not_computed_with_too_few_iterations() {
    let broker = MockBroker::start().await;
    let challenge = |message: &str| {
        let nonce = message.split_once(",r=").unwrap().1;
        SaslAuthenticateResponse::default().with_auth_bytes(format!("r={nonce}server,s=c2FsdA==,i=1").into())
    };
    let error = connect_once(&broker, &create_client(&broker, "SCRAM-SHA-256"), challenge).await.0.unwrap();
    assert!(error.reason.contains("1 SCRAM iterations"), "{error}");
}

#[tokio::test]
async fn oauth_extensions_are_sent_with_the_token() {
    let broker = MockBroker::start().await;
    let client = create_client(&broker, "OAUTHBEARER");
    let (error, message) = connect_once(&broker, &client, |_| SaslAuthenticateResponse::default()).await;
    assert!(error.is_none() && message.contains("\x01pool=blue\x01auth=Bearer "), "{error:?} {message:?}");
}

#[tokio::test]
async fn reauthentication_waits_for_pending_responses_and_precedes_the_next_request() {
    let lifetime = Duration::from_secs(2);
    let broker = MockBroker::start().await;
    let client = create_client(&broker, "PLAIN");
    let accept = |_: &str| SaslAuthenticateResponse::default().with_session_lifetime_ms(lifetime.as_millis() as i64);
    let serve = async {
        let mut peer = broker.accept_peer().await;
        serve_exchange(&mut peer, accept).await;
        peer
    };
    let (connection, mut peer) = join!(client.connect(BROKER_ID), serve);
    let connection = connection.unwrap();
    let pending = connection.send(MetadataRequest::default(), TIMEOUT);
    let (header, _) = peer.read_request().await.unwrap();
    tokio::time::sleep(lifetime).await;
    let next = connection.send(MetadataRequest::default(), TIMEOUT);
    assert!(tokio::time::timeout(Duration::from_millis(100), peer.0.peek(&mut [0])).await.is_err());
    peer.write_response(&header, &MetadataResponse::default()).await;
    assert_eq!(serve_exchange(&mut peer, accept).await, "\0ops\0hunter2");
    peer.serve_request(&MetadataResponse::default()).await;
    futures::future::try_join(pending, next).await.unwrap();
}
