//! The no-change proof: the stamp, ownership and values all agree, so an apply would do nothing.
//!
//! Each rule covers a hole in the others. Without the stamp, a key that we drop from an atomic
//! map goes unseen; without ownership, a field that we no longer want; without values, a list
//! that someone reordered.

use serde_json::{Map, Value};

use crate::{
    Object,
    fields::{applied_entry, has_key, is_member, item_key},
    names,
    object::{items, pairs},
    quantity::{is_quantity, same_amount},
    tidy::is_empty,
};

/// Whether an apply of `object` by `manager` is known to leave `live` as it is.
pub(crate) fn prove(object: &Object, manager: &str, live: &Object) -> bool {
    let Some(entry) = applied_entry(live, manager) else { return false };
    let proof = Proof { tolerant: object.key().is_built_in() };
    object.annotation(names::STAMP) == live.annotation(names::STAMP)
        && entry["apiVersion"] == object.api_version()
        && live.api_version() == object.api_version()
        && (!object.key().is_secret() || secret_is_exact(&entry["fieldsV1"], object, live))
        && entry["fieldsV1"]
            .as_object()
            .is_some_and(|fields| proof.map(fields, object.value(), live.value(), Place::ROOT))
}

/// The stamp leaves a Secret's data out, so each key and value is compared.
fn secret_is_exact(fields: &Value, desired: &Object, live: &Object) -> bool {
    pairs(&desired.value()["data"]).all(|(name, value)| {
        fields["f:data"].get(format!("f:{name}")).is_some() && live.value()["data"][name] == *value
    })
}

/// Whether `live` has the value that is desired for a field of some map, by the tolerant rules.
pub(crate) fn has_field((map, field): (&str, &str), desired: &Value, live: &Value) -> bool {
    contains(desired, live, Place::ROOT.enter(map).enter(field), true)
}

/// The last two field names on the way to a value.
#[derive(Clone, Copy)]
struct Place<'a> {
    parent: &'a str,
    field: &'a str,
    depth: usize,
}

impl<'a> Place<'a> {
    const ROOT: Self = Self { parent: "", field: "", depth: 0 };

    fn enter(self, field: &'a str) -> Self {
        Self { parent: self.field, field, depth: self.depth + 1 }
    }

    /// The server never records who set an object's identity.
    fn is_identity(self) -> bool {
        matches!(
            (self.depth, self.parent, self.field),
            (1, _, "apiVersion" | "kind") | (2, "metadata", "name" | "namespace")
        )
    }
}

struct Proof {
    /// Built-in kinds pass through Go structs, which add defaults and drop empty values.
    tolerant: bool,
}

impl Proof {
    fn value(&self, fields: &Value, desired: &Value, live: &Value, place: Place<'_>) -> bool {
        match (fields.as_object().filter(|fields| !fields.is_empty()), desired) {
            (None, _) => self.whole(desired, live, place),
            (Some(fields), Value::Object(_)) => self.map(fields, desired, live, place),
            (Some(fields), Value::Array(list)) => self.list(fields, list, items(live), place),
            (Some(_), _) => false,
        }
    }

    /// We own exactly the desired fields of a map, and each has its value.
    fn map(
        &self,
        fields: &Map<String, Value>,
        desired: &Value,
        live: &Value,
        at: Place<'_>,
    ) -> bool {
        let mut unmatched = fields.keys().filter(|name| *name != ".").count();
        let mut name = String::new();
        let all = pairs(desired).all(|(field, value)| {
            let place = at.enter(field);
            name.clear();
            name.extend(["f:", field]);
            match fields.get(&name) {
                Some(below) => {
                    unmatched -= 1;
                    (self.tolerant || live.get(field).is_some())
                        && self.value(below, value, &live[field], place)
                }
                // An empty keyed list is never recorded. But an atomic one that someone else has
                // filled looks just the same, so the live list must be empty too.
                None if value.as_array().is_some_and(Vec::is_empty) => {
                    live[field] == *value || (self.tolerant && live[field].is_null())
                }
                None => place.is_identity(),
            }
        });
        all && unmatched == 0
    }

    /// We own exactly the desired items of a keyed list or a set, and they are in order.
    fn list(
        &self,
        fields: &Map<String, Value>,
        desired: &[Value],
        live: &[Value],
        place: Place<'_>,
    ) -> bool {
        let owned: Vec<_> = fields.iter().filter(|(name, _)| *name != ".").collect();
        if owned.len() != desired.len() {
            return false;
        }
        let keys: Option<Vec<_>> = owned.iter().map(|(name, _)| item_key(name)).collect();
        let mut positions = Vec::with_capacity(desired.len());
        if let Some(keys) = keys {
            let Some(pairing) = pair(desired, &keys) else { return false };
            for (item, at) in desired.iter().zip(pairing) {
                let Some(position) = only(live, |live| has_key(live, &keys[at])) else {
                    return false;
                };
                if !self.value(owned[at].1, item, &live[position], place) {
                    return false;
                }
                positions.push(position);
            }
        } else {
            for item in desired {
                match only(live, |live| live == item) {
                    Some(at) if owned.iter().any(|(name, _)| is_member(name, item)) => {
                        positions.push(at)
                    }
                    _ => return false,
                }
            }
        }
        positions.is_sorted_by(|earlier, later| earlier < later)
    }

    /// Compares a value whose entry in `managedFields` has no children. Either the value is atomic
    /// and ours, or other managers have taken every field in it.
    fn whole(&self, desired: &Value, live: &Value, place: Place<'_>) -> bool {
        match desired {
            Value::Object(map) if map.is_empty() => {
                live.is_object() || (self.tolerant && live.is_null() && is_go_map(place.field))
            }
            _ if !self.tolerant => desired == live,
            // With no value to check, nothing tells those two cases apart.
            Value::Object(_) if is_all_empty(desired) => contains(desired, live, place, false),
            _ => contains(desired, live, place, true),
        }
    }
}

/// Whether a built-in kind keeps this field as a Go map, which is left out when it is empty. An
/// empty struct stays, and can mean something other than a missing one.
pub(crate) fn is_go_map(field: &str) -> bool {
    matches!(
        field,
        "labels"
            | "annotations"
            | "matchLabels"
            | "selector"
            | "nodeSelector"
            | "data"
            | "binaryData"
            | "parameters"
            | "options"
            | "volumeAttributes"
            | "limits"
            | "requests"
            | "hard"
            | "overhead"
    )
}

/// Whether an empty map of `desired` is missing from `stored`, although the server would keep it.
pub(crate) fn lacks_empty_map(desired: &Value, stored: &Value, built_in: bool) -> bool {
    match desired {
        Value::Object(map) if map.is_empty() => stored.is_null(),
        Value::Object(map) => map
            .iter()
            .filter(|(field, _)| !(built_in && is_go_map(field)))
            .any(|(field, value)| lacks_empty_map(value, &stored[field], built_in)),
        Value::Array(list) => list.iter().enumerate().any(|(at, item)| {
            let has_same_name =
                |it: &&Value| item["name"].is_string() && it["name"] == item["name"];
            let stored = items(stored).iter().find(has_same_name).or(stored.get(at));
            stored.is_some_and(|stored| lacks_empty_map(item, stored, built_in))
        }),
        _ => false,
    }
}

/// For each desired item, the index of its key. Items that spell out their whole key choose first.
fn pair(desired: &[Value], keys: &[Map<String, Value>]) -> Option<Vec<usize>> {
    let mut pairing = vec![None; desired.len()];
    let mut taken = vec![false; keys.len()];
    for lenient in [false, true] {
        for (item, slot) in desired.iter().zip(&mut pairing).filter(|(_, slot)| slot.is_none()) {
            let fits = |(field, value): (&String, &Value)| {
                item.get(field).map_or(lenient, |own| own == value)
            };
            *slot = (0..keys.len()).find(|&at| !taken[at] && keys[at].iter().all(fits));
            slot.iter().for_each(|&at| taken[at] = true);
        }
    }
    pairing.into_iter().collect()
}

fn only(list: &[Value], matches: impl Fn(&Value) -> bool) -> Option<usize> {
    let mut found = (0..list.len()).filter(|&at| matches(&list[at]));
    found.next().filter(|_| found.next().is_none())
}

/// Whether the value is empty, or a map that holds only such values at any depth.
pub(crate) fn is_all_empty(value: &Value) -> bool {
    value.as_object().map_or_else(|| is_empty(value), |map| map.values().all(is_all_empty))
}

/// Whether each desired value is in `live`, which may hold more.
fn contains(desired: &Value, live: &Value, place: Place<'_>, empty_is_absent: bool) -> bool {
    match (desired, live) {
        (_, Value::Null) => empty_is_absent && is_all_empty(desired),
        (Value::Object(map), Value::Object(_)) => map.iter().all(|(field, value)| {
            contains(value, &live[field], place.enter(field), empty_is_absent)
        }),
        (Value::Array(desired), Value::Array(live)) => {
            let same = |(desired, live)| contains(desired, live, place, empty_is_absent);
            desired.len() == live.len() && desired.iter().zip(live).all(same)
        }
        // Go writes the float 1.0 as 1.
        (Value::Number(one), Value::Number(other)) if one.is_f64() => {
            one.as_f64() == other.as_f64()
        }
        _ => {
            desired == live
                || (is_quantity(place.parent, place.field) && same_amount(desired, live))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ownership_and_values_must_both_agree() {
        let (built_in, custom) = (true, false);
        let whole = json!({"f:x": {}});
        let env = json!({"f:x": {r#"k:{"name":"a"}"#: {".": {}, "f:name": {}}, r#"k:{"name":"b"}"#: {".": {}, "f:name": {}}}});
        let dns = json!({"f:x": {
            r#"k:{"port":53,"protocol":"TCP"}"#: {"f:port": {}},
            r#"k:{"port":53,"protocol":"UDP"}"#: {"f:port": {}, "f:protocol": {}},
        }});
        let (tcp, udp) =
            (json!({"port": 53, "protocol": "TCP"}), json!({"port": 53, "protocol": "UDP"}));
        let (a, b, c) = (json!({"name": "a"}), json!({"name": "b"}), json!({"name": "c"}));
        let set = json!({"f:x": {r#"v:"a""#: {}, r#"v:"b""#: {}}});
        #[rustfmt::skip]
        let cases = [
            ("defaults in an atomic list", built_in, &whole, json!([{"a": 1}]), json!([{"a": 1, "b": 2}]), true),
            ("the same in a custom resource", custom, &whole, json!([{"a": 1}]), json!([{"a": 1, "b": 2}]), false),
            ("a dropped empty value", built_in, &whole, json!(""), Value::Null, true),
            ("an empty value that was filled", built_in, &whole, json!(""), json!("x"), false),
            ("an emptied map of empty values", built_in, &whole, json!({"a": ""}), json!({}), false),
            ("an empty struct that is missing", built_in, &whole, json!({}), Value::Null, false),
            ("an empty Go map that is missing", built_in, &json!({"f:x": {"f:labels": {}}}), json!({"labels": {}}), json!({}), true),
            ("the only key, edited", custom, &whole, json!({"a": 1}), json!({"a": 2}), false),
            ("a normalized quantity", built_in, &whole, json!({"limits": {"cpu": "2000m"}}), json!({"limits": {"cpu": "2"}}), true),
            ("text that looks like one", built_in, &whole, json!({"data": {"cpu": "2000m"}}), json!({"data": {"cpu": "2"}}), false),
            ("an item of someone else's", built_in, &env, json!([a, b]), json!([a, c, b]), true),
            ("reordered items", built_in, &env, json!([a, b]), json!([b, a]), false),
            ("an item that we dropped", built_in, &env, json!([a]), json!([a, b]), false),
            ("an item that is there twice", built_in, &env, json!([a, b]), json!([a, b, b]), false),
            ("a defaulted key", built_in, &dns, json!([{"port": 53}, udp]), json!([tcp, udp]), true),
            ("a set with more members", custom, &set, json!(["a", "b"]), json!(["a", "c", "b"]), true),
            ("a set that lost one", custom, &set, json!(["a", "b"]), json!(["a"]), false),
            ("an empty keyed list", built_in, &json!({}), json!([]), Value::Null, true),
            ("an empty list that someone filled", built_in, &json!({}), json!([]), json!(["a"]), false),
            ("a field that we do not own", built_in, &json!({}), json!(1), json!(1), false),
        ];
        for (case, tolerant, fields, desired, live, expected) in cases {
            let (desired, live) = (json!({"x": desired}), json!({"x": live}));
            let proved =
                Proof { tolerant }.map(fields.as_object().unwrap(), &desired, &live, Place::ROOT);
            assert_eq!(proved, expected, "{case}");
        }
    }
}
