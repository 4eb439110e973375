use serde_json::json;
use trimtab_core::Object;

use crate::{Kubernetes, Result};

impl Kubernetes {
    /// As [`set_finalizers`](Self::set_finalizers), and in the same write sets one annotation, or
    /// with `None` removes it.
    ///
    /// # Errors
    ///
    /// [`Error::Stale`](crate::Error::Stale) if the object has changed or gone.
    #[doc(hidden)]
    pub async fn set_finalizers_and_annotation(
        &self,
        live: &Object,
        manager: &str,
        finalizers: &[&str],
        (name, value): (&str, Option<&str>),
    ) -> Result<Object> {
        let mut annotations =
            live.value()["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
        match value {
            Some(value) => annotations.insert(name.to_owned(), value.into()),
            None => annotations.remove(name),
        };
        let operations = vec![
            json!({"op": "add", "path": "/metadata/finalizers", "value": finalizers}),
            json!({"op": "add", "path": "/metadata/annotations", "value": annotations}),
        ];
        self.patch(live, manager, operations, false).await
    }
}
