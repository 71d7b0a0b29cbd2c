//! The callbacks that every client has in common.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::KafkaError;

use super::wire::{CLOSED, PROTOCOL_HINT};
use super::{ClientConfig, Code, Error};

/// librdkafka repeats an error that lasts every 30 s, so an older one is stale.
const ERROR_RETENTION: Duration = Duration::from_secs(40);

/// `Role` is what one kind of client adds: it implements `ProducerContext` or `ConsumerContext`
/// for its own `Context<Role>`.
pub struct Context<Role = ()> {
    pub role: Role,
    config: ClientConfig,
    last_error: Mutex<Option<(Error, Instant)>>,
}

impl Context {
    pub(super) fn new(config: ClientConfig) -> Self {
        Self { role: (), config, last_error: Mutex::default() }
    }

    pub fn with_role<Role>(self, role: Role) -> Context<Role> {
        Context { role, config: self.config, last_error: self.last_error }
    }
}

impl<Role> Context<Role> {
    /// Why the connection last failed. A call that times out does not say.
    pub fn last_error(&self) -> Option<Error> {
        self.last_error.lock().clone().filter(|(_, at)| at.elapsed() < ERROR_RETENTION).map(|(error, _)| error)
    }

    /// A disconnect follows a rejected authentication, and must not hide it.
    fn record_error(&self, error: Error) {
        if error.is_authentication_failure() || !self.last_error().is_some_and(|last| last.is_authentication_failure())
        {
            *self.last_error.lock() = Some((error, Instant::now()));
        }
    }
}

impl<Role: Send + Sync> ClientContext for Context<Role> {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.config.log(facility, message);
        // librdkafka only logs a disconnect, since brokers also close connections that are idle.
        if facility == "FAIL" && !matches!(level, RDKafkaLogLevel::Debug) && message.contains("Disconnected") {
            self.record_error(Error::new(Code::NetworkException, format!("{CLOSED}{PROTOCOL_HINT}")));
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // librdkafka reports a rejected certificate, and a listener without TLS, as transport errors.
        let is_tls = reason.contains("SSL alert") || reason.contains("SSL handshake failed");
        let code = if is_tls { Code::SSL } else { Error::from(error).code };
        // "All brokers are down" follows each real cause, and would hide it.
        if code != Code::AllBrokersDown {
            let hint = if code == Code::Authentication { self.config.get_authentication_hint() } else { "" };
            // The suffix describes librdkafka's internal state.
            let reason = reason.rsplit_once(" (after ").map_or(reason, |(reason, _)| reason);
            self.record_error(Error::new(code, self.config.redact_secrets(reason) + hint));
        }
    }

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        let token = self.config.shares_tokens().then(|| self.config.get_token()).flatten();
        let token = token.ok_or("the client config has no OAuth token source")??;
        Ok(OAuthToken {
            token: token.value,
            // librdkafka needs a name, but sends only the token.
            principal_name: token.subject.unwrap_or_else(|| "cutover".into()),
            lifetime_ms: token.expiry.as_millis().try_into()?,
        })
    }
}

impl ConsumerContext for Context {}
