use kube::{
    api::{GetParams, ListParams},
    core::Selector,
};
use serde::Deserialize;
use serde_json::Value;
use trimtab_core::{Object, ObjectKey};

use crate::{Cached, Kind, Kubernetes, Result, Served, cache::Packed, refusal::Purpose, selector};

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

    pub(crate) async fn get(&self, served: &Served, key: &ObjectKey) -> Result<Option<Object>> {
        let request =
            served.request(key.namespace.as_deref()).get(&key.name, &GetParams::default());
        match self.send(Purpose::Object("read", key), request).await {
            Err(error) if error.is_not_found() => Ok(None),
            value => Ok(Some(Object::new(value?)?)),
        }
    }

    /// The objects that match `selector`, in one namespace or in all. A kind that is not served
    /// has none.
    ///
    /// # Errors
    ///
    /// If any page fails or any object cannot be read: there is no partial list.
    pub async fn list(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        selector: &Selector,
    ) -> Result<Vec<Object>> {
        self.list_packed(kind, namespace, selector).await?.iter().map(Cached::whole).collect()
    }

    pub(crate) async fn list_packed(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        selector: &Selector,
    ) -> Result<Vec<Cached>> {
        selector::check(selector)?;
        let Some(served) = self.discover(kind).await? else { return Ok(Vec::new()) };
        let mut params = ListParams::default().labels_from(selector).limit(PAGE);
        let mut objects = Vec::new();
        loop {
            let request = served.request(namespace).list(&params);
            let page: Page = match self.send(Purpose::Kind("list", kind), request).await {
                Err(error) if error.is_not_found() && objects.is_empty() => {
                    self.discovery.forget(kind);
                    return Ok(objects);
                }
                page => page?,
            };
            objects.extend(page.items.into_iter().flatten().map(|item| item.of_kind(kind)));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(objects);
            }
        }
    }
}

/// The items of a list do not say what they are.
pub(crate) fn with_kind(kind: &Kind, mut item: Value) -> Result<Object> {
    if let Some(map) = item.as_object_mut() {
        map.insert("apiVersion".into(), kind.resource().api_version.as_str().into());
        map.insert("kind".into(), kind.resource().kind.as_str().into());
    }
    Ok(Object::new(item)?)
}
