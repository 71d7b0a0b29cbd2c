//! One Fetch request, and the batches in its response that a consumer would be given.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::{AbortedTransaction, PartitionData};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest};

use super::batch::{Batch, CONTROL, DecodedBatch, TRANSACTIONAL};
use super::error::DecodeError;
use super::router::Router;
use crate::kafka::wire::{Connection, check_error_code};
use crate::kafka::{Code, Error};

/// How long a broker has to respond, in addition to the request's `max_wait`.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// The last version of Fetch that identifies a topic by name.
const LAST_VERSION_BY_NAME: i16 = 12;
const FIRST_VERSION_WITH_LEADER_EPOCH: i16 = 9;
const EARLIEST_TIMESTAMP: i64 = -2;
const LATEST_TIMESTAMP: i64 = -1;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Isolation {
    /// Includes aborted records and those of open transactions.
    Uncommitted = 0,
    Committed = 1,
}

pub struct PartitionRequest {
    pub partition: i32,
    pub offsets: Range<i64>,
    pub max_bytes: usize,
}

/// A data batch, and the part of it that was requested.
#[derive(Clone)]
pub struct FetchedBatch {
    pub partition: i32,
    pub offsets: Range<i64>,
    pub batch: Batch,
}

impl FetchedBatch {
    /// Whether every offset of the batch was requested.
    pub fn is_whole(&self) -> bool {
        self.offsets == self.batch.offsets()
    }

    pub fn decode(&self) -> Result<DecodedBatch, Error> {
        let decoded = self.batch.decode(self.partition, &self.offsets);
        decoded.map_err(|error| describe_corruption(self.partition, self.offsets.start, &error))
    }
}

#[derive(Default)]
pub struct PartitionResponse {
    pub batches: Vec<FetchedBatch>,
    /// Past control batches, aborted batches and deleted offsets.
    pub next_offset: i64,
    /// Whether the requested offset was below the log start offset, which `next_offset` then is.
    pub is_expired: bool,
    /// Whether compaction has removed any offset below `next_offset`. Markers and aborted records are still stored.
    pub is_compacted: bool,
    pub largest_batch_size: usize,
}

/// Returns one result for each of `requests`, in order. A broker exceeds `max_bytes` only for the first batch.
pub async fn fetch_partitions(
    router: &Router,
    broker_id: i32,
    requests: &[PartitionRequest],
    isolation: Isolation,
    max_wait: Duration,
    max_response_bytes: usize,
) -> Result<Vec<Result<PartitionResponse, Error>>, Error> {
    let connection = router.connect(broker_id, 0).await?;
    let build_partition = |request: &PartitionRequest, version: i16| {
        let has_epoch = version >= FIRST_VERSION_WITH_LEADER_EPOCH;
        FetchPartition::default()
            .with_current_leader_epoch(if has_epoch { router.get_leader_epoch(request.partition) } else { -1 })
            .with_partition(request.partition)
            .with_fetch_offset(request.offsets.start)
            .with_partition_max_bytes(request.max_bytes as i32)
    };
    let build_request = |version| {
        let partitions = requests.iter().map(|request| build_partition(request, version));
        let topic = FetchTopic::default().with_partitions(partitions.collect());
        let topic = match version {
            ..=LAST_VERSION_BY_NAME => topic.with_topic(router.get_topic_name()),
            _ => topic.with_topic_id(router.get_topic_id()),
        };
        FetchRequest::default()
            .with_max_wait_ms(max_wait.as_millis() as i32)
            .with_min_bytes(1)
            .with_max_bytes(
                requests.iter().map(|request| request.max_bytes).sum::<usize>().min(max_response_bytes) as i32
            )
            .with_isolation_level(isolation as i8)
            .with_topics(vec![topic])
    };
    let versions = 4..=if router.get_topic_id().is_nil() { LAST_VERSION_BY_NAME } else { i16::MAX };
    let response = connection.send_versioned(versions, build_request, max_wait + REQUEST_TIMEOUT).await?;
    check_error_code(response.error_code, None)?;

    let partitions = response.responses.into_iter().flat_map(|topic| topic.partitions);
    let mut partitions: HashMap<_, _> = partitions.map(|data| (data.partition_index, data)).collect();
    let (mut results, mut out_of_range) = (Vec::new(), Vec::new());
    for (index, request) in requests.iter().enumerate() {
        // A throttled response has no partitions.
        let data = partitions.remove(&request.partition).unwrap_or_default();
        let result = read_partition(data, request, isolation, requests.len() > 1);
        if result.as_ref().is_err_and(|error| error.code == Code::OffsetOutOfRange) {
            out_of_range.push(index);
        }
        results.push(result);
    }
    if !out_of_range.is_empty() {
        let partitions = Vec::from_iter(out_of_range.iter().map(|&index| requests[index].partition));
        let list = |timestamp| list_offsets(router, &connection, &partitions, timestamp);
        let (starts, ends) = futures::try_join!(list(EARLIEST_TIMESTAMP), list(LATEST_TIMESTAMP))?;
        for index in out_of_range {
            results[index] = skip_expired_offsets(&requests[index], &starts, &ends);
        }
    }
    Ok(results)
}

fn read_partition(
    data: PartitionData,
    request: &PartitionRequest,
    isolation: Isolation,
    shares_response: bool,
) -> Result<PartitionResponse, Error> {
    check_error_code(data.error_code, None)
        .map_err(|error| Error::new(error.code, format!("partition {}: {}", request.partition, error.reason)))?;
    let mut records = data.records.unwrap_or_default();
    if shares_response {
        // A slice would keep the other partitions' bytes in memory.
        records = Bytes::copy_from_slice(&records);
    }
    let aborted = data.aborted_transactions.filter(|_| isolation == Isolation::Committed).unwrap_or_default();
    select_batches(request.partition, &request.offsets, records, aborted)
}

/// Splits `records` into batches, and drops control batches, `aborted` batches and whatever is outside `offsets`.
pub fn select_batches(
    partition: i32,
    offsets: &Range<i64>,
    mut records: Bytes,
    mut aborted: Vec<AbortedTransaction>,
) -> Result<PartitionResponse, Error> {
    aborted.sort_by_key(|transaction| std::cmp::Reverse(transaction.first_offset));
    let mut aborted_producers = HashSet::new();
    let mut response = PartitionResponse { next_offset: offsets.start, ..PartitionResponse::default() };
    while response.next_offset < offsets.end {
        let start = response.next_offset;
        let corrupt = |error| describe_corruption(partition, start, &error);
        let Some(batch) = Batch::split_from(&mut records).map_err(corrupt)? else { break };
        let batch_offsets = batch.offsets();
        response.largest_batch_size = response.largest_batch_size.max(batch.stored_size());
        response.is_compacted |= batch_offsets.start > start || batch.has_offset_gaps();
        response.next_offset = batch_offsets.end.clamp(start, offsets.end);

        while let Some(transaction) = aborted.pop_if(|transaction| transaction.first_offset < batch_offsets.end) {
            aborted_producers.insert(transaction.producer_id.0);
        }
        if batch.has_attribute(CONTROL) {
            if aborted_producers.contains(&batch.producer_id()) && is_abort_marker(&batch).map_err(corrupt)? {
                aborted_producers.remove(&batch.producer_id());
            }
            continue;
        }
        let is_aborted = batch.has_attribute(TRANSACTIONAL) && aborted_producers.contains(&batch.producer_id());
        let offsets = batch_offsets.start.max(start)..response.next_offset;
        if !is_aborted && !offsets.is_empty() && batch.record_count() > 0 {
            response.batches.push(FetchedBatch { partition, offsets, batch });
        }
    }
    Ok(response)
}

/// A control record's key is a 16-bit version and a 16-bit type, which is 0 for an abort.
fn is_abort_marker(batch: &Batch) -> Result<bool, DecodeError> {
    let decoded = batch.decode(0, &batch.offsets())?;
    Ok(decoded.records().any(|record| matches!(record.key(), Some([_, _, 0, 0, ..]))))
}

fn describe_corruption(partition: i32, offset: i64, error: &DecodeError) -> Error {
    let reason = format!("the batch at offset {offset} of partition {partition} cannot be decoded: {error}");
    Error::new(Code::BadMessage, reason)
}

type ListedOffsets = HashMap<i32, Result<i64, Error>>;

async fn list_offsets(
    router: &Router,
    connection: &Connection,
    partitions: &[i32],
    timestamp: i64,
) -> Result<ListedOffsets, Error> {
    let to_request = |&index| ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp);
    let topic = ListOffsetsTopic::default().with_name(router.get_topic_name());
    let topics = vec![topic.with_partitions(partitions.iter().map(to_request).collect())];
    let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(topics);
    let response = connection.send_versioned(1..=7, |_| request, REQUEST_TIMEOUT).await?;
    let partitions = response.topics.into_iter().flat_map(|topic| topic.partitions);
    Ok(partitions
        .map(|data| (data.partition_index, check_error_code(data.error_code, None).map(|()| data.offset)))
        .collect())
}

fn skip_expired_offsets(
    request: &PartitionRequest,
    starts: &ListedOffsets,
    ends: &ListedOffsets,
) -> Result<PartitionResponse, Error> {
    let (partition, offset) = (request.partition, request.offsets.start);
    let unknown =
        || Error::new(Code::OffsetNotAvailable, format!("offset {offset} of partition {partition} is out of range"));
    let get_offset = |offsets: &ListedOffsets| offsets.get(&partition).cloned().unwrap_or_else(|| Err(unknown()));
    let (start, end) = (get_offset(starts)?, get_offset(ends)?);
    if end < offset {
        let reason = format!("partition {partition} ends at offset {end}, before {offset}");
        return Err(Error::new(Code::OffsetOutOfRange, reason));
    }
    if start <= offset {
        return Err(unknown());
    }
    Ok(PartitionResponse {
        next_offset: start.min(request.offsets.end),
        is_expired: true,
        ..PartitionResponse::default()
    })
}
