//! Imitations of managed Kafka services. One shared broker rejects configs through `ProfilePolicy.java`. A proxy for
//! each test adds the behaviour that a policy cannot produce, such as silent config changes.

mod cluster_metadata;
mod profiles;
mod proxy;
mod topic_rules;

use std::sync::{Arc, LazyLock};

pub use profiles::{AIVEN, APACHE_KAFKA, CONFLUENT_CLOUD, MSK_SERVERLESS, NO_COMPACTION_LAG, Profile, REDPANDA};
pub use topic_rules::ConfigRequest;

use super::{Brokers, Kafka, compile_java};
use topic_rules::TopicRules;

static POLICY_BROKER: LazyLock<Brokers> = LazyLock::new(|| {
    let classes = compile_java("support/service/ProfilePolicy.java");
    let mut properties =
        Vec::from(["create.topic", "alter.config"].map(|policy| format!("{policy}.policy.class.name=ProfilePolicy")));
    let profiles = [CONFLUENT_CLOUD, MSK_SERVERLESS, AIVEN, REDPANDA, NO_COMPACTION_LAG];
    properties.extend(profiles.iter().flat_map(format_policy_properties));
    // A mutation quota then allows a burst of one second, not eleven.
    properties.push("controller.quota.window.num=1".into());
    Brokers::start_with_plugins(1, classes.path(), &Vec::from_iter(properties.iter().map(String::as_str)))
});

fn format_policy_properties(profile: &Profile) -> Vec<String> {
    let name = profile.name;
    let editable = profile.editable_keys.map(|keys| format!("profile.{name}.editable={}", keys.join(",")));
    let ranges = profile.value_ranges.iter();
    let ranges = ranges.map(|(key, range)| format!("profile.{name}.range.{key}={},{}", range.start(), range.end()));
    ranges.chain(editable).collect()
}

/// A cluster that behaves as a [`Profile`] describes, for topics whose names start with the profile's `name`.
pub struct Service {
    /// Connects through the proxy.
    pub kafka: Kafka,
    topic_rules: Arc<TopicRules>,
}

impl Service {
    pub fn start(profile: Profile) -> Self {
        let topic_rules = Arc::new(TopicRules::new(profile));
        let address = proxy::spawn_proxy(POLICY_BROKER.address(1), topic_rules.clone());
        Self { kafka: Kafka::connect(&address.to_string()), topic_rules }
    }

    pub fn profile(&self) -> Profile {
        self.topic_rules.profile
    }

    /// Connects to the broker itself, which reports the configs that it enforces.
    pub fn connect_without_proxy() -> Kafka {
        POLICY_BROKER.kafka()
    }

    /// The creates and config changes that succeeded, in order and as the clients sent them.
    pub fn list_config_requests(&self) -> Vec<ConfigRequest> {
        self.topic_rules.list_requests()
    }
}
