//! Injects faults into one broker at a time, which replication factor 3 must tolerate.

use std::time::Duration;

use super::EventCounters;
use crate::support::{Brokers, Rng, poll_until};

pub const PROPERTIES: &[&str] = &[
    // Detect failures and re-elect preferred leaders within seconds.
    "broker.session.timeout.ms=5000",
    "replica.lag.time.max.ms=8000",
    "leader.imbalance.check.interval.seconds=3",
];

pub fn inject_broker_faults(cluster: &Brokers, mut rng: Rng, counters: &EventCounters, is_running: &dyn Fn() -> bool) {
    let kafka = cluster.kafka();
    let sleep_unless_stopped = |millis| poll_until(Duration::from_millis(millis), || !is_running());
    // Topic creation fails while a broker is down, so faults are separated by a healthy interval.
    while !sleep_unless_stopped(4000 + rng.next_below(8000)) {
        let node = rng.choose(&[1, 2, 3]);
        let outage_ms = 500 + rng.next_below(7000);
        let fault = rng.choose(&["killed", "frozen", "shut down, leaders moved"]);
        println!("chaos: broker {node} {fault} for {outage_ms} ms");
        counters.add(format!("broker {fault}"), 1);
        match fault {
            "killed" => cluster.kill(node),
            "frozen" => cluster.freeze(node),
            _ => cluster.shut_down(node),
        }
        sleep_unless_stopped(outage_ms);
        match fault {
            "frozen" => cluster.resume(node),
            _ => cluster.restart(node),
        }
        kafka.wait_for_full_isr();
    }
}
