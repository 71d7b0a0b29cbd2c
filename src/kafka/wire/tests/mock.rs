//! A broker on loopback whose every response the test writes.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::metadata_response::MetadataResponseBroker;
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse, MetadataResponse, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, decode_request_header_from_buffer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::kafka::ClientConfig;
use crate::kafka::wire::Client;

pub const BROKER_ID: i32 = 1;
pub const MAX_METADATA_VERSION: i16 = 12;

pub struct MockBroker(TcpListener);

pub struct Peer(pub TcpStream);

impl MockBroker {
    pub async fn start() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    pub fn get_address(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }

    pub fn build_metadata(&self) -> MetadataResponse {
        let broker = MetadataResponseBroker::default().with_node_id(BROKER_ID.into()).with_host("127.0.0.1".into());
        MetadataResponse::default().with_brokers(vec![broker.with_port(self.0.local_addr().unwrap().port().into())])
    }

    /// A client that knows this broker as `BROKER_ID`.
    pub fn create_client(&self, properties: &[(&str, &str)]) -> Client {
        let properties = properties.iter().map(|&(key, value)| (key.into(), value.into()));
        let client =
            ClientConfig::new(properties.chain([("bootstrap.servers".into(), self.get_address())])).wire_client();
        client.update_brokers(&self.build_metadata());
        client
    }

    /// Accepts a connection and answers its ApiVersions request.
    pub async fn accept_peer(&self) -> Peer {
        let mut peer = Peer(self.0.accept().await.unwrap().0);
        let apis = ApiKey::iter().map(|key| {
            let max_version = if key == ApiKey::Metadata { MAX_METADATA_VERSION } else { key.valid_versions().max };
            ApiVersion::default().with_api_key(key as i16).with_max_version(max_version)
        });
        peer.serve_request(&ApiVersionsResponse::default().with_api_keys(apis.collect())).await;
        peer
    }
}

impl Peer {
    /// `None` once the client has closed the connection.
    pub async fn read_request(&mut self) -> Option<(RequestHeader, Bytes)> {
        let mut frame = vec![0; self.0.read_u32().await.ok()? as usize];
        self.0.read_exact(&mut frame).await.ok()?;
        let mut frame = Bytes::from(frame);
        Some((decode_request_header_from_buffer(&mut frame).unwrap(), frame))
    }

    pub async fn decode_request<R: Decodable>(&mut self) -> (RequestHeader, R) {
        let (header, mut body) = self.read_request().await.unwrap();
        let request = R::decode(&mut body, header.request_api_version).unwrap();
        (header, request)
    }

    pub async fn write_response<R: Encodable + HeaderVersion>(&mut self, request: &RequestHeader, response: &R) {
        let frame = encode_response(request.correlation_id, request.request_api_version, response);
        self.0.write_all(&frame).await.unwrap();
    }

    pub async fn serve_request<R: Encodable + HeaderVersion>(&mut self, response: &R) {
        let (header, _) = self.read_request().await.unwrap();
        self.write_response(&header, response).await;
    }
}

pub fn encode_response<R: Encodable + HeaderVersion>(correlation_id: i32, version: i16, response: &R) -> Vec<u8> {
    let mut body = BytesMut::new();
    ResponseHeader::default()
        .with_correlation_id(correlation_id)
        .encode(&mut body, R::header_version(version))
        .unwrap();
    response.encode(&mut body, version).unwrap();
    let mut frame = Vec::new();
    frame.put_u32(body.len() as u32);
    frame.put_slice(&body);
    frame
}
