//! One step in one pass: what is the same for every kind of step.

use tokio::time::Instant;
use trimtab_controller::{
    Error, Result,
    internal::{PassExt, empty_preview},
};

use super::state::State;
use crate::{
    Context, Parent,
    callbacks::{Converged, StepKind},
    decide::{
        outcome::{Outcome, StepState, Wanted},
        report::is_failure,
    },
    graph::Node,
};

/// `is_provisional` says so of an earlier step's outcome.
pub(super) async fn run<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    node: &Node,
    kind: &dyn StepKind<P, D>,
    state: &State,
    is_provisional: bool,
) -> Outcome {
    let mut wanted = Wanted::default();
    let result = if cx.is_preview() {
        preview(cx, node, kind, &mut wanted, is_provisional).await
    } else {
        converge(cx, node, kind, &mut wanted, state).await.map(|()| false)
    };
    wanted.spared.extend(cx.notes().undeletable.drain());
    match result {
        Ok(is_provisional) => Outcome { state: StepState::Ready, wanted, is_provisional },
        Err(error) => Outcome { state: StepState::NotReady(error), wanted, is_provisional: false },
    }
}

async fn converge<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    node: &Node,
    kind: &dyn StepKind<P, D>,
    wanted: &mut Wanted,
    state: &State,
) -> Result<()> {
    let result = async {
        let Converged { done, readiness } = kind.converge(cx, wanted).await?;
        let (parent, now) = (cx.pass().parent(), Instant::now());
        state.deadlines.lock().limit(node, parent, readiness, done.has_changes(), now)?;
        kind.on_success(cx, &done).await
    };
    match result.await {
        Err(error) if is_failure(&error) => {
            wanted.is_complete = false;
            kind.on_error(cx, error).await
        }
        result => result,
    }
}

/// Reports what the step would do, and returns whether its outcome is provisional.
async fn preview<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    node: &Node,
    kind: &dyn StepKind<P, D>,
    wanted: &mut Wanted,
    is_provisional: bool,
) -> Result<bool> {
    let mut preview = empty_preview(cx.pass().parent().key(), &node.name);
    preview.provisional = is_provisional;
    let result = match kind.preview(cx, wanted, &mut preview).await {
        Ok(is_steady) => Ok(!is_steady || preview.provisional),
        Err(error) => {
            let message = error.to_string();
            // It may fail only for want of what an earlier step has yet to make.
            let error = if is_provisional { Error::wait(&message) } else { error };
            let copy = if error.is_wait() { Error::wait(message) } else { Error::retry(message) };
            preview.stop = Some(error);
            Err(copy)
        }
    };
    cx.pass().previewed(preview);
    result
}
