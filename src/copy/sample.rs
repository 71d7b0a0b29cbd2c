//! Times a short read of the source, from which the dry run estimates a copy.

use std::time::Duration;

use tokio::time::Instant;

use super::Error;
use crate::kafka::{Cluster, Isolation, Reader};
use crate::runtime;

const MIN_SAMPLE_DURATION: Duration = Duration::from_millis(300);
const MAX_SAMPLE_DURATION: Duration = Duration::from_secs(2);
/// Reading the clock costs as much as reading a small record.
const CLOCK_INTERVAL_BYTES: usize = 16 << 10;
/// How many times as long as reading it takes to repartition, and to restore.
const COPY_TO_READ_RATIO: f64 = 4.5;
const RESTORE_TO_READ_RATIO: f64 = 2.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct ThroughputSample {
    seconds_per_offset: f64,
    /// Uncompressed.
    bytes_per_offset: f64,
}

impl ThroughputSample {
    /// The time to copy this many offsets at no more than `rate` bytes a second.
    pub fn estimate_copy_duration(&self, offsets: u64, rate: Option<u64>) -> Duration {
        let limited = rate.map_or(0.0, |rate| self.bytes_per_offset / rate as f64);
        multiply_duration(offsets, limited.max(self.seconds_per_offset * COPY_TO_READ_RATIO))
    }

    pub fn estimate_restore_duration(&self, offsets: u64) -> Duration {
        multiply_duration(offsets, self.seconds_per_offset * RESTORE_TO_READ_RATIO)
    }
}

fn multiply_duration(offsets: u64, seconds_per_offset: f64) -> Duration {
    Duration::try_from_secs_f64(offsets as f64 * seconds_per_offset).unwrap_or_default()
}

/// Writes nothing. An empty topic gives a sample by which every copy takes no time.
pub async fn measure_throughput(cluster: &Cluster, topic: &str) -> Result<ThroughputSample, Error> {
    let (starts, ends) =
        tokio::try_join!(biased; cluster.fetch_log_start_offsets(topic), cluster.fetch_last_stable_offsets(topic))?;
    let opened = Instant::now();
    let mut reader = Reader::open(cluster.config(), topic, &starts.ranges_to(&ends), Isolation::Committed);
    runtime::spawn_on_thread(async move {
        let Some(first_size) = reader.next_record().await?.map(|record| record.size) else {
            return Ok(ThroughputSample::default());
        };
        // A reader takes some round trips to reach full speed, as connecting did. So the faster half counts.
        let half = (opened.elapsed() * 6).clamp(MIN_SAMPLE_DURATION, MAX_SAMPLE_DURATION) / 2;
        let (mut bytes, mut offsets, mut fastest) = (first_size, 0, f64::INFINITY);
        for _ in 0..2 {
            let start_time = Instant::now();
            let mut work_since_check = 0;
            while let Some(record) = reader.next_record().await? {
                bytes += record.size;
                work_since_check += record.size + 64;
                if work_since_check >= CLOCK_INTERVAL_BYTES && start_time.elapsed() >= half {
                    break;
                }
                work_since_check %= CLOCK_INTERVAL_BYTES;
            }
            let before = std::mem::replace(&mut offsets, starts.distance_to(&reader.get_positions().cast()));
            fastest = fastest.min(start_time.elapsed().as_secs_f64() / (offsets - before) as f64);
        }
        Ok(ThroughputSample { seconds_per_offset: fastest, bytes_per_offset: bytes as f64 / offsets as f64 })
    })
    .await
}
