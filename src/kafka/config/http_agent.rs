//! The HTTP client for the services that issue tokens and credentials.

use std::time::Duration;

use ureq::Agent;
use ureq::tls::{Certificate, RootCerts, TlsConfig, TlsProvider};

use super::ConfigError;
use super::properties::Properties;
use super::tls_config::read_ca_certificates;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
pub(super) const MAX_RESPONSE_SIZE: u64 = 1 << 20;

/// Trusts the `https.ca.*` certificates of `properties`, or else the system's roots.
pub(super) fn create_agent(properties: &Properties) -> Result<Agent, ConfigError> {
    let roots = read_ca_certificates(properties, "https")?.map_or(RootCerts::PlatformVerifier, |roots| {
        let encoded = roots.iter().filter_map(|root| root.to_der().ok());
        RootCerts::new_with_certs(&Vec::from_iter(encoded.map(|der| Certificate::from_der(&der).to_owned())))
    });
    let config = Agent::config_builder()
        .tls_config(TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(roots).build())
        .timeout_global(Some(REQUEST_TIMEOUT))
        .http_status_as_error(false)
        // A redirect could send the credentials to another host.
        .max_redirects(0)
        .max_idle_connections(0);
    Ok(config.build().into())
}
