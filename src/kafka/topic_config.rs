//! Topic and broker config: DescribeConfigs and IncrementalAlterConfigs.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};

use super::cluster::{encode_string, take_single};
use super::wire::check_error_code;
use super::{Cluster, Error, RequestMode};

const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
const DYNAMIC_TOPIC_CONFIG_SOURCE: i8 = 1;
const SET_OPERATION: i8 = 0;
const DELETE_OPERATION: i8 = 1;

/// The config set on the topic itself, as opposed to inherited from the broker.
pub type ConfigOverrides = BTreeMap<String, String>;
/// Config values to set, or with `None` to delete. Other keys are unchanged.
pub type ConfigChanges = BTreeMap<String, Option<String>>;

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub overrides: ConfigOverrides,
    /// Every value in force, inherited or not.
    pub effective: BTreeMap<String, String>,
    /// Keys that the broker lists without a value.
    pub hidden: BTreeSet<String>,
    /// The overrides that the broker marks as read-only.
    pub read_only_keys: BTreeSet<String>,
}

impl Config {
    pub fn get<T: FromStr>(&self, key: &str) -> Option<T> {
        self.effective.get(key)?.parse().ok()
    }

    /// Whether brokers replace the timestamps of the records that they are sent.
    pub fn uses_log_append_time(&self) -> bool {
        self.effective.get("message.timestamp.type").is_some_and(|kind| kind == "LogAppendTime")
    }

    pub fn is_compacted(&self) -> bool {
        self.effective.get("cleanup.policy").is_some_and(|policy| policy.contains("compact"))
    }
}

impl Cluster {
    pub async fn fetch_topic_config(&self, topic: &str) -> Result<Config, Error> {
        let action = format!("read the config of `{topic}`");
        self.retry_topic_request(action, || self.request_config(None, TOPIC_RESOURCE, topic)).await
    }

    /// The topic's config on `broker`. The request is not retried, since that broker may have left.
    pub async fn fetch_topic_config_from_broker(&self, broker: i32, topic: &str) -> Result<Config, Error> {
        self.request_config(Some(broker), TOPIC_RESOURCE, topic).await
    }

    /// The config of the first broker to respond.
    pub async fn fetch_broker_config(&self) -> Result<Config, Error> {
        let request = |broker: i32| {
            Box::pin(async move { self.request_config(Some(broker), BROKER_RESOURCE, &broker.to_string()).await })
        };
        self.retry_request("read a broker's config", || async move {
            let brokers = self.request_cluster_info().await?.brokers;
            Ok(futures::future::select_ok(brokers.into_iter().take(3).map(request)).await?.0)
        })
        .await
    }

    async fn request_config(&self, broker: Option<i32>, resource_type: i8, name: &str) -> Result<Config, Error> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(resource_type)
            .with_resource_name(encode_string(name))
            .with_configuration_keys(None);
        let response = self.send(broker, DescribeConfigsRequest::default().with_resources(vec![resource])).await?;
        let result = take_single(response.results)?;
        check_error_code(result.error_code, result.error_message.as_deref())?;
        let mut config = Config::default();
        for entry in result.configs {
            let key = entry.name.to_string();
            // Null is a sensitive value that the broker withholds, or an unset key.
            let Some(value) = entry.value else {
                config.hidden.insert(key);
                continue;
            };
            if entry.config_source == DYNAMIC_TOPIC_CONFIG_SOURCE {
                config.overrides.insert(key.clone(), value.to_string());
                config.read_only_keys.extend(entry.read_only.then(|| key.clone()));
            }
            config.effective.insert(key, value.to_string());
        }
        Ok(config)
    }

    /// Success means that the controller has the change. Brokers enforce it some time later.
    /// Returns the brokers that may yet make it a second time, if they are only suspended.
    pub async fn alter_topic_config(
        &self,
        topic: &str,
        changes: &ConfigChanges,
        mode: RequestMode,
    ) -> Result<BTreeSet<i32>, Error> {
        if changes.is_empty() {
            return Ok(BTreeSet::new());
        }
        let configs = changes.iter().map(|(key, value)| {
            AlterableConfig::default()
                .with_name(encode_string(key))
                .with_config_operation(if value.is_some() { SET_OPERATION } else { DELETE_OPERATION })
                .with_value(value.as_deref().map(encode_string))
        });
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(encode_string(topic))
            .with_configs(configs.collect());
        let request = &IncrementalAlterConfigsRequest::default()
            .with_resources(vec![resource])
            .with_validate_only(mode == RequestMode::Validate);
        self.retry_change(format!("change the config of `{topic}`"), |controller| async move {
            let result = take_single(self.send(Some(controller), request.clone()).await?.responses)?;
            check_error_code(result.error_code, result.error_message.as_deref())
        })
        .await
    }
}
