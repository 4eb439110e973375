//! Starts each step when those before it have come far enough.

use futures::{StreamExt, stream::FuturesUnordered};
use trimtab_controller::{
    Error, Result,
    internal::{PassExt, empty_preview},
};

use super::step::{self, State};
use crate::{
    Context, Parent,
    callbacks::Callbacks,
    decide::{
        outcome::{Outcome, StepState},
        report,
    },
};

/// Returns the outcomes in the order of the steps. Each condition is set as soon as it is known,
/// so that a step which hangs does not hide how the others did.
pub(super) async fn run<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    callbacks: &Callbacks<P, D>,
    state: &State,
) -> Result<Vec<Outcome>> {
    let (graph, pass) = (cx.graph(), cx.pass());
    let set_condition = |outcomes: &[Outcome], index: usize| {
        let (reason, message) = report::condition(graph, outcomes, index);
        let holds = outcomes[index].is_ready();
        pass.set_condition(&graph.steps[index].condition, holds, reason, &message).map(|()| message)
    };

    let (mut outcomes, mut pending) = (Vec::new(), Vec::new());
    for (index, step) in callbacks.steps.iter().enumerate() {
        let children = &graph.steps[index].children;
        let off = if step.when.as_ref().is_some_and(|when| !when(cx.parent())) {
            StepState::SwitchedOff
        } else if children.is_optional && cx.is_unserved(&children.kinds[0]).await {
            StepState::NotServed
        } else {
            outcomes.push(Outcome::default());
            pending.push(index);
            continue;
        };
        outcomes.push(Outcome::skipped(off));
        cx.published().set_children(Some(index), Vec::new());
        set_condition(&outcomes, index)?;
    }

    let mut running = FuturesUnordered::new();
    loop {
        pending.retain(|&index| {
            let node = &graph.steps[index];
            let earlier = || node.predecessors.iter().map(|(at, until)| (&outcomes[*at], *until));
            let can_start = earlier().all(|(outcome, until)| outcome.has_reached(until));
            if can_start {
                let is_provisional = earlier().any(|(outcome, _)| outcome.is_provisional);
                let (cx, kind) = (cx.for_step(Some(index)), &*callbacks.steps[index].kind);
                cx.notes().is_kept = callbacks.steps[index].keeps(cx.parent());
                running.push(async move {
                    let run = step::run(&cx, node, kind, state, is_provisional);
                    (index, pass.run_step(&node.name, run, Outcome::error).await)
                });
            }
            !can_start
        });
        let Some((index, outcome)) = running.next().await else { break };
        // Another step's failure would hide this delay in the result of the pass.
        if let Some(delay) = outcome.error().filter(|it| it.is_wait()).and_then(Error::delay) {
            pass.requeue_after(delay);
        }
        outcomes[index] = outcome;
        set_condition(&outcomes, index)?;
    }

    for index in pending {
        let message = set_condition(&outcomes, index)?;
        if pass.is_preview() {
            let mut preview = empty_preview(pass.parent().key(), &graph.steps[index].name);
            (preview.provisional, preview.stop) = (true, Some(Error::wait(message)));
            pass.previewed(preview);
        }
    }
    Ok(outcomes)
}
