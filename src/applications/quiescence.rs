//! Detects from a topic's end offsets that its producers have stopped.

use std::time::Duration;

use tokio::time::Instant;

use super::{WaitObserver, sleep_with_backoff};
use crate::error::CommandError;
use crate::format::{format_duration, format_truncated_list};
use crate::kafka::{Cluster, EndOffsets};

/// Returns once the log end offsets have not changed for `quiet`.
pub async fn wait_for_quiescence(
    cluster: &Cluster,
    topic: &str,
    quiet: Duration,
    observer: impl WaitObserver,
) -> Result<(), CommandError> {
    let mut end_offsets = cluster.fetch_log_end_offsets(topic).await?;
    let mut since = Instant::now();
    loop {
        observer(format!("producers to leave `{topic}` (no write for {})", format_duration(quiet)))?;
        tokio::time::sleep(quiet.saturating_sub(since.elapsed()).min(quiet / 20)).await;
        let unchanged_for = since.elapsed();
        let latest = cluster.fetch_log_end_offsets(topic).await?;
        if latest != end_offsets {
            (end_offsets, since) = (latest, Instant::now());
        } else if unchanged_for >= quiet {
            return Ok(());
        }
    }
}

/// The final end offsets of a fenced topic: its log end offsets, once consumers can read up to them.
///
/// A record that was acknowledged with `acks=1` lies above the high watermark until the followers
/// replicate it. No consumer can read it there, and a delete would lose it. An open transaction keeps the last
/// stable offset below the log end offset, so this also waits until every open transaction has ended.
pub async fn wait_for_final_end_offsets(
    cluster: &Cluster,
    topic: &str,
    observer: impl WaitObserver,
) -> Result<EndOffsets, CommandError> {
    let started = Instant::now();
    loop {
        let (last_stable, high_watermarks, log_end_offsets) = futures::try_join!(
            cluster.fetch_last_stable_offsets(topic),
            cluster.fetch_high_watermarks(topic),
            cluster.fetch_log_end_offsets(topic)
        )?;
        if last_stable == log_end_offsets && high_watermarks == log_end_offsets {
            return Ok(log_end_offsets);
        }
        let (unreplicated, unstable) =
            (high_watermarks.ranges_to(&log_end_offsets), last_stable.ranges_to(&high_watermarks));
        observer(match unstable.is_empty() {
            true => format!(
                "the replicas of `{topic}` to catch up (partition {})",
                format_truncated_list(unreplicated.keys())
            ),
            false => format!(
                "an open transaction on `{topic}` to end (partition {})",
                format_truncated_list(unstable.keys())
            ),
        })?;
        sleep_with_backoff(started).await;
    }
}
