//! Which parents a component reconciles, and why one has left.

use std::sync::Arc;

use async_trait::async_trait;
use kube::core::Selector;
use trimtab_core::{Object, ObjectKey, internal::ownership::named_parent};
use trimtab_runtime::{
    Cache, Cached, Event, Kind, Kubernetes, Scope, Store,
    internal::{confirm, metadata, selects},
};

use crate::Result;

/// Hears an event, with the key of the parent that it concerns. It must not block.
pub type Listener = Arc<dyn Fn(&ObjectKey, &Event) + Send + Sync>;

/// Unregisters a [`Listener`] when it is dropped.
pub type Registration = Box<dyn Send + Sync>;

/// How an object relates to some [`Parents`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    /// It is one of them.
    Member,
    /// It has been assigned elsewhere, and stays until its finalizers have been removed.
    Leaving,
    /// It is outside the operator's selector, where no pass will remove its finalizers.
    Unselected,
    /// It is another component's.
    Foreign,
}

/// The parents of one kind that a component reconciles. An operator's components get all that its
/// selector matches. A provider narrows those down to one tenant's.
#[async_trait]
pub trait Parents: Send + Sync {
    /// The watch behind them, which may hold other objects too.
    fn store(&self) -> &Store;

    /// One of them, from the cache.
    fn get(&self, key: &ObjectKey) -> Option<Cached>;

    /// All of them, from the cache.
    fn all(&self) -> Vec<Cached>;

    /// Listens to their changes. One that joins or leaves looks created or deleted.
    fn listen(&self, listener: Listener) -> Registration;

    /// Listens to the changes of those `children` that name one of them as their parent.
    fn listen_to_children(&self, children: &Store, listener: Listener) -> Registration;

    /// Whether `object` is one of them, or why not.
    fn membership(&self, object: &Object) -> Membership;

    /// Catches up after a failover: confirms the cache, and asks the server for the objects that
    /// hold finalizers and that the cache lacks because they are unselected.
    async fn missed(&self) -> Result<Vec<Object>>;

    /// The name of this share of the operator's parents, if it is not all of them.
    fn share(&self) -> Option<&str> {
        None
    }

    /// Whether work on `parent` may begin.
    ///
    /// # Errors
    ///
    /// A wait that says why not.
    fn admit(&self, _parent: &Object) -> Result<()> {
        Ok(())
    }

    /// An annotation to store in the write that makes `finalizer` present or absent: its name, and
    /// its value unless it is to be removed.
    fn annotation(
        &self,
        _parent: &Object,
        _finalizer: &str,
        _present: bool,
    ) -> Option<(&str, Option<String>)> {
        None
    }
}

/// All objects of one kind within the operator's namespaces and selector.
pub(crate) struct Selected {
    store: Store,
    cluster: Kubernetes,
    scope: Scope,
    selector: Selector,
}

impl Selected {
    pub(crate) fn new(cluster: &Kubernetes, cache: &Cache, kind: &Kind, of: &Selector) -> Self {
        let (store, scope) = (cache.store(kind, of), cache.scope().clone());
        Self { store, cluster: cluster.clone(), scope, selector: of.clone() }
    }
}

#[async_trait]
impl Parents for Selected {
    fn store(&self) -> &Store {
        &self.store
    }

    fn get(&self, key: &ObjectKey) -> Option<Cached> {
        self.store.get(key)
    }

    fn all(&self) -> Vec<Cached> {
        self.store.all()
    }

    fn listen(&self, listener: Listener) -> Registration {
        Box::new(self.store.listen(move |event| {
            if let Some(parent) = event.after.as_ref().or(event.before.as_ref()) {
                listener(&parent.key(), event);
            }
        }))
    }

    fn listen_to_children(&self, children: &Store, listener: Listener) -> Registration {
        let parents = self.store.clone();
        Box::new(children.listen(move |event| {
            // A parent's first pass waits for the first list of its children, so that is no news.
            let states = event.before.iter().chain(&event.after).filter(|_| !event.initial);
            for parent in states.filter_map(|child| named_parent(&metadata(child))) {
                if parents.kind().includes(&parent) && parents.get(&parent).is_some() {
                    listener(&parent, event);
                }
            }
        }))
    }

    fn membership(&self, object: &Object) -> Membership {
        if selects(&self.selector, object) { Membership::Member } else { Membership::Unselected }
    }

    async fn missed(&self) -> Result<Vec<Object>> {
        confirm(&self.store).await?;
        if self.selector.selects_all() {
            return Ok(Vec::new());
        }
        let kind = self.store.kind();
        let live = Store::list(&self.cluster, kind, &self.scope, &Selector::default()).await?;
        let is_missed = |live: &Object| {
            let cached = || self.store.get(live.key()).as_ref().map(metadata);
            live.finalizers().next().is_some()
                && cached().is_none_or(|it| it.resource_version() != live.resource_version())
        };
        Ok(live.all().iter().map(metadata).filter(is_missed).collect())
    }
}
