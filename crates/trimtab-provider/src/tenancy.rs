//! Each tenant's share of the parents.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use async_trait::async_trait;
use dashmap::DashMap;
use kube::core::Expression;
use trimtab_controller::{
    Error, Result,
    internal::{Env, Listener, Membership, Parents, Registration},
};
use trimtab_core::{Object, ObjectKey, internal::text::is_label_value};
use trimtab_runtime::{Cached, Kind, Store, internal::metadata};

use crate::{record::TenantKeys, router::Router};

/// One tenant, for as long as its ProviderConfig exists.
pub(crate) struct Tenancy {
    name: String,
    /// Whether the ProviderConfig is being deleted, so that its controllers take on no new parents.
    terminating: AtomicBool,
}

impl Tenancy {
    pub(crate) fn new(config: &ObjectKey) -> Result<Arc<Self>> {
        if !is_label_value(&config.name) {
            return Err(Error::permanent(format!(
                "no label can name {config}; create it with a name of at most 63 characters"
            )));
        }
        Ok(Arc::new(Self { name: config.name.clone(), terminating: false.into() }))
    }

    pub(crate) fn terminate(&self) {
        self.terminating.store(true, Ordering::SeqCst);
    }
}

/// Divides a provider's parents among its tenants.
pub(crate) struct Tenancies {
    env: Env,
    keys: TenantKeys,
    /// The kinds that tenants reconcile.
    pub(crate) kinds: Vec<Kind>,
    routers: DashMap<Kind, Arc<Router>>,
}

impl Tenancies {
    pub(crate) fn new(env: &Env, keys: TenantKeys, kinds: impl Iterator<Item = Kind>) -> Self {
        let this = Self { env: env.clone(), keys, kinds: kinds.collect(), routers: DashMap::new() };
        // A standby has their watches warm when it takes over.
        this.kinds.iter().for_each(|kind| drop(this.router(kind)));
        this
    }

    /// An environment in which components see only this tenant's parents.
    pub(crate) fn env_of(self: &Arc<Self>, tenancy: &Arc<Tenancy>) -> Env {
        let (mut env, this, tenancy) = (self.env.child(), self.clone(), tenancy.clone());
        env.parents = Arc::new(move |kind| {
            Arc::new(TenantParents { tenancy: tenancy.clone(), router: this.router(kind) })
        });
        env
    }

    pub(crate) async fn catch_up(&self) -> Result<()> {
        for kind in &self.kinds {
            self.router(kind).catch_up().await?;
        }
        Ok(())
    }

    /// The parents that hold the tenant's finalizers: as far as the cache knows, or with `ask`,
    /// also those of which only the server knows yet.
    pub(crate) async fn users(&self, tenancy: &Tenancy, ask: bool) -> Result<BTreeSet<ObjectKey>> {
        let (env, name, mut parents) = (&self.env, &tenancy.name, Vec::new());
        for kind in &self.kinds {
            let router = self.router(kind);
            router.all.store().synced().await?;
            parents.extend(router.parents_of(name));
            if ask {
                let mut selector = env.selector.clone();
                selector.extend([Expression::Equal(self.keys.label.clone(), name.clone())]);
                parents.extend(
                    Store::list(&env.cluster, kind, env.cache.scope(), &selector).await?.all(),
                );
            }
        }
        parents.retain(|parent| self.keys.recorded_tenant(&metadata(parent)) == Some(name));
        Ok(parents.iter().map(Cached::key).collect())
    }

    fn router(&self, kind: &Kind) -> Arc<Router> {
        let new = || Router::new((self.env.parents)(kind), self.keys.clone());
        self.routers.entry(kind.clone()).or_insert_with(new).clone()
    }
}

/// One tenant's parents of one kind.
struct TenantParents {
    tenancy: Arc<Tenancy>,
    router: Arc<Router>,
}

impl TenantParents {
    fn is_recorded_on(&self, parent: &Object) -> bool {
        self.router.keys.recorded_tenant(parent) == Some(&self.tenancy.name)
    }
}

#[async_trait]
impl Parents for TenantParents {
    fn store(&self) -> &Store {
        self.router.all.store()
    }

    fn get(&self, key: &ObjectKey) -> Option<Cached> {
        self.router.get(&self.tenancy.name, key)
    }

    fn all(&self) -> Vec<Cached> {
        self.router.parents_of(&self.tenancy.name)
    }

    fn listen(&self, listener: Listener) -> Registration {
        self.router.listen(&self.tenancy.name, None, listener)
    }

    fn listen_to_children(&self, children: &Store, listener: Listener) -> Registration {
        self.router.listen(&self.tenancy.name, Some(children), listener)
    }

    fn membership(&self, object: &Object) -> Membership {
        let (keys, name) = (&self.router.keys, Some(&*self.tenancy.name));
        match self.router.all.membership(object) {
            _ if keys.tenant_of(object) != name => Membership::Foreign,
            Membership::Member if object.label(&keys.label) != name => Membership::Leaving,
            Membership::Unselected if !self.is_recorded_on(object) => Membership::Foreign,
            membership => membership,
        }
    }

    async fn missed(&self) -> Result<Vec<Object>> {
        self.router.catch_up().await?;
        self.router.all.missed().await
    }

    fn share(&self) -> Option<&str> {
        Some(&self.tenancy.name)
    }

    fn admit(&self, parent: &Object) -> Result<()> {
        if self.tenancy.terminating.load(Ordering::SeqCst) && !self.is_recorded_on(parent) {
            return Err(Error::wait("its tenant is being deleted; label it with another")
                .with_reason("TenantTerminating"));
        }
        Ok(())
    }

    fn annotation(
        &self,
        parent: &Object,
        finalizer: &str,
        present: bool,
    ) -> Option<(&str, Option<String>)> {
        let keys = &self.router.keys;
        Some((&keys.annotation, keys.record_after(&self.tenancy.name, parent, finalizer, present)))
    }
}
