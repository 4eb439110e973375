use kube::core::Selector;
use trimtab_core::Object;

use crate::{Error, Kind, Kubernetes, Result, Runtime, Scope, selector::selects};

/// One object, or those that match a selector.
#[derive(Clone, Debug)]
pub struct Query {
    kind: Kind,
    namespace: Option<String>,
    pub(super) name: Option<String>,
    pub(super) selector: Selector,
}

impl Query {
    /// One object. The namespace is `None` exactly if the kind is cluster-scoped.
    pub fn get(kind: Kind, namespace: Option<&str>, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..Self::list(kind, namespace, Selector::default()) }
    }

    /// The matching objects in one namespace, or in all.
    pub fn list(kind: Kind, namespace: Option<&str>, selector: Selector) -> Self {
        Self { kind, namespace: namespace.map(str::to_owned), name: None, selector }
    }

    /// The kind.
    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    /// The namespace.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// Whether `object` is part of the answer.
    pub fn matches(&self, object: &Object) -> bool {
        let key = object.key();
        self.kind.includes(key)
            && (self.namespace.is_none() || self.namespace == key.namespace)
            && self.name.as_ref().is_none_or(|name| *name == key.name)
            && selects(&self.selector, object)
    }

    /// Asks the server, without subscribing. A query for all namespaces covers `scope`.
    ///
    /// # Errors
    ///
    /// If a request fails. A missing object or an unserved kind is an empty answer.
    pub async fn fetch(&self, cluster: &Kubernetes, scope: &Scope) -> Result<Vec<Object>> {
        let Some(served) = cluster.serving(&self.kind).await? else { return Ok(Vec::new()) };
        // The kind's objects exist, so an empty answer would be wrong.
        if served.kind != self.kind {
            return Err(Error::Usage(format!(
                "the cluster serves {} and not {}; read that version",
                served.kind, self.kind
            )));
        }
        if let Some(name) = &self.name {
            return Ok(Vec::from_iter(cluster.read(&self.kind, self.namespace(), name).await?));
        }
        let parts = match self.namespace() {
            Some(namespace) => vec![Some(namespace)],
            None => scope.parts(served.namespaced),
        };
        let lists = parts.into_iter().map(|part| cluster.list(&self.kind, part, &self.selector));
        Ok(futures::future::try_join_all(lists).await?.concat())
    }
}
