//! A topic's forecast load at another partition count, compared with the limit of one partition.

use std::num::NonZeroU32;

use serde::Serialize;

use super::Sample;
use crate::format::{format_bytes, format_count, format_percent, format_plural};
use crate::partitioning::{CountSearchResult, Partitioner, compute_even_count};
use crate::sizing::Workload;

#[derive(Debug, Clone, Serialize)]
pub struct LoadForecast {
    pub partitions: NonZeroU32,
    /// One number for each partition, here and in the next two.
    pub records: Vec<u64>,
    pub bytes: Vec<u64>,
    pub keys: Vec<u64>,
    pub moved_keys: u64,
    pub empty_partitions: u64,
    pub busiest_share: f64,
    /// The declared rate of one partition as a share of the peak, or else an even share.
    pub allowed_share: f64,
    pub fits: bool,
    /// The smallest count at which the busiest partition is within `allowed_share`.
    #[serde(rename = "smallest_fit")]
    pub min_sufficient_count: Option<NonZeroU32>,
    /// The share of one key, where that alone is too much.
    pub hot_key_share: Option<f64>,
    /// What the busiest partition will receive at the peak, in bytes per second.
    pub busiest_rate: Option<u64>,
    #[serde(skip)]
    per_partition: Option<u64>,
}

impl LoadForecast {
    /// `None` if the topic is empty, or nothing says where its keys would go.
    pub fn new(
        sample: &Sample,
        partition_count: NonZeroU32,
        named_partitioner: Option<Partitioner>,
        workload: &Workload,
    ) -> Option<Self> {
        let distribution = sample.build_key_distribution(named_partitioner).filter(|_| sample.read.records > 0.0)?;
        let forecast = distribution.compute_forecast(partition_count);
        let allowed_share = workload.share_per_partition().unwrap_or(1.0 / f64::from(partition_count.get()));
        let search_result = match distribution.find_smallest_count(allowed_share) {
            // With about one key a partition, some key is always a little over an even share. It is not hot.
            CountSearchResult::HotKey(share)
                if workload.share_per_partition().is_none() && share < 1.5 * allowed_share =>
            {
                distribution.find_smallest_count(share)
            }
            search_result => search_result,
        };
        let (smallest_fit, hot_key_share) = match search_result {
            CountSearchResult::At(count) => (Some(count), None),
            CountSearchResult::HotKey(share) => (None, Some(share)),
            CountSearchResult::NotFound => (None, None),
        };
        Some(Self {
            partitions: partition_count,
            records: forecast.list_record_counts(),
            bytes: forecast.partitions.iter().map(|load| load.bytes.round() as u64).collect(),
            moved_keys: forecast.moved_keys,
            empty_partitions: forecast.count_empty_partitions() as u64,
            busiest_share: forecast.busiest_share(),
            allowed_share,
            fits: forecast.is_within_share(allowed_share),
            min_sufficient_count: smallest_fit,
            hot_key_share,
            busiest_rate: workload.peak.map(|peak| (peak as f64 * forecast.busiest_share()).round() as u64),
            per_partition: workload.per_partition,
            keys: forecast.keys,
        })
    }

    /// Describes the load distribution, as a sentence without its final period.
    pub fn describe_load(&self) -> String {
        let partitions = format_plural(self.partitions.get().into(), "partition");
        let keys = format_plural(self.keys.iter().sum(), "key");
        let distribution = match (self.fits, self.empty_partitions) {
            (true, 0) => format!("all {partitions} will be in use, and"),
            (false, 0) if self.partitions.get() < self.compute_min_count() => {
                format!("peak throughput needs more than {partitions}:")
            }
            (false, 0) => format!("{keys} will be distributed unevenly over {partitions}:"),
            (_, empty) => {
                format!(
                    "{keys} will be distributed unevenly over {partitions}: {} will stay empty, and",
                    format_count(empty)
                )
            }
        };
        let load = match (self.busiest_rate, self.per_partition) {
            (Some(rate), Some(limit)) => {
                format!("{}/s at the peak, against the declared {}/s", format_bytes(rate), format_bytes(limit))
            }
            _ => format!(
                "{} of the bytes, where an even share is {}",
                format_percent(self.busiest_share),
                format_percent(self.allowed_share)
            ),
        };
        format!("{distribution} the most loaded will receive {load}")
    }

    fn compute_min_count(&self) -> u32 {
        compute_even_count(self.allowed_share)
    }

    /// What to do if it does not fit.
    pub fn describe_remedy(&self) -> String {
        match (self.min_sufficient_count, self.hot_key_share) {
            (Some(count), _) => format!(
                "the smallest count at which no partition receives more than {} is {count}{}",
                if self.per_partition.is_some() { "was declared" } else { "about that even share" },
                if count.get() > self.compute_min_count() {
                    "; a custom partitioner can distribute the keys over fewer"
                } else {
                    ""
                }
            ),
            (None, Some(share)) => format!(
                "no count suffices, since one key alone is {} of the bytes. Salt the key (it loses its order), give it a partition \
                 by a custom partitioner (every producer must change, and it is still one partition), or give it a topic of its own (consumers must read both)",
                format_percent(share)
            ),
            (None, None) => {
                "no count within 1,000 of an even distribution suffices; a custom partitioner can distribute the keys"
                    .into()
            }
        }
    }
}
