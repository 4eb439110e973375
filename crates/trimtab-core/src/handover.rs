//! Makes fields ours in `managedFields`, so that our next apply removes those that it leaves out.

use serde_json::{Value, json};

use crate::{
    Desired, Object,
    fields::{entries, has_children, is_applied_by, unite},
    leftover,
    managers::{MANIFEST_MANAGERS, MARKS, is_named, is_other, restorers},
    names,
    object::as_map,
};

/// `live` with the `managedFields` that it needs before `desired` is applied, if those differ.
///
/// - Every field of the `former` managers becomes ours.
/// - None of our fields is shared with a tool that restored it, nor, for a member of a set, with
///   one that deployed it.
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
    let mut tools = restorers(live, manager);
    if live.label(names::SET_MEMBER).is_some() {
        tools.extend(MANIFEST_MANAGERS);
    }
    // The labels stay shared, so that a restorer is still known as one.
    let marks: Value = MARKS.iter().map(|label| (format!("f:{label}"), json!({}))).collect();
    let mut exclusive = ours["fieldsV1"].clone();
    subtract(&mut exclusive, &json!({"f:metadata": {"f:labels": marks}}));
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
