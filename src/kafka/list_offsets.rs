//! Where a topic's partitions start and end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};

use super::cluster::{REQUEST_TIMEOUT, check_result_count, encode_string, take_single};
use super::wire::check_error_code;
use super::{Cluster, Code, EndOffsets, Error, LogStartOffsets, Offsets, Positions};

const CONSUMER_REPLICA_ID: i32 = -1;
/// Makes a replica answer with its own log end offset. It takes no more permission than a consumer's request.
const DEBUGGING_REPLICA_ID: i32 = -2;
const LATEST_TIMESTAMP: i64 = -1;
/// The log start offset, remote segments included.
const EARLIEST_TIMESTAMP: i64 = -2;
/// A search by timestamp may have to download indexes and a segment from tiered storage.
const TIMESTAMP_SEARCH_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Leader {
    partition: i32,
    broker: i32,
    epoch: i32,
}

#[derive(Clone, Copy, PartialEq)]
enum OffsetSpec {
    LogStart,
    LastStable,
    HighWatermark,
    LogEnd,
    Timestamp(i64),
}

impl Cluster {
    /// The log start offsets. Those of a tiered topic lie in remote storage.
    pub async fn fetch_log_start_offsets(&self, topic: &str) -> Result<LogStartOffsets, Error> {
        self.list_offsets(topic, OffsetSpec::LogStart).await
    }

    /// The high watermarks.
    pub async fn fetch_high_watermarks(&self, topic: &str) -> Result<EndOffsets, Error> {
        self.list_offsets(topic, OffsetSpec::HighWatermark).await
    }

    /// The last stable offsets: below the high watermarks wherever a transaction is open.
    pub async fn fetch_last_stable_offsets(&self, topic: &str) -> Result<EndOffsets, Error> {
        self.list_offsets(topic, OffsetSpec::LastStable).await
    }

    /// The leaders' log end offsets: above the high watermarks wherever an in-sync follower lacks records.
    pub async fn fetch_log_end_offsets(&self, topic: &str) -> Result<EndOffsets, Error> {
        self.list_offsets(topic, OffsetSpec::LogEnd).await
    }

    /// The first offset at or after `timestamp_ms`, in the partitions that have one.
    pub async fn fetch_offsets_for_timestamp(&self, topic: &str, timestamp_ms: i64) -> Result<Positions, Error> {
        let mut positions: Positions = self.list_offsets(topic, OffsetSpec::Timestamp(timestamp_ms.max(0))).await?;
        positions.retain(|_, offset| *offset >= 0);
        Ok(positions)
    }

    async fn list_offsets<Kind>(&self, topic: &str, spec: OffsetSpec) -> Result<Offsets<Kind>, Error> {
        let list_once = || async move {
            let cached = self.cache.lock().leaders.get(topic).cloned();
            let Some(cached) = cached else {
                return self.request_offsets(topic, &self.request_leaders(topic).await?, spec).await;
            };
            // Leaders seldom change, so they are checked alongside the request and not a round trip before it.
            let checked = async {
                match self.request_leaders(topic).await? == cached {
                    true => Ok(()),
                    false => Err(Error::new(Code::NotLeaderForPartition, "its partitions or their leaders changed")),
                }
            };
            let outcome = futures::try_join!(checked, self.request_offsets(topic, &cached, spec));
            if outcome.is_err() {
                self.cache.lock().leaders.remove(topic);
            }
            outcome.map(|((), offsets)| offsets)
        };
        let offsets = self.retry_topic_request(format!("read the offsets of `{topic}`"), list_once).await?;
        Ok(offsets.into_iter().collect())
    }

    /// One attempt, for a call that has its own retries.
    pub(super) async fn request_high_watermarks(&self, topic: &str) -> Result<EndOffsets, Error> {
        let offsets =
            self.request_offsets(topic, &self.request_leaders(topic).await?, OffsetSpec::HighWatermark).await?;
        Ok(offsets.into_iter().collect())
    }

    async fn request_leaders(&self, topic: &str) -> Result<Arc<[Leader]>, Error> {
        let partitions = self.request_topic_metadata(topic, None).await?.partitions;
        let leaders = partitions.iter().map(|partition| match (partition.partition_index, partition.leader_id.0) {
            (index, ..0) => Err(Error::new(Code::LeaderNotAvailable, format!("partition {index} has no leader"))),
            (index, broker) => Ok(Leader { partition: index, broker, epoch: partition.leader_epoch }),
        });
        let leaders: Arc<[Leader]> = leaders.collect::<Result<_, _>>()?;
        self.cache.lock().leaders.insert(topic.into(), Arc::clone(&leaders));
        Ok(leaders)
    }

    /// One partition's error fails the whole call.
    async fn request_offsets(
        &self,
        topic: &str,
        leaders: &[Leader],
        spec: OffsetSpec,
    ) -> Result<Vec<(i32, i64)>, Error> {
        let (timestamp, timeout) = match spec {
            OffsetSpec::LogStart => (EARLIEST_TIMESTAMP, REQUEST_TIMEOUT),
            OffsetSpec::Timestamp(timestamp) => (timestamp, TIMESTAMP_SEARCH_TIMEOUT),
            _ => (LATEST_TIMESTAMP, REQUEST_TIMEOUT),
        };
        let mut by_broker = BTreeMap::<i32, Vec<_>>::new();
        for leader in leaders {
            // A follower would answer `DEBUGGING_REPLICA_ID` too. It refuses an epoch in which it was the leader.
            let partition = ListOffsetsPartition::default()
                .with_partition_index(leader.partition)
                .with_current_leader_epoch(leader.epoch)
                .with_timestamp(timestamp);
            by_broker.entry(leader.broker).or_default().push(partition);
        }
        let replica_id = if spec == OffsetSpec::LogEnd { DEBUGGING_REPLICA_ID } else { CONSUMER_REPLICA_ID };
        let responses = by_broker.into_iter().map(|(broker, partitions)| async move {
            let request = ListOffsetsRequest::default()
                .with_replica_id(replica_id.into())
                .with_isolation_level((spec == OffsetSpec::LastStable).into())
                .with_timeout_ms(timeout.as_millis() as i32)
                .with_topics(vec![
                    ListOffsetsTopic::default().with_name(encode_string(topic)).with_partitions(partitions),
                ]);
            take_single(self.client.send(broker, request, timeout).await?.topics)
        });
        let mut offsets = Vec::with_capacity(leaders.len());
        for result in try_join_all(responses).await?.into_iter().flat_map(|topic| topic.partitions) {
            check_error_code(result.error_code, None)?;
            if result.offset < 0 && timestamp < 0 {
                let reason = format!("partition {} returned no offset", result.partition_index);
                return Err(Error::new(Code::OffsetNotAvailable, reason));
            }
            offsets.push((result.partition_index, result.offset));
        }
        check_result_count(offsets.len(), leaders.len())?;
        Ok(offsets)
    }
}
