//! What the hooks may have done to the applications. A started step counts, since its hook may have run.

use super::{Operation, Step};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Applications {
    pub producers: ApplicationState,
    pub consumers: ApplicationState,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ApplicationState {
    pub is_stopped: bool,
    pub side: TopicSide,
}

/// Which of a migration's topics an application uses.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum TopicSide {
    #[default]
    Source,
    Both,
    Target,
}

impl ApplicationState {
    /// Whether it was stopped or moved.
    pub fn is_affected(self) -> bool {
        self != Self::default()
    }
}

impl Applications {
    pub fn is_affected(self) -> bool {
        self != Self::default()
    }

    pub fn apply_step_start(&mut self, operation: Operation, step: Step) {
        let is_forward = operation == Operation::Forward;
        match step {
            Step::StopProducers => self.producers.is_stopped = true,
            Step::StopConsumers => self.consumers.is_stopped = true,
            Step::ReadBoth => self.consumers.side = TopicSide::Both,
            Step::SwitchProducers | Step::StartProducers if is_forward => self.producers.side = TopicSide::Target,
            Step::ReadNew | Step::StartConsumers if is_forward => self.consumers.side = TopicSide::Target,
            _ => {}
        }
    }

    pub(super) fn apply_step_completion(&mut self, operation: Operation, step: Step) {
        let side = if operation == Operation::Forward { TopicSide::Target } else { TopicSide::Source };
        match step {
            Step::StartProducers => self.producers = ApplicationState { is_stopped: false, side },
            Step::StartConsumers => self.consumers = ApplicationState { is_stopped: false, side },
            _ => {}
        }
    }
}
