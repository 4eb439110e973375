//! Reads `metadata.managedFields`, the server's record of who set what.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use crate::{
    Object,
    object::{as_map, items, pairs},
    text::printable,
};

pub(crate) fn entries(live: &Object) -> &[Value] {
    items(&live.metadata()["managedFields"])
}

pub(crate) fn subresource(entry: &Value) -> &str {
    entry["subresource"].as_str().unwrap_or_default()
}

pub(crate) fn is_applied_by(entry: &Value, manager: &str, part: &str) -> bool {
    entry["manager"] == manager && entry["operation"] == "Apply" && subresource(entry) == part
}

/// The entry that `manager`'s applies to the object itself have left.
pub(crate) fn applied_entry<'a>(live: &'a Object, manager: &str) -> Option<&'a Value> {
    entries(live).iter().find(|entry| is_applied_by(entry, manager, ""))
}

/// Whether the entry holds the map field at `path`, or anything below it.
pub(crate) fn holds(entry: &Value, path: &[impl AsRef<str>]) -> bool {
    let field = |name: &str| ["f:", name].concat();
    path.iter().try_fold(&entry["fieldsV1"], |at, name| at.get(field(name.as_ref()))).is_some()
}

/// Whether a node of `fieldsV1` names anything below it. A value without children is held whole.
pub(crate) fn has_children(fields: &Value) -> bool {
    fields.as_object().is_some_and(|fields| !fields.is_empty())
}

/// One step on the way to a value.
#[derive(Clone, Copy)]
pub(crate) enum Segment<'a> {
    Field(&'a str),
    /// The index of a desired list item, and the live item.
    Item(usize, &'a Value),
}

/// Whether the entry holds the value at `path`: itself, in part, or within an atomic value.
pub(crate) fn covers(entry: &Value, path: &[Segment<'_>]) -> bool {
    let mut fields = &entry["fieldsV1"];
    for (depth, segment) in path.iter().enumerate() {
        if depth > 0 && fields.as_object().is_some_and(Map::is_empty) {
            return true;
        }
        fields = match segment {
            Segment::Field(name) => &fields[format!("f:{name}")],
            Segment::Item(_, item) => &fields[item_name(fields, item).unwrap_or_default()],
        };
    }
    !fields.is_null()
}

/// The name under which the fields of a list hold `item`.
pub(crate) fn item_name<'a>(fields: &'a Value, item: &Value) -> Option<&'a str> {
    let is_item = |name: &&String| {
        item_key(name).is_some_and(|key| has_key(item, &key)) || is_member(name, item)
    };
    fields.as_object()?.keys().find(is_item).map(String::as_str)
}

/// Whether `manager` holds the field at `path` and nobody else does.
pub(crate) fn holds_alone(live: &Object, manager: &str, path: &[String]) -> bool {
    let mut holders = entries(live).iter().filter(|entry| holds(entry, path)).peekable();
    holders.peek().is_some() && holders.all(|entry| is_applied_by(entry, manager, ""))
}

/// The fields that a `k:{…}` name says identify a list item.
pub(crate) fn item_key(name: &str) -> Option<Map<String, Value>> {
    serde_json::from_str(name.strip_prefix("k:")?).ok()
}

/// The uids of the owner references that the entry holds.
pub(crate) fn applied_owner_uids(entry: &Value) -> impl Iterator<Item = String> {
    let references = entry["fieldsV1"]["f:metadata"]["f:ownerReferences"].as_object();
    let keys = references.into_iter().flatten().filter_map(|(name, _)| item_key(name));
    keys.filter_map(|key| Some(key.get("uid")?.as_str()?.to_owned()))
}

pub(crate) fn has_key(item: &Value, key: &Map<String, Value>) -> bool {
    key.iter().all(|(field, value)| item[field] == *value)
}

/// The part of `live` that `manager` applied, with its identity.
pub(crate) fn owned_part(live: &Object, manager: &str) -> Value {
    let fields = applied_entry(live, manager).map(|entry| &entry["fieldsV1"]);
    let mut part = fields.map_or(json!({}), |fields| project(fields, live.value()));
    part["apiVersion"] = live.api_version().into();
    part["kind"] = live.key().kind.as_str().into();
    part["metadata"]["name"] = live.key().name.as_str().into();
    if let Some(namespace) = &live.key().namespace {
        part["metadata"]["namespace"] = namespace.as_str().into();
    }
    part
}

/// The part of `live` that any manager has set, apart from its status.
pub(crate) fn managed_part(live: &Object) -> Value {
    let mut fields = json!({});
    entries(live).iter().for_each(|entry| unite(&mut fields, &entry["fieldsV1"]));
    let mut part = project(&fields, live.value());
    as_map(&mut part).remove("status");
    part
}

/// The part of `live`'s status that `manager` applied through the status subresource.
pub fn owned_status(live: &Object, manager: &str) -> Map<String, Value> {
    let entry = entries(live).iter().find(|entry| is_applied_by(entry, manager, "status"));
    // Applying an empty status leaves an entry without children, which here holds nothing.
    let fields = entry.map(|entry| &entry["fieldsV1"]["f:status"]).filter(|it| has_children(it));
    let mut status = fields.map_or(Value::Null, |fields| project(fields, &live.value()["status"]));
    std::mem::take(as_map(&mut status))
}

fn project(fields: &Value, live: &Value) -> Value {
    let Some(fields) = fields.as_object().filter(|fields| !fields.is_empty()) else {
        return live.clone();
    };
    match live {
        Value::Object(map) => {
            let mut part = Map::new();
            for (name, below) in fields {
                let found = name.strip_prefix("f:").and_then(|name| map.get_key_value(name));
                part.extend(found.map(|(name, value)| (name.clone(), project(below, value))));
            }
            part.into()
        }
        Value::Array(list) => {
            let keyed: Vec<_> =
                fields.iter().filter_map(|(name, below)| Some((item_key(name)?, below))).collect();
            let part = |item: &Value| match keyed.iter().find(|(key, _)| has_key(item, key)) {
                Some((_, below)) => Some(project(below, item)),
                None => fields.keys().any(|name| is_member(name, item)).then(|| item.clone()),
            };
            list.iter().filter_map(part).collect()
        }
        scalar => scalar.clone(),
    }
}

/// Whether a `v:…` name stands for this member of a set.
pub(crate) fn is_member(name: &str, item: &Value) -> bool {
    let member = name.strip_prefix("v:").and_then(|json| serde_json::from_str::<Value>(json).ok());
    member.is_some_and(|member| member == *item)
}

/// Hints for an apply that the server found invalid at `paths`, such as `spec.volumes[0].emptyDir`.
/// An apply is validated after it is merged, so the fault may lie in another manager's field.
pub fn foreign_field_hints(live: &Object, manager: &str, paths: &[String]) -> String {
    let within = |parent: &str| {
        let ours = applied_entry(live, manager).and_then(|entry| descend(entry, live, parent));
        let mut found = Vec::new();
        for entry in entries(live).iter().filter(|entry| !is_applied_by(entry, manager, "")) {
            let names = descend(entry, live, parent).into_iter().flat_map(pairs);
            for (name, _) in names.filter(|(name, _)| ours.is_none_or(|it| it[name].is_null())) {
                let who = entry["manager"].as_str().filter(|_| name != ".");
                found.extend(who.map(|who| (who, join(parent, name))));
            }
        }
        found
    };
    // Their fields in the same list item, or else their items in the same list.
    let beside = |path: &String| {
        let parents = ['.', '['].into_iter().filter_map(|mark| Some(path.rsplit_once(mark)?.0));
        parents.map(within).find(|found| !found.is_empty()).unwrap_or_default()
    };
    let in_items = paths.iter().filter(|it| it.contains('[') && !it.starts_with("status."));
    let others = BTreeSet::from_iter(in_items.flat_map(beside)).into_iter().take(3);
    let hint = |(who, field)| format!("; {who} has set {field}, which may have to be removed");
    printable(&others.map(hint).collect::<String>()).into_owned()
}

/// The fields that `manager` held `before` an apply and gave up, and that stay because another
/// manager holds them too; as pairs of that manager and a path.
pub(crate) fn shared_fields(
    before: &Object,
    after: &Object,
    manager: &str,
) -> Vec<(String, String)> {
    fn search(held: &Value, kept: &Value, theirs: &Value, path: &str, found: &mut Vec<String>) {
        for (name, below) in pairs(held).filter(|(name, _)| *name != ".") {
            let Some(shared) = theirs.get(name).and_then(Value::as_object) else { continue };
            let is_whole = match name.starts_with("k:") {
                true => shared.contains_key("."),
                false => shared.is_empty() && below.as_object().is_some_and(Map::is_empty),
            };
            match kept.get(name) {
                None if is_whole => found.push(join(path, name)),
                _ => search(below, &kept[name], &theirs[name], &join(path, name), found),
            }
        }
    }
    let Some(held) = applied_entry(before, manager) else { return Vec::new() };
    let (ours, others): (Vec<_>, Vec<_>) =
        entries(after).iter().partition(|entry| entry["manager"] == manager);
    let mut kept = json!({});
    ours.iter().for_each(|entry| unite(&mut kept, &entry["fieldsV1"]));
    let mut shared = Vec::new();
    for entry in others.iter().filter(|entry| entry["apiVersion"] == held["apiVersion"]) {
        let mut found = Vec::new();
        search(&held["fieldsV1"], &kept, &entry["fieldsV1"], "", &mut found);
        let who = entry["manager"].as_str().unwrap_or_default();
        shared.extend(found.into_iter().map(|path| (who.to_owned(), path)));
    }
    shared
}

/// Adds a name from `managedFields` to a path, as in `spec.ports[port=80,protocol=TCP]`.
fn join(path: &str, name: &str) -> String {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    match (item_key(name), name.get(2..).unwrap_or_default()) {
        (Some(key), _) => {
            let parts: Vec<_> =
                key.iter().map(|(field, it)| format!("{field}={}", text(it))).collect();
            format!("{path}[{}]", parts.join(","))
        }
        (None, member) if name.starts_with("v:") => format!("{path}[{member}]"),
        (None, field) if path.is_empty() => field.to_owned(),
        (None, field) => format!("{path}.{field}"),
    }
}

/// Whether any manager has set the field at a path such as `spec.ports[0].nodePort`.
pub(crate) fn is_held(live: &Object, path: &str) -> bool {
    entries(live).iter().any(|entry| descend(entry, live, path).is_some())
}

fn descend<'a>(entry: &'a Value, live: &Object, path: &str) -> Option<&'a Value> {
    let (mut fields, mut value) = (&entry["fieldsV1"], live.value());
    for part in path.split(['.', '[']) {
        if let Some(index) = part.strip_suffix(']') {
            value = value.get(index.parse::<usize>().ok()?)?;
            fields = &fields[item_name(fields, value)?];
        } else {
            (fields, value) = (fields.get(format!("f:{part}"))?, value.get(part)?);
        }
    }
    Some(fields)
}

/// Adds the fields of `from` to `into`.
pub(crate) fn unite(into: &mut Value, from: &Value) {
    let into = as_map(into);
    for (name, below) in pairs(from) {
        unite(into.entry(name).or_insert(json!({})), below);
    }
}
