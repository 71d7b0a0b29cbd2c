//! Appends records and whole batches to chosen partitions, in order and exactly once.
//!
//! The caller fills batches and assigns their sequence numbers. The thread pool compresses them, and
//! `pipeline` sends them.

mod pipeline;

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::InitProducerIdRequest;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::pipeline::{Acknowledgement, EncodedBatch, Pipeline};
use super::batch::{Batch, ProducerSequence};
use super::builder::BatchBuilder;
use super::compression::Codec;
use super::record::{KeyDigest, RecordView};
use super::router::{Router, is_retriable, sleep_with_backoff};
use crate::kafka::wire::{Client, check_error_code};
use crate::kafka::{ClientConfig, Code, EndOffsets, Error, TopicId};
use crate::runtime;

/// For batches that are full and not yet acknowledged, before compression.
const MAX_PENDING_BYTES: usize = 20 << 20;
/// For all partitions' incomplete batches.
const BUILDER_BUDGET_BYTES: usize = 16 << 20;
const MIN_BATCH_BYTES: usize = 16 << 10;
const MAX_BATCH_BYTES: usize = 256 << 10;
const INIT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Kafka(#[from] Error),
    #[error("a batch was appended at offset {actual} of partition {partition}, and not at {expected}")]
    UnexpectedOffset { partition: i32, expected: i64, actual: i64 },
}

/// No request is written to a socket after this instant. Batches are retried until it is extended. The default is none.
#[derive(Clone, Default)]
pub struct SendDeadline(Arc<Mutex<Option<Instant>>>);

impl SendDeadline {
    pub fn get(&self) -> Option<Instant> {
        *self.0.lock()
    }

    pub fn set(&self, deadline: Instant) {
        *self.0.lock() = Some(deadline);
    }
}

pub struct WriterConfig<'a> {
    pub topic: &'a str,
    /// `None` accepts the ID in the first metadata response.
    pub topic_id: Option<&'a TopicId>,
    /// Each partition's end offset.
    pub end_offsets: &'a EndOffsets,
    /// Whether no other producer may write to the topic, so that every base offset can be checked.
    pub is_exclusive: bool,
    pub codec: Codec,
    /// The topic's `max.message.bytes`.
    pub max_batch_bytes: usize,
    /// Whether to fill [`DeliveryReport::record_digests`], for which each batch is decompressed.
    pub reports_records: bool,
}

/// A batch that a broker has acknowledged.
#[derive(Clone, Debug)]
pub struct DeliveryReport {
    pub partition: i32,
    /// Meaningful only for an exclusive writer.
    pub offsets: std::ops::Range<i64>,
    pub crc: u32,
    /// The chained digest of its records. `None` for a forwarded batch.
    pub digest: Option<u64>,
    /// Each record's digest and key. Empty unless [`WriterConfig::reports_records`].
    pub record_digests: Vec<(u64, KeyDigest)>,
}

struct PartitionState {
    builder: Option<BatchBuilder>,
    next_offset: i64,
    next_sequence: i32,
    next_batch_number: u64,
}

/// Appending never waits: while `is_full`, the caller must `wait_for_capacity`. Dropping the writer discards what has not
/// been sent.
pub struct Writer {
    topic: String,
    producer: ProducerSequence,
    codec: Codec,
    batch_bytes: usize,
    max_batch_bytes: usize,
    reports_records: bool,
    partitions: Vec<PartitionState>,
    pending_bytes: usize,
    encoded: UnboundedSender<Result<EncodedBatch, Error>>,
    acknowledgements: UnboundedReceiver<Result<Acknowledgement, WriteError>>,
    reports: Vec<DeliveryReport>,
    send_deadline: SendDeadline,
    stop: DropGuard,
}

impl Writer {
    /// Obtains a new producer ID.
    pub async fn open(client_config: &ClientConfig, config: &WriterConfig<'_>) -> Result<Self, Error> {
        let router = Arc::new(Router::new(client_config.wire_client(), config.topic).with_topic_id(config.topic_id));
        let (encoded, batches) = unbounded_channel();
        let (acknowledger, acknowledgements) = unbounded_channel();
        let pipeline = Pipeline::new(router.clone(), config.end_offsets.len(), config.is_exclusive, acknowledger);
        let send_deadline = pipeline.send_deadline.clone();
        let stop = CancellationToken::new().drop_guard();
        let stopped = stop.token().clone().cancelled_owned();
        runtime::spawn(async move {
            tokio::select! {
                biased;
                () = stopped => {}
                () = pipeline.run(batches) => {}
            }
        });

        let producer = request_producer_id(&router.client).await.map_err(|error| add_context(config.topic, error))?;
        let to_state =
            |&next_offset| PartitionState { builder: None, next_offset, next_sequence: 0, next_batch_number: 0 };
        let batch_bytes =
            (BUILDER_BUDGET_BYTES / config.end_offsets.len().max(1)).clamp(MIN_BATCH_BYTES, MAX_BATCH_BYTES);
        Ok(Self {
            topic: config.topic.into(),
            producer,
            codec: config.codec,
            // Compression can make a batch slightly larger.
            batch_bytes: batch_bytes.min(config.max_batch_bytes / 8 * 7),
            max_batch_bytes: config.max_batch_bytes,
            reports_records: config.reports_records,
            partitions: config.end_offsets.values().map(to_state).collect(),
            pending_bytes: 0,
            encoded,
            acknowledgements,
            reports: Vec::new(),
            send_deadline,
            stop,
        })
    }

    pub fn get_send_deadline(&self) -> SendDeadline {
        self.send_deadline.clone()
    }

    /// Dropping the guard stops all sending, even while another thread owns the writer.
    pub fn create_stop_guard(&self) -> DropGuard {
        self.stop.token().clone().drop_guard()
    }

    pub fn producer_id(&self) -> i64 {
        self.producer.id
    }

    /// Adds `record` to the partition's batch.
    #[inline]
    pub fn append(&mut self, partition: usize, record: &RecordView) {
        match &mut self.partitions[partition].builder {
            Some(builder) if builder.size_with(record) <= self.batch_bytes => builder.append(record),
            _ => self.append_to_new_batch(partition, record),
        }
    }

    #[cold]
    fn append_to_new_batch(&mut self, partition: usize, record: &RecordView) {
        // Until a partition has filled a batch, its buffer grows on demand.
        let capacity = if self.partitions[partition].builder.is_some() { self.batch_bytes } else { 0 };
        self.close_batch(partition);
        let mut builder = BatchBuilder::new(0, capacity);
        builder.append(record);
        let is_full = builder.size_with(record) > self.batch_bytes;
        self.partitions[partition].builder = Some(builder);
        if is_full {
            self.close_batch(partition);
        }
    }

    /// Whether the topic accepts `batch` as it is, and stores the same records.
    pub fn can_forward(&self, batch: &Batch) -> bool {
        batch.is_forwardable() && batch.stored_size() <= self.max_batch_bytes
    }

    /// Appends `batch` without re-encoding it. Requires `can_forward`.
    pub fn forward_batch(&mut self, partition: usize, batch: Batch) {
        assert!(self.can_forward(&batch), "a broker would reject or alter the batch");
        self.close_batch(partition);
        let (record_count, size) = (batch.record_count(), batch.stored_size());
        self.submit_batch(partition, record_count, size, move |producer| Some((batch.with_producer(producer), None)));
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.pending_bytes > MAX_PENDING_BYTES
    }

    /// Collects acknowledgements, and waits for more while `is_full`.
    pub async fn wait_for_capacity(&mut self) -> Result<(), WriteError> {
        self.wait_for_pending(MAX_PENDING_BYTES).await
    }

    /// Waits until every record has been acknowledged.
    pub async fn flush(&mut self) -> Result<(), WriteError> {
        self.close_batches();
        self.wait_for_pending(0).await
    }

    /// Waits until `take_reports` has a result. Returns `false` if every closed batch's delivery report has been taken.
    pub async fn wait_for_reports(&mut self) -> Result<bool, WriteError> {
        if self.reports.is_empty() {
            self.wait_for_pending(self.pending_bytes.saturating_sub(1)).await?;
        }
        Ok(!self.reports.is_empty())
    }

    /// Sends every incomplete batch.
    pub fn close_batches(&mut self) {
        (0..self.partitions.len()).for_each(|partition| self.close_batch(partition));
    }

    /// The batches whose acknowledgements were collected since the last call, in order within each partition.
    pub fn take_reports(&mut self) -> Vec<DeliveryReport> {
        std::mem::take(&mut self.reports)
    }

    fn close_batch(&mut self, partition: usize) {
        let Some(builder) = self.partitions[partition].builder.take() else { return };
        let (record_count, size) = (builder.record_count(), builder.uncompressed_size());
        let codec = self.codec;
        self.submit_batch(partition, record_count, size, move |producer| {
            builder.build(codec, producer).map(|(batch, digest)| (batch, Some(digest)))
        });
    }

    fn submit_batch(
        &mut self,
        partition: usize,
        record_count: usize,
        pending_bytes: usize,
        encode: impl FnOnce(ProducerSequence) -> Option<(Batch, Option<u64>)> + Send + 'static,
    ) {
        self.pending_bytes += pending_bytes;
        let state = &mut self.partitions[partition];
        let producer = ProducerSequence { sequence: state.next_sequence, ..self.producer };
        let (number, offsets) = (state.next_batch_number, state.next_offset..state.next_offset + record_count as i64);
        state.next_batch_number += 1;
        state.next_offset = offsets.end;
        // Sequence numbers wrap from `i32::MAX` to 0.
        state.next_sequence = state.next_sequence.wrapping_add(record_count as i32) & i32::MAX;

        let (encoded, reports_records) = (self.encoded.clone(), self.reports_records);
        runtime::spawn_job(move || {
            let result = encode(producer).and_then(|(batch, digest)| {
                let record_digests = if reports_records { compute_record_digests(&batch)? } else { Vec::new() };
                let report =
                    DeliveryReport { partition: partition as i32, offsets, crc: batch.crc(), digest, record_digests };
                Some(EncodedBatch {
                    number,
                    bytes: batch.bytes,
                    acknowledgement: Acknowledgement { report, pending_bytes },
                })
            });
            let mismatch = || Error::new(Code::BadMessage, "an encoded batch does not decode to its input records");
            // The pipeline has ended if an earlier batch failed.
            let _ = encoded.send(result.ok_or_else(mismatch));
        });
    }

    async fn wait_for_pending(&mut self, max_bytes: usize) -> Result<(), WriteError> {
        while self.pending_bytes > max_bytes || !self.acknowledgements.is_empty() {
            let stopped = || Err(Error::new(Code::Fail, "the write was cancelled").into());
            match self.acknowledgements.recv().await.unwrap_or_else(stopped) {
                Ok(Acknowledgement { report, pending_bytes }) => {
                    self.pending_bytes -= pending_bytes;
                    self.reports.push(report);
                }
                Err(WriteError::Kafka(error)) => return Err(add_context(&self.topic, error).into()),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Returns `None` if `batch` cannot be decoded.
fn compute_record_digests(batch: &Batch) -> Option<Vec<(u64, KeyDigest)>> {
    let decoded = batch.decode(0, &batch.offsets()).ok()?;
    Some(decoded.records().map(|record| (record.digest(), record.compute_key_digest())).collect())
}

async fn request_producer_id(client: &Client) -> Result<ProducerSequence, Error> {
    let (deadline, mut failure_count) = (Instant::now() + INIT_TIMEOUT, 0);
    loop {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let result = client.send_any(request, Duration::from_secs(5)).await.and_then(|response| {
            check_error_code(response.error_code, None)?;
            Ok(ProducerSequence { id: response.producer_id.0, epoch: response.producer_epoch, sequence: 0 })
        });
        match result {
            Err(error) if is_retriable(&error) && Instant::now() < deadline => failure_count += 1,
            result => return result,
        }
        sleep_with_backoff(failure_count).await;
    }
}

fn add_context(topic: &str, error: Error) -> Error {
    error.with_action(format!("write to `{topic}`"))
}
