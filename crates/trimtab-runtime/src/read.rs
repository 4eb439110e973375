use kube::{
    api::{GetParams, ListParams},
    core::Selector,
};
use serde::Deserialize;
use serde_json::Value;
use trimtab_core::{Object, ObjectKey};

use crate::{
    Cached, Error, Kind, Kubernetes, Result, Served, cache::Packed, refusal::Purpose, selector,
};

const PAGE: u32 = 500;

#[derive(Deserialize)]
struct Page {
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
        let list = |served| self.list_pages(served, namespace, selector);
        Ok(self.at_served_version(&served, list).await?.unwrap_or_default())
    }

    async fn list_pages(
        &self,
        served: Served,
        namespace: Option<&str>,
        selector: &Selector,
    ) -> Result<Vec<Cached>> {
        let kind = &served.kind;
        let mut params = ListParams::default().labels_from(selector).limit(PAGE);
        let mut objects = Vec::new();
        loop {
            let request = served.request(namespace).list(&params);
            let page: Page = self.send(Purpose::Kind("list", kind), request).await?;
            objects.extend(page.items.into_iter().flatten().map(|item| item.of_kind(kind)));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(objects);
            }
        }
    }
}

/// Fails for an object that was found only at another version, which its reader would misread.
pub(crate) fn as_kind(kind: &Kind, object: Object) -> Result<Object> {
    if kind.describes(&object) { Ok(object) } else { Err(Error::NotServed(kind.clone())) }
}

/// The items of a list do not say what they are.
pub(crate) fn with_kind(kind: &Kind, mut item: Value) -> Result<Object> {
    if let Some(map) = item.as_object_mut() {
        map.insert("apiVersion".into(), kind.resource().api_version.as_str().into());
        map.insert("kind".into(), kind.resource().kind.as_str().into());
    }
    Ok(Object::new(item)?)
}
