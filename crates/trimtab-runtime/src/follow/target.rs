use std::sync::Arc;

use kube::core::Selector;
use trimtab_core::ObjectKey;

use super::Freshness;
use crate::{Kind, Scope};

/// What to list and watch.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) kind: Kind,
    pub(crate) scope: Scope,
    pub(crate) selector: Selector,
    pub(crate) name: Option<String>,
    pub(crate) metadata_only: bool,
    /// With this, the first list comes from the server's watch cache.
    pub(crate) freshness: Option<Arc<Freshness>>,
}

impl Target {
    pub(crate) fn all(kind: Kind, scope: Scope) -> Self {
        let (selector, name, metadata_only, freshness) = Default::default();
        Self { kind, scope, selector, name, metadata_only, freshness }
    }

    pub(crate) fn object(kind: Kind, key: &ObjectKey) -> Self {
        Self {
            name: Some(key.name.clone()),
            ..Self::all(kind, Scope::namespaces(key.namespace.clone()))
        }
    }

    pub(super) fn field_selector(&self) -> Option<String> {
        let name = self.name.as_ref()?;
        let escaped = name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        Some(format!("metadata.name={escaped}"))
    }

    /// Whether someone waits for a consistent list.
    pub(super) fn wants_list(&self) -> bool {
        self.freshness.as_ref().is_some_and(|it| it.wants_list())
    }

    pub(super) async fn list_wanted(&self) {
        match &self.freshness {
            Some(freshness) => freshness.list_wanted().await,
            None => std::future::pending().await,
        }
    }
}
