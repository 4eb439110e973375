//! Fields that an apply would leave in place, although they are at odds with what is desired.

use serde_json::{Value, json};

use crate::{
    Object,
    fields::{holds, item_name, unite},
    names,
    object::{items, pod_spec_path},
};

/// Those fields of `live`, in the form of `managedFields`, given our entry and the `others`.
pub(crate) fn fields(live: &Object, desired: &Object, ours: &Value, others: &[Value]) -> Value {
    let mut found = json!({});
    unite(&mut found, &dropped_account(live, desired, ours, others).unwrap_or_default());
    unite(&mut found, &rolling_update(live, desired).unwrap_or_default());
    if live.key().group_kind() == ("", "Service") {
        unite(&mut found, &renumbered_ports(live, desired, others));
    }
    found
}

fn at<'a>(object: &'a Object, path: &[&str]) -> &'a Value {
    path.iter().fold(object.value(), |at, field| &at[field])
}

/// The set that has `fields` at `path`.
fn below(path: &[&str], fields: Value) -> Value {
    path.iter().rev().fold(fields, |inner, field| json!({format!("f:{field}"): inner}))
}

/// The server copies each of `serviceAccountName` and `serviceAccount` into the other, so dropping
/// only one brings it back.
fn dropped_account(
    live: &Object,
    desired: &Object,
    ours: &Value,
    others: &[Value],
) -> Option<Value> {
    let pod = pod_spec_path(live.key())?;
    let [name, alias] = ["serviceAccountName", "serviceAccount"].map(|it| [pod, &[it]].concat());
    let text = |object, path| at(object, path).as_str().unwrap_or_default();
    let is_dropped = text(desired, &name).is_empty() && text(desired, &alias) != text(live, &name);
    let was_ours =
        holds(ours, &name) || (holds(ours, &alias) && !others.iter().any(|it| holds(it, &name)));
    // With the same stamp, this would roll a workload whose manifest has not changed.
    let is_edited = desired.annotation(names::STAMP) != live.annotation(names::STAMP);
    let both = json!({"f:serviceAccountName": {}, "f:serviceAccount": {}});
    (is_dropped && was_ours && is_edited).then(|| below(pod, both))
}

/// The defaults of a rolling update are invalid beside any other strategy.
fn rolling_update(live: &Object, desired: &Object) -> Option<Value> {
    let strategy = match live.key().group_kind() {
        ("apps", "Deployment") => "strategy",
        ("apps", "StatefulSet") => "updateStrategy",
        _ => return None,
    };
    let path = ["spec", strategy, "rollingUpdate"];
    let is_other =
        matches!(at(desired, &path[..2])["type"].as_str(), Some("Recreate" | "OnDelete"));
    let settings =
        at(live, &path).as_object().filter(|_| is_other && at(desired, &path).is_null())?;
    let names = settings.keys().map(|name| format!("f:{name}")).chain([".".into()]);
    Some(below(&path, names.map(|name| (name, json!({}))).collect()))
}

/// Ports are keyed by number, so a port that someone renumbered would stay beside the desired
/// port of the same name.
fn renumbered_ports(live: &Object, desired: &Object, others: &[Value]) -> Value {
    let path = ["spec", "ports"];
    let name = |port: &Value| port["name"].as_str().unwrap_or_default().to_owned();
    let key = |port: &Value| json!([port["port"], port["protocol"].as_str().unwrap_or("TCP")]);
    let wanted = items(at(desired, &path));
    let is_renumbered = |port: &&Value| {
        wanted.iter().any(|it| name(it) == name(port))
            && wanted.iter().all(|it| key(it) != key(port))
    };
    let mut found = json!({});
    for port in items(at(live, &path)).iter().filter(is_renumbered) {
        for ports in others.iter().map(|entry| &entry["fieldsV1"]["f:spec"]["f:ports"]) {
            if let Some(item) = item_name(ports, port) {
                unite(&mut found, &below(&path, json!({item: ports[item]})));
            }
        }
    }
    found
}
