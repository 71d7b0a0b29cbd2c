//! Write rates, computed from ListOffsets by timestamp. No record is fetched.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::try_join_all;

use super::Sample;
use crate::kafka::{Cluster, Error, Positions};
use crate::partitioning::Load;
use crate::runtime::get_time_ms;

const RECENT_WINDOW_MS: i64 = 5 * 60 * 1000;
/// Shorter windows would take one batch for a peak.
const MIN_WINDOW_MS: i64 = 10_000;
/// How many windows a time range is split into in each iteration of the search for the peak.
const WINDOW_COUNT: i64 = 48;

/// Records and bytes per second, over the last minutes.
#[derive(Debug, Clone, Default)]
pub struct RecentRates {
    pub window: Duration,
    pub partitions: BTreeMap<i32, Load>,
}

impl RecentRates {
    pub fn total(&self) -> Load {
        self.partitions.values().copied().sum()
    }
}

/// The window with the highest write rate that was found in a topic's history.
#[derive(Debug, Clone, Copy)]
pub struct Peak {
    pub bytes_per_second: u64,
    pub window: Duration,
}

pub(super) async fn fetch_recent_rates(cluster: &Cluster, topic: &str, sample: &Sample) -> Result<RecentRates, Error> {
    let Some((oldest, _)) = sample.timestamp_range else { return Ok(RecentRates::default()) };
    // The sample's high watermarks predate its scan, which may have taken minutes.
    let now = sample.started_ms;
    let window_ms = (now - oldest).clamp(1000, RECENT_WINDOW_MS);
    let from = cluster.fetch_offsets_for_timestamp(topic, now - window_ms).await?;
    let rate = |(&partition, &from)| {
        (partition, sample.estimate_load_between(partition, from, i64::MAX) * (1000.0 / window_ms as f64))
    };
    Ok(RecentRates {
        window: Duration::from_millis(window_ms.cast_unsigned()),
        partitions: from.iter().map(rate).collect(),
    })
}

/// Splits the history into windows, and recurses into the busiest until they are short. It can miss a brief burst in an
/// otherwise idle window, so the result is a lower bound.
pub async fn find_peak(cluster: &Cluster, topic: &str, sample: &Sample) -> Result<Option<Peak>, Error> {
    let Some((mut from, newest)) = sample.timestamp_range else { return Ok(None) };
    // A record with a timestamp in the future must not extend the search.
    let mut window_ms = (newest.min(get_time_ms()) - from + 1).max(1000);
    loop {
        let window_count = (window_ms / MIN_WINDOW_MS).clamp(1, WINDOW_COUNT);
        window_ms = (window_ms + window_count - 1) / window_count;
        let boundaries = try_join_all(
            (0..=window_count).map(|i| cluster.fetch_offsets_for_timestamp(topic, from.saturating_add(i * window_ms))),
        )
        .await?;
        let written =
            (0..).zip(boundaries.windows(2)).map(|(i, pair)| (i, estimate_bytes_between(sample, &pair[0], &pair[1])));
        let (busiest, bytes) = written.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
        if window_count < WINDOW_COUNT {
            let window = Duration::from_millis(window_ms.cast_unsigned());
            return Ok(Some(Peak { bytes_per_second: (bytes / window.as_secs_f64()).ceil() as u64, window }));
        }
        from += busiest * window_ms;
    }
}

fn estimate_bytes_between(sample: &Sample, from: &Positions, to: &Positions) -> f64 {
    let bytes = |(partition, from): (&i32, &i64)| {
        sample.estimate_load_between(*partition, *from, to.get(partition).copied().unwrap_or(i64::MAX)).bytes
    };
    from.iter().map(bytes).sum()
}
