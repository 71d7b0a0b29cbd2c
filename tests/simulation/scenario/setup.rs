//! Builds the world in which a scenario starts.

use kafka_protocol::protocol::StrBytes;

use super::Scenario;
use crate::applications::{Consumer, GroupKind, Producer};
use crate::cluster::config::ConfigRestriction;
use crate::cluster::groups::Commit;
use crate::cluster::{Cluster, NewTopic};
use crate::engine::World;

/// How long before the run the history was written.
const HISTORY_AGE_MS: i64 = 600_000;

impl Scenario {
    /// The brokers and the applications, with no topics yet and no application running.
    pub fn create_empty_world(&self, is_traced: bool) -> World {
        let mut world = World::new(self.seed, Cluster::new(self.broker_lags_ms.len(), self.seed));
        world.cluster.has_produce_by_topic_id = self.has_produce_by_topic_id;
        for (broker, lag_ms) in world.cluster.brokers.iter_mut().zip(&self.broker_lags_ms) {
            broker.metadata_lag_ms = *lag_ms;
        }
        world.trace = is_traced.then(Vec::new);
        world.network.jitter_percent = self.jitter_percent;
        world.faults.pending = self.faults.iter().cloned().collect();
        let applications = &mut world.applications;
        applications.activity_percent = self.activity_percent;
        applications.consumers = self.consumers.iter().cloned().map(Consumer::new).collect();
        let names = self.list_topic_names();
        applications.producers =
            names.map(|(source, target)| Producer::new(source, target, self.is_transactional)).collect();
        world
    }

    /// The sources have their history, each group has read a prefix of it, and the applications are running.
    pub fn create_world(&self, is_traced: bool) -> World {
        let mut world = self.create_empty_world(is_traced);
        let sources = Vec::from_iter(self.list_topic_names().map(|(source, _)| StrBytes::from(source)));
        for source in &sources {
            let mut new = NewTopic::new(source, self.source_partition_count, self.replication_factor);
            new.overrides = self.source_config.iter().map(|&(key, value)| (key.into(), value.into())).collect();
            world.cluster.create_topic(new, false).expect("the scenario's topic is valid");
        }
        world.cluster.apply_all_metadata();
        // No service has a topic that breaks its own rules.
        let config = world.cluster.find_topic(&sources[0]).expect("the source was created").config.clone();
        let admits_source = |rule: &ConfigRestriction| {
            rule.restrict_config(None, config.clone()).is_ok_and(|restricted| restricted.overrides == config.overrides)
        };
        world.cluster.config_restrictions = self.config_restrictions.iter().copied().filter(admits_source).collect();

        world.cluster.start_time_ms -= HISTORY_AGE_MS;
        for index in 0..self.consumers.len() {
            world.start_consumer(index, sources.clone());
        }
        for batch_index in 0..self.history_batch_count {
            for (topic_index, source) in sources.iter().enumerate() {
                world.applications.producers[topic_index].start(source.clone());
                world.send_next_batch(topic_index);
            }
            for (index, consumer) in self.consumers.iter().enumerate() {
                if consumer.kind == GroupKind::Running || batch_index < self.history_batch_count / 2 {
                    world.poll_consumer(index);
                }
            }
        }
        world.cluster.start_time_ms += HISTORY_AGE_MS;

        for (index, consumer) in
            self.consumers.iter().enumerate().filter(|(_, consumer)| consumer.kind != GroupKind::Running)
        {
            world.stop_consumer(index);
            // As a Java consumer does. Otherwise `latest` would skip records with no migration at all.
            let commits = &mut world.cluster.get_or_create_group(&consumer.group.into()).commits;
            for (source, partition) in sources
                .iter()
                .flat_map(|source| (0..self.source_partition_count as i32).map(move |partition| (source, partition)))
            {
                commits
                    .entry((source.clone(), partition))
                    .or_insert(Commit { offset: 0, metadata: StrBytes::default() });
            }
        }
        world.apply_hook("start_producers", &sources);
        world
    }
}
