//! Snapshots and samples of a live topic.

mod forecast;
mod groups;
mod recommendation;
mod sample;
mod scan;
mod sizing;
mod stats;
mod summary;
mod traffic;

pub use forecast::LoadForecast;
pub use groups::{GroupSnapshot, TopicGroup, fetch_topic_groups};
pub use recommendation::Recommendation;
pub use sample::{Sample, sample_keys, sample_topic};
pub use sizing::{Assumption, Measurement, Sizing, SizingInputs};
pub use stats::RecordSizes;
pub use summary::{CONNECT_GROUP_PREFIX, CONSOLE_GROUP_PREFIX, GroupSummary, TopicSummary, fetch_topic_summary};
pub use traffic::find_peak;
