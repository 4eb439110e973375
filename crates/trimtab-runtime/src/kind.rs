use std::{
    any::TypeId,
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use kube::{
    Resource,
    core::{ApiResource, ClusterResourceScope, GroupVersionKind},
};
use trimtab_core::{Object, ObjectKey, internal::text::printable};

/// A kind at one API version, whether or not a cluster serves it.
///
/// ```
/// # use k8s_openapi::api::apps::v1::Deployment;
/// # use trimtab_runtime::Kind;
/// assert_eq!(Kind::of::<Deployment>(), Kind::new("apps/v1", "Deployment"));
/// ```
#[derive(Clone, Debug)]
pub struct Kind {
    resource: Arc<ApiResource>,
    cluster_scoped: bool,
}

impl Kind {
    /// The kind of a Rust type.
    pub fn of<K: Resource<DynamicType = (), Scope: 'static>>() -> Self {
        let cluster_scoped = TypeId::of::<K::Scope>() == TypeId::of::<ClusterResourceScope>();
        Self { resource: ApiResource::erase::<K>(&()).into(), cluster_scoped }
    }

    /// A kind by name. Requests get its plural and scope from discovery, but generated RBAC has
    /// to guess them; convert from an `ApiResource` where the plural is irregular.
    pub fn new(api_version: &str, kind: &str) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)).into()
    }

    /// Tells generated RBAC that it is cluster-scoped.
    #[must_use]
    pub fn cluster_scoped(self) -> Self {
        Self { cluster_scoped: true, ..self }
    }

    /// The names that kube's `Api` needs.
    pub fn resource(&self) -> &ApiResource {
        &self.resource
    }

    /// Whether its Rust type, or [`cluster_scoped`](Self::cluster_scoped), says that it is.
    pub fn is_cluster_scoped(&self) -> bool {
        self.cluster_scoped
    }

    /// The identity of one of its objects.
    pub fn key(&self, namespace: Option<&str>, name: &str) -> ObjectKey {
        ObjectKey::new(&self.resource.group, &self.resource.kind, namespace, name)
    }

    /// Whether `key` is of this kind, at any version.
    pub fn includes(&self, key: &ObjectKey) -> bool {
        key.group == self.resource.group && key.kind == self.resource.kind
    }

    /// Whether `object` is of this kind, at this version.
    pub fn describes(&self, object: &Object) -> bool {
        self.includes(object.key()) && object.api_version() == self.resource.api_version
    }

    fn identity(&self) -> (&str, &str) {
        (&self.resource.api_version, &self.resource.kind)
    }
}

impl From<ApiResource> for Kind {
    fn from(resource: ApiResource) -> Self {
        Self { resource: resource.into(), cluster_scoped: false }
    }
}

impl From<&Object> for Kind {
    fn from(object: &Object) -> Self {
        Self::new(object.api_version(), &object.key().kind)
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Kind {}

impl Hash for Kind {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", printable(&self.resource.kind), printable(&self.resource.api_version))
    }
}
