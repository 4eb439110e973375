//! What a Lease says about its operator, so that `explain` can tell who works on a parent.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::Selector;
use serde::{Deserialize, Serialize};
use trimtab_core::Object;
use trimtab_runtime::{Scope, internal::selects, parse_selector};

/// The label with the operator's name.
pub(crate) const LEASE_OF: &str = "trimtab.dev/lease-of";
const SCOPE: &str = "trimtab.dev/scope";

/// The parents that a Lease's holder works on. An empty field stands for all.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct LeaseScope {
    namespaces: Vec<String>,
    selector: String,
}

impl LeaseScope {
    pub(crate) fn new(scope: &Scope, selector: &Selector) -> Self {
        Self { namespaces: scope.names().map(Into::into).collect(), selector: selector.to_string() }
    }

    pub(crate) fn of(lease: &Object) -> Option<Self> {
        serde_json::from_str(lease.annotation(SCOPE)?).ok()
    }

    pub(crate) fn mark(&self, operator: &str, lease: &mut ObjectMeta) {
        lease.labels.get_or_insert_default().insert(LEASE_OF.into(), operator.into());
        let scope = serde_json::json!(self).to_string();
        lease.annotations.get_or_insert_default().insert(SCOPE.into(), scope);
    }

    /// Why it leaves `parent` out, as the end of a sentence about the operator.
    pub(crate) fn excludes(&self, parent: &Object) -> Option<String> {
        if !Scope::namespaces(&self.namespaces).includes(parent.key().namespace.as_deref()) {
            return Some(format!("works only in {}", self.namespaces.join(", ")));
        }
        let is_selected = selects(&parse_selector(&self.selector).ok()?, parent);
        (!is_selected).then(|| format!("works only on parents with the labels {}", self.selector))
    }
}
