//! Tokens for Amazon MSK's IAM authentication. A token is a presigned URL, so creating one sends no request to MSK.

mod context;
mod credentials;
mod options;
mod region;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use credentials::CredentialChain;
use futures::FutureExt;
pub(super) use region::RegionPrecedence;
use region::RegionResolver;
use reqsign_aws_v4::{Credential, EMPTY_STRING_SHA256, PayloadHash, RequestSigner};
use reqsign_core::{Context, SignRequest};
use serde_json::json;
use ureq::http::Request;

use super::ConfigError;
use super::properties::{Properties, get_value};
use super::secrets::Secrets;

const SERVICE_NAME: &str = "kafka-cluster";
/// As in AWS's own signers.
const TOKEN_LIFETIME: Duration = Duration::from_mins(15);
const USER_AGENT: &str = concat!("cutover%2F", env!("CARGO_PKG_VERSION"));
pub(super) const AUTHENTICATION_HINT: &str =
    ". Check that the IAM identity is allowed `kafka-cluster:Connect`; `-v` logs the credential source and the region";

pub(super) struct IamSigner {
    context: Context,
    credentials: CredentialChain,
    region: RegionResolver,
}

impl IamSigner {
    /// `options` are the JAAS options. This reads no credentials.
    pub fn parse(
        properties: &Properties,
        options: Properties,
        precedence: RegionPrecedence,
    ) -> Result<Self, ConfigError> {
        let bootstrap_servers = get_value(properties, "bootstrap.servers").unwrap_or_default();
        Ok(Self {
            context: context::create_context()?,
            credentials: options::parse_options(options)?,
            region: RegionResolver::new(bootstrap_servers, precedence),
        })
    }

    /// Blocks, and returns an OAuth token response.
    pub fn create_token(&self, secrets: &Secrets) -> Result<String, String> {
        let region = self.region.resolve_region(&self.context)?;
        let credential = self.credentials.load_credential(&self.context, secrets)?;
        let url = presign_url(&self.context, &credential, region);
        let url = url.map_err(|error| format!("cannot sign the IAM token: {error}"))?;
        // A signature expires with the credential that made it.
        let lifetime = credential.expires_in.map_or(TOKEN_LIFETIME, |expiry| {
            expiry.as_system_time().duration_since(SystemTime::now()).unwrap_or_default().min(TOKEN_LIFETIME)
        });
        let token = BASE64_URL_SAFE_NO_PAD.encode(format!("{url}&User-Agent={USER_AGENT}"));
        Ok(json!({ "access_token": token, "expires_in": lifetime.as_secs_f64() }).to_string())
    }
}

fn presign_url(context: &Context, credential: &Credential, region: &str) -> reqsign_core::Result<String> {
    let request = Request::get(format!("https://kafka.{region}.amazonaws.com/?Action={SERVICE_NAME}%3AConnect"));
    // The default is S3's `UNSIGNED-PAYLOAD`, and AWS's signers for MSK hash the empty body.
    let (mut parts, ()) = request.extension(PayloadHash::new(EMPTY_STRING_SHA256)?).body(())?.into_parts();
    let signer = RequestSigner::new(SERVICE_NAME, region);
    // `reqsign` refuses a credential that expires before the URL, which is normal shortly before a rotation.
    let credential = Credential { expires_in: None, ..credential.clone() };
    run_to_completion(signer.sign_request(context, &mut parts, Some(&credential), Some(TOKEN_LIFETIME)))?;
    Ok(parts.uri.to_string())
}

/// Every operation of the context blocks, so one poll completes `future`. The caller may be inside any executor.
fn run_to_completion<T>(future: impl Future<Output = reqsign_core::Result<T>>) -> reqsign_core::Result<T> {
    future.now_or_never().unwrap_or_else(|| Err(reqsign_core::Error::unexpected("a blocking operation was suspended")))
}
