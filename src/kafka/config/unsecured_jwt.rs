//! Unsigned tokens, which Kafka's default OAUTHBEARER validator accepts on development clusters.

use serde_json::{Value, json};

use super::ConfigError;
use super::properties::{Properties, get_value};
use super::token::{encode_unsigned_jwt, get_unix_time};

pub(super) const KEY: &str = "sasl.oauthbearer.config";
const DEFAULT_LIFETIME_SECONDS: u32 = 3600;

pub(super) struct UnsecuredJwt {
    claims: Value,
    lifetime_seconds: u32,
    pub extensions: Vec<(String, String)>,
}

impl UnsecuredJwt {
    pub fn parse(properties: &Properties) -> Result<Self, ConfigError> {
        let options = get_value(properties, KEY).unwrap_or_default().split(' ');
        let options = Vec::from_iter(options.filter_map(|option| option.split_once('=')));
        let get = |name| options.iter().find(|(key, _)| *key == name).map(|(_, value)| *value);
        let invalid = |reason| ConfigError::invalid(KEY, reason, "write `principal=NAME lifeSeconds=3600`");
        let principal = get("principal").ok_or_else(|| invalid("it has no `principal`"))?;
        let mut claims = json!({ get("principalClaimName").unwrap_or("sub"): principal });
        if let Some(scope) = get("scope") {
            claims[get("scopeClaimName").unwrap_or("scope")] = scope.split(',').collect();
        }
        let lifetime_seconds = get("lifeSeconds").map_or(Ok(DEFAULT_LIFETIME_SECONDS), str::parse);
        let extensions =
            options.iter().filter_map(|(key, value)| Some((key.strip_prefix("extension_")?.into(), (*value).into())));
        Ok(Self {
            claims,
            lifetime_seconds: lifetime_seconds.map_err(|_| invalid("`lifeSeconds` is not a number"))?,
            extensions: extensions.collect(),
        })
    }

    pub fn create_token(&self) -> String {
        let (mut claims, now) = (self.claims.clone(), get_unix_time().as_secs());
        claims["iat"] = now.into();
        claims["exp"] = (now + u64::from(self.lifetime_seconds)).into();
        encode_unsigned_jwt(&json!({ "alg": "none" }), &claims) + "."
    }
}
