//! Empty values of built-in kinds that the cluster fills in, such as a claim's `volumeName: ""`.
//!
//! Applying one again would take the cluster's value away. The stamp covers the object as it was
//! written, and only the body of the apply is adjusted.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use crate::{
    Object,
    fields::{Segment, covers, entries, holds_alone, is_applied_by},
    names,
    object::{items, pairs},
    proof::{is_all_empty, is_go_map},
};

/// Whose values take the place of our empty ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum YieldTo {
    /// Kubernetes' own components. What anyone else sets is drift, and is repaired.
    ControlPlane,
    /// Any other manager, because the server has said that its value cannot change.
    Anyone,
}

/// `desired` with its filled-in empty values left out or carried over, if it has any.
pub(crate) fn adjust(
    desired: &Object,
    live: Option<&Object>,
    manager: &str,
    yield_to: YieldTo,
) -> Option<Object> {
    if !desired.key().is_built_in() {
        return None;
    }
    let mut search = Search {
        manager,
        yield_to,
        entries: live.map_or(&[], entries),
        is_pod: desired.key().group_kind() == ("", "Pod"),
        // The stamp leaves a Secret's data out.
        was_applied: !desired.key().is_secret()
            && live
                .is_some_and(|it| it.annotation(names::STAMP) == desired.annotation(names::STAMP)),
        path: Vec::new(),
        edits: Vec::new(),
    };
    search.visit(desired.value(), live.map_or(&Value::Null, Object::value));
    // A claim that no longer names its volume asks for any, and so for the one that it has.
    if let Some(live) = live.filter(|it| it.key().group_kind() == ("", "PersistentVolumeClaim"))
        && let (wanted, bound) =
            (&desired.value()["spec"]["volumeName"], &live.value()["spec"]["volumeName"])
        && is_all_empty(wanted)
        && !is_all_empty(bound)
        && holds_alone(live, manager, &["spec".into(), "volumeName".into()])
    {
        search
            .edits
            .push((vec![Segment::Field("spec"), Segment::Field("volumeName")], Some(bound)));
    }

    let mut adjusted = (!search.edits.is_empty()).then(|| desired.clone())?;
    for (path, value) in search.edits {
        let Some((Segment::Field(field), parents)) = path.split_last() else { continue };
        let parent = parents.iter().try_fold(adjusted.value_mut(), |at, segment| match segment {
            Segment::Field(name) => at.get_mut(name),
            Segment::Item(index, _) => at.get_mut(index),
        });
        match (parent.and_then(Value::as_object_mut), value) {
            (Some(map), Some(value)) => map.insert((*field).to_owned(), value.clone()),
            (Some(map), None) => map.remove(*field),
            (None, _) => None,
        };
    }
    Some(adjusted)
}

/// Whether `desired` has an empty value that another manager could have filled in.
pub(crate) fn may_be_filled(desired: &Object) -> bool {
    fn has_empty(value: &Value) -> bool {
        is_all_empty(value) || pairs(value).map(|(_, it)| it).chain(items(value)).any(has_empty)
    }
    // A claim's `volumeName` is filled in even where it is left out.
    desired.key().kind == "PersistentVolumeClaim" || has_empty(desired.value())
}

/// Walks a desired object beside its live form, and collects the edits.
struct Search<'a> {
    manager: &'a str,
    yield_to: YieldTo,
    entries: &'a [Value],
    is_pod: bool,
    /// Whether our last apply had the same stamp, so the desired object is unchanged since.
    was_applied: bool,
    path: Vec<Segment<'a>>,
    /// The fields to leave out, or to give a live value.
    edits: Vec<(Vec<Segment<'a>>, Option<&'a Value>)>,
}

impl<'a> Search<'a> {
    fn visit(&mut self, desired: &'a Value, live: &'a Value) {
        // Nothing fills in a definition's schema, which is most of its size.
        for (field, value) in pairs(desired).filter(|(field, _)| *field != "openAPIV3Schema") {
            self.path.push(Segment::Field(field));
            // Most fields are text, which needs no look at the live object.
            if value.as_str().is_none_or(str::is_empty) || self.is_placeholder(value) {
                let live = &live[field];
                match self.edit(value, live) {
                    Some(edit) => self.edits.push((self.path.clone(), edit)),
                    None => self.visit(value, live),
                }
            }
            self.path.pop();
        }
        for (index, item) in items(desired).iter().enumerate() {
            let stored = match item.get("name") {
                Some(name) if live[index]["name"] != *name => {
                    items(live).iter().find(|it| it["name"] == *name).unwrap_or(&Value::Null)
                }
                _ => &live[index],
            };
            self.path.push(Segment::Item(index, stored));
            self.visit(item, stored);
            self.path.pop();
        }
    }

    /// What to send in place of the field at `self.path`, if that is not `desired`.
    fn edit(&self, desired: &Value, live: &'a Value) -> Option<Option<&'a Value>> {
        let is_placeholder = self.is_placeholder(desired);
        let was_filled = is_all_empty(desired) && !is_all_empty(live);
        if !is_placeholder && !was_filled {
            return None;
        }
        let holders = self.entries.iter().filter(|entry| covers(entry, &self.path));
        let (ours, others): (Vec<_>, Vec<_>) =
            holders.partition(|entry| is_applied_by(entry, self.manager, ""));
        if self.was_applied && !ours.is_empty() && others.is_empty() {
            // Nobody has edited it, so the live value is what the server made of ours.
            let is_filled = !live.is_null() && !desired.is_object() && !desired.is_boolean();
            return (is_filled && live != desired).then_some(Some(live));
        }
        let is_filled_by = |entry: &&Value| match (self.yield_to, self.path.as_slice()) {
            _ if entry["manager"].as_str().is_some_and(is_control_plane) => true,
            (YieldTo::Anyone, [.., Segment::Field(map), _]) => !is_go_map(map),
            _ => false,
        };
        // A map is left out only if it is atomic. Otherwise each of its fields is judged alone.
        let inside = [self.path.as_slice(), &[Segment::Field("")]].concat();
        let is_whole = |entry: &&Value| !desired.is_object() || covers(entry, &inside);
        let yields = is_unset(desired)
            && ours.is_empty()
            && others.iter().any(|entry| is_filled_by(entry) && is_whole(entry));
        // Dropping a placeholder that we applied before would be a write for nothing.
        let is_applied = self.was_applied && !ours.is_empty();
        ((is_placeholder && !is_applied) || yields).then_some(None)
    }

    /// Whether the value is better not sent at all.
    fn is_placeholder(&self, desired: &Value) -> bool {
        match self.path.as_slice() {
            // Old project templates have a lone line break here, which is no certificate.
            [_, .., Segment::Field(map), Segment::Field("caBundle")] if is_go_map(map) => false,
            [Segment::Field("spec" | "webhooks"), .., Segment::Field("caBundle")] => {
                let decoded = desired.as_str().and_then(|text| STANDARD.decode(text).ok());
                decoded.is_some_and(|bytes| bytes.trim_ascii().is_empty())
            }
            // Admission and the scheduler fill these in without becoming their managers.
            [Segment::Field("spec"), Segment::Field(_)] if self.is_pod => {
                desired == "" || desired.as_array().is_some_and(Vec::is_empty)
            }
            _ => false,
        }
    }
}

/// A zero or a `false` is a choice, as is `replicas: 0` against an autoscaler.
fn is_unset(empty: &Value) -> bool {
    match empty {
        Value::Object(map) => map.values().all(is_unset),
        other => !other.is_number() && !other.is_boolean(),
    }
}

/// A manager is named after its program, and k3s and MicroK8s run every component in one.
fn is_control_plane(manager: &str) -> bool {
    matches!(manager, "kube-apiserver" | "kube-scheduler" | "kubelet" | "k3s" | "kubelite")
        || manager.ends_with("-controller-manager")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(kind: &str, stamp: &str, spec: &Value, holder: &str) -> Object {
        let fields: Value = pairs(spec).map(|(name, _)| (format!("f:{name}"), json!({}))).collect();
        let operation = if holder == "us" { "Apply" } else { "Update" };
        let entry =
            json!({"manager": holder, "operation": operation, "fieldsV1": {"f:spec": fields}});
        let metadata =
            json!({"name": "x", "annotations": {names::STAMP: stamp}, "managedFields": [entry]});
        Object::new(json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec}))
            .unwrap()
    }

    #[test]
    fn an_empty_value_yields_to_the_cluster_and_to_nobody_else() {
        use YieldTo::{Anyone, ControlPlane};
        let cluster = "kube-controller-manager";
        let (empty, filled, none) = (json!({"a": ""}), json!({"a": "x"}), json!({}));
        let (zero, three) = (json!({"a": 0}), json!({"a": 3}));
        let (dummy, real) = (json!({"caBundle": "Cg=="}), json!({"caBundle": "eA=="}));
        #[rustfmt::skip]
        let cases = [
            ("filled by the cluster", "Thing", &empty, &filled, cluster, "same", ControlPlane, &none),
            ("a struct of empty values", "Thing", &json!({"a": {"b": ""}}), &json!({"a": {"b": "x"}}), cluster, "same", ControlPlane, &none),
            ("edited by a person", "Thing", &empty, &filled, "kubectl-edit", "same", ControlPlane, &empty),
            ("the same, and immutable", "Thing", &empty, &filled, "kubectl-edit", "same", Anyone, &none),
            ("defaulted in our apply", "Thing", &empty, &filled, "us", "same", ControlPlane, &filled),
            ("emptied by us", "Thing", &empty, &filled, "us", "older", Anyone, &empty),
            ("a zero", "Thing", &zero, &three, cluster, "same", Anyone, &zero),
            ("a dummy bundle, injected since", "Thing", &dummy, &real, "injector", "same", ControlPlane, &none),
            ("a dummy bundle that we applied", "Thing", &dummy, &dummy, "us", "same", ControlPlane, &dummy),
            ("a real bundle", "Thing", &real, &dummy, cluster, "older", ControlPlane, &real),
            ("a Pod's field", "Pod", &empty, &none, "us", "older", ControlPlane, &none),
        ];
        for (case, kind, desired, live, holder, stamp, yield_to, expected) in cases {
            let (desired, live) =
                (object(kind, "same", desired, ""), object(kind, stamp, live, holder));
            let sent = adjust(&desired, Some(&live), "us", yield_to).unwrap_or(desired);
            assert_eq!(sent.value()["spec"], *expected, "{case}");
        }
    }
}
