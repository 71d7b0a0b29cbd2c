//! Merges the properties file and the `-X` options into one set of properties.

use std::path::Path;

use super::jaas::{self, Jaas};
use super::placeholders::Placeholders;
use super::properties::{self, Entry, Properties, take_value};
use super::{ConfigError, connection, names};

/// Kafka's tools ignore unknown keys, so files hold serializers, Schema Registry credentials and the like. An `-X` is
/// meant for this tool, so its key must be known.
pub(super) fn merge_sources(file: Option<&Path>, overrides: &[(String, String)]) -> Result<Properties, ConfigError> {
    let mut properties = file.map(read_known_properties).transpose()?.unwrap_or_default();
    for (key, value) in overrides {
        let key = names::canonicalize_key(key);
        if !names::is_known(&key) {
            let remedy = match names::find_intended_key(&key) {
                Some(name) => format!("did you mean `{name}`?"),
                None => "use a name from librdkafka's CONFIGURATION.md".into(),
            };
            // Whatever follows a space or colon is a value that lost its `=`.
            let name = key.split([' ', ':']).next().unwrap_or_default();
            return Err(ConfigError::invalid(name, "there is no such property", remedy));
        }
        properties.insert(key, value.trim().to_owned());
    }
    Ok(properties)
}

fn read_known_properties(path: &Path) -> Result<Properties, ConfigError> {
    let mut known = Properties::new();
    let entries = properties::read(path)?;
    let is_empty = entries.is_empty();
    for Entry { line, key, value } in entries {
        let key = names::canonicalize_key(&key);
        if names::is_known(&key) {
            known.insert(key, value);
        } else if let Some(name) = names::find_intended_key(&key) {
            let reason = format!("line {line} has no such property as `{key}`");
            return Err(ConfigError::unreadable(path, reason, format!("did you mean `{name}`?")));
        }
    }
    if known.is_empty() && !is_empty {
        let remedy = "provide a properties file, with one `key=value` on each line";
        return Err(ConfigError::unreadable(path, "it holds no client property", remedy));
    }
    // Java's maximum disables the poll timeout. librdkafka's maximum is one day.
    if let Some(interval) = known.get_mut("max.poll.interval.ms") {
        *interval = interval.parse().map_or(interval.clone(), |ms: u64| ms.min(86_400_000).to_string());
    }
    known.retain(|key, value| !names::is_java_only(key, value));
    Ok(known)
}

/// Replaces placeholders, and takes the JAAS line out.
pub(super) fn expand_placeholders(properties: &mut Properties) -> Result<Option<Jaas>, ConfigError> {
    let placeholders = Placeholders::from_properties(properties);
    properties.retain(|key, _| !key.starts_with("config.providers"));
    let line = take_value(properties, jaas::KEY);
    // The token command's `${NAME:-default}` is for its shell.
    for (key, value) in properties.iter_mut().filter(|(key, _)| *key != connection::TOKEN_COMMAND) {
        *value = placeholders.expand(key, value)?;
    }
    let Some(line) = line else {
        return Ok(None);
    };
    if line.starts_with("${") {
        return jaas::parse(&placeholders.expand(jaas::KEY, &line)?).map(Some);
    }
    // Parsed first, so that a quote in a password from the environment stays in the password.
    let mut jaas = jaas::parse(&line)?;
    for value in jaas.options.values_mut() {
        *value = placeholders.expand(jaas::KEY, value)?;
    }
    Ok(Some(jaas))
}
