//! The plan's hooks. Like a child process, a hook keeps running while its runner is frozen, and dies with it.

use futures::channel::oneshot;
use kafka_protocol::protocol::StrBytes;

use super::GroupKind;
use crate::engine::{World, trace, with_world};
use crate::faults::HookFailure;

/// `hook` is a key under `[hooks]`, and `topics` is `CUTOVER_TOPICS`. Returns whether the hook succeeded.
pub async fn run_hook(hook: &'static str, topics: &str) -> bool {
    let topics = Vec::from_iter(topics.split(',').map(|name| StrBytes::from(name.to_owned())));
    let (sender, receiver) = oneshot::channel();
    with_world(|world| {
        let (duration_ms, failure) = ([0, 0, 3, 400][world.rng.usize(..4)], world.faults.next_hook_failure.take());
        world.schedule(duration_ms, move |world| {
            if !sender.is_canceled() {
                trace!(world, "hook {hook} on {topics:?}, failure={failure:?}");
                if failure != Some(HookFailure::BeforeEffect) {
                    world.apply_hook(hook, &topics);
                }
                let _ = sender.send(failure.is_none());
            }
        });
    });
    receiver.await.unwrap_or(false)
}

impl World {
    pub fn apply_hook(&mut self, hook: &str, topics: &[StrBytes]) {
        let consumers = self.applications.consumers.iter().enumerate();
        let running = Vec::from_iter(
            consumers.filter(|(_, consumer)| consumer.config.kind == GroupKind::Running).map(|(index, _)| index),
        );
        match hook {
            "stop_producers" => self.applications.producers.iter_mut().for_each(|producer| producer.topic = None),
            "start_producers" => {
                for topic_index in 0..self.applications.producers.len() {
                    let producer = &mut self.applications.producers[topic_index];
                    let is_own = |name: &&StrBytes| [&producer.source_name, &producer.target_name].contains(name);
                    let Some(topic) = topics.iter().find(is_own) else { continue };
                    producer.start(topic.clone());
                    if self.draw_chance(self.applications.activity_percent * 3) {
                        self.send_next_batch(topic_index);
                    }
                }
            }
            "stop_consumers" => running.into_iter().for_each(|index| self.stop_consumer(index)),
            "start_consumers" => running.into_iter().for_each(|index| self.start_consumer(index, topics.to_vec())),
            _ => {}
        }
    }
}
