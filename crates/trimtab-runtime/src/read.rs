use futures::{Stream, TryStreamExt};
use kube::{
    api::{GetParams, ListParams},
    core::Selector,
};
use serde::Deserialize;
use trimtab_core::{Object, ObjectKey};

use crate::{
    Cached, Error, Kind, Kubernetes, Result, Served, cached::Packed, refusal::Purpose, selector,
};

const PAGE: u32 = 500;

/// One page of a list.
pub(crate) struct Page {
    pub(crate) objects: Vec<Cached>,
    /// The `resourceVersion` from which to watch.
    pub(crate) version: Option<String>,
}

#[derive(Deserialize)]
struct List {
    metadata: kube::core::ListMeta,
    items: Option<Vec<Packed>>,
}

impl Kubernetes {
    pub(crate) fn key(&self, served: &Served, namespace: Option<&str>, name: &str) -> ObjectKey {
        let namespace = namespace.unwrap_or(self.client().default_namespace());
        served.kind.key(served.namespaced.then_some(namespace), name)
    }

    /// The object, at another version if this one is no longer served.
    pub(crate) async fn get(&self, served: &Served, key: &ObjectKey) -> Result<Option<Object>> {
        let get = |served: Served| async move {
            let request =
                served.request(key.namespace.as_deref()).get(&key.name, &GetParams::default());
            match self.send(Purpose::Object("read", key), request).await {
                Err(error) if error.is_missing(key) => Ok(None),
                value => Ok(Some(Object::new(value?)?)),
            }
        };
        Ok(self.at_served_version(served, get).await?.flatten())
    }

    /// The objects that match `selector`, in one namespace or in all. A kind that is not served
    /// has none.
    ///
    /// # Errors
    ///
    /// If any page fails or any object cannot be read: there is no partial list. Also if there are
    /// objects, and the kind is served only at other versions.
    pub async fn list(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        selector: &Selector,
    ) -> Result<Vec<Object>> {
        let objects = self.list_packed(kind, namespace, selector).await?;
        objects.iter().map(|object| as_kind(kind, object.whole()?)).collect()
    }

    /// As [`list`](Self::list), at another version if this one is not served.
    pub(crate) async fn list_packed(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        selector: &Selector,
    ) -> Result<Vec<Cached>> {
        selector::check(selector)?;
        let Some(served) = self.serving(kind).await? else { return Ok(Vec::new()) };
        let list = |served| async move {
            let params = ListParams::default().labels_from(selector).limit(PAGE);
            pages(self, &served, namespace, params, false)
                .map_ok(|it| it.objects)
                .try_concat()
                .await
        };
        Ok(self.at_served_version(&served, list).await?.unwrap_or_default())
    }
}

/// Lists one namespace, or all, a page at a time.
pub(crate) fn pages(
    cluster: &Kubernetes,
    served: &Served,
    namespace: Option<&str>,
    mut params: ListParams,
    metadata_only: bool,
) -> impl Stream<Item = Result<Page>> {
    async_stream::try_stream! {
        loop {
            let request = match metadata_only {
                true => served.request(namespace).list_metadata(&params),
                false => served.request(namespace).list(&params),
            };
            let list: List = cluster.send(Purpose::Kind("list", &served.kind), request).await?;
            let items = list.items.into_iter().flatten();
            let objects = items.map(|item| Cached::from_packed(&served.kind, item)).collect();
            let version = list.metadata.resource_version.filter(|version| !version.is_empty());
            yield Page { objects, version };
            params.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                break;
            }
        }
    }
}

/// Fails for an object that was found only at another version, which its reader would misread.
pub(crate) fn as_kind(kind: &Kind, object: Object) -> Result<Object> {
    if kind.describes(&object) { Ok(object) } else { Err(Error::NotServed(kind.clone())) }
}
