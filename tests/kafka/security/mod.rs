//! Brokers with an authorizer, and a listener for each authentication mechanism.

mod acls;
mod application_config;
mod authentication;
mod aws_endpoints;
mod aws_iam;
mod connection_quotas;
mod fences;
mod keystores;
mod permissions;
mod placement;
mod token_endpoint;

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use rdkafka::ClientConfig;
use tempfile::TempDir;

pub use acls::build_acl;

use crate::support::{Brokers, CommandOutput, Kafka, Scenario, compile_java, generate_unique_name, get_kafka_version};

/// Every password and token in these tests contains this string, so one search finds any leak.
const SECRET: &str = "s3cr3t";

/// A listener, as the offset of its port from the PLAINTEXT port.
#[derive(Clone, Copy)]
enum Listener {
    Tls = 2,
    MutualTls = 3,
    SaslTls = 4,
    Sasl = 5,
    Iam = 6,
    /// Accepts one connection per second.
    RateLimited = 7,
}

/// The anonymous principal is a super user, which the tests use for setup.
pub struct SecureCluster {
    brokers: Brokers,
    /// Certificates, keystores and client config files.
    directory: TempDir,
    _plugin_classes: TempDir,
}

impl SecureCluster {
    /// One broker for all the tests that run at the same time.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<SecureCluster>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap();
        shared.upgrade().unwrap_or_else(|| {
            let started = Arc::new(Self::start(1, &[]));
            *shared = Arc::downgrade(&started);
            started
        })
    }

    fn start(node_count: u8, extra_properties: &[&str]) -> Self {
        let directory = TempDir::with_prefix("cutover-secured-").unwrap();
        keystores::create_certificates(directory.path());
        let directory_path = directory.path().display();
        let security = "org.apache.kafka.common.security";
        // The default OAUTHBEARER validator takes unsigned tokens, and so any principal.
        let oauth =
            format!("{security}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"broker\";");
        let properties = format!(
            "listeners=PLAINTEXT://127.0.0.1:@PORT@,CONTROLLER://127.0.0.1:@PORT1@,TLS://127.0.0.1:@PORT2@,\
               MTLS://127.0.0.1:@PORT3@,SASLTLS://127.0.0.1:@PORT4@,SASL://127.0.0.1:@PORT5@,\
               IAM://127.0.0.1:@PORT6@,LIMITED://127.0.0.1:@PORT7@
             listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,TLS:SSL,MTLS:SSL,\
               SASLTLS:SASL_SSL,SASL:SASL_PLAINTEXT,IAM:SASL_SSL,LIMITED:PLAINTEXT
             num.network.threads=1
             authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
             super.users=User:ANONYMOUS
             ssl.keystore.type=PEM
             ssl.keystore.location={directory_path}/broker.pem
             ssl.truststore.type=PEM
             ssl.truststore.location={directory_path}/ca.crt
             listener.name.mtls.ssl.client.auth=required
             sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
             listener.name.sasltls.plain.sasl.jaas.config={security}.plain.PlainLoginModule required user_plain=\"{SECRET};=\";
             listener.name.sasltls.scram-sha-256.sasl.jaas.config={security}.scram.ScramLoginModule required;
             listener.name.sasltls.scram-sha-512.sasl.jaas.config={security}.scram.ScramLoginModule required;
             listener.name.sasltls.oauthbearer.sasl.jaas.config={oauth}
             listener.name.sasltls.connections.max.reauth.ms=60000
             listener.name.sasltls.scram-sha-256.connections.max.reauth.ms=5000
             listener.name.sasl.sasl.enabled.mechanisms=OAUTHBEARER
             listener.name.sasl.oauthbearer.sasl.jaas.config={oauth}
             listener.name.iam.sasl.enabled.mechanisms=OAUTHBEARER
             listener.name.iam.oauthbearer.sasl.jaas.config={oauth}
             listener.name.iam.oauthbearer.sasl.server.callback.handler.class=IamValidator
             listener.name.iam.connections.max.reauth.ms=900000
             listener.name.limited.max.connection.creation.rate=1"
        );
        let properties: Vec<_> = properties.lines().map(str::trim).chain(extra_properties.iter().copied()).collect();
        let classes = compile_java("security/IamValidator.java");
        let brokers = Brokers::start_with_plugins(node_count, classes.path(), &properties);
        Self { brokers, directory, _plugin_classes: classes }
    }

    pub fn admin(&self) -> Kafka {
        self.brokers.kafka()
    }

    fn address(&self, listener: Listener) -> String {
        let (host, port) = self.brokers.address(1).split_once(':').unwrap();
        format!("{host}:{}", port.parse::<u16>().unwrap() + listener as u16)
    }

    /// The cluster as the principal `User:NAME` sees it.
    fn connect_as(&self, name: &str) -> Kafka {
        Kafka::from_config(
            ClientConfig::new()
                .set("bootstrap.servers", self.address(Listener::Sasl))
                .set("security.protocol", "sasl_plaintext")
                .set("sasl.mechanism", "OAUTHBEARER")
                .set("enable.sasl.oauthbearer.unsecure.jwt", "true")
                .set("sasl.oauthbearer.config", format!("principal={name}")),
        )
    }

    /// Writes a client config file next to the keystores, which it references by relative paths.
    fn write_client_config(&self, text: &str) -> PathBuf {
        let path = self.directory.path().join(generate_unique_name("client"));
        fs::write(&path, text).unwrap();
        path
    }

    fn connect(&self, scenario: &mut Scenario, listener: Listener, config: &str) {
        scenario.set_plan_key("cluster.bootstrap_server", self.address(listener));
        scenario.set_plan_key("cluster.command_config", self.write_client_config(config).to_str().unwrap());
    }

    /// Makes `cutover` the principal `User:NAME`.
    fn authenticate_as(&self, scenario: &mut Scenario, name: &str) {
        let config = format!(
            "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\n\
             sasl.jaas.config=OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"{name}\";"
        );
        self.connect(scenario, Listener::Sasl, &config);
    }
}

#[track_caller]
fn assert_no_secret_leaked(outcome: CommandOutput) -> CommandOutput {
    for line in outcome.stdout.lines().chain(outcome.stderr.lines()) {
        assert!(!line.contains(SECRET) && !line.contains("PRIVATE KEY"), "a secret is in: {line}");
    }
    outcome
}

/// The class of one of the tools that moved to another package in Kafka 4.
fn get_tool_class(name: &str) -> String {
    format!("{}.{name}", if get_kafka_version().starts_with('3') { "kafka.admin" } else { "org.apache.kafka.tools" })
}
