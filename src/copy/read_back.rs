//! Reads the target behind the writer, in a background task, and compares each batch with its report.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use futures::future::RemoteHandle;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::compaction::MissingKeys;
use super::engine::ChunkError;
use crate::kafka::{self, Code, DeliveryReport, FetchedBatch, KeyDigest, Ranges, Reader, RecordView, chain_digest};
use crate::runtime;

enum Request {
    Expect(Vec<DeliveryReport>),
    /// Respond once every expected batch has been verified.
    Synchronize,
}

pub struct ReadBack {
    requests: UnboundedSender<Request>,
    responses: UnboundedReceiver<Result<(), ChunkError>>,
    _task: RemoteHandle<()>,
}

impl ReadBack {
    pub fn start(target: Reader, may_be_compacted: bool) -> Self {
        let ((requests, request_receiver), (response_sender, responses)) = (unbounded_channel(), unbounded_channel());
        let task = runtime::spawn_with_handle(async move {
            if let Err(error) = verify_batches(target, may_be_compacted, request_receiver, &response_sender).await {
                // The copy may have been dropped.
                let _ = response_sender.send(Err(error));
            }
        });
        Self { requests, responses, _task: task }
    }

    /// Does not wait. `wait_until_verified` returns any failure.
    pub fn expect_batches(&self, reports: Vec<DeliveryReport>) {
        if !reports.is_empty() {
            let _ = self.requests.send(Request::Expect(reports));
        }
    }

    pub async fn wait_until_verified(&mut self) -> Result<(), ChunkError> {
        let _ = self.requests.send(Request::Synchronize);
        let disconnected = || kafka::Error::new(Code::Fail, "its reader has stopped").with_action("verify the copy");
        self.responses.recv().await.ok_or_else(disconnected)?
    }
}

async fn verify_batches(
    mut reader: Reader,
    may_be_compacted: bool,
    mut requests: UnboundedReceiver<Request>,
    responses: &UnboundedSender<Result<(), ChunkError>>,
) -> Result<(), ChunkError> {
    let (mut expected, mut is_synchronizing) = (ExpectedBatches::default(), false);
    loop {
        if expected.queues.is_empty() && std::mem::take(&mut is_synchronizing) {
            expected.check_missing_keys()?;
            let _ = responses.send(Ok(()));
        }
        let mut received = Vec::new();
        let should_receive = expected.queues.is_empty() || !requests.is_empty();
        if should_receive && requests.recv_many(&mut received, usize::MAX).await == 0 {
            return Ok(());
        }
        let mut ranges = Ranges::new();
        for request in received {
            match request {
                Request::Expect(reports) => {
                    ranges.extend(reports.into_iter().map(|report| expected.push_report(report)))
                }
                Request::Synchronize => is_synchronizing = true,
            }
        }
        reader.set_ranges(&ranges);
        let Some(&first_partition) = expected.queues.keys().next() else { continue };
        match (reader.next_batch().await?, may_be_compacted) {
            (Some(fetched), false) => expected.check_batch(&fetched)?,
            (None, false) => return Err(ChunkError::Altered(first_partition)),
            (Some(fetched), true) => {
                fetched.decode()?.records().try_for_each(|record| expected.check_record(&record))?;
                expected.skip_missing_records(fetched.partition, fetched.offsets.end);
            }
            (None, true) => expected.skip_missing_records(first_partition, i64::MAX),
        }
    }
}

/// What has been acknowledged and not yet read back. A compacted target is compared record by record, and any other
/// batch by batch.
#[derive(Default)]
pub(super) struct ExpectedBatches {
    /// By partition. No queue is empty.
    queues: BTreeMap<i32, VecDeque<DeliveryReport>>,
    missing_keys: MissingKeys,
}

impl ExpectedBatches {
    /// Returns the report's partition, and all the offsets that are now expected in it.
    pub fn push_report(&mut self, report: DeliveryReport) -> (i32, Range<i64>) {
        let (partition, end) = (report.partition, report.offsets.end);
        let queue = self.queues.entry(partition).or_default();
        queue.push_back(report);
        (partition, queue[0].offsets.start..end)
    }

    fn pop_report(&mut self, partition: i32) -> Option<DeliveryReport> {
        let queue = self.queues.get_mut(&partition)?;
        let report = queue.pop_front();
        if queue.is_empty() {
            self.queues.remove(&partition);
        }
        report
    }

    /// Removes the partition's next record if its offset is below `end`, and returns its digests.
    fn pop_record(&mut self, partition: i32, end: i64) -> Option<(u64, KeyDigest)> {
        let report = self.queues.get_mut(&partition)?.front_mut().filter(|report| report.offsets.start < end)?;
        let remaining_count = (report.offsets.end - report.offsets.start) as usize;
        let digests = report.record_digests[report.record_digests.len() - remaining_count];
        report.offsets.start += 1;
        if report.offsets.is_empty() {
            self.pop_report(partition);
        }
        Some(digests)
    }

    fn check_batch(&mut self, fetched: &FetchedBatch) -> Result<(), ChunkError> {
        match self.pop_report(fetched.partition) {
            Some(report) if matches_report(fetched, &report)? => Ok(()),
            _ => Err(ChunkError::Altered(fetched.partition)),
        }
    }

    /// Takes the next record that the target returns in its partition.
    pub fn check_record(&mut self, record: &RecordView) -> Result<(), ChunkError> {
        self.skip_missing_records(record.partition, record.offset);
        match self.pop_record(record.partition, record.offset + 1) {
            Some((digest, key)) if digest == record.digest() => {
                self.missing_keys.observe_record(record.partition, key, true);
                Ok(())
            }
            _ => Err(ChunkError::Altered(record.partition)),
        }
    }

    /// Counts the partition's expected records below offset `end` as missing.
    pub fn skip_missing_records(&mut self, partition: i32, end: i64) {
        while let Some((_, key)) = self.pop_record(partition, end) {
            self.missing_keys.observe_record(partition, key, false);
        }
    }

    /// Requires that every written record has been checked or skipped.
    pub fn check_missing_keys(&self) -> Result<(), ChunkError> {
        self.missing_keys.find_partition().map_or(Ok(()), |partition| Err(ChunkError::Altered(partition)))
    }
}

/// The reader has checked the batch's contents against its CRC. A broker that recompresses a batch changes the CRC.
fn matches_report(fetched: &FetchedBatch, report: &DeliveryReport) -> Result<bool, kafka::Error> {
    if fetched.offsets != report.offsets {
        return Ok(false);
    }
    if fetched.batch.crc() == report.crc {
        return Ok(true);
    }
    let digest = fetched.decode()?.records().fold(0, |chain, record| chain_digest(chain, record.digest()));
    Ok(Some(digest) == report.digest)
}
