//! Writes the merged stream to one topic, for applications that cannot use the merged consumer.

use std::num::NonZeroU32;

use super::{Delivery, MergeError};
use crate::kafka::{Cluster, Codec, RecordView, WriteError, Writer, WriterConfig, encode_body};
use crate::partitioning::Partitioner;

pub struct TopicSink {
    writer: Writer,
    partitioner: Partitioner,
    partitions: NonZeroU32,
}

impl TopicSink {
    /// Every member of a group must use the same partitioner, or a key would be split.
    pub async fn open(
        cluster: &Cluster,
        topic: &str,
        partitioner: Partitioner,
        codec: &str,
    ) -> Result<Self, MergeError> {
        let topic_metadata =
            cluster.describe_topic(topic).await?.ok_or_else(|| MergeError::NoTopic(topic.to_owned()))?;
        let (end_offsets, topic_config) =
            tokio::try_join!(cluster.fetch_high_watermarks(topic), cluster.fetch_topic_config(topic))?;
        let config = WriterConfig {
            topic,
            topic_id: Some(&topic_metadata.id),
            end_offsets: &end_offsets,
            is_exclusive: false,
            codec: Codec::from_name(codec).expect("a plan's `compression` is a codec"),
            max_batch_bytes: topic_config.get("max.message.bytes").unwrap_or(usize::MAX),
            reports_records: false,
        };
        let writer = Writer::open(cluster.config(), &config).await?;
        Ok(Self { writer, partitioner, partitions: topic_metadata.partition_count() })
    }

    /// Waits until every record has been acknowledged.
    pub async fn write_batch(&mut self, batch: &[Delivery]) -> Result<(), WriteError> {
        for delivery in batch {
            let partition = self.partitioner.map_partition(delivery.key(), delivery.partition(), self.partitions);
            let body = encode_body(delivery.key(), delivery.value(), delivery.headers());
            let record = RecordView::new(partition, 0, delivery.get_stored_timestamp().unwrap_or(-1), &body);
            self.writer.append(partition as usize, &record);
        }
        self.writer.flush().await?;
        // Nothing reads this topic back.
        self.writer.take_reports();
        Ok(())
    }
}
