//! Changes that are refused because they would destroy something that is meant to stay.

use crate::{
    Action, Change, Loss, Object, Owner, Plan,
    keep::{controlled_by, foreign_controller, protection, uses},
    object::contains,
};

/// Why `owner` must not carry out a replacement, and the remedy. `others` are its live objects.
/// They matter only if the object is a Namespace or a CRD, or the change destroys [`Loss::Data`].
pub fn replacement_obstacle(owner: &Owner, change: &Change, others: &[Object]) -> Option<String> {
    let (desired, live) = (change.desired()?.object(), change.live()?);
    Some(if let Some(protection) = protection(owner, live).or_else(|| protection(owner, desired)) {
        format!("it is {protection}; undo that change, or first apply it without the mark")
    } else if let Some(controller) = foreign_controller(owner, live) {
        format!("it is {}; undo that change", controlled_by(controller))
    } else if change.adopts() {
        "it is not adopted yet; first apply it without that change".into()
    } else if change.destroys().contains(&Loss::Claims) {
        "its successor has fewer Pods, and would delete the claims of the others; \
         give it the same spec.replicas, and scale it down later"
            .into()
    } else if let Some(user) = others.iter().find(|it| uses(it, live)).map(Object::key) {
        format!(
            "it is in use by {user}; undo that change, or first scale that to zero or remove it"
        )
    } else {
        let key = others.iter().map(Object::key).find(|key| contains(live, key))?;
        format!("that would destroy {key}; undo that change, or prune both first")
    })
}

/// Why the updates in `plan` would harm its other objects, each with the remedy.
pub fn plan_hazards(plan: &Plan) -> impl Iterator<Item = String> + use<> {
    unserved_objects(plan).into_iter().chain(claims_lost_by_scaling(plan))
}

/// A CRD that stops serving every version, while objects of its kind are still to be deleted.
fn unserved_objects(plan: &Plan) -> Option<String> {
    let serves_nothing = |object: &&Object| {
        let versions = object.value()["spec"]["versions"].as_array();
        versions.is_some_and(|versions| versions.iter().all(|it| it["served"] == false))
    };
    plan.to_apply().map(|it| it.object()).filter(serves_nothing).find_map(|crd| {
        let member = plan.entries().iter().map(Change::key).find(|key| contains(crd, key))?;
        Some(format!(
            "{} would serve no version, so that {member} could never be deleted; prune that first",
            crd.key()
        ))
    })
}

/// A StatefulSet that is scaled down, and so deletes a claim that the plan keeps.
fn claims_lost_by_scaling(plan: &Plan) -> Option<String> {
    plan.with(Action::Update).find_map(|change| {
        let pods = change.scale_down()?;
        let kept = plan.entries().iter().filter(|it| it.action() != Action::Delete);
        let claim = kept.map(Change::key).find(|key| pods.includes(key))?;
        Some(format!(
            "scaling {} down would destroy {claim}, which is to stay; prune that too, or set whenScaled: Retain",
            change.key()
        ))
    })
}
