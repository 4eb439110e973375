//! One step in one pass: what is the same for every kind of step.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;
use trimtab_controller::{
    Error,
    internal::{PassExt, empty_preview},
};
use trimtab_runtime::internal::SharedMemory;

use crate::{
    Context, Parent,
    callbacks::{Converged, StepKind},
    decide::{
        deadline::Deadlines,
        outcome::{Outcome, StepState, Wanted},
        report::{is_failure, wait_if_removed},
    },
    graph::Node,
};

/// What is kept about one parent between passes. Losing it costs a request or restarts a clock.
#[derive(Default)]
pub(crate) struct State {
    pub(super) memory: Arc<Memory>,
    deadlines: Mutex<Deadlines>,
}

/// The part of that which a [`Context`] has.
#[derive(Default)]
pub(crate) struct Memory {
    pub(crate) dry_runs: SharedMemory,
    pub(crate) external: super::external::Memory,
}

/// `is_provisional` is whether the outcome of an earlier step is.
pub(super) async fn run<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    node: &Node,
    kind: &dyn StepKind<P, D>,
    state: &State,
    is_provisional: bool,
) -> Outcome {
    if cx.is_preview() {
        return preview(cx, node, kind, is_provisional).await;
    }
    let (mut wanted, mut is_applied) = (Wanted::default(), false);
    let result = async {
        let converged = kind.converge(cx, &mut wanted).await.map_err(|error| {
            if node.children.is_optional { wait_if_removed(error) } else { error }
        })?;
        is_applied = true;
        let Converged { done, readiness, held } = converged;
        let (parent, now) = (cx.pass().parent(), Instant::now());
        let has_changed = done.has_changes() || cx.notes().has_changed;
        let readiness = state.deadlines.lock().limit(node, parent, readiness, has_changed, now);
        Error::join(held.into_iter().chain(readiness.err())).map_or(Ok(()), Err)?;
        kind.on_success(cx, &done).await
    };
    let result = match result.await {
        Err(error) if is_failure(&error) => {
            wanted.is_complete = false;
            kind.on_error(cx, error).await
        }
        result => result,
    };
    wanted.spared.extend(cx.notes().undeletable.drain());
    let state = result.map_or_else(StepState::NotReady, |()| StepState::Ready);
    Outcome { state, wanted, is_applied, is_provisional: false }
}

/// Reports what the step would do.
async fn preview<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    node: &Node,
    kind: &dyn StepKind<P, D>,
    is_provisional: bool,
) -> Outcome {
    let mut wanted = Wanted::default();
    let mut preview = empty_preview(cx.pass().parent().key(), &node.name);
    preview.provisional = is_provisional;
    let (state, is_provisional) = match kind.preview(cx, &mut wanted, &mut preview).await {
        Ok(is_steady) => {
            (StepState::Ready, !is_steady || preview.provisional || cx.notes().has_performed)
        }
        Err(error) => {
            let message = error.to_string();
            // It may fail only for want of what an earlier step has yet to make.
            let error = if is_provisional { Error::wait(&message) } else { error };
            let copy = if error.is_wait() { Error::wait(message) } else { Error::retry(message) };
            preview.stop = Some(error);
            (StepState::NotReady(copy), false)
        }
    };
    cx.pass().previewed(preview);
    Outcome { state, wanted, is_applied: false, is_provisional }
}
