//! What hooks work with.

mod defaults;
mod reads;

use std::{fmt, sync::Arc, time::Duration};

use kube::{Client, core::ObjectMeta};
use trimtab_controller::{Pass, Result};

use crate::{Parent, graph::Node, run::Run};

/// One pass, as one step or the parent's hooks see it. Cloning it is cheap.
///
/// ```
/// # use k8s_openapi::api::core::v1::Secret;
/// # use trimtab_controller::Result;
/// # use trimtab_reconciler::{Context, Parent};
/// /// The hooks of one pass share a counter.
/// async fn login<P: Parent>(cx: Context<P, u32>) -> Result<Secret> {
///     let given: Secret = cx.get("admin").await?;
///     cx.data(|copies| *copies += 1);
///     Ok(Secret { metadata: cx.metadata("-login"), data: given.data, ..Default::default() })
/// }
/// ```
pub struct Context<P, D = ()> {
    pub(crate) run: Arc<Run<P, D>>,
    /// `None` in the parent's hooks.
    pub(crate) step: Option<usize>,
}

impl<P: Parent, D: Send + 'static> Context<P, D> {
    /// The parent, as it was when the pass began.
    pub fn parent(&self) -> &P {
        &self.run.parent
    }

    /// Metadata for a child that is named like its parent, plus `suffix`.
    pub fn metadata(&self, suffix: &str) -> ObjectMeta {
        ObjectMeta {
            name: Some(format!("{}{suffix}", self.pass().parent().key().name)),
            ..ObjectMeta::default()
        }
    }

    /// The operator's client. Declare what it needs with [`rule`](crate::Reconciler::rule). In
    /// `plan`, and once leadership is lost, it refuses to write.
    pub fn client(&self) -> &Client {
        self.pass().cluster().client()
    }

    /// Reads or edits the data that the hooks of this pass share. Calls must not be nested.
    pub fn data<T>(&self, visit: impl FnOnce(&mut D) -> T) -> T {
        // Steps take turns on one thread, so only a nested call can find it locked.
        let mut data = self
            .run
            .data
            .try_lock_for(Duration::from_secs(1))
            .expect("`Context::data` is called inside itself");
        visit(&mut data)
    }

    /// The parent's status with this pass's edits so far.
    ///
    /// # Errors
    ///
    /// If it cannot be decoded.
    pub fn status(&self) -> Result<P::Status> {
        self.pass().status()
    }

    /// Edits the user's own fields of the status, which is written once, at the end of the pass,
    /// if it differs. A field keeps its value through passes that do not set it. A list whose
    /// items only changed places does not differ.
    ///
    /// # Errors
    ///
    /// If it cannot be decoded or encoded.
    pub fn set_status(&self, edit: impl FnOnce(&mut P::Status)) -> Result<()> {
        self.pass().set_status(edit)
    }

    /// Reports a condition of the user's own, with a CamelCase `reason`. It is removed by the next
    /// successful pass that does not set it.
    ///
    /// # Errors
    ///
    /// If `type_` is malformed or reserved.
    pub fn set_condition(
        &self,
        type_: &str,
        holds: bool,
        reason: &str,
        message: &str,
    ) -> Result<()> {
        self.pass().set_condition(type_, holds, reason, message)
    }

    /// Emits an event when the pass ends, if it stores a changed status. A later call with the same
    /// CamelCase `reason` replaces the note, and an empty note withdraws the event.
    pub fn announce(&self, reason: &'static str, note: &str) {
        self.pass().announce(reason, note);
    }

    /// Goes on, and asks for another pass after `delay` at the latest.
    pub fn requeue_after(&self, delay: Duration) {
        self.pass().requeue_after(delay);
    }

    /// Whether this pass belongs to `plan`, so that nothing that it desires will be stored.
    pub fn is_preview(&self) -> bool {
        self.pass().is_preview()
    }

    pub(crate) fn pass(&self) -> &Pass {
        &self.run.pass
    }

    pub(crate) fn node(&self) -> Option<&Node<P, D>> {
        self.run.graph.steps.get(self.step?)
    }

    pub(crate) fn for_step(&self, step: Option<usize>) -> Self {
        Self { run: self.run.clone(), step }
    }
}

impl<P, D> Clone for Context<P, D> {
    fn clone(&self) -> Self {
        Self { run: self.run.clone(), step: self.step }
    }
}

impl<P, D> fmt::Debug for Context<P, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(&self.run.pass).finish()
    }
}
