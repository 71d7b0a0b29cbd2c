//! Applies a profile to CreateTopics, IncrementalAlterConfigs and DescribeConfigs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::incremental_alter_configs_request::AlterableConfig;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{
    CreateTopicsRequest, CreateTopicsResponse, DescribeConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse,
};

use super::profiles::{CleanupPolicyRule, Profile, ReplicationRule};
use crate::support::to_str_bytes;

const TOPIC_RESOURCE: i8 = 2;
const DYNAMIC_TOPIC_CONFIG_SOURCE: i8 = 1;
const DELETE_OPERATION: i8 = 1;
const CLEANUP_POLICY: &str = "cleanup.policy";
const REMOTE_STORAGE: &str = "remote.storage.enable";

/// `None` deletes the override.
type ConfigChanges = BTreeMap<String, Option<String>>;
type Overrides = BTreeMap<String, String>;
type Rejection = (ResponseError, &'static str);

#[derive(Clone, Debug)]
pub struct ConfigRequest {
    pub topic: String,
    pub is_create: bool,
    pub changes: ConfigChanges,
}

impl ConfigRequest {
    /// The value to which the request sets `key`.
    pub fn get_value(&self, key: &str) -> Option<&str> {
        self.changes.get(key)?.as_deref()
    }
}

/// A request that awaits the broker's response.
pub struct PendingRequest {
    request: ConfigRequest,
    is_validate_only: bool,
    /// The topic's overrides if the broker accepts the request. A rejected request is forwarded without its topic.
    outcome: Result<Overrides, Rejection>,
}

/// Requests must have one topic each, and use only the operations SET and DELETE.
pub struct TopicRules {
    pub profile: Profile,
    /// Includes the overrides that the broker never receives.
    overrides_by_topic: Mutex<HashMap<String, Overrides>>,
    requests: Mutex<Vec<ConfigRequest>>,
}

impl TopicRules {
    pub fn new(profile: Profile) -> Self {
        Self { profile, overrides_by_topic: Mutex::default(), requests: Mutex::default() }
    }

    pub fn list_requests(&self) -> Vec<ConfigRequest> {
        self.requests.lock().unwrap().clone()
    }

    pub fn rewrite_create_request(&self, request: &mut CreateTopicsRequest) -> PendingRequest {
        let [topic] = &mut request.topics[..] else { panic!("expected one topic in {request:?}") };
        let changes = topic.configs.iter().map(|config| (config.name.to_string(), to_owned_value(&config.value)));
        let config_request =
            ConfigRequest { topic: topic.name.to_string(), is_create: true, changes: changes.collect() };

        let mut changes = self.drop_and_clamp(&config_request.changes, self.profile.create_clamps);
        let is_compacted = has_compaction(changes.get(CLEANUP_POLICY).and_then(Option::as_ref));
        if self.profile.cleanup_policy_rule == CleanupPolicyRule::TieredUnlessCompacted && !is_compacted {
            changes.insert(REMOTE_STORAGE.into(), Some("true".into()));
        }
        let enforced_changes = changes.iter().filter(|(key, _)| self.is_enforced(key));
        topic.configs = Vec::from_iter(enforced_changes.map(|(key, value)| {
            CreatableTopicConfig::default().with_name(to_str_bytes(key)).with_value(value.as_deref().map(to_str_bytes))
        }));
        let outcome = self.rewrite_replication(topic).and_then(|()| apply_changes(Overrides::new(), changes));
        request.topics.retain(|_| outcome.is_ok());
        PendingRequest { request: config_request, is_validate_only: request.validate_only, outcome }
    }

    pub fn rewrite_create_response(&self, response: &mut CreateTopicsResponse, pending: PendingRequest) {
        match &pending.outcome {
            Err((error, message)) => response.topics.push(
                CreatableTopicResult::default()
                    .with_name(to_str_bytes(&pending.request.topic))
                    .with_error_code(error.code())
                    .with_error_message(Some(to_str_bytes(message))),
            ),
            Ok(overrides) if response.topics[0].error_code == 0 => {
                let result = &mut response.topics[0];
                if self.profile.replication_rule != ReplicationRule::Unrestricted {
                    result.replication_factor = 3;
                }
                // Versions before 5 have no configs.
                if let Some(configs) = result.configs.as_mut().filter(|configs| !configs.is_empty()) {
                    for (key, value, is_read_only) in self.list_proxy_overrides(overrides) {
                        configs.retain(|config| config.name.as_str() != key);
                        configs.push(
                            CreatableTopicConfigs::default()
                                .with_name(to_str_bytes(key))
                                .with_value(Some(to_str_bytes(value)))
                                .with_read_only(is_read_only)
                                .with_config_source(DYNAMIC_TOPIC_CONFIG_SOURCE),
                        );
                    }
                }
                self.commit_request(pending);
            }
            Ok(_) => {}
        }
    }

    pub fn rewrite_alter_request(&self, request: &mut IncrementalAlterConfigsRequest) -> PendingRequest {
        let [resource] = &mut request.resources[..] else { panic!("expected one resource in {request:?}") };
        let changes = resource.configs.iter().map(|config| {
            let value = to_owned_value(&config.value).filter(|_| config.config_operation != DELETE_OPERATION);
            (config.name.to_string(), value)
        });
        let topic = resource.resource_name.to_string();
        let current = self.get_overrides(&topic);
        let config_request = ConfigRequest { topic, is_create: false, changes: changes.collect() };

        let changes = self.drop_and_clamp(&config_request.changes, self.profile.alter_clamps);
        let enforced_changes = changes.iter().filter(|(key, _)| self.is_enforced(key));
        resource.configs = Vec::from_iter(enforced_changes.map(|(key, value)| {
            let config = AlterableConfig::default().with_name(to_str_bytes(key));
            match value {
                Some(value) => config.with_value(Some(to_str_bytes(value))),
                None => config.with_config_operation(DELETE_OPERATION),
            }
        }));
        let outcome = match self.find_alter_rejection(&current, &changes, request.validate_only) {
            Some(message) => Err((ResponseError::InvalidConfig, message)),
            None => apply_changes(current, changes),
        };
        request.resources.retain(|_| outcome.is_ok());
        PendingRequest { request: config_request, is_validate_only: request.validate_only, outcome }
    }

    pub fn rewrite_alter_response(&self, response: &mut IncrementalAlterConfigsResponse, pending: PendingRequest) {
        match &pending.outcome {
            Err((error, message)) => response.responses.push(
                AlterConfigsResourceResponse::default()
                    .with_resource_type(TOPIC_RESOURCE)
                    .with_resource_name(to_str_bytes(&pending.request.topic))
                    .with_error_code(error.code())
                    .with_error_message(Some(to_str_bytes(message))),
            ),
            Ok(_) if response.responses[0].error_code == 0 => self.commit_request(pending),
            Ok(_) => {}
        }
    }

    pub fn rewrite_described_configs(&self, response: &mut DescribeConfigsResponse) {
        let results = response.results.iter_mut();
        for result in results.filter(|result| result.resource_type == TOPIC_RESOURCE && result.error_code == 0) {
            for (key, value, is_read_only) in self.list_proxy_overrides(&self.get_overrides(&result.resource_name)) {
                result.configs.retain(|config| config.name.as_str() != key);
                result.configs.push(
                    DescribeConfigsResourceResult::default()
                        .with_name(to_str_bytes(key))
                        .with_value(Some(to_str_bytes(value)))
                        .with_read_only(is_read_only)
                        .with_config_source(DYNAMIC_TOPIC_CONFIG_SOURCE),
                );
            }
        }
    }

    fn get_overrides(&self, topic: &str) -> Overrides {
        self.overrides_by_topic.lock().unwrap().get(topic).cloned().unwrap_or_default()
    }

    fn commit_request(&self, pending: PendingRequest) {
        if let PendingRequest { request, is_validate_only: false, outcome: Ok(overrides) } = pending {
            self.overrides_by_topic.lock().unwrap().insert(request.topic.clone(), overrides);
            self.requests.lock().unwrap().push(request);
        }
    }

    /// Whether the broker receives `key`. It has no remote storage.
    fn is_enforced(&self, key: &str) -> bool {
        key != REMOTE_STORAGE && !self.profile.unenforced_keys.contains(&key)
    }

    /// The key, value and `read_only` flag of each override that the broker does not have.
    fn list_proxy_overrides<'a>(&self, overrides: &'a Overrides) -> Vec<(&'a str, &'a str, bool)> {
        let unenforced = overrides.iter().filter(|(key, _)| !self.is_enforced(key));
        let vendor_configs = self.profile.vendor_configs.iter().map(|&(key, value)| (key, value, true));
        unenforced.map(|(key, value)| (key.as_str(), value.as_str(), false)).chain(vendor_configs).collect()
    }

    fn drop_and_clamp(&self, changes: &ConfigChanges, clamps: &[(&str, i64)]) -> ConfigChanges {
        let Profile { editable_keys, drops_non_editable_keys, dropped_keys, .. } = self.profile;
        let mut changes = changes.clone();
        changes.retain(|key, _| {
            let is_editable = editable_keys.is_none_or(|keys| keys.contains(&key.as_str()));
            (is_editable || !drops_non_editable_keys) && !dropped_keys.contains(&key.as_str())
        });
        for &(key, limit) in clamps {
            if let Some(Some(value)) = changes.get_mut(key) {
                *value = value.parse::<i64>().unwrap().min(limit).to_string();
            }
        }
        changes
    }

    /// The one broker can store only one replica.
    fn rewrite_replication(&self, topic: &mut CreatableTopic) -> Result<(), Rejection> {
        let has_three_replicas = matches!(topic.replication_factor, -1 | 3)
            && topic.assignments.iter().all(|assignment| assignment.broker_ids.len() == 3);
        match self.profile.replication_rule {
            ReplicationRule::Unrestricted => return Ok(()),
            ReplicationRule::RequiresThree if !has_three_replicas => {
                return Err((ResponseError::PolicyViolation, "the replication factor must be 3"));
            }
            ReplicationRule::ForcesThree if !topic.assignments.is_empty() => {
                return Err((ResponseError::PolicyViolation, "replica assignments are not allowed"));
            }
            ReplicationRule::RequiresThree | ReplicationRule::ForcesThree => {}
        }
        if !topic.assignments.is_empty() {
            topic.num_partitions = std::mem::take(&mut topic.assignments).len().try_into().unwrap();
        }
        topic.replication_factor = 1;
        Ok(())
    }

    fn find_alter_rejection(
        &self,
        current: &Overrides,
        changes: &ConfigChanges,
        is_validate_only: bool,
    ) -> Option<&'static str> {
        if !self.profile.allows_override_deletion && !is_validate_only && changes.values().any(Option::is_none) {
            return Some("an override cannot be deleted");
        }
        let is_tiered = |value: Option<&String>| value.is_some_and(|value| value == "true");
        if is_tiered(current.get(REMOTE_STORAGE))
            && changes.get(REMOTE_STORAGE).is_some_and(|value| !is_tiered(value.as_ref()))
        {
            return Some("remote.storage.enable cannot be disabled");
        }
        let new_policy = changes.get(CLEANUP_POLICY)?.as_deref();
        let is_compact_delete =
            new_policy.is_some_and(|policy| policy.contains("compact") && policy.contains("delete"));
        match self.profile.cleanup_policy_rule {
            CleanupPolicyRule::CreateOnly => Some("cleanup.policy can be set only when the topic is created"),
            CleanupPolicyRule::NoDeleteToCompactDelete
                if is_compact_delete && !has_compaction(current.get(CLEANUP_POLICY)) =>
            {
                Some("cleanup.policy cannot change from delete to compact,delete")
            }
            _ => None,
        }
    }
}

fn to_owned_value(value: &Option<impl ToString>) -> Option<String> {
    value.as_ref().map(ToString::to_string)
}

fn has_compaction(cleanup_policy: Option<&String>) -> bool {
    cleanup_policy.is_some_and(|policy| policy.contains("compact"))
}

/// Like Kafka, rejects a result that is both tiered and compacted.
fn apply_changes(mut overrides: Overrides, changes: ConfigChanges) -> Result<Overrides, Rejection> {
    for (key, value) in changes {
        match value {
            Some(value) => overrides.insert(key, value),
            None => overrides.remove(&key),
        };
    }
    if overrides.get(REMOTE_STORAGE).is_some_and(|value| value == "true")
        && has_compaction(overrides.get(CLEANUP_POLICY))
    {
        return Err((ResponseError::InvalidConfig, "remote.storage.enable=true requires cleanup.policy=delete"));
    }
    Ok(overrides)
}
