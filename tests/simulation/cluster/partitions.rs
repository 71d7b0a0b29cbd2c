//! What a broker does as the leader of a partition. It decides by its own metadata, which can be stale.

use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::batch::Batch;
use super::log::PartitionLog;
use super::{Cluster, KafkaResult, Topic};

/// A partition as a request names it.
#[derive(Clone, Copy)]
pub struct PartitionAddress<'a> {
    pub topic_name: &'a str,
    /// If it is not nil, it takes precedence over `topic_name`.
    pub topic_id: Uuid,
    pub partition: i32,
    /// -1 disables the check.
    pub leader_epoch: i32,
}

#[derive(Clone, Copy, Debug)]
pub struct AppendedBatch {
    pub log_index: usize,
    pub base_offset: i64,
    pub log_append_time_ms: Option<i64>,
}

impl<'a> PartitionAddress<'a> {
    pub fn by_name(topic_name: &'a str, partition: i32) -> Self {
        Self { topic_name, topic_id: Uuid::nil(), partition, leader_epoch: -1 }
    }
}

impl Cluster {
    /// A broker that lags still leads the partitions of a deleted topic. One that the controller has replaced as
    /// leader refuses at once, which real Kafka does only for `acks=all`. Contract: `recreated_topic_has_a_new_id`.
    fn check_leader(&self, broker: usize, address: PartitionAddress) -> KafkaResult<&Topic> {
        let image = self.get_broker_image(broker);
        let topic = match address.topic_id.is_nil() {
            true => image.find_topic(address.topic_name).ok_or(ResponseError::UnknownTopicOrPartition)?,
            false => image.find_topic_by_id(address.topic_id).ok_or(ResponseError::UnknownTopicId)?,
        };
        let index = address.partition as usize;
        let partition = topic.partitions.get(index).ok_or(ResponseError::UnknownTopicOrPartition)?;
        let current = self.get_controller_image().find_topic_by_id(topic.id).unwrap_or(topic);
        match address.leader_epoch {
            epoch if epoch > partition.leader_epoch => Err(ResponseError::UnknownLeaderEpoch),
            epoch @ 0.. if epoch < partition.leader_epoch => Err(ResponseError::FencedLeaderEpoch),
            _ if partition.leader == Some(broker) && current.partitions[index].leader == Some(broker) => Ok(topic),
            _ => Err(ResponseError::NotLeaderOrFollower),
        }
    }

    pub fn get_leader_log(&self, broker: usize, address: PartitionAddress) -> KafkaResult<&PartitionLog> {
        Ok(&self.logs[self.check_leader(broker, address)?.log_index][address.partition as usize])
    }

    pub fn append_batch(
        &mut self,
        broker: usize,
        address: PartitionAddress,
        batch: &Batch,
    ) -> KafkaResult<AppendedBatch> {
        let topic = self.check_leader(broker, address)?;
        topic.config.validate_batch(batch)?;
        let log_append_time_ms = topic.config.uses_log_append_time().then(|| self.get_time_ms());
        let log_index = topic.log_index;
        self.has_log_changes = true;
        let base_offset = self.logs[log_index][address.partition as usize].append_batch(batch, log_append_time_ms)?;
        Ok(AppendedBatch { log_index, base_offset, log_append_time_ms })
    }

    /// What retention does too. Contract: `fetch_below_the_log_start_is_out_of_range`.
    pub fn delete_records(&mut self, broker: usize, address: PartitionAddress, before_offset: i64) -> KafkaResult<()> {
        let log_index = self.check_leader(broker, address)?.log_index;
        let log = &mut self.logs[log_index][address.partition as usize];
        log.start_offset = log.start_offset.max(before_offset);
        Ok(())
    }
}
