//! Translates a field manager's `fieldsV1` from an old version to the stored one.
//!
//! A field that has the same path and value in both versions is the same field. For any other, the
//! conversion is tried with that field changed, and whatever changes with it is its successor.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use trimtab_core::internal::workloads::items;

use super::{
    Versions,
    schema::{examples, of_field},
};

/// The names on the way to a value, as `fieldsV1` writes them: `f:spec`, `k:{"name":"a"}`, `v:1`.
type Path = Vec<String>;

struct Node<'a> {
    pointer: String,
    value: &'a Value,
    schema: &'a Value,
    /// Whether the server tracks it as a whole.
    is_leaf: bool,
}

/// The `fields` of an entry in `api_version` as they are in `stored`, which is in the stored version.
pub(super) fn translate(
    versions: &Versions,
    stored: &Value,
    api_version: &str,
    fields: &Value,
) -> Result<Value, String> {
    let from =
        versions.other(api_version).ok_or(format!("this build does not know {api_version}"))?;
    let (old, to) = (versions.convert(stored.clone(), api_version)?, &versions.stored);
    let (old_nodes, new_nodes) = (nodes(&old, &from.schema), nodes(stored, &to.schema));
    let round_trip = versions.convert(old.clone(), to.api_version())?;
    let unchanged = nodes(&round_trip, &to.schema);

    let mut owned = BTreeSet::new();
    for path in members(fields) {
        let (before, after) = (old_nodes.get(&path), new_nodes.get(&path));
        let is_same =
            before.zip(after).is_some_and(|(a, b)| !(a.is_leaf || b.is_leaf) || a.value == b.value);
        if is_same || (before.is_none() && path[0] == "f:metadata") {
            owned.insert(path);
            continue;
        }
        let Some(before) = before.filter(|node| node.is_leaf) else { continue };
        let mut successors = Vec::new();
        for changed in variations(&old, before, !is_key(&path)) {
            let Ok(converted) = versions.convert(changed, to.api_version()) else { continue };
            let now = nodes(&converted, &to.schema);
            let has_changed = |(at, node): &(&Path, &Node<'_>)| {
                node.is_leaf && now.get(*at).is_none_or(|it| it.value != node.value)
            };
            successors.extend(unchanged.iter().filter(has_changed).map(|(at, _)| at));
        }
        let is_status = |path: &Path| path[0] == "f:status";
        successors.retain(|it| new_nodes.contains_key(*it) && is_status(it) == is_status(&path));
        // Another key makes another item, but its other fields have managers of their own.
        if is_key(&path) && successors.iter().any(|it| is_key(it)) {
            successors.retain(|it| is_key(it));
        }
        for successor in successors {
            // Whoever holds a field of a list's item holds the item too.
            let ends = (1..successor.len()).filter(|end| successor[end - 1].starts_with("k:"));
            owned.extend(ends.chain([successor.len()]).map(|end| successor[..end].to_vec()));
        }
    }
    Ok(fields_v1(&owned))
}

/// Whether the path leads to a field that identifies a list's item.
fn is_key(path: &Path) -> bool {
    let [.., item, field] = &path[..] else { return false };
    let key = item.strip_prefix("k:").and_then(|key| serde_json::from_str::<Value>(key).ok());
    key.zip(field.strip_prefix("f:")).is_some_and(|(key, field)| key.get(field).is_some())
}

/// The object with other values for the node, and without it. Removal alone would find no successor
/// for a value that equals the conversion's default.
fn variations(object: &Value, node: &Node<'_>, may_remove: bool) -> Vec<Value> {
    let others = examples(node.schema).into_iter().filter(|it| it != node.value).take(2);
    let replacements =
        others.map(|value| json!({"op": "replace", "path": node.pointer, "value": value}));
    let varied = |operation: Value| {
        let mut object = object.clone();
        json_patch::patch(&mut object, &[serde_json::from_value(operation).ok()?]).ok()?;
        Some(object)
    };
    replacements
        .chain(may_remove.then(|| json!({"op": "remove", "path": node.pointer})))
        .filter_map(varied)
        .collect()
}

/// Every value in the object that the server tracks, apart from metadata other than labels and
/// annotations, which no conversion changes.
fn nodes<'a>(object: &'a Value, schema: &'a Value) -> BTreeMap<Path, Node<'a>> {
    let mut all = BTreeMap::new();
    let mut pending = vec![(Path::new(), String::new(), object, schema)];
    while let Some((path, pointer, value, schema)) = pending.pop() {
        let mut below = children(value, schema);
        match &path[..] {
            [] => below.retain(|(name, ..)| !["f:apiVersion", "f:kind"].contains(&name.as_str())),
            [only] if only == "f:metadata" => {
                below.retain(|(name, ..)| ["f:labels", "f:annotations"].contains(&name.as_str()));
            }
            _ => {}
        }
        let is_leaf = below.is_empty();
        for (name, step, value, schema) in below {
            pending.push((
                [&path[..], &[name]].concat(),
                format!("{pointer}/{step}"),
                value,
                schema,
            ));
        }
        if !path.is_empty() && path != ["f:metadata"] {
            all.insert(path, Node { pointer, value, schema, is_leaf });
        }
    }
    all
}

/// The parts of a value that are tracked one by one, each with its name in `fieldsV1` and in a JSON pointer.
fn children<'a>(
    value: &'a Value,
    schema: &'a Value,
) -> Vec<(String, String, &'a Value, &'a Value)> {
    let item_name = |item: &Value| match schema["x-kubernetes-list-type"].as_str()? {
        "map" => {
            let keys =
                items(&schema["x-kubernetes-list-map-keys"]).iter().filter_map(Value::as_str);
            Some(format!("k:{}", json!(BTreeMap::from_iter(keys.map(|key| (key, &item[key]))))))
        }
        "set" => Some(format!("v:{item}")),
        _ => None,
    };
    match value {
        Value::Object(fields) if schema["x-kubernetes-map-type"] != "atomic" => {
            let step = |name: &str| name.replace('~', "~0").replace('/', "~1");
            fields
                .iter()
                .map(|(name, it)| (format!("f:{name}"), step(name), it, of_field(schema, name)))
                .collect()
        }
        Value::Array(list) => {
            let child = |(at, item): (usize, _)| {
                Some((item_name(item)?, at.to_string(), item, &schema["items"]))
            };
            list.iter().enumerate().filter_map(child).collect()
        }
        _ => Vec::new(),
    }
}

/// The paths that a `fieldsV1` holds.
fn members(fields: &Value) -> Vec<Path> {
    let mut all = Vec::new();
    for (name, below) in fields.as_object().into_iter().flatten().filter(|(name, _)| *name != ".") {
        // Go escapes some characters in the JSON of a key that serde does not.
        let name = match name.split_once(':') {
            Some((sort @ ("k" | "v"), json)) => serde_json::from_str::<Value>(json)
                .map_or(name.clone(), |key| format!("{sort}:{key}")),
            _ => name.clone(),
        };
        let is_member = below.as_object().is_some_and(|it| it.is_empty() || it.contains_key("."));
        all.extend(is_member.then(|| vec![name.clone()]));
        all.extend(members(below).into_iter().map(|rest| [vec![name.clone()], rest].concat()));
    }
    all
}

fn fields_v1(members: &BTreeSet<Path>) -> Value {
    let mut fields = json!({});
    // A path comes before those that continue it.
    for path in members.iter().rev() {
        let node = path.iter().fold(&mut fields, |at, name| &mut at[name]);
        match node {
            Value::Null => *node = json!({}),
            _ => node["."] = json!({}),
        }
    }
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_written_as_they_were_read() {
        let fields = json!({
            "f:metadata": {"f:finalizers": {".": {}, "v:\"a/b\"": {}}},
            "f:spec": {"f:ports": {"k:{\"name\":\"web\"}": {".": {}, "f:name": {}}}, "f:size": {}},
        });
        assert_eq!(fields_v1(&members(&fields).into_iter().collect()), fields);
        assert_eq!(members(&json!({"v:\"a\\u0026b\"": {}})), [["v:\"a&b\""]]);
    }
}
