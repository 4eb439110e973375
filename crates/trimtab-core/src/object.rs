use std::{fmt, sync::Arc};

use serde::{Serialize, Serializer, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::{
    Error, ObjectKey,
    names::{self, is_domain},
    redact::is_meant_as_secret,
    text::printable,
    tree::Tree,
};

/// What the server writes into `metadata` for its own purposes.
pub(crate) const BOOKKEEPING: &[&str] = &[
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// A Kubernetes object of any kind, known to have an identity. Cloning it is cheap.
///
/// `Debug` shows the identity alone, so that a Secret cannot reach a log through it.
///
/// ```
/// # use serde_json::json;
/// # use trimtab_core::Object;
/// let knobs = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "knobs"}});
/// let mut knobs = Object::new(knobs)?;
/// knobs.set_namespace(Some("shop"));
/// assert_eq!(knobs.key().to_string(), "ConfigMap shop/knobs");
/// # Ok::<(), trimtab_core::Error>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Object(Arc<Inner>);

#[derive(Clone, PartialEq)]
struct Inner {
    key: ObjectKey,
    tree: Tree,
}

impl Object {
    /// Wraps a JSON value.
    ///
    /// # Errors
    ///
    /// If `apiVersion`, `kind` or `metadata.name` is missing or malformed.
    pub fn new(value: Value) -> Result<Self, Error> {
        Ok(Self::with_tree(identify(&value)?, Tree::Built(value)))
    }

    pub(crate) fn with_tree(key: ObjectKey, tree: Tree) -> Self {
        Self(Arc::new(Inner { key, tree }))
    }

    pub(crate) fn tree(&self) -> &Tree {
        &self.0.tree
    }

    /// Converts a typed object, such as a `Deployment` or a `DynamicObject`.
    ///
    /// # Errors
    ///
    /// As [`Object::new`], or if the value has no JSON form.
    pub fn from_typed(typed: &impl Serialize) -> Result<Self, Error> {
        Self::new(serde_json::to_value(typed).map_err(|error| Error::Unidentified {
            what: "an object".into(),
            problem: format!("has no JSON form ({error}); correct its Serialize implementation"),
        })?)
    }

    /// Converts to a typed object.
    ///
    /// # Errors
    ///
    /// If the object does not fit `K`.
    pub fn parse<K: DeserializeOwned>(&self) -> Result<K, Error> {
        K::deserialize(self.value()).map_err(|error| Error::Decode {
            key: self.key().clone().into(),
            problem: if is_meant_as_secret(self.key(), self.value()) {
                // The decoder quotes what it could not read.
                format!("it is not a {}", std::any::type_name::<K>())
            } else {
                error.to_string()
            },
        })
    }

    /// The identity.
    pub fn key(&self) -> &ObjectKey {
        &self.0.key
    }

    /// The JSON form, with a Secret's values in it.
    pub fn value(&self) -> &Value {
        self.0.tree.get()
    }

    /// Unwraps the JSON form.
    pub fn into_value(self) -> Value {
        Arc::unwrap_or_clone(self.0).tree.get_mut().take()
    }

    /// `apiVersion`, such as `apps/v1`.
    pub fn api_version(&self) -> &str {
        self.value()["apiVersion"].as_str().unwrap_or_default()
    }

    /// `metadata.uid`, which every stored object has.
    pub fn uid(&self) -> Option<&str> {
        self.metadata()["uid"].as_str()
    }

    /// `metadata.resourceVersion`, which every stored object has.
    pub fn resource_version(&self) -> Option<&str> {
        self.metadata()["resourceVersion"].as_str()
    }

    /// `metadata.generation`, for kinds that have one.
    pub fn generation(&self) -> Option<i64> {
        self.metadata()["generation"].as_i64()
    }

    /// Whether the object has been deleted and waits for its finalizers.
    pub fn is_terminating(&self) -> bool {
        self.0.tree.is_terminating()
    }

    /// Whether its annotation forbids trimtab to delete it.
    pub fn is_protected(&self) -> bool {
        self.annotation(names::PRUNE).is_some_and(|value| value.eq_ignore_ascii_case("false"))
    }

    /// The value of one label.
    pub fn label(&self, name: &str) -> Option<&str> {
        self.metadata()["labels"][name].as_str()
    }

    /// All labels.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        pairs(&self.metadata()["labels"])
            .filter_map(|(name, it)| Some((name.as_str(), it.as_str()?)))
    }

    /// The value of one annotation.
    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.metadata()["annotations"][name].as_str()
    }

    /// `metadata.finalizers`.
    pub fn finalizers(&self) -> impl Iterator<Item = &str> {
        items(&self.metadata()["finalizers"]).iter().filter_map(Value::as_str)
    }

    /// Whether an owner reference names this uid.
    pub fn is_owned_by(&self, uid: &str) -> bool {
        items(&self.metadata()["ownerReferences"]).iter().any(|owner| owner["uid"] == uid)
    }

    /// The entry of `status.conditions` with this type.
    pub fn condition(&self, type_: &str) -> Option<&Value> {
        items(&self.value()["status"]["conditions"]).iter().find(|c| c["type"] == type_)
    }

    /// Sets or clears the namespace.
    pub fn set_namespace(&mut self, namespace: Option<&str>) {
        if self.key().namespace.as_deref() == namespace {
            return;
        }
        Arc::make_mut(&mut self.0).key.namespace = namespace.map(str::to_owned);
        match namespace {
            Some(namespace) => self.metadata_mut().insert("namespace".into(), namespace.into()),
            None => self.metadata_mut().remove("namespace"),
        };
    }

    /// Sets one label.
    pub fn set_label(&mut self, name: &str, value: &str) {
        map_at(self.metadata_mut(), "labels").insert(name.into(), value.into());
    }

    /// Sets one annotation.
    pub fn set_annotation(&mut self, name: &str, value: &str) {
        map_at(self.metadata_mut(), "annotations").insert(name.into(), value.into());
    }

    /// The object without what the server adds for its own purposes, such as `managedFields`.
    #[must_use]
    pub fn without_bookkeeping(mut self) -> Self {
        self.metadata_mut().retain(|field, _| !BOOKKEEPING.contains(&field.as_str()));
        self
    }

    /// The object with a Secret's values hidden, in a form that no server accepts.
    ///
    /// Of a Secret, or of what was plainly meant as one, only the keys and the metadata that is
    /// known to be safe remain. Any other object is returned as it is.
    #[must_use]
    pub fn redacted(mut self) -> Self {
        if is_meant_as_secret(self.key(), self.value()) {
            *self.value_mut() = crate::redact::secret(self.value());
        }
        self
    }

    pub(crate) fn metadata(&self) -> &Value {
        &self.value()["metadata"]
    }

    /// The caller leaves the identity alone.
    pub(crate) fn value_mut(&mut self) -> &mut Value {
        Arc::make_mut(&mut self.0).tree.get_mut()
    }

    pub(crate) fn metadata_mut(&mut self) -> &mut Map<String, Value> {
        map_at(as_map(self.value_mut()), "metadata")
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Object({})", self.key())
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.value().serialize(serializer)
    }
}

/// Whether `container` is the Namespace or the CRD of `other`, so that deleting it destroys `other`.
pub fn contains(container: &Object, other: &ObjectKey) -> bool {
    let spec = &container.value()["spec"];
    match container.key().group_kind() {
        ("", "Namespace") => other.namespace.as_ref() == Some(&container.key().name),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => {
            spec["group"] == other.group && spec["names"]["kind"] == other.kind
        }
        _ => false,
    }
}

/// Whether the object can [contain](contains) others: a Namespace or a CRD.
pub fn is_container(key: &ObjectKey) -> bool {
    matches!(
        key.group_kind(),
        ("", "Namespace") | ("apiextensions.k8s.io", "CustomResourceDefinition")
    )
}

/// The way to the Pod's spec in an object of a built-in kind, if it has one.
pub(crate) fn pod_spec_path(key: &ObjectKey) -> Option<&'static [&'static str]> {
    Some(match key.group_kind() {
        ("apps", _) | ("batch", "Job") | ("", "ReplicationController") => {
            &["spec", "template", "spec"]
        }
        ("batch", "CronJob") => &["spec", "jobTemplate", "spec", "template", "spec"],
        ("", "Pod") => &["spec"],
        ("", "PodTemplate") => &["template", "spec"],
        _ => return None,
    })
}

/// `spec.replicas`, which is 1 by default.
pub fn replicas(workload: &Object) -> i64 {
    workload.value()["spec"]["replicas"].as_i64().unwrap_or(1)
}

/// The items of a list; none for anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The keys and values of a map; none for anything else.
pub(crate) fn pairs(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The map under `field`, made if there is none.
pub(crate) fn map_at<'a>(
    parent: &'a mut Map<String, Value>,
    field: &str,
) -> &'a mut Map<String, Value> {
    as_map(parent.entry(field).or_insert(Value::Null))
}

pub(crate) fn as_map(value: &mut Value) -> &mut Map<String, Value> {
    match value {
        Value::Object(map) => map,
        other => {
            *other = Value::Object(Map::new());
            as_map(other)
        }
    }
}

fn identify(value: &Value) -> Result<ObjectKey, Error> {
    let kind = value["kind"].as_str().filter(|kind| !kind.is_empty());
    let fail = |problem: String| Error::Unidentified {
        what: kind.map_or("an object".into(), |kind| format!("a {}", printable(kind))),
        problem,
    };
    let text = |field: &str, value: &'_ Value| match value {
        Value::String(text) if !text.is_empty() => Ok(text.clone()),
        Value::String(_) | Value::Null => Err(fail(format!("has no {field}; set it"))),
        _ => Err(fail(format!("has a {field} that is not a string; put it in quotes"))),
    };
    if !value.is_object() {
        return Err(fail("must be a map with apiVersion, kind and metadata".into()));
    }
    let kind = text("kind", &value["kind"])?;
    let api_version = text("apiVersion", &value["apiVersion"])?;
    let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
    if !is_domain(version) || (api_version.contains('/') && !is_domain(group)) {
        return Err(fail("has a malformed apiVersion; write it like v1 or apps/v1".into()));
    }
    let metadata = &value["metadata"];
    let name = text("metadata.name", &metadata["name"])?;
    let namespace = match &metadata["namespace"] {
        Value::Null => None,
        Value::String(namespace) if namespace.is_empty() => None,
        other => Some(text("metadata.namespace", other)?),
    };
    for (field, fits, shape) in [
        ("labels", Value::is_object as fn(&Value) -> bool, "map"),
        ("annotations", Value::is_object, "map"),
        ("ownerReferences", Value::is_array, "list"),
    ] {
        if !metadata[field].is_null() && !fits(&metadata[field]) {
            return Err(fail(format!("has a malformed metadata.{field}; make it a {shape}")));
        }
    }
    Ok(ObjectKey { group: group.to_owned(), kind, namespace, name })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_cannot_be_identified_says_why() {
        let with = |api_version, metadata| json!({"apiVersion": api_version, "kind": "Pod", "metadata": metadata});
        for (value, expected) in [
            (json!([]), "must be a map"),
            (json!({}), "has no kind"),
            (with("v1", json!({"generateName": "x-"})), "a Pod has no metadata.name"),
            (with("v1", json!({"name": 7})), "put it in quotes"),
            (with("v1", json!("x")), "has no metadata.name"),
            (with("../../x", json!({"name": "x"})), "malformed apiVersion"),
            (with("v1?watch=1", json!({"name": "x"})), "malformed apiVersion"),
            (with("v1", json!({"name": "x", "labels": ["a"]})), "metadata.labels; make it a map"),
        ] {
            let error = Object::new(value).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn neither_debug_nor_a_decoding_error_shows_a_secret() {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "till"}, "data": "plum"});
        let secret = Object::new(secret).unwrap();
        #[derive(Debug, serde::Deserialize)]
        struct Typed {
            #[serde(rename = "data")]
            _data: u8,
        }
        let shown = format!("{secret:?} {:?}", secret.parse::<Typed>().unwrap_err());
        assert!(shown.contains("till") && !shown.contains("plum"), "{shown}");
    }
}
