//! The answer of `size`, as an operator reads it.

use std::time::Duration;

use super::ToText;
use super::text::{format_bytes, format_count, format_duration, format_labelled, format_plural, format_table};
use crate::inspect::{Assumption, Measurement, Sizing};
use crate::sizing::{Bounds, Cost, CostModel, Headroom, Quantity};

fn format_rate(per_second: u64) -> String {
    format!("{}/s", format_bytes(per_second))
}

/// An input's name and value.
fn format_input(name: Quantity, value: u64) -> [String; 2] {
    match name {
        Quantity::Peak => ["peak".into(), format_rate(value)],
        Quantity::PerPartition => ["per partition".into(), format_rate(value)],
        Quantity::Consumers => ["consumers".into(), format_count(value)],
        Quantity::Keys => ["keys".into(), format_count(value)],
    }
}

impl Sizing {
    fn format_recommendation(&self) -> String {
        let floor = self.bounds.floor();
        let mut out = format_labelled(
            "",
            &match (floor, self.bounds.keys) {
                (None, _) => self.describe_missing_inputs(),
                (Some(floor), Some(keys)) if floor > keys => format!(
                    "No answer: the load needs {}, and {} can occupy only {}. The key must change: a finer-grained key narrows the ordering guarantee, and a salted key removes it.",
                    format_plural(floor, "partition"),
                    format_plural(keys, "key"),
                    format_count(keys),
                ),
                (Some(1), _) => "1 partition: total order, at the cost of one broker and one consumer".into(),
                (Some(floor), _) => format_plural(floor, "partition"),
            },
        );
        let throughput = match (self.workload.peak, self.workload.per_partition) {
            (Some(peak), Some(per_partition)) => {
                format!("{} at {} a partition", format_rate(peak), format_rate(per_partition))
            }
            (Some(peak), None) => floor.map_or("give --per-partition".into(), |floor| {
                format!("give --per-partition; each must sustain {}", format_rate(peak.div_ceil(floor)))
            }),
            (None, _) => "no peak is known".into(),
        };
        let rows = [
            ("throughput floor", self.bounds.throughput, throughput.as_str()),
            (
                "consumer floor",
                self.bounds.consumers,
                self.bounds.consumers.map_or("no consumers are known", |_| "one partition for each"),
            ),
            (
                "key ceiling",
                self.bounds.keys,
                self.bounds.keys.map_or("no limit is known", |_| "more would stay empty"),
            ),
        ];
        out += "\n";
        out + &format_table(
            &["bound", ">partitions", "because"],
            rows.map(|(name, bound, reason)| [name.into(), bound.map_or("-".into(), format_count), reason.into()]),
        )
    }

    fn describe_missing_inputs(&self) -> String {
        let flags = [(Quantity::Peak, "--peak"), (Quantity::PerPartition, "--per-partition")];
        let flags: Vec<_> =
            flags.iter().filter(|(input, _)| self.missing.contains(input)).map(|(_, flag)| *flag).collect();
        format!(
            "No answer: neither floor is known. Give {} for the throughput floor, or --consumers for the consumer floor.",
            flags.join(" and ")
        )
    }

    fn format_inputs(&self) -> String {
        let mut out = String::new();
        if !self.measured.is_empty() {
            let row = |measurement: &Measurement| {
                let unused = if measurement.used { "" } else { "; the declared value is used" };
                format_input(measurement.name, measurement.value)
                    .into_iter()
                    .chain([format!("{}{unused}", measurement.method)])
            };
            out +=
                &format!("\nMeasured\n{}", format_table(&["input", ">value", "from"], self.measured.iter().map(row)));
        }
        if !self.assumptions.is_empty() {
            let format_bounds = |bounds: Bounds| match (bounds.floor(), bounds.keys) {
                (None, _) => "none".into(),
                (Some(floor), Some(keys)) if floor > keys => {
                    format!("none ({} > {})", format_count(floor), format_count(keys))
                }
                (Some(floor), _) => format_count(floor),
            };
            let row = |assumption: &Assumption| {
                format_input(assumption.name, assumption.value)
                    .into_iter()
                    .chain([assumption.source.clone()])
                    .chain(assumption.sensitivity.map(format_bounds))
            };
            out += "\nAssumptions: declared, not measured. The result if one is half or double:\n";
            out += &format_table(
                &["input", ">value", "source", ">if half", ">if double"],
                self.assumptions.iter().map(row),
            );
        }
        out
    }

    fn format_headroom_and_skew(&self, partitions: u64) -> String {
        let multiples =
            self.brokers.filter(|brokers| *brokers > 1).map(|brokers| format!(", in multiples of {brokers} brokers"));
        let headroom = match self.headroom {
            Some(Headroom { from, to }) => {
                let counts = if from == to {
                    format_count(from)
                } else {
                    format!("{} to {}", format_count(from), format_count(to))
                };
                format!(
                    "a separate decision: {counts} allows two to three times the consumers{}",
                    multiples.unwrap_or_default()
                )
            }
            None if self.bounds.consumers.is_none() => {
                "unknown: it depends on the consumer count, which is not known".into()
            }
            None if self.bounds.consumers.is_some_and(|c| c.saturating_mul(3) <= partitions) => {
                "this count already allows three times the consumers".into()
            }
            None => "none: there are too few distinct keys for a higher partition count".into(),
        };
        let skew = match (&self.forecast, self.bounds.keys) {
            (Some(forecast), _) if forecast.fits => forecast.describe_load(),
            (Some(forecast), _) => format!("{}; {}", forecast.describe_load(), forecast.describe_remedy()),
            (None, Some(keys)) if partitions > 1 && keys / 10 < partitions => format!(
                "the floors assume an even distribution, and {} will not give one. `cutover inspect TOPIC --partitions {partitions}` forecasts it from the real keys",
                format_plural(keys, "key"),
            ),
            (None, _) => String::new(),
        };
        format!("\n{}{}", format_labelled("Headroom  ", &headroom), format_labelled("Spread    ", &skew))
    }

    fn format_costs(&self) -> String {
        let (headings, costs): (Vec<_>, Vec<_>) = [(">current", self.cost_before), (">after", self.cost_after)]
            .into_iter()
            .filter_map(|(heading, cost)| Some((heading, cost?)))
            .unzip();
        if costs.is_empty() {
            return String::new();
        }
        let row = |name: &str, cell: fn(&Cost) -> Option<String>| -> Option<Vec<String>> {
            [Some(name.to_owned())].into_iter().chain(costs.iter().map(cell)).collect()
        };
        let rows = [
            row("partitions", |cost| Some(format_count(cost.partitions))),
            row("replicas on brokers", |cost| cost.replicas.map(format_count)),
            row("empty partitions, at least", |cost| cost.empty_partitions.map(format_count)),
            row("idle consumers, at least", |cost| cost.idle_consumers.map(format_count)),
            row("producer memory *", |cost| Some(format_bytes(cost.producer_memory_bytes))),
            row("rebalance *", |cost| Some(format_duration(Duration::from_millis(cost.rebalance_ms)))),
        ];
        let CostModel { producers, buffer_bytes, rebalance_ms } = self.model;
        let model = format!(
            "An illustrative model, not a measurement: up to {} a partition in each of {}, and {rebalance_ms}ms of rebalance a partition. Adjust it with --producers, --buffer and --rebalance.",
            format_bytes(buffer_bytes),
            format_plural(producers, "producer"),
        );
        format!(
            "\nCost\n{}{}",
            format_table(&[&[""], &headings[..]].concat(), rows.into_iter().flatten()),
            format_labelled("  * ", &model)
        )
    }
}

impl ToText for Sizing {
    fn to_text(&self) -> String {
        let notes = self.partitions.map(|partitions| self.format_headroom_and_skew(partitions));
        [self.format_recommendation(), self.format_inputs(), notes.unwrap_or_default(), self.format_costs()].concat()
    }
}
