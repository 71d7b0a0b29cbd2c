//! Sends encoded batches to their leaders, several at a time, and retries them in sequence order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::Instant;

use super::super::router::{Leaders, Router, is_retriable};
use super::{DeliveryReport, SendDeadline, WriteError};
use crate::kafka::wire::check_error_code;
use crate::kafka::{Code, Error};

/// A broker recognizes a retry of a producer's last five batches in each partition.
const MAX_IN_FLIGHT_BATCHES: usize = 5;
/// A broker handles one request of a connection at a time, and decompresses each batch to validate it.
const CONNECTIONS_PER_BROKER: usize = 3;
const MAX_IN_FLIGHT_REQUESTS: usize = 16;
const REQUEST_BYTES: usize = 1 << 20;
/// How long a leader waits for its followers.
const REPLICATION_TIMEOUT: Duration = Duration::from_secs(15);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// How long one batch is retried.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(120);
/// The same, for a topic that the brokers do not know.
const UNKNOWN_TOPIC_TIMEOUT: Duration = Duration::from_secs(30);
/// The last version of Produce that identifies a topic by name.
const LAST_VERSION_BY_NAME: i16 = 12;

pub struct Acknowledgement {
    pub report: DeliveryReport,
    pub pending_bytes: usize,
}

pub struct EncodedBatch {
    /// Its index among the partition's batches.
    pub number: u64,
    pub bytes: Bytes,
    pub acknowledgement: Acknowledgement,
}

/// A broker ID and a connection index.
type ConnectionId = (i32, usize);
/// A partition and a batch number.
type BatchId = (usize, u64);

enum Event {
    Leaders(Result<Leaders, Error>),
    Produced(ConnectionId, Vec<BatchId>, Result<ProduceResponse, Error>),
}

#[derive(Default)]
struct PartitionQueue {
    /// Unacknowledged batches by number. The thread pool finishes them in any order.
    batches: BTreeMap<u64, EncodedBatch>,
    first_number: u64,
    /// For each sent batch from `first_number` on: its base offset or error, once there is a response.
    results: VecDeque<Option<Result<Option<i64>, Error>>>,
    /// The last batch that was sent with no earlier one unacknowledged.
    last_sent_alone: Option<u64>,
    /// A broker accepts any sequence number as a producer's first, so a second batch could overtake a failed first.
    /// Until the first acknowledgement, and after a failure, one batch is in flight.
    is_pipelined: bool,
    is_backing_off: bool,
    failing_since: Option<Instant>,
    /// Since when every failure has been an unknown topic or partition.
    missing_since: Option<Instant>,
}

impl PartitionQueue {
    fn get_next_batch(&self) -> Option<&EncodedBatch> {
        let window = if self.is_pipelined { MAX_IN_FLIGHT_BATCHES } else { 1 };
        let has_failed = self.results.iter().any(|result| matches!(result, Some(Err(_))));
        let is_blocked = self.is_backing_off || has_failed || self.results.len() >= window;
        self.batches.get(&(self.first_number + self.results.len() as u64)).filter(|_| !is_blocked)
    }

    fn mark_sent(&mut self) {
        if self.results.is_empty() {
            self.last_sent_alone = Some(self.first_number);
        }
        self.results.push_back(None);
    }

    /// Returns `error` unless the first batch can be sent again.
    fn back_off(&mut self, error: Error) -> Result<(), Error> {
        let has_later_step_started =
            error.code == Code::OutOfOrderSequenceNumber && self.last_sent_alone != Some(self.first_number);
        self.missing_since = error.is_unknown_topic().then(|| self.missing_since.unwrap_or_else(Instant::now));
        let has_timed_out = self.failing_since.get_or_insert_with(Instant::now).elapsed() > DELIVERY_TIMEOUT
            || self.missing_since.is_some_and(|since| since.elapsed() > UNKNOWN_TOPIC_TIMEOUT);
        if has_timed_out || !(has_later_step_started || is_retriable(&error)) {
            return Err(error);
        }
        self.results.clear();
        (self.is_pipelined, self.is_backing_off) = (false, true);
        Ok(())
    }
}

pub struct Pipeline {
    router: Arc<Router>,
    is_exclusive: bool,
    pub send_deadline: SendDeadline,
    leaders: Option<Leaders>,
    is_refreshing_leaders: bool,
    /// Consecutive retriable failures.
    failure_count: u32,
    queues: Vec<PartitionQueue>,
    request_counts: BTreeMap<ConnectionId, usize>,
    tasks: FuturesUnordered<BoxFuture<'static, Event>>,
    acknowledger: UnboundedSender<Result<Acknowledgement, WriteError>>,
}

impl Pipeline {
    pub fn new(
        router: Arc<Router>,
        partition_count: usize,
        is_exclusive: bool,
        acknowledger: UnboundedSender<Result<Acknowledgement, WriteError>>,
    ) -> Self {
        Self {
            router,
            is_exclusive,
            send_deadline: SendDeadline::default(),
            leaders: None,
            is_refreshing_leaders: false,
            failure_count: 0,
            queues: std::iter::repeat_with(PartitionQueue::default).take(partition_count).collect(),
            request_counts: BTreeMap::new(),
            tasks: FuturesUnordered::new(),
            acknowledger,
        }
    }

    /// Runs until the first failure that cannot be retried, which it reports.
    pub async fn run(mut self, mut batches: UnboundedReceiver<Result<EncodedBatch, Error>>) {
        self.refresh_leaders();
        let mut received = Vec::new();
        let error = loop {
            let result = tokio::select! {
                biased;
                Some(event) = self.tasks.next() => self.handle_event(event),
                count = batches.recv_many(&mut received, 4096) => match count {
                    0 => return,
                    _ => received.drain(..).try_for_each(|batch| batch.map(|batch| self.enqueue_batch(batch)).map_err(Into::into)),
                },
            };
            if let Err(error) = result.and_then(|()| self.send_batches()) {
                break error;
            }
        };
        // The writer may have been dropped.
        let _ = self.acknowledger.send(Err(error));
    }

    fn enqueue_batch(&mut self, batch: EncodedBatch) {
        self.queues[batch.acknowledgement.report.partition as usize].batches.insert(batch.number, batch);
    }

    fn handle_event(&mut self, event: Event) -> Result<(), WriteError> {
        match event {
            Event::Leaders(Ok(leaders)) => {
                if self.leaders.is_none() {
                    self.open_connections(&leaders);
                }
                (self.leaders, self.is_refreshing_leaders) = (Some(leaders), false);
                for queue in &mut self.queues {
                    queue.is_backing_off = false;
                    if queue.batches.is_empty() {
                        (queue.failing_since, queue.missing_since) = (None, None);
                    }
                }
            }
            Event::Leaders(Err(error)) => {
                self.is_refreshing_leaders = false;
                let has_leaders = self.leaders.is_some();
                for queue in self.queues.iter_mut().filter(|queue| queue.is_backing_off || !has_leaders) {
                    queue.back_off(error.clone())?;
                }
                self.retry_after(&error);
            }
            Event::Produced(connection_id, batch_ids, response) => {
                self.request_counts.entry(connection_id).and_modify(|count| *count -= 1);
                let responses = response.map(|response| {
                    let partitions = response.responses.into_iter().flat_map(|topic| topic.partition_responses);
                    partitions.map(|partition| (partition.index as usize, partition)).collect::<BTreeMap<_, _>>()
                });
                for (partition, number) in batch_ids {
                    let result = match &responses {
                        Ok(responses) => read_base_offset(partition, responses.get(&partition)),
                        Err(error) => Err(error.clone()),
                    };
                    let queue = &mut self.queues[partition];
                    queue.results[(number - queue.first_number) as usize] = Some(result);
                    self.complete_batches(partition)?;
                }
            }
        }
        Ok(())
    }

    /// Acknowledges the partition's batches in order. After a failure, it waits for every response and then retries.
    fn complete_batches(&mut self, partition: usize) -> Result<(), WriteError> {
        let queue = &mut self.queues[partition];
        while let Some(&Some(Ok(base_offset))) = queue.results.front() {
            queue.results.pop_front();
            let batch = queue.batches.remove(&queue.first_number).expect("a sent batch stays until it is acknowledged");
            let expected = batch.acknowledgement.report.offsets.start;
            if let Some(actual) = base_offset.filter(|&actual| self.is_exclusive && actual != expected) {
                return Err(WriteError::UnexpectedOffset { partition: partition as i32, expected, actual });
            }
            queue.first_number += 1;
            (queue.is_pipelined, queue.failing_since, queue.missing_since) = (true, None, None);
            let _ = self.acknowledger.send(Ok(batch.acknowledgement));
        }
        if let Some(Some(Err(error))) = queue.results.front().cloned()
            && queue.results.iter().all(Option::is_some)
        {
            queue.back_off(error.clone())?;
            self.retry_after(&error);
        }
        if self.failure_count > 0 && self.queues.iter().all(|queue| queue.failing_since.is_none()) {
            self.failure_count = 0;
        }
        Ok(())
    }

    fn retry_after(&mut self, error: &Error) {
        if !self.is_refreshing_leaders {
            tracing::debug!(topic = self.router.topic, reason = error.reason, "retrying a write");
            self.failure_count += 1;
            self.refresh_leaders();
        }
    }

    fn refresh_leaders(&mut self) {
        self.is_refreshing_leaders = true;
        let (router, failure_count) = (self.router.clone(), self.failure_count);
        self.tasks.push(async move { Event::Leaders(router.fetch_leaders(failure_count).await) }.boxed());
    }

    /// Connects while the first records are being read.
    fn open_connections(&self, leaders: &Leaders) {
        for partition in 0..self.queues.len() {
            if let Ok((broker_id, index)) = choose_connection(leaders, partition) {
                self.router.start_connecting(broker_id, index);
            }
        }
    }

    /// A request holds at most one batch for each partition, so each pass takes one from each.
    fn send_batches(&mut self) -> Result<(), WriteError> {
        loop {
            let Some(leaders) = &self.leaders else { return Ok(()) };
            let mut requests: BTreeMap<ConnectionId, (Vec<(BatchId, Bytes)>, usize)> = BTreeMap::new();
            let mut leader_error = None;
            for (partition, queue) in self.queues.iter_mut().enumerate() {
                let Some(batch) = queue.get_next_batch() else { continue };
                match choose_connection(leaders, partition) {
                    Ok(id) if self.request_counts.get(&id).is_none_or(|&count| count < MAX_IN_FLIGHT_REQUESTS) => {
                        let (batches, size) = requests.entry(id).or_default();
                        if *size == 0 || *size + batch.bytes.len() <= REQUEST_BYTES {
                            *size += batch.bytes.len();
                            batches.push(((partition, batch.number), batch.bytes.clone()));
                            queue.mark_sent();
                        }
                    }
                    Err(error) if queue.results.is_empty() => {
                        queue.back_off(error.clone())?;
                        leader_error = Some(error);
                    }
                    Ok(_) | Err(_) => {}
                }
            }
            if let Some(error) = leader_error {
                self.retry_after(&error);
            }
            if requests.is_empty() {
                return Ok(());
            }
            requests.into_iter().for_each(|(id, (batches, _))| self.send_request(id, batches));
        }
    }

    fn send_request(&mut self, connection_id: ConnectionId, batches: Vec<(BatchId, Bytes)>) {
        *self.request_counts.entry(connection_id).or_default() += 1;
        let (router, batch_ids) = (self.router.clone(), batches.iter().map(|(id, _)| *id).collect());
        let partitions = batches.into_iter().map(|((partition, _), bytes)| {
            PartitionProduceData::default().with_index(partition as i32).with_records(Some(bytes))
        });
        let topic = TopicProduceData::default().with_partition_data(partitions.collect());
        let send_deadline = self.send_deadline.clone();
        let response = async move {
            let connection = router.connect(connection_id.0, connection_id.1).await?;
            let build_request = |version| {
                let topic = match version {
                    ..=LAST_VERSION_BY_NAME => topic.with_name(router.get_topic_name()),
                    _ => topic.with_topic_id(router.get_topic_id()),
                };
                let request = ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic]);
                request.with_timeout_ms(REPLICATION_TIMEOUT.as_millis() as i32)
            };
            let versions = 3..=if router.get_topic_id().is_nil() { LAST_VERSION_BY_NAME } else { i16::MAX };
            let deadline = send_deadline.get();
            let response = connection.enqueue(versions, build_request, REQUEST_TIMEOUT, deadline).await?;
            // An isolated leader would time out each of the other requests in turn.
            if has_timed_out(&response) {
                let reason =
                    format!("broker {} did not replicate a batch within {REPLICATION_TIMEOUT:?}", connection_id.0);
                connection.close(Error::new(Code::BrokerTransportFailure, reason));
            }
            Ok(response)
        };
        self.tasks.push(response.map(move |response| Event::Produced(connection_id, batch_ids, response)).boxed());
    }
}

fn has_timed_out(response: &ProduceResponse) -> bool {
    let mut partitions = response.responses.iter().flat_map(|topic| &topic.partition_responses);
    partitions.any(|partition| partition.error_code == ResponseError::RequestTimedOut.code())
}

/// A partition always uses the same connection to its leader, which keeps its batches in order.
fn choose_connection(leaders: &Leaders, partition: usize) -> Result<ConnectionId, Error> {
    Ok((leaders.get_leader(partition)?, partition % CONNECTIONS_PER_BROKER))
}

/// Returns `None` for a duplicate whose offset the broker no longer knows.
fn read_base_offset(partition: usize, response: Option<&PartitionProduceResponse>) -> Result<Option<i64>, Error> {
    let missing = || Error::new(Code::BrokerTransportFailure, format!("the response omits partition {partition}"));
    let response = response.ok_or_else(missing)?;
    let record_error = response.record_errors.first().and_then(|error| error.batch_index_error_message.as_deref());
    match check_error_code(response.error_code, record_error.or(response.error_message.as_deref())) {
        Ok(()) => Ok(Some(response.base_offset)),
        Err(error) if error.code == Code::DuplicateSequenceNumber => Ok(None),
        Err(error) => Err(Error::new(error.code, format!("partition {partition}: {}", error.reason))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::ClientConfig;

    /// One partition with eight batches of ten records each. No task is polled, so nothing is sent.
    fn create_pipeline() -> (Pipeline, UnboundedReceiver<Result<Acknowledgement, WriteError>>) {
        let client = ClientConfig::new([("bootstrap.servers".into(), "unused".into())]).wire_client();
        let (acknowledger, acknowledgements) = tokio::sync::mpsc::unbounded_channel();
        let mut pipeline = Pipeline::new(Arc::new(Router::new(client, "topic")), 1, true, acknowledger);
        for number in 0..8 {
            let report = DeliveryReport {
                partition: 0,
                offsets: number * 10..number * 10 + 10,
                crc: 0,
                digest: None,
                record_digests: Vec::new(),
            };
            let acknowledgement = Acknowledgement { report, pending_bytes: 0 };
            pipeline.enqueue_batch(EncodedBatch { number: number as u64, bytes: Bytes::new(), acknowledgement });
        }
        (pipeline, acknowledgements)
    }

    fn take_sendable(pipeline: &mut Pipeline) -> Vec<u64> {
        let queue = &mut pipeline.queues[0];
        std::iter::from_fn(|| queue.get_next_batch().map(|batch| batch.number).inspect(|_| queue.mark_sent())).collect()
    }

    fn respond(pipeline: &mut Pipeline, number: u64, result: Result<i64, Code>) -> Result<(), WriteError> {
        let queue = &mut pipeline.queues[0];
        let result = result.map(Some).map_err(|code| Error::new(code, "test"));
        queue.results[(number - queue.first_number) as usize] = Some(result);
        pipeline.complete_batches(0)
    }

    #[test]
    fn one_batch_is_in_flight_until_an_acknowledgement_and_retries_keep_their_order() {
        let (pipeline, acknowledgements) = &mut create_pipeline();
        assert_eq!(take_sendable(pipeline), [0]);
        respond(pipeline, 0, Ok(0)).unwrap();
        assert_eq!(take_sendable(pipeline), [1, 2, 3, 4, 5]);
        respond(pipeline, 1, Ok(10)).unwrap();
        respond(pipeline, 2, Err(Code::NotLeaderForPartition)).unwrap();
        for number in 3..=5 {
            assert!(take_sendable(pipeline).is_empty());
            respond(pipeline, number, Err(Code::OutOfOrderSequenceNumber)).unwrap();
        }
        assert!(take_sendable(pipeline).is_empty(), "the leaders have not been refreshed");
        pipeline.queues[0].is_backing_off = false;
        assert_eq!(take_sendable(pipeline), [2]);
        assert!(respond(pipeline, 2, Err(Code::OutOfOrderSequenceNumber)).is_err(), "the broker has lost batch 1");
        assert_eq!(acknowledgements.len(), 2);
    }

    #[test]
    fn an_unexpected_base_offset_is_an_error() {
        let (pipeline, _acknowledgements) = &mut create_pipeline();
        take_sendable(pipeline);
        let result = respond(pipeline, 0, Ok(1));
        assert!(matches!(result, Err(WriteError::UnexpectedOffset { partition: 0, expected: 0, actual: 1 })));
    }
}
