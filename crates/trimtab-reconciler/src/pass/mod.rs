//! One pass over one parent. This module does the I/O; `decide` has the rules.

pub(crate) mod action;
pub(crate) mod children;
pub(crate) mod external;
pub(crate) mod generate;
mod pacing;
mod prune;
mod schedule;
pub(crate) mod stateful;
mod step;
mod teardown;

use std::sync::Arc;

use trimtab_controller::{
    Pass, Result,
    internal::{PassExt, child_kinds},
};
use trimtab_core::Owner;
use trimtab_runtime::Convergence;

pub(crate) use self::step::{Memory, State};
use crate::{
    Context, Parent,
    callbacks::Callbacks,
    decide::report::{self, Errors},
    graph::Graph,
};

/// Reads, runs the graph, prunes and reports. A preview takes the same path.
pub(crate) async fn run<P: Parent, D: Default + Send + 'static>(
    graph: &Arc<Graph>,
    callbacks: &Callbacks<P, D>,
    parent: P,
    state: &State,
    pass: Pass,
) -> Result<()> {
    // Read the live children.
    let is_terminating = pass.parent().is_terminating();
    let finalizers = graph.held_finalizers(pass.field_manager(), pass.parent());
    let live = match pass.children() {
        Some(_) if is_terminating && finalizers.is_empty() => return Ok(()),
        Some((watched, _)) if !is_terminating => watched.to_vec(),
        // Once the finalizer is gone nobody looks again, so a teardown trusts no cache.
        _ => {
            let owner = Owner::parent(pass.field_manager(), pass.parent());
            let kinds = child_kinds(&graph.needs);
            Convergence::list(pass.cluster(), &owner, &kinds, &pass.scope()).await?
        }
    };
    let cx = &Context::new(graph.clone(), parent, pass, live, state.memory.clone());
    if is_terminating {
        let result = teardown::run(cx, callbacks, &finalizers).await;
        return result.map_err(|it| if it.is_wait() { it.with_reason("Terminating") } else { it });
    }

    let errors = async {
        if graph.finalizer.is_some() || callbacks.need_finalizer() {
            cx.add_finalizer().await?;
        }
        pacing::forget_unless_paced(cx);
        // Read what the steps share.
        callbacks.hooks.configure(cx).await?;
        callbacks.hooks.read(cx).await?;

        // Run the graph, and prune.
        let outcomes = schedule::run(cx, callbacks, state).await?;
        let pruned = prune::run(cx, callbacks, &outcomes).await;

        if outcomes.iter().all(|outcome| outcome.wanted.is_complete) {
            cx.pass().set_all_applied();
        }

        // Report.
        let mut errors = report::errors(graph, outcomes);
        errors.extend(pruned.err());
        for (index, step) in callbacks.steps.iter().enumerate() {
            if let Some(set_status) = &step.set_status {
                let children = cx.live_children(index).await;
                errors.extend(
                    children.and_then(|it| set_status(&cx.for_step(Some(index)), &it)).err(),
                );
            }
        }
        if errors.is_empty() {
            state.memory.dry_runs.retain(|key| cx.published().is_claimed(key));
            if !cx.pass().is_preview() && !cx.pass().has_held_back() {
                callbacks.hooks.on_success(cx).await?;
            }
        }
        Ok(errors)
    };
    let mut errors = Errors::new(errors.await.unwrap_or_else(|error| vec![error]));
    if let Some(failure) = errors.failure.take_if(|_| !cx.pass().is_preview()) {
        errors.failure = callbacks.hooks.on_error(cx, failure).await.err();
    }
    errors.into_result()
}
