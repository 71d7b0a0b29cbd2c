//! The geometry of the two charts, in percentages.

use std::time::Duration;

use super::Section;
use crate::format::{format_count, format_duration, format_percent, format_plural, format_timestamp};
use crate::migration::{PartitionLoad, Report, Span};
use crate::output::report;

pub(super) struct BarChart {
    pub title: String,
    pub summary: String,
    /// The share that the top of the chart stands for.
    pub top: String,
    /// Each partition's bar height, and its tooltip.
    pub bars: Vec<(f64, String)>,
    /// The height of an even share.
    pub even: f64,
}

/// Both charts show shares of their own total, on one scale.
pub(super) fn build_load_charts(load: &PartitionLoad, after: &'static str, caption: &'static str) -> Section {
    let total = |records: &[u64]| records.iter().sum::<u64>().max(1) as f64;
    let max_share = |records: &[u64]| records.iter().copied().max().unwrap_or(0) as f64 / total(records);
    let series = [Some(("Before", &load.before)), load.after.as_ref().map(|records| (after, records))];
    let series = series.into_iter().flatten();
    let top = series.clone().map(|(_, records)| max_share(records).max(1.0 / records.len() as f64)).fold(0.0, f64::max);
    let chart = |(name, records): (&str, &Vec<u64>)| {
        let (total, in_use) = (total(records), records.iter().filter(|&&records| records > 0).count());
        let bar = |(partition, &records): (usize, &u64)| {
            let share = records as f64 / total;
            // Anything above zero shows.
            let height = if records == 0 { 0.0 } else { (100.0 * share / top).max(1.0) };
            (height, format!("partition {partition}: {}, {}", format_plural(records, "record"), format_percent(share)))
        };
        BarChart {
            title: format!("{name}: {}", format_plural(records.len() as u64, "partition")),
            summary: match in_use {
                0 => "no records".to_owned(),
                _ => format!(
                    "{} in use; the most loaded has {}",
                    format_count(in_use as u64),
                    format_percent(max_share(records))
                ),
            },
            top: format_percent(top),
            bars: records.iter().enumerate().map(bar).collect(),
            even: 100.0 / records.len() as f64 / top,
        }
    };
    Section::Load(series.map(chart).collect(), caption)
}

pub(super) struct Timeline {
    pub rows: Vec<Row>,
    pub pauses: Vec<BarExtent>,
    pub caption: String,
}

pub(super) struct Row {
    pub step: String,
    pub started: String,
    pub took: String,
    pub in_pause: bool,
    pub extent: BarExtent,
}

pub(super) struct BarExtent {
    pub left: f64,
    pub width: f64,
}

/// `finish` may come days after `apply`, so time in which no step ran and writes were not blocked
/// is left out. `now_ms` ends a pause that is still going on.
pub(super) fn build_timeline(report: &Report, now_ms: i64) -> Section {
    let range = |span: &Span, open_end: i64| {
        (span.started_ms, span.duration_ms.map_or(open_end.max(span.started_ms), |took| span.started_ms + took as i64))
    };
    let entries = report::list_timeline_entries(report);
    let steps: Vec<_> = entries.iter().map(|entry| range(entry.span, entry.span.started_ms)).collect();
    let pauses: Vec<_> = report.pauses.iter().map(|pause| range(pause, now_ms)).collect();
    let scale = ActiveTimeScale::new(steps.iter().chain(&pauses).copied());
    let rows = entries.into_iter().zip(steps).map(|(entry, range)| Row {
        step: entry.name,
        started: format_timestamp(entry.span.started_ms),
        took: report::format_elapsed(entry.span),
        in_pause: entry.in_pause,
        extent: scale.compute_extent(range),
    });
    let lengths: Vec<_> =
        pauses.iter().map(|(from, to)| format_duration(Duration::from_millis(to.abs_diff(*from)))).collect();
    let blocked = match lengths.as_slice() {
        [] => "Writes were never blocked.".to_owned(),
        lengths => format!("Shaded: the pause, in which writes were blocked, for {}.", lengths.join(", then ")),
    };
    Section::Timeline(Timeline {
        rows: rows.collect(),
        pauses: pauses.into_iter().map(|pause| scale.compute_extent(pause)).collect(),
        caption: format!("{blocked} Time between steps is omitted from the bars, except in a pause."),
    })
}

/// A time scale that advances only during the given ranges, which it keeps sorted and disjoint.
struct ActiveTimeScale(Vec<(i64, i64)>);

impl ActiveTimeScale {
    fn new(ranges: impl Iterator<Item = (i64, i64)>) -> Self {
        let mut ranges: Vec<_> = ranges.collect();
        ranges.sort_unstable();
        ranges.dedup_by(|next, last| {
            let overlaps = next.0 <= last.1;
            last.1 = if overlaps { last.1.max(next.1) } else { last.1 };
            overlaps
        });
        Self(ranges)
    }

    fn compute_extent(&self, (from, to): (i64, i64)) -> BarExtent {
        let elapsed = |at: i64| self.0.iter().map(|&(from, to)| at.clamp(from, to) - from).sum::<i64>() as f64;
        let percent = |at| 100.0 * elapsed(at) / elapsed(i64::MAX).max(1.0);
        BarExtent { left: percent(from), width: percent(to) - percent(from) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_time_has_zero_width_and_a_pause_spans_its_steps() {
        let (first, second, pause, much_later) = ((0, 10), (20, 30), (0, 30), (1_000_000, 1_000_010));
        let scale = ActiveTimeScale::new([first, second, much_later, pause].into_iter());
        let extents =
            [second, pause, much_later].map(|range| scale.compute_extent(range)).map(|at| (at.left, at.width));
        assert_eq!(extents, [(50.0, 25.0), (0.0, 75.0), (75.0, 25.0)]);
    }

    #[test]
    fn both_charts_share_a_scale_and_an_empty_topic_has_one() {
        let heights = |before, after| {
            let Section::Load(charts, _) = build_load_charts(&PartitionLoad { before, after }, "After", "") else {
                unreachable!()
            };
            charts.iter().map(|chart| chart.bars.iter().map(|bar| bar.0).collect()).collect::<Vec<Vec<_>>>()
        };
        assert_eq!(heights(vec![0, 4], Some(vec![50, 50])), [[0.0, 100.0], [50.0, 50.0]]);
        assert_eq!(heights(vec![0, 0], None), [[0.0, 0.0]]);
    }
}
