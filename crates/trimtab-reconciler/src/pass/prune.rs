//! Deletes the children that no step wants any more, once, at the end of a pass.

use trimtab_controller::{
    Error, Result,
    internal::{PassExt, empty_preview},
};
use trimtab_core::{
    Action, Change, Object, ObjectKey, Plan,
    internal::{ownership::is_restored, text::some_of},
};
use trimtab_runtime::internal::{delete_in_order, spare, unwanted_among};

use super::{external::records, pacing};
use crate::{
    Context, Parent,
    callbacks::Callbacks,
    decide::{outcome::Outcome, prune::Pruning, teardown::is_awaited},
    graph::PRUNE,
};

pub(super) async fn run<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    callbacks: &Callbacks<P, D>,
    outcomes: &[Outcome],
) -> Result<()> {
    let Some(pruning) = Pruning::after(cx.graph(), outcomes) else { return Ok(()) };
    let stays = |key: &_| pruning.is_wanted(key) || cx.notes().undeletable.contains(key);
    let goes = |child: &Object| pruning.deletes(cx.owner(), child);
    let mut plan = unwanted_among(&cx.convergence(|it| pruning.concerns(it)), stays, goes).await?;
    report_leftovers(cx, &plan)?;
    if plan.has_changes() {
        spare(&cx.convergence(|_| true), &mut plan).await?;
    }
    declare_impacts(cx, &mut plan);
    let mut things = records::all(cx)?;
    things.retain(|(_, thing)| pruning.drops(thing));
    if cx.pass().is_preview() {
        // Later steps may wait only for the outputs of a successor that is not made here.
        let removed = records::remove_all(cx, callbacks, &things, &mut plan).await;
        preview(cx, PRUNE, plan, outcomes.iter().any(|outcome| outcome.is_provisional));
        return removed;
    }
    // They go in reverse order of their steps, so one that has to wait holds back the rest.
    let is_due =
        |(step, _): &(Option<usize>, _)| step.is_none_or(|step| pruning.has_moved_on(step));
    things.truncate(things.iter().take_while(|it| is_due(it)).count());
    if pacing::holds_back_pruning(cx, &plan, &things) {
        return Ok(());
    }
    if plan.has_changes() || !things.is_empty() {
        // The spec that dropped these may have been reverted already.
        cx.pass().confirm_parent(true).await?;
    }
    if plan.has_changes() {
        let children = plan.with(Action::Delete).filter_map(Change::live).cloned().collect();
        delete(cx, callbacks, children).await?;
    }
    records::remove_all(cx, callbacks, &things, &mut plan).await
}

/// Gives each delete the impact that the child's step has declared.
pub(super) fn declare_impacts<P: Parent, D: Send + 'static>(cx: &Context<P, D>, plan: &mut Plan) {
    for change in plan.entries_mut() {
        let step = change.live().and_then(|child| cx.graph().step_of(child));
        cx.graph().declare_impact(step, change);
    }
}

/// Names the objects that no step desires and that stay because they are not provably ours. The
/// condition goes with the first complete pass that finds none.
fn report_leftovers<P: Parent, D: Send + 'static>(cx: &Context<P, D>, plan: &Plan) -> Result<()> {
    let live = plan.entries().iter().filter_map(Change::live);
    let leftovers =
        Vec::from_iter(live.filter(|it| is_restored(cx.owner(), it) && !it.is_protected()));
    if leftovers.is_empty() {
        return Ok(());
    }
    let named = some_of(leftovers.iter().map(|it| it.key().to_string()), leftovers.len());
    let message = format!(
        "not desired, but restored or copied, and so never pruned: {named}; delete what is not needed"
    );
    cx.set_condition("Leftovers", true, "NotProvablyOurs", &message)
}

pub(super) fn preview<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    name: &str,
    plan: Plan,
    provisional: bool,
) {
    let mut preview = empty_preview(cx.pass().parent().key(), name);
    (preview.plan, preview.provisional) = (plan, provisional);
    cx.pass().previewed(preview);
}

/// Has the runtime hand each child to its step's delete hook.
pub(super) async fn delete<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    callbacks: &Callbacks<P, D>,
    children: Vec<Object>,
) -> Result<()> {
    let delete = |child: Object| async move {
        let step = cx.graph().step_of(&child);
        match step {
            Some(index) => callbacks.steps[index].kind.delete(&cx.for_step(step), &child).await,
            None => cx.delete(&child).await,
        }
    };
    let wait_for = |child: &Object| {
        let is_awaited = is_awaited(child) && !cx.published().is_claimed(child.key());
        is_awaited.then(|| still_there(child.key()))
    };
    let errors = delete_in_order(&cx.convergence(|_| true), children, delete, wait_for).await;
    Error::join(errors).map_or(Ok(()), Err)
}

pub(super) fn still_there(child: &ObjectKey) -> Error {
    Error::wait(format!("{child} is still being deleted"))
}
