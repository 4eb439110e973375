//! Makes fields ours in `managedFields`, so that our next apply removes those that it leaves out.

use serde_json::{Value, json};

use crate::{
    Desired, Object,
    fields::{entries, has_children, holds, is_applied_by, subresource, unite},
    leftover, names,
    object::as_map,
};

/// Who else holds fields that came from a manifest. `before-first-apply` is the server's name for
/// whatever an object had before fields were tracked.
pub const MANIFEST_MANAGERS: &[&str] = &[
    "Terraform",
    "argocd-application-controller",
    "argocd-controller",
    "before-first-apply",
    "helm",
    "helm-controller",
    "kapp",
    "kubectl",
    "kustomize-controller",
];

fn is_other(entry: &Value, manager: &str) -> bool {
    subresource(entry).is_empty() && !is_applied_by(entry, manager, "")
}

fn is_named(entry: &Value, names: &[&str]) -> bool {
    names.iter().any(|name| entry["manager"] == *name)
}

/// Whether one of the `former` managers, other than `manager`'s applies, holds fields of `live`.
pub fn has_manager(live: &Object, manager: &str, former: &[&str]) -> bool {
    entries(live).iter().any(|entry| is_other(entry, manager) && is_named(entry, former))
}

/// The managers that hold a set's label without having applied it as `manager`. A tool that
/// restores a backup becomes the manager of every field in this way.
pub fn restorers<'a>(live: &'a Object, manager: &str) -> Vec<&'a str> {
    let is_restorer = |entry: &&Value| {
        is_other(entry, manager) && holds(entry, &["metadata", "labels", names::SET_MEMBER])
    };
    entries(live).iter().filter(is_restorer).filter_map(|it| it["manager"].as_str()).collect()
}

/// `live` with the `managedFields` that it needs before `desired` is applied, if those differ.
///
/// - Every field of the `former` managers becomes ours.
/// - A member of a set shares none of our fields with a tool that deployed or restored it.
/// - What would undo or contradict the apply becomes ours, and so goes.
pub fn hand_over(live: &Object, desired: &Desired, former: &[&str]) -> Option<Object> {
    let manager = desired.manager();
    if entries(live).is_empty() {
        return None;
    }
    let is_taken = |entry: &Value| {
        is_applied_by(entry, manager, "") || (is_other(entry, manager) && is_named(entry, former))
    };
    let (mut taken, mut others): (Vec<_>, Vec<_>) =
        entries(live).iter().cloned().partition(is_taken);
    taken.sort_by_key(|entry| !is_applied_by(entry, manager, ""));
    let blank = json!({"apiVersion": live.api_version(), "fieldsType": "FieldsV1", "fieldsV1": {}});
    let mut ours = taken.first().cloned().unwrap_or(blank);
    (ours["manager"], ours["operation"]) = (manager.into(), "Apply".into());
    // Paths mean something only in the API version that they were written in.
    let version = ours["apiVersion"].clone();
    for entry in taken.iter().filter(|entry| entry["apiVersion"] == version) {
        unite(&mut ours["fieldsV1"], &entry["fieldsV1"]);
    }

    // The server stores `stringData` under `data`, and records only the former.
    if live.key().is_secret()
        && let Some(keys) = as_map(&mut ours["fieldsV1"]).remove("f:stringData")
    {
        unite(&mut ours["fieldsV1"], &json!({"f:data": keys}));
    }

    let leftovers = leftover::fields(live, desired.object(), &ours, &others);
    let tools = match live.label(names::SET_MEMBER) {
        Some(_) => [MANIFEST_MANAGERS, &restorers(live, manager)].concat(),
        None => Vec::new(),
    };
    // The label stays shared, so that a restorer is still known as one.
    let mut exclusive = ours["fieldsV1"].clone();
    subtract(
        &mut exclusive,
        &json!({"f:metadata": {"f:labels": {format!("f:{}", names::SET_MEMBER): {}}}}),
    );
    for entry in others.iter_mut().filter(|entry| entry["apiVersion"] == version) {
        if is_named(entry, &tools) {
            subtract(&mut entry["fieldsV1"], &exclusive);
        }
        subtract(&mut entry["fieldsV1"], &leftovers);
    }
    unite(&mut ours["fieldsV1"], &leftovers);

    others.push(ours);
    others.retain(|entry| has_children(&entry["fieldsV1"]));
    if entries(live).iter().all(|it| !has_children(&it["fieldsV1"]) || others.contains(it))
        && others.iter().all(|it| entries(live).contains(it))
    {
        return None;
    }
    let mut handed = live.clone();
    handed.metadata_mut().insert("managedFields".into(), others.into());
    Some(handed)
}

/// Takes the fields of `these` out of `from`.
fn subtract(from: &mut Value, these: &Value) {
    as_map(from).retain(|name, below| match these.get(name) {
        None => true,
        Some(removed) if !has_children(below) => {
            has_children(removed) && removed.get(".").is_none()
        }
        Some(removed) => {
            subtract(below, removed);
            has_children(below)
        }
    });
}
