//! The controller: validates each change, and appends it to the metadata log.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::config::{ConfigOverrides, TopicConfig};
use super::log::PartitionLog;
use super::metadata::Partition;
use super::{Cluster, KafkaResult, MetadataImage, Topic};

pub struct NewTopic {
    pub name: String,
    /// `None` lets the controller assign one.
    pub id: Option<Uuid>,
    pub assignment: ReplicaAssignment,
    pub overrides: ConfigOverrides,
}

pub enum ReplicaAssignment {
    Automatic {
        partition_count: usize,
        replication_factor: usize,
    },
    /// Each partition's brokers, leader first.
    Manual(Vec<Vec<usize>>),
}

impl NewTopic {
    pub fn new(name: &str, partition_count: usize, replication_factor: usize) -> Self {
        let assignment = ReplicaAssignment::Automatic { partition_count, replication_factor };
        Self { name: name.into(), id: None, assignment, overrides: ConfigOverrides::new() }
    }
}

impl Cluster {
    fn commit_change(&mut self, change: impl FnOnce(&mut MetadataImage)) {
        let mut image = MetadataImage { deleted_topic: None, ..MetadataImage::clone(self.get_controller_image()) };
        change(&mut image);
        self.metadata_log.push(Rc::new(image));
    }

    fn restrict_config(&self, previous: Option<&TopicConfig>, config: TopicConfig) -> KafkaResult<TopicConfig> {
        self.config_restrictions.iter().try_fold(config, |config, rule| rule.restrict_config(previous, config))
    }

    fn replace_topic(&mut self, topic: Topic) {
        self.commit_change(|image| {
            let slot = image.topics.iter_mut().find(|existing| existing.id == topic.id).expect("the topic exists");
            *slot = Rc::new(topic);
        });
    }

    /// Leaders are live brokers. As in KRaft, a fenced broker can be a follower.
    fn assign_replicas(&self, partition_count: usize, replication_factor: usize) -> KafkaResult<Vec<Vec<usize>>> {
        let (live_brokers, broker_count) = (&self.get_controller_image().live_brokers, self.brokers.len());
        if live_brokers.is_empty() || !(1..=broker_count).contains(&replication_factor) {
            return Err(ResponseError::InvalidReplicationFactor);
        }
        let assign = |partition| {
            let leader = live_brokers[(self.metadata_log.len() + partition) % live_brokers.len()];
            (0..replication_factor).map(|replica| (leader + replica) % broker_count).collect()
        };
        Ok((0..partition_count).map(assign).collect())
    }

    fn create_partition(&self, replicas: Vec<usize>) -> KafkaResult<Partition> {
        let leader =
            replicas.iter().copied().find(|replica| self.get_controller_image().live_brokers.contains(replica));
        Ok(Partition {
            leader: Some(leader.ok_or(ResponseError::InvalidReplicaAssignment)?),
            leader_epoch: 0,
            replicas,
        })
    }

    /// Contracts: `existing_name_masks_other_errors`, `validation_changes_nothing`.
    pub fn create_topic(&mut self, new: NewTopic, is_validate_only: bool) -> KafkaResult<()> {
        if new.name == "." {
            return Err(ResponseError::InvalidTopicException);
        }
        if self.find_topic(&new.name).is_some() {
            return Err(ResponseError::TopicAlreadyExists);
        }
        let config = self.restrict_config(None, TopicConfig::create(new.overrides)?)?;
        let replicas = match new.assignment {
            ReplicaAssignment::Manual(replicas) => replicas,
            ReplicaAssignment::Automatic { partition_count, replication_factor } => {
                self.assign_replicas(partition_count, replication_factor)?
            }
        };
        let partitions: Vec<_> =
            replicas.into_iter().map(|replicas| self.create_partition(replicas)).collect::<Result<_, _>>()?;
        if !is_validate_only {
            let log_index = self.logs.len();
            self.logs.push(partitions.iter().map(|_| PartitionLog::default()).collect());
            let id = new.id.unwrap_or(Uuid::from_u64_pair(u64::MAX, log_index as u64));
            let topic = Topic { name: new.name.into(), id, log_index, partitions, config };
            self.commit_change(|image| image.topics.push(Rc::new(topic)));
        }
        Ok(())
    }

    /// What a Metadata request of an application does. Returns the `log_index` of the topic if it was created.
    /// Contract: `metadata_request_auto_creates_a_topic`.
    pub fn auto_create_topic(&mut self, name: &str) -> Option<usize> {
        self.create_topic(NewTopic::new(name, 1, 1), false).ok().map(|()| self.logs.len() - 1)
    }

    /// Contract: `recreated_topic_has_a_new_id`.
    pub fn delete_topic(&mut self, id: Uuid) -> KafkaResult<()> {
        let topic = self.get_controller_image().find_topic_by_id(id).ok_or(ResponseError::UnknownTopicId)?;
        let (name, log_index) = (topic.name.clone(), topic.log_index);
        self.logs[log_index].iter_mut().for_each(|log| log.is_deleted = true);
        self.commit_change(|image| {
            image.topics.retain(|topic| topic.id != id);
            image.deleted_topic = Some(name);
        });
        Ok(())
    }

    /// Contract: `partition_count_only_grows`.
    pub fn add_partitions(&mut self, name: &str, total_count: usize, is_validate_only: bool) -> KafkaResult<()> {
        let mut topic = Topic::clone(self.find_topic(name).ok_or(ResponseError::UnknownTopicOrPartition)?);
        if total_count <= topic.partitions.len() {
            return Err(ResponseError::InvalidPartitions);
        }
        for replicas in
            self.assign_replicas(total_count - topic.partitions.len(), topic.partitions[0].replicas.len())?
        {
            topic.partitions.push(self.create_partition(replicas)?);
        }
        if !is_validate_only {
            self.logs[topic.log_index].resize_with(total_count, PartitionLog::default);
            self.replace_topic(topic);
        }
        Ok(())
    }

    pub fn alter_config<'a>(
        &mut self,
        name: &str,
        changes: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
        is_validate_only: bool,
    ) -> KafkaResult<()> {
        let topic = self.find_topic(name).ok_or(ResponseError::UnknownTopicOrPartition)?;
        let config = self.restrict_config(Some(&topic.config), topic.config.alter(changes)?)?;
        if !is_validate_only {
            self.replace_topic(Topic {
                name: topic.name.clone(),
                partitions: topic.partitions.clone(),
                config,
                ..**topic
            });
        }
        Ok(())
    }

    /// Fences or unfences `broker`, and elects a leader for each partition that has no live one.
    /// Measured by `tests/kafka/replication.rs`.
    pub(super) fn set_broker_liveness(&mut self, broker: usize, is_live: bool) {
        if self.get_controller_image().live_brokers.contains(&broker) == is_live {
            return;
        }
        self.commit_change(|image| {
            image.live_brokers.retain(|live| *live != broker);
            image.live_brokers.extend(is_live.then_some(broker));
            image.live_brokers.sort_unstable();
            for partition in image.topics.iter_mut().flat_map(|topic| &mut Rc::make_mut(topic).partitions) {
                let mut candidates = partition.leader.iter().chain(&partition.replicas).copied();
                let leader = candidates.find(|candidate| image.live_brokers.contains(candidate));
                partition.leader_epoch += i32::from(leader != partition.leader);
                partition.leader = leader;
            }
        });
    }
}
