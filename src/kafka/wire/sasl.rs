//! The SASL exchange, for a new connection or for re-authentication.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use openssl::hash::MessageDigest;
use rsasl::callback::{CallbackError, Context, Request, SessionCallback, SessionData};
use rsasl::mechanisms::scram::properties::{Iterations, Salt, SaltedPassword};
use rsasl::prelude::{Mechname, SASLClient, SASLConfig, SessionError};
use rsasl::property::{AuthId, OAuthBearerKV, OAuthBearerToken, Password};

use super::transport::Transport;
use super::{ANY_VERSION, check_error_code};
use crate::kafka::config::{ConnectionConfig, Mechanism};
use crate::kafka::{Code, Error};

/// Kafka's minimum, below which a proof would be easier to crack; and a bound on the CPU time.
const SCRAM_ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=1_000_000;
/// Keeps the arithmetic on a corrupt `session_lifetime_ms` from overflowing.
const MAX_SESSION_LIFETIME: Duration = Duration::from_hours(24 * 365);
/// Amazon MSK reports its connection quota as an authentication failure, which only this text distinguishes.
const CONNECTION_QUOTA_MESSAGE: &str = "too many connects";

/// The client's side of a mechanism. It may block.
pub trait Exchange: Send {
    fn respond(&mut self, challenge: Option<&[u8]>) -> Result<Step, String>;
}

pub struct Step {
    pub message: Option<Vec<u8>>,
    pub is_last: bool,
}

/// Returns the lifetime of the session, if it is limited.
pub async fn authenticate(
    transport: &mut Transport,
    config: &Arc<ConnectionConfig>,
    mechanism: &Mechanism,
    host: &str,
) -> Result<Option<Duration>, Error> {
    let reject = |reason: &str| {
        if reason.to_lowercase().contains(CONNECTION_QUOTA_MESSAGE) {
            let reason = config.secrets.redact(reason);
            return Error::transport(format!("the broker's connection quota is exceeded: {reason}"));
        }
        Error::new(Code::Authentication, format!("SASL authentication error: {}", config.describe_rejection(reason)))
    };
    // Any other code is a state of this connection, and says nothing about the credentials.
    let classify = |error: Error| match error.code {
        Code::SaslAuthenticationFailed | Code::UnsupportedSASLMechanism => reject(&error.reason),
        _ => Error::transport(format!("the SASL exchange failed: {}", config.secrets.redact(&error.reason))),
    };
    let name = mechanism.get_name();
    let handshake = transport.exchange(&SaslHandshakeRequest::default().with_mechanism(name.into()), 1..=1).await?;
    let enabled = Vec::from_iter(handshake.mechanisms.iter().map(|mechanism| mechanism.as_str())).join(", ");
    check_error_code(handshake.error_code, Some(&format!("the listener refuses {name}; it has enabled: {enabled}")))
        .map_err(classify)?;

    let (shared_config, host) = (config.clone(), host.to_owned());
    let mut exchange = run_blocking(move || start_exchange(shared_config, &host)).await.map_err(|why| reject(&why))?;
    let (mut challenge, mut lifetime_ms) = (None::<Bytes>, 0);
    loop {
        let step;
        (step, exchange) = run_blocking(move || Ok((exchange.respond(challenge.as_deref())?, exchange)))
            .await
            .map_err(|reason| reject(&reason))?;
        let Some(message) = step.message else { break };
        let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
        let response = transport.exchange(&request, ANY_VERSION).await?;
        check_error_code(response.error_code, response.error_message.as_deref()).map_err(classify)?;
        if matches!(mechanism, Mechanism::OAuthBearer { .. }) && !response.auth_bytes.is_empty() {
            return Err(reject(&format!("the token is refused: {}", String::from_utf8_lossy(&response.auth_bytes))));
        }
        (challenge, lifetime_ms) = (Some(response.auth_bytes), response.session_lifetime_ms);
        if step.is_last {
            break;
        }
    }
    Ok((lifetime_ms > 0).then(|| Duration::from_millis(lifetime_ms.unsigned_abs()).min(MAX_SESSION_LIFETIME)))
}

async fn run_blocking<T: Send + 'static>(
    call: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(call).await.map_err(|error| error.to_string())?
}

#[cfg_attr(not(feature = "kerberos"), expect(unused_variables))]
fn start_exchange(config: Arc<ConnectionConfig>, host: &str) -> Result<Box<dyn Exchange>, String> {
    let mechanism = config.sasl.as_ref().ok_or("no mechanism is configured")?;
    let token = match mechanism {
        #[cfg(feature = "kerberos")]
        Mechanism::Gssapi(kerberos) => return Ok(Box::new(super::gssapi::Gssapi::start(kerberos, host)?)),
        Mechanism::OAuthBearer { tokens, .. } => {
            tokens.get_token().map_err(|reason| format!("cannot get a token: {reason}"))?.value
        }
        _ => String::new(),
    };
    let name = Mechname::parse(mechanism.get_name().as_bytes()).map_err(|error| error.to_string())?;
    let sasl_config = SASLConfig::builder().with_defaults().with_callback(Callback { config, token });
    let session = sasl_config.and_then(|sasl_config| SASLClient::new(sasl_config).start_suggested(&[name]));
    Ok(Box::new(session.map_err(|error| error.to_string())?))
}

impl Exchange for rsasl::prelude::Session {
    fn respond(&mut self, challenge: Option<&[u8]>) -> Result<Step, String> {
        let mut message = Vec::new();
        let state = self.step(challenge, &mut message).map_err(|error| match error {
            // The text of this variant omits its cause.
            SessionError::Io { source } => source.to_string(),
            error => error.to_string(),
        })?;
        Ok(Step { message: state.has_sent_message().then_some(message), is_last: state.is_finished() })
    }
}

/// Gives `rsasl` the credentials that it asks for.
struct Callback {
    config: Arc<ConnectionConfig>,
    token: String,
}

impl SessionCallback for Callback {
    fn callback(&self, _: &SessionData, context: &Context, request: &mut Request) -> Result<(), SessionError> {
        let Some(mechanism) = &self.config.sasl else { return Ok(()) };
        if let Mechanism::OAuthBearer { extensions, .. } = mechanism {
            let extensions = Vec::from_iter(extensions.iter().map(|(name, value)| (name.as_str(), value.as_str())));
            request.satisfy::<OAuthBearerToken>(&self.token)?.satisfy::<OAuthBearerKV>(&extensions)?;
        }
        let Some(credentials) = mechanism.get_credentials() else { return Ok(()) };
        if request.is::<SaltedPassword>() {
            let is_sha256 = matches!(mechanism, Mechanism::ScramSha256(_));
            let digest = if is_sha256 { MessageDigest::sha256() } else { MessageDigest::sha512() };
            request.satisfy::<SaltedPassword>(&salt_password(&credentials.password, digest, context)?)?;
        }
        request.satisfy::<AuthId>(&credentials.username)?.satisfy::<Password>(credentials.password.as_bytes())?;
        Ok(())
    }
}

/// `rsasl` would accept any iteration count.
fn salt_password(password: &str, digest: MessageDigest, context: &Context) -> Result<Vec<u8>, SessionError> {
    let (&iterations, salt) =
        context.get_ref::<Iterations>().zip(context.get_ref::<Salt>()).ok_or(CallbackError::NoValue)?;
    if !SCRAM_ITERATIONS.contains(&iterations) {
        let reason = format!("the broker requests {iterations} SCRAM iterations, expected {SCRAM_ITERATIONS:?}");
        return Err(std::io::Error::other(reason).into());
    }
    let mut salted = vec![0; digest.size()];
    openssl::pkcs5::pbkdf2_hmac(password.as_bytes(), salt, iterations as usize, digest, &mut salted)
        .map_err(std::io::Error::other)?;
    Ok(salted)
}
