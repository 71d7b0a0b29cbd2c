//! The OpenSSL context of the wire client, from the same properties that librdkafka gets.

use std::net::IpAddr;
use std::path::Path;

use openssl::error::ErrorStack;
use openssl::provider::Provider;
use openssl::ssl::{Ssl, SslContext, SslContextBuilder, SslFiletype, SslMethod, SslMode, SslVerifyMode, SslVersion};
use openssl::x509::X509;
use openssl::x509::store::X509Lookup;
use openssl::x509::verify::{X509CheckFlags, X509VerifyFlags};

use super::connection::parse_flag;
use super::properties::{self, Properties, get_value};
use super::{ConfigError, tls};

pub(in crate::kafka) struct TlsConfig {
    context: SslContext,
    verifies_hostname: bool,
}

type Setter = fn(&mut SslContextBuilder, &str) -> Result<(), ErrorStack>;

const SETTERS: [(&str, Setter); 5] = [
    ("ssl.providers", |_, names| {
        // Dropping a provider would unload it.
        names.split(',').try_for_each(|name| Provider::load(None, name.trim()).map(std::mem::forget))
    }),
    ("ssl.cipher.suites", SslContextBuilder::set_cipher_list),
    ("ssl.curves.list", SslContextBuilder::set_groups_list),
    ("ssl.sigalgs.list", SslContextBuilder::set_sigalgs_list),
    ("ssl.crl.location", |builder, path| {
        builder.cert_store_mut().add_lookup(X509Lookup::file())?.load_crl_file(path, SslFiletype::PEM)?;
        builder.cert_store_mut().set_flags(X509VerifyFlags::CRL_CHECK)
    }),
];

impl TlsConfig {
    pub(super) fn parse(properties: &Properties) -> Result<Self, ConfigError> {
        let mut builder = create_builder().map_err(to_config_error("security.protocol"))?;
        for (key, set) in SETTERS {
            if let Some(value) = get_value(properties, key) {
                set(&mut builder, value).map_err(to_config_error(key))?;
            }
        }
        let added = match read_ca_certificates(properties, "ssl")? {
            Some(roots) => roots.into_iter().try_for_each(|root| builder.cert_store_mut().add_cert(root)),
            None => add_system_roots(&mut builder),
        };
        added.map_err(to_config_error("ssl.ca.location"))?;
        add_identity(&mut builder, properties)?;
        if parse_flag(properties, "enable.ssl.certificate.verification") == Some(false) {
            builder.set_verify(SslVerifyMode::NONE);
        }
        let algorithm = get_value(properties, "ssl.endpoint.identification.algorithm");
        let verifies_hostname = !algorithm.is_some_and(|algorithm| algorithm.eq_ignore_ascii_case("none"));
        Ok(Self { context: builder.build(), verifies_hostname })
    }

    pub fn create_session(&self, host: &str) -> Result<Ssl, ErrorStack> {
        let (mut ssl, ip_address) = (Ssl::new(&self.context)?, host.parse::<IpAddr>().ok());
        let host = host.trim_end_matches('.');
        if ip_address.is_none() {
            ssl.set_hostname(host)?;
        }
        if self.verifies_hostname {
            ssl.param_mut().set_hostflags(X509CheckFlags::NO_PARTIAL_WILDCARDS);
            match ip_address {
                Some(ip_address) => ssl.param_mut().set_ip(ip_address)?,
                None => ssl.param_mut().set_host(host)?,
            }
        }
        Ok(ssl)
    }
}

/// `SslConnector` would always load the system's roots, which a trust store must replace.
fn create_builder() -> Result<SslContextBuilder, ErrorStack> {
    let mut builder = SslContext::builder(SslMethod::tls_client())?;
    builder.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    builder.set_mode(SslMode::AUTO_RETRY | SslMode::ACCEPT_MOVING_WRITE_BUFFER | SslMode::ENABLE_PARTIAL_WRITE);
    builder.set_read_ahead(true);
    builder.set_verify(SslVerifyMode::PEER);
    Ok(builder)
}

fn add_system_roots(builder: &mut SslContextBuilder) -> Result<(), ErrorStack> {
    builder.set_default_verify_paths()?;
    // A vendored OpenSSL has default paths that do not exist on this system.
    match cfg!(feature = "vendored").then(openssl_probe::probe).and_then(|found| found.cert_file) {
        Some(file) => builder.set_ca_file(file),
        None => Ok(()),
    }
}

/// Reads `PREFIX.ca.pem` and `PREFIX.ca.location`, which is a file or a directory. `None` selects the system's roots.
pub(super) fn read_ca_certificates(properties: &Properties, prefix: &str) -> Result<Option<Vec<X509>>, ConfigError> {
    let (pem_key, location_key) = (format!("{prefix}.ca.pem"), format!("{prefix}.ca.location"));
    let mut pems = Vec::from_iter(get_value(properties, &pem_key).map(|pem| pem.as_bytes().to_vec()));
    let location = get_value(properties, &location_key).filter(|location| *location != "probe").map(Path::new);
    match location.map(|path| (path, path.read_dir())) {
        None if pems.is_empty() => return Ok(None),
        None => {}
        Some((_, Ok(entries))) => {
            pems.extend(entries.flatten().filter_map(|entry| properties::read_bytes(&entry.path()).ok()));
        }
        Some((path, Err(_))) => pems.push(properties::read_bytes(path)?),
    }
    let certificates = Vec::from_iter(pems.iter().filter_map(|pem| X509::stack_from_pem(pem).ok()).flatten());
    if certificates.is_empty() {
        let key = if location.is_some() { location_key } else { pem_key };
        return Err(ConfigError::invalid(&key, "it holds no PEM certificate", "provide the CA's certificate as PEM"));
    }
    Ok(Some(certificates))
}

fn add_identity(builder: &mut SslContextBuilder, properties: &Properties) -> Result<(), ConfigError> {
    // A library user's `ssl.keystore.location` has not been translated yet.
    let mut properties = properties.clone();
    tls::translate_key_store(&mut properties, Path::new("."))?;
    let (chain, key) = match (read_pem(&properties, "ssl.certificate")?, read_pem(&properties, "ssl.key")?) {
        (None, None) => return Ok(()),
        (Some(chain), Some(key)) => (chain, key),
        _ => {
            let remedy = "set both `ssl.certificate.location` and `ssl.key.location`";
            return Err(ConfigError::invalid("ssl.key.location", "a client certificate needs its key", remedy));
        }
    };
    let password = get_value(&properties, "ssl.key.password").unwrap_or_default();
    let key = openssl::pkey::PKey::private_key_from_pem_passphrase(&key, password.as_bytes()).map_err(|_| {
        let reason = "it is not a PEM private key, or its password is wrong or missing";
        ConfigError::invalid("ssl.key.location", reason, "check the key and `ssl.key.password`")
    })?;
    let mut set_identity = || {
        let mut chain = X509::stack_from_pem(&chain)?.into_iter();
        chain.next().map_or(Ok(()), |leaf| builder.set_certificate(&leaf))?;
        chain.try_for_each(|issuer| builder.add_extra_chain_cert(issuer))?;
        builder.set_private_key(&key)?;
        builder.check_private_key()
    };
    set_identity().map_err(to_config_error("ssl.certificate.location"))
}

/// Reads `PREFIX.pem`, or else the file `PREFIX.location`.
pub(super) fn read_pem(properties: &Properties, prefix: &str) -> Result<Option<Vec<u8>>, ConfigError> {
    match get_value(properties, &format!("{prefix}.pem")) {
        Some(pem) => Ok(Some(pem.into())),
        None => {
            let path = get_value(properties, &format!("{prefix}.location"));
            path.map(|path| properties::read_bytes(path.as_ref())).transpose()
        }
    }
}

fn to_config_error(key: &'static str) -> impl Fn(ErrorStack) -> ConfigError {
    move |errors| {
        let reason = errors.errors().first().and_then(|error| error.reason()).unwrap_or("it is invalid");
        ConfigError::invalid(key, format!("OpenSSL rejects it: {reason}"), "correct it, or remove it")
    }
}
