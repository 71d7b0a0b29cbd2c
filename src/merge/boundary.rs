//! The limits of the key ordering guarantee between the old topic and the new one.

use serde::{Deserialize, Serialize};

/// How the writes to two topics meet, and for which keys order may have broken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Boundary {
    /// The topic that producers are leaving.
    pub old_topic: String,
    /// The topic that they are moving to.
    pub new_topic: String,
    /// Which records were looked at.
    pub scope: Scope,
    /// When both topics were being written, if they ever were.
    pub window: Option<Window>,
    /// Keys with records in both topics. A plain subscriber to both may read these out of order.
    pub keys_in_both: u64,
    /// Whether `keys_in_both` was scaled up from a sample of the keys.
    pub keys_in_both_estimated: bool,
    /// Keys written to the old topic after their first write to the new one. No reader can be
    /// sure of their order.
    pub keys_overlapping: u64,
    /// Other keys, whose last old record and first new one carry the same millisecond.
    pub keys_tied: u64,
    /// Whether `keys_overlapping` and `keys_tied` were scaled up from a sample of the keys.
    pub keys_overlapping_estimated: bool,
    /// Up to 1,000 of the overlapping keys, sorted.
    pub examples: Vec<Overlap>,
    /// Records with no key, which have no order to keep.
    pub unkeyed_records: u64,
    /// Records with no timestamp, which cannot be placed in the window.
    pub undated_records: u64,
    /// Offsets that were deleted before they could be read: an upper bound on records missed.
    pub expired_offsets: u64,
}

/// Which records a [`Boundary`] covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    /// Every committed record that the two topics still hold.
    Topics,
    /// The records that one member of a group has read since it started.
    Member,
}

/// From the new topic's first timestamp to the old topic's last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    /// The start, in milliseconds since the Unix epoch.
    pub from_ms: i64,
    /// The end, included.
    pub to_ms: i64,
}

/// A key that was written to the old topic after its first write to the new one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Overlap {
    /// The key's first 256 bytes.
    #[serde(flatten, serialize_with = "super::json::serialize_key")]
    pub key: Vec<u8>,
    /// Its first record in the new topic.
    pub first_new: Place,
    /// Its last record in the old topic.
    pub last_old: Place,
}

/// Where a record is, and when it was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Place {
    /// The record's partition.
    pub partition: i32,
    /// Its offset there.
    pub offset: i64,
    /// Milliseconds since the Unix epoch, or -1 if the record has no timestamp.
    pub timestamp: i64,
}

impl Place {
    pub(super) fn has_timestamp(self) -> bool {
        self.timestamp >= 0
    }
}

/// A [`Boundary`] without its record keys, which must not reach the journal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BoundaryCounts {
    pub window: Option<Window>,
    pub keys_in_both: u64,
    pub keys_in_both_estimated: bool,
    pub keys_overlapping: u64,
    pub keys_tied: u64,
    pub keys_overlapping_estimated: bool,
    pub unkeyed_records: u64,
    pub undated_records: u64,
    pub expired_offsets: u64,
}

impl Boundary {
    pub(crate) fn get_counts(&self) -> BoundaryCounts {
        BoundaryCounts {
            window: self.window,
            keys_in_both: self.keys_in_both,
            keys_in_both_estimated: self.keys_in_both_estimated,
            keys_overlapping: self.keys_overlapping,
            keys_tied: self.keys_tied,
            keys_overlapping_estimated: self.keys_overlapping_estimated,
            unkeyed_records: self.unkeyed_records,
            undated_records: self.undated_records,
            expired_offsets: self.expired_offsets,
        }
    }
}
