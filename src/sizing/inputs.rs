//! The inputs from which a partition count is computed.

use std::num::NonZeroU64;
use std::str::FromStr;

use bytesize::ByteSize;

/// Bytes per second.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate(pub NonZeroU64);

impl FromStr for Rate {
    type Err = String;

    /// Reads `216MB`, `216 MB/s` or `1.5gib`.
    fn from_str(text: &str) -> Result<Self, String> {
        if ["Kb/s", "Mb/s", "Gb/s"].iter().any(|unit| text.trim().ends_with(unit)) {
            return Err("that unit usually means bits; give bytes per second, as in \"27MB\" for 216 megabits".into());
        }
        let text = text.trim().to_lowercase();
        let size = text.strip_suffix("/s").unwrap_or(&text);
        // A bare 216 is meant as megabytes at least as often as bytes.
        if size.parse::<f64>().is_ok() {
            return Err("a rate needs its unit, as in \"216MB\"".into());
        }
        let size: ByteSize = size.parse().map_err(|_| "expected bytes per second, as in \"216MB\"")?;
        NonZeroU64::new(size.0).map(Self).ok_or_else(|| "a rate must be above zero".into())
    }
}

/// How many distinct keys a topic has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Keys {
    Count(NonZeroU64),
    /// Too many to matter, or none at all: either way they set no ceiling.
    Many,
}

impl Keys {
    pub fn get_ceiling(self) -> Option<u64> {
        match self {
            Self::Count(count) => Some(count.get()),
            Self::Many => None,
        }
    }
}

impl FromStr for Keys {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "many" | "unkeyed" => Ok(Self::Many),
            number => number
                .parse()
                .map(Self::Count)
                .map_err(|_| "expected a number above zero, \"many\" or \"unkeyed\"".into()),
        }
    }
}

/// A value that the operator declared, and its source.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeclaredValue<T> {
    pub value: T,
    pub source: Option<String>,
}

/// The reasoning behind a partition count, as a plan's `[sizing]` gives it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DeclaredInputs {
    pub peak: Option<DeclaredValue<Rate>>,
    pub per_partition: Option<DeclaredValue<Rate>>,
    pub consumers: Option<DeclaredValue<NonZeroU64>>,
    pub keys: Option<DeclaredValue<Keys>>,
}
