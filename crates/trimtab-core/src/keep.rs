//! Why an object that is ours and not desired stays all the same.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::{
    Action, Change, Desired, Object, ObjectKey, Owner, Plan,
    change::cancel_delete,
    fields::{Segment, applied_entry, covers},
    loss::claim_ordinal,
    names,
    object::{contains, is_container, items, pod_spec_path, replicas},
    owner::owner_label,
    text::printable,
};

/// The annotations or labels with which other tools are told not to delete an object. Each holds
/// one of these values, alone or in a comma-separated list.
const KEEP_MARKS: &[(&str, &[&str])] = &[
    (
        "argocd.argoproj.io/sync-options",
        &["Prune=false", "Prune=confirm", "Delete=false", "Delete=confirm"],
    ),
    ("cli-utils.sigs.k8s.io/on-remove", &["keep"]),
    ("client.lifecycle.config.k8s.io/deletion", &["detach"]),
    ("helm.sh/resource-policy", &["keep"]),
    ("kapp.k14s.io/delete-strategy", &["orphan"]),
    ("kustomize.toolkit.fluxcd.io/prune", &["disabled"]),
];

/// What forbids this owner to delete `object`, live or desired, in words that follow "it is".
///
/// Other tools' marks count for a set alone. Operators put them on their children to keep
/// those tools away, and still mean to delete the children themselves.
pub fn protection(owner: &Owner, object: &Object) -> Option<String> {
    if object.is_protected() {
        return Some("protected by its annotation".into());
    }
    if !owner.is_set() || object.annotation(names::PRUNE) == Some("true") {
        return None;
    }
    KEEP_MARKS.iter().find_map(|(name, values)| {
        let given = [object.annotation(name), object.label(name)].into_iter().flatten();
        let mut given = given.flat_map(|text| text.split(',')).map(str::trim);
        let value = given.find(|it| values.iter().any(|value| value.eq_ignore_ascii_case(it)))?;
        Some(format!("protected by {name}: {value}"))
    })
}

/// The reference of a controller that has claimed `live` since this owner applied it.
pub fn foreign_controller<'a>(owner: &Owner, live: &'a Object) -> Option<&'a Value> {
    let references = items(&live.metadata()["ownerReferences"]);
    let controller = references.iter().find(|it| it["controller"] == true)?;
    let path = [
        Segment::Field("metadata"),
        Segment::Field("ownerReferences"),
        Segment::Item(0, controller),
    ];
    let is_ours = owner_label(owner).1.iter().any(|id| controller["uid"] == *id)
        || applied_entry(live, owner.manager()).is_some_and(|entry| covers(entry, &path));
    (!is_ours).then_some(controller)
}

/// Takes back each delete of an object that is protected, that another controller has claimed,
/// or that one which stays needs: in the plan, or among `others`.
pub fn cancel_unsafe_deletes(owner: &Owner, plan: &mut Plan, others: &[Object]) {
    // What is spared stays, which can be a reason to spare more.
    while plan.has(Action::Delete) {
        let going = plan.with(Action::Delete).filter_map(|it| it.live()?.uid());
        let going: HashSet<_> = going.collect();
        let staying = plan.entries().iter().filter(|it| it.action() != Action::Delete);
        let staying = Staying::new(staying, others);
        let reason = |change: &Change| {
            let live = change.live().filter(|_| change.action() == Action::Delete)?;
            let controller = foreign_controller(owner, live);
            let controller =
                controller.filter(|it| !it["uid"].as_str().is_some_and(|it| going.contains(it)));
            let destroys =
                || Some(format!("deleting it would destroy {}", staying.destroyed_with(live)?));
            let is_storage = live.key().kind.starts_with("PersistentVolume");
            let user =
                || staying.objects.iter().take_while(|_| is_storage).find(|it| uses(it, live));
            (protection(owner, live).or(controller.map(controlled_by)).or_else(destroys))
                .or_else(|| Some(format!("in use by {}", user()?.key())))
        };
        let reasons: Vec<_> = plan.entries().iter().map(reason).collect();
        if reasons.iter().all(Option::is_none) {
            return;
        }
        for (change, reason) in plan.entries_mut().iter_mut().zip(reasons) {
            reason.into_iter().for_each(|reason| cancel_delete(change, reason));
        }
    }
}

/// Names the controller of an owner reference, in words that follow "it is".
pub fn controlled_by(reference: &Value) -> String {
    let text = |field: &str| printable(reference[field].as_str().unwrap_or_default());
    format!("controlled by {} {}", text("kind"), text("name"))
}

/// Whether `user` holds on to a claim or a volume. Deleted, that would linger until its user goes,
/// and take its data along only then.
pub(crate) fn uses(user: &Object, used: &Object) -> bool {
    let (key, spec) = (used.key(), &user.value()["spec"]);
    match key.group_kind() {
        ("", "PersistentVolume") => {
            let claim = &used.value()["spec"]["claimRef"];
            user.key().group_kind() == ("", "PersistentVolumeClaim")
                && claim["name"] == user.key().name
                && claim["namespace"].as_str() == user.key().namespace.as_deref()
        }
        ("", "PersistentVolumeClaim")
            if user.key().namespace == key.namespace && replicas(user) > 0 =>
        {
            let pod = pod_spec_path(user.key()).unwrap_or_default().iter();
            let volumes = items(&pod.fold(user.value(), |at, field| &at[field])["volumes"]);
            let start = spec["ordinals"]["start"].as_i64().unwrap_or(0);
            volumes.iter().any(|it| it["persistentVolumeClaim"]["claimName"] == key.name)
                || claim_ordinal(user, key)
                    .is_some_and(|it| it >= start && it - start < replicas(user))
        }
        _ => false,
    }
}

/// The objects that must outlast a deletion.
struct Staying<'a> {
    /// As each will be.
    objects: Vec<&'a Object>,
    by_owner_uid: HashMap<&'a str, &'a ObjectKey>,
}

impl<'a> Staying<'a> {
    fn new(changes: impl Iterator<Item = &'a Change>, others: &'a [Object]) -> Self {
        let planned = changes.filter_map(|change| {
            let next = change.outcome().or(change.desired().map(Desired::object));
            Some((next.or(change.live())?, change.live()))
        });
        let others = others.iter().filter(|it| !it.is_terminating()).map(|it| (it, Some(it)));
        let mut staying = Self { objects: Vec::new(), by_owner_uid: HashMap::new() };
        for (next, live) in planned.chain(others) {
            let owners = live.map_or(&[][..], |live| items(&live.metadata()["ownerReferences"]));
            for uid in owners.iter().filter_map(|owner| owner["uid"].as_str()) {
                staying.by_owner_uid.entry(uid).or_insert(next.key());
            }
            staying.objects.push(next);
        }
        staying
    }

    fn destroyed_with(&self, live: &Object) -> Option<&'a ObjectKey> {
        let inside = if is_container(live.key()) { self.objects.as_slice() } else { &[] };
        let held = inside.iter().map(|it| it.key()).find(|key| contains(live, key));
        held.or_else(|| self.by_owner_uid.get(live.uid()?).copied())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn map(name: &str, mut metadata: Value) -> Object {
        (metadata["name"], metadata["uid"]) = (name.into(), name.into());
        Object::new(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})).unwrap()
    }

    #[test]
    fn a_set_honours_the_marks_of_other_tools_and_a_parent_only_ours() {
        let (set, parent) = (Owner::set("us", "a"), Owner::parent("us", &map("p", json!({}))));
        let argo = "argocd.argoproj.io/sync-options";
        #[rustfmt::skip]
        let cases = [
            (json!({"annotations": {names::PRUNE: "False"}}), true, true),
            (json!({"annotations": {argo: "Validate=false, Prune=false"}}), true, false),
            (json!({"annotations": {argo: "PruneLast=true"}}), false, false),
            (json!({"annotations": {"helm.sh/resource-policy": "keep"}}), true, false),
            (json!({"annotations": {"helm.sh/resource-policy": "keep", names::PRUNE: "true"}}), false, false),
            (json!({"labels": {"kustomize.toolkit.fluxcd.io/prune": "disabled"}}), true, false),
        ];
        for (metadata, by_set, by_parent) in cases {
            let live = map("x", metadata.clone());
            let kept = [&set, &parent].map(|owner| protection(owner, &live).is_some());
            assert_eq!(kept, [by_set, by_parent], "{metadata}");
        }
    }

    #[test]
    fn an_owner_stays_with_its_protected_dependent_and_a_dependent_goes_with_its_owner() {
        let owned_by = |owner: &str| json!([{"kind": "ConfigMap", "name": owner, "uid": owner, "controller": true}]);
        let objects = [
            map("a", json!({})),
            map(
                "kept",
                json!({"ownerReferences": owned_by("a"), "annotations": {names::PRUNE: "false"}}),
            ),
            map("sibling", json!({"ownerReferences": owned_by("a")})),
            map("b", json!({})),
            map("dependent", json!({"ownerReferences": owned_by("b")})),
        ];
        let mut plan = objects.into_iter().map(Change::delete).collect();
        cancel_unsafe_deletes(&Owner::set("us", "id"), &mut plan, &[]);
        assert_eq!(plan.summary(), "delete ConfigMap b, delete ConfigMap dependent");
    }
}
