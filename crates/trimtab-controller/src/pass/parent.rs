//! What a pass asks of, and does to, the parent itself.

use serde::Serialize;
use trimtab_core::{Lifetime, Object, Owner, names};
use trimtab_runtime::{Error as RuntimeError, Kind, Runtime};

use super::Pass;
use crate::{Error, Result, tenancy::finalizer_write};

impl Pass {
    pub(crate) fn current(&self) -> Object {
        self.0.notes.lock().written.clone().unwrap_or_else(|| self.parent().clone())
    }

    /// Makes `child` this parent's, ready to be applied: with the parent's namespace unless it has
    /// its own, an owner reference where that is legal, and the marks by which a change to it calls
    /// for another pass. Its kind must be among the [`Needs`](crate::Needs)' children.
    ///
    /// # Errors
    ///
    /// If it has no name, or its kind is not served.
    pub async fn own(&self, child: &(impl Serialize + Sync)) -> Result<Object> {
        let mut child = Object::from_typed(child)?;
        let namespaced = self.cluster().require(&Kind::from(&child)).await?.namespaced;
        let namespace = child.key().namespace.as_ref().or(self.parent().key().namespace.as_ref());
        child.set_namespace(namespace.filter(|_| namespaced).cloned().as_deref());
        Owner::parent(self.field_manager(), self.parent()).mark(&mut child, Lifetime::Bound);
        child.set_label(names::OPERATOR, self.operator());
        Ok(child)
    }

    /// Stores a finalizer on the parent, if it is not there yet. Outside a controller, and in a
    /// preview, it does nothing.
    ///
    /// # Errors
    ///
    /// If the write fails, or the parent has changed since the pass began.
    pub async fn add_finalizer(&self, finalizer: &str) -> Result<()> {
        self.set_finalizer(finalizer, true).await
    }

    /// Removes a finalizer from the parent.
    ///
    /// # Errors
    ///
    /// As [`add_finalizer`](Self::add_finalizer).
    pub async fn remove_finalizer(&self, finalizer: &str) -> Result<()> {
        self.set_finalizer(finalizer, false).await
    }

    async fn set_finalizer(&self, finalizer: &str, present: bool) -> Result<()> {
        let Some(watched) = self.watched().filter(|watched| !watched.preview) else {
            return Ok(());
        };
        let _turn = self.0.writing.lock().await;
        let parent = self.current();
        let (tenancy, change) = (watched.tenancy.as_ref(), (finalizer, present));
        let Some(write) =
            finalizer_write(self.cluster(), tenancy, &parent, self.field_manager(), change)
        else {
            return Ok(());
        };
        if present && tenancy.is_some_and(|it| it.is_closed() && !it.holds(&parent)) {
            return Err(Error::wait("its tenant is being deleted; label it with another")
                .with_reason("TenantTerminating"));
        }
        let written = trimtab_runtime::internal::record(
            &watched.parents,
            parent.key(),
            Some(watched.writer),
            write,
        )
        .await?;
        self.0.notes.lock().written = Some(written);
        Ok(())
    }

    /// Whether the parent only looks deleted, because its label names another tenant now. It
    /// stays, and goes to that tenant once this one's finalizers are removed.
    pub fn is_leaving(&self) -> bool {
        self.watched().is_some_and(|watched| watched.leaving)
    }

    /// Whether the parent was seen to be deleted with `--cascade=orphan`. Kubernetes shows that
    /// only for a moment, so `false` proves nothing.
    #[doc(hidden)]
    pub fn is_orphaning(&self) -> bool {
        is_orphaning(self.parent()) || self.watched().is_some_and(|watched| watched.saw_orphaning)
    }

    /// Fails if the cache knows the parent to be deleted by now. With `ask`, which is for the moment
    /// before something that cannot be undone, it asks the server, and fails for a new spec too.
    ///
    /// # Errors
    ///
    /// Also if the server cannot be asked.
    #[doc(hidden)]
    pub async fn confirm_parent(&self, ask: bool) -> Result<()> {
        let (parent, key) = (self.parent(), self.parent().key());
        let is_alive = if ask {
            let now = self
                .cluster()
                .read(&Kind::from(parent), key.namespace.as_deref(), &key.name)
                .await?;
            now.is_some_and(|now| {
                (now.uid(), now.generation()) == (parent.uid(), parent.generation())
                    && !now.is_terminating()
            })
        } else {
            self.watched().is_none_or(|watched| {
                watched
                    .parents
                    .get(key)
                    .is_some_and(|now| now.uid() == parent.uid() && !now.is_terminating())
            })
        };
        if is_alive { Ok(()) } else { Err(RuntimeError::Stale(format!("go on with {key}")).into()) }
    }
}

pub(crate) fn is_orphaning(parent: &Object) -> bool {
    parent.is_terminating() && parent.finalizers().any(|finalizer| finalizer == "orphan")
}
