//! Takes a deleted parent down. It works from the live children and never asks what is desired.

use std::collections::HashSet;

use trimtab_controller::{Result, internal::PassExt};
use trimtab_core::{Change, Plan};
use trimtab_runtime::internal::spare;

use super::prune;
use crate::{
    Context, Parent,
    callbacks::Callbacks,
    decide::teardown::{Next, next, to_delete},
    graph::TEARDOWN,
};

pub(super) async fn run<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    callbacks: &Callbacks<P, D>,
    finalizers: &[String],
) -> Result<()> {
    if cx.is_preview() {
        prune::preview(cx, TEARDOWN, deletes_left(cx).await?, true);
        return Ok(());
    }
    callbacks.hooks.delete(cx).await?;

    let mut handled = HashSet::new();
    loop {
        let left = deletes_left(cx).await?.changed().filter_map(Change::live).cloned().collect();
        match next(cx.graph(), left, &handled) {
            Next::Delete(children) => {
                handled.extend(children.iter().map(|child| child.key().clone()));
                prune::delete(cx, callbacks, children).await?;
            }
            Next::WaitFor(child) => return Err(prune::still_there(&child)),
            Next::RemoveFinalizers => break,
        }
    }
    for finalizer in finalizers {
        cx.pass().remove_finalizer(finalizer).await?;
    }
    Ok(())
}

/// The deletes of the children that go with the parent and are still there.
async fn deletes_left<P: Parent, D: Send + 'static>(cx: &Context<P, D>) -> Result<Plan> {
    let convergence = cx.convergence(|_| true);
    let children = convergence.owned(|_| false).await?;
    let children = to_delete(cx.graph(), cx.owner(), cx.pass().is_orphaning(), children);
    let mut plan: Plan = children.into_iter().map(Change::delete).collect();
    spare(&convergence, &mut plan).await?;
    Ok(plan.changed().cloned().collect())
}
