//! The steps' conditions, and the result of a pass.

use std::time::Duration;

use trimtab_controller::{Error, Result};
use trimtab_core::{ObjectKey, Readiness};
use trimtab_runtime::Error as RuntimeError;

use super::outcome::{Outcome, StepState};
use crate::graph::Graph;

/// How many unready children a condition names.
const NAMED: usize = 3;

/// The reason of a wait for readiness.
pub(crate) const PROGRESSING: &str = "Progressing";

/// Goes on if all children are ready, stalls if one has failed, and waits otherwise.
pub(crate) fn require_ready(children: &[(&ObjectKey, Readiness)]) -> Result<()> {
    let describe = |wanted: fn(&Readiness) -> bool| {
        let all: Vec<_> = children.iter().filter(|(_, state)| wanted(state)).collect();
        let named = all.iter().take(NAMED).map(|(key, state)| format!("{key}: {state}"));
        let more = (all.len() > NAMED).then(|| format!("and {} more", all.len() - NAMED));
        (!all.is_empty()).then(|| named.chain(more).collect::<Vec<_>>().join(", "))
    };
    if let Some(failed) = describe(|state| matches!(state, Readiness::Failed(_))) {
        return Err(Error::permanent(failed).with_reason("ChildFailed"));
    }
    describe(|state| *state != Readiness::Ready)
        .map_or(Ok(()), |late| Err(Error::wait(late).with_reason(PROGRESSING)))
}

/// The reason and the message of a step's condition, which holds if the step is ready.
pub(crate) fn condition<'a>(
    graph: &Graph,
    outcomes: &'a [Outcome],
    step: usize,
) -> (&'a str, String) {
    match &outcomes[step].state {
        StepState::Ready => ("Ready", String::new()),
        StepState::SwitchedOff => ("SwitchedOff", String::new()),
        StepState::NotServed => {
            let kinds = graph.steps[step].children.kinds.iter();
            ("NotServed", kinds.map(|kind| format!("the cluster does not serve {kind}")).collect())
        }
        StepState::NotReady(error) => (error.reason(), error.to_string()),
        StepState::Pending => {
            let mut earlier = graph.steps[step].predecessors.iter();
            let first = earlier.find(|(earlier, until)| !outcomes[**earlier].has_reached(**until));
            let first = first.map_or("", |(first, _)| &graph.steps[*first].name);
            ("Pending", format!("step {first} comes first"))
        }
    }
}

/// The waits and failures of the steps, in the graph's order.
pub(crate) fn errors(graph: &Graph, outcomes: Vec<Outcome>) -> Vec<Error> {
    let errors = graph.steps.iter().zip(outcomes).filter_map(|(node, outcome)| {
        let StepState::NotReady(error) = outcome.state else { return None };
        Some(error.context(format_args!("step {}", node.name)))
    });
    errors.collect()
}

/// Whether `on_error` hooks see it. A wait is no failure, and a lost race with another writer is
/// none that a hook should swallow.
pub(crate) fn is_failure(error: &Error) -> bool {
    !error.is_wait() && !matches!(error.downcast_ref(), Some(RuntimeError::Stale(_)))
}

/// The failure of an optional step as a wait, if the definition of its kind is being deleted. The
/// cache learns that a moment later, and the step is then switched off.
pub(crate) fn wait_if_removed(error: Error) -> Error {
    let is_removed = |error: &RuntimeError| match error {
        RuntimeError::Refused { code: 403 | 405, message, .. } => {
            message.contains("definition is terminating")
        }
        other => matches!(other, RuntimeError::NotServed(_)),
    };
    match error.downcast_ref::<RuntimeError>() {
        Some(cause) if cause.each().iter().all(is_removed) => {
            Error::wait(error.to_string()).after(Duration::from_secs(5))
        }
        _ => error,
    }
}

/// The errors of a pass, apart by whether the parent's `on_error` sees them.
pub(crate) struct Errors {
    pub(crate) failure: Option<Error>,
    /// A step that waits still does so after the failure of another is swallowed.
    others: Vec<Error>,
}

impl Errors {
    pub(crate) fn new(errors: Vec<Error>) -> Self {
        let (failures, others): (Vec<_>, _) = errors.into_iter().partition(is_failure);
        Self { failure: Error::join(failures), others }
    }

    pub(crate) fn into_result(self) -> Result<()> {
        Error::join(self.others.into_iter().chain(self.failure)).map_or(Ok(()), Err)
    }
}
