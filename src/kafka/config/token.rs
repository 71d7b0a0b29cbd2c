//! The OAUTHBEARER token that all clients share.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use serde_json::Value;

use super::aws::IamSigner;
use super::command::run_command;
use super::oidc::OidcEndpoint;
use super::properties;
use super::secrets::Secrets;
use super::unsecured_jwt::UnsecuredJwt;

/// For a token without an expiry. MSK's are valid for three times as long.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(300);

pub(super) enum TokenSource {
    AwsIam(Box<IamSigner>),
    Command { line: String, directory: PathBuf },
    File(PathBuf),
    Fixed(String),
    Oidc(Box<OidcEndpoint>),
    Unsecured(UnsecuredJwt),
}

#[derive(Clone)]
pub(in crate::kafka) struct Token {
    pub value: String,
    pub subject: Option<String>,
    /// Since the Unix epoch.
    pub expiry: Duration,
}

pub(in crate::kafka) struct TokenProvider {
    source: TokenSource,
    subject_claim: String,
    secrets: Arc<Secrets>,
    /// The latest token, and when to refresh it.
    cached: Mutex<Option<(Token, Duration)>>,
}

impl TokenProvider {
    pub(super) fn new(source: TokenSource, subject_claim: &str, secrets: Arc<Secrets>) -> Self {
        Self { source, subject_claim: subject_claim.into(), secrets, cached: Mutex::default() }
    }

    /// Blocks while it refreshes the token.
    pub fn get_token(&self) -> Result<Token, String> {
        let mut cached = self.cached.lock();
        if let Some((token, _)) = cached.as_ref().filter(|(_, refresh_time)| get_unix_time() < *refresh_time) {
            return Ok(token.clone());
        }
        let output = self.source.fetch_output(&self.secrets);
        let now = get_unix_time();
        let token = match output.and_then(|output| parse_token(&output, &self.subject_claim, now)) {
            Ok(token) => token,
            Err(reason) => {
                let reason = self.secrets.redact(&reason);
                tracing::warn!(%reason, "cannot refresh the token");
                cached.take().map(|(token, _)| token).filter(|token| now < token.expiry).ok_or(reason)?
            }
        };
        self.secrets.add(&token.value);
        let lifetime = token.expiry - now;
        tracing::info!(?lifetime, "using a token");
        // Both clients re-authenticate later than this, and must get a new token then.
        *cached = Some((token.clone(), now + lifetime / 2));
        Ok(token)
    }
}

pub(super) fn get_unix_time() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

impl TokenSource {
    /// Empty for a source that librdkafka cannot use itself, so that both clients authenticate identically.
    pub fn get_extensions(&self) -> Vec<(String, String)> {
        match self {
            Self::Oidc(endpoint) => endpoint.extensions.clone(),
            Self::Unsecured(jwt) => jwt.extensions.clone(),
            _ => Vec::new(),
        }
    }

    fn fetch_output(&self, secrets: &Secrets) -> Result<String, String> {
        let bytes = match self {
            Self::AwsIam(signer) => return signer.create_token(secrets),
            Self::Fixed(token) => return Ok(token.clone()),
            Self::Oidc(endpoint) => return endpoint.request_token(secrets),
            Self::Unsecured(jwt) => return Ok(jwt.create_token()),
            Self::File(path) => properties::read_bytes(path).map_err(|error| error.to_string())?,
            Self::Command { line, directory } => {
                run_command(line, directory).map_err(|reason| format!("the token command {reason}"))?
            }
        };
        Ok(properties::decode(&bytes))
    }
}

/// `output` is a token, or an OAuth token response.
fn parse_token(output: &str, subject_claim: &str, now: Duration) -> Result<Token, String> {
    let output = output.trim();
    let response: Value = serde_json::from_str(output).unwrap_or_default();
    let value = ["access_token", "token", "id_token"].iter().find_map(|name| response[name].as_str()).unwrap_or(output);
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._~+/=".contains(c);
    if value.is_empty() || !value.chars().all(is_allowed) {
        return Err("expected one bearer token, or JSON with `access_token`".into());
    }
    let claims = decode_claims(value).unwrap_or_default();
    let lifetime = parse_seconds(&response["expires_in"]).unwrap_or(DEFAULT_LIFETIME);
    let expiry = parse_seconds(&claims["exp"]).unwrap_or(now + lifetime);
    if expiry <= now {
        return Err("the token has already expired".into());
    }
    Ok(Token { value: value.into(), subject: claims[subject_claim].as_str().map(String::from), expiry })
}

/// Google's token helper prints floats, and Azure's endpoints return strings.
fn parse_seconds(value: &Value) -> Option<Duration> {
    let seconds = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    Duration::try_from_secs_f64(seconds.clamp(0.0, u32::MAX.into())).ok()
}

fn decode_claims(jwt: &str) -> Option<Value> {
    let payload = BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?;
    serde_json::from_slice(&payload).ok()
}

/// The part of a JWT that its signature covers.
pub(super) fn encode_unsigned_jwt(header: &Value, claims: &Value) -> String {
    [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Duration = Duration::from_secs(1000);

    fn build_jwt(claims: &str) -> String {
        format!("e30.{}.", BASE64_URL_SAFE_NO_PAD.encode(claims))
    }

    #[test]
    fn expiry_comes_from_the_token_then_the_response_then_a_default() {
        let token = parse_token(&build_jwt(r#"{"sub":"ops","exp":1060}"#), "sub", NOW).unwrap();
        assert_eq!((token.subject.as_deref(), token.expiry.as_secs()), (Some("ops"), 1060));
        let token = parse_token(r#"{"access_token": "abc", "expires_in": 90}"#, "sub", NOW).unwrap();
        assert_eq!((token.value.as_str(), token.expiry.as_secs()), ("abc", 1090));
        assert_eq!(parse_token("abc\r\n", "sub", NOW).unwrap().expiry, NOW + DEFAULT_LIFETIME);
    }

    #[test]
    fn invalid_or_expired_tokens_are_rejected_without_being_quoted() {
        for output in ["", "Token: hunter2", r#"{"error":"hunter2"}"#, &build_jwt(r#"{"exp":999}"#)] {
            assert!(!parse_token(output, "sub", NOW).err().expect(output).contains("hunter2"));
        }
    }

    #[test]
    fn clients_share_one_run_of_the_command() {
        let directory = tempfile::tempdir().unwrap();
        let source = TokenSource::Command { line: "echo >> runs; echo abc".into(), directory: directory.path().into() };
        let tokens = TokenProvider::new(source, "sub", Arc::default());
        assert_eq!([tokens.get_token().unwrap().value, tokens.get_token().unwrap().value], ["abc"; 2]);
        assert_eq!(std::fs::read(directory.path().join("runs")).unwrap(), b"\n");
    }

    #[test]
    fn expiry_may_be_a_float_or_a_string() {
        let get_expiry = |output: &str| parse_token(output, "sub", NOW).unwrap().expiry.as_millis();
        assert_eq!(get_expiry(r#"{"access_token": "abc", "expires_in": 90.5}"#), 1_090_500);
        assert_eq!(get_expiry(r#"{"access_token": "abc", "expires_in": "90"}"#), 1_090_000);
        assert_eq!(get_expiry(&build_jwt(r#"{"exp":1060.25}"#)), 1_060_250);
    }

    #[test]
    fn a_failed_refresh_keeps_the_token_until_it_expires() {
        let tokens = TokenProvider::new(TokenSource::Fixed("not a token".into()), "sub", Arc::default());
        let get_with_expiry = |expiry| {
            *tokens.cached.lock() = Some((Token { value: "abc".into(), subject: None, expiry }, Duration::ZERO));
            tokens.get_token().map(|token| token.value)
        };
        assert_eq!(get_with_expiry(get_unix_time() + DEFAULT_LIFETIME).unwrap(), "abc");
        assert!(get_with_expiry(NOW).is_err());
    }
}
