//! Numbers, sizes, times and names as they are written in messages.

use std::time::Duration;

#[cfg(feature = "cli")]
use bytesize::ByteSize;
#[cfg(feature = "cli")]
use indicatif::HumanCount;

/// `1,204`
#[cfg(feature = "cli")]
pub fn format_count(number: u64) -> String {
    HumanCount(number).to_string()
}

/// `1 record`, `1,204 records`
#[cfg(feature = "cli")]
pub fn format_plural(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", format_count(number), if number == 1 { "" } else { "s" })
}

/// `216.0 MB`, in the decimal units that plans use.
#[cfg(feature = "cli")]
pub fn format_bytes(size: u64) -> String {
    ByteSize(size).display().si().to_string()
}

/// `340ms`, `1.3s`, `5m 10s`, `2days 3h`
#[cfg(feature = "cli")]
pub fn format_duration(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{}ms", time.as_millis()),
        1..60 => format!("{}s", (time.as_secs_f64() * 10.0).round() / 10.0),
        seconds => {
            let formatted = humantime::format_duration(Duration::from_secs(seconds)).to_string();
            formatted.split(' ').take(2).collect::<Vec<_>>().join(" ")
        }
    }
}

/// `2027-01-02T08:30:00.250Z`, from milliseconds since the Unix epoch.
#[cfg(feature = "cli")]
pub fn format_timestamp(milliseconds: i64) -> String {
    // A record's timestamp is whatever its producer said, and the format ends with the year 9999.
    match u64::try_from(milliseconds) {
        Ok(since @ ..253_402_300_800_000) => {
            humantime::format_rfc3339_millis(std::time::UNIX_EPOCH + Duration::from_millis(since)).to_string()
        }
        _ => format!("timestamp {milliseconds}"),
    }
}

/// The first few of a list, and how many more there are.
pub fn format_truncated_list(items: impl IntoIterator<Item = impl ToString>) -> String {
    const MAX_ITEM_COUNT: usize = 4;
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_at_checked(MAX_ITEM_COUNT) {
        Some((shown, rest)) if !rest.is_empty() => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => items.join(", "),
    }
}

/// One word of a command that the operator may paste into a shell.
pub fn quote_shell_word(word: &str) -> String {
    shlex::try_quote(&word.replace('\0', "")).map(String::from).unwrap_or_default()
}

/// `8.3%`
pub fn format_percent(share: f64) -> String {
    format!("{}%", (share * 1000.0).round() / 10.0)
}

/// A record's key in quotes, with whatever is not plain text written as an escape.
pub fn format_key(bytes: &[u8]) -> String {
    match std::str::from_utf8(bytes) {
        Ok(text) => format!("{text:?}"),
        Err(_) => format!("\"{}\"", bytes.escape_ascii()),
    }
}

/// The element of `candidates` that `input` is most likely a misspelling of.
pub fn find_nearest<'w>(input: &str, candidates: impl IntoIterator<Item = &'w str>) -> Option<&'w str> {
    let scored = candidates.into_iter().map(|word| (strsim::jaro_winkler(input, word), word));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, word)| word)
}
