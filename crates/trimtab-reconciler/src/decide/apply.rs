//! What must be made sure of the parent before its children are written.

use trimtab_core::{
    Change, Lifetime, Owner, Plan,
    internal::ownership::{can_reference, is_orphaned},
};
use trimtab_runtime::Policy;

/// Whether the plan has a child that goes with the parent, out of the garbage collector's reach.
pub(crate) fn needs_finalizer(owner: &Owner, policy: &Policy, plan: &Plan) -> bool {
    let mut children = plan.entries().iter().filter(|change| change.desired().is_some());
    policy.lifetime != Lifetime::Kept && children.any(|child| !can_reference(owner, child.key()))
}

/// Whether the server, and not only the cache, must confirm the parent. A replacement cannot be
/// undone. And the garbage collector strips owner references when the parent is orphaned, and we
/// may hear of the child first: putting the reference back would get the child deleted.
pub(crate) fn needs_fresh_parent(owner: &Owner, policy: &Policy, plan: &Plan) -> bool {
    plan.changed().filter_map(Change::live).any(|live| policy.replace || is_orphaned(owner, live))
}
