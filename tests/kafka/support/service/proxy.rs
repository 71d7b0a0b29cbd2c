//! A Kafka protocol proxy on loopback. Like a broker, it handles one request of a connection at a time. It expects a
//! response to each request, so clients must not use `acks=0`.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use super::cluster_metadata::MetadataRewriter;
use super::topic_rules::TopicRules;
use crate::support::protocol::{read_frame, write_frame};

/// Returns the proxy's address. The proxy runs until the process exits, because topics are deleted through it on drop.
pub fn spawn_proxy(broker_address: &'static str, topic_rules: Arc<TopicRules>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let rewriter = MetadataRewriter { profile: topic_rules.profile, port: address.port().into() };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let topic_rules = topic_rules.clone();
            // An I/O error on either connection closes both.
            thread::spawn(move || serve_client(client, broker_address, &topic_rules, &rewriter));
        }
    });
    address
}

fn serve_client(
    mut client: TcpStream,
    broker_address: &str,
    topic_rules: &TopicRules,
    rewriter: &MetadataRewriter,
) -> io::Result<()> {
    let mut broker = TcpStream::connect(broker_address)?;
    broker.set_nodelay(true)?;
    client.set_nodelay(true)?;
    loop {
        let exchange = Exchange { broker: &mut broker, request_frame: read_frame(&mut client)?.into() };
        let response_frame = match ApiKey::try_from(exchange.read_header_field(API_KEY_OFFSET)) {
            Ok(ApiKey::CreateTopics) => exchange.rewrite_both(
                |request| topic_rules.rewrite_create_request(request),
                |response, pending| topic_rules.rewrite_create_response(response, pending),
            ),
            Ok(ApiKey::IncrementalAlterConfigs) => exchange.rewrite_both(
                |request| topic_rules.rewrite_alter_request(request),
                |response, pending| topic_rules.rewrite_alter_response(response, pending),
            ),
            Ok(ApiKey::DescribeConfigs) => {
                exchange.rewrite_response(|body| topic_rules.rewrite_described_configs(body))
            }
            Ok(ApiKey::Metadata) => exchange.rewrite_response(|body| rewriter.rewrite_metadata(body)),
            Ok(ApiKey::DescribeCluster) => exchange.rewrite_response(|body| rewriter.rewrite_cluster(body)),
            Ok(ApiKey::FindCoordinator) => exchange.rewrite_response(|body| rewriter.rewrite_coordinators(body)),
            Ok(ApiKey::DescribeGroups) => exchange.rewrite_response(|body| rewriter.rewrite_groups(body)),
            _ => exchange.forward_request(),
        };
        write_frame(&mut client, &response_frame?)?;
    }
}

const API_KEY_OFFSET: usize = 0;
const API_VERSION_OFFSET: usize = 2;

/// One request. Each consuming method sends it to `broker`, and returns the response frame for the client.
struct Exchange<'a> {
    broker: &'a mut TcpStream,
    request_frame: Bytes,
}

impl Exchange<'_> {
    fn read_header_field(&self, offset: usize) -> i16 {
        i16::from_be_bytes([self.request_frame[offset], self.request_frame[offset + 1]])
    }

    fn forward_request(self) -> io::Result<Vec<u8>> {
        write_frame(self.broker, &self.request_frame)?;
        read_frame(self.broker)
    }

    fn rewrite_response<R: Decodable + Encodable + HeaderVersion>(
        self,
        rewrite: impl FnOnce(&mut R),
    ) -> io::Result<Vec<u8>> {
        let version = self.read_header_field(API_VERSION_OFFSET);
        Ok(rewrite_frame::<ResponseHeader, R, ()>(self.forward_request()?.into(), version, rewrite).0)
    }

    /// `rewrite_response` receives the result of `rewrite_request`.
    fn rewrite_both<R: Request, T>(
        self,
        rewrite_request: impl FnOnce(&mut R) -> T,
        rewrite_response: impl FnOnce(&mut R::Response, T),
    ) -> io::Result<Vec<u8>> {
        let version = self.read_header_field(API_VERSION_OFFSET);
        let (frame, pending) = rewrite_frame::<RequestHeader, R, T>(self.request_frame, version, rewrite_request);
        Self { broker: self.broker, request_frame: frame.into() }
            .rewrite_response(|response| rewrite_response(response, pending))
    }
}

/// Applies `rewrite` to the body of a frame whose header has the type `H`.
fn rewrite_frame<H: Decodable, B: Decodable + Encodable + HeaderVersion, T>(
    frame: Bytes,
    version: i16,
    rewrite: impl FnOnce(&mut B) -> T,
) -> (Vec<u8>, T) {
    let mut remaining = frame.clone();
    H::decode(&mut remaining, B::header_version(version)).unwrap();
    let mut rewritten_frame = frame[..frame.len() - remaining.len()].to_vec();
    let mut body = B::decode(&mut remaining, version).unwrap();
    let result = rewrite(&mut body);
    body.encode(&mut rewritten_frame, version).unwrap();
    (rewritten_frame, result)
}
