//! DeleteTopics and CreatePartitions, which cannot be undone.
//!
//! A broker forwards a request to the controller even after its sender has timed out or died. A delete names the topic's
//! ID, so it cannot affect a later topic of that name. But a late delete or partition increase would affect a source
//! that is in use again. So each attempt goes through one broker, which the journal names, and nothing else is done until
//! that attempt is known to have no further effect.

use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::Instant;

use super::fencing;
use crate::applications::sleep_with_backoff;
use crate::error::{CommandError, ErrorCode};
use crate::kafka::{Error, ForwardingBroker, Topic};
use crate::migration::model::{Event, InDoubtRequest, Operation, Role, TopicEvent, TopicState, TopicView};
use crate::migration::planner::IrreversibleChange;
use crate::migration::steps::{TopicContext, reach_fault_point};

/// CreatePartitions names the topic, so its ID is checked again if the last check is older than this.
const MAX_METADATA_AGE: Duration = Duration::from_secs(1);

/// Sends `request` until it has taken effect. `intent` is journalled with the first attempt.
pub async fn send_irreversible_request(
    topic: &TopicContext<'_>,
    role: Role,
    mut intent: Vec<Event>,
    request: impl AsyncFn(&ForwardingBroker, &Topic) -> Result<(), Error>,
) -> Result<(), CommandError> {
    let (execution, name, start) = (topic.execution, topic.names.get_name(role), Instant::now());
    // Once any topic has grown, a failed check could no longer abort the pause.
    let state = topic.get_state();
    let is_checked = !state.migration.is_committed || state.get_irreversible_change() == IrreversibleChange::Delete;
    loop {
        let broker = topic.cluster.select_forwarding_broker().await?;
        // This also shows that the broker is up, so that a dead one leaves no request in doubt.
        let (mut metadata_time, described) = (Instant::now(), broker.describe_topic(name).await);
        let unchanged =
            described.clone().ok().flatten().filter(|current| needs_change(&topic.get_state(), role, current));
        let forwarding = unchanged.is_some().then_some(TopicEvent::Forwarding { role, broker_id: broker.broker });
        execution.journal.append_events(intent.drain(..).chain(topic.wrap_events(forwarding))).await?;
        let mut result = described.map(drop);
        if let Some(current) = unchanged {
            reach_fault_point("sending", "change", 0);
            execution.authorize_change().await?;
            while metadata_time.elapsed() > MAX_METADATA_AGE {
                if !is_change_pending(topic, role).await? {
                    return topic.append_events([TopicEvent::ForwardingResolved]).await;
                }
                metadata_time = Instant::now();
                execution.authorize_change().await?;
            }
            if is_checked && let Err(error) = verify_no_late_appends(topic, role).await {
                topic.defer_event(TopicEvent::ForwardingResolved);
                return Err(error);
            }
            topic.has_request_in_flight.set(true);
            result = request(&broker, &current).await;
            match &result {
                Err(error) if error.is_indeterminate() => wait_for_forwarded_requests(&[topic]).await?,
                _ => topic.defer_event(TopicEvent::ForwardingResolved),
            }
            topic.has_request_in_flight.set(false);
            if result.is_ok() {
                return Ok(());
            }
        }
        if let Some(error) = result.err().filter(|error| !error.is_retriable()) {
            return Err(error.into());
        }
        execution.wait_for_barrier().await?;
        if !is_change_pending(topic, role).await? {
            return Ok(());
        }
        topic.observe_wait(format!("a broker to forward the change of `{name}`"))?;
        sleep_with_backoff(start).await;
    }
}

/// The last check before the request, where the fence admits some records. `finish` has its own, which `accept` overrides.
async fn verify_no_late_appends(topic: &TopicContext<'_>, role: Role) -> Result<(), CommandError> {
    let is_checked =
        matches!(role, Role::Source | Role::Conflicting) && topic.get_state().migration.operation != Operation::Finish;
    if is_checked && fencing::can_append_while_fenced(topic) {
        fencing::verify_final_offsets(topic, role).await?;
        topic.execution.authorize_change().await?;
    }
    Ok(())
}

fn needs_change(state: &TopicState, role: Role, current: &Topic) -> bool {
    state.get_topic_id(role) == Some(&current.id)
        && (state.get_irreversible_change() == IrreversibleChange::Delete
            || current.partition_count() < state.spec.partitions)
}

/// Whether the topic in `role` has yet to be deleted or grown.
pub async fn is_change_pending(topic: &TopicContext<'_>, role: Role) -> Result<bool, CommandError> {
    let lookup = topic.lookup();
    Ok(lookup.find_topic(role).await?.is_some_and(|current| needs_change(&lookup.state, role, &current)))
}

/// Waits for any request that an earlier run, or a cancelled step, has left in a broker's forwarding queue.
/// Unless that may be irreversible, an unreachable broker is no reason to keep writes blocked.
pub async fn wait_for_forwarded_requests(topics: &[&TopicContext<'_>]) -> Result<(), CommandError> {
    let execution = topics[0].execution;
    let states = Vec::from_iter(topics.iter().map(|topic| topic.get_state()));
    let may_be_irreversible = states.iter().map(|state| &state.resources).any(|resources| {
        resources.in_doubt_request.is_some() || resources.instances.values().any(|instance| instance.is_deleting)
    });
    let flushed_brokers = match execution.cluster.flush_forwarded_requests().await {
        Err(error) if !may_be_irreversible => {
            return execution.add_note(format!("an earlier change may still be in a broker's queue: {error}")).await;
        }
        result => result?,
    };
    let mut resolved = Vec::new();
    for (topic, state) in topics.iter().zip(states) {
        let Some(InDoubtRequest { role, broker_id }) = state.resources.in_doubt_request else { continue };
        let is_queue_empty =
            flushed_brokers.contains(&broker_id) || execution.options.dead_brokers.contains(&broker_id);
        if !is_queue_empty && is_change_pending(topic, role).await? {
            return Err(create_deregistered_broker_error(
                broker_id,
                state.get_irreversible_change(),
                topic.names.get_name(role),
            ));
        }
        resolved.extend(topic.wrap_events([TopicEvent::ForwardingResolved]));
    }
    if resolved.is_empty() { Ok(()) } else { execution.journal.append_events(resolved).await }
}

fn create_deregistered_broker_error(broker_id: i32, change: IrreversibleChange, name: &str) -> CommandError {
    let change = if change == IrreversibleChange::Delete { "delete" } else { "partition increase" };
    let message = format!(
        "broker {broker_id} received the {change} of `{name}`, and has since left the cluster. If it is only suspended or disconnected, it will forward that request when it returns"
    );
    CommandError::failed(ErrorCode::BrokerMayBeFrozen, message).with_next(format!(
        "wait until it returns; or make sure that its process has exited, and add `--dead-broker {broker_id}`"
    ))
}

/// Determines whether each intended delete or growth of a source took effect, and journals the outcome.
pub async fn resolve_in_doubt_requests(topics: &[&TopicContext<'_>]) -> Result<(), CommandError> {
    let execution = topics[0].execution;
    let is_in_doubt = |state: &TopicView| match state.get_irreversible_change() {
        IrreversibleChange::Delete => state.is_deleting(Role::Source),
        IrreversibleChange::AddPartitions => state.migration.is_committed,
    };
    let in_doubt = Vec::from_iter(topics.iter().filter(|topic| is_in_doubt(&topic.get_state())));
    let state = execution.journal.get_state();
    if state.operation == Operation::Rollback || in_doubt.is_empty() {
        return Ok(());
    }
    wait_for_forwarded_requests(topics).await?;
    execution.wait_for_barrier().await?;
    let sources =
        try_join_all(in_doubt.iter().map(async |topic| topic.lookup().find_topic(Role::Source).await)).await?;

    let mut is_any_changed = state.topics.values().any(|topic| !topic.has_instance(Role::Source));
    let mut events = Vec::new();
    for (topic, source) in in_doubt.into_iter().zip(sources) {
        let state = topic.get_state();
        let is_deleting = state.is_deleting(Role::Source);
        let is_unchanged =
            source.is_some_and(|source| is_deleting || source.partition_count() == state.source.partitions);
        is_any_changed |= !is_unchanged;
        let event =
            if is_unchanged { TopicEvent::DeleteCancelled(Role::Source) } else { TopicEvent::Removed(Role::Source) };
        events.extend(topic.wrap_events(is_deleting.then_some(event)));
    }
    // The delete of `finish` comes long after the point of no return.
    events.extend((!is_any_changed && state.operation == Operation::Forward).then_some(Event::CommitReverted));
    if events.is_empty() { Ok(()) } else { execution.journal.append_events(events).await }
}
