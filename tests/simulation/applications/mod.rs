//! The producers and consumer groups of the migrated topics, and the hooks that stop and start them.
//!
//! They act on the cluster directly, and only when something has happened, so an idle application costs nothing.

mod consumer;
mod hooks;
mod producer;

pub use consumer::{Consumer, ConsumerConfig, Delivery, GroupKind};
pub use hooks::run_hook;
pub use producer::{KEY_COUNT, Producer, RecordStatus, SentRecord, format_key, parse_record_id, select_partition};

use crate::engine::World;

#[derive(Default)]
pub struct Applications {
    /// One for each topic of the plan.
    pub producers: Vec<Producer>,
    pub consumers: Vec<Consumer>,
    /// Every record that a broker has accepted from an application. A record's value is its index here.
    pub sent_records: Vec<SentRecord>,
    /// How often a producer sends right after the product has sent a request that changes the cluster.
    pub activity_percent: u32,
}

impl World {
    /// Tying sends to the product's writes puts them between any two of its actions, however close in time.
    pub fn run_applications_at_random(&mut self) {
        for topic_index in 0..self.applications.producers.len() {
            if self.draw_chance(self.applications.activity_percent) {
                self.send_next_batch(topic_index);
            }
            if self.applications.producers[topic_index].unexpected_sends.is_some() && self.draw_chance(30) {
                self.send_unexpected_record(topic_index);
            }
        }
    }
}
