//! Requests tokens from an OIDC provider's token endpoint.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use ureq::Agent;

use super::ConfigError;
use super::assertion::Assertion;
use super::http_agent::{MAX_RESPONSE_SIZE, create_agent};
use super::properties::{Properties, get_value};
use super::secrets::Secrets;

pub(super) const GRANT_TYPE: &str = "sasl.oauthbearer.grant.type";
pub(super) const CLIENT_ID: &str = "sasl.oauthbearer.client.id";
pub(super) const CLIENT_SECRET: &str = "sasl.oauthbearer.client.secret";
pub(super) const JWT_BEARER_GRANT: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";
const CLIENT_CREDENTIALS_GRANT: &str = "client_credentials";
const CLIENT_ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
const MAX_ERROR_LENGTH: usize = 300;

pub(super) struct OidcEndpoint {
    url: String,
    agent: Agent,
    grant: Grant,
    scope: Option<String>,
    pub extensions: Vec<(String, String)>,
}

enum Grant {
    ClientSecret { client_id: String, secret: String },
    ClientAssertion { client_id: Option<String>, assertion: Assertion },
    JwtBearer(Assertion),
}

impl OidcEndpoint {
    pub fn parse(url: &str, properties: &Properties) -> Result<Self, ConfigError> {
        let grant = Grant::parse(properties)?;
        let extensions = get_value(properties, "sasl.oauthbearer.extensions").unwrap_or_default().split(',');
        let extensions = extensions.filter_map(|extension| extension.split_once('='));
        // librdkafka has no client assertions, and so cannot send extensions with one.
        let extensions = extensions.filter(|_| !matches!(grant, Grant::ClientAssertion { .. }));
        Ok(Self {
            url: url.into(),
            agent: create_agent(properties)?,
            scope: get_value(properties, "sasl.oauthbearer.scope").map(String::from),
            extensions: extensions.map(|(name, value)| (name.trim().into(), value.into())).collect(),
            grant,
        })
    }

    /// Blocks, and returns the body of the response.
    pub fn request_token(&self, secrets: &Secrets) -> Result<String, String> {
        let mut request = self.agent.post(&self.url).header("Accept", "application/json");
        let mut form = Vec::from_iter(self.scope.clone().map(|scope| ("scope", scope)));
        let create_jwt = |assertion: &Assertion| assertion.create_jwt().inspect(|jwt| secrets.add(jwt));
        match &self.grant {
            Grant::ClientSecret { client_id, secret } => {
                let credentials = BASE64_STANDARD.encode(format!("{client_id}:{secret}"));
                request = request.header("Authorization", format!("Basic {credentials}"));
                form.push(("grant_type", CLIENT_CREDENTIALS_GRANT.into()));
            }
            Grant::ClientAssertion { client_id, assertion } => {
                form.push(("grant_type", CLIENT_CREDENTIALS_GRANT.into()));
                form.push(("client_assertion_type", CLIENT_ASSERTION_TYPE.into()));
                form.push(("client_assertion", create_jwt(assertion)?));
                form.extend(client_id.clone().map(|client_id| ("client_id", client_id)));
            }
            Grant::JwtBearer(assertion) => {
                form.extend([("grant_type", JWT_BEARER_GRANT.into()), ("assertion", create_jwt(assertion)?)]);
            }
        }
        let describe_failure = |error| format!("the request to {} failed: {error}", self.url);
        let mut response = request.send_form(form).map_err(describe_failure)?;
        let body = response.body_mut().with_config().limit(MAX_RESPONSE_SIZE).lossy_utf8(true).read_to_string();
        if response.status().is_success() {
            return body.map_err(describe_failure);
        }
        let error: Value = serde_json::from_str(&body.unwrap_or_default()).unwrap_or_default();
        let details = ["error", "error_description"].iter().filter_map(|name| error[name].as_str());
        // Redaction comes first, since it would not match a truncated secret.
        let details = secrets.redact(&String::from_iter(details.flat_map(|detail| [": ", detail])));
        Err(format!("{} returned HTTP {}{details:.MAX_ERROR_LENGTH$}", self.url, response.status()))
    }
}

impl Grant {
    /// As in Kafka's Java client, an assertion takes precedence over a secret.
    fn parse(properties: &Properties) -> Result<Self, ConfigError> {
        let get = |key| get_value(properties, key).map(String::from);
        let grant_type = get_value(properties, GRANT_TYPE).unwrap_or(CLIENT_CREDENTIALS_GRANT);
        match (grant_type, Assertion::parse(properties)?, get(CLIENT_ID), get(CLIENT_SECRET)) {
            (JWT_BEARER_GRANT, Some(assertion), ..) => Ok(Self::JwtBearer(assertion)),
            (JWT_BEARER_GRANT, None, ..) => Err(ConfigError::invalid(
                GRANT_TYPE,
                "the jwt-bearer grant needs an assertion",
                "set `sasl.oauthbearer.assertion.file` or `sasl.oauthbearer.assertion.private.key.file`",
            )),
            (CLIENT_CREDENTIALS_GRANT, Some(assertion), client_id, _) => {
                Ok(Self::ClientAssertion { client_id, assertion })
            }
            (CLIENT_CREDENTIALS_GRANT, None, Some(client_id), Some(secret)) => {
                Ok(Self::ClientSecret { client_id, secret })
            }
            (CLIENT_CREDENTIALS_GRANT, ..) => Err(ConfigError::invalid(
                CLIENT_SECRET,
                "the token endpoint needs a client ID and a secret, or an assertion",
                "set `clientId` and `clientSecret` in `sasl.jaas.config`",
            )),
            _ => {
                let remedy = format!("use `{CLIENT_CREDENTIALS_GRANT}` or `{JWT_BEARER_GRANT}`");
                Err(ConfigError::invalid(GRANT_TYPE, "the OAuth grant type is not supported", remedy))
            }
        }
    }
}
