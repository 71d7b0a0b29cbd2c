//! Resolves the AWS region for which a token is signed.

use std::sync::OnceLock;

use reqsign_aws_v4::{IMDSv2RegionProvider, SharedConfig};
use reqsign_core::Context;

use super::run_to_completion;

const AREAS: [&str; 11] = ["af", "ap", "ca", "cn", "eu", "eusc", "il", "me", "mx", "sa", "us"];
const PARTITION_QUALIFIERS: [&str; 6] = ["de", "gov", "iso", "isob", "isoe", "isof"];
const DIRECTIONS: [&str; 5] = ["central", "east", "north", "south", "west"];

/// The source that is read first. Instance metadata is always last.
#[derive(Clone, Copy)]
pub(in crate::kafka::config) enum RegionPrecedence {
    /// As Java does for `AWS_MSK_IAM`.
    Hostname,
    /// The environment and the profile, as Java does for `OAUTHBEARER`.
    AwsConfig,
}

pub(super) struct RegionResolver {
    hostname_region: Option<String>,
    precedence: RegionPrecedence,
    resolved: OnceLock<String>,
}

impl RegionResolver {
    pub fn new(bootstrap_servers: &str, precedence: RegionPrecedence) -> Self {
        let hostname_region = bootstrap_servers.to_lowercase().split(',').find_map(find_region);
        Self { hostname_region, precedence, resolved: OnceLock::new() }
    }

    /// Blocks until it has succeeded once.
    pub fn resolve_region(&self, context: &Context) -> Result<&str, String> {
        if let Some(region) = self.resolved.get() {
            return Ok(region);
        }
        let region = self.read_region(context)?;
        if !region.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-') {
            return Err(format!("the AWS region `{region}` is invalid. Set AWS_REGION to an ID such as eu-west-1"));
        }
        tracing::info!(%region, "resolved the AWS region");
        Ok(self.resolved.get_or_init(|| region))
    }

    fn read_region(&self, context: &Context) -> Result<String, String> {
        if let (RegionPrecedence::Hostname, Some(region)) = (self.precedence, &self.hostname_region) {
            return Ok(region.clone());
        }
        let configured = run_to_completion(SharedConfig::new().resolve_region(context))
            .map_err(|error| format!("cannot read the region from the AWS config files: {error}"))?;
        let region = configured.filter(|region| !region.is_empty()).or_else(|| self.hostname_region.clone());
        let region = region.or_else(|| run_to_completion(IMDSv2RegionProvider::new().resolve_region(context)).ok()?);
        region.ok_or_else(|| {
            "no AWS region was found in the bootstrap hostname, the environment, the profile or instance metadata. \
             Set AWS_REGION to the cluster's region"
                .into()
        })
    }
}

/// Searches from the right, since an MSK hostname starts with the cluster's name, which may contain another region.
pub(super) fn find_region(address: &str) -> Option<String> {
    address.rsplit(['.', ':']).find_map(|label| {
        let words = Vec::from_iter(label.split('-'));
        words.windows(4).chain(words.windows(3)).find(|words| is_region_id(words)).map(|words| words.join("-"))
    })
}

fn is_region_id(words: &[&str]) -> bool {
    let [area, qualifiers @ .., direction, number] = words else { return false };
    AREAS.contains(area)
        && qualifiers.iter().all(|qualifier| PARTITION_QUALIFIERS.contains(qualifier))
        && DIRECTIONS.iter().any(|prefix| direction.starts_with(prefix))
        && number.parse::<u8>().is_ok()
}
