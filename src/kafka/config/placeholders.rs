//! Kafka's config providers: `${env:NAME}`, `${file:PATH:KEY}` and `${dir:PATH:FILE}`.

use std::collections::BTreeMap;
use std::path::Path;

use super::ConfigError;
use super::properties::{self, Properties};

#[derive(Clone, Copy)]
enum Provider {
    Environment,
    File,
    Directory,
    /// A Java plug-in, such as a vault's.
    Other,
}

/// The providers by the names that placeholders give them.
pub(super) struct Placeholders(BTreeMap<String, Provider>);

impl Placeholders {
    /// The three usual names work undeclared; `config.providers` can add others.
    pub fn from_properties(properties: &Properties) -> Self {
        let defaults = [("env", Provider::Environment), ("file", Provider::File), ("dir", Provider::Directory)];
        let declared = properties.iter().filter_map(|(key, class)| {
            let name = key.strip_prefix("config.providers.")?.strip_suffix(".class")?;
            let provider = match class.rsplit('.').next()? {
                "EnvVarConfigProvider" => Provider::Environment,
                "FileConfigProvider" => Provider::File,
                "DirectoryConfigProvider" => Provider::Directory,
                _ => Provider::Other,
            };
            Some((name, provider))
        });
        let all = defaults.into_iter().chain(declared);
        Self(all.map(|(name, provider)| (name.to_owned(), provider)).collect())
    }

    /// Fills in `value`. As in Kafka, `${...}` that names no provider is plain
    /// text, and what a provider returns is not searched again.
    pub fn expand(&self, key: &str, value: &str) -> Result<String, ConfigError> {
        let mut segments = value.split("${");
        let mut expanded = segments.next().unwrap_or_default().to_owned();
        for segment in segments {
            let placeholder = segment.split_once('}').and_then(|(inside, rest)| {
                let (name, reference) = inside.split_once(':')?;
                Some((*self.0.get(&name.to_lowercase())?, reference, rest))
            });
            match placeholder {
                Some((provider, reference, rest)) => {
                    expanded.extend([&provider.resolve_reference(key, reference)?, rest]);
                }
                None => expanded.extend(["${", segment]),
            }
        }
        Ok(expanded)
    }
}

impl Provider {
    fn resolve_reference(self, key: &str, reference: &str) -> Result<String, ConfigError> {
        if reference.contains(":-") {
            return Err(ConfigError::invalid(
                key,
                "a placeholder cannot have a default",
                "remove `:-` and the default",
            ));
        }
        let (path, name) = reference.split_once(':').unwrap_or(("", reference));
        match self {
            // A Kubernetes secret that was made from a file keeps that file's last newline.
            Self::Environment => {
                std::env::var(name).map(|value| value.trim_end_matches(['\r', '\n']).into()).map_err(|_| {
                    let reason = format!("the environment variable {name} is not set");
                    ConfigError::invalid(key, reason, "export it")
                })
            }
            Self::File => properties::read(Path::new(path))?
                .into_iter()
                .rfind(|entry| entry.key == name)
                .map(|entry| entry.value)
                .ok_or_else(|| ConfigError::invalid(key, format!("{path} has no `{name}`"), "add it there")),
            Self::Directory => {
                let bytes = properties::read_bytes(&Path::new(path).join(name))?;
                Ok(properties::decode(&bytes).trim().to_owned())
            }
            Self::Other => Err(ConfigError::invalid(
                key,
                "its config provider is a Java plug-in, which cutover cannot run",
                "put the value in the environment and write ${env:NAME}",
            )),
        }
    }
}
