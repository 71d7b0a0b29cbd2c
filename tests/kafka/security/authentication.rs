//! Migrations with each authentication mechanism and keystore format, and authentication failures.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Listener, SECRET, SecureCluster, assert_no_secret_leaked, get_tool_class, keystores, token_endpoint};
use crate::support::{
    CommandOutput, Hook, Record, Setup, Strategy, build_command, build_kafka_script, capture_stdout, for_each_case,
    get_kafka_version, wait_until,
};

const TRUSTSTORE_CONFIG: &str = "ssl.truststore.type=PEM\nssl.truststore.location=ca.crt";
const SECURITY_PACKAGE: &str = "org.apache.kafka.common.security";
const CLIENT_CERTIFICATE_SUBJECT: &str = "CN=cutover,O=Example";

/// Recreating with history sends every kind of request that a migration has.
fn assert_migrates(secure_cluster: &SecureCluster, listener: Listener, config: &str) {
    migrate_with_hook(secure_cluster, listener, config, "true");
}

/// Returns the log.
fn migrate_with_hook(secure_cluster: &SecureCluster, listener: Listener, config: &str, before_hook: &str) -> String {
    let mut scenario = Setup::on_cluster(secure_cluster.admin(), Strategy::Keep).start();
    scenario.set_plan_key("hooks.before", before_hook);
    secure_cluster.connect(&mut scenario, listener, config);
    let verbose_command = scenario.apply().args(["-vvv"]).env("KAFKA_PASSWORD", format!("{SECRET};="));
    let CommandOutput { stderr, .. } =
        assert_no_secret_leaked(verbose_command.run().assert_success().assert_state("cut-over"));
    assert!(stderr.contains("api=Metadata"), "`-vvv` printed no request");
    assert!(!stderr.contains(token_endpoint::TOKEN_PREFIX), "a token was printed");
    scenario.assert_migrated();
    let journal = scenario.kafka.read_records(&scenario.journal);
    assert!(!journal.is_empty() && journal.iter().all(|entry| !entry.value_text().contains(SECRET)));
    stderr
}

fn format_sasl_config(mechanism: &str, remaining: &str) -> String {
    format!("security.protocol=SASL_SSL\n{TRUSTSTORE_CONFIG}\nsasl.mechanism={mechanism}\n{remaining}")
}

/// Returns the properties, and the count of token requests.
fn start_oidc(secure_cluster: &SecureCluster, secret: &str, options: &str) -> (String, Arc<AtomicUsize>) {
    let (url, request_count) = token_endpoint::serve(secure_cluster.directory.path(), "service-account-ops");
    let credentials_config = format!(
        "sasl.oauthbearer.token.endpoint.url={url}
         sasl.login.callback.handler.class={SECURITY_PACKAGE}.oauthbearer.OAuthBearerLoginCallbackHandler
         sasl.jaas.config={SECURITY_PACKAGE}.oauthbearer.OAuthBearerLoginModule required \\
           clientId='ops' clientSecret='{secret}' ssl.truststore.location='ca.crt' ssl.truststore.type='PEM' {options};"
    );
    (format_sasl_config("OAUTHBEARER", &credentials_config), request_count)
}

/// A command that prints a token.
fn format_token_command(subject: &str, seconds: u32) -> String {
    let claims = format!(r#"printf '{{"sub":"{subject}","exp":%d}}' $(($(date +%s) + {seconds}))"#);
    format!(r#"echo "{}$({claims} | base64 | tr -d '=\n' | tr '+/' '-_').""#, token_endpoint::TOKEN_PREFIX)
}

fn run_inspect(secure_cluster: &SecureCluster, listener: Listener, config: &str) -> CommandOutput {
    let topic = secure_cluster.admin().create_unique_topic("signal", 1, &[]);
    secure_cluster.admin().produce(&topic, &[Record::new("key", "value")]);
    let command = build_command([
        "inspect",
        &topic,
        "-b",
        &secure_cluster.address(listener),
        "-vvv",
        "-X",
        "debug=all",
        "--command-config",
    ]);
    assert_no_secret_leaked(command.args([secure_cluster.write_client_config(config)]).with_json_output().run())
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn tls_with_a_jks_trust_store() {
    let secure_cluster = SecureCluster::shared();
    keystores::create_keystore(secure_cluster.directory.path(), "trust.jks");
    let config = format!("security.protocol=SSL\nssl.truststore.location=trust.jks\nssl.truststore.password={SECRET}");
    assert_migrates(&secure_cluster, Listener::Tls, &config);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn mutual_tls_with_a_jks_key_store() {
    let secure_cluster = SecureCluster::shared();
    keystores::create_keystore(secure_cluster.directory.path(), "client.jks");
    secure_cluster.allow_all_operations(CLIENT_CERTIFICATE_SUBJECT);
    let key =
        format!("ssl.keystore.location=client.jks\nssl.keystore.password={SECRET}\nssl.key.password={SECRET}-key");
    assert_migrates(
        &secure_cluster,
        Listener::MutualTls,
        &format!("security.protocol=SSL\n{TRUSTSTORE_CONFIG}\n{key}"),
    );
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn plain_with_the_password_in_the_environment() {
    let secure_cluster = SecureCluster::shared();
    secure_cluster.allow_all_operations("plain");
    let credentials_config = format!(
        "config.providers=env
         config.providers.env.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider
         sasl.jaas.config={SECURITY_PACKAGE}.plain.PlainLoginModule required username='plain' password='${{env:KAFKA_PASSWORD}}';"
    );
    assert_migrates(&secure_cluster, Listener::SaslTls, &format_sasl_config("PLAIN", &credentials_config));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn scram_with_a_properties_file_that_kafka_tools_accept() {
    let secure_cluster = SecureCluster::shared();
    for_each_case(["SCRAM-SHA-256", "SCRAM-SHA-512"], |mechanism| assert_scram_migration(&secure_cluster, mechanism));
}

fn assert_scram_migration(secure_cluster: &SecureCluster, mechanism: &str) {
    let mut user = build_kafka_script();
    user.args(["tool", &get_kafka_version(), &get_tool_class("ConfigCommand"), "--alter", "--user", "scram"]);
    user.args(["--bootstrap-server", secure_cluster.admin().bootstrap(), "--add-config"]);
    capture_stdout(user.arg(format!("{mechanism}=[password={SECRET}\"]")));
    secure_cluster.allow_all_operations("scram");
    secure_cluster.admin().wait_for_metadata_propagation();
    let credentials_config = format!(
        "sasl.jaas.config={SECURITY_PACKAGE}.scram.ScramLoginModule required \\\r
           username=\"scram\" \\\r
           password=\"{SECRET}\\\\\"\";\r
         ssl.truststore.location={}\r
         ssl.enabled.protocols=TLSv1.3,TLSv1.2\r
         default.api.timeout.ms=60000\r
         key.deserializer=org.apache.kafka.common.serialization.StringDeserializer\r",
        secure_cluster.directory.path().join("ca.crt").display()
    );
    let config = format_sasl_config(mechanism, &credentials_config);
    let mut list = build_kafka_script();
    list.args(["tool", &get_kafka_version(), "org.apache.kafka.tools.TopicCommand", "--list"]);
    list.args(["--bootstrap-server", &secure_cluster.address(Listener::SaslTls), "--command-config"]);
    capture_stdout(list.arg(secure_cluster.write_client_config(&config)));
    // Only the sessions of SCRAM-SHA-256 are short enough to need renewal after the hook.
    let log = migrate_with_hook(secure_cluster, Listener::SaslTls, &config, "sleep 3");
    assert!(mechanism != "SCRAM-SHA-256" || log.contains("re-authenticated"));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn oauth_authenticates_with_oidc() {
    let secure_cluster = SecureCluster::shared();
    secure_cluster.allow_all_operations("service-account-ops");
    for_each_case(["", "extension_pool='blue'"], |extension| {
        let (config, request_count) = start_oidc(&secure_cluster, SECRET, extension);
        assert_migrates(&secure_cluster, Listener::SaslTls, &config);
        assert_eq!(request_count.load(Ordering::Relaxed), 1, "all connections share one token");
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn oauth_token_command_renews_tokens_during_a_migration() {
    let secure_cluster = SecureCluster::shared();
    secure_cluster.allow_all_operations("token-command");
    let command = format!("echo >>tokens-issued\n{}", format_token_command("token-command", 12));
    fs::write(secure_cluster.directory.path().join("token.sh"), command).unwrap();
    let mut scenario = Setup::on_cluster(secure_cluster.admin(), Strategy::DualRead).start();
    scenario.set_plan_key("hooks.before", "sleep 13");
    let config = format_sasl_config("OAUTHBEARER", "sasl.oauthbearer.token.command=sh token.sh");
    secure_cluster.connect(&mut scenario, Listener::SaslTls, &config);
    let outcome = scenario.apply().args(["-v", "-X", "debug=security"]).run().assert_success();
    assert!(outcome.stderr.contains("re-authenticated"));
    assert!(!outcome.stderr.contains(token_endpoint::TOKEN_PREFIX), "a token was printed");
    assert!(fs::read(secure_cluster.directory.path().join("tokens-issued")).unwrap().len() > 1);
    scenario.assert_migrated();
    // These commands create their own clients.
    let topic = scenario.source.to_string();
    let address = secure_cluster.address(Listener::SaslTls);
    build_command(["inspect", &topic, "-b", &address, "--command-config"])
        .args([secure_cluster.write_client_config(&config)])
        .run()
        .assert_success();
    scenario.build_json_command("report").run().assert_success();
    let merged =
        scenario.build_text_command("merge").args(["--group", &format!("merged-{}", scenario.source), "--exit-at-end"]);
    assert!(!merged.args(["--commit-on-read"]).run().assert_success().stdout.is_empty());
    scenario.unset_plan_key("hooks.before");
    scenario.rollback().run().assert_success().assert_state("rolled-back");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn failed_hook_that_prints_its_environment_shows_no_password() {
    let secure_cluster = SecureCluster::shared();
    let mut scenario = Setup::on_cluster(secure_cluster.admin(), Strategy::Discard).prepare();
    secure_cluster.allow_all_operations("plain");
    secure_cluster.connect(
        &mut scenario,
        Listener::SaslTls,
        &format_sasl_config("PLAIN", "sasl.username=plain\nsasl.password=${env:PASSWORD}"),
    );
    scenario.set_plan_key("hooks.before", "env | grep ^PASSWORD; exit 1");
    scenario.set_plan_key("groups.ignore", "*");
    let failed = scenario
        .apply()
        .env("PASSWORD", format!("{SECRET};=\n"))
        .run()
        .assert_exit_code(1)
        .assert_error_contains("PASSWORD=[hidden]");
    assert!(!failed.stdout.contains(SECRET) && !failed.stderr.contains(SECRET));
}

/// The journal consumer must survive the failure, or the run would stop with writes blocked.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn transient_authentication_failure_during_the_pause_is_retried() {
    let secure_cluster = SecureCluster::shared();
    secure_cluster.allow_all_operations("renewed");
    let script = secure_cluster.directory.path().join("renew.sh");
    // Replace the file atomically, because `sh` can be reading it.
    let write_token_script = |subject| {
        let temporary_path = script.with_extension("new");
        fs::write(&temporary_path, format_token_command(subject, 10)).unwrap();
        fs::rename(temporary_path, &script).unwrap();
    };
    write_token_script("renewed");
    let mut scenario = Setup::on_cluster(secure_cluster.admin(), Strategy::Discard).start();
    secure_cluster.connect(
        &mut scenario,
        Listener::SaslTls,
        &format_sasl_config("OAUTHBEARER", "sasl.oauthbearer.token.command=sh renew.sh"),
    );
    let run = scenario.spawn_blocked_in_hook(Hook::StopConsumers, scenario.apply().args(["-v"]));
    // Brokers reject a token with an empty subject.
    write_token_script("");
    wait_until("authentication has failed", || run.stderr().contains("SASL authentication error"));
    // All clients share the token, and re-authenticate before it expires.
    std::thread::sleep(std::time::Duration::from_secs(8));
    write_token_script("renewed");
    scenario.hooks.release_hanging();
    run.wait().assert_success();
    scenario.assert_migrated();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn every_keystore_format_connects() {
    let secure_cluster = SecureCluster::shared();
    let directory = secure_cluster.directory.path();
    secure_cluster.allow_all_operations(CLIENT_CERTIFICATE_SUBJECT);
    for file in ["trust.jks", "trust-pkcs12.jks", "client.p12", "java8.p12"] {
        keystores::create_keystore(directory, file);
    }
    let inline = |file| fs::read_to_string(directory.join(file)).unwrap().trim().replace('\n', " \\\n  ");
    let store = |file| format!("ssl.keystore.location={file}\nssl.keystore.password={SECRET}");
    let key_password_config = format!("ssl.key.password={SECRET}-key");
    for stores in [
        format!("{}\nssl.truststore.location=trust-pkcs12.jks\nssl.truststore.password={SECRET}", store("client.p12")),
        format!("{}\nssl.truststore.location=trust.jks", store("java8.p12")),
        format!("{}\nssl.ca.location=ca.crt", store("openssl.p12")),
        format!("{TRUSTSTORE_CONFIG}\nssl.keystore.type=PEM\nssl.keystore.location=client.pem\n{key_password_config}"),
        format!(
            "ssl.ca.location=ca.crt\nssl.certificate.location=chain.crt\nssl.key.location=locked.key\n{key_password_config}"
        ),
        format!(
            "ssl.truststore.certificates={}\nssl.keystore.certificate.chain={}\nssl.keystore.key={}\n{key_password_config}",
            inline("ca.crt"),
            inline("chain.crt"),
            inline("locked.key")
        ),
    ] {
        run_inspect(&secure_cluster, Listener::MutualTls, &format!("security.protocol=SSL\n{stores}")).assert_success();
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn hostname_is_verified_and_a_trust_store_replaces_the_system_roots() {
    let secure_cluster = SecureCluster::shared();
    let topic = secure_cluster.admin().create_unique_topic("signal", 1, &[]);
    // The certificate names only 127.0.0.1.
    let cases = [
        ("127.0.0.1", "", None),
        ("127.0.0.1", "ssl.truststore.location=untrusted.crt", Some("certificate verify failed")),
        ("localhost", "", Some("hostname mismatch")),
        ("localhost", "ssl.endpoint.identification.algorithm=", None),
    ];
    for_each_case(cases, |&(host, property, expected_error)| {
        let address = secure_cluster.address(Listener::Tls).replace("127.0.0.1", host);
        let command = build_command(["inspect", &topic, "-b", &address, "--command-config"])
            .args([secure_cluster.write_client_config(&format!("security.protocol=SSL\n{property}"))])
            .env("SSL_CERT_FILE", secure_cluster.directory.path().join("ca.crt"));
        match expected_error {
            Some(expected) => command.with_json_output().run().assert_exit_code(1).assert_error_contains(expected),
            None => command.with_json_output().run().assert_success(),
        };
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn invalid_keystore_error_states_the_cause() {
    let secure_cluster = SecureCluster::shared();
    let directory = secure_cluster.directory.path();
    for file in ["trust.jks", "client.jks", "client.jceks"] {
        keystores::create_keystore(directory, file);
    }
    fs::write(directory.join("cut.jks"), &fs::read(directory.join("client.jks")).unwrap()[..300]).unwrap();
    for (file, password, fragment) in [
        ("client.jks", "-wrong", "ssl.keystore.password"),
        ("openssl.p12", "-wrong", "ssl.keystore.password"),
        ("client.jks", "", "ssl.key.password"),
        ("client.pem", "", "ssl.key.password"),
        ("trust.jks", "", "swapped"),
        ("cut.jks", "", "corrupt"),
        ("client.jceks", "", "keytool -importkeystore"),
    ] {
        let config =
            format!("security.protocol=SSL\nssl.keystore.location={file}\nssl.keystore.password={SECRET}{password}");
        run_inspect(&secure_cluster, Listener::MutualTls, &config).assert_exit_code(2).assert_error_contains(fragment);
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn authentication_and_handshake_failures_have_distinct_codes() {
    let secure_cluster = &SecureCluster::shared();
    let invalid_credentials = format!("sasl.username=plain\nsasl.password={SECRET}-wrong");
    let cases = [
        (Listener::SaslTls, format_sasl_config("PLAIN", &invalid_credentials), "login", "Invalid username or password"),
        (Listener::SaslTls, format_sasl_config("PLAIN", &format!("{invalid_credentials}é")), "login", "Latin-1"),
        (Listener::SaslTls, format_sasl_config("SCRAM-SHA-512", &invalid_credentials), "login", "invalid credentials"),
        (
            Listener::Sasl,
            format!("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n{invalid_credentials}"),
            "login",
            "OAUTHBEARER",
        ),
        (Listener::SaslTls, start_oidc(secure_cluster, &format!("{SECRET}-wrong"), "").0, "login", "invalid_client"),
        (
            Listener::SaslTls,
            format_sasl_config("OAUTHBEARER", &format!("sasl.oauthbearer.token.command=echo {SECRET}")),
            "login",
            "SASL",
        ),
        (
            Listener::Tls,
            "security.protocol=SSL\nssl.ca.location=untrusted.crt".into(),
            "tls",
            "certificate verify failed",
        ),
        (Listener::MutualTls, format!("security.protocol=SSL\n{TRUSTSTORE_CONFIG}"), "tls", "certificate"),
        (Listener::Sasl, "security.protocol=SSL".into(), "tls", "handshake"),
        (Listener::Tls, "client.id=plain".into(), "unreachable", "security.protocol"),
        (Listener::Sasl, "client.id=plain".into(), "unreachable", "security.protocol"),
    ];
    std::thread::scope(|scope| {
        for (listener, config, code, fragment) in cases {
            scope.spawn(move || {
                let outcome =
                    run_inspect(secure_cluster, listener, &config).assert_exit_code(1).assert_error_contains(fragment);
                assert_eq!(outcome.json["error"]["code"], code, "{}", outcome.json);
            });
        }
    });
}
