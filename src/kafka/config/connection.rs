//! The typed form of the connection properties, which are given in librdkafka's keys.

use std::net::{Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::ConfigError;
#[cfg(feature = "kerberos")]
use super::kerberos::KerberosConfig;
use super::oidc::OidcEndpoint;
use super::properties::{Properties, get_value};
use super::secrets::Secrets;
use super::tls_config::TlsConfig;
use super::token::{TokenProvider, TokenSource};
use super::unsecured_jwt::UnsecuredJwt;

const DEFAULT_PORT: u16 = 9092;
const DEFAULT_SETUP_TIMEOUT_MS: u64 = 10_000;
pub(super) const MECHANISM: &str = "sasl.mechanism";
pub(super) const TOKEN_ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";
pub(super) const TOKEN_COMMAND: &str = "sasl.oauthbearer.token.command";
pub(super) const UNSECURED_JWT: &str = "enable.sasl.oauthbearer.unsecure.jwt";

/// Holds secrets, and so has no `Debug`.
pub(in crate::kafka) struct ConnectionConfig {
    /// Each is `host:port`.
    pub bootstrap_addresses: Vec<Arc<str>>,
    pub client_id: String,
    pub is_address_allowed: fn(&SocketAddr) -> bool,
    /// For the TCP, TLS and SASL handshakes together.
    pub setup_timeout: Duration,
    pub tls: Option<TlsConfig>,
    pub sasl: Option<Mechanism>,
    /// Appended to the error of a rejected authentication.
    pub authentication_hint: &'static str,
    pub secrets: Arc<Secrets>,
    /// The total setup time of the connections that were opened, and their count.
    setup_times: Mutex<(Duration, u32)>,
}

pub(in crate::kafka) enum Mechanism {
    Plain(Credentials),
    ScramSha256(Credentials),
    ScramSha512(Credentials),
    OAuthBearer {
        tokens: Box<TokenProvider>,
        extensions: Vec<(String, String)>,
    },
    #[cfg(feature = "kerberos")]
    Gssapi(KerberosConfig),
}

pub(in crate::kafka) struct Credentials {
    pub username: String,
    pub password: String,
}

impl ConnectionConfig {
    /// `token_source` is one that librdkafka's keys cannot express.
    pub(super) fn parse(
        properties: &Properties,
        token_source: Option<TokenSource>,
        secrets: Arc<Secrets>,
    ) -> Result<Self, ConfigError> {
        let get = |key| get_value(properties, key);
        let (uses_sasl, uses_tls) = match get("security.protocol").unwrap_or("plaintext").to_lowercase().as_str() {
            "plaintext" => (false, false),
            "ssl" => (false, true),
            "sasl_plaintext" => (true, false),
            "sasl_ssl" => (true, true),
            _ => {
                let remedy = "use PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL";
                return Err(ConfigError::invalid(
                    "security.protocol",
                    "the security protocol is not supported",
                    remedy,
                ));
            }
        };
        let servers = get("bootstrap.servers").unwrap_or_default().split([',', ' ']);
        let setup_timeout_ms = parse_value(properties, "socket.connection.setup.timeout.ms")?;
        Ok(Self {
            bootstrap_addresses: servers.filter(|server| !server.is_empty()).map(normalize_address).collect(),
            client_id: get("client.id").unwrap_or("cutover").into(),
            is_address_allowed: match get("broker.address.family") {
                Some("v4") => SocketAddr::is_ipv4,
                Some("v6") => SocketAddr::is_ipv6,
                _ => |_| true,
            },
            setup_timeout: Duration::from_millis(setup_timeout_ms.map_or(DEFAULT_SETUP_TIMEOUT_MS, u32::into)),
            tls: uses_tls.then(|| TlsConfig::parse(properties)).transpose()?,
            sasl: uses_sasl.then(|| Mechanism::parse(properties, token_source, &secrets)).transpose()?,
            authentication_hint: "",
            secrets,
            setup_times: Mutex::default(),
        })
    }

    pub fn record_setup_time(&self, setup_time: Duration) {
        let (total, count) = &mut *self.setup_times.lock();
        (*total, *count) = (*total + setup_time, *count + 1);
    }

    pub(super) fn get_mean_setup_time(&self) -> Duration {
        let (total, count) = *self.setup_times.lock();
        total / count.max(1)
    }

    /// rdkafka's token callback cannot pass SASL extensions, so with any librdkafka has to get its own tokens.
    pub(super) fn shares_tokens_with_librdkafka(&self) -> bool {
        matches!(&self.sasl, Some(Mechanism::OAuthBearer { extensions, .. }) if extensions.is_empty())
    }

    pub(super) fn get_token_provider(&self) -> Option<&TokenProvider> {
        match &self.sasl {
            Some(Mechanism::OAuthBearer { tokens, .. }) => Some(tokens),
            _ => None,
        }
    }

    pub fn describe_rejection(&self, reason: &str) -> String {
        self.secrets.redact(reason) + self.authentication_hint
    }
}

impl Mechanism {
    fn parse(
        properties: &Properties,
        token_source: Option<TokenSource>,
        secrets: &Arc<Secrets>,
    ) -> Result<Self, ConfigError> {
        let invalid = |reason, remedy| Err(ConfigError::invalid(MECHANISM, reason, remedy));
        match get_value(properties, MECHANISM).unwrap_or("GSSAPI").to_uppercase().as_str() {
            "PLAIN" => Credentials::parse(properties).map(Self::Plain),
            "SCRAM-SHA-256" => Credentials::parse(properties).map(Self::ScramSha256),
            "SCRAM-SHA-512" => Credentials::parse(properties).map(Self::ScramSha512),
            "OAUTHBEARER" => {
                let source = token_source.map_or_else(|| parse_token_source(properties), Ok)?;
                let extensions = source.get_extensions();
                let subject_claim = get_value(properties, "sasl.oauthbearer.sub.claim.name").unwrap_or("sub");
                let tokens = Box::new(TokenProvider::new(source, subject_claim, secrets.clone()));
                Ok(Self::OAuthBearer { tokens, extensions })
            }
            #[cfg(feature = "kerberos")]
            "GSSAPI" => KerberosConfig::parse(properties).map(Self::Gssapi),
            #[cfg(not(feature = "kerberos"))]
            "GSSAPI" => invalid(
                "it is GSSAPI, or is missing and so means GSSAPI, and this build has no Kerberos",
                "set another mechanism, or install cutover with `--features kerberos`",
            ),
            _ => invalid(
                "it names no mechanism that cutover supports",
                "use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER, AWS_MSK_IAM or GSSAPI",
            ),
        }
    }

    pub fn get_name(&self) -> &'static str {
        match self {
            Self::Plain(_) => "PLAIN",
            Self::ScramSha256(_) => "SCRAM-SHA-256",
            Self::ScramSha512(_) => "SCRAM-SHA-512",
            Self::OAuthBearer { .. } => "OAUTHBEARER",
            #[cfg(feature = "kerberos")]
            Self::Gssapi(_) => "GSSAPI",
        }
    }

    pub fn get_credentials(&self) -> Option<&Credentials> {
        match self {
            Self::Plain(credentials) | Self::ScramSha256(credentials) | Self::ScramSha512(credentials) => {
                Some(credentials)
            }
            _ => None,
        }
    }
}

impl Credentials {
    fn parse(properties: &Properties) -> Result<Self, ConfigError> {
        match (get_value(properties, "sasl.username"), get_value(properties, "sasl.password")) {
            (Some(username), Some(password)) => Ok(Self { username: username.into(), password: password.into() }),
            _ => Err(ConfigError::invalid(
                MECHANISM,
                "this mechanism needs a user name and a password",
                "set both in `sasl.jaas.config`, or as `sasl.username` and `sasl.password`",
            )),
        }
    }
}

fn parse_token_source(properties: &Properties) -> Result<TokenSource, ConfigError> {
    const METADATA_SERVICE: &str = "sasl.oauthbearer.metadata.authentication.type";
    if get_value(properties, METADATA_SERVICE).is_some_and(|service| service != "none") {
        let remedy = format!("replace it with `{TOKEN_COMMAND}`, a command that prints the token");
        Err(ConfigError::invalid(METADATA_SERVICE, "cutover does not query instance metadata services", remedy))
    } else if let Some(url) = get_value(properties, TOKEN_ENDPOINT) {
        OidcEndpoint::parse(url, properties).map(|endpoint| TokenSource::Oidc(Box::new(endpoint)))
    } else if parse_flag(properties, UNSECURED_JWT) == Some(true) {
        UnsecuredJwt::parse(properties).map(TokenSource::Unsecured)
    } else {
        Err(ConfigError::invalid(
            MECHANISM,
            "no OAUTHBEARER token source is configured, and cutover cannot run a Java callback handler",
            format!("add `{TOKEN_ENDPOINT}`, or `{TOKEN_COMMAND}` with a command that prints one"),
        ))
    }
}

pub(super) fn parse_value<T: FromStr>(properties: &Properties, key: &str) -> Result<Option<T>, ConfigError> {
    let invalid = |_| ConfigError::invalid(key, "it is not a non-negative integer", "correct it, or remove it");
    get_value(properties, key).map(str::parse).transpose().map_err(invalid)
}

/// In the spellings that librdkafka accepts.
pub(super) fn parse_flag(properties: &Properties, key: &str) -> Option<bool> {
    match get_value(properties, key)?.to_lowercase().as_str() {
        "true" | "t" | "1" => Some(true),
        "false" | "f" | "0" => Some(false),
        _ => None,
    }
}

/// Removes a listener name, and adds the default port.
fn normalize_address(server: &str) -> Arc<str> {
    let address = server.split_once("://").map_or(server, |(_, address)| address).trim_end_matches('/');
    match address {
        _ if address.parse::<Ipv6Addr>().is_ok() => format!("[{address}]:{DEFAULT_PORT}").into(),
        _ if address.ends_with(']') || !address.contains(':') => format!("{address}:{DEFAULT_PORT}").into(),
        _ if address.starts_with(':') => format!("localhost{address}").into(),
        _ => address.into(),
    }
}
