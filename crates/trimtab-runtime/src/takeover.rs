//! The one write to a child that is not an apply: it hands a former manager's fields to ours.

use serde_json::{Value, json};
use trimtab_core::{Object, merge_managers, names, without_fields_of};

use crate::{Kubernetes, Result, read::with_kind};

/// Who holds the fields that client-side `kubectl apply` set.
pub(crate) const CLIENT_SIDE: &str = "kubectl-client-side-apply";

/// Who else holds fields that came from a manifest: `kubectl apply --server-side`, and the name
/// that the server gives to whatever an object had before fields were tracked.
pub(crate) const MANIFEST_MANAGERS: &[&str] = &["kubectl", "before-first-apply"];

/// The JSON patch that takes `live` over; empty where there is nothing to take.
pub(crate) fn operations(live: &Object, manager: &str, former: &[&str]) -> Vec<Value> {
    let merged = merge_managers(live, manager, former).map(
        |entries| json!({"op": "replace", "path": "/metadata/managedFields", "value": entries}),
    );
    let annotation = live.annotation(names::LAST_APPLIED).map(|_| {
        json!({"op": "remove", "path": format!("/metadata/annotations/{}", names::LAST_APPLIED.replace('/', "~1"))})
    });
    merged.into_iter().chain(annotation).collect()
}

impl Kubernetes {
    /// What an apply leaves after a takeover, given what it leaves without one.
    ///
    /// A dry-run cannot follow a patch that was itself only dry-run. So the former managers'
    /// fields are removed here, and the server is asked which of them are defaults that come back.
    pub(crate) async fn predict_takeover(
        &self,
        applied: &Object,
        manager: &str,
        former: &[&str],
    ) -> Result<Object> {
        let mut bare = without_fields_of(applied, manager, former);
        if let Some(Value::Object(annotations)) = bare.pointer_mut("/metadata/annotations") {
            annotations.remove(names::LAST_APPLIED);
        }
        let bare = with_kind(&applied.into(), bare)?;
        let whole = json!({"op": "replace", "path": "", "value": bare});
        self.patch(applied, manager, vec![whole], true).await
    }
}

/// `live` as the patch would leave its `managedFields`, if there is anything to take over.
pub(crate) fn locally(live: &Object, manager: &str, former: &[&str]) -> Result<Option<Object>> {
    if operations(live, manager, former).is_empty() {
        return Ok(None);
    }
    let mut value = live.value().clone();
    if let Some(merged) = merge_managers(live, manager, former) {
        value["metadata"]["managedFields"] = merged.into();
    }
    Ok(Some(Object::new(value)?))
}
