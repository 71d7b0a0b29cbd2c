//! The signed JWTs with which a client proves its identity to an OIDC provider (RFC 7523).

use std::path::PathBuf;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use openssl::ecdsa::EcdsaSig;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::{Id, PKey, Private};
use openssl::sign::Signer;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::ConfigError;
use super::connection::{parse_flag, parse_value};
use super::properties::{self, Properties, get_value};
use super::token::{encode_unsigned_jwt, get_unix_time};

const DEFAULT_LIFETIME_SECONDS: u32 = 300;
const DEFAULT_NOT_BEFORE_SECONDS: u32 = 60;
const P256_COORDINATE_SIZE: i32 = 32;

pub(super) enum Assertion {
    /// Read for each request, since a platform rotates it.
    File(PathBuf),
    Signed {
        key: PKey<Private>,
        template: Template,
        lifetime_seconds: u32,
        not_before_seconds: u32,
        has_id: bool,
    },
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Template {
    header: Map<String, Value>,
    payload: Map<String, Value>,
}

fn format_key(name: &str) -> String {
    format!("sasl.oauthbearer.assertion.{name}")
}

impl Assertion {
    pub fn parse(properties: &Properties) -> Result<Option<Self>, ConfigError> {
        let get = |name| get_value(properties, &format_key(name));
        let pem = match (get("file"), get("private.key.file"), get("private.key.pem")) {
            (Some(path), ..) => return Ok(Some(Self::File(path.into()))),
            (_, Some(path), _) => properties::read_bytes(path.as_ref())?,
            (_, _, Some(pem)) => pem.into(),
            _ => return Ok(None),
        };
        let passphrase = get("private.key.passphrase").unwrap_or_default();
        let key = PKey::private_key_from_pem_passphrase(&pem, passphrase.as_bytes()).map_err(|_| {
            let reason = "it is not a PEM private key, or its passphrase is wrong or missing";
            ConfigError::invalid(&format_key("private.key.file"), reason, "check the key and its passphrase")
        })?;
        let algorithm = get("algorithm").unwrap_or("RS256").to_uppercase();
        if !matches!((algorithm.as_str(), key.id(), key.bits()), ("RS256", Id::RSA, _) | ("ES256", Id::EC, 256)) {
            let remedy = "use RS256 with an RSA key, or ES256 with a P-256 key";
            return Err(ConfigError::invalid(&format_key("algorithm"), "it does not match the private key", remedy));
        }
        let mut template = get("jwt.template.file").map(read_template).transpose()?.unwrap_or_default();
        template.header.extend([("alg".into(), algorithm.into()), ("typ".into(), "JWT".into())]);
        for (claim, name) in [("aud", "claim.aud"), ("iss", "claim.iss"), ("sub", "claim.sub")] {
            template.payload.extend(get(name).map(|value| (claim.into(), value.into())));
        }
        let get_seconds = |name| parse_value(properties, &format_key(name));
        Ok(Some(Self::Signed {
            key,
            template,
            lifetime_seconds: get_seconds("claim.exp.seconds")?.unwrap_or(DEFAULT_LIFETIME_SECONDS),
            not_before_seconds: get_seconds("claim.nbf.seconds")?.unwrap_or(DEFAULT_NOT_BEFORE_SECONDS),
            has_id: parse_flag(properties, &format_key("claim.jti.include")) == Some(true),
        }))
    }

    pub fn create_jwt(&self) -> Result<String, String> {
        match self {
            Self::File(path) => {
                let bytes = properties::read_bytes(path).map_err(|error| error.to_string())?;
                Ok(properties::decode(&bytes).trim().into())
            }
            Self::Signed { key, template, lifetime_seconds, not_before_seconds, has_id } => {
                let (mut claims, now) = (Value::from(template.payload.clone()), get_unix_time().as_secs());
                claims["iat"] = now.into();
                claims["exp"] = (now + u64::from(*lifetime_seconds)).into();
                claims["nbf"] = now.saturating_sub((*not_before_seconds).into()).into();
                if *has_id {
                    claims["jti"] = uuid::Uuid::new_v4().to_string().into();
                }
                let unsigned = encode_unsigned_jwt(&template.header.clone().into(), &claims);
                let signature =
                    sign_jwt(key, &unsigned).map_err(|error| format!("cannot sign the assertion: {error}"))?;
                Ok(format!("{unsigned}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
            }
        }
    }
}

fn read_template(path: &str) -> Result<Template, ConfigError> {
    serde_json::from_slice(&properties::read_bytes(path.as_ref())?).map_err(|_| {
        ConfigError::unreadable(
            path,
            "it is not a JWT template",
            "provide JSON with the objects `header` and `payload`",
        )
    })
}

fn sign_jwt(key: &PKey<Private>, unsigned: &str) -> Result<Vec<u8>, ErrorStack> {
    let signature = Signer::new(MessageDigest::sha256(), key)?.sign_oneshot_to_vec(unsigned.as_bytes())?;
    if key.id() != Id::EC {
        return Ok(signature);
    }
    // A JWT holds the two integers of an ECDSA signature at a fixed width, not as DER.
    let signature = EcdsaSig::from_der(&signature)?;
    Ok([signature.r().to_vec_padded(P256_COORDINATE_SIZE)?, signature.s().to_vec_padded(P256_COORDINATE_SIZE)?]
        .concat())
}
