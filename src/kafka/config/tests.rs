//! Tests of the translation of properties files to librdkafka's config. Key stores are tested against a broker.

use std::fs;

use super::*;

const SCRAM: &str = r#"# Équipe données
bootstrap.servers=localhost:9093
security.protocol=SASL_SSL
sasl.mechanism=SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
    username="zoé" \
    password="hunter2\\"é";
ssl.endpoint.identification.algorithm=
key.serializer=org.apache.kafka.common.serialization.StringSerializer
partition.assignment.strategy=org.apache.kafka.clients.consumer.RangeAssignor
schema.registry.url=https://localhost:8081
acks=all
"#;

fn load(file: impl AsRef<[u8]>, overrides: &[(&str, &str)]) -> Result<ClientConfig, CommandError> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("client.properties");
    fs::write(&path, file).unwrap();
    let overrides: Vec<_> = overrides.iter().map(|&(k, v)| (k.into(), v.into())).collect();
    ClientConfig::load(Some("localhost:9092"), Some(&path), &overrides)
}

/// Unlike `load`, this requests no token.
pub(super) fn translate(text: &str) -> ClientConfig {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    ClientConfig::translate(sources::merge_sources(Some(file.path()), &[]).unwrap(), Path::new(".")).unwrap()
}

fn load_error(file: impl AsRef<[u8]>, overrides: &[(&str, &str)]) -> String {
    let error = load(file, overrides).err().expect("the config is rejected");
    let text = serde_json::to_string(&error).unwrap();
    assert!(!text.contains("hunter2"), "{text}");
    text
}

#[test]
fn librdkafka_is_built_with_every_authentication_mechanism() {
    let features = rdkafka::ClientConfig::new().create_native_config().unwrap().get("builtin.features");
    let features = features.unwrap();
    for feature in ["ssl", "sasl_plain", "sasl_scram", "sasl_oauthbearer", "oidc", "zstd"] {
        assert!(features.split(',').any(|built| built == feature), "{feature}: {features}");
    }
}

#[test]
fn a_java_file_is_translated_to_librdkafka_properties() {
    let client_config = load(SCRAM, &[]).unwrap();
    let expected = [
        ("bootstrap.servers", "localhost:9092"),
        ("sasl.mechanism", "SCRAM-SHA-512"),
        ("sasl.password", "hunter2\"é"),
        ("sasl.username", "zoé"),
        ("security.protocol", "sasl_ssl"),
        ("ssl.endpoint.identification.algorithm", "none"),
    ];
    let found = client_config.properties.iter().filter(|(_, value)| *value != "probe");
    assert_eq!(found.map(|(k, v)| (k.as_str(), v.as_str())).collect::<Vec<_>>(), expected);
    assert_eq!(client_config.detect_principal_name().unwrap(), "User:zoé");
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let utf16 = format!("\u{feff}{SCRAM}");
    let saved = [
        format!("\u{feff}{SCRAM}").into_bytes(),
        SCRAM.replace('\n', "\r\n").into_bytes(),
        SCRAM.replace('\n', " \r").into_bytes(),
        SCRAM.replace('\n', " \t\n  ").replace("protocol=", "protocol : ").into_bytes(),
        SCRAM.replace('é', r"\u00e9").into_bytes(),
        SCRAM.replace("security.protocol=SASL_SSL", "Security.Protocol=sasl_ssl").into_bytes(),
        encoding_rs::WINDOWS_1252.encode(SCRAM).0.into_owned(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    let clean = load(SCRAM, &[]).unwrap().properties;
    for (index, bytes) in saved.iter().enumerate() {
        assert_eq!(load(bytes, &[]).unwrap().properties, clean, "variant {index}");
    }
}

#[test]
fn an_override_replaces_the_file_value_under_any_alias() {
    let overrides = [("sasl.mechanisms", "plain"), ("sasl.password", "other")];
    let client_config = load(SCRAM, &overrides).unwrap();
    assert_eq!(client_config.get("sasl.mechanism"), Some("PLAIN"));
    assert_eq!(client_config.get("sasl.password"), Some("other"));
}

#[test]
fn properties_that_would_lose_records_are_overridden_under_any_name() {
    let expected = load("", &[]).unwrap().properties;
    for (key, value) in [
        ("acks", "1"),
        ("request.required.acks", "0"),
        ("topic.request.required.acks", "0"),
        ("enable.idempotence", "False"),
        ("isolation.level", "read_uncommitted"),
        ("allow.auto.create.topics", "true"),
        ("auto.offset.reset", "latest"),
        ("auto.commit.enable", "true"),
        ("transactional.id", "billing"),
        ("max.in.flight", "6"),
    ] {
        assert_eq!(load(format!("{key}={value}"), &[]).unwrap().properties, expected, "{key}");
        assert_eq!(load("", &[(key, value)]).unwrap().properties, expected, "{key}");
    }
}

#[test]
fn errors_name_their_cause_and_no_secret() {
    let sasl = "security.protocol=SASL_PLAINTEXT\n";
    let oauth = format!("{sasl}sasl.mechanism=OAUTHBEARER\n");
    for (file, expected) in [
        ("\nsecurity.protcol=SSL".to_owned(), "line 2"),
        ("security.protocol=TLS".into(), "security.protocol"),
        ("hunter2".into(), "no client property"),
        ("\0\x01hunter2".into(), "not a text file"),
        ("a".repeat(5 << 20), "larger than"),
        (r"ssl.key.location=C:\users\hunter2".into(), "backslash"),
        (r"client.id=hunter2\u0000".into(), "NUL"),
        (format!("{sasl}sasl.mechanism=PLAIN\nsasl.password=hunter2"), "user name"),
        (format!("{sasl}sasl.mechanism=DIGEST-MD5"), "no mechanism"),
        (format!("{sasl}sasl.jaas.config=M required\npassword=\"hunter2\";"), "does not end"),
        (format!("{sasl}sasl.password=${{env:CUTOVER_UNSET}}"), "CUTOVER_UNSET is not set"),
        (oauth.clone(), "no OAUTHBEARER token source"),
        (format!("{oauth}sasl.oauthbearer.token.command=echo hunter2 >&2; exit 3"), "status: 3"),
        ("security.protocol=SSL\nssl.truststore.location=nowhere.jks".into(), "nowhere.jks"),
        ("security.protocol=SSL\nssl.keystore.key=hunter2".into(), "not a JKS"),
    ] {
        let text = load_error(&file, &[]);
        assert!(text.contains(expected), "no `{expected}` in {text}");
    }
    assert!(load_error("client.id=${env:HOME:-hunter2}", &[]).contains("cannot have a default"));
    assert!(load_error("", &[("sasl.pasword", "hunter2")]).contains("did you mean `sasl.password`"));
    assert!(load_error("", &[("sasl.password hunter2", "")]).contains("no such property"));
}

#[test]
fn placeholders_read_the_environment_and_files() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("password"), "a\"b ${env:HOME}\n").unwrap();
    fs::write(directory.path().join("names"), r"tool\:user = ops").unwrap();
    let file = r#"
        security.protocol=SASL_PLAINTEXT
        config.providers=secrets
        config.providers.secrets.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider
        client.id=${env:CARGO_PKG_NAME}-${not:one}
        sasl.jaas.config=PlainLoginModule required username="${file:DIR/names:tool:user}" password="${secrets:DIR:password}";
    "#;
    let client_config = load(file.replace("DIR", directory.path().to_str().unwrap()), &[]).unwrap();
    assert_eq!(client_config.get("client.id"), Some("topic-cutover-${not:one}"));
    assert_eq!(client_config.get("sasl.username"), Some("ops"));
    assert_eq!(client_config.get("sasl.password"), Some("a\"b ${env:HOME}"));
}

#[test]
fn oidc_config_keeps_its_scope_and_extensions_and_redacts_its_secret() {
    let file = r#"
        security.protocol=SASL_SSL
        sasl.mechanism=OAUTHBEARER
        ssl.cipher.suites=TLS_AES_256_GCM_SHA384, TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256
        sasl.oauthbearer.token.endpoint.url=https://localhost/token
        sasl.jaas.config=OAuthBearerLoginModule required clientId='ops' clientSecret='hunter2' \
          scope='kafka' extension_logicalCluster='lkc-1' extension_identityPoolId='pool-2';
    "#;
    let client_config = translate(file);
    let config = client_config.member_config();
    let get = |name| config.get(&format!("sasl.oauthbearer.{name}")).unwrap();
    assert_eq!([get("method"), get("scope")], ["oidc", "kafka"]);
    assert_eq!(get("extensions"), "identityPoolId=pool-2,logicalCluster=lkc-1");
    assert_eq!(client_config.get("ssl.cipher.suites"), Some("ECDHE-RSA-AES128-GCM-SHA256"));
    assert_eq!(client_config.redact_secrets("hunter2, Basic b3BzOmh1bnRlcjI="), "[hidden], Basic [hidden]");
}

#[test]
fn secrets_that_librdkafka_is_never_given_are_hidden_too() {
    let file = r#"
        security.protocol=SSL
        ssl.truststore.password=trust-hunter2
        ssl.keystore.password=store-hunter2
        sasl.jaas.config=OAuthBearerLoginModule required clientId='ops' clientSecret='unused-hunter2';
    "#;
    let printed = "trust-hunter2 store-hunter2 unused-hunter2 ops";
    assert_eq!(load(file, &[]).unwrap().redact_secrets(printed), "[hidden] [hidden] [hidden] ops");
    let key = load(r"ssl.keystore.key=first+line\nsecond+line", &[]).unwrap();
    assert_eq!(key.redact_secrets("  first+line\n  second+line"), "  [hidden]\n  [hidden]");
}

#[test]
fn kafka_tools_get_the_file_only_if_they_can_authenticate_with_it() {
    let is_given = |file: &str, overrides| {
        load(file, overrides).unwrap().format_kafka_tool_flags().ends_with("/client.properties")
    };
    let from_environment = SCRAM.replace("zoé", "${env:PATH}");
    let provider = "config.providers=env\nconfig.providers.env.class=EnvVarConfigProvider\n";
    assert!(is_given(SCRAM, &[("debug", "broker")]) && is_given(&(from_environment.clone() + provider), &[]));
    assert!(!is_given(&from_environment, &[]) && !is_given(SCRAM, &[("sasl.password", "other")]));
    assert!(!is_given("security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.username=a\nsasl.password=b", &[]));
}

#[test]
fn a_listener_name_before_an_address_is_removed() {
    let client_config = ClientConfig::load(Some("INTERNAL://one:9092,SSL://two:9093,three:9094"), None, &[]);
    assert_eq!(client_config.unwrap().bootstrap_servers(), "one:9092,two:9093,three:9094");
}

#[test]
fn unsendable_extensions_are_named_in_the_authentication_hint() {
    let file = "security.protocol=SASL_SSL\nsasl.jaas.config=OAuthBearerLoginModule required extension_pool='a';\n";
    let get_hint = |more: &str| translate(&(file.to_owned() + more)).get_authentication_hint();
    assert!(get_hint("sasl.oauthbearer.token.command=echo token").contains("extensions"));
    assert_eq!(
        get_hint(
            "sasl.oauthbearer.token.endpoint.url=https://localhost/token\nsasl.oauthbearer.client.id=a\nsasl.oauthbearer.client.secret=b"
        ),
        ""
    );
}

#[test]
fn kerberos_needs_its_feature() {
    let file = r#"
        security.protocol=SASL_PLAINTEXT
        sasl.kerberos.service.name=kafka
        sasl.jaas.config=Krb5LoginModule required useKeyTab=true keyTab="/etc/ops.keytab" principal="ops/host@EXAMPLE.COM";
    "#;
    if cfg!(feature = "kerberos") {
        let client_config = load(file, &[]).unwrap();
        assert_eq!(client_config.get("sasl.kerberos.keytab"), Some("/etc/ops.keytab"));
        assert_eq!(client_config.detect_principal_name().unwrap(), "User:ops");
    } else {
        assert!(load_error(file, &[]).contains("--features kerberos"));
    }
}

#[test]
fn application_tuning_reaches_the_group_member() {
    let file = "max.poll.interval.ms=2147483647\nrequest.timeout.ms=1200000\nretry.backoff.ms=0\nbatch.size=0
        connections.max.idle.ms=-1\nfetch.min.bytes=65536\nreconnect.backoff.ms=5000\nsession.timeout.ms=400000
        fetch.max.bytes=5000000\nreceive.message.max.bytes=10000000";
    let mut client_config = load(file, &[]).unwrap();
    // With no address, the clients connect to nothing.
    Arc::make_mut(&mut client_config.properties).remove("bootstrap.servers");
    assert!(crate::kafka::GroupMember::join(&client_config, "g", &["t".into()]).is_ok());
    assert_eq!(client_config.member_config().get("fetch.min.bytes"), Some("65536"));
    assert!(load_error("fetch.min.bytes=many", &[]).contains("fetch.min.bytes"));
}
