//! Takes over the fields of an object's former managers, such as client-side `kubectl apply`.

use serde_json::{Value, json};

use crate::{
    Object,
    fields::{entries, has_key, is_applied_by, is_member, item_key, subresource},
    object::as_map,
};

fn is_former(entry: &Value, manager: &str, former: &[&str]) -> bool {
    subresource(entry).is_empty()
        && !is_applied_by(entry, manager, "")
        && former.iter().any(|name| entry["manager"] == *name)
}

/// The `managedFields` that give `manager` every field of the `former` managers, so that its next
/// apply removes those that it does not want. `None` where they hold nothing.
pub fn merge_managers(live: &Object, manager: &str, former: &[&str]) -> Option<Vec<Value>> {
    let is_former = |entry: &Value| is_former(entry, manager, former);
    if !entries(live).iter().any(is_former) {
        return None;
    }
    let (old, mut kept): (Vec<_>, Vec<_>) = entries(live).iter().cloned().partition(is_former);
    let mut ours = match kept.iter().position(|entry| is_applied_by(entry, manager, "")) {
        Some(at) => kept.remove(at),
        None => old.first()?.clone(),
    };
    ours["manager"] = manager.into();
    ours["operation"] = "Apply".into();
    // Paths mean something only in the API version that they were written in.
    for entry in &old {
        if entry["apiVersion"] == ours["apiVersion"] {
            unite(&mut ours["fieldsV1"], &entry["fieldsV1"]);
        }
    }
    kept.push(ours);
    Some(kept)
}

fn unite(into: &mut Value, from: &Value) {
    let into = as_map(into);
    for (name, below) in from.as_object().into_iter().flatten() {
        unite(into.entry(name).or_insert(json!({})), below);
    }
}

/// `stored` without the fields that only the `former` managers hold: what an apply by `manager`
/// leaves once it has taken them over, before the server puts defaults back.
pub fn without_fields_of(stored: &Object, manager: &str, former: &[&str]) -> Value {
    let (mut going, mut staying) = (json!({}), json!({}));
    for entry in entries(stored) {
        let side = if is_former(entry, manager, former) { &mut going } else { &mut staying };
        unite(side, &entry["fieldsV1"]);
    }
    let mut value = stored.value().clone();
    subtract(&mut value, &going, &staying);
    value
}

fn subtract(value: &mut Value, going: &Value, staying: &Value) {
    let keep = |name: &str, below: &mut Value| {
        let Some(fields) = going.get(name).and_then(Value::as_object) else { return true };
        let held_whole = fields.is_empty() || fields.contains_key(".");
        subtract(below, &going[name], &staying[name]);
        !held_whole || staying.get(name).is_some()
    };
    match value {
        Value::Object(map) => map.retain(|field, below| keep(&format!("f:{field}"), below)),
        Value::Array(list) => list.retain_mut(|item| {
            let is_item = |name: &&String| {
                item_key(name).is_some_and(|key| has_key(item, &key)) || is_member(name, item)
            };
            let name = going.as_object().and_then(|names| names.keys().find(is_item));
            name.is_none_or(|name| keep(name, item))
        }),
        _ => {}
    }
}
