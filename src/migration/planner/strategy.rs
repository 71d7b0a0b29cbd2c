//! Each strategy as a list of steps, and the properties that follow from that list.

use crate::migration::model::Step::{self, *};
use crate::migration::model::TopicState;
use crate::plan::{History, Strategy};

#[rustfmt::skip]
fn list_strategy_steps(strategy: &Strategy) -> &'static [Step] {
    match strategy {
        Strategy::DualRead { .. } => &[
            CreateTarget, SetOffsets, ReadBoth, SwitchProducers, Fence, Drain, ReadNew,
        ],
        Strategy::Recreate { history: History::Discard } => &[
            StopProducers, Fence, Drain, StopConsumers,
            Delete, Create, SetOffsets, Open, StartProducers, StartConsumers,
        ],
        Strategy::Recreate { history: History::Keep { .. } } => &[
            CreateStaging, CopyHistory,
            StopProducers, Fence, CopyTail, Drain, StopConsumers,
            Delete, Create, Restore, SetOffsets, Open, StartProducers, StartConsumers,
        ],
        Strategy::Copy { .. } => &[
            CreateTarget, CopyHistory,
            StopProducers, Fence, CopyTail, Drain, StopConsumers,
            SetOffsets, Open, StartProducers, StartConsumers,
        ],
        Strategy::Grow => &[
            StopProducers, Fence, Drain, StopConsumers,
            AddPartitions, SetOffsets, Open, StartProducers, StartConsumers,
        ],
    }
}

/// The steps of `apply`, each with whether `topic` needs it.
pub(super) fn list_forward_steps(topic: &TopicState) -> Vec<(Step, bool)> {
    let strategy = &topic.spec.strategy;
    let mut steps = Vec::from_iter(list_strategy_steps(strategy).iter().map(|&step| (step, true)));
    // An unexpected producer's records are restored from staging even if the history is discarded.
    if let Some(index) = steps.iter().position(|&(step, _)| step == Create).filter(|_| strategy.discards_history()) {
        steps.insert(index + 1, (Restore, topic.has_created_staging()));
        steps.push((Retire, topic.has_created_staging()));
    }
    steps
}

/// The dry run and the reports ask these questions, and never for a strategy's name.
impl Strategy {
    fn has_step(&self, step: Step) -> bool {
        list_strategy_steps(self).contains(&step)
    }

    /// The source is deleted, and its name is created again.
    pub(in crate::migration) fn recreates(&self) -> bool {
        self.has_step(Delete)
    }

    pub(in crate::migration) fn grows(&self) -> bool {
        self.has_step(AddPartitions)
    }

    pub(in crate::migration) fn copies_history(&self) -> bool {
        self.has_step(CopyHistory)
    }

    pub(in crate::migration) fn discards_history(&self) -> bool {
        self.recreates() && !self.copies_history()
    }

    /// Applications move to a topic that starts empty.
    pub(in crate::migration) fn leaves_history(&self) -> bool {
        !self.grows() && !self.copies_history()
    }

    /// Consumers read two topics for a while, and writes never pause.
    pub(in crate::migration) fn reads_both(&self) -> bool {
        self.has_step(ReadBoth)
    }

    /// The first step after which a failure no longer aborts the pause.
    pub(in crate::migration) fn find_point_of_no_return(&self) -> Option<Step> {
        list_strategy_steps(self).iter().copied().find(|step| matches!(step, Delete | AddPartitions | Open))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::PartitionerChoice;

    #[test]
    fn plan_keys_agree_with_each_strategys_steps() {
        for strategy in Strategy::list_strategies("new", PartitionerChoice::Auto) {
            assert_eq!(strategy.partitioner().is_some(), strategy.copies_history(), "{strategy}");
            assert_eq!(strategy.new_topic().is_some(), strategy.has_step(CreateTarget), "{strategy}");
            assert_eq!(strategy.history().is_some(), strategy.recreates(), "{strategy}");
            assert_eq!(strategy.pauses(), strategy.has_step(StopProducers), "{strategy}");
        }
    }
}
