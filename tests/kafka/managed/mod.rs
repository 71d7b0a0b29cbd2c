//! Migrations on imitations of managed services. `support/service/profiles.rs` lists their rules.

mod acl_fence;
mod compaction;
mod destinations;
mod imitation;
mod matrix;
mod quotas;
mod rehearsal;
mod replication;
mod size_fence;
mod tool_topics;

use crate::copy::prepare_without_traffic;
use crate::support::service::{ConfigRequest, Profile, Service};
use crate::support::{Scenario, Setup, Strategy};

type TopicConfig = &'static [(&'static str, &'static str)];

/// Every profile allows these keys. The fence overwrites the first, and a copy overrides the second.
const PLAIN: TopicConfig = &[("max.message.bytes", "2000000"), ("retention.ms", "21600000")];
const COMPACTED: TopicConfig = &[("max.message.bytes", "2000000"), ("cleanup.policy", "compact")];

fn build_setup(service: &Service, strategy: Strategy, config: TopicConfig) -> Setup {
    Setup {
        config: config.to_vec(),
        topic_prefix: service.profile().name,
        // Each record is then too large to pass a fence that consists of `max.message.bytes` alone.
        sequence_width: 12,
        ..Setup::on_cluster(service.kafka.clone(), strategy)
    }
}

/// Adds the overrides that `service` gives the source to the config that the assertions expect.
fn expect_added_configs(service: &Service, mut scenario: Scenario) -> Scenario {
    let added_configs = service.profile().list_added_configs(&scenario.setup.config);
    scenario.setup.config.extend(added_configs);
    scenario
}

/// A source with history, whose applications are not running.
fn prepare_scenario(service: &Service, strategy: Strategy, config: TopicConfig) -> Scenario {
    expect_added_configs(service, build_setup(service, strategy, config).prepare())
}

/// An empty source, with no groups and hooks that do nothing.
fn prepare_idle_scenario(service: &Service, strategy: Strategy, config: TopicConfig) -> Scenario {
    expect_added_configs(service, prepare_without_traffic(build_setup(service, strategy, config)))
}

/// A source under traffic.
fn start_scenario(profile: Profile, strategy: Strategy, config: TopicConfig) -> (Service, Scenario) {
    let service = Service::start(profile);
    let scenario = prepare_scenario(&service, strategy, config);
    scenario.start_apps();
    (service, scenario)
}

/// The tool's requests for the target and for staging.
fn list_destination_requests(service: &Service, scenario: &Scenario) -> Vec<ConfigRequest> {
    // The first request created the source.
    let requests = service.list_config_requests().into_iter().skip(1);
    requests.filter(|request| request.topic == scenario.target || request.topic.contains(".staging.")).collect()
}
