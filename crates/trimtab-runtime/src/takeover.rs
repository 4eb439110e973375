//! The write that hands other managers' fields to ours, and what an apply leaves after it.

use serde_json::{Value, json};
use trimtab_core::{
    Desired, Object,
    internal::handover::{hand_over, has_manager, merged, restorers},
    names,
};

use crate::{Kubernetes, Result};

/// Who holds the fields that client-side `kubectl apply` set.
const CLIENT_SIDE: &str = "kubectl-client-side-apply";

/// Who scales a StatefulSet down for its replacement. If the replacement is called off, the next
/// apply takes those fields over, and so undoes that.
pub(crate) const REPLACER: &str = "trimtab-replace";

/// The parts of `metadata` that an apply can set.
const APPLIED_METADATA: [&str; 4] = ["annotations", "finalizers", "labels", "ownerReferences"];

/// The `former` managers, and those whose fields are always taken over.
fn with_usual<'a>(live: &Object, manager: &str, former: &[&'a str]) -> Vec<&'a str> {
    // A backup that was restored with kubectl also has what controllers had set.
    let client_side = Some(CLIENT_SIDE).filter(|it| !restorers(live, manager).contains(it));
    former.iter().copied().chain([REPLACER]).chain(client_side).collect()
}

/// Whether `live` has something that is taken over even if nothing else changes.
pub(crate) fn is_due(live: &Object, manager: &str, former: &[&str]) -> bool {
    live.annotation(names::LAST_APPLIED).is_some()
        || has_manager(live, manager, &with_usual(live, manager, former))
}

/// `live` as it must be before `desired` is applied, if that differs.
pub(crate) fn prepare(live: &Object, desired: &Desired, former: &[&str]) -> Result<Option<Object>> {
    let handed = hand_over(live, desired, &with_usual(live, desired.manager(), former));
    if live.annotation(names::LAST_APPLIED).is_none() {
        return Ok(handed);
    }
    let mut value = handed.unwrap_or_else(|| live.clone()).into_value();
    if let Some(Value::Object(annotations)) = value.pointer_mut("/metadata/annotations") {
        annotations.remove(names::LAST_APPLIED);
    }
    Ok(Some(Object::new(value)?))
}

/// The JSON patch that turns `live` into `prepared`.
pub(crate) fn operations(live: &Object, prepared: &Object) -> Vec<Value> {
    let fields = ["managedFields", "annotations"].map(|field| format!("/metadata/{field}"));
    patch(live.value(), prepared.value(), fields)
}

fn patch(before: &Value, after: &Value, pointers: impl IntoIterator<Item = String>) -> Vec<Value> {
    let operation = |path: String| match (before.pointer(&path), after.pointer(&path)) {
        (before, after) if before == after => None,
        (_, Some(value)) => Some(json!({"op": "add", "path": path, "value": value})),
        (_, None) => Some(json!({"op": "remove", "path": path})),
    };
    pointers.into_iter().filter_map(operation).collect()
}

impl Kubernetes {
    /// What an apply of `desired` would leave of `live`, once that has become `prepared`.
    ///
    /// A dry-run cannot follow a patch that was itself only dry-run. So the two are merged here,
    /// and the server is asked to default and validate the result.
    pub(crate) async fn predict(
        &self,
        live: &Object,
        prepared: &Object,
        desired: &Desired,
    ) -> Result<Object> {
        let after = merged(prepared, desired);
        let fields = [live.value(), &after].into_iter().filter_map(Value::as_object).flatten();
        let mut pointers: Vec<_> = fields
            .filter(|(field, _)| !["apiVersion", "metadata"].contains(&field.as_str()))
            .map(|(field, _)| format!("/{}", field.replace('~', "~0").replace('/', "~1")))
            .collect();
        pointers.sort();
        pointers.dedup();
        let metadata = APPLIED_METADATA.into_iter().chain(["managedFields"]);
        pointers.extend(metadata.map(|field| format!("/metadata/{field}")));
        self.send_patch(live, desired.manager(), patch(live.value(), &after, pointers), true).await
    }
}
