//! Convergence: the topics, their configs and the applications are as the plan or the rollback says.

use std::rc::Rc;

use kafka_protocol::protocol::StrBytes;

use super::{Violation, require};
use crate::applications::GroupKind;
use crate::cluster::config::ConfigOverrides;
use crate::cluster::{OFFSETS_TOPIC, Topic};
use crate::engine::World;
use crate::operator::OperatorSummary;
use crate::scenario::{JOURNAL_TOPIC, Scenario};

/// Then sends each key once more, and has each group read to the end. Returns the topics that applications use.
pub fn check_final_state(
    scenario: &Scenario,
    world: &mut World,
    summary: &OperatorSummary,
) -> Result<Vec<Rc<Topic>>, Violation> {
    let is_rolled_back = summary.is_rolled_back();
    for report in &summary.reports {
        let (state, expected) = (&report["state"], if is_rolled_back { "rolled-back" } else { "finished" });
        require!(state == expected, Convergence, "the final state is {state}, expected {expected}");
        require!(report["writes_blocked"] == false, Convergence, "the report says that writes are blocked");
    }

    let names = scenario.list_topic_names().map(|(source, target)| if is_rolled_back { source } else { target });
    let names = Vec::from_iter(names.map(StrBytes::from));
    let mut active_topics = Vec::new();
    for (topic_index, name) in names.iter().enumerate() {
        let topic = world.cluster.find_topic(name).cloned();
        require!(topic.is_some(), Convergence, "topic {name} does not exist");
        active_topics.extend(topic);
        check_topic(scenario, world, topic_index, &active_topics[topic_index], is_rolled_back)?;
        let producer_topic = &world.applications.producers[topic_index].topic;
        require!(
            producer_topic.as_ref() == Some(name),
            Convergence,
            "the producer is on {producer_topic:?}, expected {name}"
        );
        require!(world.send_every_key(topic_index), Convergence, "{name} refuses writes");
    }
    check_leftover_topics(world, summary, &names)?;

    for index in 0..world.applications.consumers.len() {
        let consumer = &world.applications.consumers[index];
        if consumer.config.kind == GroupKind::Running {
            let (group, subscription) = (consumer.config.group, &consumer.subscription);
            require!(*subscription == names, Convergence, "group {group} is on {subscription:?}, expected {names:?}");
        } else {
            world.start_consumer(index, names.clone());
        }
        while world.poll_consumer(index) {}
    }
    Ok(active_topics)
}

fn check_topic(
    scenario: &Scenario,
    world: &mut World,
    topic_index: usize,
    topic: &Topic,
    is_rolled_back: bool,
) -> Result<(), Violation> {
    let (name, effects, partition_count) = (&topic.name, &world.faults.effects, topic.partitions.len());
    let expected_count = if is_rolled_back { scenario.source_partition_count } else { scenario.target_partition_count };
    // A rollback rebuilds the source with the count that it had when the migration started.
    let logs = [Some(topic.log_index), is_rolled_back.then_some(1 + topic_index)];
    let was_grown_externally = effects.added_partitions.iter().any(|(log_index, _)| logs.contains(&Some(*log_index)))
        && partition_count > expected_count;
    require!(
        partition_count == expected_count || was_grown_externally,
        Convergence,
        "{name} has {partition_count} partitions, expected {expected_count}"
    );

    // The operator removes a fence that came back from a broker outside the cluster, with the command that `status` gives.
    if effects.late_changed_topics.contains(name) {
        world.remove_fence(name);
        world.cluster.apply_all_metadata();
        return Ok(());
    }
    let entries = scenario.source_config.iter().chain(scenario.target_config.iter().filter(|_| !is_rolled_back));
    let mut expected = ConfigOverrides::from_iter(entries.map(|&(key, value)| (key.into(), value.into())));
    let mut actual = topic.config.overrides.clone();
    // A key that something else has set may have either value.
    for (_, key, _) in &effects.config_changes {
        expected.remove(*key);
        actual.remove(*key);
    }
    require!(actual == expected, Convergence, "{name} has the configs {actual:?}, expected {expected:?}");
    Ok(())
}

fn check_leftover_topics(world: &World, summary: &OperatorSummary, active_names: &[StrBytes]) -> Result<(), Violation> {
    for Topic { name, log_index, .. } in world.cluster.get_controller_image().topics.iter().map(Rc::as_ref) {
        let effects = &world.faults.effects;
        let is_expected = active_names.contains(name)
            || [OFFSETS_TOPIC, JOURNAL_TOPIC].contains(&name.as_str())
            // A runner removes the empty canary last of all, so a fault can prevent that.
            || (name.contains(".canary.") && world.faults.injected_count > 0)
            || effects.late_changed_topics.contains(name)
            || effects.auto_created_logs.contains(log_index)
            // Something changed it before its ID was journalled.
            || (effects.has_changes && summary.has_note(&[&format!("`{name}` has records or configs")]));
        require!(is_expected, Convergence, "topic {name} is left over");
    }
    Ok(())
}
