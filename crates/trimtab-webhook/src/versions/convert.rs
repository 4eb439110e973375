//! The versions of one kind, and the conversion of one object.

use std::sync::Arc;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, ResourceExt, core::crd::merge_crds};
use serde::Serialize;
use serde_json::{Value, json};
use trimtab_controller::{Error, Result, Typed};
use trimtab_core::{Object, ObjectKey};
use trimtab_runtime::Kind;

use super::schema::{Placeholders, common, drop_nulls, fill};

type Function = Arc<dyn Fn(&Value) -> Result<Value, String> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Versions {
    pub(crate) stored: Version,
    others: Vec<Other>,
}

#[derive(Clone)]
pub(crate) struct Version {
    pub(crate) kind: Kind,
    /// With this version alone.
    pub(crate) crd: CustomResourceDefinition,
    pub(super) schema: Value,
}

#[derive(Clone)]
struct Other {
    version: Version,
    to_stored: Function,
    from_stored: Function,
}

impl Version {
    fn of<K: Typed + CustomResourceExt>() -> Self {
        let crd = K::crd();
        let schema = json!(crd.spec.versions)[0]["schema"]["openAPIV3Schema"].clone();
        Self { kind: Kind::of::<K>(), crd, schema }
    }

    pub(super) fn api_version(&self) -> &str {
        &self.kind.resource().api_version
    }
}

impl Versions {
    pub(crate) fn new<K: Typed + CustomResourceExt>() -> Self {
        Self { stored: Version::of::<K>(), others: Vec::new() }
    }

    pub(crate) fn add<V: Typed + Serialize + CustomResourceExt, K: Typed + Serialize>(
        &mut self,
        to_stored: impl Fn(V) -> K + Send + Sync + 'static,
        from_stored: impl Fn(K) -> V + Send + Sync + 'static,
    ) {
        let (to_stored, from_stored) = (untyped(to_stored), untyped(from_stored));
        self.others.push(Other { version: Version::of::<V>(), to_stored, from_stored });
    }

    /// Checks how it is put together, beside the `earlier` kinds.
    pub(crate) fn check(&self, earlier: &[Self]) -> Result<()> {
        let (stored, name) = (&self.stored.kind, self.crd_key().name);
        if earlier.iter().any(|it| it.crd_key() == self.crd_key()) {
            return Err(Error::permanent(format!(
                "{name} has two stored versions; convert each of the others to and from one"
            )));
        }
        for (at, Other { version: Version { kind, crd, .. }, .. }) in self.others.iter().enumerate()
        {
            if crd.name_any() != name || crd.spec.scope != self.stored.crd.spec.scope {
                return Err(Error::permanent(format!(
                    "{kind} is not a version of {stored}; give both the same group, kind, plural and scope"
                )));
            }
            if kind == stored || self.others[..at].iter().any(|it| it.version.kind == *kind) {
                return Err(Error::permanent(format!(
                    "{kind} is added twice; give each type its own version"
                )));
            }
        }
        self.crd().map(drop)
    }

    /// The CRD with all versions.
    pub(crate) fn crd(&self) -> Result<CustomResourceDefinition> {
        let all = self.others.iter().map(|it| &it.version).chain([&self.stored]);
        merge_crds(all.map(|it| it.crd.clone()).collect(), &self.stored.kind.resource().version)
            .map_err(|error| Error::permanent(error).context(self.crd_key()))
    }

    pub(crate) fn crd_key(&self) -> ObjectKey {
        Kind::of::<CustomResourceDefinition>().key(None, &self.stored.crd.name_any())
    }

    /// One of the versions that are not stored.
    pub(super) fn other(&self, api_version: &str) -> Option<&Version> {
        self.others.iter().map(|it| &it.version).find(|it| it.api_version() == api_version)
    }

    /// Converts by way of the stored version.
    pub(super) fn convert(&self, mut object: Value, to: &str) -> Result<Value, String> {
        let other =
            |version: &str| match self.others.iter().find(|it| it.version.api_version() == version)
            {
                None if version != self.stored.api_version() => {
                    Err(format!("this build of the operator does not know {version}"))
                }
                found => Ok(found),
            };
        if let Some(from) = other(object["apiVersion"].as_str().unwrap_or_default())? {
            object = call(&from.to_stored, &object, &from.version, &self.stored)?;
        }
        if let Some(to) = other(to)? {
            object = call(&to.from_stored, &object, &self.stored, &to.version)?;
        }
        Ok(object)
    }

    pub(crate) fn to_stored(&self, object: Object) -> Result<Object> {
        let key = object.key().clone();
        let converted = self.convert(object.into_value(), self.stored.api_version());
        Ok(Object::new(converted.map_err(|problem| Error::permanent(problem).context(key))?)?)
    }
}

fn untyped<A: Typed, B: Serialize>(convert: impl Fn(A) -> B + Send + Sync + 'static) -> Function {
    Arc::new(move |object| {
        // The decoder's own message quotes the value, and the API server logs ours.
        let typed = serde_path_to_error::deserialize(object)
            .map_err(|error| format!("{} does not fit its Rust type", error.path()))?;
        serde_json::to_value(convert(typed))
            .map_err(|_| "the result cannot be written as JSON".into())
    })
}

/// For an apply, the server also converts parts of an object, which lack required and defaulted fields. Such a
/// part is converted twice, with different placeholders, and what depends on them is left out.
fn call(
    function: &Function,
    object: &Value,
    from: &Version,
    to: &Version,
) -> Result<Value, String> {
    let first = fill(object.clone(), &from.schema, Placeholders::First);
    let mut converted = function(&first)?;
    if first != *object
        && let Ok(second) = function(&fill(object.clone(), &from.schema, Placeholders::Second))
    {
        converted = common(&converted, &second).unwrap_or(converted);
    }
    if ["name", "namespace", "uid"]
        .iter()
        .any(|it| object["metadata"][it] != converted["metadata"][it])
    {
        return Err(format!(
            "the conversion to {} does not carry the metadata over",
            to.api_version()
        ));
    }
    drop_nulls(&mut converted, &to.schema);
    Ok(converted)
}
