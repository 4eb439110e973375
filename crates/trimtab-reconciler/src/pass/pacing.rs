//! Holds back what a paced rollout does not allow yet. The controller decides what that is.

use trimtab_controller::{
    Result,
    internal::{PassExt, Pending},
};
use trimtab_core::{
    Action, Change, Impact, ObjectKey, Plan,
    internal::{changes::external, impact::applied_part},
};

use crate::{Context, Parent, external::inventory::Record};

pub(super) fn holds_back<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    change: &Change,
) -> bool {
    let is_held = cx.pass().holds_back(|| Pending::change(change));
    cx.notes().is_held_back |= is_held;
    is_held
}

/// Skips the changes that have to wait, and returns the children that are therefore not created.
///
/// If someone has changed or deleted such a child since it was first held back, its change becomes an apply
/// of what it had then. That repairs it, and restarts nothing for the new build.
pub(super) async fn hold_back<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    plan: &mut Plan,
) -> Result<Vec<ObjectKey>> {
    let mut uncreated = Vec::new();
    if !cx.pass().is_paced() {
        return Ok(uncreated);
    }
    for change in plan.entries_mut().iter_mut().filter(|it| it.desired().is_some()) {
        let key = change.key().clone();
        let earlier = cx.memory().applied.lock().get(&key).cloned();
        if let Some(earlier) = earlier.filter(|_| change.action() == Action::Create) {
            let update =
                || Pending::operation(cx.step_name(), &format!("update {key}"), Impact::Restart);
            cx.notes().is_held_back |= cx.pass().holds_back(|| Some(update()));
            cx.replan(change, earlier, cx.policy()).await?;
            continue;
        }
        if !holds_back(cx, change) {
            cx.memory().applied.lock().remove(&key);
            continue;
        }
        change.skip();
        uncreated.extend(change.live().is_none().then(|| key.clone()));
        let now = change.live().and_then(|live| applied_part(live, cx.owner().manager()));
        let Some(now) = now else { continue };
        let first = cx.memory().applied.lock().entry(key).or_insert_with(|| now.clone()).clone();
        if first != now {
            cx.replan(change, first, cx.policy()).await?;
        }
    }
    Ok(uncreated)
}

/// Pruning waits whole, since a child that is held back may still use what is no longer desired.
pub(super) fn holds_back_pruning<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    plan: &Plan,
    things: &[(Option<usize>, Record)],
) -> bool {
    for change in plan.changed() {
        holds_back(cx, change);
    }
    for (_, thing) in things {
        let (before, after) = Default::default();
        holds_back(cx, &external(thing.identity(), Action::Delete, before, after));
    }
    cx.pass().has_held_back()
}

pub(super) fn forget_unless_paced<P: Parent, D: Send + 'static>(cx: &Context<P, D>) {
    if !cx.pass().is_paced() {
        *cx.memory().applied.lock() = Default::default();
    }
}
