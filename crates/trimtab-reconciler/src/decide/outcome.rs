//! What became of one step in one pass.

use std::collections::HashSet;

use trimtab_controller::Error;
use trimtab_core::ObjectKey;

#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) state: StepState,
    pub(crate) wanted: Wanted,
    /// In a preview: a real pass may show later steps something else.
    pub(crate) is_provisional: bool,
}

#[derive(Default)]
pub(crate) enum StepState {
    /// It has not finished. At the end of a pass, an earlier step has kept it from starting.
    #[default]
    Pending,
    SwitchedOff,
    /// Also after a failure that its `on_error` swallowed.
    Ready,
    /// It waits, or has failed.
    NotReady(Error),
}

/// The objects that a step keeps from being pruned.
#[derive(Default)]
pub(crate) struct Wanted {
    /// What it desires, with what its hooks added to the plan.
    pub(crate) desired: HashSet<ObjectKey>,
    /// What it no longer desires, but whose delete was taken back.
    pub(crate) spared: HashSet<ObjectKey>,
    /// Whether it was applied and did not fail. If not, it may need any object of its kinds.
    pub(crate) is_complete: bool,
}

impl Outcome {
    pub(crate) fn switched_off() -> Self {
        let wanted = Wanted { is_complete: true, ..Wanted::default() };
        Self { state: StepState::SwitchedOff, wanted, is_provisional: false }
    }

    /// Whether it lets the steps after it start.
    pub(crate) fn is_ready(&self) -> bool {
        matches!(self.state, StepState::Ready | StepState::SwitchedOff)
    }

    pub(crate) fn error(&self) -> Option<&Error> {
        match &self.state {
            StepState::NotReady(error) => Some(error),
            _ => None,
        }
    }
}
