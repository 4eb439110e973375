//! Shows of a Secret only what is known to be safe. Whatever is not listed here is hidden.

use serde_json::{Map, Value};
use similar::TextDiff;

use crate::{ObjectKey, names, text::is_qualified_name};

const HIDDEN: &str = "(hidden)";
const HIDDEN_KEY: &str = "(hidden key)";

/// What may be shown at one place in a Secret.
enum Safe {
    Nothing,
    /// A value that passes this test.
    If(fn(&Value) -> bool),
    /// A map, with what is safe under each key.
    Map(fn(&str) -> &'static Safe),
    List(&'static Safe),
}

const TEXT: Safe = Safe::If(Value::is_string);
const FLAG: Safe = Safe::If(Value::is_boolean);

const SECRET: Safe = Safe::Map(|field| match field {
    "apiVersion" | "kind" => &TEXT,
    "data" | "stringData" => &Safe::Map(|_| &Safe::Nothing),
    "immutable" => &FLAG,
    "metadata" => &METADATA,
    "type" => &Safe::If(is_secret_type),
    _ => &Safe::Nothing,
});

const METADATA: Safe = Safe::Map(|field| match field {
    "name" | "namespace" | "generateName" | "uid" | "resourceVersion" => &TEXT,
    "creationTimestamp" | "deletionTimestamp" => &TEXT,
    "generation" | "deletionGracePeriodSeconds" => &Safe::If(Value::is_i64),
    "labels" | "annotations" => {
        &Safe::Map(|name| if is_known(name) { &TEXT } else { &Safe::Nothing })
    }
    "finalizers" => &Safe::List(&TEXT),
    "ownerReferences" => &Safe::List(&OWNER_REFERENCE),
    "managedFields" => &Safe::List(&MANAGED_FIELDS),
    _ => &Safe::Nothing,
});

const OWNER_REFERENCE: Safe = Safe::Map(|field| match field {
    "apiVersion" | "kind" | "name" | "uid" => &TEXT,
    "controller" | "blockOwnerDeletion" => &FLAG,
    _ => &Safe::Nothing,
});

const MANAGED_FIELDS: Safe = Safe::Map(|field| match field {
    "apiVersion" | "fieldsType" | "manager" | "operation" | "subresource" | "time" => &TEXT,
    "fieldsV1" => &Safe::If(has_only_keys),
    _ => &Safe::Nothing,
});

/// The labels and annotations, besides trimtab's own, that only ever hold a name or a version.
const KNOWN: &[&str] = &[
    "app",
    "app.kubernetes.io/component",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "app.kubernetes.io/name",
    "app.kubernetes.io/part-of",
    "app.kubernetes.io/version",
    "helm.sh/chart",
    "helm.sh/resource-policy",
    "kubernetes.io/service-account.name",
    "kubernetes.io/service-account.uid",
    "meta.helm.sh/release-name",
    "meta.helm.sh/release-namespace",
    names::SET_ID,
    names::SET_MEMBER,
];

/// Whether `object` is a Secret, or was plainly meant as one: it has `stringData`, or its kind or
/// its API group is misspelt. A custom resource that is merely called Secret is not.
pub(crate) fn is_meant_as_secret(key: &ObjectKey, object: &Value) -> bool {
    let has = |field: &str| {
        object.as_object().is_some_and(|map| map.keys().any(|it| it.eq_ignore_ascii_case(field)))
    };
    let kind = key.kind.to_lowercase();
    // One wrong, missing, extra or swapped letter leaves a ratio above this.
    let resembles = kind.len() < 10 && TextDiff::from_chars("secret", kind.as_str()).ratio() > 0.8;
    let may_be_custom = key.group.contains('.') && !key.is_built_in();
    has("stringData") || resembles && (!may_be_custom || has("data"))
}

/// The safe part of a Secret, in a form that no server accepts if anything is hidden.
pub(crate) fn secret(secret: &Value) -> Value {
    let mut shown = SECRET.part(secret, &Value::Null, HIDDEN);
    // The placeholder is no base64, but it is a valid annotation and valid `stringData`.
    if shown != *secret && shown["data"].as_object().is_none_or(Map::is_empty) {
        shown["data"] = HIDDEN.into();
    }
    shown
}

/// The safe part of both sides of a change, which still shows which hidden values differ.
pub(crate) fn change(before: &Value, after: &Value) -> (Value, Value) {
    (SECRET.part(before, after, "(hidden, before)"), SECRET.part(after, before, "(hidden, after)"))
}

impl Safe {
    /// `value` with placeholders: `changed` where `other` has another value in the same place.
    fn part(&self, value: &Value, other: &Value, changed: &str) -> Value {
        match (self, value) {
            (_, Value::Null) => Value::Null,
            (Self::If(is_safe), _) if is_safe(value) => value.clone(),
            (Self::Map(safe), Value::Object(map)) => map
                .iter()
                .map(|(key, value)| {
                    // `{pin:1234}` and `{1234}` are keys without a value.
                    let is_value = value.is_null() && matches!(safe(key), Self::Nothing);
                    let shown = if is_name(key) && !is_value { key } else { HIDDEN_KEY };
                    (shown, safe(key).part(value, &other[key], changed))
                })
                .collect(),
            (Self::List(safe), Value::Array(list)) => {
                list.iter().enumerate().map(|(at, it)| safe.part(it, &other[at], changed)).collect()
            }
            _ if other.is_null() || other == value => HIDDEN.into(),
            _ => changed.into(),
        }
    }
}

/// Whether `key` could name a field, a label or an entry of `data`.
fn is_name(key: &str) -> bool {
    is_qualified_name(key)
        || key.len() <= 253 && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn is_known(name: &str) -> bool {
    let is_ours = |domain: &str| domain == "trimtab.dev" || domain.ends_with(".trimtab.dev");
    KNOWN.contains(&name) || name.split_once('/').is_some_and(|(domain, _)| is_ours(domain))
}

/// The server takes any text as a type, so only `Opaque` and `example.com/name` are shown.
fn is_secret_type(value: &Value) -> bool {
    let text = value.as_str().unwrap_or_default();
    let has_domain = text.split_once('/').is_some_and(|(domain, _)| domain.contains('.'));
    text == "Opaque" || has_domain && is_qualified_name(text)
}

fn has_only_keys(value: &Value) -> bool {
    value.as_object().is_some_and(|map| map.values().all(has_only_keys))
}
