//! Opens connections: TCP, TLS, API versions and SASL.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tokio_openssl::SslStream;

use super::connection::Backend;
use super::connection_limiter::ConnectionLimiter;
use super::tcp_connection::TcpConnection;
use super::transport::Transport;
use super::{Connection, Network, sasl};
use crate::kafka::config::{ConnectionConfig, TlsConfig};
use crate::kafka::{Code, Error};

/// For one of several IP addresses of a host.
const MIN_TCP_TIMEOUT: Duration = Duration::from_secs(2);
/// The rest of a session's lifetime is for the requests that are in flight.
const RENEWAL_FRACTION: f64 = 0.6;

pub struct Connector {
    config: Arc<ConnectionConfig>,
    /// The result of the first authentication with a password that a broker decided.
    password_auth_result: Mutex<Option<Result<(), Error>>>,
    /// By broker address.
    limiters: parking_lot::Mutex<HashMap<Arc<str>, Arc<ConnectionLimiter>>>,
}

/// An authentication that expires, under the broker's `connections.max.reauth.ms`.
pub struct Session {
    connector: Arc<Connector>,
    renewal_time: Instant,
}

impl Session {
    pub fn needs_reauthentication(&self) -> bool {
        self.renewal_time <= Instant::now()
    }

    pub async fn reauthenticate(&self, transport: &mut Transport, address: &str) -> Result<Option<Self>, Error> {
        let session = self.connector.limit_setup_time(self.connector.authenticate(transport, address)).await?;
        tracing::info!(%address, "re-authenticated");
        Ok(session)
    }
}

impl Network for Connector {
    fn connect(self: Arc<Self>, address: Arc<str>) -> BoxFuture<'static, Result<Connection, Error>> {
        self.open_connection(address).boxed()
    }
}

impl Connector {
    pub fn new(config: Arc<ConnectionConfig>) -> Self {
        Self { config, password_auth_result: Mutex::default(), limiters: Default::default() }
    }

    async fn open_connection(self: Arc<Self>, address: Arc<str>) -> Result<Connection, Error> {
        let start = Instant::now();
        let setup = async {
            let mut transport = self.open_transport(&address).await?;
            let session = self.authenticate(&mut transport, &address).await?;
            Ok((transport, session))
        };
        let limiter = self.limiters.lock().entry(address.clone()).or_default().clone();
        match limiter.run_attempt(self.limit_setup_time(setup)).await {
            Ok((transport, session)) => {
                self.config.record_setup_time(start.elapsed());
                tracing::info!(%address, elapsed = ?start.elapsed(), "connected");
                Ok(Connection(Backend::Tcp(TcpConnection::start(transport, address, session))))
            }
            Err(error) => {
                tracing::info!(%address, reason = %error.reason, "cannot connect");
                Err(error.into_unsent().with_address(&address))
            }
        }
    }

    async fn limit_setup_time<T>(&self, setup: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let limit = self.config.setup_timeout;
        let result = timeout(limit, setup).await;
        result.map_err(|_| Error::new(Code::TimedOutQueue, format!("connection setup timed out after {limit:?}")))?
    }

    async fn open_transport(&self, address: &str) -> Result<Transport, Error> {
        let (stream, client_id) = (self.connect_tcp(address).await?, &self.config.client_id);
        let Some(tls) = &self.config.tls else {
            return Transport::open(Box::new(stream), client_id).await.map_err(Error::with_protocol_hint);
        };
        let stream = connect_tls(tls, stream, get_host(address)).await?;
        // In TLS 1.3 the broker rejects a certificate after the client has finished its handshake, and a TCP reset
        // can discard the alert that says so.
        Transport::open(Box::new(stream), client_id).await.map_err(|error| match error.code {
            Code::BrokerTransportFailure => {
                describe_tls_failure(&format!("{}; the broker may have rejected the client certificate", error.reason))
            }
            _ => error,
        })
    }

    async fn connect_tcp(&self, address: &str) -> Result<TcpStream, Error> {
        let resolved = lookup_host(address).await.map_err(|error| Error::new(Code::Resolve, error.to_string()))?;
        let resolved = Vec::from_iter(resolved.filter(self.config.is_address_allowed));
        let mut failure = Error::new(Code::Resolve, "the host has no address in `broker.address.family`");
        for socket_address in &resolved {
            let limit = (self.config.setup_timeout / resolved.len() as u32).max(MIN_TCP_TIMEOUT);
            let result = timeout(limit, TcpStream::connect(socket_address)).await.map_err(std::io::Error::from);
            match result.flatten().and_then(|stream| stream.set_nodelay(true).map(|()| stream)) {
                Ok(stream) => return Ok(stream),
                Err(error) => failure = Error::transport(format!("cannot connect: {error}")),
            }
        }
        Err(failure)
    }

    /// Repeating a wrong password can lock an account, so it is sent once. A password that has worked is retried.
    async fn authenticate(
        self: &Arc<Self>,
        transport: &mut Transport,
        address: &str,
    ) -> Result<Option<Session>, Error> {
        let Some(mechanism) = &self.config.sasl else { return Ok(None) };
        let mut pending_auth_result = None;
        if mechanism.get_credentials().is_some() {
            let auth_result = self.password_auth_result.lock().await;
            auth_result.clone().transpose()?;
            pending_auth_result = auth_result.is_none().then_some(auth_result);
        }
        let result = sasl::authenticate(transport, &self.config, mechanism, get_host(address)).await;
        if let Some(mut auth_result) = pending_auth_result {
            *auth_result = match &result {
                Ok(_) => Some(Ok(())),
                Err(error) => (error.code == Code::Authentication).then(|| Err(error.clone())),
            };
        }
        Ok(result?.map(|lifetime| Session {
            connector: self.clone(),
            renewal_time: Instant::now() + lifetime.mul_f64(RENEWAL_FRACTION),
        }))
    }
}

async fn connect_tls(config: &TlsConfig, stream: TcpStream, host: &str) -> Result<SslStream<TcpStream>, Error> {
    let stream = config.create_session(host).and_then(|session| SslStream::new(session, stream));
    let mut stream = stream.map_err(|error| describe_tls_failure(&error.to_string()))?;
    let Err(error) = Pin::new(&mut stream).connect().await else { return Ok(stream) };
    let reason = error.ssl_error().and_then(|stack| stack.errors().first()?.reason());
    let reason = reason.map_or_else(|| error.to_string(), String::from);
    Err(match stream.ssl().verify_result() {
        verification if verification.as_raw() == 0 => describe_tls_failure(&reason),
        verification => describe_tls_failure(&format!("{reason}: {}", verification.error_string())),
    })
}

fn describe_tls_failure(reason: &str) -> Error {
    Error::new(Code::SSL, format!("the TLS handshake failed: {reason}"))
}

fn get_host(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}
