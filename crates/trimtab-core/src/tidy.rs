//! Removes from a desired object whatever would make it differ from its stored form for ever.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use crate::{
    Error, Object, names,
    object::{as_map, map_at},
};

/// Empty values that the server or a controller fills in; `*` is each item of a list.
const PLACEHOLDERS: &[(&str, &str)] = &[
    ("Service", "spec/clusterIP"),
    ("Service", "spec/clusterIPs"),
    ("Service", "spec/type"),
    ("Service", "spec/sessionAffinity"),
    ("Service", "spec/ports/*/targetPort"),
    ("Service", "spec/ports/*/nodePort"),
    ("RoleBinding", "roleRef/apiGroup"),
    ("RoleBinding", "subjects/*/apiGroup"),
    ("ClusterRoleBinding", "roleRef/apiGroup"),
    ("ClusterRoleBinding", "subjects/*/apiGroup"),
    ("APIService", "spec/caBundle"),
    ("CustomResourceDefinition", "spec/conversion/webhook/clientConfig/caBundle"),
    ("MutatingWebhookConfiguration", "webhooks/*/clientConfig/caBundle"),
    ("ValidatingWebhookConfiguration", "webhooks/*/clientConfig/caBundle"),
    ("Secret", "type"),
    ("Secret", "data"),
];

pub(crate) fn tidy(object: Object, status_is_subresource: bool) -> Result<Object, Error> {
    let mut object = object.without_bookkeeping();
    let key = object.key().clone();
    let malformed = |problem: String| Error::Malformed { key: key.clone().into(), problem };
    for name in key.namespace.iter().chain([&key.name]) {
        if name == "." || name == ".." || name.contains(['/', '%']) {
            let problem = "a name cannot be . or .. or hold / or %; choose another";
            return Err(malformed(problem.into()));
        }
    }

    let value = object.value_mut();
    if status_is_subresource {
        as_map(value).remove("status");
    }
    if key.is_built_in() {
        drop_nulls(value, key.kind == "CustomResourceDefinition");
        if key.is_secret() {
            fold_string_data(value).map_err(malformed)?;
        }
        drop_placeholders(&key.kind, value);
    } else {
        drop_nulls(&mut value["metadata"], false);
    }

    let metadata = object.metadata_mut();
    let annotations = map_at(metadata, "annotations");
    annotations.remove(names::STAMP);
    annotations.remove(names::LAST_APPLIED);
    metadata.retain(|_, value| !is_empty(value));
    Ok(object)
}

/// Whether a built-in kind stores this the same as no value at all.
pub(crate) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(list) => list.is_empty(),
        Value::Object(map) => map.values().all(Value::is_null),
    }
}

fn drop_nulls(value: &mut Value, is_schema: bool) {
    match value {
        Value::Object(map) => map.retain(|field, value| {
            // These hold a custom resource's values, where null means something.
            if !(is_schema && matches!(field.as_str(), "default" | "example" | "enum")) {
                drop_nulls(value, is_schema);
            }
            !value.is_null()
        }),
        Value::Array(list) => list.iter_mut().for_each(|item| drop_nulls(item, is_schema)),
        _ => {}
    }
}

fn drop_placeholders(kind: &str, value: &mut Value) {
    if kind == "Secret" && value["type"] == "kubernetes.io/service-account-token" {
        for path in ["data/token", "data/ca.crt", "data/namespace"] {
            drop_if_empty(value, path);
        }
    }
    if kind == "ClusterRole" && !value["aggregationRule"].is_null() {
        as_map(value).remove("rules");
    }
    for (_, path) in PLACEHOLDERS.iter().filter(|(owner, _)| *owner == kind) {
        drop_if_empty(value, path);
    }
}

fn drop_if_empty(value: &mut Value, path: &str) {
    match (path.split_once('/'), value) {
        (Some(("*", rest)), Value::Array(list)) => {
            list.iter_mut().for_each(|item| drop_if_empty(item, rest));
        }
        (Some((field, rest)), Value::Object(map)) => {
            map.get_mut(field).into_iter().for_each(|below| drop_if_empty(below, rest));
        }
        (None, Value::Object(map)) if map.get(path).is_some_and(is_empty) => {
            map.remove(path);
        }
        _ => {}
    }
}

/// The server would record `stringData` as ours and not `data`, hiding edits and dropped keys.
/// Bad values are refused here because the server's complaint would quote them.
fn fold_string_data(secret: &mut Value) -> Result<(), String> {
    let mut data = serde_json::Map::new();
    for field in ["data", "stringData"] {
        let entries = match as_map(secret).remove(field) {
            Some(Value::Object(entries)) => entries,
            None => continue,
            Some(_) => return Err(format!("{field} is not a map; write it as key: value")),
        };
        for (name, value) in entries {
            let place = || format!("{field}.{}", crate::text::printable(&name));
            let Value::String(text) = value else {
                return Err(format!("{} is not a string; put it in quotes", place()));
            };
            let bytes = if field == "stringData" {
                text.into_bytes()
            } else {
                crate::base64::decode(&text).ok_or_else(|| {
                    format!("{} is not base64; encode it or use stringData", place())
                })?
            };
            data.insert(name, STANDARD.encode(bytes).into());
        }
    }
    secret["data"] = data.into();
    Ok(())
}
