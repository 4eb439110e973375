//! Deletes the children that no step wants any more, once, at the end of a pass.

use futures::{StreamExt, stream};
use trimtab_controller::{Error, Preview, Result};
use trimtab_core::{
    Action, Object, ObjectKey, Plan,
    internal::deletion::{by_deletion_turn, deletion_turn},
};

use crate::{Context, Parent, graph::is_from_hook};

const CONCURRENCY: usize = 16;

pub(super) async fn run<P: Parent, D: Send + 'static>(cx: &Context<P, D>) -> Result<()> {
    let (steps, progress) = (&cx.run.graph.steps, &cx.run.progress);
    // A step that has not been applied might desire any object of its kinds.
    let unapplied: Vec<_> = {
        let progress = progress.lock();
        (0..steps.len())
            .filter(|it| !progress.children.contains_key(it) || progress.failed.contains(it))
            .collect()
    };
    let is_wanted = |key: &_| {
        let progress = progress.lock();
        progress.desired.contains_key(key)
            || progress.spared.contains(key)
            || unapplied.iter().any(|step| steps[*step].declares(key))
    };
    let is_decided = |kind: &_| !unapplied.iter().any(|step| steps[*step].kinds.contains(kind));
    let mut plan = cx.convergence(is_decided).unwanted(is_wanted).await?;
    // Until the steps after it are ready, their old Pods may still use what a step has replaced.
    let unready: Vec<_> =
        (0..steps.len()).filter(|it| !progress.lock().ready.contains(it)).collect();
    let is_in_use = |step: usize| unready.iter().any(|later| cx.run.graph.follows(*later, step));
    let stays =
        |child: &Object| cx.keeps(child) || cx.run.graph.step_of(child).is_some_and(is_in_use);
    plan.retain(|change| !change.live().is_some_and(stays));
    spare(cx, &mut plan).await?;
    if cx.is_preview() {
        let is_unsettled = !progress.lock().unsettled.is_empty();
        preview(cx, "prune", plan, is_unsettled);
        return Ok(());
    }
    if plan.has_changes() {
        // The spec that dropped these children may have been reverted already.
        cx.pass().confirm_parent(true).await?;
    }
    remove(cx, plan.with(Action::Delete).filter_map(|change| change.live()).collect()).await
}

/// Takes back the deletes of children that must stay, and those that would destroy one that does.
pub(super) async fn spare<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    plan: &mut Plan,
) -> Result<()> {
    if plan.has_changes() {
        cx.convergence(|_| true).spare(plan).await?;
    }
    Ok(())
}

pub(super) fn preview<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    name: &str,
    plan: Plan,
    provisional: bool,
) {
    let mut preview = Preview::new(cx.pass().parent().key(), name);
    (preview.plan, preview.provisional) = (plan, provisional);
    cx.pass().previewed(preview);
}

/// Hands each child to its step's delete hook, in the order of deletion.
pub(super) async fn remove<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    children: Vec<&Object>,
) -> Result<()> {
    for (turn, children) in by_deletion_turn(children, |child| child) {
        await_custom_resources(cx, turn).await?;
        let mut deletes = Vec::new();
        for child in children {
            let cx = cx.for_step(cx.run.graph.step_of(child));
            deletes.push(async move {
                match cx.node() {
                    Some(node) => node.step.delete(&cx, child).await,
                    None => cx.delete(child).await,
                }
            });
        }
        let results: Vec<_> = stream::iter(deletes).buffered(CONCURRENCY).collect().await;
        if let Some(stop) = Error::join(results.into_iter().filter_map(Result::err)) {
            return Err(stop);
        }
    }
    Ok(())
}

/// Waits for the deleted custom resources of earlier turns. What is about to be deleted may be the
/// operator that has to remove their finalizers, or its permissions.
async fn await_custom_resources<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    turn: u8,
) -> Result<()> {
    let is_earlier = |key: &ObjectKey| !key.is_built_in() && deletion_turn(key) > turn;
    let is_desired = |key: &ObjectKey| cx.run.progress.lock().desired.contains_key(key);
    let convergence = cx.convergence(|kind| is_earlier(&kind.key(None, "")));
    let others = convergence.owned(is_desired).await?;
    match others.iter().find(|child| child.is_terminating() && !is_from_hook(child)) {
        Some(child) => Err(still_there(child)),
        None => Ok(()),
    }
}

pub(super) fn still_there(child: &Object) -> Error {
    Error::wait(format!("{} is still being deleted", child.key()))
}
