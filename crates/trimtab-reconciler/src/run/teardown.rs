//! Takes a deleted parent down. It works from the live children and never asks what is desired.

use std::collections::HashSet;

use trimtab_controller::Result;
use trimtab_core::{
    Change, Object, Plan,
    internal::ownership::{can_reference, is_kept, is_orphaned},
};

use super::prune;
use crate::{
    Context, Parent,
    graph::{TEARDOWN, is_from_hook},
};

pub(super) async fn run<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    finalizers: &[String],
) -> Result<()> {
    if cx.is_preview() {
        prune::preview(
            cx,
            TEARDOWN,
            doomed(cx).await?.into_iter().map(Change::delete).collect(),
            true,
        );
        return Ok(());
    }
    cx.run.graph.hooks.delete(cx).await?;

    let mut handled = HashSet::new();
    loop {
        let mut left = doomed(cx).await?;
        // A delete hook that succeeds and leaves its child in place has chosen to.
        left.retain(|child| child.is_terminating() || !handled.contains(child.key()));
        let due: Vec<_> = left
            .iter()
            .filter(|child| !child.is_terminating() && is_due(cx, child, &left))
            .collect();
        if due.is_empty() {
            // Waiting for what the hook made would let the next pass make it again.
            match left.iter().find(|child| child.is_terminating() && !is_from_hook(child)) {
                Some(child) => return Err(prune::still_there(child)),
                None => break,
            }
        }
        handled.extend(due.iter().map(|child| child.key().clone()));
        prune::remove(cx, due).await?;
    }
    for finalizer in finalizers {
        cx.pass().remove_finalizer(finalizer).await?;
    }
    Ok(())
}

/// The children that go with the parent and are still there.
async fn doomed<P: Parent, D: Send + 'static>(cx: &Context<P, D>) -> Result<Vec<Object>> {
    let (owner, mut children) = (&cx.run.owner, cx.convergence(|_| true).owned(|_| false).await?);
    // The `orphan` finalizer may have come and gone while nobody ran; the stripped references stay.
    let is_bound = |child: &&Object| {
        can_reference(owner, child.key()) && !is_kept(owner, child) && !is_from_hook(child)
    };
    let bound: Vec<_> = children.iter().filter(is_bound).collect();
    if cx.pass().is_orphaning()
        || (!bound.is_empty() && bound.iter().all(|child| is_orphaned(owner, child)))
    {
        return Ok(Vec::new());
    }
    // What the delete hook made is left to the garbage collector: were we to delete it and then
    // fail to remove the finalizer, the hook would make it again.
    children.retain(|child| {
        !(cx.keeps(child)
            || child.is_protected()
            || is_orphaned(owner, child)
            || (is_from_hook(child) && can_reference(owner, child.key())))
    });
    let mut plan: Plan = children.into_iter().map(Change::delete).collect();
    prune::spare(cx, &mut plan).await?;
    Ok(plan.changed().filter_map(Change::live).cloned().collect())
}

/// Whether nothing is left that may depend on `child`.
fn is_due<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    child: &Object,
    left: &[Object],
) -> bool {
    let graph = &cx.run.graph;
    match graph.step_of(child) {
        Some(step) => !left
            .iter()
            .filter_map(|other| graph.step_of(other))
            .any(|later| graph.follows(later, step)),
        None => !is_from_hook(child) || left.iter().all(is_from_hook),
    }
}
