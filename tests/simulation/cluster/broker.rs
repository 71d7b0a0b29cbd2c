//! A broker's life cycle, its lag behind the metadata log, and its queue of requests for the controller.
//!
//! One broker cannot show these behaviours, so `tests/kafka/metadata_lag.rs` measures them and not the contract suite.

use std::collections::VecDeque;

use topic_cutover::test_api::Message;

use super::{Cluster, api};
use crate::engine::{CallId, Callback, World, trace};

/// Kafka's default `broker.session.timeout.ms`.
const SESSION_TIMEOUT_MS: u64 = 9_000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum BrokerState {
    #[default]
    Running,
    /// Serves clients from its last metadata, and cannot reach the controller.
    Isolated,
    /// Keeps its sockets and its queue, and does nothing until it resumes.
    Frozen,
    /// Loses its sockets and its queue.
    Dead,
}

#[derive(Default)]
pub struct Broker {
    pub state: BrokerState,
    /// The last index of the metadata log that it has applied.
    pub(super) applied_index: usize,
    /// How long after a change is committed the broker applies it.
    pub metadata_lag_ms: u64,
    /// Requests for the controller, which outlive their senders.
    forwarding_queue: VecDeque<(CallId, i16, Message)>,
    forwarding_stalled_until_ms: u64,
    /// Requests that are in its socket buffers while it is frozen.
    unread_requests: Vec<Callback>,
}

impl Cluster {
    /// A broker applies changes in order. Measured by `every_strategy_waits_for_metadata_propagation`.
    fn apply_metadata(&mut self, broker: usize, index: usize) {
        if self.brokers[broker].state == BrokerState::Running && self.brokers[broker].applied_index < index {
            self.brokers[broker].applied_index = index;
            self.erase_commits_of_deleted_topics(broker);
            self.has_log_changes = true;
        }
    }

    /// Ends the current lag of every running broker.
    pub fn apply_all_metadata(&mut self) {
        (0..self.brokers.len()).for_each(|broker| self.apply_metadata(broker, self.metadata_log.len() - 1));
    }
}

impl World {
    pub fn replicate_metadata(&mut self) {
        if self.cluster.replicated_length < self.cluster.metadata_log.len() {
            self.cluster.replicated_length = self.cluster.metadata_log.len();
            (0..self.cluster.brokers.len()).for_each(|broker| self.send_metadata(broker));
        }
    }

    fn send_metadata(&mut self, broker: usize) {
        let index = self.cluster.metadata_log.len() - 1;
        match self.cluster.brokers[broker].metadata_lag_ms {
            0 => self.cluster.apply_metadata(broker, index),
            lag_ms => self.schedule(lag_ms, move |world| world.cluster.apply_metadata(broker, index)),
        }
    }

    /// Measured by `queued_delete_request_does_not_delete_the_recreated_topic`.
    pub fn forward_request(&mut self, broker: usize, call: CallId, api_key: i16, request: Message) {
        self.cluster.brokers[broker].forwarding_queue.push_back((call, api_key, request));
        self.drain_forwarding_queue(broker, false);
    }

    pub fn stall_forwarding(&mut self, broker: usize, duration_ms: u64) {
        let stalled_until_ms = &mut self.cluster.brokers[broker].forwarding_stalled_until_ms;
        *stalled_until_ms = (self.now_ms + duration_ms).max(*stalled_until_ms);
        self.schedule(duration_ms, move |world| world.drain_forwarding_queue(broker, false));
    }

    fn drain_forwarding_queue(&mut self, broker: usize, was_fenced: bool) {
        while let state = &mut self.cluster.brokers[broker]
            && state.state == BrokerState::Running
            && (was_fenced || state.forwarding_stalled_until_ms <= self.now_ms)
            && let Some((call, api_key, request)) = state.forwarding_queue.pop_front()
        {
            trace!(self, "broker {broker} to controller: {}", api::describe_request(&self.cluster, api_key, &request));
            let response = api::serve_controller_request(&mut self.cluster, api_key, request);
            self.replicate_metadata();
            self.send_response(call, response);
        }
    }

    pub fn defer_until_broker_resumes(&mut self, broker: usize, serve: impl FnOnce(&mut World) + 'static) {
        self.cluster.brokers[broker].unread_requests.push(Box::new(serve));
    }

    /// Puts a running broker into `state` for `duration_ms`. The controller fences it after the session timeout.
    /// Measured by `in_doubt_request_on_a_frozen_broker_blocks_until_it_is_dead_or_restarted`.
    pub fn start_broker_outage(&mut self, broker: usize, state: BrokerState, duration_ms: u64) {
        if self.cluster.brokers[broker].state != BrokerState::Running {
            return;
        }
        self.cluster.brokers[broker].state = state;
        if state == BrokerState::Dead {
            self.cluster.brokers[broker].forwarding_queue.clear();
            self.reset_connections_of_broker(broker);
        }
        if duration_ms > SESSION_TIMEOUT_MS {
            self.schedule(SESSION_TIMEOUT_MS, move |world| {
                trace!(world, "the controller fences broker {broker}");
                world.cluster.set_broker_liveness(broker, false);
            });
        }
        self.schedule(duration_ms, move |world| world.end_broker_outage(broker));
    }

    fn end_broker_outage(&mut self, broker: usize) {
        trace!(self, "broker {broker} is running again");
        let image_before = self.cluster.get_controller_image().clone();
        let was_fenced = !image_before.live_brokers.contains(&broker);
        if std::mem::take(&mut self.cluster.brokers[broker].state) == BrokerState::Dead {
            // A broker catches up before it accepts connections.
            self.cluster.apply_metadata(broker, self.cluster.metadata_log.len() - 1);
        }
        std::mem::take(&mut self.cluster.brokers[broker].unread_requests).into_iter().for_each(|serve| serve(self));
        self.drain_forwarding_queue(broker, was_fenced);
        if was_fenced {
            self.faults.effects.record_changes_from_fenced_broker(&image_before, self.cluster.get_controller_image());
            // The controller unfences only a broker that has caught up.
            self.cluster.apply_metadata(broker, self.cluster.metadata_log.len() - 1);
            self.cluster.set_broker_liveness(broker, true);
        }
        self.send_metadata(broker);
        self.cluster.has_log_changes = true;
    }
}
