//! Keeps the Kerberos ticket cache current, with the same command and interval as librdkafka.

use std::path::Path;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::ConfigError;
use super::command::run_command;
use super::connection::parse_value;
use super::properties::{Properties, get_value};
use crate::format::quote_shell_word;

const DEFAULT_RELOGIN_INTERVAL_MS: u64 = 60_000;

pub(in crate::kafka) struct KerberosConfig {
    pub service_name: String,
    /// `None` if the user maintains the ticket cache.
    kinit_command: Option<String>,
    relogin_interval: Duration,
    last_kinit: Mutex<Option<Instant>>,
}

impl KerberosConfig {
    pub(super) fn parse(properties: &Properties) -> Result<Self, ConfigError> {
        let get = |name| get_value(properties, &format!("sasl.kerberos.{name}"));
        let interval_ms = parse_value(properties, "sasl.kerberos.min.time.before.relogin")?;
        let expand = |command: &str| {
            properties.iter().fold(command.to_owned(), |text, (key, value)| text.replace(&format!("%{{{key}}}"), value))
        };
        let principal = quote_shell_word(get("principal").unwrap_or("kafkaclient"));
        let from_keytab = get("keytab").map(|keytab| format!("kinit -t {} -k {principal}", quote_shell_word(keytab)));
        Ok(Self {
            service_name: get("service.name").unwrap_or("kafka").into(),
            kinit_command: get("kinit.cmd").map(expand).or(from_keytab).filter(|_| interval_ms != Some(0)),
            relogin_interval: Duration::from_millis(interval_ms.unwrap_or(DEFAULT_RELOGIN_INTERVAL_MS)),
            last_kinit: Mutex::default(),
        })
    }

    /// Blocks.
    pub fn refresh_ticket(&self) -> Result<(), String> {
        let mut last_kinit = self.last_kinit.lock();
        if let Some(command) = &self.kinit_command
            && last_kinit.is_none_or(|time| time.elapsed() >= self.relogin_interval)
        {
            run_command(command, Path::new(".")).map_err(|reason| format!("the kinit command {reason}"))?;
            *last_kinit = Some(Instant::now());
        }
        Ok(())
    }
}
