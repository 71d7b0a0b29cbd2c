//! Gives `reqsign` blocking file, process and HTTP access, and OpenSSL's hash functions.

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, OsEnv, Result};
use ureq::http::{Method, Request, Response};
use ureq::{Agent, AsSendBody};

use crate::kafka::config::ConfigError;
use crate::kafka::config::command::run_command;
use crate::kafka::config::http_agent::{MAX_RESPONSE_SIZE, create_agent};
use crate::kafka::config::properties::{Properties, read_bytes};

/// Outside AWS, nothing may respond at the address of the instance metadata service.
const METADATA_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) fn create_context() -> std::result::Result<Context, ConfigError> {
    let http_client = HttpClient(create_agent(&Properties::new())?);
    let context = Context::new().with_env(OsEnv).with_file_read(System).with_command_execute(System);
    Ok(context.with_http_send(http_client).with_crypto(OpenSsl))
}

#[derive(Debug)]
struct System;

impl FileRead for System {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        read_bytes(Path::new(path)).map_err(|error| Error::config_invalid(error.to_string()))
    }
}

impl CommandExecute for System {
    async fn command_execute<'a>(&'a self, program: &'a str, args: &'a [&'a str]) -> Result<CommandOutput> {
        let line = shlex::try_join([program].into_iter().chain(args.iter().copied()));
        let stdout = line.map_err(|_| "contains a NUL".into()).and_then(|line| run_command(&line, Path::new(".")));
        let stdout = stdout.map_err(|reason| Error::unexpected(format!("`credential_process` {reason}")))?;
        Ok(CommandOutput { status: 0, stdout, stderr: Vec::new() })
    }
}

#[derive(Debug)]
struct HttpClient(Agent);

impl HttpClient {
    fn send_request(&self, request: Request<impl AsSendBody>) -> std::result::Result<Response<Bytes>, ureq::Error> {
        // Only the container and instance metadata services have no TLS. A proxy must not see their credentials.
        let request = match request.uri().scheme_str() {
            Some("http") => {
                self.0.configure_request(request).proxy(None).timeout_global(Some(METADATA_TIMEOUT)).build()
            }
            _ => request,
        };
        let (parts, body) = self.0.run(request)?.into_parts();
        Ok(Response::from_parts(parts, body.into_with_config().limit(MAX_RESPONSE_SIZE).read_to_vec()?.into()))
    }
}

impl HttpSend for HttpClient {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        // The query string can contain the external ID of a role.
        let host = request.uri().host().unwrap_or_default().to_owned();
        let response = match *request.method() {
            Method::GET => self.send_request(request.map(drop)),
            _ => self.send_request(request.map(Vec::from)),
        };
        response
            .map_err(|error| Error::unexpected(format!("the request to {host} failed: {error}")).set_retryable(true))
    }
}

#[derive(Debug)]
struct OpenSsl;

impl CryptoProvider for OpenSsl {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        Ok(openssl::sha::sha1(input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        Ok(openssl::sha::sha256(input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        compute_hmac(MessageDigest::sha1(), key, input)
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        compute_hmac(MessageDigest::sha256(), key, input)
    }
}

fn compute_hmac<const SIZE: usize>(digest: MessageDigest, key: &[u8], input: &[u8]) -> Result<[u8; SIZE]> {
    let mut output = [0; SIZE];
    let result = PKey::hmac(key).and_then(|key| Signer::new(digest, &key)?.sign_oneshot(&mut output, input));
    result.map(|_| output).map_err(|error: ErrorStack| Error::unexpected(format!("cannot compute an HMAC: {error}")))
}
