//! The known property names, in Java's client and in librdkafka.

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;

use super::properties::Properties;

/// librdkafka applies properties in no fixed order, so each may appear under one name only.
const ALIASES: &[(&str, &str)] = &[
    ("auto.commit.enable", "enable.auto.commit"),
    ("compression.codec", "compression.type"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("message.send.max.retries", "retries"),
    ("metadata.broker.list", "bootstrap.servers"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("request.required.acks", "acks"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("sasl.oauthbearer.assertion.template.file", "sasl.oauthbearer.assertion.jwt.template.file"),
    ("sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"),
    ("sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"),
];

/// Properties that cutover translates or handles itself, and librdkafka lacks.
const TRANSLATED: &[&str] = &[
    "cutover.principal",
    "sasl.jaas.config",
    "sasl.login.callback.handler.class",
    "sasl.oauthbearer.header.urlencode",
    "sasl.oauthbearer.jwt.retriever.class",
    "sasl.oauthbearer.token.command",
    "ssl.keystore.certificate.chain",
    "ssl.keystore.key",
    "ssl.keystore.type",
    "ssl.truststore.certificates",
    "ssl.truststore.location",
    "ssl.truststore.password",
    "ssl.truststore.type",
];

/// Misspelling one of these changes which servers the tool trusts, or how it authenticates.
const SECURITY: &[&str] = &[
    "bootstrap.servers",
    "sasl.mechanism",
    "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.secret",
    "sasl.oauthbearer.token.endpoint.url",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.keystore.location",
    "ssl.keystore.password",
];

/// Valid Java properties that look like misspellings of those in `SECURITY`.
const SIMILAR_JAVA_KEYS: &[&str] = &["ssl.crl.location", "bootstrap.controllers"];

pub(super) fn canonicalize_key(key: &str) -> String {
    let key = key.trim().to_lowercase();
    // librdkafka takes `topic.acks` for `acks`, which would bypass `is_overridden`.
    let key = match key.strip_prefix("topic.") {
        Some(short) if is_librdkafka_key(short) => short,
        _ => &key,
    };
    let alias = ALIASES.iter().find(|(alias, _)| *alias == key);
    alias.map_or(key, |(_, name)| name).to_owned()
}

pub(super) fn is_known(key: &str) -> bool {
    TRANSLATED.contains(&key) || key.starts_with("config.providers") || is_librdkafka_key(key)
}

/// The security property that an unknown `key` was probably meant to be.
pub(super) fn find_intended_key(key: &str) -> Option<&'static str> {
    if key.len() > 64 || SIMILAR_JAVA_KEYS.contains(&key) {
        return None;
    }
    let key = key.replace(['_', '-'], ".");
    let names = SECURITY.iter().chain(TRANSLATED);
    let (distance, name) = names.map(|name| (strsim::osa_distance(&key, name), *name)).min()?;
    (distance <= 2).then_some(name)
}

/// Whether both dialects have this name, and the value is one that only Java understands.
pub(super) fn is_java_only(key: &str, value: &str) -> bool {
    match key {
        "max.poll.records" | "share.acknowledgement.mode" => true,
        "partition.assignment.strategy" => value.contains('.'),
        // Java's ranges are wider.
        _ if [".ms", ".bytes", ".size"].iter().any(|unit| key.ends_with(unit)) && value.parse::<i64>().is_ok() => {
            ClientConfig::new().set(key, value).create_native_config().is_err()
        }
        _ => false,
    }
}

/// Delivery guarantees depend on these properties, so each client sets its own value or uses the safe default.
pub(super) fn is_overridden(key: &str) -> bool {
    const KEYS: [&str; 15] = [
        "acks",
        "allow.auto.create.topics",
        "auto.offset.reset",
        "check.crcs",
        "delivery.report.only.error",
        "enable.auto.commit",
        "enable.auto.offset.store",
        "enable.gapless.guarantee",
        "enable.idempotence",
        "enable.partition.eof",
        "isolation.level",
        "max.in.flight.requests.per.connection",
        "retries",
        "topic.blacklist",
        "transactional.id",
    ];
    KEYS.contains(&key)
}

/// Whether librdkafka needs `key` only to get tokens by itself.
pub(super) fn configures_token_source(key: &str) -> bool {
    ["sasl.oauthbearer.", "enable.sasl.oauthbearer.", "https."].iter().any(|prefix| key.starts_with(prefix))
}

/// Whether Kafka's tools, given only the file, would authenticate as this config does.
pub(super) fn is_usable_by_java(properties: &Properties, overrides: &[(String, String)]) -> bool {
    const NON_JAVA_PREFIXES: [&str; 7] = [
        "sasl.username",
        "sasl.oauthbearer.method",
        "sasl.oauthbearer.token.command",
        "ssl.ca.",
        "ssl.certificate.",
        "ssl.key.location",
        "ssl.key.pem",
    ];
    let is_security_key = |key: &str| ["sasl.", "ssl.", "security."].iter().any(|start| key.starts_with(start));
    let has_providers = properties.contains_key("config.providers");
    let is_unsupported_by_java = |(key, value): (&String, &String)| {
        let has_placeholder = ["${env:", "${file:", "${dir:"].iter().any(|start| value.contains(start));
        NON_JAVA_PREFIXES.iter().any(|start| key.starts_with(start)) || (has_placeholder && !has_providers)
    };
    !properties.iter().any(is_unsupported_by_java)
        && !overrides.iter().any(|(key, _)| is_security_key(&canonicalize_key(key)))
}

fn is_librdkafka_key(key: &str) -> bool {
    // Setting this one loads the libraries that it names.
    key == "plugin.library.paths"
        || !matches!(
            ClientConfig::new().set(key, "0").create_native_config(),
            Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..) | KafkaError::Nul(_))
        )
}
