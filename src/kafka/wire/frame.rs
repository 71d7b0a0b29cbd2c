//! Converts requests to length-prefixed frames, and frames to responses.

use std::any::Any;
use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{
    ApiKey, OffsetDeleteResponse, ProduceRequest, ProduceResponse, RequestHeader, ResponseHeader,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::error::{CLOSED, get_api_name};
use super::{Request, produce};
use crate::kafka::{Code, Error};

/// Above a broker's default `socket.request.max.bytes`, which bounds the size of a record batch.
pub const MAX_RESPONSE_SIZE: usize = 128 << 20;
const PREFIX_SIZE: usize = 4;

/// One frame, in pieces, so that large record batches need not be copied.
pub type Chunks = VecDeque<Bytes>;

pub fn encode_request<R: Request>(
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: &StrBytes,
) -> Result<Chunks, Error> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(client_id.clone()));
    let encode = || -> Result<Chunks, Box<dyn std::error::Error>> {
        let size = header.compute_size(R::header_version(version))? + request.compute_size(version)?;
        let mut buffer = BytesMut::new();
        buffer.put_i32(size.try_into()?);
        header.encode(&mut buffer, R::header_version(version))?;
        if let Some(request) = (request as &dyn Any).downcast_ref::<ProduceRequest>()
            && produce::VERSIONS.contains(&version)
        {
            return Ok(produce::encode_chunks(request, version, buffer));
        }
        buffer.reserve(size);
        request.encode(&mut buffer, version)?;
        Ok([buffer.freeze()].into())
    };
    encode().map_err(|error| {
        Error::new(Code::InvalidArgument, format!("cannot encode {} v{version}: {error}", get_api_name(R::KEY)))
    })
}

/// Checks the header of a response, and returns its body.
pub fn decode_header<R: Request>(mut frame: Bytes, version: i16, correlation_id: i32) -> Result<Bytes, Error> {
    let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version))
        .map_err(|error| describe_corruption::<R>(version, error))?;
    if header.correlation_id != correlation_id {
        let reason = format!("its correlation ID is {}, expected {correlation_id}", header.correlation_id);
        return Err(describe_corruption::<R>(version, reason));
    }
    Ok(frame)
}

/// Returns the response and its `throttle_time_ms`.
pub fn decode_body<R: Request>(mut body: Bytes, version: i16) -> Result<(R::Response, Duration), Error> {
    let first_field = body.clone().try_get_i32().unwrap_or(0);
    let response = R::Response::decode(&mut body, version).map_err(|error| describe_corruption::<R>(version, error))?;
    if !body.is_empty() {
        return Err(describe_corruption::<R>(version, format!("{} bytes follow its last field", body.len())));
    }
    let any: &dyn Any = &response;
    let throttle_time_ms = if let Some(response) = any.downcast_ref::<ProduceResponse>() {
        response.throttle_time_ms
    } else if let Some(response) = any.downcast_ref::<OffsetDeleteResponse>() {
        response.throttle_time_ms
    } else if starts_with_throttle_time(R::KEY, version) {
        first_field
    } else {
        0
    };
    Ok((response, Duration::from_millis(throttle_time_ms.try_into().unwrap_or(0))))
}

/// The crate has no trait for this field. It is the first one in the response of nearly every API for clients.
fn starts_with_throttle_time(api_key: i16, version: i16) -> bool {
    use ApiKey::*;
    match ApiKey::try_from(api_key) {
        Ok(ApiVersions | SaslHandshake | SaslAuthenticate | DescribeQuorum | WriteTxnMarkers) | Err(()) => false,
        Ok(CreateDelegationToken | RenewDelegationToken | ExpireDelegationToken | DescribeDelegationToken) => false,
        Ok(Metadata | OffsetCommit | OffsetFetch) => version >= 3,
        Ok(ListOffsets | JoinGroup) => version >= 2,
        Ok(FindCoordinator | Heartbeat | LeaveGroup | SyncGroup | DescribeGroups | ListGroups) => version >= 1,
        Ok(_) => true,
    }
}

fn describe_corruption<R: Request>(version: i16, reason: impl ToString) -> Error {
    let (api_name, reason) = (get_api_name(R::KEY), reason.to_string());
    Error::transport(format!("the {api_name} v{version} response is corrupt: {}", reason.trim_end()))
}

/// Reads each frame into an allocation of its own, which is freed with the last slice of it.
pub struct FrameReader<S> {
    stream: S,
    prefix: BytesMut,
    /// The declared size of the current frame, and the bytes received so far.
    frame: Option<(usize, Vec<u8>)>,
}

impl<S: AsyncRead + Unpin> FrameReader<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, prefix: BytesMut::new(), frame: None }
    }

    /// Cancel-safe.
    pub async fn read_frame(&mut self, max_size: usize) -> Result<Bytes, Error> {
        loop {
            if let Some((_, frame)) = self.frame.take_if(|(size, frame)| frame.len() == *size) {
                return Ok(frame.into());
            }
            if let Some((size, frame)) = &mut self.frame {
                let received = frame.len();
                let result = self.stream.read_buf(&mut frame.limit(*size - received)).await;
                if let Ok(0) | Err(_) = result {
                    let cause = result.map_or_else(|error| error.to_string(), |_| CLOSED.into());
                    let reason = format!("the response is truncated at {received} of {size} bytes: {cause}");
                    return Err(Error::transport(reason));
                }
            } else if let Ok(size) = self.prefix.try_get_u32() {
                let size = check_size(size, max_size)?;
                self.frame = Some((size, Vec::with_capacity(size)));
            } else {
                let missing = PREFIX_SIZE - self.prefix.len();
                if self.stream.read_buf(&mut (&mut self.prefix).limit(missing)).await.map_err(Error::transport)? == 0 {
                    return Err(Error::transport(CLOSED));
                }
            }
        }
    }
}

fn check_size(size: u32, max_size: usize) -> Result<usize, Error> {
    match size.to_be_bytes() {
        _ if size as usize <= max_size => Ok(size as usize),
        // The header of a TLS alert.
        [0x15, 0x03, ..] => Err(Error::transport("the listener expects TLS")),
        _ => Err(Error::transport(format!(
            "the response declares {size} bytes, above the limit of {max_size}: it is corrupt, or not from Kafka"
        ))),
    }
}
