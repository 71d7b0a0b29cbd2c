//! Drives the engine from checkpoint to checkpoint, and diagnoses unexpected contents of the target.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::audit::{
    ExistingRecords, REPLAY_MISMATCH, audit_target, create_mismatch_error, create_verification_error,
    fetch_checked_ends, verify_target, wait_for_stable_ends,
};
use super::deletions::count_deleted_keys;
use super::engine::{ChunkError, Engine};
use super::read_back::ReadBack;
use super::schedule::{CatchUp, CatchUpStatus, compute_chunk_duration};
use super::{Checkpoint, CheckpointStore, CopyBound, CopyJob, CopyStats, Error, Progress};
use crate::kafka::{self, Cluster, Codec, Config, EndOffsets, Ranges, Reader, Writer, WriterConfig};
use crate::runtime::{self, get_time_ms};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
/// The writer sends for this long after the process was last known to hold the lease. A takeover takes twice as long.
const SEND_WINDOW: Duration = Duration::from_secs(5);
/// Uses little CPU, and every client supports it.
const DEFAULT_CODEC: Codec = Codec::Lz4;
/// How many partitions' last batches show the source's codec.
const CODEC_SAMPLE_COUNT: usize = 8;
/// Covers the duration of a log cleaner's pass, from whose start a tombstone's lifetime is counted.
const TOMBSTONE_MARGIN_MS: i64 = 10_000;

/// Keeps its connections between runs, so that a second one starts at once.
pub struct Copier {
    cluster: Cluster,
    job: CopyJob,
    checkpoint: Checkpoint,
    /// Absent after a run that failed or was dropped. The next one resumes as a new copier would.
    engine: Option<Engine>,
    source_config: Config,
}

/// Where one call of `run` began.
struct RunStart {
    time: Instant,
    stats: CopyStats,
}

impl Copier {
    /// Checks that the target holds what the checkpoint says, and past that, only what the copy
    /// would have written next. Writes nothing.
    pub async fn open(cluster: &Cluster, job: CopyJob, mut checkpoint: Checkpoint) -> Result<Self, Error> {
        let (engine, source_config) = open_engine(cluster, &job, &mut checkpoint).await?;
        Ok(Self { cluster: cluster.clone(), job, checkpoint, engine: Some(engine), source_config })
    }

    /// Returns the last checkpoint, which has been saved.
    pub async fn run(&mut self, bound: CopyBound, store: &mut impl CheckpointStore) -> Result<Checkpoint, Error> {
        let mut engine = match self.engine.take() {
            Some(engine) => engine,
            None => open_engine(&self.cluster, &self.job, &mut self.checkpoint).await?.0,
        };
        let start = RunStart { time: Instant::now(), stats: self.checkpoint.stats };
        let mut catch_up = CatchUp::default();
        let mut last_round = None;
        loop {
            let started = Instant::now();
            // A resumed round does not measure the source's write rate.
            let is_new_round = !self.checkpoint.is_in_round();
            if is_new_round {
                if self.checkpoint.may_lack_tombstones {
                    self.check_tombstones(start.stats.records == 0 && matches!(bound, CopyBound::NearEnd)).await?;
                    store.save_checkpoint(&self.checkpoint).await.map_err(Error::CheckpointStore)?;
                }
                let requested_ms = get_time_ms();
                let bounds = match &bound {
                    CopyBound::EndOffsets(final_offsets) => final_offsets.clone(),
                    CopyBound::NearEnd => self.cluster.fetch_last_stable_offsets(&self.job.source).await?,
                };
                let remaining = self.checkpoint.positions().distance_to(&bounds);
                if remaining == 0 && matches!(bound, CopyBound::NearEnd) {
                    // Every uncopied record will be newer than this, however long ago the last round was.
                    self.checkpoint.round_start_times_ms = [requested_ms; 2];
                }
                let status = match (&bound, last_round) {
                    _ if remaining == 0 => CatchUpStatus::CaughtUp,
                    (CopyBound::NearEnd, Some((copied, duration))) => {
                        catch_up.evaluate_round(copied, duration, remaining)
                    }
                    _ => CatchUpStatus::Continue,
                };
                match status {
                    CatchUpStatus::Continue => self.checkpoint.start_round(&bounds, requested_ms),
                    CatchUpStatus::FallingBehind => {
                        return Err(Error::FallingBehind { topic: self.job.source.clone() });
                    }
                    CatchUpStatus::CaughtUp => break,
                }
            }
            let size = self.checkpoint.count_remaining_offsets();
            // This also saves the producer ID before its first write.
            engine.writer.get_send_deadline().set(renew_send_deadline(store, &self.checkpoint).await?);
            while self.checkpoint.is_in_round() {
                engine = self.copy_chunk(engine, &start, store).await?;
            }
            last_round = is_new_round.then(|| (size, started.elapsed()));
        }
        if last_round.is_none() {
            verify_target(&self.cluster, &self.job, &self.checkpoint).await?;
            store.save_checkpoint(&self.checkpoint).await.map_err(Error::CheckpointStore)?;
        }
        self.engine = Some(engine);
        Ok(self.checkpoint.clone())
    }

    /// Copies to the next checkpoint, checks the target against it, and saves it.
    async fn copy_chunk(
        &mut self,
        mut engine: Engine,
        start: &RunStart,
        store: &mut impl CheckpointStore,
    ) -> Result<Engine, Error> {
        let (from, counters) = (self.checkpoint.clone(), engine.counters.clone());
        let send_deadline = engine.writer.get_send_deadline();
        let duration = compute_chunk_duration(start.time.elapsed(), self.job.rate.is_some());
        counters.records.store(0, Relaxed);
        counters.bytes.store(0, Relaxed);
        // The engine's thread notices its cancellation only at an await point.
        let stop_guard = engine.writer.create_stop_guard();
        let mut work = runtime::spawn_on_thread(async move {
            // A failed engine is dropped here, so that it sends no more.
            engine.copy_chunk(&from, duration).await.map(|next| (engine, next))
        });
        let result = loop {
            match tokio::time::timeout(PROGRESS_INTERVAL, &mut work).await {
                Ok(result) => break result,
                Err(_) => {
                    let now = Instant::now();
                    // An expired deadline means that the process was suspended, and may have lost its lease.
                    send_deadline.set(match send_deadline.get().is_some_and(|deadline| now < deadline) {
                        true => now + SEND_WINDOW,
                        false => renew_send_deadline(store, &self.checkpoint).await?,
                    });
                    store.report_progress(self.get_progress(
                        start,
                        counters.records.load(Relaxed),
                        counters.bytes.load(Relaxed),
                    ))
                }
            }
        };
        stop_guard.disarm();
        let (mut engine, mut next) = match result {
            Ok(result) => result,
            Err(ChunkError::Kafka(error)) => return Err(error.into()),
            Err(ChunkError::UnexpectedOffset(fallback_reason)) => {
                return Err(self.diagnose_target(fallback_reason).await);
            }
            Err(ChunkError::SourceChanged) => {
                return Err(create_mismatch_error(&self.job, &self.checkpoint, REPLAY_MISMATCH));
            }
            Err(ChunkError::UnexpectedKey { partition, offset }) => {
                return Err(Error::UnexpectedKey { partition, offset });
            }
            Err(ChunkError::KeylessRecord { partition, offset }) => {
                return Err(Error::KeylessRecord { topic: self.job.source.clone(), partition, offset });
            }
            Err(ChunkError::Altered(partition)) => {
                return Err(create_verification_error(
                    &self.job,
                    format!("partition {partition} does not hold what was sent to it"),
                ));
            }
        };
        if fetch_checked_ends(&self.cluster, &self.job, &next).await? != next.target_ends() {
            return Err(self.diagnose_target("it holds more records than were sent to it".into()).await);
        }
        next.may_lack_tombstones |= engine.reader.take_has_seen_gaps() && self.can_tombstones_have_expired();
        send_deadline.set(renew_send_deadline(store, &next).await?);
        self.checkpoint = next;
        store.report_progress(self.get_progress(start, 0, 0));
        Ok(engine)
    }

    /// A tombstone of this round for a copied value was first cleaned after the previous round began. The factor of
    /// two allows for different clocks on the machines that have run the copy.
    fn can_tombstones_have_expired(&self) -> bool {
        let elapsed_ms = get_time_ms() - self.checkpoint.round_start_times_ms[0];
        let retention_ms: i64 = self.source_config.get("delete.retention.ms").unwrap_or(0);
        self.source_config.is_compacted() && 2 * elapsed_ms + TOMBSTONE_MARGIN_MS > retention_ms
    }

    /// Fails if the target has a value for a key that the source has deleted.
    async fn check_tombstones(&mut self, was_uninterrupted: bool) -> Result<(), Error> {
        let config = &self.source_config;
        let deletes_by_age = config.effective.get("cleanup.policy").is_some_and(|policy| policy.contains("delete"));
        let retention_ms = config.get("retention.ms").filter(|&retention_ms| deletes_by_age && retention_ms >= 0);
        match count_deleted_keys(&self.cluster, &self.job, &self.checkpoint, retention_ms).await? {
            0 => {
                self.checkpoint.may_lack_tombstones = false;
                Ok(())
            }
            key_count if was_uninterrupted => {
                Err(Error::TombstonesCompacted { topic: self.job.source.clone(), key_count })
            }
            _ => {
                let reason = "compaction removed tombstones from the source before they were copied";
                Err(create_mismatch_error(&self.job, &self.checkpoint, reason))
            }
        }
    }

    /// Audits the target for unexpected or missing records. `symptom` is the reason if the audit finds none.
    async fn diagnose_target(&self, fallback_reason: String) -> Error {
        let (cluster, job) = (&self.cluster, &self.job);
        let audited = async {
            let actual_ends =
                wait_for_stable_ends(cluster, &job.target, cluster.fetch_high_watermarks(&job.target).await?).await?;
            audit_target(cluster, job, &self.checkpoint, &actual_ends).await
        };
        audited.await.err().unwrap_or_else(|| create_verification_error(job, fallback_reason))
    }

    /// `records` and `bytes` have been copied since the last checkpoint.
    fn get_progress(&self, start: &RunStart, records: u64, bytes: u64) -> Progress {
        let remaining = self.checkpoint.count_remaining_offsets().saturating_sub(records);
        let (records, bytes) = (self.checkpoint.stats.records + records, self.checkpoint.stats.bytes + bytes);
        let seconds = start.time.elapsed().as_secs_f64();
        let seconds_per_record = seconds / (records - start.stats.records) as f64;
        Progress {
            records,
            bytes,
            remaining,
            rate: (bytes.saturating_sub(start.stats.bytes) as f64 / seconds) as u64,
            time_left: Duration::try_from_secs_f64(seconds_per_record * remaining as f64).ok(),
        }
    }
}

/// Saves `checkpoint`, which confirms the lease. Returns the writer's new send deadline.
async fn renew_send_deadline(store: &mut impl CheckpointStore, checkpoint: &Checkpoint) -> Result<Instant, Error> {
    let deadline = Instant::now() + SEND_WINDOW;
    store.save_checkpoint(checkpoint).await.map_err(Error::CheckpointStore)?;
    Ok(deadline)
}

/// Audits the target, and adds the codec and a new producer ID to `checkpoint`. Also returns the source's config.
async fn open_engine(cluster: &Cluster, job: &CopyJob, checkpoint: &mut Checkpoint) -> Result<(Engine, Config), Error> {
    let mut reader = job.open_source_reader(cluster, &Ranges::new());
    // The target's ends come from every leader, so each is ready for writes.
    let (source_config, target_config, source_ends, mut target_ends) = tokio::try_join!(
        biased;
        cluster.fetch_topic_config(&job.source),
        cluster.fetch_topic_config(&job.target),
        cluster.fetch_last_stable_offsets(&job.source),
        cluster.fetch_high_watermarks(&job.target),
    )?;
    if checkpoint.is_in_round() {
        target_ends = wait_for_stable_ends(cluster, &job.target, target_ends).await?;
    }
    let mut existing = ExistingRecords::default();
    if target_ends != checkpoint.target_ends() {
        existing = audit_target(cluster, job, checkpoint, &target_ends).await?;
    }

    // A broker would recompress any other codec to the topic's. The source's own config may be the fence's.
    let topic_codec = target_config.effective.get("compression.type").and_then(|name| Codec::from_name(name));
    let required_codec = topic_codec.or(job.codec.as_deref().and_then(Codec::from_name));
    let codec = match required_codec.or(checkpoint.codec().and_then(Codec::from_name)) {
        Some(codec) => codec,
        None => {
            let ranges = checkpoint.positions().ranges_to(&source_ends);
            detect_codec(&mut reader, ranges).await?.unwrap_or(DEFAULT_CODEC)
        }
    };
    let writer = open_writer(cluster, job, &target_config, &target_ends, codec).await?;
    checkpoint.codec = Some(codec.name().into());
    checkpoint.add_producer_id(writer.producer_id());

    let read_back = ReadBack::start(job.open_target_reader(cluster, &Ranges::new()), job.may_be_compacted);
    let counters = Default::default();
    Ok((Engine { job: job.clone(), reader, writer, read_back, required_codec, existing, counters }, source_config))
}

async fn open_writer(
    cluster: &Cluster,
    job: &CopyJob,
    config: &Config,
    end_offsets: &EndOffsets,
    codec: Codec,
) -> Result<Writer, kafka::Error> {
    let max_batch_bytes = config.get("max.message.bytes").unwrap_or(usize::MAX);
    let config = WriterConfig {
        topic: &job.target,
        topic_id: job.target_id.as_ref(),
        end_offsets,
        is_exclusive: true,
        codec,
        max_batch_bytes,
        reports_records: job.may_be_compacted,
    };
    Writer::open(cluster.config(), &config).await
}

/// The codec of the last batches in the longest of `ranges`.
async fn detect_codec(reader: &mut Reader, ranges: Ranges) -> Result<Option<Codec>, kafka::Error> {
    let mut longest = Vec::from_iter(ranges);
    longest.sort_by_key(|(_, range)| range.start - range.end);
    // The last offset may be a transaction marker.
    let last_offsets =
        longest.into_iter().map(|(partition, range)| (partition, range.start.max(range.end - 2)..range.end));
    reader.set_ranges(&last_offsets.take(CODEC_SAMPLE_COUNT).collect());
    let mut codec = None;
    while let Some(fetched) = reader.next_batch().await? {
        // Producers send a batch uncompressed when that is smaller, so any other codec outranks `Codec::None`.
        codec = codec.max(Some(fetched.batch.codec()));
    }
    Ok(codec)
}
