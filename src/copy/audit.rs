//! Compares the target with a checkpoint, and with a replay of the source from that checkpoint.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::time::Duration;

use tokio::time::Instant;

use super::checkpoint::{create_ranges, from_offset_list, get_offset_or_zero, to_offset_list};
use super::compaction::MissingKeys;
use super::order::MergeOrder;
use super::schedule::MAX_CHUNK_RECORDS;
use super::{Checkpoint, CopyJob, Error, OffsetRanges};
use crate::kafka::{self, Cluster, Code, EndOffsets, KeyDigest, RecordView, chain_digest, encode_body};
use crate::runtime;

/// A killed copier's last requests can be in a broker's queue for about this long.
const QUIESCENCE_INTERVAL: Duration = Duration::from_millis(300);
/// A target that still grows after this long has another writer, which the audit will show.
const QUIESCENCE_TIMEOUT: Duration = Duration::from_secs(3);
/// Longer than the default `replica.lag.time.max.ms`, after which an unresponsive follower leaves the ISR.
const REPLICATION_TIMEOUT: Duration = Duration::from_secs(45);

/// Fails unless the target holds exactly what it did at the checkpoint: nothing appended, nothing
/// deleted from either end. Kafka cannot change a record in between. Reads no records if the offsets match.
/// If `job.may_be_compacted`, the log start offsets are not checked.
pub async fn verify_target(cluster: &Cluster, job: &CopyJob, last: &Checkpoint) -> Result<(), Error> {
    let actual_ends = fetch_checked_ends(cluster, job, last).await?;
    if actual_ends == last.target_ends() {
        return Ok(());
    }
    audit_target(cluster, job, last, &actual_ends).await?;
    Err(create_verification_error(job, "it holds records that no checkpoint covers".into()))
}

/// The offsets of the target's records, past the last checkpoint, that the copy did not write.
/// The target should be fenced first, or there may be more by the time this returns.
/// It may have lost records or gained partitions. Records of an unsaved chunk are recognized as the copy's own.
pub async fn find_foreign_ranges(cluster: &Cluster, job: &CopyJob, last: &Checkpoint) -> Result<OffsetRanges, Error> {
    match compare_with_replay(cluster, job, last, &cluster.fetch_high_watermarks(&job.target).await?).await {
        Err(Error::Foreign { ranges, .. }) => Ok(ranges),
        Ok(_) | Err(Error::CheckpointMismatch { .. }) => Ok(OffsetRanges::default()),
        Err(error) => Err(error),
    }
}

/// The target's ends, if it still holds all that the checkpoint covers.
pub(super) async fn fetch_checked_ends(
    cluster: &Cluster,
    job: &CopyJob,
    last: &Checkpoint,
) -> Result<EndOffsets, Error> {
    let (starts, ends) = tokio::try_join!(biased; cluster.fetch_log_start_offsets(&job.target), cluster.fetch_high_watermarks(&job.target))?;
    let expected = last.target_ends.len();
    if ends.len() != expected {
        return Err(create_verification_error(job, format!("it has {} partitions, and not {expected}", ends.len())));
    }
    for (index, &expected) in last.target_ends.iter().enumerate() {
        let (start, end) = (starts.get_offset(index as i32), ends.get_offset(index as i32));
        if end < expected {
            return Err(create_verification_error(
                job,
                format!("partition {index} ends at offset {end}, and not at {expected}"),
            ));
        }
        if !job.may_be_compacted && start > get_offset_or_zero(&last.target_base, index) {
            return Err(create_verification_error(
                job,
                format!("records below offset {start} were deleted from partition {index}"),
            ));
        }
    }
    Ok(ends)
}

/// Waits until the high watermarks stop growing and reach the log end offsets, so that the audit sees every batch.
pub(super) async fn wait_for_stable_ends(
    cluster: &Cluster,
    topic: &str,
    mut ends: EndOffsets,
) -> Result<EndOffsets, Error> {
    let start_time = Instant::now();
    loop {
        tokio::time::sleep(QUIESCENCE_INTERVAL).await;
        // Fetched first, so that the high watermarks of a target with another writer can reach them.
        let log_ends = cluster.fetch_log_end_offsets(topic).await?;
        let before = std::mem::replace(&mut ends, cluster.fetch_high_watermarks(topic).await?);
        match log_ends.keys().find(|&&partition| ends.get_offset(partition) < log_ends.get_offset(partition)) {
            None if before == ends || start_time.elapsed() > QUIESCENCE_TIMEOUT => return Ok(ends),
            Some(&partition) if start_time.elapsed() > REPLICATION_TIMEOUT => {
                let (high_watermark, log_end) = (ends.get_offset(partition), log_ends.get_offset(partition));
                let reason = format!(
                    "partition {partition} has high watermark {high_watermark} and log end offset {log_end} after {REPLICATION_TIMEOUT:?}"
                );
                return Err(kafka::Error::new(Code::OperationTimedOut, reason)
                    .with_action(format!("audit `{topic}`"))
                    .into());
            }
            _ => {}
        }
    }
}

/// Succeeds if what lies between the checkpoint and `actual_ends` is exactly what the copy writes next.
pub(super) async fn audit_target(
    cluster: &Cluster,
    job: &CopyJob,
    last: &Checkpoint,
    actual_ends: &EndOffsets,
) -> Result<ExistingRecords, Error> {
    fetch_checked_ends(cluster, job, last).await?;
    compare_with_replay(cluster, job, last, actual_ends).await
}

async fn compare_with_replay(
    cluster: &Cluster,
    job: &CopyJob,
    last: &Checkpoint,
    actual_ends: &EndOffsets,
) -> Result<ExistingRecords, Error> {
    // The copy's records are then recognized without their timestamps, and none of them can be kept.
    let ignores_timestamps = cluster.fetch_topic_config(&job.target).await?.uses_log_append_time();
    let comparator = Comparator { ignores_timestamps, ..Comparator::new(last) };
    let (cluster, job, last, actual_ends) = (cluster.clone(), job.clone(), last.clone(), to_offset_list(actual_ends));
    runtime::spawn_on_thread(async move {
        let replay = replay_source(&cluster, &job, &last, &actual_ends, comparator).await?;
        let mut comparison = Comparison::new(replay, &last);
        let mut ranges = create_ranges(&last.target_ends, &actual_ends);
        if comparator.is_legacy {
            // The last record before the checkpoint shows a producer ID that was not saved.
            for (&partition, range) in &mut ranges {
                range.start = (range.start - 1).max(get_offset_or_zero(&last.target_base, partition as usize));
            }
        }
        let mut target = job.open_target_reader(&cluster, &ranges);
        let mut zero_timestamp_count = 0;
        while let Some(fetched) = target.next_batch().await? {
            for record in fetched.decode()?.records() {
                let is_past_checkpoint =
                    record.offset >= get_offset_or_zero(&last.target_ends, record.partition as usize);
                zero_timestamp_count += u64::from(is_past_checkpoint && record.timestamp == 0);
                let digest = comparator.compute_digest(&record);
                comparison.add_record(record.partition, record.offset, digest, fetched.batch.producer_id());
            }
        }
        match comparison.finish(&actual_ends) {
            ComparisonResult::Prefix(_) if ignores_timestamps && actual_ends != last.target_ends => {
                Err(create_mismatch_error(
                    &job,
                    &last,
                    "it has been set to `LogAppendTime`, which replaced its records' timestamps",
                ))
            }
            ComparisonResult::Prefix(digests) => {
                Ok(ExistingRecords { ends: actual_ends, digests, zero_timestamp_count })
            }
            ComparisonResult::Copies => Err(create_mismatch_error(&job, &last, REPLAY_MISMATCH)),
            ComparisonResult::Foreign(ranges) => Err(Error::Foreign { target: job.target, ranges }),
        }
    })
    .await
}

pub(super) const REPLAY_MISMATCH: &str = "it holds copies that a replay of the source does not produce";

pub(super) fn create_mismatch_error(job: &CopyJob, last: &Checkpoint, reason: &'static str) -> Error {
    Error::CheckpointMismatch { target: job.target.clone(), reason, only_copies: last.target_base.is_empty() }
}

pub(super) fn create_verification_error(job: &CopyJob, reason: String) -> Error {
    Error::Verification { target: job.target.clone(), reason }
}

/// Records past a checkpoint that equal what the copy writes next. The default is none.
#[derive(Default)]
pub struct ExistingRecords {
    /// The target's end offsets.
    pub ends: Vec<i64>,
    /// By target partition: the chained [`Comparator::compute_digest`] of those records.
    pub digests: Vec<u64>,
    /// How many of them have timestamp 0 in the target.
    pub zero_timestamp_count: u64,
}

/// Hashes a record and its copy to the same value.
#[derive(Clone, Copy)]
pub struct Comparator {
    /// Release 0.2.0 wrote timestamp 0 as 1, and cut each header name at its first NUL.
    pub is_legacy: bool,
    ignores_timestamps: bool,
}

impl Comparator {
    /// For records past `last`.
    pub fn new(last: &Checkpoint) -> Self {
        Self { is_legacy: last.has_legacy_chunk(), ignores_timestamps: false }
    }

    pub fn compute_digest(self, record: &RecordView) -> u64 {
        let mut record = *record;
        if self.ignores_timestamps || (self.is_legacy && record.timestamp == 0) {
            record.timestamp = 1;
        }
        if !self.is_legacy {
            return record.digest();
        }
        let headers =
            record.headers().map(|(name, value)| (name.split(|&byte| byte == 0).next().unwrap_or(name), value));
        RecordView::new(0, 0, record.timestamp, &encode_body(record.key(), record.value(), headers)).digest()
    }
}

/// The records that the copy writes after a checkpoint, by target partition.
pub(super) struct Replay {
    pub digests: Vec<Vec<u64>>,
    /// Present only if the target may be compacted.
    pub keys: Option<Vec<Vec<KeyDigest>>>,
}

/// Replays the source from `last`, until each target partition has reached its offset in `actual_ends`.
async fn replay_source(
    cluster: &Cluster,
    job: &CopyJob,
    last: &Checkpoint,
    actual_ends: &[i64],
    comparator: Comparator,
) -> Result<Replay, kafka::Error> {
    let expected_counts: Vec<usize> = last
        .target_ends
        .iter()
        .enumerate()
        .map(|(index, end)| (get_offset_or_zero(actual_ends, index) - end).max(0) as usize)
        .collect();
    let mut digests = vec![Vec::new(); expected_counts.len()];
    let mut keys = job.may_be_compacted.then(|| vec![Vec::new(); expected_counts.len()]);
    let (mut missing_count, mut read_count) = (expected_counts.iter().sum::<usize>(), 0);
    if missing_count == 0 {
        return Ok(Replay { digests, keys });
    }
    let mut ranges = create_ranges(&last.positions, &last.bounds);
    let requires_merge = job.mapping.requires_merge(last.positions.len(), expected_counts.len());
    if !requires_merge {
        ranges.retain(|&partition, _| expected_counts[partition as usize] > 0);
    }
    let mut source = job.open_source_reader(cluster, &ranges);
    let mut order = MergeOrder::new(job.mapping, last, &mut source).await?;
    // Breaks with a source partition that needs no more reading, or with `None` when none does.
    let mut add_record = |target: usize, record: &RecordView| {
        read_count += 1;
        if digests[target].len() < expected_counts[target] {
            digests[target].push(comparator.compute_digest(record));
            if let Some(keys) = &mut keys {
                keys[target].push(record.compute_key_digest());
            }
            missing_count -= 1;
        } else if !requires_merge {
            return ControlFlow::Break(Some(record.partition));
        }
        match missing_count == 0 || (requires_merge && read_count >= MAX_CHUNK_RECORDS) {
            true => ControlFlow::Break(None),
            false => ControlFlow::Continue(()),
        }
    };
    while let Some(Some(partition)) = order.visit_records(&mut source, &mut add_record).await? {
        source.close_partition(partition);
    }
    Ok(Replay { digests, keys })
}

#[derive(Debug, PartialEq)]
pub(super) enum ComparisonResult {
    /// Exactly what the copy writes next. Has each partition's chained digest.
    Prefix(Vec<u64>),
    /// Only the copy's own records, though not the ones that it would write now.
    Copies,
    Foreign(OffsetRanges),
}

/// A record is the copy's own if it has one of the copy's producer IDs, or equals a record of the replay.
pub(super) struct Comparison<'a> {
    replay: Replay,
    last: &'a Checkpoint,
    /// Every digest of the replay, sorted. Needed only once a record is at an unexpected offset.
    sorted_digests: Option<Vec<u64>>,
    /// For each record of the replay, whether the target has it at its offset.
    matches: Vec<Vec<bool>>,
    has_mismatch: bool,
    producer_ids: BTreeSet<i64>,
    /// Ranges of records that are not known to be the copy's: partition, offsets and producer ID.
    unknown: Vec<(i32, std::ops::Range<i64>, i64)>,
}

impl<'a> Comparison<'a> {
    pub fn new(replay: Replay, last: &'a Checkpoint) -> Self {
        let producer_ids = last.producer_ids.iter().copied().collect();
        let matches = replay.digests.iter().map(|digests| vec![false; digests.len()]).collect();
        Self { replay, last, sorted_digests: None, matches, has_mismatch: false, producer_ids, unknown: Vec::new() }
    }

    /// Takes a record of the target. Each partition's must come in order.
    pub fn add_record(&mut self, partition: i32, offset: i64, digest: u64, producer_id: i64) {
        let is_copy = match usize::try_from(offset - get_offset_or_zero(&self.last.target_ends, partition as usize)) {
            Err(_) => true,
            Ok(index)
                if self.replay.digests.get(partition as usize).and_then(|all| all.get(index)) == Some(&digest) =>
            {
                self.matches[partition as usize][index] = true;
                true
            }
            Ok(_) => {
                self.has_mismatch = true;
                self.producer_ids.contains(&producer_id) || self.is_in_replay(digest)
            }
        };
        if is_copy {
            self.producer_ids.extend(Some(producer_id).filter(|&id| id >= 0 && self.last.has_legacy_chunk()));
            return;
        }
        match self.unknown.last_mut() {
            Some(range) if (range.0, range.1.end, range.2) == (partition, offset, producer_id) => range.1.end += 1,
            _ => self.unknown.push((partition, offset..offset + 1, producer_id)),
        }
    }

    fn is_in_replay(&mut self, digest: u64) -> bool {
        let sorted_digests = self.sorted_digests.get_or_insert_with(|| {
            let mut digests = self.replay.digests.concat();
            digests.sort_unstable();
            digests
        });
        sorted_digests.binary_search(&digest).is_ok()
    }

    /// Whether compaction can have removed every record of the replay that the target lacks.
    fn are_missing_records_allowed(&self) -> bool {
        let Some(keys) = &self.replay.keys else { return self.matches.iter().flatten().all(|&is_present| is_present) };
        let mut missing_keys = MissingKeys::default();
        for (partition, (keys, matches)) in (0..).zip(keys.iter().zip(&self.matches)) {
            for (&key, &is_present) in keys.iter().zip(matches) {
                missing_keys.observe_record(partition, key, is_present);
            }
        }
        missing_keys.find_partition().is_none()
    }

    pub fn finish(self, actual_ends: &[i64]) -> ComparisonResult {
        let offset_count = self.last.target_ends().distance_to(&from_offset_list(actual_ends));
        let is_replay_complete = self.matches.iter().map(Vec::len).sum::<usize>() as u64 == offset_count;
        if is_replay_complete && !self.has_mismatch && self.are_missing_records_allowed() {
            let chain = |digests: &Vec<u64>| digests.iter().copied().fold(0, chain_digest);
            return ComparisonResult::Prefix(self.replay.digests.iter().map(chain).collect());
        }
        let mut foreign = OffsetRanges::default();
        for (partition, offsets, _) in self.unknown.into_iter().filter(|range| !self.producer_ids.contains(&range.2)) {
            offsets.for_each(|offset| foreign.push(partition, offset));
        }
        if foreign.is_empty() { ComparisonResult::Copies } else { ComparisonResult::Foreign(foreign) }
    }
}
