//! Indexes the parents of one kind by tenant, so that an event costs the same however many tenants
//! there are.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use trimtab_controller::{
    Result,
    internal::{Listener, Parents, Registration},
};
use trimtab_core::ObjectKey;
use trimtab_runtime::{
    Cached, Event, Kind, Store,
    internal::{confirm, metadata},
};

use crate::record::TenantKeys;

/// A tenant, and the kind of children whose events are wanted; `None` for those of the parents.
type Topic = (String, Option<Kind>);

pub(crate) struct Router {
    /// The parents of all tenants.
    pub(crate) all: Arc<dyn Parents>,
    pub(crate) keys: TenantKeys,
    index: Mutex<Index>,
    caught_up: OnceCell<()>,
}

#[derive(Default)]
struct Index {
    /// Each parent's tenant, and the parent as that tenant last heard of it.
    tenants: HashMap<ObjectKey, (String, Cached)>,
    parents: HashMap<String, HashSet<ObjectKey>>,
    listeners: HashMap<Topic, Vec<Listener>>,
    /// The router's own listeners, by the kind of children.
    sources: HashMap<Option<Kind>, Registration>,
}

impl Router {
    pub(crate) fn new(all: Arc<dyn Parents>, keys: TenantKeys) -> Arc<Self> {
        let router =
            Arc::new(Self { all, keys, index: Mutex::default(), caught_up: OnceCell::new() });
        let source = router.all.listen(router.listener(Self::on_parent));
        router.index.lock().sources.insert(None, source);
        router.index_all();
        router
    }

    pub(crate) fn get(&self, tenant: &str, key: &ObjectKey) -> Option<Cached> {
        // In this order, or the parent might be in a state that another tenant has written.
        let parent = self.all.get(key)?;
        self.index.lock().tenants.get(key).is_some_and(|(it, _)| it == tenant).then_some(parent)
    }

    pub(crate) fn parents_of(&self, tenant: &str) -> Vec<Cached> {
        let index = self.index.lock();
        index.parents.get(tenant).into_iter().flatten().filter_map(|it| self.all.get(it)).collect()
    }

    /// Listens to a tenant's parents, or to those `children` whose parents are the tenant's.
    pub(crate) fn listen(
        self: &Arc<Self>,
        tenant: &str,
        children: Option<&Store>,
        listener: Listener,
    ) -> Registration {
        let topic = (tenant.to_owned(), children.map(|store| store.kind().clone()));
        let mut index = self.index.lock();
        if let Some(children) = children {
            index.sources.entry(topic.1.clone()).or_insert_with(|| {
                let kind = children.kind().clone();
                let route = self.listener(move |this, key, event| this.on_child(&kind, key, event));
                self.all.listen_to_children(children, route)
            });
        }
        index.listeners.entry(topic.clone()).or_default().push(listener.clone());
        Box::new(Unregister { router: Arc::downgrade(self), topic, listener })
    }

    /// Takes the parents that a lagging watch has missed into the cache, once for all tenants.
    /// Were one missing which an earlier leader took on, a syncer would collect its resources.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        let catch_up = async || {
            confirm(self.all.store()).await?;
            // The store takes an event in a moment before its listeners hear of it.
            self.index_all();
            Ok(())
        };
        self.caught_up.get_or_try_init(catch_up).await.copied()
    }

    fn listener(
        self: &Arc<Self>,
        hear: impl Fn(&Self, &ObjectKey, &Event) + Send + Sync + 'static,
    ) -> Listener {
        let router = Arc::downgrade(self);
        Arc::new(move |key, event| router.upgrade().iter().for_each(|it| hear(it, key, event)))
    }

    /// Indexes the parents that are not indexed yet. Whoever listens still hears their events.
    fn index_all(&self) {
        for key in self.all.all().iter().map(Cached::key) {
            let index = &mut self.index.lock();
            if !index.tenants.contains_key(&key) {
                self.reindex(index, &key);
            }
        }
    }

    /// Returns the parent's entry before and after. Events can arrive out of order, so this goes by
    /// what the store holds now.
    fn reindex(&self, index: &mut Index, key: &ObjectKey) -> [Option<(String, Cached)>; 2] {
        let old = index.tenants.remove(key);
        if let Some((tenant, _)) = &old
            && let Some(parents) = index.parents.get_mut(tenant)
            && parents.remove(key)
            && parents.is_empty()
        {
            index.parents.remove(tenant);
        }
        let parent = self.all.get(key);
        let new = parent.and_then(|it| Some((self.keys.tenant_of(&metadata(&it))?.to_owned(), it)));
        if let Some(entry) = &new {
            index.parents.entry(entry.0.clone()).or_default().insert(key.clone());
            index.tenants.insert(key.clone(), entry.clone());
        }
        [old, new]
    }

    fn on_parent(&self, key: &ObjectKey, event: &Event) {
        let [old, new] = self.reindex(&mut self.index.lock(), key);
        if let (Some((from, _)), Some((to, _))) = (&old, &new)
            && from == to
        {
            return self.deliver(&(to.clone(), None), key, event);
        }
        let mut moved = event.clone();
        if let Some((tenant, parent)) = old {
            (moved.before, moved.after) = (Some(parent), None);
            self.deliver(&(tenant, None), key, &moved);
        }
        if let Some((tenant, parent)) = new {
            (moved.before, moved.after) = (None, Some(parent));
            self.deliver(&(tenant, None), key, &moved);
        }
    }

    fn on_child(&self, kind: &Kind, parent: &ObjectKey, event: &Event) {
        let tenant = self.index.lock().tenants.get(parent).map(|(tenant, _)| tenant.clone());
        if let Some(tenant) = tenant {
            self.deliver(&(tenant, Some(kind.clone())), parent, event);
        }
    }

    fn deliver(&self, topic: &Topic, parent: &ObjectKey, event: &Event) {
        let listeners = self.index.lock().listeners.get(topic).cloned();
        listeners.into_iter().flatten().for_each(|listener| listener(parent, event));
    }
}

struct Unregister {
    router: Weak<Router>,
    topic: Topic,
    listener: Listener,
}

impl Drop for Unregister {
    fn drop(&mut self) {
        let Some(router) = self.router.upgrade() else { return };
        let all = &mut router.index.lock().listeners;
        if let Some(listeners) = all.get_mut(&self.topic) {
            listeners.retain(|listener| !Arc::ptr_eq(listener, &self.listener));
            if listeners.is_empty() {
                all.remove(&self.topic);
            }
        }
    }
}
