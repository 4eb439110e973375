//! Takes a deleted parent down. It works from the live children and never asks what is desired.

use std::collections::HashSet;

use trimtab_controller::{Result, internal::PassExt};
use trimtab_core::{Change, Plan};
use trimtab_runtime::internal::spare;

use super::{external::records, prune};
use crate::{
    Context, Parent,
    callbacks::Callbacks,
    decide::teardown::{Next, leaves_all, next, to_delete},
    graph::TEARDOWN,
};

pub(super) async fn run<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    callbacks: &Callbacks<P, D>,
    finalizers: &[String],
) -> Result<()> {
    cx.graph().poll().into_iter().for_each(|period| cx.pass().poll_within(period));
    let mut things = records::all(cx)?;
    if !things.is_empty() {
        let children = cx.convergence(|_| true).owned(|_| false).await?;
        things.retain(|_| !leaves_all(cx.owner(), cx.pass().is_orphaning(), &children));
    }
    if cx.pass().is_preview() {
        let mut plan = deletes_left(cx).await?;
        prune::declare_impacts(cx, &mut plan);
        let removed = records::remove_all(cx, callbacks, &things, &mut plan).await;
        prune::preview(cx, TEARDOWN, plan, true);
        return removed;
    }
    callbacks.hooks.delete(cx).await?;

    let mut handled = HashSet::new();
    loop {
        let left = deletes_left(cx).await?.changed().filter_map(Change::live).cloned().collect();
        let with_things = Vec::from_iter(things.iter().filter_map(|(step, _)| *step));
        match next(cx.graph(), left, &with_things, &handled) {
            Next::DeleteThings(step) => {
                let due = Vec::from_iter(things.extract_if(.., |(of, _)| *of == Some(step)));
                records::remove_all(cx, callbacks, &due, &mut Plan::default()).await?;
            }
            Next::Delete(children) => {
                handled.extend(children.iter().map(|child| child.key().clone()));
                prune::delete(cx, callbacks, children).await?;
            }
            Next::WaitFor(child) => return Err(prune::still_there(&child)),
            Next::RemoveFinalizers => break,
        }
    }
    // Those of steps that no longer exist.
    records::remove_all(cx, callbacks, &things, &mut Plan::default()).await?;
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
