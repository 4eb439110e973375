use serde_json::{Value, json};
use trimtab_core::Object;
use trimtab_runtime::{
    Kubernetes,
    internal::{Writer, patch, record},
};

use crate::{Result, parents::Parents};

/// Adds and removes parents' finalizers. Every finalizer that trimtab writes goes through here.
#[derive(Clone, Copy)]
pub struct Finalizers<'a> {
    /// Where to write.
    pub cluster: &'a Kubernetes,
    /// Their cache takes in the answer.
    pub parents: &'a dyn Parents,
    /// The field manager.
    pub manager: &'a str,
    /// From whom the cache hides the write's echo.
    pub writer: Option<Writer>,
}

impl Finalizers<'_> {
    /// Makes `finalizer` present or absent. Returns the parent as stored, if that took a write.
    ///
    /// # Errors
    ///
    /// If `parent` has changed or gone, so this never brings a deleted object back. A wait if the
    /// parent is not [admitted](Parents::admit).
    pub async fn set(
        self,
        parent: &Object,
        finalizer: &str,
        present: bool,
    ) -> Result<Option<Object>> {
        let annotation = self.parents.annotation(parent, finalizer, present);
        let is_annotated =
            annotation.as_ref().is_none_or(|(name, it)| parent.annotation(name) == it.as_deref());
        let mut finalizers: Vec<_> = parent.finalizers().collect();
        match (finalizers.contains(&finalizer), present) {
            (true, false) => finalizers.retain(|held| *held != finalizer),
            (false, true) => finalizers.push(finalizer),
            (true, true) if !is_annotated => {}
            _ => return Ok(None),
        }
        if present {
            self.parents.admit(parent)?;
        }
        let mut operations =
            vec![json!({"op": "add", "path": "/metadata/finalizers", "value": finalizers})];
        let annotation = annotation.map(|(name, value)| (name.to_owned(), value));
        operations.extend(set_annotations(parent, Vec::from_iter(annotation)));
        let write = patch(self.cluster, parent, self.manager, operations, false);
        Ok(Some(record(self.parents.store(), parent.key(), self.writer, write).await?))
    }
}

/// Each annotation's name, and its value unless it is to be removed.
pub(crate) type Annotations = Vec<(String, Option<String>)>;

/// The operation of a JSON patch that makes those changes, if there is anything to change.
pub(crate) fn set_annotations(parent: &Object, changes: Annotations) -> Option<Value> {
    let before = parent.value()["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    let mut all = before.clone();
    for (name, value) in changes {
        match value {
            Some(value) => all.insert(name, value.into()),
            None => all.remove(&name),
        };
    }
    (all != before).then(|| json!({"op": "add", "path": "/metadata/annotations", "value": all}))
}
