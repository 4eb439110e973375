//! What became of one step in one pass.

use std::collections::HashSet;

use trimtab_controller::Error;
use trimtab_core::ObjectKey;

use crate::graph::Until;

#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) state: StepState,
    pub(crate) wanted: Wanted,
    /// Whether it has done what it can for now, ready or not.
    pub(crate) is_applied: bool,
    /// In a preview: a real pass may show later steps something else.
    pub(crate) is_provisional: bool,
}

#[derive(Default)]
pub(crate) enum StepState {
    /// It has not finished. At the end of a pass, an earlier step has kept it from starting.
    #[default]
    Pending,
    SwitchedOff,
    /// It is switched off because its kind is not served.
    NotServed,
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
    /// Whether all of it was applied and it did not fail. If not, it may need any object of its kinds.
    pub(crate) is_complete: bool,
}

impl Outcome {
    /// A step that does not run, for the reason `state`.
    pub(crate) fn skipped(state: StepState) -> Self {
        let wanted = Wanted { is_complete: true, ..Wanted::default() };
        Self { state, wanted, ..Self::default() }
    }

    pub(crate) fn is_ready(&self) -> bool {
        matches!(self.state, StepState::Ready | StepState::SwitchedOff | StepState::NotServed)
    }

    /// Whether it lets a step start that waits for it `until` that.
    pub(crate) fn has_reached(&self, until: Until) -> bool {
        self.is_ready() || (until == Until::Applied && self.is_applied)
    }

    pub(crate) fn error(&self) -> Option<&Error> {
        match &self.state {
            StepState::NotReady(error) => Some(error),
            _ => None,
        }
    }
}
