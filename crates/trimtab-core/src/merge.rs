//! Works out what an apply leaves, for when the server cannot be asked: a dry-run cannot follow a
//! change of `managedFields` that was not stored.

use serde_json::{Map, Value, json};

use crate::{
    Desired, Object,
    fields::{entries, has_children, is_applied_by, item_key, item_name, unite},
    object::items,
};

/// `live` after an apply of `desired`, before the server adds its defaults. The shape of lists and
/// maps is read from `managedFields`, so other managers' items may end up in another order.
pub fn merged(live: &Object, desired: &Desired) -> Value {
    let (mut ours, mut theirs) = (json!({}), json!({}));
    for entry in entries(live) {
        let side =
            if is_applied_by(entry, desired.manager(), "") { &mut ours } else { &mut theirs };
        unite(side, &entry["fieldsV1"]);
    }
    // Neither is ever replaced as a whole, whoever holds fields in them.
    unite(&mut theirs, &json!({"f:metadata": {"f:name": {}}}));
    merge(live.value(), desired.object().value(), &ours, &theirs)
}

fn merge(live: &Value, desired: &Value, ours: &Value, theirs: &Value) -> Value {
    let is_granular = has_children(ours) || has_children(theirs);
    let is_unheld = ours.is_null() && theirs.is_null();
    match (live, desired) {
        (Value::Object(stored), Value::Object(wanted))
            if is_granular || is_unheld || wanted.is_empty() =>
        {
            let mut map = Map::new();
            for (field, value) in stored {
                let name = format!("f:{field}");
                let (ours, theirs) = (&ours[&name], &theirs[&name]);
                let value = match wanted.get(field) {
                    Some(wanted) => Some(merge(value, wanted, ours, theirs)),
                    None => remainder(value, ours, theirs),
                };
                map.extend(value.map(|value| (field.clone(), value)));
            }
            for (field, value) in wanted {
                map.entry(field).or_insert_with(|| value.clone());
            }
            map.into()
        }
        (Value::Array(stored), Value::Array(wanted)) if is_granular => {
            let mut list = wanted.clone();
            for item in stored {
                let name = item_name(ours, item).or(item_name(theirs, item)).unwrap_or_default();
                // A desired item may leave a part of its key to the default.
                let is_match = |wanted: &Value| match item_key(name) {
                    Some(key) => {
                        key.iter().all(|(field, it)| wanted.get(field).is_none_or(|own| own == it))
                    }
                    None => wanted == item,
                };
                match wanted.iter().position(is_match) {
                    Some(at) => list[at] = merge(item, &wanted[at], &ours[name], &theirs[name]),
                    None if ours[name].is_null() || holds_item(&theirs[name]) => {
                        list.push(item.clone())
                    }
                    None => {}
                }
            }
            list.into()
        }
        _ => desired.clone(),
    }
}

fn holds_item(fields: &Value) -> bool {
    fields.is_object() && (!has_children(fields) || fields.get(".").is_some())
}

/// What stays of a field that is not desired.
fn remainder(live: &Value, ours: &Value, theirs: &Value) -> Option<Value> {
    match (ours.is_null(), theirs.is_null()) {
        (true, _) => Some(live.clone()),
        (false, true) => None,
        (false, false) if !has_children(ours) => Some(live.clone()),
        (false, false) if live.is_object() => Some(merge(live, &json!({}), ours, theirs)),
        (false, false) => {
            Some(merge(live, &json!([]), ours, theirs)).filter(|rest| !items(rest).is_empty())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_fields_follow_what_is_desired_and_those_of_others_stay() {
        let (a, b) = (r#"k:{"name":"a"}"#, r#"k:{"name":"b"}"#);
        let item = json!({".": {}, "f:name": {}, "f:value": {}});
        let env = json!([{"name": "a", "value": "1"}, {"name": "b", "value": "2"}]);
        let moved = json!([{"name": "a", "valueFrom": {}}]);
        #[rustfmt::skip]
        let cases = [
            ("a dropped key", json!({"a": 1, "b": 2, "c": 3}), json!({"a": 0}), json!({"f:a": {}, "f:b": {}}), json!({"f:c": {}}), json!({"a": 0, "c": 3})),
            ("a shared key", json!({"a": 1}), json!({}), json!({"f:a": {}}), json!({"f:a": {}}), json!({"a": 1})),
            ("an atomic map", json!({"a": 1}), json!({"b": 2}), json!({}), Value::Null, json!({"b": 2})),
            ("an atomic list", json!([1, 2]), json!([3]), Value::Null, json!({}), json!([3])),
            ("a moved value", env.clone(), moved.clone(), json!({a: item, b: item}), Value::Null, moved.clone()),
            ("their item", env.clone(), moved.clone(), json!({a: item}), json!({b: item}), json!([moved[0], env[1]])),
            ("their field in our item", env.clone(), json!([]), json!({a: item, b: item}), json!({b: {"f:value": {}}}), json!([])),
            ("a set", json!(["a", "b"]), json!(["c"]), json!({r#"v:"a""#: {}}), json!({r#"v:"b""#: {}}), json!(["c", "b"])),
        ];
        for (case, live, desired, ours, theirs, expected) in cases {
            assert_eq!(merge(&live, &desired, &ours, &theirs), expected, "{case}");
        }
    }
}
