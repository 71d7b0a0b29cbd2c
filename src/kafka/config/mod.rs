//! The client config, from which every Kafka client is built.

mod assertion;
mod authentication;
mod aws;
mod command;
mod connection;
mod error;
mod http_agent;
mod jaas;
mod jks;
#[cfg(feature = "kerberos")]
mod kerberos;
mod names;
mod oidc;
#[cfg(test)]
mod oidc_tests;
mod placeholders;
mod properties;
mod secrets;
mod sources;
mod store;
#[cfg(test)]
mod tests;
mod tls;
mod tls_config;
mod token;
mod unsecured_jwt;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub(super) use connection::{ConnectionConfig, Mechanism};
use error::ConfigError;
#[cfg(feature = "kerberos")]
pub(super) use kerberos::KerberosConfig;
use parking_lot::Mutex;
use properties::{Properties, take_value};
use rdkafka::ClientConfig as LibrdkafkaConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use secrets::Secrets;
pub(super) use tls_config::TlsConfig;
use token::Token;

use super::wire::Client;
use super::{Code, Context, Error};
use crate::error::{CommandError, ErrorCode};
use crate::format::quote_shell_word;

/// Holds secrets, and so has no `Debug`.
#[derive(Clone)]
pub struct ClientConfig {
    /// In librdkafka's keys.
    properties: Arc<Properties>,
    secrets: Arc<Secrets>,
    /// An error only for a library user's properties, which are not validated before the first connection.
    connection: Result<Arc<ConnectionConfig>, Error>,
    declared_principal: Option<String>,
    uses_aws_iam: bool,
    /// The `--command-config` with which Kafka's tools authenticate identically: the file, or else a placeholder name.
    java_file: Option<PathBuf>,
    connection_flags: Arc<str>,
    log: Option<fn(&str)>,
    /// The shortest round trip that any client with this config has measured.
    min_round_trip: Arc<Mutex<Option<Duration>>>,
    wire_client: Client,
}

impl ClientConfig {
    /// From librdkafka properties, as a library user gives them.
    pub fn new(pairs: impl IntoIterator<Item = (String, String)>) -> Self {
        tls::initialize_openssl();
        let pairs = pairs.into_iter().map(|(key, value)| (names::canonicalize_key(&key), value));
        let mut properties = pairs.collect();
        let secrets = Arc::new(Secrets::from_properties(&properties));
        let uses_aws_iam = authentication::selects_aws_iam(&properties);
        let token_source = if uses_aws_iam { authentication::translate_aws_iam(&mut properties) } else { Ok(None) };
        let connection = token_source.and_then(|source| ConnectionConfig::parse(&properties, source, secrets.clone()));
        Self { uses_aws_iam, ..Self::from_parts(properties, secrets, connection) }
    }

    /// A plaintext config whose connections `network` opens.
    #[cfg(feature = "fault-points")]
    pub fn with_network(bootstrap_servers: &str, network: Arc<dyn super::wire::Network>) -> Self {
        let properties = Properties::from_iter([("bootstrap.servers".into(), bootstrap_servers.into())]);
        let secrets = Arc::new(Secrets::from_properties(&properties));
        let connection = ConnectionConfig::parse(&properties, None, secrets.clone());
        let wire_client = Client::with_network(bootstrap_servers.split(',').map(Arc::from).collect(), Ok(network));
        Self { wire_client, ..Self::from_parts(properties, secrets, connection) }
    }

    fn from_parts(
        mut properties: Properties,
        secrets: Arc<Secrets>,
        connection: Result<ConnectionConfig, ConfigError>,
    ) -> Self {
        tls::find_system_roots(&mut properties);
        let connection = connection.map(Arc::new).map_err(|error| Error::new(Code::InvalidArgument, error.to_string()));
        Self {
            properties: Arc::new(properties),
            secrets,
            wire_client: Client::new(connection.clone()),
            connection,
            declared_principal: None,
            uses_aws_iam: false,
            java_file: None,
            connection_flags: Arc::default(),
            log: None,
            min_round_trip: Arc::default(),
        }
    }

    /// The command line's config: `bootstrap` overrides `overrides`, which override `file`.
    pub fn load(
        bootstrap: Option<&str>,
        file: Option<&Path>,
        overrides: &[(String, String)],
    ) -> Result<Self, CommandError> {
        tls::initialize_openssl();
        let mut properties = sources::merge_sources(file, overrides)?;
        let java_file = match names::is_usable_by_java(&properties, overrides) {
            true => file.map(Path::to_owned),
            false => Some("JAVA_CLIENT.properties".into()),
        };
        properties.extend(bootstrap.map(|servers| ("bootstrap.servers".into(), servers.into())));
        let directory = file.and_then(Path::parent).unwrap_or(Path::new("."));
        let client_config = Self { java_file, ..Self::translate(properties, directory)? };
        if client_config.bootstrap_servers().trim().is_empty() {
            return Err(CommandError::usage(ErrorCode::NoBroker, "no broker address was given")
                .with_next("pass `-b HOST:PORT`, or set `bootstrap_server` under [cluster] in the plan"));
        }
        if let Some(Err(reason)) = client_config.get_token() {
            return Err(CommandError::failed(ErrorCode::Login, format!("cannot get a token: {reason}"))
                .with_next("fix the token source, then run the same command again"));
        }
        Ok(client_config)
    }

    fn translate(mut properties: Properties, directory: &Path) -> Result<Self, ConfigError> {
        properties.retain(|key, _| !names::is_overridden(key));
        let jaas = sources::expand_placeholders(&mut properties)?;
        // Store passwords and unused credentials are dropped here, but must still be redacted: hooks inherit the
        // environment that holds them.
        let mut original_properties = properties.clone();
        original_properties.extend(jaas.iter().flat_map(|jaas| jaas.options.clone()));
        if let Some(servers) = properties.get_mut("bootstrap.servers") {
            // Java ignores a listener name, and librdkafka rejects the whole list.
            *servers = Vec::from_iter(servers.split(',').map(|one| one.rsplit("://").next().unwrap_or(one))).join(",");
        }
        let protocol = take_value(&mut properties, "security.protocol").unwrap_or("plaintext".into());
        let protocol = protocol.to_lowercase();
        // Like Kafka's tools, ignore the SSL and SASL properties that the protocol does not use.
        properties.retain(|key, _| {
            (protocol.starts_with("sasl") || !key.starts_with("sasl."))
                && (protocol.ends_with("ssl") || !key.starts_with("ssl."))
        });
        tls::translate_tls(&mut properties, directory)?;
        let uses_aws_iam = authentication::selects_aws_iam(&properties);
        let token_source = match protocol.starts_with("sasl") {
            true => authentication::translate_sasl(&mut properties, jaas, directory)?,
            false => None,
        };
        properties.insert("security.protocol".into(), protocol);
        let declared_principal = take_value(&mut properties, "cutover.principal");
        if properties.values().any(|value| value.contains('\0')) {
            return Err(ConfigError::invalid("*", "a value contains a NUL character", "remove it"));
        }
        let secrets = Arc::new(Secrets::from_properties(&properties));
        secrets.add_by_name(&original_properties);
        let mut connection = ConnectionConfig::parse(&properties, token_source, secrets.clone())?;
        connection.authentication_hint =
            authentication::select_hint(&original_properties, &properties, connection.shares_tokens_with_librdkafka());
        let client_config =
            Self { declared_principal, uses_aws_iam, ..Self::from_parts(properties, secrets, Ok(connection)) };
        match client_config.member_config().create_native_config() {
            Ok(_) => Ok(client_config),
            Err(KafkaError::ClientConfig(_, reason, key, _)) => {
                Err(ConfigError::invalid(&key, client_config.redact_secrets(&reason), "correct it, or remove it"))
            }
            Err(error) => Err(ConfigError::invalid("*", Error::from(error).reason, "correct it, or remove it")),
        }
    }

    /// Sends `log` the lines that librdkafka's `debug` property enables, with secrets redacted.
    pub fn with_logger(mut self, log: fn(&str)) -> Self {
        self.log = self.properties.contains_key("debug").then_some(log);
        self
    }

    /// `flags` are those of the command line that made these, each after a space.
    pub fn with_connection_flags(self, flags: &str) -> Self {
        Self { connection_flags: flags.into(), ..self }
    }

    /// The arguments with which another `cutover` command reaches this plan on the same cluster.
    pub fn format_plan_arguments(&self, plan: &Path) -> String {
        quote_shell_word(&plan.to_string_lossy()) + &self.connection_flags
    }

    pub fn bootstrap_servers(&self) -> &str {
        self.get("bootstrap.servers").unwrap_or_default()
    }

    /// Zero until a broker has answered.
    pub fn min_round_trip(&self) -> Duration {
        self.min_round_trip.lock().unwrap_or_default()
    }

    /// The mean time to open a connection, including authentication, backoff and throttling. Zero before the first.
    pub fn connection_setup_time(&self) -> Duration {
        self.connection.as_ref().map_or(Duration::ZERO, |connection| connection.get_mean_setup_time())
    }

    /// Whether the principal is an AWS IAM identity, to which Amazon MSK applies no Kafka ACL.
    pub fn uses_aws_iam(&self) -> bool {
        self.uses_aws_iam
    }

    pub(super) fn record_round_trip(&self, time: Duration) {
        let mut minimum = self.min_round_trip.lock();
        *minimum = Some(minimum.map_or(time, |minimum| minimum.min(time)));
    }

    /// The options with which Kafka's own tools reach the same cluster, quoted for a shell.
    pub fn format_kafka_tool_flags(&self) -> String {
        self.format_tool_flags(self.java_file.as_deref())
    }

    /// The same, for what this principal may not do.
    pub fn format_admin_tool_flags(&self) -> String {
        self.format_tool_flags(Some(Path::new("ADMIN.properties")))
    }

    fn format_tool_flags(&self, file: Option<&Path>) -> String {
        let file = file.map(|path| format!(" --command-config {}", quote_shell_word(&path.to_string_lossy())));
        format!("--bootstrap-server {}{}", quote_shell_word(self.bootstrap_servers()), String::from_iter(file))
    }

    /// The tool's principal, if brokers use the default principal mapping. No Kafka API returns it, so
    /// `cutover.principal` takes precedence.
    pub fn detect_principal_name(&self) -> Option<String> {
        if self.declared_principal.is_some() {
            return self.declared_principal.clone();
        }
        let name = match self.get("sasl.mechanism") {
            None => tls::read_subject(&self.properties).unwrap_or("ANONYMOUS".into()),
            Some("OAUTHBEARER") => self.get_token()?.ok()?.subject?,
            Some("GSSAPI") => self.get("sasl.kerberos.principal")?.split(['/', '@']).next()?.into(),
            Some(_) => self.get("sasl.username")?.into(),
        };
        Some(format!("User:{name}"))
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(String::as_str)
    }

    /// For a client that joins an application's consumer group.
    pub(super) fn member_config(&self) -> LibrdkafkaConfig {
        let mut config = LibrdkafkaConfig::new();
        config.set("client.id", "cutover").set("socket.nagle.disable", "true");
        // Half of this passes between a client's first connection and its second. Amazon MSK's smallest brokers
        // accept four IAM connections per second.
        config.set("reconnect.backoff.ms", if self.uses_aws_iam { "250" } else { "20" });
        let is_needed = |key: &str| !(self.shares_tokens() && names::configures_token_source(key));
        config.extend(Properties::clone(&self.properties).into_iter().filter(|(key, _)| is_needed(key)));
        // A subscription must not create a topic that `finish` has deleted.
        config.set("allow.auto.create.topics", "false");
        config.set_log_level(if self.log.is_some() { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Info });
        config
    }

    /// The client that all clones of this config share.
    pub fn wire_client(&self) -> Client {
        self.wire_client.clone()
    }

    pub(super) fn context(&self) -> Context {
        Context::new(self.clone())
    }

    /// `None` unless the mechanism is OAUTHBEARER. Blocks while it refreshes the token.
    pub(super) fn get_token(&self) -> Option<Result<Token, String>> {
        Some(self.connection.as_ref().ok()?.get_token_provider()?.get_token())
    }

    /// Whether the rdkafka clients take their tokens from `get_token`.
    pub(super) fn shares_tokens(&self) -> bool {
        self.connection.as_ref().is_ok_and(|connection| connection.shares_tokens_with_librdkafka())
    }

    pub(super) fn get_authentication_hint(&self) -> &'static str {
        self.connection.as_ref().map_or("", |connection| connection.authentication_hint)
    }

    pub fn redact_secrets(&self, text: &str) -> String {
        self.secrets.redact(text)
    }

    pub(super) fn log(&self, facility: &str, message: &str) {
        if let Some(log) = self.log {
            log(&self.redact_secrets(&format!("{facility} {message}")));
        }
    }
}
