//! Raw Kafka requests, for operations that rdkafka lacks and that would otherwise need a JVM.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use bytes::Bytes;
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use super::{Kafka, TEST_TIMEOUT};

pub fn to_str_bytes<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

/// Each method sends to the first bootstrap server, over plaintext.
impl Kafka {
    pub fn send_request<R: Request>(&self, version: i16, request: &R) -> R::Response {
        self.send_patched_request(version, request, |_| ())
    }

    /// `patch_frame` can alter the encoded request, to send bytes that `R` cannot represent.
    pub fn send_patched_request<R: Request>(
        &self,
        version: i16,
        request: &R,
        patch_frame: impl FnOnce(&mut [u8]),
    ) -> R::Response {
        let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
        let mut frame = Vec::new();
        header.with_client_id(Some("test".into())).encode(&mut frame, R::header_version(version)).unwrap();
        request.encode(&mut frame, version).unwrap();
        patch_frame(&mut frame);

        let mut response = Bytes::from(self.send_frame(&frame));
        ResponseHeader::decode(&mut response, R::Response::header_version(version)).unwrap();
        R::Response::decode(&mut response, version).unwrap()
    }

    /// `frame` and the returned response both include the header and exclude the length prefix.
    pub fn send_frame(&self, frame: &[u8]) -> Vec<u8> {
        let mut socket = TcpStream::connect(self.bootstrap().split(',').next().unwrap()).unwrap();
        socket.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        write_frame(&mut socket, frame).unwrap();
        read_frame(&mut socket).unwrap()
    }
}

pub(super) fn write_frame(socket: &mut TcpStream, frame: &[u8]) -> io::Result<()> {
    socket.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat())
}

pub(super) fn read_frame(socket: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut frame)?;
    Ok(frame)
}
