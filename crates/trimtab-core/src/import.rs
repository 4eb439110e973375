//! Turns a live object back into a manifest.

use serde_json::Value;

use crate::{
    Object,
    fields::{entries, is_held},
    names,
    object::{as_map, items},
    proof::has_field,
    tidy::is_empty,
};

/// The starts of labels, annotations and finalizers that a controller or trimtab puts on objects.
const MARKS: &[&str] = &[
    names::INPUTS,
    names::LAST_APPLIED,
    names::OPERATOR,
    names::OWNER,
    names::PARENT,
    names::SET,
    names::SET_MEMBER,
    names::STAMP,
    names::STEP,
    "deployment.kubernetes.io/",
    "deprecated.daemonset.template.generation",
    "kubernetes.io/metadata.name",
    "kubernetes.io/pv-protection",
    "kubernetes.io/pvc-protection",
    "pv.kubernetes.io/b",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/",
];

/// The labels that tie a Job to its Pods.
const JOB_LABELS: &[&str] = &[
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
    "controller-uid",
    "job-name",
];

/// A manifest that, applied, leaves the spec of `live` as it is.
///
/// Where client-side `kubectl apply` has left its annotation, that chooses the fields, and those
/// that were edited since get their live values. Otherwise it is all of `live`, without status,
/// bookkeeping and what the server allocated.
///
/// ```
/// # use serde_json::json;
/// # use trimtab_core::{Object, import};
/// let live = Object::new(json!({
///     "apiVersion": "v1", "kind": "Service", "metadata": {"name": "web", "uid": "7"},
///     "spec": {"clusterIP": "10.0.0.7", "ports": [{"port": 80}]},
/// }))?;
/// assert_eq!(import(&live).value()["spec"], json!({"ports": [{"port": 80}]}));
/// # Ok::<(), trimtab_core::Error>(())
/// ```
pub fn import(live: &Object) -> Object {
    let mut manifest = live.clone().without_bookkeeping();
    as_map(manifest.value_mut()).remove("status");
    drop_allocated(manifest.value_mut(), live);
    if let Some(written) = last_applied(live) {
        let now = manifest.value_mut().take();
        *manifest.value_mut() = refresh(written.value(), &now, ("", ""));
    }

    let is_mark = |name: &str| MARKS.iter().any(|mark| name.starts_with(mark));
    let metadata = manifest.metadata_mut();
    metadata.remove("ownerReferences");
    for value in metadata.values_mut() {
        match value {
            Value::Object(map) => map.retain(|name, _| !is_mark(name)),
            Value::Array(list) => list.retain(|name| !name.as_str().is_some_and(is_mark)),
            _ => {}
        }
    }
    metadata.retain(|_, value| !is_empty(value));
    manifest
}

/// The annotation gets copied to other objects, so it counts only if it describes `live`.
fn last_applied(live: &Object) -> Option<Object> {
    let value = serde_json::from_str(live.annotation(names::LAST_APPLIED)?).ok()?;
    let mut written = Object::new(value).ok()?.without_bookkeeping();
    written.set_namespace(live.key().namespace.as_deref());
    let root = as_map(written.value_mut());
    root.remove("status");
    // The server keeps `stringData` under `data`.
    if live.key().is_secret()
        && let Some(Value::Object(text)) = root.remove("stringData")
    {
        crate::object::map_at(root, "data").extend(text);
    }
    (written.key() == live.key() && written.api_version() == live.api_version()).then_some(written)
}

/// The fields that were `written`, with the values that they have `now`.
fn refresh(written: &Value, now: &Value, (parent, field): (&str, &str)) -> Value {
    let is_aligned = |one: &[Value], other: &[Value]| {
        let is_same = |(one, other): (&Value, &Value)| {
            one["name"].is_string() && one["name"] == other["name"]
        };
        one.len() == other.len() && one.iter().zip(other).all(is_same)
    };
    // A selector is applied as a whole, so a key that was added since would be lost.
    let is_whole = matches!(field, "selector" | "nodeSelector");
    match (written, now) {
        _ if is_whole => now.clone(),
        (Value::Object(map), Value::Object(_)) => map
            .iter()
            .filter(|(name, _)| now.get(name).is_some())
            .map(|(name, value)| (name.clone(), refresh(value, &now[name], (field, name))))
            .collect(),
        (Value::Array(written), Value::Array(now)) if is_aligned(written, now) => written
            .iter()
            .zip(now)
            .map(|(one, other)| refresh(one, other, (parent, field)))
            .collect(),
        _ if has_field((parent, field), written, now) => written.clone(),
        _ => now.clone(),
    }
}

fn drop_allocated(manifest: &mut Value, live: &Object) {
    let mut remove = |parent: &str, fields: &[&str]| {
        if let Some(Value::Object(map)) = manifest.pointer_mut(parent) {
            map.retain(|field, _| !fields.contains(&field.as_str()));
        }
    };
    let spec = &live.value()["spec"];
    // Without a record of who set what, any value may have been chosen.
    let is_chosen = |path: &str| entries(live).is_empty() || is_held(live, path);
    match live.key().group_kind() {
        ("", "Service") => {
            if spec["clusterIP"] != "None" {
                remove("/spec", &["clusterIP", "clusterIPs"]);
            }
            for field in ["healthCheckNodePort", "ipFamilies"] {
                if !is_chosen(&format!("spec.{field}")) {
                    remove("/spec", &[field]);
                }
            }
            for at in 0..items(&spec["ports"]).len() {
                if !is_chosen(&format!("spec.ports[{at}].nodePort")) {
                    remove(&format!("/spec/ports/{at}"), &["nodePort"]);
                }
            }
        }
        ("", "PersistentVolumeClaim")
            if live.annotation("pv.kubernetes.io/bound-by-controller").is_some() =>
        {
            remove("/spec", &["volumeName"]);
        }
        ("", "Pod") if !is_chosen("spec.nodeName") => remove("/spec", &["nodeName"]),
        ("", "Namespace") => remove("", &["spec"]),
        ("batch", "Job") if spec["manualSelector"] != true => {
            remove("/spec", &["selector"]);
            remove("/metadata/labels", JOB_LABELS);
            remove("/spec/template/metadata/labels", JOB_LABELS);
        }
        _ => {}
    }
}
