//! Which children go with a deleted parent, and in which order of steps.

use std::collections::HashSet;

use trimtab_core::{
    Object, ObjectKey, Owner,
    internal::ownership::{can_reference, is_kept, is_orphaned},
};

use crate::graph::{Graph, is_from_delete_hook};

/// Those of the owner's live children that the teardown deletes.
pub(crate) fn to_delete(
    graph: &Graph,
    owner: &Owner,
    is_orphaning: bool,
    mut children: Vec<Object>,
) -> Vec<Object> {
    if leaves_all(owner, is_orphaning, &children) {
        return Vec::new();
    }
    // What the delete hook made is left to the garbage collector: were we to delete it and then
    // fail to remove the finalizer, the hook would make it again.
    children.retain(|child| {
        !(graph.keeps(owner, child)
            || child.is_protected()
            || is_orphaned(owner, child)
            || (is_from_delete_hook(child) && can_reference(owner, child.key())))
    });
    children
}

/// Whether the parent was deleted with `--cascade=orphan`. That finalizer may have come and gone
/// while no operator ran. What it leaves to see is that every child has lost its owner reference.
pub(crate) fn leaves_all(owner: &Owner, is_orphaning: bool, children: &[Object]) -> bool {
    let had_reference = |child: &&Object| {
        can_reference(owner, child.key()) && !is_kept(owner, child) && !is_from_delete_hook(child)
    };
    let mut referenced = children.iter().filter(had_reference).peekable();
    is_orphaning
        || (referenced.peek().is_some() && referenced.all(|child| is_orphaned(owner, child)))
}

/// Whether a deleted child must be gone before the deletes that follow it. Waiting for what the
/// delete hook made would let the next pass make it again.
pub(crate) fn is_awaited(child: &Object) -> bool {
    child.is_terminating() && !is_from_delete_hook(child)
}

pub(crate) enum Next {
    Delete(Vec<Object>),
    /// The things outside the cluster of this step.
    DeleteThings(usize),
    WaitFor(ObjectKey),
    RemoveFinalizers,
}

/// What to do while `left` of [`to_delete`] are there, and the steps `with_things` have things
/// outside the cluster. `handled` went to a delete hook in this pass.
pub(crate) fn next(
    graph: &Graph,
    mut left: Vec<Object>,
    with_things: &[usize],
    handled: &HashSet<ObjectKey>,
) -> Next {
    // A delete hook that succeeds and leaves its child in place has chosen to.
    left.retain(|child| child.is_terminating() || !handled.contains(child.key()));
    let steps_left = left.iter().filter_map(|child| graph.step_of(child));
    let steps_left: HashSet<_> = steps_left.chain(with_things.iter().copied()).collect();
    let is_last = |step: &usize| !steps_left.iter().any(|later| graph.follows(*later, *step));
    let is_due = |child: &&Object| match graph.step_of(child) {
        _ if child.is_terminating() => false,
        Some(step) => is_last(&step),
        None => {
            !is_from_delete_hook(child)
                || (with_things.is_empty() && left.iter().all(is_from_delete_hook))
        }
    };
    let due: Vec<_> = left.iter().filter(is_due).cloned().collect();
    match (with_things.iter().copied().filter(is_last).max(), left.iter().find(|it| is_awaited(it)))
    {
        _ if !due.is_empty() => Next::Delete(due),
        (Some(step), _) => Next::DeleteThings(step),
        (None, Some(child)) => Next::WaitFor(child.key().clone()),
        (None, None) => Next::RemoveFinalizers,
    }
}
