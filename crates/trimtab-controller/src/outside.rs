//! What a component does outside the passes of its controller.

use std::time::Duration;

use kube::core::Selector;
use serde_json::json;
use trimtab_core::{Object, internal::applying::owned_status};
use trimtab_runtime::internal::selects;

use crate::{Env, Result, controller::isolate, events, tenancy::finalizer_write};

impl Env {
    /// The labels that parents must have to be within the operator's scope.
    pub fn selector(&self) -> &Selector {
        &self.selector
    }

    /// Runs users' code as a pass is run: a panic, or more than `timeout`, is an error. Dropping
    /// the future cancels `work`.
    ///
    /// # Errors
    ///
    /// Those of `work`, and those with the reasons `Panicked` and `TimedOut`.
    #[doc(hidden)]
    pub async fn isolate(
        &self,
        work: impl Future<Output = Result<()>> + Send + 'static,
        timeout: Duration,
    ) -> Result<()> {
        isolate::run(self.tasks.track_future(work), timeout).await.result
    }

    /// Emits a `Normal` event about `object`.
    pub async fn emit(&self, object: &Object, reason: &str, note: &str) {
        events::publish(self, object, "Normal", reason, note).await;
    }

    /// Whether `object` holds a finalizer of this environment's, but is outside its
    /// [selector](Self::selector), where no pass will come to it.
    #[doc(hidden)]
    pub fn is_stranded(&self, object: &Object, finalizer: &str) -> bool {
        self.holds(object, finalizer) && !selects(&self.selector, object)
    }

    /// Whether `object` holds a finalizer of this environment's, and is within its selector.
    #[doc(hidden)]
    pub fn is_held_in_scope(&self, object: &Object, finalizer: &str) -> bool {
        self.holds(object, finalizer) && selects(&self.selector, object)
    }

    fn holds(&self, object: &Object, finalizer: &str) -> bool {
        object.finalizers().any(|held| held == finalizer)
            && self.tenancy.as_ref().is_none_or(|tenancy| tenancy.holds(object))
    }

    /// Takes what `manager` wrote to the status, and then the finalizer, off a
    /// [stranded](Self::is_stranded) object. It leaves any other object alone.
    ///
    /// # Errors
    ///
    /// If a write fails, or the object has changed.
    #[doc(hidden)]
    pub async fn release(&self, object: &Object, manager: &str, finalizer: &str) -> Result<()> {
        let mut object = object.clone();
        if self.is_stranded(&object, finalizer) && !owned_status(&object, manager).is_empty() {
            object = self.cluster.apply_status(&object, manager, json!({})).await?;
        }
        let (tenancy, change) = (self.tenancy.as_ref(), (finalizer, false));
        if self.is_stranded(&object, finalizer)
            && let Some(write) = finalizer_write(&self.cluster, tenancy, &object, manager, change)
        {
            write.await?;
        }
        Ok(())
    }
}
