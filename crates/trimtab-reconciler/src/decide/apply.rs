//! What must be made sure of the parent before its children are written.

use trimtab_core::{
    Change, Desired, Lifetime, Owner, Plan,
    internal::ownership::{can_reference, former_reference, is_orphaned},
};
use trimtab_runtime::Policy;

/// Whether the plan has a child that goes with the parent, out of the garbage collector's reach.
pub(crate) fn needs_finalizer(owner: &Owner, policy: &Policy, plan: &Plan) -> bool {
    let mut children = plan.entries().iter().filter_map(Change::desired);
    let is_out_of_reach = |child: &Desired| {
        !can_reference(owner, child.key()) || former_reference(owner, child.object()).is_some()
    };
    policy.lifetime != Lifetime::Kept && children.any(is_out_of_reach)
}

/// Whether the server, and not only the cache, must confirm the parent. A replacement cannot be
/// undone. And the garbage collector strips owner references when the parent is orphaned, and we
/// may hear of the child first: putting the reference back would get the child deleted.
pub(crate) fn needs_fresh_parent(owner: &Owner, policy: &Policy, plan: &Plan) -> bool {
    plan.changed().filter_map(Change::live).any(|live| policy.replace || is_orphaned(owner, live))
}
