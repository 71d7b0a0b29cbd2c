//! Translates Java's TLS config to librdkafka's properties. Stores become PEM text in memory, so no key is ever written
//! to disk.

use std::path::{Path, PathBuf};

use openssl::x509::X509;

use super::properties::{self, Properties, take_value};
use super::store::{Store, StoreError};
use super::{ConfigError, tls_config};
use crate::format::quote_shell_word;

/// Started in any other way, OpenSSL frees itself at exit, and librdkafka's threads crash on it.
/// They use it for random numbers even without TLS.
pub(super) fn initialize_openssl() {
    openssl::init();
}

pub(super) fn translate_tls(properties: &mut Properties, directory: &Path) -> Result<(), ConfigError> {
    for key in ["ssl.ca.location", "ssl.certificate.location", "ssl.key.location"] {
        if let Some(path) = take_value(properties, key) {
            properties.insert(key.into(), resolve_path(&path, directory).to_string_lossy().into_owned());
        }
    }
    if let Some(roots) = read_trust_store(properties, directory)? {
        properties.insert("ssl.ca.pem".into(), roots);
    }
    translate_key_store(properties, directory)?;
    if let Some(algorithm) = properties.get_mut("ssl.endpoint.identification.algorithm")
        && algorithm.is_empty()
    {
        *algorithm = "none".into();
    }
    translate_cipher_suites(properties)
}

/// A vendored OpenSSL looks for root certificates where it was built, not where this system has them.
pub(super) fn find_system_roots(properties: &mut Properties) {
    for prefix in ["ssl", "https"].into_iter().filter(|_| cfg!(feature = "vendored")) {
        if !properties.contains_key(&format!("{prefix}.ca.pem")) {
            properties.entry(format!("{prefix}.ca.location")).or_insert("probe".into());
        }
    }
}

/// Java's trust store as PEM, if the config has one.
pub(super) fn read_trust_store(properties: &mut Properties, directory: &Path) -> Result<Option<String>, ConfigError> {
    let password = take_value(properties, "ssl.truststore.password");
    let inline = take_value(properties, "ssl.truststore.certificates");
    let Some(source) = Source::find(properties, "ssl.truststore", inline, directory)? else {
        return Ok(None);
    };
    let Store { mut trusted, chain, .. } = source.open(password.as_deref(), None)?;
    trusted.extend(chain.into_iter().next());
    if trusted.is_empty() {
        return Err(source.build_error("it holds no certificate", "import the brokers' CA into it"));
    }
    source.encode_pem(&trusted).map(Some)
}

pub(super) fn translate_key_store(properties: &mut Properties, directory: &Path) -> Result<(), ConfigError> {
    let password = take_value(properties, "ssl.keystore.password");
    let chain = take_value(properties, "ssl.keystore.certificate.chain").unwrap_or_default();
    let inline = take_value(properties, "ssl.keystore.key").map(|key| format!("{key}\n{chain}"));
    let Some(source) = Source::find(properties, "ssl.keystore", inline, directory)? else {
        return Ok(());
    };
    let key_password = take_value(properties, "ssl.key.password").or_else(|| password.clone());
    let store = source.open(password.as_deref(), Some(&key_password.unwrap_or_default()))?;
    let key = store.key.and_then(|key| key.private_key_to_pem_pkcs8().ok());
    let Some(key) = key.filter(|_| !store.chain.is_empty()) else {
        return Err(source.build_error(
            "it does not hold a private key with its certificate",
            "check that the key store and the trust store are not swapped",
        ));
    };
    properties.insert("ssl.key.pem".into(), properties::decode(&key));
    properties.insert("ssl.certificate.pem".into(), source.encode_pem(&store.chain)?);
    Ok(())
}

/// The name that a broker without mapping rules gives the client's certificate.
pub(super) fn read_subject(properties: &Properties) -> Option<String> {
    let pem = tls_config::read_pem(properties, "ssl.certificate").ok()??;
    let certificate = X509::from_pem(&pem).ok()?;
    let parts = certificate.subject_name().entries().map(|entry| {
        let value = String::from_utf8_lossy(entry.data().as_slice()).replace(',', r"\,");
        Some(format!("{}={value}", entry.object().nid().short_name().ok()?))
    });
    let mut parts = parts.collect::<Option<Vec<_>>>()?;
    parts.reverse();
    Some(parts.join(","))
}

/// Java lists suites by their standard names, and OpenSSL by its own.
fn translate_cipher_suites(properties: &mut Properties) -> Result<(), ConfigError> {
    const KEY: &str = "ssl.cipher.suites";
    let Some(list) = take_value(properties, KEY) else {
        return Ok(());
    };
    let names = list.split(',').map(str::trim).filter_map(|name| {
        if !name.starts_with("TLS_") {
            return Some(name);
        }
        // TLS 1.3 suites have no `_WITH_`, and librdkafka cannot choose among them.
        name.contains("_WITH_").then(|| openssl::ssl::cipher_name(name))
    });
    let names: Vec<&str> = names.collect();
    if names.contains(&"(NONE)") {
        return Err(ConfigError::invalid(KEY, "OpenSSL lacks one of these", "remove that suite"));
    }
    if !names.is_empty() {
        properties.insert(KEY.into(), names.join(":"));
    }
    Ok(())
}

/// Kafka's tools resolve a relative path against the working directory. A migration can resume from any directory, so
/// the properties file's directory is tried too.
fn resolve_path(path: &str, directory: &Path) -> PathBuf {
    let relative_to_config = directory.join(path);
    if !Path::new(path).exists() && relative_to_config.exists() { relative_to_config } else { path.into() }
}

/// A store's bytes, and where they came from.
struct Source {
    /// `ssl.keystore` or `ssl.truststore`.
    prefix: &'static str,
    path: Option<PathBuf>,
    bytes: Vec<u8>,
}

impl Source {
    fn find(
        properties: &mut Properties,
        prefix: &'static str,
        inline: Option<String>,
        directory: &Path,
    ) -> Result<Option<Self>, ConfigError> {
        let (type_key, location_key) = (format!("{prefix}.type"), format!("{prefix}.location"));
        let kind = take_value(properties, &type_key).unwrap_or_default().to_uppercase();
        if !["", "JKS", "PKCS12", "PEM", "JCEKS"].contains(&kind.as_str()) {
            let reason = "only JKS, PKCS12 and PEM stores can be read";
            return Err(ConfigError::invalid(&type_key, reason, "export the store as PKCS12"));
        }
        let path = take_value(properties, &location_key).map(|path| resolve_path(&path, directory));
        let bytes = match (&path, inline) {
            (None, None) => return Ok(None),
            (Some(path), None) => properties::read_bytes(path)?,
            (None, Some(pem)) => pem.into_bytes(),
            (Some(_), Some(_)) => {
                let reason = "the store is also given as PEM text";
                return Err(ConfigError::invalid(&location_key, reason, "keep one of the two"));
            }
        };
        Ok(Some(Self { prefix, path, bytes }))
    }

    fn open(&self, password: Option<&str>, key_password: Option<&str>) -> Result<Store, ConfigError> {
        Store::read(&self.bytes, password, key_password).map_err(|error| match error {
            StoreError::StorePassword => {
                self.build_error("the password is wrong or missing", &format!("check `{}.password`", self.prefix))
            }
            StoreError::KeyPassword => {
                self.build_error("the key's password is wrong or missing", "check `ssl.key.password`")
            }
            StoreError::Corrupt => self.build_error(
                "it is not a JKS, PKCS12 or PEM store, or it is corrupt",
                "check that it was copied completely",
            ),
            StoreError::Unsupported => {
                let path = self.path.clone().unwrap_or_default();
                let convert = format!(
                    "convert it with Java 17 or later: keytool -importkeystore -srckeystore {} \
                     -destkeystore converted.p12 -deststoretype PKCS12",
                    quote_shell_word(&path.to_string_lossy())
                );
                self.build_error("OpenSSL cannot read its format or cipher", &convert)
            }
        })
    }

    fn encode_pem(&self, certificates: &[X509]) -> Result<String, ConfigError> {
        let encoded = certificates.iter().map(|certificate| certificate.to_pem());
        let encoded = encoded.collect::<Result<Vec<_>, _>>();
        let encoded = encoded.map_err(|_| self.build_error("a certificate is corrupt", "replace it"))?;
        Ok(properties::decode(&encoded.concat()))
    }

    fn build_error(&self, reason: &str, remedy: &str) -> ConfigError {
        match &self.path {
            Some(path) => ConfigError::unreadable(path, reason, remedy),
            None => ConfigError::invalid(&format!("{}.*", self.prefix), reason, remedy),
        }
    }
}
