//! Fetches one topic's assigned partitions indefinitely, in bounded memory.
//!
//! Each leader has at most one request in flight. Batches stay compressed until they are polled, and
//! fetching stops while enough of them are buffered.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::Instant;
use uuid::Uuid;

use super::ConsumerBatch;
use crate::kafka::records::fetch::{FetchedBatch, Isolation, PartitionRequest, PartitionResponse, fetch_partitions};
use crate::kafka::records::router::{Leaders, Router, is_retriable};
use crate::kafka::wire::Client;
use crate::kafka::{Code, Error};

/// Limits the buffer, and separately the sum of the responses in flight.
const MAX_BUFFERED_BYTES: usize = 4 << 20;
const MAX_PARTITION_BYTES: usize = 1 << 20;
/// A newly assigned partition waits up to this long for the request that is in flight to its leader.
const MAX_WAIT: Duration = Duration::from_millis(200);
const RETRY_BACKOFF: Duration = Duration::from_millis(100);
/// A former leader can go on serving fetches as a follower, without an error.
const METADATA_MAX_AGE: Duration = Duration::from_secs(10);

pub(super) struct TopicFetcher {
    router: Arc<Router>,
    isolation: Isolation,
    leaders: Leaders,
    /// `None` while a metadata request is in flight.
    metadata_due_at: Option<Instant>,
    positions: BTreeMap<i32, FetchPosition>,
    in_flight: FuturesUnordered<LocalBoxFuture<'static, Response>>,
    busy_brokers: BTreeSet<i32>,
    buffer: VecDeque<Buffered>,
    buffered_bytes: usize,
    /// Orders the partitions in a request, since a broker fills its response from the first.
    response_count: u64,
    expired_count: u64,
}

struct FetchPosition {
    offset: i64,
    /// Whether `offset` only stands for the log start offset, so that the offsets below that were never due.
    is_reset: bool,
    /// The value of `response_count` when it last advanced, or `None` before its first successful fetch.
    advanced_at: Option<u64>,
    retry_at: Instant,
}

impl FetchPosition {
    fn new(offset: Option<i64>) -> Self {
        Self { offset: offset.unwrap_or(0), is_reset: offset.is_none(), advanced_at: None, retry_at: Instant::now() }
    }
}

enum Response {
    Metadata(Result<Leaders, Error>),
    Fetch {
        broker_id: i32,
        requests: Vec<PartitionRequest>,
        result: Result<Vec<Result<PartitionResponse, Error>>, Error>,
    },
}

struct Buffered {
    topic_id: Uuid,
    partition: i32,
    next_offset: i64,
    fetched: Option<FetchedBatch>,
}

impl Buffered {
    fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.fetched.as_ref().map_or(0, |fetched| fetched.batch.stored_size())
    }
}

impl TopicFetcher {
    pub(super) fn new(client: Client, topic: &str, isolation: Isolation) -> Self {
        Self {
            router: Arc::new(Router::new(client, topic)),
            isolation,
            leaders: Leaders::default(),
            metadata_due_at: Some(Instant::now()),
            positions: BTreeMap::new(),
            in_flight: FuturesUnordered::new(),
            busy_brokers: BTreeSet::new(),
            buffer: VecDeque::new(),
            buffered_bytes: 0,
            response_count: 0,
            expired_count: 0,
        }
    }

    pub(super) fn topic(&self) -> &str {
        &self.router.topic
    }

    /// Nil until the next metadata response, once the topic is known to have been recreated.
    pub(super) fn get_topic_id(&self) -> Uuid {
        self.router.get_topic_id()
    }

    /// An `offset` of `None` means the log start offset.
    pub(super) fn assign_partition(&mut self, partition: i32, offset: Option<i64>) {
        // The topic may have been created again while this member had none of it.
        if self.positions.is_empty() {
            self.reset_connections();
        }
        self.positions.insert(partition, FetchPosition::new(offset));
    }

    pub(super) fn revoke_partitions(&mut self, partitions: &BTreeSet<i32>) {
        self.positions.retain(|partition, _| !partitions.contains(partition));
        self.buffer.retain(|buffered| !partitions.contains(&buffered.partition));
        self.buffered_bytes = self.buffer.iter().map(Buffered::memory_bytes).sum();
    }

    pub(super) fn take_expired_count(&mut self) -> u64 {
        std::mem::take(&mut self.expired_count)
    }

    /// Decodes buffered batches until they reach `max_bytes`. `context` is woken when a response arrives.
    pub(super) fn poll_batches(
        &mut self,
        max_bytes: usize,
        context: &mut Context,
    ) -> Result<Vec<ConsumerBatch>, Error> {
        loop {
            self.send_requests();
            match self.in_flight.poll_next_unpin(context) {
                Poll::Ready(Some(response)) => self.handle_response(response)?,
                Poll::Ready(None) | Poll::Pending => break,
            }
        }
        let (mut batches, mut bytes) = (Vec::new(), 0);
        while bytes < max_bytes
            && let Some(buffered) = self.buffer.pop_front()
        {
            self.buffered_bytes -= buffered.memory_bytes();
            let records = buffered.fetched.as_ref().map(FetchedBatch::decode).transpose()?.unwrap_or_default();
            let batch = ConsumerBatch::new(buffered.topic_id, buffered.partition, buffered.next_offset, records);
            bytes += batch.memory_bytes();
            batches.push(batch);
        }
        Ok(batches)
    }

    /// Discards the topic ID, the leaders and the requests in flight.
    fn reset_connections(&mut self) {
        self.router = Arc::new(Router::new(self.router.client.clone(), self.topic()));
        (self.leaders, self.metadata_due_at) = (Leaders::default(), Some(Instant::now()));
        self.in_flight.clear();
        self.busy_brokers.clear();
    }

    fn schedule_metadata_refresh(&mut self) {
        self.metadata_due_at = self.metadata_due_at.map(|due_at| due_at.min(Instant::now() + RETRY_BACKOFF));
    }

    fn send_requests(&mut self) {
        let now = Instant::now();
        if self.positions.is_empty() || self.buffered_bytes >= MAX_BUFFERED_BYTES {
            return;
        }
        if self.metadata_due_at.take_if(|due_at| *due_at <= now).is_some() {
            let router = Arc::clone(&self.router);
            self.in_flight.push(async move { Response::Metadata(router.fetch_leaders(0).await) }.boxed_local());
        }
        let (mut by_broker, mut lacks_leader) = (BTreeMap::<_, Vec<_>>::new(), false);
        for (&partition, position) in self.positions.iter().filter(|(_, position)| position.retry_at <= now) {
            match self.leaders.get_leader(partition as usize) {
                Ok(broker_id) if self.busy_brokers.contains(&broker_id) => {}
                Ok(broker_id) => {
                    by_broker.entry(broker_id).or_default().push((position.advanced_at, partition, position.offset))
                }
                Err(_) => lacks_leader = true,
            }
        }
        if lacks_leader {
            self.schedule_metadata_refresh();
        }
        let broker_count = by_broker.len() + self.busy_brokers.len();
        for (broker_id, mut partitions) in by_broker {
            partitions.sort_unstable();
            // A partition is not committed before its first response, and other members may be waiting for that.
            let max_wait = if partitions[0].0.is_none() { Duration::ZERO } else { MAX_WAIT };
            let max_bytes = MAX_BUFFERED_BYTES / broker_count;
            let requests = Vec::from_iter(partitions.into_iter().map(|(_, partition, offset)| PartitionRequest {
                partition,
                offsets: offset..i64::MAX,
                max_bytes: MAX_PARTITION_BYTES,
            }));
            let (router, isolation) = (Arc::clone(&self.router), self.isolation);
            let fetch = async move {
                let result = fetch_partitions(&router, broker_id, &requests, isolation, max_wait, max_bytes).await;
                Response::Fetch { broker_id, requests, result }
            };
            self.busy_brokers.insert(broker_id);
            self.in_flight.push(fetch.boxed_local());
        }
    }

    fn handle_response(&mut self, response: Response) -> Result<(), Error> {
        match response {
            Response::Metadata(Ok(leaders)) => {
                (self.leaders, self.metadata_due_at) = (leaders, Some(Instant::now() + METADATA_MAX_AGE));
            }
            // Another topic has the name, and the deleted one's offsets mean nothing in it.
            Response::Metadata(Err(error)) if error.code == Code::UnknownTopicId => {
                self.reset_connections();
                self.positions.values_mut().for_each(|position| *position = FetchPosition::new(None));
            }
            Response::Metadata(Err(error)) if is_retriable(&error) => {
                self.metadata_due_at = Some(Instant::now() + RETRY_BACKOFF);
            }
            Response::Metadata(Err(error)) => return Err(error),
            Response::Fetch { broker_id, requests, result } => {
                self.busy_brokers.remove(&broker_id);
                self.response_count += 1;
                let results = result.unwrap_or_else(|error| requests.iter().map(|_| Err(error.clone())).collect());
                for (request, result) in requests.iter().zip(results) {
                    self.handle_partition_response(request, result)?;
                }
            }
        }
        Ok(())
    }

    fn handle_partition_response(
        &mut self,
        request: &PartitionRequest,
        result: Result<PartitionResponse, Error>,
    ) -> Result<(), Error> {
        let (topic_id, partition) = (self.get_topic_id(), request.partition);
        // It may have been revoked, or fetched from a new leader, since the request was sent.
        let position = self.positions.get_mut(&partition).filter(|position| position.offset == request.offsets.start);
        let Some(position) = position else { return Ok(()) };
        let response = match result {
            Ok(response) => response,
            // The offset is beyond the end. Reading from the start repeats records at worst, and skips none.
            Err(error) if error.code == Code::OffsetOutOfRange => {
                *position = FetchPosition::new(None);
                return Ok(());
            }
            Err(error) if is_retriable(&error) => {
                position.retry_at = Instant::now() + RETRY_BACKOFF;
                self.schedule_metadata_refresh();
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        if response.next_offset == position.offset && position.advanced_at.is_some() {
            return Ok(());
        }
        if response.is_expired && !position.is_reset {
            self.expired_count += response.next_offset.abs_diff(position.offset);
        }
        (position.offset, position.is_reset) = (response.next_offset, false);
        position.advanced_at = Some(self.response_count);

        let ends_with_batch = response.batches.last().is_some_and(|last| last.offsets.end == response.next_offset);
        let gap = (!ends_with_batch).then_some(Buffered {
            topic_id,
            partition,
            next_offset: response.next_offset,
            fetched: None,
        });
        let batches = response.batches.into_iter();
        let batches = batches.map(|fetched| Buffered {
            topic_id,
            partition,
            next_offset: fetched.offsets.end,
            fetched: Some(fetched),
        });
        for buffered in batches.chain(gap) {
            self.buffered_bytes += buffered.memory_bytes();
            self.buffer.push_back(buffered);
        }
        Ok(())
    }
}
