//! Properties of the planner and of replay, over random sequences of progress, crashes, failures and rollbacks.

use std::num::NonZeroU32;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::copy::PartitionMapping;
use crate::kafka::{ConfigChanges, TopicId};
use crate::migration::model::*;
use crate::plan::{self, Fence, History, PartitionerChoice};

const DISCARD: plan::Strategy = plan::Strategy::Recreate { history: History::Discard };
const TOPICS: [&str; 2] = ["customers", "orders"];

fn create_topic_id() -> TopicId {
    serde_json::from_value("id".into()).unwrap()
}

fn create_topic_spec() -> TopicSpec {
    TopicSpec { partitions: NonZeroU32::MIN, replication_factor: 1, configs: Default::default() }
}

fn create_start_events(strategy: &plan::Strategy) -> Vec<Event> {
    let spec = MigrationSpec { strategy: strategy.clone(), partitions: NonZeroU32::MAX, fence: Fence::Config };
    let (source_id, source) = (create_topic_id(), create_topic_spec());
    let added = TopicEvent::Added { spec, source_id, source, mapping: None, staging_name: None };
    [Event::MigrationStarted].into_iter().chain(TOPICS.map(|name| added.clone().for_topic(name))).collect()
}

fn generate_strategy() -> impl Strategy<Value = plan::Strategy> {
    select(plan::Strategy::list_strategies("new", PartitionerChoice::Auto))
}

#[derive(Clone, Copy, Debug)]
enum Input {
    Advance,
    Crash,
    Fail,
    RollBack,
}

fn generate_inputs() -> impl Strategy<Value = Vec<Input>> {
    use Input::*;
    prop::collection::vec(
        prop_oneof![20 => Just(Advance), 2 => Just(Crash), 1 => Just(Fail), 1 => Just(RollBack)],
        0..60,
    )
}

/// The events that a step journals for `topic`, as far as they affect later steps.
fn list_topic_events(action: &Action, topic: &TopicView, is_target_written: bool) -> Vec<TopicEvent> {
    let create = |role| match topic.has_instance(role) {
        true => vec![],
        false => vec![
            TopicEvent::Creating { role, spec: create_topic_spec(), unfence_changes: None },
            TopicEvent::Created { role, id: create_topic_id() },
        ],
    };
    match action {
        Action::CreateTarget { .. } => create(Role::Target),
        Action::CreateStaging => create(Role::Staging),
        Action::Recreate => create(topic.get_active_role()),
        Action::DeleteSource(_) => vec![TopicEvent::Removed(Role::Source)],
        Action::ReclaimName => vec![TopicEvent::Removed(Role::Target)],
        // The modes of a set can differ.
        Action::SealTarget if is_target_written && topic.name == TOPICS[0] => {
            vec![TopicEvent::RollbackModeChosen(RollbackMode::CopyBack { mapping: PartitionMapping::Modulo })]
        }
        Action::SealTarget => vec![TopicEvent::RollbackModeChosen(RollbackMode::Undo)],
        Action::Retire => vec![TopicEvent::Removed(topic.get_retained_role())],
        _ => vec![],
    }
}

fn list_events(input: Input, state: &Arc<MigrationState>, is_target_written: bool) -> Vec<Event> {
    let steps = list_required_steps(state);
    let next_step = steps.iter().copied().find(|&step| !state.is_completed(step));
    match (input, next_step) {
        (Input::RollBack, _) if can_roll_back(&state.list_topic_views()) => {
            let modes = state.topics.values().filter(|topic| !topic.has_new_name()).map(|topic| {
                let rebuild = RollbackMode::Rebuild { mapping: PartitionMapping::Modulo };
                let mode = if topic.has_instance(Role::Source) { RollbackMode::Undo } else { rebuild };
                TopicEvent::RollbackModeChosen(mode).for_topic(&topic.name)
            });
            [Event::RollbackStarted].into_iter().chain(modes).collect()
        }
        _ if state.has_ended(state.operation) => vec![],
        (Input::Advance, None) => vec![Event::StepsPlanned(steps), Event::OperationEnded],
        (Input::Advance, Some(step)) if state.current_step == Some(step) => {
            let PlannedStep { topics, action, .. } = plan_step(state, step);
            let events = topics.iter().flat_map(|name| {
                let events = list_topic_events(&action, &state.get_topic_view(name).unwrap(), is_target_written);
                events.into_iter().map(|event| event.for_topic(name))
            });
            let commits = matches!(action, Action::DeleteSource(_) | Action::AddPartitions(_) | Action::Open(_));
            commits.then_some(Event::Committing).into_iter().chain(events).chain([Event::StepCompleted(step)]).collect()
        }
        (Input::Advance, Some(step)) => vec![Event::StepsPlanned(steps), Event::StepStarted(step)],
        (Input::Crash, _) => plan_resume(state, false),
        (Input::Fail, _) if state.can_abort_pause() => {
            vec![Event::AbortingPause, plan_rewind(state, RewindCause::PauseAborted), Event::PauseAborted]
        }
        _ => vec![],
    }
}

/// Applies `inputs`, then advances to the end. Every event passes through its stored form.
fn run_inputs(
    strategy: &plan::Strategy,
    inputs: &[Input],
    is_target_written: bool,
    mut on_event: impl FnMut(&Event, &MigrationState),
) -> Arc<MigrationState> {
    let mut history = replay_events(create_start_events(strategy));
    for (time_ms, &input) in (1..).zip(inputs.iter().chain(&[Input::Advance; 40])) {
        for event in list_events(input, history.current.as_ref().unwrap(), is_target_written) {
            let json = serde_json::to_string(&StoredEvent(event.clone())).unwrap();
            let StoredEvent(parsed) = serde_json::from_str(&json).unwrap();
            history.apply_events([parsed], time_ms).unwrap();
            on_event(&event, history.current.as_ref().unwrap());
        }
    }
    history.current.unwrap()
}

fn replay_events(events: Vec<Event>) -> MigrationHistory {
    let mut history = MigrationHistory::default();
    history.apply_events(events, 0).unwrap();
    history
}

proptest! {
    #![proptest_config(crate::testing::seeded_config())]

    #[test]
    fn writes_count_as_blocked_exactly_while_producers_may_be_stopped(
        strategy in generate_strategy(), inputs in generate_inputs(), is_target_written: bool,
    ) {
        run_inputs(&strategy, &inputs, is_target_written, |event, state| {
            assert_eq!(state.is_paused(), state.applications.producers.is_stopped, "after {event:?}");
        });
    }

    #[test]
    fn every_operation_ends_with_all_applications_running_on_one_side(
        strategy in generate_strategy(), inputs in generate_inputs(), is_target_written: bool,
    ) {
        let state = run_inputs(&strategy, &inputs, is_target_written, |_, _| {});
        let side = if state.operation == Operation::Rollback { TopicSide::Source } else { TopicSide::Target };

        prop_assert!(state.has_ended(state.operation));
        for application in [state.applications.producers, state.applications.consumers] {
            prop_assert_eq!((application.is_stopped, application.side), (false, side));
        }
    }

    #[test]
    fn source_is_changed_only_after_a_drain_in_the_same_pause(strategy in generate_strategy(), inputs in generate_inputs()) {
        let mut completed_in_pause = Vec::new();
        run_inputs(&strategy, &inputs, false, |event, state| match event {
            _ if !state.is_paused() => completed_in_pause.clear(),
            Event::StepCompleted(step) => completed_in_pause.push(*step),
            Event::StepStarted(Step::Delete | Step::AddPartitions) if state.operation == Operation::Forward => {
                for required in [Step::StopProducers, Step::Fence, Step::Drain, Step::StopConsumers] {
                    assert!(completed_in_pause.contains(&required), "{required} is stale");
                }
            }
            _ => {}
        });
    }
}

fn create_step_events(planned: &[Step], completed_count: usize) -> Vec<Event> {
    let steps =
        planned[..completed_count].iter().flat_map(|&step| [Event::StepStarted(step), Event::StepCompleted(step)]);
    [Event::StepsPlanned(planned.to_vec())].into_iter().chain(steps).collect()
}

/// Each journal here is from a release whose strategy lacked one of today's steps.
#[test]
fn step_that_a_later_release_added_runs_unless_a_later_step_has_started() {
    let current = list_required_steps(&replay_events(create_start_events(&DISCARD)).current.unwrap());
    for added_index in 0..current.len() {
        let mut stored = current.clone();
        stored.remove(added_index);
        for completed_count in 0..=stored.len() {
            let history =
                replay_events([create_start_events(&DISCARD), create_step_events(&stored, completed_count)].concat());
            let expected = if completed_count <= added_index { &current } else { &stored };
            assert_eq!(list_required_steps(&history.current.unwrap()), *expected);
        }
    }
}

#[test]
fn events_in_the_wrong_state_are_rejected() {
    let steps = [Step::StopProducers, Step::Delete];
    let create_prefix = |count| [create_start_events(&DISCARD), create_step_events(&steps, count)].concat();
    let cases = [
        (vec![], Event::StepStarted(Step::StopProducers)),
        (vec![], Event::MigrationStarted),
        (create_prefix(0), Event::MigrationStarted),
        (create_prefix(0), Event::StepStarted(Step::Delete)),
        (create_prefix(0), Event::StepCompleted(Step::StopProducers)),
        (create_prefix(1), Event::OperationEnded),
        ([create_prefix(1), vec![Event::Committing]].concat(), Event::AbortingPause),
        (create_prefix(0), TopicEvent::Deleting(Role::Staging).for_topic(TOPICS[0])),
        (create_prefix(0), TopicEvent::Deleting(Role::Source).for_topic("payments")),
    ];
    for (prefix, event) in cases {
        assert!(replay_events(prefix).apply_events([event.clone()], 0).is_err(), "{event:?}");
    }
}

#[test]
fn fence_is_never_saved_as_the_config_that_removes_it() {
    let create_changes = |bytes: &str| ConfigChanges::from([("max.message.bytes".into(), Some(bytes.into()))]);
    let fencing = ["2000000", "78"].map(|bytes| {
        TopicEvent::Fencing { role: Role::Source, unfence_changes: create_changes(bytes) }.for_topic("orders")
    });
    let state = replay_events([create_start_events(&DISCARD), fencing.into()].concat()).current.unwrap();
    assert_eq!(state.topics["orders"].get_unfence_changes(Role::Source), Some(&create_changes("2000000")));
}
