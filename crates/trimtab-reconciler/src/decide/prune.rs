//! Which children a pass prunes. The runtime then spares those whose deletion would destroy
//! another, such as a Namespace.

use trimtab_controller::Error;
use trimtab_core::{Object, ObjectKey, Owner};
use trimtab_runtime::Kind;

use super::outcome::{Outcome, StepState};
use crate::{
    external::inventory::Record,
    graph::{ChildOptions, Graph},
};

pub(crate) struct Pruning<'a> {
    graph: &'a Graph,
    outcomes: &'a [Outcome],
}

impl<'a> Pruning<'a> {
    /// `None` after a failure: the failing step may still need a child that another has dropped.
    pub(crate) fn after(graph: &'a Graph, outcomes: &'a [Outcome]) -> Option<Self> {
        let only_waits = outcomes.iter().filter_map(Outcome::error).all(Error::is_wait);
        only_waits.then_some(Self { graph, outcomes })
    }

    /// Whether a live child that is provably the owner's is deleted.
    pub(crate) fn deletes(&self, owner: &Owner, child: &Object) -> bool {
        !(self.is_wanted(child.key()) || self.graph.keeps(owner, child) || self.is_in_use(child))
    }

    /// Whether a recorded thing outside the cluster is no longer desired. No step of its kind may
    /// still come to desire it.
    pub(crate) fn drops(&self, thing: &Record) -> bool {
        let is_complete = |step: usize| self.outcomes[step].wanted.is_complete;
        !self.is_wanted(&thing.identity()) && self.graph.steps_of_kind(&thing.kind).all(is_complete)
    }

    /// Whether the successor of a step's dropped thing is ready, and nothing uses the old one.
    pub(crate) fn has_moved_on(&self, step: usize) -> bool {
        self.outcomes[step].is_ready() && !self.is_used_later(step)
    }

    /// The part of [`deletes`](Self::deletes) that is known without parsing the child.
    pub(crate) fn is_wanted(&self, key: &ObjectKey) -> bool {
        let mut wanted = self.outcomes.iter().map(|outcome| &outcome.wanted);
        wanted.any(|wanted| wanted.desired.contains(key) || wanted.spared.contains(key))
            || self.incomplete().any(|step| step.declares(key))
    }

    /// Whether any child of this kind can be deleted. The watches of others need not be synced.
    pub(crate) fn concerns(&self, kind: &Kind) -> bool {
        !self.incomplete().any(|step| step.kinds.contains(kind))
    }

    fn incomplete(&self) -> impl Iterator<Item = &ChildOptions> {
        let steps = self.graph.steps.iter().zip(self.outcomes);
        // A kind may be served again by now, with all its objects.
        let is_incomplete =
            |it: &Outcome| !it.wanted.is_complete || matches!(it.state, StepState::NotServed);
        steps.filter(move |(_, outcome)| is_incomplete(outcome)).map(|(node, _)| &node.children)
    }

    /// Until the steps after its own are applied and ready, their old Pods may still use a
    /// replaced child. A step whose failure was swallowed is ready, and may not be applied.
    fn is_in_use(&self, child: &Object) -> bool {
        self.graph.step_of(child).is_some_and(|step| self.is_used_later(step))
    }

    fn is_used_later(&self, step: usize) -> bool {
        let mut outcomes = self.outcomes.iter().enumerate();
        outcomes.any(|(later, outcome)| {
            !(outcome.is_ready() && outcome.wanted.is_complete) && self.graph.follows(later, step)
        })
    }
}
