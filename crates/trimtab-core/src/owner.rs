use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    Object, ObjectKey,
    fields::{applied_entry, applied_owner_uids, entries, holds},
    hash::Digest,
    managers::label_applier,
    names,
    object::items,
    text::printable,
};

/// Whose objects these are: a parent's or a named set's.
///
/// An object is the owner's when the Apply entry of the owner's field manager holds a mark that
/// names the owner. Marks get copied, so a mark alone proves nothing.
#[derive(Clone, Debug)]
pub struct Owner {
    manager: Arc<str>,
    /// What the owner's label may say. A parent has its uid, then the id of its kept children.
    ids: Arc<[String]>,
    parent: Option<Arc<(ObjectKey, String)>>,
    /// The parent's address, without an id.
    identity: Option<Arc<str>>,
    is_terminating: bool,
}

/// Whether a child goes with its parent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lifetime {
    /// It is deleted with its parent.
    #[default]
    Bound,
    /// It stays, and a parent re-created under the same name takes it back.
    Kept,
}

/// Who a live object belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Claim {
    /// Provably this owner.
    Ours,
    /// Nobody, so it can be adopted.
    Nobody,
    /// An earlier parent of this name. The garbage collector is about to delete it.
    Predecessor,
    /// The same parent, but through this other field manager.
    Manager(String),
    /// Someone else, described for a message.
    Other(String),
}

impl Owner {
    /// The stored object `parent`, whose children `manager` applies.
    pub fn parent(manager: &str, parent: &Object) -> Self {
        let key = parent.key();
        let name = json!([key.group, key.kind, key.namespace, key.name]);
        let ids = [
            parent.uid().unwrap_or_default().to_owned(),
            format!("kept-{}", Digest::of(&name).hex()),
        ];
        Self {
            manager: manager.into(),
            ids: ids.into(),
            parent: Some((key.clone(), parent.api_version().to_owned()).into()),
            identity: Some(address(key, "").into()),
            is_terminating: parent.is_terminating(),
        }
    }

    /// The ApplySet with this id, whose members `manager` applies.
    pub fn set(manager: &str, id: &str) -> Self {
        Self {
            manager: manager.into(),
            ids: [id.to_owned()].into(),
            parent: None,
            identity: None,
            is_terminating: false,
        }
    }

    /// The field manager.
    pub fn manager(&self) -> &str {
        &self.manager
    }

    pub(crate) fn is_set(&self) -> bool {
        self.parent.is_none()
    }

    /// Puts the owner's marks on a desired object, whose namespace must be final. Where it is to
    /// have a reference to the parent and brings its own, that one stays as it is written.
    pub fn mark(&self, object: &mut Object, lifetime: Lifetime) {
        let Some((parent, api_version)) = self.parent.as_deref() else {
            return object.set_label(names::SET_MEMBER, &self.ids[0]);
        };
        let id = &self.ids[usize::from(lifetime == Lifetime::Kept)];
        object.set_label(names::OWNER, id);
        object.set_annotation(names::PARENT, &address(parent, id));

        let uid = &self.ids[0];
        let mut owners = items(&object.metadata()["ownerReferences"]).to_vec();
        let is_referenced = lifetime == Lifetime::Bound && can_reference(self, object.key());
        owners.retain(|owner| is_referenced || owner["uid"] != *uid);
        if is_referenced && owners.iter().all(|owner| owner["uid"] != *uid) {
            owners.push(json!({
                "apiVersion": api_version, "kind": parent.kind, "name": parent.name, "uid": uid,
                "controller": true, "blockOwnerDeletion": true,
            }));
        }
        if owners.is_empty() {
            object.metadata_mut().remove("ownerReferences");
        } else {
            object.metadata_mut().insert("ownerReferences".into(), owners.into());
        }
    }

    /// Who `live` belongs to.
    pub fn claim(&self, live: &Object) -> Claim {
        if applied_entry(live, &self.manager).is_some_and(|entry| self.is_marked(entry, live)) {
            return Claim::Ours;
        }
        let is_us = |id: &str| self.ids.iter().any(|ours| ours == id);
        let named = named_parent(live);
        let is_namesake =
            self.parent.as_deref().is_some_and(|(key, _)| named.as_ref() == Some(key));
        let owners = items(&live.metadata()["ownerReferences"]);
        let text = |value: &Value| printable(value.as_str().unwrap_or_default()).into_owned();

        if let Some(controller) = owners.iter().find(|owner| owner["controller"] == true)
            && !is_us(&text(&controller["uid"]))
        {
            return if is_namesake && live.label(names::OWNER) == controller["uid"].as_str() {
                Claim::Predecessor
            } else {
                Claim::Other(format!("{} {}", text(&controller["kind"]), text(&controller["name"])))
            };
        }
        if live.label(names::SET_ID).is_some() {
            return Claim::Other("a set, as its inventory".into());
        }
        if let Some(id) = live.label(names::SET_MEMBER).filter(|id| !is_us(id)) {
            let name = live.annotation(names::SET).unwrap_or(id);
            return Claim::Other(format!("the set {}", printable(name)));
        }
        match live.label(names::OWNER) {
            // Two reconcilers of one parent: the mark is right, but another manager applied it.
            Some(id) if is_us(id) => match rival(live) {
                Some(manager) => Claim::Manager(manager.to_owned()),
                None => Claim::Nobody,
            },
            // A namesake that left no owner reference orphaned the object.
            Some(_) if !is_namesake => {
                Claim::Other(named.map_or("another parent".into(), |parent| parent.to_string()))
            }
            _ => Claim::Nobody,
        }
    }

    /// Any one mark will do, so that a child whose labels were wiped is still repaired.
    fn is_marked(&self, entry: &Value, live: &Object) -> bool {
        let (label, ids) = owner_label(self);
        if holds(entry, &["metadata", "labels", label]) {
            return ids.iter().any(|id| live.label(label) == Some(id));
        }
        let Some((parent, _)) = self.parent.as_deref() else { return false };
        let is_address = |id: &String| live.annotation(names::PARENT) == Some(&address(parent, id));
        applied_owner_uids(entry).any(|uid| uid == ids[0])
            || (holds(entry, &["metadata", "annotations", names::PARENT])
                && ids.iter().any(is_address))
    }
}

/// The label that marks the owner's objects, and the values that it can have.
pub fn owner_label(owner: &Owner) -> (&'static str, &[String]) {
    (if owner.parent.is_some() { names::OWNER } else { names::SET_MEMBER }, &owner.ids)
}

/// The key under which a cache finds `object` for its owner: one of the owner's [`index_keys`].
/// A child's key leaves out the uid, so that a restored parent finds the child too.
pub fn index_key(object: &Object) -> Option<&str> {
    marked_identity(object).or(object.label(names::OWNER)).or(object.label(names::SET_MEMBER))
}

/// The [`index_key`]s of the objects that may be the owner's, or [restored](is_restored).
pub fn index_keys(owner: &Owner) -> impl Iterator<Item = &str> {
    owner.ids.iter().map(String::as_str).chain(owner.identity.as_deref())
}

/// The parent's address without its id, if the child's label and annotation agree on that id.
pub(crate) fn marked_identity(child: &Object) -> Option<&str> {
    let identity = child.annotation(names::PARENT)?.strip_suffix(child.label(names::OWNER)?)?;
    identity.ends_with('/').then_some(identity)
}

/// Whether the marks of `live` name the owner, although nothing proves that it is the owner's, and
/// nobody else controls it. A restored backup leaves objects so, as do `--cascade=orphan` and
/// cleared `managedFields`. So does copying an object, which is why this permits no delete.
pub fn is_restored(owner: &Owner, live: &Object) -> bool {
    let Some(identity) = owner.identity.as_deref() else {
        return live.label(names::SET_MEMBER) == Some(&owner.ids[0])
            && live.annotation(names::SET).is_some()
            && owner.claim(live) == Claim::Nobody;
    };
    let Some(id) = live.label(names::OWNER) else { return false };
    // The garbage collector is about to delete what still refers to an earlier parent. And a
    // delete hook must not take an earlier parent's finished backup Job for its own.
    let is_available =
        owner.ids.iter().any(|ours| ours == id) || !(live.is_owned_by(id) || owner.is_terminating);
    is_available
        && marked_identity(live) == Some(identity)
        && label_applier(live, &owner.manager).is_none_or(|it| it["manager"] == *owner.manager)
        && matches!(owner.claim(live), Claim::Nobody | Claim::Manager(_))
}

/// Whether Kubernetes allows an owner reference from `child`, and so can collect it.
pub fn can_reference(owner: &Owner, child: &ObjectKey) -> bool {
    let reaches =
        |parent: &ObjectKey| parent.namespace.is_none() || parent.namespace == child.namespace;
    owner.parent.as_deref().is_some_and(|(parent, _)| reaches(parent))
}

/// The API version of `object`'s reference to the parent, if that is not the parent's present one.
/// The garbage collector cannot follow a reference in a version that is no longer served.
pub fn former_reference<'a>(owner: &Owner, object: &'a Object) -> Option<&'a str> {
    let (_, current) = owner.parent.as_deref()?;
    let reference =
        items(&object.metadata()["ownerReferences"]).iter().find(|it| it["uid"] == owner.ids[0])?;
    reference["apiVersion"].as_str().filter(|version| version != current)
}

/// The marked `object`, with the [`former_reference`] of `live` if that has one.
pub fn with_former_reference(owner: &Owner, object: &Object, live: &Object) -> Option<Object> {
    let (version, mut object) = (former_reference(owner, live)?, object.clone());
    let references = object.metadata_mut().get_mut("ownerReferences")?.as_array_mut()?;
    references.iter_mut().find(|it| it["uid"] == owner.ids[0])?["apiVersion"] = version.into();
    Some(object)
}

/// Whether `live` is marked to outlive its parent.
pub fn is_kept(owner: &Owner, live: &Object) -> bool {
    owner.ids.get(1).is_some_and(|kept| live.label(names::OWNER) == Some(kept))
}

/// Whether `live` should have an owner reference and has lost it, which is what deleting its
/// parent with `--cascade=orphan` does.
pub fn is_orphaned(owner: &Owner, live: &Object) -> bool {
    can_reference(owner, live.key()) && !is_kept(owner, live) && !live.is_owned_by(&owner.ids[0])
}

/// Whether the owner's field manager holds fields of `live`, which has nobody's mark.
pub fn has_applied_unmarked(owner: &Owner, live: &Object) -> bool {
    live.label(owner_label(owner).0).is_none() && applied_entry(live, &owner.manager).is_some()
}

/// The parent that a child's annotation names. It routes events, and proves nothing.
pub fn named_parent(child: &Object) -> Option<ObjectKey> {
    let parts: Vec<_> = child.annotation(names::PARENT)?.split('/').collect();
    let [group, kind, namespace, name, _] = parts[..] else { return None };
    Some(ObjectKey::new(group, kind, Some(namespace).filter(|it| !it.is_empty()), name))
}

fn rival(live: &Object) -> Option<&str> {
    let applied_mark = |entry: &&Value| {
        entry["operation"] == "Apply" && holds(entry, &["metadata", "labels", names::OWNER])
    };
    entries(live).iter().find(applied_mark)?["manager"].as_str()
}

fn address(parent: &ObjectKey, id: &str) -> String {
    let ObjectKey { group, kind, namespace, name } = parent;
    [group, kind, namespace.as_deref().unwrap_or_default(), name, id].join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parent(name: &str, uid: &str) -> Owner {
        let metadata = json!({"name": name, "namespace": "yard", "uid": uid});
        let kiln = json!({"apiVersion": "example.com/v1", "kind": "Kiln", "metadata": metadata});
        Owner::parent("us", &Object::new(kiln).unwrap())
    }

    fn child(
        owner: &Owner,
        namespace: &str,
        lifetime: Lifetime,
        manager: &str,
        operation: &str,
    ) -> Object {
        let fields =
            json!({"f:metadata": {"f:labels": {format!("f:{}", owner_label(owner).0): {}}}});
        let entry = json!({"manager": manager, "operation": operation, "fieldsV1": fields});
        let metadata = json!({"name": "c", "namespace": namespace, "managedFields": [entry]});
        let mut child =
            Object::new(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))
                .unwrap();
        owner.mark(&mut child, lifetime);
        child
    }

    #[test]
    fn only_our_own_apply_of_our_own_mark_proves_ownership() {
        use Lifetime::{Bound, Kept};
        let (small, reborn, large) =
            (parent("small", "1"), parent("small", "2"), parent("large", "3"));
        let (set, other_set) = (Owner::set("us", "a"), Owner::set("us", "b"));
        let other = |who: &str| Claim::Other(who.into());
        #[rustfmt::skip]
        let cases = [
            ("ours", &small, child(&small, "yard", Bound, "us", "Apply"), Claim::Ours),
            ("a copy", &small, child(&small, "yard", Bound, "mirror", "Update"), Claim::Nobody),
            ("a copy under our name", &small, child(&small, "yard", Bound, "us", "Update"), Claim::Nobody),
            ("another reconciler's", &small, child(&small, "yard", Bound, "them", "Apply"), Claim::Manager("them".into())),
            ("a sibling's", &large, child(&small, "yard", Bound, "us", "Apply"), other("Kiln small")),
            ("a sibling's, kept", &large, child(&small, "yard", Kept, "us", "Apply"), other("Kiln yard/small")),
            ("a namesake's", &reborn, child(&small, "yard", Bound, "us", "Apply"), Claim::Predecessor),
            ("a namesake's orphan", &reborn, child(&small, "far", Bound, "us", "Apply"), Claim::Nobody),
            ("a namesake's, kept", &reborn, child(&small, "yard", Kept, "us", "Apply"), Claim::Ours),
            ("a member", &set, child(&set, "yard", Bound, "us", "Apply"), Claim::Ours),
            ("another set's", &other_set, child(&set, "yard", Bound, "us", "Apply"), other("the set a")),
        ];
        for (case, owner, live, expected) in cases {
            assert_eq!(owner.claim(&live), expected, "{case}");
        }
    }

    #[test]
    fn an_object_is_restored_if_its_marks_name_the_parent_and_nobody_controls_it() {
        use Lifetime::{Bound, Kept};
        let (earlier, now) = (parent("small", "1"), parent("small", "2"));
        let deleted = Owner { is_terminating: true, ..now.clone() };
        let restored = |owner: &Owner, lifetime, manager, operation, references: Value| {
            let mut child = child(owner, "yard", lifetime, manager, operation);
            child.metadata_mut().insert("ownerReferences".into(), references);
            child
        };
        let bare = |owner, lifetime, manager, operation| {
            restored(owner, lifetime, manager, operation, json!([]))
        };
        let referring = |reference| restored(&earlier, Bound, "us", "Apply", json!([reference]));
        let mut label_only = bare(&earlier, Bound, "backup", "Update");
        label_only.metadata_mut().remove("annotations");
        let sibling = parent("large", "3");
        #[rustfmt::skip]
        let cases = [
            ("with managedFields", &now, bare(&earlier, Bound, "us", "Apply"), true),
            ("without them", &now, bare(&earlier, Bound, "backup", "Update"), true),
            ("under the same parent", &now, bare(&now, Bound, "backup", "Update"), true),
            ("kept", &now, bare(&earlier, Kept, "backup", "Update"), true),
            ("kept, by server-side apply", &now, bare(&earlier, Kept, "kubectl", "Apply"), true),
            ("with a reference to the new parent", &now, referring(json!({"uid": "2", "controller": true})), true),
            ("with one to the earlier parent", &now, referring(json!({"uid": "1"})), false),
            ("with another controller", &now, referring(json!({"uid": "9", "controller": true})), false),
            ("another reconciler's", &now, bare(&earlier, Bound, "them", "Apply"), false),
            ("a sibling's", &now, bare(&sibling, Bound, "backup", "Update"), false),
            ("a copied label", &now, label_only, false),
            ("provably ours", &now, bare(&now, Bound, "us", "Apply"), false),
            ("for a parent that is being deleted", &deleted, bare(&earlier, Bound, "us", "Apply"), false),
        ];
        for (case, owner, live, expected) in cases {
            assert_eq!(is_restored(owner, &live), expected, "{case}");
            let is_indexed = index_keys(owner).any(|key| index_key(&live) == Some(key));
            assert!(is_indexed || !expected, "{case}");
        }
    }

    #[test]
    fn the_marks_are_pinned_because_a_change_orphans_every_child() {
        let marks = |lifetime| {
            let mut metadata =
                child(&parent("small", "1"), "yard", lifetime, "", "").metadata().clone();
            metadata.as_object_mut().unwrap().retain(|field, _| {
                !["name", "namespace", "managedFields"].contains(&field.as_str())
            });
            metadata
        };
        let bound = json!({
            "labels": {"trimtab.dev/owner": "1"},
            "annotations": {"trimtab.dev/parent": "example.com/Kiln/yard/small/1"},
            "ownerReferences": [{"apiVersion": "example.com/v1", "kind": "Kiln", "name": "small", "uid": "1", "controller": true, "blockOwnerDeletion": true}],
        });
        assert_eq!(marks(Lifetime::Bound), bound);
        let id = "kept-14b376941917b36bf61f497f96ca5c20";
        let kept = json!({
            "labels": {"trimtab.dev/owner": id},
            "annotations": {"trimtab.dev/parent": format!("example.com/Kiln/yard/small/{id}")},
        });
        assert_eq!(marks(Lifetime::Kept), kept);
    }
}
