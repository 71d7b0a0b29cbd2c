//! Key and trust stores, read into memory. The format is detected from the content, since keytool has written PKCS#12
//! into files named `.jks` from Java 9 on.

use openssl::error::ErrorStack;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::provider::Provider;
use openssl::x509::X509;

use super::{jks, properties};

const JCEKS_MAGIC: [u8; 4] = [0xCE; 4];

#[derive(Default)]
pub(super) struct Store {
    pub key: Option<PKey<Private>>,
    /// The key's own certificate, then its issuers.
    pub chain: Vec<X509>,
    /// Certificates that belong to no key.
    pub trusted: Vec<X509>,
}

#[derive(Debug, PartialEq)]
pub(super) enum StoreError {
    StorePassword,
    KeyPassword,
    /// A format or cipher that keytool can convert.
    Unsupported,
    Corrupt,
}

impl Store {
    /// The private key is read only if there is a `key_password`, which may be empty.
    pub fn read(bytes: &[u8], password: Option<&str>, key_password: Option<&str>) -> Result<Self, StoreError> {
        if bytes.starts_with(&jks::MAGIC) {
            jks::read(bytes, password, key_password)
        } else if bytes.starts_with(&JCEKS_MAGIC) {
            Err(StoreError::Unsupported)
        } else if let Ok(archive) = Pkcs12::from_der(bytes) {
            from_pkcs12(&archive, password.unwrap_or_default())
        } else {
            from_pem(&properties::decode(bytes), key_password)
        }
    }
}

fn from_pkcs12(archive: &Pkcs12, password: &str) -> Result<Store, StoreError> {
    // Java 8 encrypts certificates with RC2, which OpenSSL 3 keeps in its legacy
    // provider. That is unloaded again here, before any connection is made.
    let _legacy = Provider::try_load(None, "legacy", true);
    let parsed = archive.parse2(password).map_err(|errors| {
        if has_reason(&errors, "mac verify failure") { StoreError::StorePassword } else { StoreError::Unsupported }
    })?;
    let others: Vec<X509> = parsed.ca.into_iter().flatten().collect();
    let mut chain = Vec::from_iter(parsed.cert);
    while let Some(issuer) = chain.last().and_then(|last| {
        let is_issuer = |other: &&X509| other.issued(last).as_raw() == 0 && !chain.contains(other);
        others.iter().find(is_issuer)
    }) {
        chain.push(issuer.clone());
    }
    Ok(Store { key: parsed.pkey, chain, trusted: others })
}

fn has_reason(errors: &ErrorStack, reason: &str) -> bool {
    errors.errors().iter().any(|error| error.reason() == Some(reason))
}

fn from_pem(text: &str, key_password: Option<&str>) -> Result<Store, StoreError> {
    let pem = restore_line_breaks(text);
    let certificates = X509::stack_from_pem(pem.as_bytes()).map_err(|_| StoreError::Corrupt)?;
    match key_password {
        Some(password) if pem.contains("PRIVATE KEY-----") => {
            let key = PKey::private_key_from_pem_passphrase(pem.as_bytes(), password.as_bytes());
            let error = if pem.contains("ENCRYPTED") { StoreError::KeyPassword } else { StoreError::Corrupt };
            Ok(Store { key: Some(key.map_err(|_| error)?), chain: certificates, trusted: Vec::new() })
        }
        _ if certificates.is_empty() => Err(StoreError::Corrupt),
        _ => Ok(Store { trusted: certificates, ..Store::default() }),
    }
}

/// PEM inside a properties file has lost its line breaks, which OpenSSL needs.
fn restore_line_breaks(text: &str) -> String {
    let mut pem = String::new();
    for part in text.split("-----") {
        if part.starts_with("BEGIN ") || part.starts_with("END ") {
            pem.extend(["-----", part, "-----\n"]);
        } else if part.contains("Proc-Type:") {
            pem.extend([part.trim(), "\n"]);
        } else {
            let base64: Vec<char> = part.chars().filter(|c| !c.is_whitespace()).collect();
            pem.extend(base64.chunks(64).flat_map(|line| line.iter().chain(&['\n'])));
        }
    }
    pem
}
