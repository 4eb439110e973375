use std::{fmt, sync::Arc};

use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::{Map, Value, value::RawValue};
use trimtab_core::{Object, internal::ownership::index_key};

use super::{name::Name, text::Text};
use crate::Kind;

/// An object as JSON text, which takes a tenth of the memory of its tree, and what is needed to
/// find and order it without parsing.
#[derive(Clone)]
pub(crate) struct Packed {
    pub(super) name: Name,
    pub(super) uid: Option<Box<str>>,
    pub(super) resource_version: Option<Box<str>>,
    pub(super) generation: Option<i64>,
    pub(super) outdated: bool,
    pub(super) terminating: bool,
    pub(super) owner: Option<Arc<str>>,
    pub(super) json: Text,
}

impl Packed {
    pub(super) fn new(object: &Object) -> Self {
        let observed = object.value()["status"]["observedGeneration"].as_i64();
        Self::with(object, observed, serde_json::to_string(object).unwrap_or_default().into())
    }

    /// `head` is what was read of `json`.
    pub(crate) fn from_text(head: Head<'_>, json: &str) -> Result<Self, trimtab_core::Error> {
        let (head, observed) = head.into_parts()?;
        Ok(Self::with(&head, observed, json.into()))
    }

    fn with(head: &Object, observed: Option<i64>, json: Box<str>) -> Self {
        Self {
            name: Name::of(head.key()),
            uid: head.uid().map(Into::into),
            resource_version: head.resource_version().map(Into::into),
            generation: head.generation(),
            outdated: head.generation() != observed,
            terminating: head.is_terminating(),
            owner: index_key(head).map(Into::into),
            json: Text::Plain(json),
        }
    }

    /// An object that is nested deeper than JSON is read keeps only its head. That has no proof of
    /// ownership and fits no parent's type, so it fails alone and is not touched.
    pub(super) fn unpack(&self, kind: &Kind) -> Value {
        self.unpack_whole(kind).unwrap_or_else(|| self.unpack_head(kind))
    }

    pub(super) fn unpack_head(&self, kind: &Kind) -> Value {
        let head = Head::read(&self.json.get()).map(Head::into_value).ok();
        head.and_then(|head| with_kind(kind, head)).expect("it had a head when it was packed")
    }

    pub(super) fn unpack_whole(&self, kind: &Kind) -> Option<Value> {
        with_kind(kind, self.json.parse().ok()?)
    }
}

/// The items of a list do not say what they are.
fn with_kind(kind: &Kind, mut item: Value) -> Option<Value> {
    let (fields, resource) = (item.as_object_mut()?, kind.resource());
    for (field, text) in [("apiVersion", &resource.api_version), ("kind", &resource.kind)] {
        if fields.get(field).is_none_or(|it| it != text) {
            fields.insert(field.into(), text.as_str().into());
        }
    }
    Some(item)
}

/// Keeps the server's text, so that no list or event ever exists as a tree, and no Rust type can
/// fail to decode it and so stop a watch.
impl<'de> Deserialize<'de> for Packed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let head = Head::read(json.get()).map_err(D::Error::custom)?;
        let (head, observed) = head.into_parts().map_err(D::Error::custom)?;
        Ok(Self::with(&head, observed, json.into()))
    }
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

#[derive(Deserialize)]
pub(crate) struct Head<'a> {
    metadata: Metadata,
    /// A custom resource's can be of any type.
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: Value,
    namespace: Value,
    uid: Value,
    resource_version: Value,
    generation: Value,
    deletion_timestamp: Value,
    finalizers: Value,
    labels: Value,
    annotations: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    observed_generation: Option<i64>,
}

impl<'a> Head<'a> {
    fn read(json: &'a str) -> serde_json::Result<Self> {
        serde_json::from_str(json)
    }

    /// Its metadata, and `status.observedGeneration`.
    fn into_parts(self) -> Result<(Object, Option<i64>), trimtab_core::Error> {
        let status = self.status.and_then(|it| serde_json::from_str::<Status>(it.get()).ok());
        Ok((Object::new(self.into_value())?, status.and_then(|it| it.observed_generation)))
    }

    /// As an object of no particular kind.
    fn into_value(self) -> Value {
        let metadata = self.metadata;
        let metadata = [
            ("name", metadata.name),
            ("namespace", metadata.namespace),
            ("uid", metadata.uid),
            ("resourceVersion", metadata.resource_version),
            ("generation", metadata.generation),
            ("deletionTimestamp", metadata.deletion_timestamp),
            ("finalizers", metadata.finalizers),
            ("labels", metadata.labels),
            ("annotations", metadata.annotations),
        ];
        let metadata = metadata.into_iter().filter(|(_, value)| !value.is_null()).collect();
        let root = [("apiVersion", "v1".into()), ("kind", "Object".into()), ("metadata", metadata)];
        Map::from_iter(root.map(|(field, value)| (field.to_owned(), value))).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unpacked(body: &str) -> (bool, Value) {
        let metadata = r#"{"name": "x", "generation": 2, "finalizers": ["a.b/c"]}"#;
        let json = format!(r#"{{"metadata": {metadata}, {body}}}"#);
        let packed: Packed = serde_json::from_str(&json).unwrap();
        (packed.outdated, packed.unpack(&Kind::new("a.b/v1", "Kiln")))
    }

    #[test]
    fn a_status_of_any_type_is_packed() {
        for (status, outdated) in [
            (r#"{"observedGeneration": 2}"#, false),
            (r#"{"observedGeneration": 1}"#, true),
            (r#"{"observedGeneration": "2"}"#, true),
            (r#""fine""#, true),
            ("null", true),
        ] {
            let (is_outdated, object) = unpacked(&format!(r#""status": {status}"#));
            assert_eq!(is_outdated, outdated, "{status}");
            assert_eq!(object["status"], serde_json::from_str::<Value>(status).unwrap());
        }
    }

    #[test]
    fn an_object_that_is_nested_too_deeply_keeps_its_head() {
        let (_, object) = unpacked(&format!(r#""spec": {}{}"#, "[".repeat(500), "]".repeat(500)));
        assert_eq!((&object["kind"], &object["metadata"]["name"]), (&"Kiln".into(), &"x".into()));
        assert!(object["spec"].is_null());
        // They are written as a whole, so one that went missing here would be removed.
        assert_eq!(object["metadata"]["finalizers"][0], "a.b/c");
    }
}
