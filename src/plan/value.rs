//! The kinds of value in a plan: how each is read, and how it is described to an editor.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use serde_json::{Value as Json, json};
use toml::de::DeValue;

use crate::sizing::{DeclaredValue, Keys, Rate};

/// Far above what one topic has in practice; it keeps forecasts and offset tables small.
const MAX_PARTITIONS: u32 = 100_000;
const MAX_DURATION: Duration = Duration::from_secs(30 * 24 * 3600);

pub(super) trait Value: Sized {
    /// The error says how to fix the value.
    fn read(value: &DeValue<'_>) -> Result<Self, String>;

    fn schema() -> Json {
        json!({ "type": "string" })
    }
}

/// A key or word, with the differences that carry no meaning taken out.
pub(super) fn normalize_name(word: &str) -> String {
    word.chars().filter(|c| !matches!(c, '-' | '_' | '.' | ' ')).flat_map(char::to_lowercase).collect()
}

/// Any single value as text, so that `12` and `"12"` read alike.
fn read_scalar(value: &DeValue<'_>) -> Result<String, String> {
    match value {
        DeValue::String(text) => Ok(text.trim().to_owned()),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map(|number| number.to_string())
            .map_err(|error| error.to_string()),
        DeValue::Float(number) => Ok(number.to_string()),
        DeValue::Boolean(flag) => Ok(flag.to_string()),
        other => Err(format!("expected a single value, not this {}", other.type_str())),
    }
}

impl Value for String {
    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        match value.as_str().map(str::trim) {
            None => Err("expected text in quotes".into()),
            Some("") => Err("it is empty: set a value, or omit the key".into()),
            Some(text) if text.contains('\0') => Err("it contains a NUL character".into()),
            Some(text) => Ok(text.to_owned()),
        }
    }
}

/// Text whose letter case carries no meaning.
pub(super) struct CaseInsensitive(pub String);

impl Value for CaseInsensitive {
    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        String::read(value).map(|text| Self(text.to_lowercase()))
    }
}

impl<T: Value> Value for Vec<T> {
    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        match value.as_array() {
            Some(items) => items.iter().map(|item| T::read(item.get_ref())).collect(),
            None => T::read(value).map(|only| vec![only]),
        }
    }

    fn schema() -> Json {
        json!({ "anyOf": [{ "type": "array", "items": T::schema() }, T::schema()] })
    }
}

/// A name that Kafka accepts for a topic.
#[derive(Debug, Clone)]
pub struct TopicName(pub String);

impl FromStr for TopicName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
        if let Some(invalid_char) = name.chars().find(|c| !legal(*c)) {
            Err(format!("a topic's name has only a-z, A-Z, 0-9, '.', '_' and '-', not {invalid_char:?}"))
        } else if matches!(name, "" | "." | "..") {
            Err(format!("Kafka allows no topic named {name:?}"))
        } else if name.len() > 249 {
            Err("a topic's name has at most 249 characters".into())
        } else {
            Ok(Self(name.to_owned()))
        }
    }
}

impl Value for TopicName {
    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        const INTERNAL: [&str; 4] =
            ["__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata"];
        match String::read(value)? {
            name if INTERNAL.contains(&name.as_str()) => {
                Err("this topic is internal to Kafka, and must not be modified".into())
            }
            name => name.parse(),
        }
    }

    fn schema() -> Json {
        json!({ "type": "string", "pattern": "^[a-zA-Z0-9._-]{1,249}$" })
    }
}

/// A number of partitions that the tool will work with.
#[derive(Debug, Clone, Copy)]
pub struct PartitionCount(pub NonZeroU32);

impl FromStr for PartitionCount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = text.parse().ok().filter(|count: &NonZeroU32| count.get() <= MAX_PARTITIONS);
        count.map(Self).ok_or_else(|| format!("expected an integer from 1 to {MAX_PARTITIONS}"))
    }
}

impl Value for PartitionCount {
    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        read_scalar(value)?.parse()
    }

    fn schema() -> Json {
        json!({ "type": "integer", "minimum": 1, "maximum": MAX_PARTITIONS })
    }
}

/// A replication factor, which Kafka's protocol holds in a signed 16 bits.
impl Value for NonZeroU16 {
    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        let factor = read_scalar(value)?.parse().ok().filter(|factor: &Self| i16::try_from(factor.get()).is_ok());
        factor.ok_or_else(|| "expected an integer from 1 to the number of brokers".into())
    }

    fn schema() -> Json {
        json!({ "type": "integer", "minimum": 1, "maximum": i16::MAX })
    }
}

impl Value for NonZeroU64 {
    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        read_scalar(value)?.parse().map_err(|_| "expected an integer above zero".into())
    }

    fn schema() -> Json {
        json!({ "type": "integer", "minimum": 1 })
    }
}

fn parse_human_duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(&text.to_lowercase())
        .map_err(|_| "expected a duration with its unit, as in \"30s\" or \"6 hours\"".into())
}

/// A limit in time, as a plan or a flag gives it.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match parse_human_duration(text)? {
        time if (Duration::from_millis(1)..=MAX_DURATION).contains(&time) => Ok(time),
        _ => Err("expected a duration from 1ms to 30 days".into()),
    }
}

impl Value for Duration {
    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        parse_duration(&read_scalar(value)?)
    }
}

impl Value for Rate {
    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        read_scalar(value)?.parse()
    }
}

impl Value for Keys {
    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        read_scalar(value)?.parse()
    }

    fn schema() -> Json {
        json!({ "anyOf": [NonZeroU64::schema(), { "enum": ["many", "unkeyed"] }] })
    }
}

/// A Kafka principal, such as `User:app`.
pub(super) struct Principal(pub String);

impl Value for Principal {
    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        let text = String::read(value)?;
        match text.split_once(':') {
            Some((_, "*")) => Err("denying all principals would deny this tool too: name each principal".into()),
            // The authorizer compares the type exactly, so `user:app` would deny nobody.
            Some((kind, name)) if kind.eq_ignore_ascii_case("user") && !name.is_empty() => {
                Ok(Self(format!("User:{}", name.trim_start())))
            }
            Some((kind, name)) if !kind.is_empty() && !name.is_empty() => Ok(Self(text)),
            _ => Err("a principal has a type and a name, as in \"User:app\"".into()),
        }
    }
}

impl<T: Value> Value for DeclaredValue<T> {
    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        let Some(table) = value.as_table() else {
            return T::read(value).map(|value| Self { value, source: None });
        };
        let (mut parsed_value, mut source) = (None, None);
        for (key, value) in table {
            match normalize_name(key.get_ref()).as_str() {
                "value" if parsed_value.is_none() => parsed_value = Some(T::read(value.get_ref())?),
                "source" if source.is_none() => source = Some(String::read(value.get_ref())?),
                _ => return Err("a sizing input has one `value` and one `source`, and no other key".into()),
            }
        }
        Ok(Self { value: parsed_value.ok_or("the sizing input's `value` is missing")?, source })
    }

    fn schema() -> Json {
        json!({ "anyOf": [T::schema(), {
            "type": "object",
            "properties": { "value": T::schema(), "source": String::schema() },
            "required": ["value"],
            "additionalProperties": false,
        }] })
    }
}

/// Topic config, with keys and values in the broker's format.
pub(super) struct TopicConfigValue(pub BTreeMap<String, String>);

impl TopicConfigValue {
    fn add_entry(&mut self, name: &str, value: &DeValue<'_>) -> Result<(), String> {
        let text = match value {
            // Without quotes, `retention.ms = 1` is a table inside a table.
            DeValue::Table(table) => {
                return table.iter().try_for_each(|(key, value)| {
                    let name = format!("{name}.{}", key.get_ref().trim().to_lowercase());
                    self.add_entry(name.trim_start_matches('.'), value.get_ref())
                });
            }
            DeValue::Array(items) => {
                items.iter().map(|item| read_scalar(item.get_ref())).collect::<Result<Vec<_>, _>>()?.join(",")
            }
            other => read_scalar(other)?,
        };
        let rendered = name.escape_debug();
        let text = convert_to_broker_units(name, text).map_err(|help| format!("`{rendered}`: {help}"))?;
        match self.0.insert(name.to_owned(), text) {
            Some(_) => Err(format!("`{rendered}` is given twice")),
            None => Ok(()),
        }
    }
}

fn convert_to_broker_units(name: &str, text: String) -> Result<String, String> {
    if name.contains('\0') || text.contains('\0') {
        Err("it contains a NUL character".into())
    } else if text.parse::<i64>().is_ok() {
        Ok(text)
    } else if name.ends_with(".ms") {
        // Retention of a minute, where a month was meant, would delete records.
        if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
            return Err("M may be minutes or months: write the full unit name".into());
        }
        parse_human_duration(&text).map(|time| time.as_millis().to_string())
    } else if name.ends_with(".bytes") {
        let size = text.parse::<ByteSize>().map_err(|_| "expected a size, as in \"1GB\"")?;
        Ok(size.0.to_string())
    } else {
        Ok(text)
    }
}

impl Value for TopicConfigValue {
    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        if !value.is_table() {
            return Err("expected a config table, as in { \"retention.ms\" = \"6h\" }".into());
        }
        let mut config = Self(BTreeMap::new());
        config.add_entry("", value).map(|()| config)
    }

    fn schema() -> Json {
        json!({ "type": "object" })
    }
}
