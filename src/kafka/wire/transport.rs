//! A byte stream to one broker, and the sequential exchanges that set it up.

use std::collections::HashMap;
use std::io::IoSlice;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiVersionsRequest;
use kafka_protocol::protocol::{StrBytes, VersionRange};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};

use super::error::{CLOSED, get_api_name};
use super::frame::{self, Chunks, FrameReader};
use super::{Request, Versions, check_error_code};
use crate::kafka::{Code, Error};

/// For ApiVersions and SASL responses.
const MAX_HANDSHAKE_RESPONSE_SIZE: usize = 1 << 20;
const MAX_SLICES_PER_WRITE: usize = 64;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// Encodes the requests of one connection.
pub struct Encoder {
    client_id: StrBytes,
    next_correlation_id: AtomicI32,
    /// By API key.
    broker_versions: HashMap<i16, VersionRange>,
}

impl Encoder {
    pub fn negotiate_version<R: Request>(&self, versions: Versions) -> Result<i16, Error> {
        select_version::<R>(self.broker_versions.get(&R::KEY).copied(), versions)
    }

    /// Returns the correlation ID and the frame.
    pub fn encode_request<R: Request>(&self, request: &R, version: i16) -> Result<(i32, Chunks), Error> {
        let correlation_id = self.next_correlation_id.fetch_add(1, Ordering::Relaxed) & i32::MAX;
        Ok((correlation_id, frame::encode_request(request, version, correlation_id, &self.client_id)?))
    }
}

/// The highest of `versions` that is in `supported` and that `kafka-protocol` implements.
pub fn select_version<R: Request>(supported: Option<VersionRange>, versions: Versions) -> Result<i16, Error> {
    let required = R::VERSIONS.intersect(&VersionRange { min: *versions.start(), max: *versions.end() });
    let common = supported.map(|supported| supported.intersect(&required)).filter(|common| !common.is_empty());
    common.map(|common| common.max).ok_or_else(|| {
        let (api_name, VersionRange { min, max }) = (get_api_name(R::KEY), required);
        Error::new(Code::UnsupportedFeature, format!("the broker does not support {api_name} v{min} to v{max}"))
    })
}

pub struct Transport {
    pub reader: FrameReader<ReadHalf<Box<dyn Stream>>>,
    pub writer: WriteHalf<Box<dyn Stream>>,
    pub encoder: Arc<Encoder>,
}

impl Transport {
    /// Asks the broker for its API versions.
    pub async fn open(stream: Box<dyn Stream>, client_id: &str) -> Result<Self, Error> {
        let client_id = StrBytes::from(client_id.to_owned());
        let create_encoder = |broker_versions| {
            Arc::new(Encoder { client_id: client_id.clone(), next_correlation_id: 0.into(), broker_versions })
        };
        let (reader, writer) = tokio::io::split(stream);
        let mut transport = Self { reader: FrameReader::new(reader), writer, encoder: create_encoder(HashMap::new()) };
        transport.encoder = create_encoder(transport.fetch_versions().await?);
        Ok(transport)
    }

    async fn fetch_versions(&mut self) -> Result<HashMap<i16, VersionRange>, Error> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name("cutover".into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        let mut version = 3;
        let mut body = self.exchange_frames(&request, version).await?;
        if body.starts_with(&ResponseError::UnsupportedVersion.code().to_be_bytes()) {
            version = 0;
            body = self.exchange_frames(&ApiVersionsRequest::default(), version).await?;
        }
        let (response, _) = frame::decode_body::<ApiVersionsRequest>(body, version)?;
        check_error_code(response.error_code, None)?;
        let apis = response.api_keys.iter();
        Ok(apis.map(|api| (api.api_key, VersionRange { min: api.min_version, max: api.max_version })).collect())
    }

    /// No other request may be in flight.
    pub async fn exchange<R: Request>(&mut self, request: &R, versions: Versions) -> Result<R::Response, Error> {
        let version = self.encoder.negotiate_version::<R>(versions)?;
        let body = self.exchange_frames(request, version).await?;
        Ok(frame::decode_body::<R>(body, version)?.0)
    }

    async fn exchange_frames<R: Request>(&mut self, request: &R, version: i16) -> Result<Bytes, Error> {
        let (correlation_id, mut chunks) = self.encoder.encode_request(request, version)?;
        while !chunks.is_empty() {
            write_chunks(&mut self.writer, &mut chunks).await?;
        }
        frame::decode_header::<R>(self.reader.read_frame(MAX_HANDSHAKE_RESPONSE_SIZE).await?, version, correlation_id)
    }
}

/// Writes once, and removes the written bytes from `chunks`. Cancel-safe.
pub async fn write_chunks(writer: &mut (impl AsyncWrite + Unpin), chunks: &mut Chunks) -> Result<(), Error> {
    let slices = Vec::from_iter(chunks.iter().take(MAX_SLICES_PER_WRITE).map(|chunk| IoSlice::new(chunk)));
    let mut written = writer.write_vectored(&slices).await.map_err(Error::transport)?;
    if written == 0 {
        return Err(Error::transport(CLOSED));
    }
    while let Some(chunk) = chunks.pop_front_if(|chunk| chunk.len() <= written) {
        written -= chunk.len();
    }
    if let Some(chunk) = chunks.front_mut() {
        chunk.advance(written);
    }
    Ok(())
}
