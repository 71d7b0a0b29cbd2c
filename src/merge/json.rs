//! Records as JSON. Bytes that are UTF-8 go under their field's name, and others under
//! `<name>_base64`, so that a reader never takes one for the other.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::Delivery;

const KEY: [&str; 2] = ["key", "key_base64"];
const VALUE: [&str; 2] = ["value", "value_base64"];

fn serialize_bytes<M: SerializeMap>(
    map: &mut M,
    [plain, encoded]: [&str; 2],
    bytes: Option<&[u8]>,
) -> Result<(), M::Error> {
    match bytes.map(|bytes| str::from_utf8(bytes).map_err(|_| STANDARD.encode(bytes))).transpose() {
        Ok(text) => map.serialize_entry(plain, &text),
        Err(base64) => map.serialize_entry(encoded, &base64),
    }
}

pub(super) fn serialize_key<S: Serializer>(key: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(None)?;
    serialize_bytes(&mut map, KEY, Some(key))?;
    map.end()
}

/// One line of `cutover merge`.
pub struct Line<'a>(pub &'a Delivery);

struct Header<'a>(&'a [u8], Option<&'a [u8]>);

impl Serialize for Line<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(record) = self;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("topic", record.topic())?;
        map.serialize_entry("partition", &record.partition())?;
        map.serialize_entry("offset", &record.offset())?;
        map.serialize_entry("timestamp", &record.get_stored_timestamp())?;
        serialize_bytes(&mut map, KEY, record.key())?;
        serialize_bytes(&mut map, VALUE, record.value())?;
        // A list, since names may repeat and their order counts.
        let headers: Vec<_> = record.headers().map(|(name, value)| Header(name, value)).collect();
        map.serialize_entry("headers", &headers)?;
        map.end()
    }
}

impl Serialize for Header<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        serialize_bytes(&mut map, KEY, Some(self.0))?;
        serialize_bytes(&mut map, VALUE, self.1)?;
        map.end()
    }
}
