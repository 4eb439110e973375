//! The soak's own way into the cluster, on which no fault is injected.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret, Service},
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams},
};
use serde_json::Value;
use trimtab::provider::ProviderConfig;
use trimtab_testkit::eventually;

use super::{kiosk::Kiosk, shop::Shop};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Shop,
    Kiosk,
    ProviderConfig,
    ConfigMap,
    Secret,
    Service,
    Deployment,
}

impl Kind {
    pub(crate) const PARENTS: [Self; 3] = [Self::Shop, Self::Kiosk, Self::ProviderConfig];
    pub(crate) const CHILDREN: [Self; 4] =
        [Self::ConfigMap, Self::Secret, Self::Service, Self::Deployment];

    pub(crate) fn resource(self) -> ApiResource {
        match self {
            Self::Shop => ApiResource::erase::<Shop>(&()),
            Self::Kiosk => ApiResource::erase::<Kiosk>(&()),
            Self::ProviderConfig => ApiResource::erase::<ProviderConfig>(&()),
            Self::ConfigMap => ApiResource::erase::<ConfigMap>(&()),
            Self::Secret => ApiResource::erase::<Secret>(&()),
            Self::Service => ApiResource::erase::<Service>(&()),
            Self::Deployment => ApiResource::erase::<Deployment>(&()),
        }
    }

    /// A ProviderConfig has no namespace, so `namespace` is ignored for it.
    pub(crate) fn key(self, namespace: &str, name: &str) -> Key {
        let namespace = if self == Self::ProviderConfig { "" } else { namespace };
        Key { kind: self, namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) kind: Kind,
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}/{}", self.kind, self.namespace, self.name)
    }
}

pub(crate) type Objects = BTreeMap<Key, DynamicObject>;

/// Repeats each request until it is answered, as the server may just have restarted.
#[derive(Clone)]
pub(crate) struct Store(pub(crate) Client);

impl Store {
    pub(crate) async fn get(&self, key: &Key) -> Option<DynamicObject> {
        let api = self.api(key.kind, &key.namespace);
        eventually(&format!("a read of {key}"), || api.get_opt(&key.name)).await
    }

    pub(crate) async fn list(&self, kind: Kind, namespace: &str) -> Objects {
        let (api, all) = (self.api(kind, namespace), Default::default());
        let list = eventually(&format!("a list of {kind:?}"), || api.list(&all)).await;
        list.into_iter().map(|it| (kind.key(namespace, &it.name_any()), it)).collect()
    }

    pub(crate) async fn apply(&self, key: &Key, mut object: Value) -> DynamicObject {
        let resource = key.kind.resource();
        object["apiVersion"] = resource.api_version.into();
        object["kind"] = resource.kind.into();
        object["metadata"]["name"] = key.name.as_str().into();
        let api = self.api(key.kind, &key.namespace);
        let (params, patch) = (PatchParams::apply("user").force(), Patch::Apply(object));
        eventually(&format!("an apply of {key}"), || api.patch(&key.name, &params, &patch)).await
    }

    /// Patches the object, if it exists.
    pub(crate) async fn patch(&self, key: &Key, patch: Value) {
        let api = self.api(key.kind, &key.namespace);
        let (params, patch) = (PatchParams::apply("user"), Patch::Merge(patch));
        let send = || async { or_missing(api.patch(&key.name, &params, &patch).await) };
        eventually(&format!("a patch of {key}"), send).await;
    }

    /// Deletes the object, if it exists.
    pub(crate) async fn delete(&self, key: &Key, params: DeleteParams) {
        let api = self.api(key.kind, &key.namespace);
        let send = || async { or_missing(api.delete(&key.name, &params).await) };
        eventually(&format!("a delete of {key}"), send).await;
    }

    pub(crate) fn api(&self, kind: Kind, namespace: &str) -> Api<DynamicObject> {
        match kind {
            Kind::ProviderConfig => Api::all_with(self.0.clone(), &kind.resource()),
            _ => Api::namespaced_with(self.0.clone(), namespace, &kind.resource()),
        }
    }
}

fn or_missing<T>(answer: kube::Result<T>) -> kube::Result<()> {
    match answer {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        answer => answer.map(drop),
    }
}
