//! Translates Java's SASL config to librdkafka's properties.

use std::path::Path;

use super::aws::{self, IamSigner, RegionPrecedence};
use super::connection::{MECHANISM, TOKEN_COMMAND, TOKEN_ENDPOINT, UNSECURED_JWT};
use super::jaas::{self, Jaas};
use super::oidc::{CLIENT_ID, CLIENT_SECRET, GRANT_TYPE, JWT_BEARER_GRANT};
use super::properties::{Properties, get_value, take_value};
use super::token::TokenSource;
use super::{ConfigError, tls, unsecured_jwt};

const LOGIN_HANDLER: &str = "sasl.login.callback.handler.class";

/// Kafka's and Strimzi's JAAS options, and their librdkafka properties.
const OPTIONS: &[(&str, &str)] = &[
    ("username", "sasl.username"),
    ("password", "sasl.password"),
    ("clientId", "sasl.oauthbearer.client.id"),
    ("clientSecret", "sasl.oauthbearer.client.secret"),
    ("scope", "sasl.oauthbearer.scope"),
    ("oauth.client.id", "sasl.oauthbearer.client.id"),
    ("oauth.client.secret", "sasl.oauthbearer.client.secret"),
    ("oauth.scope", "sasl.oauthbearer.scope"),
    ("oauth.token.endpoint.uri", TOKEN_ENDPOINT),
    ("keyTab", "sasl.kerberos.keytab"),
    ("principal", "sasl.kerberos.principal"),
    ("serviceName", "sasl.kerberos.service.name"),
];

/// Whether the untranslated `properties` have either form of Amazon MSK's IAM authentication.
pub(super) fn selects_aws_iam(properties: &Properties) -> bool {
    match get_value(properties, MECHANISM).map(str::to_uppercase).as_deref() {
        Some("AWS_MSK_IAM") => true,
        Some("OAUTHBEARER") | None => get_value(properties, LOGIN_HANDLER)
            .is_some_and(|class| class.ends_with("IAMOAuthBearerLoginCallbackHandler")),
        Some(_) => false,
    }
}

/// Returns the token source, if it is one that librdkafka's keys cannot express.
pub(super) fn translate_sasl(
    properties: &mut Properties,
    jaas: Option<Jaas>,
    directory: &Path,
) -> Result<Option<TokenSource>, ConfigError> {
    let Jaas { module, mut options } = jaas.unwrap_or_default();
    for (option, key) in OPTIONS {
        if let Some(value) = options.remove(*option) {
            properties.entry((*key).into()).or_insert(value);
        }
    }
    let uses_aws_iam = selects_aws_iam(properties);
    properties.remove(LOGIN_HANDLER);
    let command = take_value(properties, TOKEN_COMMAND);
    let mechanism = take_value(properties, MECHANISM).map(|name| name.to_uppercase());
    let mechanism = mechanism.as_deref().unwrap_or(match module.as_str() {
        "PlainLoginModule" => "PLAIN",
        "OAuthBearerLoginModule" => "OAUTHBEARER",
        _ if command.is_some() || uses_aws_iam => "OAUTHBEARER",
        _ => "GSSAPI",
    });
    properties.insert(MECHANISM.into(), mechanism.into());
    match (mechanism, command) {
        ("OAUTHBEARER" | "AWS_MSK_IAM", Some(line)) => {
            properties.insert(MECHANISM.into(), "OAUTHBEARER".into());
            Ok(Some(TokenSource::Command { line, directory: directory.into() }))
        }
        // MSK accepts both mechanisms on one port, and librdkafka has only OAUTHBEARER.
        (_, None) if uses_aws_iam => {
            let precedence =
                if mechanism == "AWS_MSK_IAM" { RegionPrecedence::Hostname } else { RegionPrecedence::AwsConfig };
            properties.insert(MECHANISM.into(), "OAUTHBEARER".into());
            Ok(Some(TokenSource::AwsIam(Box::new(IamSigner::parse(properties, options, precedence)?))))
        }
        ("OAUTHBEARER", None) => translate_oauth(properties, options, directory),
        ("GSSAPI", _) if is_true(&options, "useTicketCache") && !properties.contains_key("sasl.kerberos.keytab") => {
            // Zero keeps both clients from running kinit over the operator's own ticket.
            properties.entry("sasl.kerberos.min.time.before.relogin".into()).or_insert("0".into());
            Ok(None)
        }
        _ if is_true(&options, "tokenauth") => {
            let reason = "cutover cannot authenticate with a delegation token";
            Err(ConfigError::invalid(jaas::KEY, reason, "use the credentials of the token's owner"))
        }
        _ => Ok(None),
    }
}

/// Translates a library user's properties that select IAM, which has no librdkafka keys.
pub(super) fn translate_aws_iam(properties: &mut Properties) -> Result<Option<TokenSource>, ConfigError> {
    let jaas = take_value(properties, jaas::KEY).map(|line| jaas::parse(&line)).transpose()?;
    translate_sasl(properties, jaas, Path::new("."))
}

/// What to append to the error of a rejected authentication. `original_properties` includes the JAAS options.
pub(super) fn select_hint(
    original_properties: &Properties,
    properties: &Properties,
    sends_no_extensions: bool,
) -> &'static str {
    // A broker's own properties are read as Latin-1 too, so the password that it knows may be the garbled one.
    if properties.get("sasl.password").is_some_and(|password| !password.is_ascii()) {
        r". Java reads the accents of a UTF-8 file as Latin-1: if authentication works there, write é as \u00c3\u00a9, byte by byte"
    } else if selects_aws_iam(original_properties) {
        aws::AUTHENTICATION_HINT
    } else if sends_no_extensions
        && original_properties.keys().any(|key| key.starts_with("extension_") || key.ends_with(".extensions"))
    {
        ". SASL extensions are sent only with a token from an OIDC endpoint, and not with a client assertion, a token file or a token command"
    } else {
        ""
    }
}

fn is_true(options: &Properties, name: &str) -> bool {
    options.get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

fn translate_oauth(
    properties: &mut Properties,
    mut options: Properties,
    directory: &Path,
) -> Result<Option<TokenSource>, ConfigError> {
    if let Some(token) = options.remove("oauth.access.token") {
        return Ok(Some(TokenSource::Fixed(token)));
    }
    if let Some(path) = properties.get(TOKEN_ENDPOINT).and_then(|url| url.strip_prefix("file:")) {
        return Ok(Some(TokenSource::File(path.strip_prefix("//").unwrap_or(path).into())));
    }
    if properties.contains_key(TOKEN_ENDPOINT) {
        properties.insert("sasl.oauthbearer.method".into(), "oidc".into());
    } else if let Some(name) = options.get("unsecuredLoginStringClaim_sub") {
        properties.insert(UNSECURED_JWT.into(), "true".into());
        properties.insert(unsecured_jwt::KEY.into(), format!("principal={name}"));
    }
    let retriever = take_value(properties, "sasl.oauthbearer.jwt.retriever.class");
    if retriever.is_some_and(|class| class.ends_with("JwtBearerJwtRetriever")) {
        properties.entry(GRANT_TYPE.into()).or_insert(JWT_BEARER_GRANT.into());
    }
    let encodes_header = take_value(properties, "sasl.oauthbearer.header.urlencode");
    if encodes_header.is_some_and(|flag| flag.eq_ignore_ascii_case("true")) && properties.contains_key(CLIENT_SECRET) {
        for key in [CLIENT_ID, CLIENT_SECRET] {
            let value = get_value(properties, key).unwrap_or_default();
            properties.insert(key.into(), form_urlencoded::byte_serialize(value.as_bytes()).collect());
        }
    }
    let extensions =
        options.iter().filter_map(|(name, value)| Some(format!("{}={value}", name.strip_prefix("extension_")?)));
    let extensions = extensions.collect::<Vec<_>>().join(",");
    if !extensions.is_empty() {
        properties.entry("sasl.oauthbearer.extensions".into()).or_insert(extensions);
    }
    // The identity provider has a trust store of its own, named among the JAAS options.
    let mut provider: Properties =
        options.into_iter().map(|(name, value)| (name.trim_start_matches("oauth.").to_owned(), value)).collect();
    if let Some(roots) = tls::read_trust_store(&mut provider, directory)? {
        properties.insert("https.ca.pem".into(), roots);
    }
    Ok(None)
}
