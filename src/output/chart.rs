//! Bar charts of what each partition carries.

/// More partitions than this are cut down to the busiest.
pub const MAX_ROWS: usize = 32;

/// A bar of up to `width` cells, in eighths. Anything above zero shows.
pub fn format_bar(value: f64, largest: f64, width: usize) -> String {
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    if value <= 0.0 {
        return String::new();
    }
    let eighths = ((value / largest * (8 * width) as f64).round() as usize).clamp(1, 8 * width);
    "█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
}

/// The positions of the largest values above zero, at most [`MAX_ROWS`] of them, in order.
pub fn select_largest(values: impl Iterator<Item = u64>) -> Vec<usize> {
    let mut rows: Vec<_> = values.enumerate().filter(|(_, value)| *value > 0).collect();
    rows.sort_by_key(|(_, value)| std::cmp::Reverse(*value));
    let mut positions: Vec<_> = rows.into_iter().take(MAX_ROWS).map(|(position, _)| position).collect();
    positions.sort_unstable();
    positions
}
