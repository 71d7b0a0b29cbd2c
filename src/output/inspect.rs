//! What `inspect` found.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::Serialize;

use super::ToText;
use super::chart::{MAX_ROWS, format_bar, select_largest};
use super::text::{format_bytes, format_count, format_duration, format_labelled, format_plural, format_table};
use crate::format::{format_key, format_percent, format_truncated_list};
use crate::inspect::{GroupSummary, LoadForecast, RecordSizes, Sample, TopicSummary};
use crate::partitioning::{DetectionResult, Partitioner};

const MAX_HOT_KEY_ROWS: usize = 5;

#[derive(Serialize)]
pub struct Inspection<'a> {
    topic: &'a str,
    replication_factor: u16,
    compacted: bool,
    /// If false, the counts are extrapolated from `records_read`.
    read_whole: bool,
    records_read: u64,
    records: u64,
    bytes: u64,
    oldest_ms: Option<i64>,
    newest_ms: Option<i64>,
    record_bytes: Option<RecordSizes>,
    partitions: Vec<Partition>,
    groups: &'a [GroupSummary],
    keys: Keys,
    partitioner: &'static str,
    evidence: Evidence<'a>,
    /// The counts at which `modulo` can place keys that `auto` cannot: all of them, or only `--partitions`.
    modulo_counts: Vec<NonZeroU32>,
    forecast: Option<LoadForecast>,
    #[serde(skip)]
    forecast_requested: bool,
    #[serde(skip)]
    named: Option<Partitioner>,
    #[serde(skip)]
    sample: &'a Sample,
}

#[derive(Serialize)]
struct Partition {
    id: i32,
    records: u64,
    bytes: u64,
    bytes_per_second: u64,
    under_replicated: bool,
}

#[derive(Serialize)]
struct Keys {
    distinct: u64,
    /// A sample gives a lower bound, and very many keys an estimate.
    exact: bool,
    split: u64,
    null_records: u64,
    empty_records: u64,
    hottest: Vec<HotKey>,
}

#[derive(Serialize)]
struct HotKey {
    key: String,
    records: u64,
    share: f64,
    partition: i32,
}

#[derive(Serialize)]
struct Evidence<'a> {
    /// Pairs of key and partition examined.
    #[serde(rename = "sightings")]
    observation_count: usize,
    matches: std::collections::BTreeMap<Partitioner, usize>,
    candidates: &'a [Partitioner],
    earlier_counts: &'a [u32],
    /// Whether the candidates differ only in their handling of the hash's sign bit.
    sign_hidden: bool,
}

impl<'a> Inspection<'a> {
    /// `forecast` is for `requested_count`, if one can be made.
    pub fn new(
        summary: &'a TopicSummary,
        requested_count: Option<NonZeroU32>,
        forecast: Option<LoadForecast>,
        named: Option<Partitioner>,
    ) -> Self {
        let TopicSummary { topic, sample, .. } = summary;
        let Sample { keys, detection, .. } = sample;
        let partitions = topic.partitions.iter().map(|partition| {
            let [stored, rate] = [&sample.partitions, &sample.recent.partitions]
                .map(|loads| loads.get(&partition.id).copied().unwrap_or_default());
            Partition {
                id: partition.id,
                records: stored.records.round() as u64,
                bytes: stored.bytes.round() as u64,
                bytes_per_second: rate.bytes.round() as u64,
                under_replicated: partition.in_sync.len() < partition.replicas.len(),
            }
        });
        let hottest = keys.entries.iter().take(MAX_HOT_KEY_ROWS).map(|hot| HotKey {
            key: format_key(&hot.label),
            records: hot.load.records.round() as u64,
            share: hot.load.bytes / sample.bytes.max(1) as f64,
            partition: hot.get_latest_partition(),
        });
        let divisors = (2..=sample.partition_count().get())
            .filter_map(NonZeroU32::new)
            .filter(|count| sample.partition_count().get() % *count == 0);
        let modulo_counts = divisors.filter(|count| {
            requested_count.is_none_or(|requested| requested == *count) && sample.should_suggest_modulo(*count)
        });
        Self {
            topic: &topic.name,
            replication_factor: topic.replication_factor(),
            compacted: summary.config.is_compacted(),
            read_whole: sample.is_complete,
            records_read: sample.read.records as u64,
            records: sample.records,
            bytes: sample.bytes,
            oldest_ms: sample.timestamp_range.map(|(oldest, _)| oldest),
            newest_ms: sample.timestamp_range.map(|(_, newest)| newest),
            record_bytes: sample.sizes,
            partitions: partitions.collect(),
            groups: &summary.groups,
            keys: Keys {
                distinct: keys.count_distinct(),
                exact: sample.has_exact_keys(),
                split: keys.split_count(),
                null_records: keys.null.records.round() as u64,
                empty_records: keys.empty.records.round() as u64,
                hottest: hottest.collect(),
            },
            partitioner: detection.name(),
            evidence: Evidence {
                observation_count: detection.observation_count,
                matches: detection.matches.iter().copied().collect(),
                candidates: detection.candidates(),
                earlier_counts: &detection.earlier_counts,
                sign_hidden: detection.is_sign_hidden(),
            },
            modulo_counts: modulo_counts.collect(),
            forecast_requested: requested_count.is_some(),
            forecast,
            named,
            sample,
        }
    }

    fn format_summary(&self) -> String {
        let partitions = format_plural(self.partitions.len() as u64, "partition");
        let compacted = if self.compacted { ", compacted" } else { "" };
        let mut out = format_labelled(
            "",
            &format!("{}: {partitions}, replication factor {}{compacted}", self.topic, self.replication_factor),
        );
        let over = self.sample.timestamp_range.map(|(oldest, newest)| {
            format!(", written over {}", format_duration(Duration::from_millis(newest.abs_diff(oldest))))
        });
        let about = if self.read_whole { "" } else { "about " };
        let holds = format!(
            "{about}{}, {} uncompressed{}",
            format_plural(self.records, "record"),
            format_bytes(self.bytes),
            over.unwrap_or_default()
        );
        out += &format_labelled("  Holds    ", &holds);
        out += &format_labelled(
            "  Read     ",
            &match self.read_whole {
                true => "whole".into(),
                false => format!(
                    "a sample of {}, the newest and oldest of each partition; a longer `--budget` reads more",
                    format_plural(self.records_read, "record")
                ),
            },
        );
        if let Some(RecordSizes { median, p99, largest, .. }) = self.record_bytes {
            out += &format_labelled(
                "  Records  ",
                &format!(
                    "median {}, 99% up to {}, largest {}",
                    format_bytes(median),
                    format_bytes(p99),
                    format_bytes(largest)
                ),
            );
            let (rate, window) = (self.sample.recent.total(), format_duration(self.sample.recent.window));
            let idle_time = self.newest_ms.map_or(0, |newest| self.sample.started_ms.saturating_sub(newest).max(0));
            let idle_time = Some(Duration::from_secs(idle_time.unsigned_abs() / 1000))
                .filter(|idle_time| idle_time.as_secs() >= 30);
            let since =
                idle_time.map_or(String::new(), |idle_time| format!(", but none for {}", format_duration(idle_time)));
            out += &format_labelled(
                "  Writes   ",
                &match rate.records {
                    0.0 => format!("none in the last {window}"),
                    records => {
                        format!(
                            "{}/s and {records:.1} records/s over the last {window}{since}",
                            format_bytes(rate.bytes as u64)
                        )
                    }
                },
            );
        }
        out
    }

    fn format_partitions(&self) -> String {
        let all = &self.partitions;
        let used = all.iter().filter(|partition| partition.records > 0).count();
        let mut out = format!("\nPartitions: {used} of {} in use", all.len());
        out += &if used > MAX_ROWS { format!(", the {MAX_ROWS} largest shown\n") } else { "\n".into() };
        let columns: [fn(&Partition) -> u64; 3] = [|p| p.records, |p| p.bytes, |p| p.bytes_per_second];
        let [records, size, rate] = columns.map(|get_value| {
            let largest = all.iter().map(get_value).max().unwrap_or(0) as f64;
            move |partition: &Partition| format_bar(get_value(partition) as f64, largest, 8)
        });
        let rows =
            select_largest(all.iter().map(|p| p.bytes.max(p.records))).into_iter().map(|row| &all[row]).map(|p| {
                [
                    p.id.to_string(),
                    format_count(p.records),
                    records(p),
                    format_bytes(p.bytes),
                    size(p),
                    format!("{}/s", format_bytes(p.bytes_per_second)),
                    rate(p),
                ]
            });
        if used > 0 {
            out += &format_table(&[">#", ">records", "", ">bytes", "", ">rate", ""], rows);
        }
        let list = |label, predicate: fn(&Partition) -> bool| {
            format_labelled(label, &format_truncated_list(all.iter().filter(|p| predicate(p)).map(|p| p.id)))
        };
        out + &list("  Empty: ", |p| p.records == 0) + &list("  Under-replicated: ", |p| p.under_replicated)
    }

    fn format_groups(&self) -> String {
        if self.groups.is_empty() {
            return "\nGroups: none has offsets or members on this topic\n".into();
        }
        let mut groups: Vec<_> = self.groups.iter().collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.lag));
        let rows = groups.iter().take(MAX_ROWS).map(|group| {
            let [members, idle] = [group.members, group.members.and(Some(group.idle_members))]
                .map(|number| number.map_or("?".into(), format_count));
            [group.name.clone(), members, idle, format_count(group.lag)]
        });
        let truncation_note =
            if groups.len() > MAX_ROWS { format!(", the {MAX_ROWS} furthest behind shown") } else { String::new() };
        format!("\nGroups: {}{truncation_note}\n", format_count(groups.len() as u64))
            + &format_table(&["name", ">members", ">idle", ">lag"], rows)
    }

    fn format_keys(&self) -> String {
        let keys = &self.keys;
        let qualifier = match (self.read_whole, keys.exact) {
            (false, _) => "at least ",
            (true, false) => "about ",
            (true, true) => "",
        };
        let mut line = format!("{qualifier}{} distinct", format_count(keys.distinct));
        if keys.split > 0 {
            line += &format!(", {} in more than one partition", format_count(keys.split));
        }
        for (records, kind) in [(keys.null_records, "no"), (keys.empty_records, "an empty")] {
            if records > 0 {
                line += &format!("; {} with {kind} key", format_plural(records, "record"));
            }
        }
        let mut out = format!("\n{}", format_labelled("Keys: ", &line));
        if !keys.hottest.is_empty() {
            let rows = keys.hottest.iter().map(|hot| {
                [hot.key.clone(), format_count(hot.records), format_percent(hot.share), hot.partition.to_string()]
            });
            out += &format_table(&["hottest", ">records", ">of bytes", ">partition"], rows);
        }
        out
    }

    fn format_partitioner(&self) -> String {
        let (detection, names) = (&self.sample.detection, format_truncated_list(self.evidence.candidates));
        let mut conclusion = match &detection.result {
            DetectionResult::Unkeyed => return "\nPartitioner: none, since no record has a key\n".into(),
            DetectionResult::Matches(all) if all.len() == 1 => names,
            DetectionResult::Matches(_) if detection.is_sign_hidden() => format!(
                "one of {names}: these keys do not show how the hash's sign bit is handled, as at any power-of-two count"
            ),
            DetectionResult::Matches(_) => format!("unknown: {names} all match"),
            DetectionResult::Mixed(_) => format!("mixed: producers use {names}"),
            DetectionResult::Unknown => "unknown: a custom one, round-robin, or explicitly assigned partitions".into(),
        };
        if !detection.earlier_counts.is_empty() {
            conclusion += &format!(
                "; the other partitions match an earlier count of {}",
                format_truncated_list(&detection.earlier_counts)
            );
        } else if detection.changed {
            conclusion += " for more than a day; older records were partitioned differently";
        }
        let mut matches = detection.matches.clone();
        matches.sort_by_key(|(_, match_count)| std::cmp::Reverse(*match_count));
        let matches = format_truncated_list(
            matches.iter().map(|(partitioner, matches)| format!("{partitioner} {}", format_count(*matches as u64))),
        );
        let evidence = format!(
            "Of {} of key and partition, the current count explains: {matches}",
            format_plural(detection.observation_count as u64, "pair")
        );
        let mut out =
            format!("\n{}{}", format_labelled("Partitioner: ", &conclusion), format_labelled("  ", &evidence));
        if !self.modulo_counts.is_empty() {
            let offer = format!(
                "At a count of {}, `partitioner = \"modulo\"` keeps each key with its producer, provided that it takes a hash modulo the count",
                format_truncated_list(&self.modulo_counts)
            );
            out += &format_labelled("  ", &offer);
        }
        out
    }

    fn format_forecast(&self) -> String {
        let Some(forecast) = &self.forecast else {
            return match (self.forecast_requested, self.records) {
                (false, _) => String::new(),
                (true, 0) => "\nNo forecast: the topic is empty.\n".into(),
                (true, _) => "\nNo forecast: specify the producers' partitioner with `--partitioner`.\n".into(),
            };
        };
        let assumed = match (self.named, &self.sample.detection.result) {
            (Some(named), _) => format!(", with {named}"),
            (None, DetectionResult::Matches(all)) if all.len() > 1 => {
                format!(", assuming {} (see `--partitioner`)", all[0])
            }
            _ => String::new(),
        };
        let current_bytes: Vec<_> = self.partitions.iter().map(|partition| partition.bytes).collect();
        let mut out = format!("\nAt {}{assumed}\n", format_plural(forecast.partitions.get().into(), "partition"));
        let (largest, total) =
            (current_bytes.iter().chain(&forecast.bytes).copied().max().unwrap_or(0) as f64, self.bytes.max(1) as f64);
        let cell = |size: Option<&u64>| {
            size.map_or_else(Default::default, |size| {
                [format_percent(*size as f64 / total), format_bar(*size as f64, largest, 14)]
            })
        };
        let shown = match forecast.bytes.len() {
            all @ ..=MAX_ROWS => (0..all).collect(),
            _ => select_largest(forecast.bytes.iter().copied()),
        };
        let rows = shown.iter().map(|&row| {
            let cells = [row.to_string(), format_count(forecast.keys[row]), format_count(forecast.records[row])];
            cells.into_iter().chain(cell(forecast.bytes.get(row))).chain(cell(current_bytes.get(row)))
        });
        out += &format_table(&[">#", ">keys", ">records", ">bytes", "", ">current", ""], rows);
        let current_max_share = format_percent(current_bytes.iter().copied().max().unwrap_or(0) as f64 / total);
        out += &format_labelled(
            "  Moves  ",
            &format!("{} of {}", format_count(forecast.moved_keys), format_plural(self.keys.distinct, "key")),
        );
        out += &format_labelled(
            "  Load   ",
            &format!("{} (the current maximum is {current_max_share})", forecast.describe_load()),
        );
        if !forecast.fits {
            out += &format_labelled("  Remedy ", &forecast.describe_remedy());
        }
        out
    }
}

impl ToText for Inspection<'_> {
    fn to_text(&self) -> String {
        [
            self.format_summary(),
            self.format_partitions(),
            self.format_groups(),
            self.format_keys(),
            self.format_partitioner(),
            self.format_forecast(),
        ]
        .concat()
    }
}
