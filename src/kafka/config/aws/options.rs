//! Parses the JAAS options of `aws-msk-iam-auth`.

use std::time::Duration;

use backon::ExponentialBuilder;
use reqsign_aws_v4::Credential;

use super::credentials::{CredentialChain, Role, Source};
use crate::kafka::config::properties::{Properties, take_value};
use crate::kafka::config::{ConfigError, jaas};

/// The Java library's defaults. A trust policy may require its session name.
const DEFAULT_SESSION_NAME: &str = "aws-msk-iam-auth";
const DEFAULT_MAX_RETRIES: u32 = 3;
const DEFAULT_MAX_BACKOFF_MS: u32 = 5000;
const MIN_BACKOFF: Duration = Duration::from_millis(500);

pub(super) fn parse_options(mut options: Properties) -> Result<CredentialChain, ConfigError> {
    let options = &mut options;
    if take_value(options, "awsMskRegionProvider").is_some() {
        let reason = "`awsMskRegionProvider` names a Java class, which cutover cannot run";
        return Err(ConfigError::invalid(jaas::KEY, reason, "remove the option, and set AWS_REGION"));
    }
    // `-v` logs the credential source with or without it.
    options.remove("awsDebugCreds");
    let mut sources = Vec::from_iter(take_value(options, "awsProfileName").map(Source::Profile));
    sources.extend(take_role(options)?.map(|role| Source::Role(Box::new(role))));
    if take_value(options, "awsAddDefaultProviders").is_none_or(|flag| flag == "true") {
        sources.push(Source::DefaultChain);
    } else if sources.is_empty() {
        let reason = "`awsAddDefaultProviders` disables the only credential source";
        return Err(ConfigError::invalid(jaas::KEY, reason, "remove it, or add `awsProfileName` or `awsRoleArn`"));
    }
    let max_retries = take_integer(options, "awsMaxRetries")?.unwrap_or(DEFAULT_MAX_RETRIES);
    let max_backoff_ms = take_integer(options, "awsMaxBackOffTimeMs")?.unwrap_or(DEFAULT_MAX_BACKOFF_MS);
    // A misspelt option would select another identity.
    if let Some(name) = options.keys().find(|name| name.to_lowercase().starts_with("aws")) {
        let remedy = "correct its spelling and letter case, or remove it";
        return Err(ConfigError::invalid(jaas::KEY, format!("the option `{name}` is unknown"), remedy));
    }
    let max_backoff = Duration::from_millis(max_backoff_ms.into());
    let backoff = ExponentialBuilder::new().with_min_delay(MIN_BACKOFF.min(max_backoff)).with_max_delay(max_backoff);
    Ok(CredentialChain::new(sources, backoff.with_max_times(max_retries as usize).with_jitter()))
}

/// As in Java, the role's options have no effect without `awsRoleArn`.
fn take_role(options: &mut Properties) -> Result<Option<Role>, ConfigError> {
    let mut take = |name| take_value(options, name);
    let session_name = take("awsRoleSessionName").unwrap_or(DEFAULT_SESSION_NAME.into());
    let (external_id, session_token) = (take("awsRoleExternalId"), take("awsRoleSessionToken"));
    let sts_region = take("awsStsRegion").filter(|region| region != "aws-global");
    let keys = (take("awsRoleAccessKeyId"), take("awsRoleSecretAccessKey"));
    let uses_fips = take("awsShouldUseFips").is_some_and(|flag| flag == "true");
    let Some(arn) = take("awsRoleArn") else { return Ok(None) };
    if uses_fips {
        let remedy = "remove the option, and set AWS_ENDPOINT_URL_STS to the FIPS endpoint of `awsStsRegion`";
        return Err(ConfigError::invalid(jaas::KEY, "`awsShouldUseFips` is not supported", remedy));
    }
    let caller = match keys {
        (Some(access_key_id), Some(secret_access_key)) => {
            Some(Credential { access_key_id, secret_access_key, session_token, expires_in: None })
        }
        (None, None) => None,
        _ => {
            let reason = "only one of `awsRoleAccessKeyId` and `awsRoleSecretAccessKey` is set";
            return Err(ConfigError::invalid(jaas::KEY, reason, "set both, or neither"));
        }
    };
    Ok(Some(Role { arn, session_name, external_id, sts_region, caller }))
}

fn take_integer(options: &mut Properties, name: &str) -> Result<Option<u32>, ConfigError> {
    let invalid = |_| {
        ConfigError::invalid(jaas::KEY, format!("`{name}` is not a non-negative integer"), "correct it, or remove it")
    };
    take_value(options, name).map(|value| value.parse()).transpose().map_err(invalid)
}
