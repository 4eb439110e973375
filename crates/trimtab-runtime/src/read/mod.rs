//! Gets and lists.

mod parts;

use futures::{Stream, TryStreamExt, future::ok};
use kube::{
    api::{GetParams, ListParams},
    core::Selector,
};
use trimtab_core::{Object, ObjectKey};

use self::parts::Parts;
use crate::{
    Cached, Error, Kind, Kubernetes, Result, Served, cached::Packed, refusal::Purpose, selector,
};

const PAGE: u32 = 500;

/// One part of a list.
pub(crate) enum Listed {
    Object(Cached),
    /// Its end, with the `resourceVersion` from which to watch.
    End(Option<String>),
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
            let objects = listed(self, &served, namespace, params, false).try_filter_map(|part| {
                ok(if let Listed::Object(object) = part { Some(object) } else { None })
            });
            objects.try_collect().await
        };
        Ok(self.at_served_version(&served, list).await?.unwrap_or_default())
    }
}

/// Lists one namespace, or all, through all pages. Each object is yielded as it arrives, so the
/// size of an answer does not matter.
pub(crate) fn listed(
    cluster: &Kubernetes,
    served: &Served,
    namespace: Option<&str>,
    mut params: ListParams,
    metadata_only: bool,
) -> impl Stream<Item = Result<Listed>> {
    let purpose = Purpose::Kind("list", &served.kind);
    async_stream::try_stream! {
        loop {
            let request = match metadata_only {
                true => served.request(namespace).list_metadata(&params),
                false => served.request(namespace).list(&params),
            };
            let (mut answer, mut parts) = (cluster.open(purpose, request).await?, Parts::default());
            loop {
                let chunk = cluster.chunk(purpose, &mut answer).await?;
                parts.push(chunk.as_deref());
                while let Some((head, text)) = parts.next().map_err(|_| cluster.not_json())? {
                    let item = Packed::from_text(head, text).map_err(|_| cluster.not_json())?;
                    yield Listed::Object(Cached::from_packed(&served.kind, item));
                }
                if chunk.is_none() {
                    break;
                }
            }
            let metadata = parts.finish().map_err(|_| cluster.not_json())?;
            params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                yield Listed::End(metadata.resource_version.filter(|version| !version.is_empty()));
                break;
            }
        }
    }
}

/// Fails for an object that was found only at another version, which its reader would misread.
pub(crate) fn as_kind(kind: &Kind, object: Object) -> Result<Object> {
    if kind.describes(&object) { Ok(object) } else { Err(Error::NotServed(kind.clone())) }
}
