//! Reads `.properties` files, and the files that properties refer to.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{UTF_8, WINDOWS_1252};
use java_properties::{LineContent, PropertiesIter};

use super::ConfigError;

/// Client properties by key.
pub(super) type Properties = BTreeMap<String, String>;

/// Twenty times Java's own bundle of root certificates.
const MAX_FILE_SIZE: u64 = 4 << 20;

/// One `key=value` of a file.
pub(super) struct Entry {
    pub line: usize,
    pub key: String,
    pub value: String,
}

pub(super) fn read_bytes(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes))
        .map_err(|error| ConfigError::unreadable(path, error, "check the path"))?;
    if bytes.len() as u64 > MAX_FILE_SIZE {
        return Err(ConfigError::unreadable(path, "it is larger than 4 MiB", "check the path"));
    }
    Ok(bytes)
}

/// Java saves properties as Latin-1 and editors save them as UTF-8, so both are in use.
pub(super) fn decode(bytes: &[u8]) -> String {
    let encoding = if str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
    encoding.decode(bytes).0.into_owned()
}

pub(super) fn read(path: &Path) -> Result<Vec<Entry>, ConfigError> {
    let text = decode(&read_bytes(path)?);
    if text.contains('\0') {
        return Err(ConfigError::unreadable(
            path,
            "it is not a text file",
            "provide a properties file, with one `key=value` on each line",
        ));
    }
    // A space after a backslash would otherwise end a JAAS line early, unseen.
    let text = text.replace("\r\n", "\n");
    let text = text.split(['\r', '\n']).map(str::trim).collect::<Vec<_>>().join("\n");
    let mut entries = Vec::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8) {
        let line =
            line.map_err(|error| ConfigError::unreadable(path, error, r"write a backslash as \\, as Java requires"))?;
        if let LineContent::KVPair(key, value) = line.content() {
            entries.push(Entry {
                line: line.line_number(),
                key: key.trim().to_owned(),
                value: value.trim().to_owned(),
            });
        }
    }
    Ok(entries)
}

/// An empty value counts as unset.
pub(super) fn get_value<'a>(properties: &'a Properties, key: &str) -> Option<&'a str> {
    properties.get(key).map(String::as_str).filter(|value| !value.is_empty())
}

/// Removes a property. Like Kafka's tools, it treats an empty value as unset.
pub(super) fn take_value(properties: &mut Properties, key: &str) -> Option<String> {
    properties.remove(key).filter(|value| !value.is_empty())
}
