//! The stored form of events in each journal format. See docs/journal.md before changing a type here.

mod v2;
mod v3;
mod values;

pub use v3::StoredEvent;

use super::{Event, MigrationHistory, TopicEvent};
use crate::journal::{Events, Replay};

impl Replay for MigrationHistory {
    type Event = StoredEvent;
    type LegacyEvent = v2::StoredEvent;

    fn apply_record(&mut self, key: &str, events: Events<Self>, time_ms: i64) -> Result<(), String> {
        let result = match events {
            Events::Current(events) => self.apply_events(events.into_iter().map(|stored| stored.0), time_ms),
            Events::Legacy(events) => events.into_iter().try_for_each(|stored| {
                let events = stored.upcast(key, self.current.as_deref());
                self.apply_events(events, time_ms)
            }),
        };
        result.map_err(|error| error.to_string())
    }

    fn list_names(events: &Events<Self>) -> Vec<&str> {
        match events {
            Events::Current(events) => {
                let names = events.iter().filter_map(|stored| match &stored.0 {
                    Event::Topic { name, event: TopicEvent::Added { spec, .. } } => {
                        Some([Some(name.as_str()), spec.strategy.new_topic()])
                    }
                    _ => None,
                });
                names.flatten().flatten().collect()
            }
            Events::Legacy(events) => events.iter().filter_map(v2::StoredEvent::get_new_topic).collect(),
        }
    }
}
