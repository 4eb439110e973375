//! One step in one pass: what is the same for every kind of step.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::time::Instant;
use trimtab_controller::{
    Error,
    internal::{PassExt, empty_preview},
};
use trimtab_core::{Object, ObjectKey};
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
    /// What was applied to each child whose change a paced rollout holds back.
    pub(super) applied: Mutex<HashMap<ObjectKey, Object>>,
}

/// `is_provisional` is whether the outcome of an earlier step is.
pub(super) async fn run<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    node: &Node,
    kind: &dyn StepKind<P, D>,
    state: &State,
    is_provisional: bool,
) -> Outcome {
    if cx.pass().is_preview() {
        return preview(cx, node, kind, is_provisional).await;
    }
    let (mut wanted, mut is_applied) = (Wanted::default(), false);
    let result = async {
        let converged = kind.converge(cx, &mut wanted).await.map_err(|error| {
            if node.children.is_optional { wait_if_removed(error) } else { error }
        })?;
        is_applied = true;
        let Converged { done, readiness, held } = converged;
        // To wait for its turn says nothing about the parent, so the step stays ready.
        let is_held_back = cx.notes().is_held_back;
        let readiness = match readiness {
            Err(wait) if wait.is_wait() && is_held_back && node.is_action() => Ok(()),
            readiness => readiness,
        };
        if held.is_some() && readiness.is_ok() {
            cx.pass().set_held_by_hook(&node.name);
        }
        let (parent, now) = (cx.pass().parent(), Instant::now());
        let has_changed = done.has_changes() || cx.notes().has_changed;
        let readiness = state.deadlines.lock().limit(node, parent, readiness, has_changed, now);
        Error::join(held.into_iter().chain(readiness.err())).map_or(Ok(()), Err)?;
        if is_held_back { Ok(()) } else { kind.on_success(cx, &done).await }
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
    preview.operation_impact = node.operation_impact;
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
